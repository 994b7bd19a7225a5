"""Lets the ranks of a torch.distributed job find each other's caches, through its store.

Nothing here waits for another rank, since some may never read this loader. There is no thread
either: the loader polls between batches, and while it waits for one.
"""

import collections
import math
import os
import secrets
import socket
from time import monotonic

from . import _native, _torch_store
from ._events import log

_MIN_PAUSE, _MAX_PAUSE = 0.005, 2.0

# A rank's second loader of a kind meets the second ones of the others.
_made: collections.Counter[str] = collections.Counter()


class Rendezvous:
    """Each process appends a line to one key: its rank in the job, its loader's, and its address.

    The key outlives restarts, which not every node counts. So a second line from one rank of the
    job is what shows a restart, and all lines before it are disregarded.
    """

    def __init__(self, handle: _native.Loader, rank: int, world_size: int) -> None:
        self._handle, self._world_size = handle, world_size
        self._peers: dict[int, str] = {}
        self._began_at, self._due_at = monotonic(), math.inf
        if world_size == 1 or not _torch_store.is_shared():
            return
        name = handle.cache_name()
        _made[name] += 1
        self._key = f"emlio/{name}/{_made[name]}"
        try:
            store = _torch_store.current()
            secret = store.compare_set(f"{self._key}/secret", "", secrets.token_hex(32))
            bound, known = _hosts()
            port = handle.serve_cache(_address(bound, "0"), secret.decode()).rpartition(":")[2]
            self._process = str(_torch_store.own_rank())
            self._line = f"{self._process} {rank} {_address(known, port)}\n"
            store.append(self._key, self._line)
            self._due_at = self._began_at
        except (OSError, RuntimeError, _native.SourceError) as error:
            self._give_up(error)

    def poll(self) -> None:
        if (now := monotonic()) < self._due_at:
            return
        try:
            latest = _since_restart(_torch_store.read(self._key))
            if self._process not in latest:  # it came before the line that showed the restart
                _torch_store.current().append(self._key, self._line)
        except _torch_store.FAILURES as error:
            self._give_up(error)
            return
        # Of tensor-parallel ranks, which share a place, the first serves.
        for rank, address in dict(reversed(latest.values())).items():
            if self._peers.get(rank) != address:
                self._peers[rank] = address
                self._handle.set_peer(rank, address)
        # Even a full list may be from before a restart that no line has shown yet.
        waited, missing = now - self._began_at, len(self._peers) < self._world_size
        pause = min(waited / 10, _MAX_PAUSE) if missing else waited
        self._due_at = now + _MIN_PAUSE + pause

    def _give_up(self, error: Exception) -> None:
        self._due_at = math.inf
        if len(self._peers) < self._world_size:
            log.warning("this rank cannot share its cache with the others: %s", error)


def _since_restart(lines: str) -> dict[str, tuple[int, str]]:
    latest: dict[str, tuple[int, str]] = {}
    for process, rank, address in map(str.split, lines.splitlines()):
        if process in latest:
            latest.clear()
        latest[process] = int(rank), address
    return latest


def _address(host: str, port: str) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _hosts() -> tuple[str, str]:
    """The address to listen on, and the one by which the other ranks reach that."""
    if chosen := os.environ.get("EMLIO_PEER_HOST"):
        return chosen, chosen
    on_node = os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("LOCAL_SIZE")  # DeepSpeed's
    if on_node and on_node == os.environ.get("WORLD_SIZE"):
        return "127.0.0.1", "127.0.0.1"
    master = os.environ.get("MASTER_ADDR") or _store_host()
    family, kind, _, _, target = socket.getaddrinfo(master, 9, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(target)  # sends nothing: it only looks up the route
        own = str(probe.getsockname()[0])
    if not _is_loopback(own):
        return own, own
    # A master whose name means loopback to itself is still known by that name to other nodes.
    if not _is_loopback(master):
        return "", master
    return ("", socket.gethostname()) if on_node else (own, own)


def _store_host() -> str:
    """The master, for a group that was started with a URL. Over a shared file, it is this node."""
    store = _torch_store.current()
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    return str(getattr(store, "host", socket.gethostname()))


def _is_loopback(host: str) -> bool:
    return host in ("localhost", "::1") or host.startswith("127.")
