"""Shares tasks among worker processes, or runs them in this one.

Each worker has a thread here that feeds it. So large copies take none of the trainer's time, and
Ctrl-C, which only the main thread sees, never cuts a message short.
"""

import concurrent.futures
import functools
import os
import queue
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias

import torch

from .._native import Account, Error
from ._worker import Failure, Function, Worker, describe

Job: TypeAlias = concurrent.futures.Future[Any]
_Queue: TypeAlias = queue.SimpleQueue[tuple[Any, Job] | None]

_POLL_SECONDS = 0.01
_JOIN_SECONDS = 5


class Pool:
    """Workers start with the first task, and one that has died is replaced."""

    size = 0  # set it before the first task

    def __init__(
        self, function: Function, timeout: float, stage: Callable[[Any], Any], account: Account
    ) -> None:
        """`stage` is applied to each result, on the thread that received it."""
        self._function, self._timeout, self._stage = function, timeout, stage
        self._account = account
        self._jobs: _Queue = queue.SimpleQueue()
        self._staff: dict[Worker, threading.Thread] = {}
        self._closed = False
        # Neither this nor a thread holds the function, which may refer to the loader.
        self._dismissal = self._staff, self._jobs, os.getpid()
        weakref.finalize(self, _dismiss, *self._dismissal)

    def submit(self, task: Any) -> Job:
        self._hire()
        job: Job = concurrent.futures.Future()
        self._jobs.put((task, job))
        return job

    def wait(self, job: Job, meanwhile: Callable[[], None]) -> Any:
        while not concurrent.futures.wait([job], _POLL_SECONDS).done:
            self._hire()
            meanwhile()
        self._check_open()
        if isinstance(result := job.result(), Failure):
            raise Error(result.message)
        return result

    def close(self) -> None:
        self._closed = True
        _dismiss(*self._dismissal)

    def _check_open(self) -> None:
        if self._closed:
            self.close()  # a worker may have started meanwhile
            raise Error("closed while waiting for data")

    def _hire(self) -> None:
        self._check_open()
        for worker in [worker for worker in list(self._staff) if worker.fate]:
            self._staff.pop(worker, None)
        while len(self._staff) < self.size:
            worker = Worker(self._function, self._timeout, self._account)
            arguments = worker, self._jobs, self._stage
            thread = threading.Thread(None, _feed, "emlio-worker", arguments, daemon=True)
            try:
                thread.start()
                self._staff[worker] = thread
            except BaseException:
                worker.stop()
                raise
            self._check_open()


def succeeded(job: Job) -> bool:
    return job.done() and not job.cancelled() and not isinstance(job.result(), Failure)


def run_here(function: Function, task: Any) -> Any:
    """With one thread, as in a worker: the result of a float sum depends on their number."""
    activities = ["transform"]
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        return function(task, activities.append)
    except Exception as error:  # even StopIteration, which would end the epoch in silence
        raise Error(describe(activities[-1], error)) from error
    finally:
        torch.set_num_threads(threads)


def _feed(worker: Worker, jobs: _Queue, stage: Callable[[Any], Any]) -> None:
    try:
        while worker.fate is None and (item := jobs.get()) is not None:
            worker.account.call(functools.partial(_do, worker, *item, stage))
            del item  # a whole batch
    finally:
        worker.close()


def _do(worker: Worker, task: Any, job: Job, stage: Callable[[Any], Any]) -> None:
    if not job.set_running_or_notify_cancel():
        return
    try:
        result = worker.run(task)
        job.set_result(result if isinstance(result, Failure) else stage(result))
    except BaseException as error:
        job.set_result(Failure(describe("receiving a batch from a worker process", error)))


def _dismiss(staff: dict[Worker, threading.Thread], jobs: _Queue, owner: int) -> None:
    """Runs wherever the pool is collected, even on one of its own threads or in a forked child."""
    if os.getpid() != owner:
        return
    leaving = staff.copy()
    staff.clear()
    try:
        while True:
            jobs.get_nowait()
    except queue.Empty:
        pass
    for worker in leaving:
        worker.stop()
        jobs.put(None)
    for thread in leaving.values():
        if thread is not threading.current_thread():
            thread.join(_JOIN_SECONDS)  # bounded, as we may have interrupted a holder of its lock
