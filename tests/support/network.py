"""Loopback servers that stand in for a bad network or a wrong peer."""

import contextlib
import itertools
import socket
import threading
from typing import Literal, NamedTuple


class Peer:
    """Runs talk(connection) on a thread for each connection, until the `with` block ends."""

    def __init__(self, talk):
        self._talk = talk
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets, self._threads = [], []
        self._acceptor = threading.Thread(target=self._accept)
        self.closing = threading.Event()
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = f"emlio://{self.address}"

    def __enter__(self):
        self._acceptor.start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        hang_up(self._listener)
        self._acceptor.join()
        self.cut_all()
        for thread in self._threads:
            thread.join()
        self._listener.close()

    def cut_all(self):
        hang_up(*self._sockets)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                self._sockets.append(connection)
                self._threads.append(threading.Thread(target=self._serve, args=[connection]))
                self._threads[-1].start()

    def _serve(self, connection):
        with connection, contextlib.suppress(OSError, EOFError):
            self._talk(connection)


def hang_up(*sockets):
    for one in sockets:
        with contextlib.suppress(OSError):
            one.shutdown(socket.SHUT_RDWR)


class Fault(NamedTuple):
    kind: Literal["cut", "flip", "stall"]
    at: int  # the byte of that connection and direction


class Proxy(Peer):
    """Relays to a daemon. up(n) and down(n) give the Fault, or None, of connection number n."""

    def __init__(self, daemon, up=lambda n: None, down=lambda n: None):
        super().__init__(self._relay)
        self._target = ("127.0.0.1", daemon.port)
        self._numbers = itertools.count()
        self.up, self.down = up, down
        self.sent, self.received = {}, {}  # by the client, for each connection
        self.struck = []

    def _relay(self, client):
        number = next(self._numbers)
        self.sent[number], self.received[number] = bytearray(), bytearray()
        with socket.create_connection(self._target) as daemon:
            back = threading.Thread(
                target=self._pump, args=[daemon, client, self.down(number), self.received[number]]
            )
            back.start()
            self._pump(client, daemon, self.up(number), self.sent[number])
            back.join()

    def _pump(self, source, sink, fault, record):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := bytearray(source.recv(1 << 16)):
                at = fault.at - len(record) if fault else -1
                record += chunk
                if 0 <= at < len(chunk):
                    self.struck.append(fault)
                    if fault.kind != "flip":
                        sink.sendall(chunk[:at])
                        if fault.kind == "stall":
                            self.closing.wait()
                        break
                    chunk[at] ^= 1 << fault.at % 8
                sink.sendall(chunk)
        hang_up(source, sink)
