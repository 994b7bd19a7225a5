"""A network of the test's own, with addresses that are not loopback."""

import contextlib
import ctypes
import os

import pytest

from tests.support.processes import program, run

# Ranges that are set aside for benchmarks and for documents. The namespace has no route out.
FAR, FAR6 = "198.18.0.1", "2001:db8::1"
CLONE_NEWNET = 0x40000000


@contextlib.contextmanager
def own_network():
    """Moves this thread there, and with it the threads and processes that it starts."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net", "rb") as home:
        if libc.unshare(CLONE_NEWNET) != 0:
            pytest.skip("needs the privilege to make network namespaces")
        try:
            script = f"link set lo up\naddress add {FAR}/32 dev lo\n"
            script += f"address add {FAR6}/128 dev lo nodad\n"
            run(program("ip"), "-batch", "-", input=script)
            yield
        finally:
            assert libc.setns(home.fileno(), CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
