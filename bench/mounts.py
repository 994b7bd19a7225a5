"""FUSE mounts that last for a block."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from tests.support.children import Command, RunError, output_of, started


@contextlib.contextmanager
def mounted(
    command: Callable[[Path], Command], env: Mapping[str, str] | None = None
) -> Iterator[Path]:
    """`command` gives the words that mount something on a folder, and stay in the foreground."""
    point = Path(tempfile.mkdtemp())
    try:
        with started(command(point), env) as child:
            child.wait_until(lambda: os.path.ismount(point))
            yield point
    finally:
        with contextlib.suppress(RunError):
            output_of(["fusermount3", "-uz", point])
        point.rmdir()
