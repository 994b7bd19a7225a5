"""Puts files into the page cache or takes them out, and checks that it worked."""

import ctypes
import mmap
import os
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bench.data import Dataset
from tests.support.children import RunError

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mincore.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]


def resident(files: Sequence[Path]) -> float:
    """The share of the files' pages that is in memory."""
    return float(np.concatenate([_resident_pages(file) for file in files]).mean())


def warm(dataset: Dataset) -> None:
    files = dataset.files()
    buffer = bytearray(1 << 20)
    # Some virtual machines take back pages that have been read only once.
    for _ in range(3):
        if resident(files) == 1:
            return
        for file in files:
            with file.open("rb", buffering=0) as stream:
                while stream.readinto(buffer):
                    pass
    if (share := resident(files)) < 0.99:
        raise RunError(f"only {share:.0%} of the dataset stays in the page cache; lower --scale")


def evict(dataset: Dataset) -> None:
    files = dataset.files()
    for _ in range(20):  # pages that are still being read cannot be dropped
        for file in files:
            with file.open("rb") as stream:
                os.fdatasync(stream.fileno())  # dirty pages would stay
                os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        # The sockets of a daemon that was killed can hold a few of its pages for minutes.
        if (share := resident(files)) <= 0.005:
            return
        time.sleep(0.2)
    raise RunError(f"{share:.1%} of the dataset stays in the page cache; is it on a disk?")


def _resident_pages(file: Path) -> np.ndarray:
    view = np.memmap(file, np.uint8, "r")
    pages = np.empty(-(-view.size // mmap.PAGESIZE), np.uint8)
    if _libc.mincore(view.ctypes.data, view.size, pages.ctypes.data) != 0:
        raise OSError(ctypes.get_errno(), "mincore failed", str(file))
    return pages & 1
