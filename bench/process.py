"""Runs each measurement in an interpreter of its own, and ends them all on a signal."""

import contextlib
import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from tests.support.children import ROOT, Child, Command, started

Result = TypeVar("Result")

WORK = ROOT / "build/bench-data"


def unwind_on_signals() -> None:
    """Unwinding is what ends the daemons, links and mounts that are running."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda number, frame: sys.exit(128 + number))


@contextlib.contextmanager
def served(source: Path, work: Path) -> Iterator[str]:
    """Yields the URL of a daemon that serves `source`."""
    options = "--listen", "127.0.0.1:0", "--index-dir", work / "index"
    with started(["emlio", "serve", source, *options]) as daemon:
        yield f"emlio://{daemon.read_line().split()[-1]}"


def python_path() -> str:
    """Finds these modules, and the `emlio` package of the build that is being measured."""
    return os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))


@contextlib.contextmanager
def calling(
    function: Callable[..., object],
    *args: Any,
    prefix: Command = (),
    env: Mapping[str, str] | None = None,
) -> Iterator[Child]:
    """Runs a module-level function in a new interpreter. `prefix` chooses its namespace.

    For a generator, `read_line` gets what it yields and `result` what it returns.
    """
    with started(
        [*prefix, sys.executable, "-m", "bench.worker"],
        {"PYTHONPATH": python_path(), **(env or {})},
        f"{function.__module__}.{function.__name__}",
    ) as child:
        child.write(pickle.dumps((function, args)))
        yield child


def in_fresh_process(
    function: Callable[..., Result],
    *args: Any,
    prefix: Command = (),
    env: Mapping[str, str] | None = None,
) -> Result:
    """Returns what a call returns in a new interpreter, so that no run inherits from another."""
    with calling(function, *args, prefix=prefix, env=env) as child:
        result: Result = child.result()
    return result
