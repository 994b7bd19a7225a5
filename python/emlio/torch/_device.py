"""Takes batches to their device."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any, NamedTuple, TypeAlias

import torch

Finish: TypeAlias = Callable[[Any], Any]


class Sent(NamedTuple):
    batch: Any
    event: Any = None


class Device:
    """Any device, by a plain copy. With None, tensors stay where they are."""

    # Whether it works beside the trainer. It then gets its batches early, and normalises images.
    overlaps = False

    def __init__(self, device: torch.device | None) -> None:
        self._device = device

    def settle(self) -> None:
        """Called on the trainer's thread before work on each batch."""

    def stage(self, batch: Any) -> Any:
        """The part of `send` that a helper thread can do beforehand."""
        return batch

    def send(self, batch: Any, finish: Finish) -> Sent:
        if self._device is not None:
            batch = map_tensors(lambda tensor: tensor.to(self._device), batch)
        return Sent(finish(batch))

    def receive(self, sent: Sent) -> Any:
        return sent.batch


class Cuda(Device):
    """Copies from pinned memory, on a stream of its own.

    The pinned buffers are those of torch's caching host allocator. It records an event after each
    non-blocking copy, and reuses a buffer only when that event has passed.
    """

    overlaps = True
    _stream: Any = None

    def settle(self) -> None:
        # Scripts often call torch.cuda.set_device after making the loader.
        if self._stream is None:
            self._stream = torch.cuda.Stream(self._device)
            torch.get_num_threads()  # fixes this thread's number before `stage` lowers the default

    def stage(self, batch: Any) -> Any:
        # Otherwise each helper thread would start a team as large as the machine for its copies.
        if torch.get_num_threads() > 1:
            torch.set_num_threads(1)
        # A new thread's current device is GPU 0, where pinning could make a context.
        with torch.cuda.device(self._stream.device):
            return map_tensors(_pinned, batch)

    def send(self, batch: Any, finish: Finish) -> Sent:
        device = self._stream.device
        with torch.cuda.stream(self._stream):
            moved = map_tensors(lambda t: _pinned(t).to(device, non_blocking=True), batch)
            finished = finish(moved)
        return Sent(finished, self._stream.record_event())

    def receive(self, sent: Sent) -> Any:
        # Waiting for the whole stream would wait for the next batch too.
        consumer = torch.cuda.current_stream(self._stream.device)
        consumer.wait_event(sent.event)
        # Otherwise a later copy could take this memory while the trainer's kernels still read it.
        map_tensors(lambda tensor: tensor.record_stream(consumer), sent.batch)
        return sent.batch


def _pinned(tensor: torch.Tensor) -> torch.Tensor:
    """Copies nothing if it is pinned already."""
    return tensor.pin_memory() if tensor.is_cpu else tensor


def open_device(name: Any) -> Device:
    if name is None:
        return Device(None)
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"device={name!r} is not a device: {error}") from None
    if device.type != "cuda":
        return Device(device)
    # Unlike is_available(), this does not start CUDA, which would spoil the script's own forks.
    if (device.index or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(f"device={name!r}, but PyTorch sees {count} CUDA devices")
    return Cuda(device)


def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    """A copy of nested tuples, lists, mappings and dataclasses, with each tensor replaced."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, tuple | list):
        items = [map_tensors(function, item) for item in value]
        return getattr(type(value), "_make", type(value))(items)
    if isinstance(value, MutableMapping):
        clone = copy.copy(value)
        for key, item in value.items():
            clone[key] = map_tensors(function, item)
        return clone
    if isinstance(value, Mapping):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for field in dataclasses.fields(value):
            item = map_tensors(function, getattr(value, field.name))
            object.__setattr__(record, field.name, item)
        return record
    return value
