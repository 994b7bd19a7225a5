"""Python objects over a socket, with arrays and tensors sent from where they lie.

Nothing here has a name, or lives in /dev/shm, or holds a descriptor once it has arrived. A message
is a count, that many sizes, and that many parts: a pickle and then its buffers.
"""

import collections
import io
import itertools
import pickle
import socket
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

_IOV_MAX = 1024


class Channel:
    """If the socket has a timeout, each one calls `stalled`, which raises to give up."""

    def __init__(self, connection: socket.socket, stalled: Callable[[], None]) -> None:
        self._connection = connection
        self._stalled = stalled

    def send(self, parts: list[memoryview]) -> None:
        header = np.array([len(parts), *map(len, parts)], np.int64)
        self._move(
            lambda views: self._connection.sendmsg(views, (), socket.MSG_NOSIGNAL),
            [header.data.cast("B"), *parts],
        )

    def receive(self) -> list[memoryview]:
        """Each part gets memory of its own, so keeping a small tensor keeps no large one."""
        (count,) = self._read([8])[0].cast("q")
        return self._read(self._read([8 * count])[0].cast("q"))

    def _read(self, sizes: Iterable[int]) -> list[memoryview]:
        parts = [np.empty(size, np.uint8).data for size in sizes]
        self._move(
            lambda views: self._connection.recvmsg_into(views, 0, socket.MSG_WAITALL)[0], parts
        )
        return parts

    def _move(self, call: Callable[[list[memoryview]], int], parts: list[memoryview]) -> None:
        """Makes few calls, since each has to win the GIL back from the trainer."""
        left = collections.deque(part for part in parts if len(part))
        while left:
            try:
                moved = call(list(itertools.islice(left, _IOV_MAX)))
            except BlockingIOError:
                self._stalled()
                continue
            if not moved:
                raise ConnectionResetError
            while left and moved >= len(left[0]):
                moved -= len(left.popleft())
            if moved:
                left[0] = left[0][moved:]


def pack(value: Any) -> list[memoryview]:
    buffers: list[pickle.PickleBuffer] = []
    stream = io.BytesIO()
    _Pickler(stream, protocol=5, buffer_callback=buffers.append).dump(value)
    return [stream.getbuffer(), *(buffer.raw() for buffer in buffers)]


def unpack(parts: list[memoryview]) -> Any:
    return pickle.loads(parts[0], buffers=parts[1:])


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """torch's own pickle copies a tensor's whole storage several times."""
        if type(value) is not torch.Tensor or not _is_ordinary(value):
            return NotImplemented
        if not value.is_contiguous(memory_format=torch.channels_last):
            value = value.contiguous()
        data = value.as_strided([value.numel()], [1]).view(torch.uint8).numpy()
        return _rebuild, (data, value.dtype, tuple(value.shape), value.stride())


def _is_ordinary(t: torch.Tensor) -> bool:
    special = t.requires_grad or t.is_nested or t.is_quantized or t.is_conj() or t.is_neg()
    return bool(t.is_cpu and t.layout == torch.strided and t.numel() and not (special or vars(t)))


def _rebuild(data: Any, dtype: Any, shape: Any, strides: Any) -> torch.Tensor:
    return torch.from_numpy(data).view(dtype).as_strided(shape, strides)
