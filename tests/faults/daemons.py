"""Daemons that are killed, restarted and paused: alone, as replicas and in a cluster."""

import re
import shutil
import threading
import time

import emlio
from tests.support.servers import free_ports
from trial import RESUMED, SAME, UNCLEAR, UNFELT, require

KILL, TERMINATE, PAUSE = ("kill", "start"), ("stop", "start"), ("pause", "resume")


def fail(daemon, way):
    getattr(daemon, way[0])()


def recover(daemon, way):
    getattr(daemon, way[1])()


def ride_out(trial, job, daemon, way):
    """The daemon fails, at whatever the job is doing, and comes back while the job waits."""
    delay, outage = trial.draw.uniform(0, 0.002), trial.draw.uniform(0.01, 0.3)
    struck = threading.Event()

    def disturb():
        time.sleep(delay)
        fail(daemon, way)
        struck.set()
        time.sleep(outage)
        recover(daemon, way)

    thread = threading.Thread(target=disturb)
    thread.start()
    try:
        job.take(trial.draw.randrange(3))
        struck.wait(outage)
        job.take(trial.steps)
    finally:
        thread.join()


def alone(trial, way):
    daemon = trial.serve()
    job = trial.job(trial.url(daemon)).open().take(trial.moment())
    for _ in range(trial.choose("times", [1, 2])):
        if way != PAUSE and trial.draw.random() < 0.3:
            shutil.rmtree(trial.index_dir, ignore_errors=True)
        ride_out(trial, job, daemon, way)
    return SAME if job.finish()["reconnects"] or way == PAUSE else UNFELT


def daemon_killed(trial):
    return alone(trial, KILL)


def daemon_terminated(trial):
    return alone(trial, TERMINATE)


def daemon_paused(trial):
    return alone(trial, PAUSE)


def lose_all(trial, daemons):
    job = trial.impatient_job(trial.url(*daemons)).take(trial.moment())
    ways = [trial.choose("failure", [KILL, TERMINATE, PAUSE]) for _ in daemons]
    for daemon, way in zip(daemons, ways, strict=True):
        fail(daemon, way)
    named = "".join(f"(?=.*{re.escape(daemon.address)})" for daemon in daemons)
    require(job.meets(emlio.SourceError, named), UNCLEAR, "there was no error")
    recover(daemons[0], ways[0])
    job.finish()
    return RESUMED


def daemon_lost(trial):
    return lose_all(trial, [trial.serve()])


def replicas_all_lost(trial):
    return lose_all(trial, [trial.serve(), trial.serve()])


def lose_some(trial, daemons):
    """One after another, with at least one always there."""
    job = trial.job(trial.url(*daemons)).open()
    len(job.loader)  # at the start, all must answer
    job.take(trial.moment())
    for victim in trial.draw.sample(daemons, 2):
        way = trial.choose("failure", [KILL, TERMINATE, PAUSE])
        fail(victim, way)
        job.take(trial.steps)
        recover(victim, way)
    job.finish()
    return SAME


def replica_lost(trial):
    return lose_some(trial, [trial.serve() for _ in range(trial.choose("replicas", [2, 3]))])


def cluster_member_lost(trial):
    addresses = [f"127.0.0.1:{port}" for port in free_ports(trial.choose("members", [2, 3]))]
    flags = ["--peers", ",".join(addresses), "--cache-ram", "16M"]
    return lose_some(trial, [trial.serve("--listen", address, *flags) for address in addresses])


FAULTS = [
    daemon_killed,
    daemon_terminated,
    daemon_paused,
    daemon_lost,
    replica_lost,
    replicas_all_lost,
    cluster_member_lost,
]
