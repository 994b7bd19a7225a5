"""Columns and DALI's outputs as PyTorch tensors. It is imported when a loader is made."""

from typing import Any

import numpy as np

try:
    import torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "emlio.dali.Loader gives PyTorch tensors: install torch, or use emlio.dali.external_source",
        name=error.name,
    ) from None

from nvidia.dali.plugin.pytorch import feed_ndarray, to_torch_type


class Tensors:
    def __init__(self, device: Any) -> None:
        self._device = _check_device(device)
        self._stream: Any = None

    def choose_gpu(self) -> int | None:
        """The GPU's number. A script may choose its GPU after it has made its loader."""
        if self._device.type == "cpu":
            return None
        if self._device.index is None:
            self._device = torch.device("cuda", torch.cuda.current_device())
        return int(self._device.index)

    def of_images(self, images: Any, dense: bool) -> Any:
        parts = [images.as_tensor()] if dense else [images[i] for i in range(len(images))]
        on_cpu = self._device.type == "cpu"
        tensors = list(map(torch.from_dlpack, parts)) if on_cpu else self._copy(parts)
        return tensors[0] if dense else tensors

    def _copy(self, parts: list[Any]) -> list[Any]:
        """DALI frees what it has lent through DLPack on a thread that synchronises the device,
        which ends the process if a CUDA graph is being captured.

        The copy has a stream of its own, so that waiting for it is not waiting for the trainer.
        """
        if self._stream is None:
            self._stream = torch.cuda.Stream(self._device)
        with torch.cuda.stream(self._stream):
            tensors = [
                torch.empty(part.shape(), dtype=to_torch_type[part.dtype], device=self._device)
                for part in parts
            ]
        for part, tensor in zip(parts, tensors, strict=True):
            feed_ndarray(part, tensor, self._stream)
        self._stream.synchronize()
        for tensor in tensors:
            tensor.record_stream(torch.cuda.current_stream(self._device))
        return tensors

    def of_column(self, column: Any) -> Any:
        """Lists of arrays stay on the CPU, and text stays text."""
        if isinstance(column, np.ndarray):
            return torch.from_numpy(column).to(self._device, non_blocking=True)
        return _shared(column)


def _shared(value: Any) -> Any:
    if isinstance(value, list):
        return [_shared(item) for item in value]
    if isinstance(value, dict):
        return {key: _shared(item) for key, item in value.items()}
    return torch.from_numpy(value) if isinstance(value, np.ndarray) else value


def _check_device(device: Any) -> Any:
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        chosen = torch.device(f"cuda:{device}" if isinstance(device, int) else device)
    except (RuntimeError, TypeError):
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'cpu', 'cuda' or one such as 'cuda:1', not {device!r}")
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"there is no {chosen}: PyTorch sees {torch.cuda.device_count()} GPUs")
    return chosen
