"""A network of the test's own, with addresses that are not loopback, and its packets."""

import contextlib
import ctypes
import os
import socket
import threading

import pytest

from processes import program, run

# Ranges that are set aside for benchmarks and for documents. The namespace has no route out.
FAR, FAR6 = "198.18.0.1", "2001:db8::1"
CLONE_NEWNET, ETH_P_ALL, SO_RCVBUFFORCE = 0x40000000, 3, 33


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


@contextlib.contextmanager
def capture():
    """Gives a bytearray that has, once the block has ended, every packet of the namespace."""
    seen, end = bytearray(), os.urandom(16)

    def record():
        while end not in (packet := tap.recv(1 << 17)):
            seen.extend(packet)

    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL)) as tap:
        tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 256 << 20)
        tap.settimeout(60)
        recorder = threading.Thread(target=record)
        recorder.start()
        try:
            yield seen
        finally:
            with socket.socket(type=socket.SOCK_DGRAM) as last:
                last.sendto(end, ("127.0.0.1", 9))
            recorder.join()
