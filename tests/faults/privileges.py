"""Namespaces for a run's own process, which must not have started a thread."""

import ctypes
import os

from trial import SKIPPED, require

CLONE_NEWNS, CLONE_NEWNET = 0x20000, 0x40000000
MS_REC, MS_PRIVATE = 0x4000, 0x40000

libc = ctypes.CDLL(None, use_errno=True)


def check(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def enter_network(end):
    """`end` is the storage or trainer of a link.Network."""
    with open(end[-1].removeprefix("--net=")) as namespace:
        check(libc.setns(namespace.fileno(), CLONE_NEWNET))


def mount_small_disk(folder, size):
    """A tmpfs that only this process and its children see, and that goes when they do."""
    require(libc.unshare(CLONE_NEWNS) == 0, SKIPPED, "needs the privilege to mount")
    check(libc.mount(None, b"/", None, MS_REC | MS_PRIVATE, None))
    check(libc.mount(b"small", bytes(folder), b"tmpfs", 0, b"size=%d" % size))
