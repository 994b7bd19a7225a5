"""No descriptors left, and allocations that fail: in a daemon, a trainer and `emlio pack`."""

import contextlib
import os
import re
import resource
import shutil
import signal
from http.client import HTTPConnection

import pytest

import emlio
from inject import Injector
from packing import pack, require_rerun_completes
from tests.support.processes import HANG_TIMEOUT, wait_until
from trial import RESUMED, SAME, UNCLEAR, UNFELT, require

NO_DESCRIPTORS = "Too many open files|no descriptors"
NO_MEMORY = "[Mm]emory|cannot start a thread"
SHORTAGE = (emlio.ResourceError, emlio.SourceError, MemoryError)


def limit_descriptors(trial, pid):
    """Leaves it a few, or none. Returns what lifts the limit."""
    used = {int(name) for name in os.listdir(f"/proc/{pid}/fd")}
    spare = trial.choose("spare descriptors", [0, 0, 1, 2, 3, 5, 8])
    soft, hard = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    free = [number for number in range(len(used) + spare + 1) if number not in used]
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (free[spare], hard))
    return lambda: resource.prlimit(pid, resource.RLIMIT_NOFILE, (soft, hard))


def daemon_without_descriptors(trial):
    """One that cannot accept a connection can say why only in its own log."""
    daemon = trial.serve()
    if trial.choose("from the start", [True, False]):
        job = trial.job(trial.url(daemon), timeout=1)
    else:
        job = trial.impatient_job(trial.url(daemon)).take(trial.choose("after batch", [0, 0, 1, 3]))
    lift = limit_descriptors(trial, daemon.pid)
    stopped = job.meets(emlio.SourceError, f"{daemon.address}.*({NO_DESCRIPTORS}|does not answer)")
    lift()
    job.finish()
    return RESUMED if stopped else SAME


def trainer_without_descriptors(trial):
    source = trial.source()
    cache = trial.choose("cache", [None, None, emlio.Cache(ram=0, dir=trial.folder / "cache")])
    if trial.choose("from the start", [True, False]):
        job = trial.job(source, timeout=1, cache=cache)
    else:
        job = trial.impatient_job(source, cache=cache).take(trial.moment())
    lift = limit_descriptors(trial, os.getpid())
    try:
        stopped = job.meets(SHORTAGE, NO_DESCRIPTORS)
    finally:
        lift()
    job.finish()
    return RESUMED if stopped else SAME


def ride_out(job, injector):
    errors = 0
    while job.meets(SHORTAGE, NO_MEMORY):
        errors += 1
        require(errors <= injector.failed, UNCLEAR, "it stays broken")
    injector.stop_failing()
    job.finish()
    return RESUMED if errors else SAME if injector.failed else UNFELT


def run_short(trial, injector, make_job):
    """One job shows how many allocations there are to choose from. The second is disturbed."""
    start = injector.allocations
    make_job().finish()
    job, total = make_job(), injector.allocations - start
    # Opening has the most kinds of allocation, and reading the most of them.
    after = int(total * trial.draw.random() ** 2)
    injector.fail(after, trial.choose(f"failures after {after} of {total}", [1, 1, 2, 10]))
    return ride_out(job, injector)


def daemon_without_memory(trial):
    injector = Injector.at(trial.folder / "injector")
    flags = trial.choose("flags", [[], [], ["--cache-ram", "16M"]])
    daemon = trial.serve(*flags, env=os.environ | injector.environment)
    return run_short(trial, injector, lambda: trial.job(trial.url(daemon)))


def operated_daemon(trial, injector):
    """One that has not been started, with all that an operator would give it."""
    os.environ["EMLIO_TOKEN"] = token = trial.draw.randbytes(16).hex()
    tokens, config = trial.folder / "tokens", trial.folder / "config"
    tokens.write_text(f"{token} default\n")
    config.write_text(f"token-file = {tokens}\nmetrics = 127.0.0.1:0\nlog-format = json\n")
    return trial.daemon("--config", config, env=os.environ | injector.environment)


def daemon_starting_without_memory(trial):
    injector = Injector.at(trial.folder / "injector")
    daemon = operated_daemon(trial, injector)
    daemon.start()
    total = injector.allocations
    daemon.stop()
    shutil.rmtree(trial.index_dir, ignore_errors=True)
    # With TLS, most of them are OpenSSL's, and lie between the first and last few hundred.
    after = trial.choose(f"of {total}, after", [*range(total)[:150], *range(total)[-400:]])
    injector.fail(after, trial.choose("failures", [1, 1, 10]))
    try:
        daemon.start()
    except pytest.fail.Exception:
        last_words = daemon.stderr.splitlines()[-1]
        require(re.search(NO_MEMORY, last_words), UNCLEAR, "it should have named the cause")
    injector.stop_failing()
    if stopped := daemon.process is None:
        daemon.start()
    trial.job(trial.url(daemon)).finish()
    return RESUMED if stopped else SAME if injector.failed else UNFELT


def first_client_without_memory(trial):
    """That is when libraries set themselves up."""
    injector = Injector.at(trial.folder / "injector")
    daemon = operated_daemon(trial, injector)
    daemon.start()
    start = injector.allocations
    emlio.open(trial.url(daemon)).close()
    total = injector.allocations - start
    daemon.restart()
    injector.fail(trial.choose(f"of {total}, after", range(total)), 1)
    return ride_out(trial.job(trial.url(daemon)), injector)


def daemon_reloading_without_memory(trial):
    """And answering for its metrics. Either may fail, but the job must not notice."""
    injector = Injector.at(trial.folder / "injector")
    daemon = operated_daemon(trial, injector)
    daemon.start()
    port = int(re.search(r"metrics on http://127.0.0.1:(\d+)", daemon.stderr)[1])

    def operate():
        web = HTTPConnection("127.0.0.1", port, timeout=HANG_TIMEOUT)
        with contextlib.closing(web), contextlib.suppress(ConnectionError):
            web.request("GET", "/metrics")
            web.getresponse().read()
        reloads = daemon.stderr.count('"reload')
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: daemon.stderr.count('"reload') > reloads or injector.failed)

    start = injector.allocations
    operate()
    total = injector.allocations - start
    injector.fail(trial.choose(f"of {total}, after", range(min(total, 600))), 1)
    operate()
    return ride_out(trial.job(trial.url(daemon)), injector)


def trainer_without_memory(trial):
    injector = Injector.at(trial.folder / "injector")
    source = trial.source()
    cache = trial.choose("cache", [None, emlio.Cache(ram="20K", dir=trial.folder / "cache")])
    injector.attach_this_process()
    return run_short(trial, injector, lambda: trial.job(source, cache=cache))


def pack_without_memory(trial):
    injector, out = Injector.at(trial.folder / "injector"), trial.folder / "packed"
    pack(trial, trial.folder / "counted", injector)
    shutil.rmtree(trial.index_dir, ignore_errors=True)
    injector.fail(
        int(injector.allocations * trial.draw.random()), trial.choose("failures", [1, 10])
    )
    result = pack(trial, out, injector)
    named = re.search(NO_MEMORY, result.stderr)
    require(result.returncode == 0 or named, UNCLEAR, "that should name the cause")
    require_rerun_completes(trial, out)
    return RESUMED if result.returncode else SAME if injector.failed else UNFELT


FAULTS = [
    daemon_without_descriptors,
    trainer_without_descriptors,
    daemon_without_memory,
    daemon_starting_without_memory,
    first_client_without_memory,
    daemon_reloading_without_memory,
    trainer_without_memory,
    pack_without_memory,
]
