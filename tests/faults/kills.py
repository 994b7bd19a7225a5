"""kill -9 in the middle of a write, while indexing, packing or filling a cache. Then a rerun."""

import contextlib
import os
import shutil
import signal
import threading
import traceback

import emlio
from inject import Injector
from packing import pack, require_rerun_completes, require_unreadable
from trial import CRASH, SAME, UNCLEAR, UNFELT, command, require


def kill_within(trial, work, folder):
    """Runs work(injector) to count its changes to files, and then afresh until one of them."""
    injector = Injector.at(trial.folder / "injector")
    work(injector)
    total = injector.changes
    shutil.rmtree(folder, ignore_errors=True)
    injector.changes, injector.kill_at = 0, 1 + int(total * trial.draw.random())
    print(f"killed at change {injector.kill_at} of {total}")
    work(injector)
    return SAME if injector.has_killed else UNFELT


def killed_while_indexing(trial):
    def index(injector):
        result = command("index", trial.data.source, "--crops", injector=injector)
        require(result.returncode == 0 or injector.has_killed, UNCLEAR, "it had no cause to fail")

    outcome = kill_within(trial, index, trial.index_dir)
    trial.job(trial.data.source).finish()
    trial.job(trial.url(trial.serve())).finish()
    return outcome


def killed_while_packing(trial):
    out = trial.folder / "packed"
    command("index", trial.data.source)
    outcome = kill_within(trial, lambda injector: pack(trial, out, injector), out)
    if outcome != UNFELT:
        require_unreadable(out)
    require_rerun_completes(trial, out)
    return outcome


def killed_while_caching(trial):
    source, folder = trial.source(), trial.folder / "cache"
    cache = emlio.Cache(ram=0, dir=folder, disk=trial.choose("limit", ["100K", "8M"]))
    command("index", trial.data.source)

    def train(injector):
        if (pid := os.fork()) == 0:
            try:
                injector.attach_this_process()
                with contextlib.closing(trial.job(source, cache=cache)) as job:
                    job.take(trial.steps)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        killed = status == -signal.SIGKILL and injector.has_killed
        require(status == 0 or killed, CRASH, f"the trainer ended with status {status}")

    outcome = kill_within(trial, train, folder)
    trial.job(source, cache=cache).finish()
    return outcome


def daemon_killed_while_caching(trial):
    injector = Injector.at(trial.folder / "injector")
    flags = ["--cache-dir", trial.folder / "cache", "--cache-disk", "8M"]
    command("index", trial.data.source)
    daemon = trial.serve(*flags, "--no-crops", env=os.environ | injector.environment)
    injector.kill_at = injector.changes + trial.choose("killed at change", range(1, 7))

    def restart_once_dead():
        daemon.process.wait()
        if injector.has_killed:
            daemon.kill()
            daemon.start()

    watcher = threading.Thread(target=restart_once_dead, daemon=True)
    watcher.start()
    trial.job(trial.url(daemon)).finish()
    if not injector.has_killed:
        injector.kill_at = 0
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
