"""Takes batches to their device."""

import copy
import ctypes
import dataclasses
import functools
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any, NamedTuple, TypeAlias

import torch
from torch.nn.utils.rnn import PackedSequence

Finish: TypeAlias = Callable[[Any], Any]

_CAPTURE_MODE_RELAXED = 2  # of CUDA's CUstreamCaptureMode


class Sent(NamedTuple):
    batch: Any
    event: Any = None


class Device:
    """Any device, by a plain copy. With None, tensors stay where they are."""

    # Whether it works beside the trainer. It then gets its batches early, and normalises images.
    overlaps = False

    def __init__(self, device: torch.device | None) -> None:
        self._device = device

    def choose(self) -> None:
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

    def choose(self) -> None:
        # Scripts often call torch.cuda.set_device after making the loader.
        if self._stream is None:
            self._stream = torch.cuda.Stream(self._device)
            torch.get_num_threads()  # fixes this thread's number before `stage` lowers the default

    def stage(self, batch: Any) -> Any:
        # Otherwise each helper thread would start a team as large as the machine for its copies.
        if torch.get_num_threads() > 1:
            torch.set_num_threads(1)
        _exempt_thread_from_capture()
        # A new thread's current device is GPU 0, where pinning could make a context.
        with torch.cuda.device(self._stream.device):
            return map_tensors(_pinned, batch)

    def send(self, batch: Any, finish: Finish) -> Sent:
        device = self._stream.device

        def move(tensor: torch.Tensor) -> torch.Tensor:
            return _pinned(tensor).to(device, non_blocking=True) if is_dense(tensor) else tensor

        with torch.cuda.stream(self._stream):
            finished = finish(map_tensors(move, batch))
        return Sent(finished, self._stream.record_event())

    def receive(self, sent: Sent) -> Any:
        # Waiting for the whole stream would wait for the next batch too.
        consumer = torch.cuda.current_stream(self._stream.device)
        consumer.wait_event(sent.event)

        def hand_over(tensor: torch.Tensor) -> torch.Tensor:
            if not is_dense(tensor):
                return tensor.to(self._stream.device)
            # Otherwise a later copy could take this memory while the trainer's kernels read it.
            tensor.record_stream(consumer)
            return tensor

        return map_tensors(hand_over, sent.batch)


def is_dense(tensor: torch.Tensor) -> bool:
    """Other kinds cannot be tied to a second stream, so they are copied on the trainer's."""
    return tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)


def _pinned(tensor: torch.Tensor) -> torch.Tensor:
    """Copies nothing if it is pinned already."""
    if not (tensor.is_cpu and is_dense(tensor)):
        return tensor
    # Pinning keeps the strides, and cannot write to elements that overlap, as after expand().
    if not tensor.is_contiguous():
        strides = torch.empty_like(tensor, device="meta").stride()
        tensor = tensor if strides == tensor.stride() else tensor.clone()
    return tensor.pin_memory()


def _exempt_thread_from_capture() -> None:
    """By default, pinning on any thread spoils a CUDA graph that the trainer is capturing."""
    if torch.version.cuda:
        mode = ctypes.c_int(_CAPTURE_MODE_RELAXED)
        _driver().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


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
    if isinstance(value, PackedSequence):  # whose batch_sizes must stay on the CPU
        data, *orders = map_tensors(function, [value.data, *value[2:]])
        return type(value)(data, value.batch_sizes, *orders)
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
