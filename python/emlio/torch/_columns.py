"""For each of the user's fields: what the library is asked for, and what becomes of its column."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from .. import _options
from .._fields import Field, Image, ResolvedField
from .._layout import is_bfloat16
from ..augment import RandomCrop, RandomErasing, Transform, timm_erasing

_NORMALISED_ON_DEVICES = ("float16", "bfloat16", "float32")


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
        self._permutes = channels_last and can_be_channels_last(image)
        if self._permutes:
            image = dataclasses.replace(image, layout="HWC")
        super().__init__(image, fields)
        self._normalise = None
        self.floats: Image | None = None  # what it stands for, if it is fetched as uint8
        # An image that is like another may have over 8 bits, and no deep field can follow it.
        if as_levels and image.like is None and image._output_dtype in _NORMALISED_ON_DEVICES:
            self._normalise, self.floats = _Normaliser(image), image
            kind, name, options = image._spec(fields)
            self.fetched = ResolvedField((kind, name, options + _options.encode(levels=True)))
            self._bfloat16 = False

    def finish(self, tensors: Any) -> Any:
        if self._normalise is None:
            return tensors
        if isinstance(tensors, list):
            return [self._normalise(tensor) for tensor in tensors]
        return self._normalise(tensors)

    def permute(self, images: Any) -> Any:
        if not self._permutes:
            return images
        if isinstance(images, list):
            return [image.permute(2, 0, 1) for image in images]
        return images.permute(0, 3, 1, 2)


class Correction(Column):
    """Follows the user's fields, with what the uint8 of the ImageColumn at `place` cannot hold."""

    def __init__(self, floats: Image, place: int, fetched: Field) -> None:
        super().__init__(floats, ())
        self.place, self.fetched = place, fetched

    def correct(self, images: Any, tensors: Any) -> None:
        """Writes to the normalised images, which are in the layout that they were fetched in."""
        raise NotImplementedError


class DeepColumn(Correction):
    """The samples of over 8 bits."""

    def __init__(self, floats: Image, place: int) -> None:
        options = _options.encode(of=place) + floats._spec(())[2]
        super().__init__(floats, place, ResolvedField(("deep", None, options)))

    def tensors(self, column: Any) -> Any:
        convert = super().tensors
        return {i: convert(item) for i, item in enumerate(column) if item is not None}

    def correct(self, images: Any, tensors: Any) -> None:
        for slot, floats in tensors.items():
            images[slot] = floats


class ErasedColumn(Correction):
    """The erased boxes, whose elements are joined so that they cross the bus in one copy."""

    def __init__(self, floats: Image, place: int) -> None:
        super().__init__(floats, place, ResolvedField(("erased", None, _options.encode(of=place))))
        self._planar = floats.layout == "CHW"

    def tensors(self, column: Any) -> Any:
        corners, patches = [], []
        for slot, arrays in enumerate(column):
            for corner, patch in zip(arrays[::2], arrays[1::2], strict=True):
                corners.append((slot, *corner.tolist(), patch.shape))
                patches.append(patch)
        if not patches:
            return None
        return corners, super().tensors(np.concatenate(patches, axis=None))

    def correct(self, images: Any, tensors: Any) -> None:
        if tensors is None:
            return
        corners, elements = tensors
        patches = elements.split([math.prod(shape) for *_, shape in corners])
        for (slot, top, left, shape), patch in zip(corners, patches, strict=True):
            height, width = shape[1:] if self._planar else shape[:2]
            box = slice(top, top + height), slice(left, left + width)
            images[slot][(..., *box) if self._planar else box] = patch.view(shape)


def plan_corrections(columns: Sequence[Column]) -> Iterator[Column]:
    for place, column in enumerate(columns):
        if isinstance(column, ImageColumn) and column.floats is not None:
            yield DeepColumn(column.floats, place)
            if _may_erase(column.floats.augment or ()):
                yield ErasedColumn(column.floats, place)


def finish_columns(columns: Sequence[Column], batch: Sequence[Any]) -> tuple[Any, ...]:
    """The user's fields, from tensors that are on their device."""
    finished: list[Any] = []
    for column, tensors in zip(columns, batch, strict=True):
        if isinstance(column, Correction):
            column.correct(finished[column.place], tensors)
        else:
            finished.append(column.finish(tensors))
    return tuple(
        column.permute(tensors) if isinstance(column, ImageColumn) else tensors
        for column, tensors in zip(columns, finished, strict=False)
    )


def can_be_channels_last(field: Field) -> bool:
    if not isinstance(field, Image) or field.layout != "CHW":
        return False
    leader = field.like or field
    return leader.size is not None or any(isinstance(t, RandomCrop) for t in leader.augment or ())


def _may_erase(transforms: Sequence[Transform]) -> bool:
    return any(
        isinstance(t, RandomErasing | timm_erasing) or _may_erase(getattr(t, "transforms", ()))
        for t in transforms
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
