"""Folders that appear whole or not at all."""

import contextlib
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def making(path: Path) -> Iterator[Path]:
    """Yields a folder that becomes `path` only when it is complete."""
    print(f"making {path}", file=sys.stderr)
    draft = path.with_name(f"{path.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    yield draft
    draft.rename(path)
