"""torch.distributed's key-value store.

Under torchrun it outlives a restart, so whatever is found there may be from processes that have
died. Nobody keeps a reference to it, since that would keep its server past destroy_process_group.
"""

import hashlib
import json
import os
import sys
import time
from typing import Any

# The first is for dry runs of one rank, and the second has no store.
_BACKENDS_WITHOUT_PEERS = ("fake", "mpi")
# What its calls raise once the process group or the store's host has gone.
FAILURES = (OSError, RuntimeError, ValueError, KeyError)

_inherited: Any = None  # the parent's process group, whose connection a forked child must not use
started_at = time.time()  # what was stored before this may be from an earlier start of the job


def running_distributed() -> Any:
    """torch.distributed if it has been started, or else None."""
    # A program that has not imported torch is not using it, and should not pay for the import.
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed
    return None


def had_launchers_group() -> bool:
    """Whether a process group has ever been started from the launcher's variables."""
    module = sys.modules.get("torch.distributed.distributed_c10d")
    return getattr(module, "_default_pg_init_method", None) == "env://"


def dataloader_workers() -> int:
    """How many workers a DataLoader has, if this process is one of them. Otherwise 0."""
    data = sys.modules.get("torch.utils.data")
    info = None if data is None else data.get_worker_info()
    return 0 if info is None else int(info.num_workers)


def is_shared() -> bool:
    """Whether this process can reach other ranks through the store."""
    group = _default_group()
    return (
        group is not None
        and group is not _inherited
        and not dataloader_workers()
        and world_size() > 1
        and sys.modules["torch.distributed"].get_backend() not in _BACKENDS_WITHOUT_PEERS
    )


def groups() -> dict[Any, Any]:
    """This process's groups, the oldest first, each with its members' ranks in the job."""
    known = dict(getattr(_world(), "pg_group_ranks", {}))
    # A number stands for those that left this process out.
    return {group: ranks for group, ranks in known.items() if not isinstance(group, int)}


def current() -> Any:
    return sys.modules["torch.distributed"].distributed_c10d._get_default_store()


def own_rank() -> int:
    return int(sys.modules["torch.distributed"].get_rank())


def world_size() -> int:
    return int(sys.modules["torch.distributed"].get_world_size())


def read(key: str) -> str:
    """Empty if it has not been set. The store's own get() would wait for it."""
    store = current()
    return store.get(key).decode() if store.check([key]) else ""


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def _world() -> Any:
    return getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None)


def _default_group() -> Any:
    return getattr(_world(), "default_pg", None)


def _note_fork() -> None:
    global _inherited, started_at
    _inherited, started_at = _default_group(), time.time()


os.register_at_fork(after_in_child=_note_fork)
