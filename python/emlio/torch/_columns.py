"""For each of the user's fields: what the library is asked for, and what becomes of its column."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .. import _options
from .._fields import Field, Image, ResolvedField
from .._layout import is_bfloat16


class Column:
    """A field whose arrays become tensors as they are."""

    def __init__(self, field: Field, fields: Sequence[Field]) -> None:
        self.fetched: Field = ResolvedField(field._spec(fields), field)
        self._bfloat16 = is_bfloat16(field)

    def tensors(self, column: Any) -> Any:
        """Shares the column's memory, and keeps it alive."""
        if isinstance(column, list):
            return [self.tensors(item) for item in column]
        if isinstance(column, dict):
            return {key: self.tensors(item) for key, item in column.items()}
        if not isinstance(column, np.ndarray):
            return column
        if self._bfloat16:
            return torch.from_numpy(column.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(column)

    def finish(self, tensors: Any) -> Any:
        """What is left to do once the tensors are on their device."""
        return tensors


class ImageColumn(Column):
    """An image that may be fetched in another layout, or as uint8 for its device to normalise."""

    def __init__(
        self, image: Image, fields: Sequence[Field], *, channels_last: bool, as_levels: bool
    ) -> None:
        self.permutes = channels_last and can_be_channels_last(image)
        if self.permutes:
            image = dataclasses.replace(image, layout="HWC")
        self._normalise = None
        self.floats: Image | None = None  # what it stands for, if it is fetched as uint8
        if (
            as_levels
            and not image.like
            and image._output_dtype in ("float16", "bfloat16", "float32")
        ):
            self._normalise, self.floats = _Normaliser(image), image
            image = dataclasses.replace(image, dtype=None, mean=None, std=None)
        super().__init__(image, fields)

    def finish(self, tensors: Any) -> Any:
        if self._normalise is not None:
            if isinstance(tensors, list):
                return [self._normalise(tensor) for tensor in tensors]
            tensors = self._normalise(tensors)
        return tensors.permute(0, 3, 1, 2) if self.permutes else tensors


class DeepColumn(Column):
    """Follows the user's fields, with the samples of an ImageColumn that uint8 cannot hold."""

    def __init__(self, floats: Image, place: int) -> None:
        super().__init__(floats, ())
        self.fetched = ResolvedField(
            ("deep", None, _options.encode(of=place) + floats._spec(())[2])
        )
        self.place = place

    def tensors(self, column: Any) -> Any:
        convert = super().tensors
        return {i: convert(item) for i, item in enumerate(column) if item is not None}


def plan_deep_columns(columns: Sequence[Column]) -> list[Column]:
    return [
        DeepColumn(column.floats, place)
        for place, column in enumerate(columns)
        if isinstance(column, ImageColumn) and column.floats is not None
    ]


def finish_columns(columns: Sequence[Column], batch: Sequence[Any]) -> tuple[Any, ...]:
    """The user's fields, from tensors that are on their device."""
    finished: list[Any] = []
    for column, tensors in zip(columns, batch, strict=True):
        if not isinstance(column, DeepColumn):
            finished.append(column.finish(tensors))
            continue
        image = columns[column.place]
        permutes = isinstance(image, ImageColumn) and image.permutes
        for slot, floats in tensors.items():
            finished[column.place][slot] = floats.permute(2, 0, 1) if permutes else floats
    return tuple(finished)


def can_be_channels_last(field: Field) -> bool:
    return (
        isinstance(field, Image)
        and (field.like or field).size is not None
        and field.layout == "CHW"
    )


class _Normaliser:
    """The arithmetic of src/image/output.c, so that every device gives the CPU's bits."""

    def __init__(self, image: Image) -> None:
        mean = np.array(0 if image.mean is None else image.mean, np.float64)
        std = np.array(1 if image.std is None else image.std, np.float64)
        shape = (-1, 1, 1) if image.layout == "CHW" else (-1,)
        self._scale = torch.from_numpy(np.reshape(1 / (255 * std), shape)).float()
        self._bias = torch.from_numpy(np.reshape(-mean / std, shape)).float()
        self._dtype = getattr(torch, image._output_dtype)

    def __call__(self, levels: torch.Tensor) -> torch.Tensor:
        if self._scale.device != levels.device:
            self._bias, self._scale = self._bias.to(levels.device), self._scale.to(levels.device)
        # Two kernels, because a fused multiply-add would round once where the CPU rounds twice.
        return torch.mul(levels, self._scale).add_(self._bias).to(self._dtype)
