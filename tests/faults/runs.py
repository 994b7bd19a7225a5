"""Gives each run a process and a folder, so that a crash or a hang is only that run's outcome."""

import contextlib
import faulthandler
import logging
import os
import select
import shutil
import signal
import sys
import textwrap
import time
import traceback
from typing import NamedTuple

import emlio
from trial import CRASH, FAILURES, HANG, SUCCESSES, UNCLEAR, Trial, Verdict

RUN_TIMEOUT = 150  # seconds; more than any one wait within a run
OUTCOMES = (*SUCCESSES, *FAILURES)
FIRST_STATUS = 100  # a run's exit status is this plus its outcome's place


class Run(NamedTuple):
    seed: int
    fault: str
    outcome: str
    story: str


def outcome_of(seed, fault, stock, folder):
    try:
        with Trial(seed, stock, folder) as trial:
            outcome = fault(trial)
    except Verdict as verdict:
        print(verdict)
        return verdict.outcome
    except (emlio.Error, ValueError):
        traceback.print_exc()
        return UNCLEAR
    return outcome


def be_child(seed, fault, stock, folder):
    """Never returns."""
    outcome = CRASH
    try:
        os.setpgid(0, 0)
        story = os.open(folder / "story", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for stream in sys.stdout, sys.stderr:
            os.dup2(story, stream.fileno())
            stream.reconfigure(line_buffering=True)
        faulthandler.enable()
        faulthandler.register(signal.SIGUSR1, chain=True)
        logging.basicConfig(format="trainer: %(message)s")
        outcome = outcome_of(seed, fault, stock, folder)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(FIRST_STATUS + OUTCOMES.index(outcome))


class Child:
    def __init__(self, seed, fault, stock, root):
        self._seed, self._fault, self._folder = seed, fault, root / str(seed)
        self._folder.mkdir()
        sys.stdout.flush()
        self._pid = os.fork()
        if self._pid == 0:
            be_child(seed, fault, stock, self._folder)
        self._handle = os.pidfd_open(self._pid)
        self.deadline = time.monotonic() + RUN_TIMEOUT

    def fileno(self):
        return self._handle

    def end(self):
        """Ends it, if it is still running, and all that it started."""
        hung = not select.select([self], [], [], 0)[0]
        if hung:
            os.kill(self._pid, signal.SIGUSR1)
            select.select([self], [], [], 1)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        os.close(self._handle)
        outcome = dict(enumerate(OUTCOMES, FIRST_STATUS)).get(status, CRASH)
        story = "".join(
            textwrap.indent(path.read_text(errors="replace")[-4000:], f"    {label}")
            for label, pattern in (("", "story"), ("daemon: ", "*.log"))
            for path in sorted(self._folder.glob(pattern))
        )
        shutil.rmtree(self._folder, ignore_errors=True)
        return Run(self._seed, self._fault.__name__, HANG if hung else outcome, story)


def run_all(plans, stock, root, jobs):
    """Yields a Run for each (seed, fault), as they end."""
    waiting, running = list(reversed(plans)), []
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                running.append(Child(*waiting.pop(), stock, root))
            timeout = max(0, running[0].deadline - time.monotonic())
            for child in select.select(running, [], [], timeout)[0] or running[:1]:
                running.remove(child)
                yield child.end()
    finally:
        for child in running:
            child.end()
