"""Controls inject.c, which every process of the suite has preloaded."""

import ctypes
import mmap
from pathlib import Path


class Injector(ctypes.Structure):
    """Allocations and changes to files are numbered from 1, over all attached processes."""

    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for name in (
            "allocations",  # so far
            "fail_from",
            "fail_until",
            "failed",
            "changes",  # so far
            "kill_at",
            "own_from",  # if set, the main thread's allocations count only from these addresses
            "own_until",
        )
    )

    @classmethod
    def at(cls, path):
        path.write_bytes(bytes(ctypes.sizeof(cls)))
        with path.open("r+b") as file:
            injector = cls.from_buffer(mmap.mmap(file.fileno(), 0))
        injector.path = path
        injector.environment = {"EMLIO_TEST_INJECT": str(path)}
        return injector

    @property
    def has_killed(self):
        return 0 < self.kill_at <= self.changes

    def fail(self, after, count):
        """Lets so many allocations succeed, and then fails `count` in a row."""
        self.fail_from = self.allocations + after + 1
        self.fail_until = self.fail_from + count

    def stop_failing(self):
        self.fail_until = 0

    def attach_this_process(self):
        """All of EMLIO in it, but not the interpreter."""
        lines = Path("/proc/self/maps").read_text().splitlines()
        spans = [line.split()[0].split("-") for line in lines if "emlio/_native" in line]
        self.own_from, self.own_until = int(spans[0][0], 16), int(spans[-1][1], 16)
        ctypes.CDLL(None).inject_attach(bytes(self.path))
