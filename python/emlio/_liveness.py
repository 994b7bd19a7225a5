"""Tells a rank that is waiting for this one what this one is doing.

That is how a rank that is slow is told from one that will never come. A thread answers, because the
program itself may be held up in a collective.
"""

import atexit
import contextlib
import json
import os
import sys
import threading
from typing import Any

from . import _torch_store

_PAUSE = 0.5
_MAX_POLLS_A_SECOND = 2000  # of all ranks together
_JOIN_SECONDS = 5
_COLLECTIVE_CALLERS = (
    "torch.distributed.distributed_c10d",
    "torch.distributed._functional_collectives",
    "torch.distributed.fsdp",
    "torch.autograd",
    "torch.nn.parallel",
    "torch._ops",
)

waits: dict[str, Any] = {}  # the passes at which this process is waiting, by their keys

_thread: threading.Thread | None = None
_stopping = threading.Event()


def start() -> None:
    """Does nothing unless this process is one of several ranks, or is about to become one."""
    global _thread
    is_launched = os.environ.get("WORLD_SIZE", "1") != "1" and "MASTER_ADDR" in os.environ
    if (_thread is None or not _thread.is_alive()) and (is_launched or _torch_store.is_shared()):
        _thread = threading.Thread(target=_run, name="emlio-ranks", daemon=True)
        _thread.start()
        atexit.unregister(_stop)
        atexit.register(_stop, os.getpid())


def ask(rank: int) -> int:
    """The number by which to collect the answer."""
    return int(_torch_store.current().add(f"emlio/asked/{rank}", 1))


def answer(rank: int, question: int) -> dict[str, Any] | None:
    text = _torch_store.read(f"emlio/answer/{rank}")
    status: dict[str, Any] = json.loads(text or '{"question": 0}')
    return status if status["question"] >= question else None


def is_in_a_collective_without_us(status: dict[str, Any]) -> bool:
    ours = _count_collectives()
    return any(
        count > ours.get(name, count)
        # Gloo counts sends and receives too, so there a higher count proves nothing by itself.
        and (status["in_collective"] or not name.startswith("gloo"))
        for name, count in status["collectives"].items()
    )


def _count_collectives() -> dict[str, int]:
    """How many this process has begun, for each backend of each of its process groups."""
    counts = {}
    for group, ranks in _torch_store.groups().items():
        with contextlib.suppress(AttributeError, RuntimeError):  # a backend that does not count
            for backend in map(group._get_backend, group._device_types):
                name = f"{backend.name()} {group.group_name} {min(ranks)}"
                counts[name] = backend._get_sequence_number_for_group()
    return counts


def _status(question: int) -> str:
    modules = [str(frame.f_globals.get("__name__")) for frame in sys._current_frames().values()]
    return json.dumps(
        {
            "question": question,
            "waits": waits.copy(),
            "collectives": _count_collectives(),
            "in_collective": any(name.startswith(_COLLECTIVE_CALLERS) for name in modules),
        }
    )


def _run() -> None:
    answered, pause = "", _PAUSE
    while not _stopping.wait(pause):
        with contextlib.suppress(*_torch_store.FAILURES):
            if not _torch_store.is_shared():
                continue  # the program may start a process group later
            rank, pause = (
                _torch_store.own_rank(),
                max(_PAUSE, _torch_store.world_size() / _MAX_POLLS_A_SECOND),
            )
            asked = _torch_store.read(f"emlio/asked/{rank}")
            if asked and asked != answered:
                _torch_store.current().set(f"emlio/answer/{rank}", _status(int(asked)))
            answered = asked


def _stop(owner: int) -> None:
    """A thread that came back from PyTorch's C++ while Python was ending would abort it."""
    if os.getpid() == owner and _thread is not None:
        _stopping.set()
        _thread.join(_JOIN_SECONDS)


start()  # a rank may be slow to make its first loader, or never make one
