"""Child processes that last for a block. The benchmarks use this too, so it needs no pytest."""

import contextlib
import os
import pickle
import select
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

Command = Sequence[object]

TIMEOUT_SECONDS = 300
ROOT = Path(__file__).resolve().parents[2]


class RunError(Exception):
    """A run could not be made, or its figures could not be trusted."""


class Child:
    """A running process, whose standard error is shown only if it fails."""

    def __init__(self, popen: subprocess.Popen[bytes], name: str, log: IO[bytes]) -> None:
        assert popen.stdin is not None
        assert popen.stdout is not None
        self.pid = popen.pid
        self._popen = popen
        self._input = popen.stdin
        self._output = popen.stdout
        self._name = name
        self._log = log

    def write(self, data: bytes) -> None:
        # A process that has died is reported, with its log, by the read that follows.
        with contextlib.suppress(BrokenPipeError):
            self._input.write(data)

    def read_line(self) -> str:
        if not select.select([self._output], [], [], TIMEOUT_SECONDS)[0]:
            raise self._failure("printed nothing")
        line = self._output.readline()
        if not line:
            raise self._failure(f"ended early with status {self._popen.wait()}")
        return line.decode().strip()

    def wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            if self._popen.poll() is not None or time.monotonic() > deadline:
                raise self._failure("did not get ready")
            time.sleep(0.002)

    def finish(self) -> bytes:
        """Waits for a successful end, and returns the rest of the output."""
        try:
            output, _ = self._popen.communicate(timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise self._failure("did not finish") from None
        if self._popen.returncode != 0:
            raise self._failure(f"failed with status {self._popen.returncode}", output)
        return output

    def result(self) -> Any:
        """Waits for what the function of `calling` returns."""
        return pickle.loads(self.finish())

    def log(self) -> str:
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def _failure(self, what: str, output: bytes = b"") -> RunError:
        details = self.log() or output.decode(errors="replace")
        return RunError(f"{self._name} {what}\n{details[-4000:]}".rstrip())


@contextlib.contextmanager
def started(
    command: Command, env: Mapping[str, str] | None = None, name: str | None = None
) -> Iterator[Child]:
    """Runs a command for the length of a block, then ends it and all that it started."""
    words = [str(word) for word in command]
    if shutil.which(words[0]) is None:
        raise RunError(f"{words[0]} is not on PATH")
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            words,
            bufsize=0,  # select() cannot see a line that waits in a buffer
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env={**os.environ, **(env or {})},
            process_group=0,
        ) as popen,
    ):
        try:
            yield Child(popen, name or shlex.join(words), log)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(popen.pid, signal.SIGKILL)


def output_of(command: Command, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
    with started(command, env) as child:
        child.write(stdin.encode())
        return child.finish().decode()


def proc_number(pid: int, file: str, key: str) -> int:
    """A number from one of the "key: value" files under /proc/PID."""
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{key}:"))
