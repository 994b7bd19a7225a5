"""One forked process that runs the user's code, seen from both sides.

It answers one request at a time, and the parent reads each answer before it asks again. So neither
side can wait on a full socket for the other.
"""

import contextlib
import gc
import mmap
import os
import signal
import socket
import struct
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeAlias

import torch

from .._native import Account, ResourceError
from ._channel import Channel, pack, unpack

# Takes a task, and a function to which it announces what it is about to do.
Function: TypeAlias = Callable[[Any, Callable[[str], None]], Any]

_TICK = 0.25  # seconds between looks at the other process
_ACTIVITY = struct.Struct("128p")


class Failure(NamedTuple):
    message: str


def describe(activity: str, error: BaseException) -> str:
    return f"{activity} raised {traceback.format_exception_only(error)[0].strip()}"


class Worker:
    """`run` is for one thread at a time; `stop` is for any."""

    def __init__(self, function: Function, timeout: float, account: Account) -> None:
        self._timeout = timeout
        self.account = account
        self._lock = threading.RLock()
        self.fate: str | None = None  # how it ended
        self._stalled_on, self._stalled_for = "", 0.0
        try:
            # Shared, so that the parent can tell what a worker was doing when it died.
            self._activity = mmap.mmap(-1, _ACTIVITY.size)
            self._socket, far_end = socket.socketpair()
            with far_end:
                self._pid = self._fork(function, far_end)
        except OSError as error:
            raise ResourceError(f"cannot start a worker process: {error}") from None
        account.adopt_process(self._pid)
        self._socket.setblocking(True)
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            tick = struct.pack("ll", 0, int(_TICK * 1e6))
            self._socket.setsockopt(socket.SOL_SOCKET, option, tick)

    def run(self, task: Any) -> Any:
        """The function's result, or a Failure."""
        request = pack(task)
        self._announce("its wait for a batch")
        self._stalled_on = ""
        channel = Channel(self._socket, self._check_progress)
        try:
            channel.send(request)
            answer = channel.receive()
        except BaseException as error:
            self.stop()  # half a message may be left
            where = f"during {self._doing()}"
            if isinstance(error, ConnectionError):
                return Failure(f"worker process {self._pid} {self.fate} {where}")
            if isinstance(error, TimeoutError):
                return Failure(
                    f"worker process {self._pid} made no progress for timeout={self._timeout:g} s "
                    f"{where}, and was ended"
                )
            raise
        return unpack(answer)

    def stop(self) -> None:
        """Kills and reaps it. One that has died already keeps its own cause of death."""
        with self._lock:
            if self.fate is not None:
                return
            self.fate = "ended"
            with contextlib.suppress(ChildProcessError, ProcessLookupError):  # reaped by the script
                if os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
                    os.kill(self._pid, signal.SIGKILL)
                    os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOWAIT)
                self.account.update()  # its CPU time cannot be read once it is reaped
                self.fate = _fate(os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1]))

    def close(self) -> None:
        """For the thread that calls `run`."""
        self.stop()
        self._socket.close()

    def _announce(self, activity: str) -> None:
        _ACTIVITY.pack_into(self._activity, 0, activity.encode())

    def _doing(self) -> str:
        return str(_ACTIVITY.unpack(self._activity)[0].decode(errors="replace"))

    def _check_progress(self) -> None:
        # A process that it forked may hold the socket open after its death.
        with contextlib.suppress(ChildProcessError):
            if os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
                # Counting ticks, not time, forgives a job that was suspended as a whole.
                doing = self._doing()
                self._stalled_for = self._stalled_for + _TICK if doing == self._stalled_on else 0
                self._stalled_on = doing
                if self._stalled_for >= self._timeout:
                    raise TimeoutError
                return
        raise ConnectionResetError

    def _fork(self, function: Function, far_end: socket.socket) -> int:
        _flush_output()  # or the child would print it again
        parent = os.getpid()
        # The trainer's handlers must not run in the child, however early a signal comes.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            if pid := os.fork():
                return pid
            try:
                gc.freeze()  # the parent's garbage may hold GPU memory, which only it can free
                _leave_signals_to_the_parent()
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
                self._socket.close()
                self._serve(function, far_end, parent)
            except ConnectionError:
                pass
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)  # never into the trainer's code or its exit handlers
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _serve(self, function: Function, connection: socket.socket, parent: int) -> NoReturn:
        threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
        # A fork copies thread pools without their threads, and work given to those never ends.
        torch.set_num_threads(1)
        if opencv := sys.modules.get("cv2"):
            opencv.setNumThreads(0)
        connection.setblocking(True)
        channel = Channel(connection, lambda: None)
        while True:
            channel.send(self._answer(function, channel.receive()))

    def _answer(self, function: Function, request: list[memoryview]) -> list[memoryview]:
        try:
            result = function(unpack(request), self._announce)
            self._announce("pickling the batch")
            return pack(result)
        except BaseException as error:
            trace = f"In worker process {os.getpid()}:\n{traceback.format_exc().rstrip()}"
            return pack(Failure(f"{describe(self._doing(), error)}\n\n{trace}"))
        finally:
            _flush_output()


def _leave_signals_to_the_parent() -> None:
    """Ctrl-C and a scheduler's warnings go to every process of a job. What the trainer handles, it
    must be able to train on after; what kills it ends the workers too."""
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL if number == signal.SIGCHLD else signal.SIG_IGN)


def _end_with(parent: int) -> NoReturn:
    # PR_SET_PDEATHSIG would fire when the thread that forked ends, and later children of the
    # parent hold its end of the socket open.
    while os.getppid() == parent:
        time.sleep(_TICK)
    os._exit(1)


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _fate(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    name = {number.value: number.name for number in signal.Signals}.get(-code, f"signal {-code}")
    hint = " (as when memory runs out)" if -code == signal.SIGKILL else ""
    return f"was killed by {name}{hint}"
