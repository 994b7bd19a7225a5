"""kill -9 in the middle of a write, while indexing, packing or filling a cache. Then a rerun."""

import contextlib
import os
import shutil
import signal
import threading
import traceback

import emlio
from hazard import Hazard
from packing import pack, require_rerun_completes, require_unreadable
from trial import CRASH, SAME, UNCLEAR, UNFELT, command, require


def kill_within(trial, work, folder):
    """Runs work(hazard) to count its changes to files, and then afresh until one of them."""
    hazard = Hazard.at(trial.folder / "hazard")
    work(hazard)
    total = hazard.changes
    shutil.rmtree(folder, ignore_errors=True)
    hazard.changes, hazard.kill_at = 0, 1 + int(total * trial.draw.random())
    print(f"killed at change {hazard.kill_at} of {total}")
    work(hazard)
    return SAME if hazard.has_killed else UNFELT


def killed_while_indexing(trial):
    def index(hazard):
        result = command("index", trial.data.source, "--crops", hazard=hazard)
        require(result.returncode == 0 or hazard.has_killed, UNCLEAR, "it had no cause to fail")

    outcome = kill_within(trial, index, trial.index_dir)
    trial.job(trial.data.source).finish()
    trial.job(trial.url(trial.serve())).finish()
    return outcome


def killed_while_packing(trial):
    out = trial.folder / "packed"
    command("index", trial.data.source)
    outcome = kill_within(trial, lambda hazard: pack(trial, out, hazard), out)
    if outcome != UNFELT:
        require_unreadable(out)
    require_rerun_completes(trial, out)
    return outcome


def killed_while_caching(trial):
    source, folder = trial.source(), trial.folder / "cache"
    cache = emlio.Cache(ram=0, dir=folder, disk=trial.choose("limit", ["100K", "8M"]))
    command("index", trial.data.source)

    def train(hazard):
        if (pid := os.fork()) == 0:
            try:
                hazard.govern_this_process()
                with contextlib.closing(trial.job(source, cache=cache)) as job:
                    job.take(trial.steps)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        killed = status == -signal.SIGKILL and hazard.has_killed
        require(status == 0 or killed, CRASH, f"the trainer ended with status {status}")

    outcome = kill_within(trial, train, folder)
    trial.job(source, cache=cache).finish()
    return outcome


def daemon_killed_while_caching(trial):
    hazard = Hazard.at(trial.folder / "hazard")
    flags = ["--cache-dir", trial.folder / "cache", "--cache-disk", "8M"]
    command("index", trial.data.source)
    daemon = trial.serve(*flags, "--no-crops", env=os.environ | hazard.environment)
    hazard.kill_at = hazard.changes + trial.choose("killed at change", range(1, 7))

    def restart_once_dead():
        daemon.process.wait()
        if hazard.has_killed:
            daemon.kill()
            daemon.start()

    watcher = threading.Thread(target=restart_once_dead, daemon=True)
    watcher.start()
    trial.job(trial.url(daemon)).finish()
    if not hazard.has_killed:
        hazard.kill_at = 0
        return UNFELT
    watcher.join()
    trial.job(trial.url(daemon)).finish()
    return SAME


FAULTS = [
    killed_while_indexing,
    killed_while_packing,
    killed_while_caching,
    daemon_killed_while_caching,
]
