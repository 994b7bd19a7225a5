"""The network between a storage node and a trainer: loopback, or the delay link of link.c."""

import contextlib
import json
import os
import socket
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

from tests.support.children import Child, Command, RunError, output_of, started

# A range that is set aside for benchmarks (RFC 2544). The namespaces have no other route.
STORAGE_ADDRESS = "198.18.{}.1"
TRAINER_ADDRESS = "198.18.{}.2"

# The limits that most Linux machines run with, whatever this one has been tuned to.
USUAL_RECEIVE_LIMIT = 6 << 20
USUAL_SEND_LIMIT = 4 << 20

CAP_NET_ADMIN = 12
CAP_SYS_ADMIN = 21
ETH_P_ALL = 3
SO_RCVBUFFORCE = 33


@dataclass(frozen=True)
class Link:
    rtt_ms: float
    congestion: str = "cubic"
    receive_limit: int = USUAL_RECEIVE_LIMIT
    megabytes_per_second: float | None = None


@dataclass(frozen=True)
class Network:
    """Where the storage node listens, and the words that start a command at either end."""

    address: str = "127.0.0.1"
    storage: Command = ()
    trainer: Command = ()
    pids: dict[str, int] = field(default_factory=dict)
    number: int = 0  # among the links to one trainer
    wire: Child | None = None

    def bytes_sent(self) -> int:
        """By the storage node, with the headers of its packets."""
        return int(_counters(self.storage, "wire")["tx"]["bytes"])

    def set_rate(self, megabytes_per_second: float) -> None:
        assert self.wire is not None, "loopback has no cap"
        self.wire.write(f"{megabytes_per_second}\n".encode())

    def set_loss(self, share: float, seed: int = 0) -> int:
        """Loses this share of the packets in both directions. Returns how many it has lost."""
        assert self.wire is not None, "loopback loses nothing"
        self.wire.write(f"loss {share} {seed}\n".encode())
        return int(self.wire.read_line())


def privileged() -> bool:
    """Whether this process may make namespaces and TUN devices."""
    with open("/proc/self/status") as status:
        held = next(int(line.split()[1], 16) for line in status if line.startswith("CapEff:"))
    needed = 1 << CAP_NET_ADMIN | 1 << CAP_SYS_ADMIN
    return held & needed == needed and os.access("/dev/net/tun", os.R_OK | os.W_OK)


@contextlib.contextmanager
def connect(link: Link | None, beside: Network | None = None) -> Iterator[Network]:
    """Lays a new link, so that TCP remembers nothing of earlier runs. `None` is loopback.

    With `beside`, it leads from another storage node to the trainer of that link, which is the
    latest to have been laid.
    """
    if link is None:
        yield Network()
        return
    if not privileged():
        raise RunError("the delay link needs root, or CAP_SYS_ADMIN and CAP_NET_ADMIN")
    cap = [link.megabytes_per_second] if link.megabytes_per_second else []
    number = beside.number + 1 if beside else 0
    far, near, device = STORAGE_ADDRESS.format(number), TRAINER_ADDRESS.format(number), "wire"
    with started(["emlio-link", link.rtt_ms, *cap]) as wire:
        storage: Command = ["nsenter", f"--net={wire.read_line()}"]
        trainer: Command = ["nsenter", f"--net={wire.read_line()}"]
        sys.stderr.write(wire.log())
        if beside:
            device, namespace = f"wire{number}", str(beside.trainer[-1]).removeprefix("--net=")
            output_of([*trainer, "ip", "link", "set", "wire", "name", device, "netns", namespace])
            trainer = beside.trainer
        _configure(storage, "wire", far, near, link)
        _configure(trainer, device, near, far, link)
        yield Network(far, storage, trainer, {"link": wire.pid}, number, wire)
        if dropped := _dropped(storage, "wire") + _dropped(trainer, device):
            raise RunError(f"the delay link dropped {dropped} packets")


@contextlib.contextmanager
def capture() -> Iterator[bytearray]:
    """Gives a bytearray that has, once the block has ended, every packet of this namespace."""
    seen, end = bytearray(), os.urandom(16)

    def record() -> None:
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


def _configure(end: Command, device: str, address: str, peer: str, link: Link) -> None:
    # The route names the congestion control, because a namespace's sysctl accepts only those that
    # the host offers to unprivileged users.
    script = f"""
        link set lo up
        link set {device} addrgenmode none
        link set {device} txqueuelen 30000 up
        address add {address}/32 dev {device}
        route add {peer}/32 dev {device} congctl {link.congestion}
    """
    output_of([*end, "ip", "-batch", "-"], script)
    limits = {
        "tcp_rmem": f"4096 131072 {link.receive_limit}",
        "tcp_wmem": f"4096 16384 {USUAL_SEND_LIMIT}",
    }
    for name, value in limits.items():
        output_of([*end, "tee", f"/proc/sys/net/ipv4/{name}"], value)


def _counters(end: Command, name: str) -> dict[str, dict[str, int]]:
    (device,) = json.loads(output_of([*end, "ip", "-json", "-stats", "link", "show", name]))
    return dict(device["stats64"])


def _dropped(end: Command, name: str) -> int:
    return sum(way["dropped"] for way in _counters(end, name).values())
