"""MixUp and CutMix after the user's `transform`, whose results the library's threads never see."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from .._fields import Image, Label
from .._layout import Shape
from .._mixup import MixUpCutMix, MixUpDraws

_MAX_CHANNELS = 4  # more would be the rows of [B, H, W, C]


class Mixer:
    """Follows src/field/mixup.c, but draws from NumPy's generator, which the caller seeds."""

    def __init__(self, shape: Shape, options: MixUpCutMix) -> None:
        self._shape, self._options = shape, options
        fields = shape.fields
        for field in fields:
            if isinstance(field, MixUpDraws) or getattr(field, "like", None):
                raise ValueError(f"batch_augment beside transform cannot take {field!r:.200}")
        self._images = [i for i, field in enumerate(fields) if isinstance(field, Image)]
        self._labels = [i for i, field in enumerate(fields) if isinstance(field, Label)]
        if not (self._images and self._labels):
            raise ValueError("MixUpCutMix needs an Image and a Label among the fields")

    def __call__(self, batch: Any) -> Any:
        columns = self._columns(batch)
        own_share, cuts = self._draw()
        if cuts:
            own_share = _swap_boxes([columns[i] for i in self._images], own_share)
        else:
            for i in self._images:
                columns[i] = _blend(columns[i], own_share)
        for i in self._labels:
            columns[i] = _blend(self._smoothed(columns[i]), own_share)
        return self._shape.arrange(tuple(columns))

    def _columns(self, batch: Any) -> list[Any]:
        fields = self._shape.arrange(self._shape.fields)
        if (
            isinstance(fields, dict)
            and isinstance(batch, Mapping)
            and batch.keys() == fields.keys()
        ):
            columns = [batch[key] for key in fields]
        elif (
            isinstance(fields, Sequence)
            and isinstance(batch, Sequence)
            and len(batch) == len(fields)
        ):
            columns = list(batch)
        else:
            raise ValueError("transform and collate must keep the shape of fields")
        for i in self._images:
            if not _are_images(columns[i]):
                raise ValueError("images must be float tensors of [B, C, H, W] by then")
            columns[i] = columns[i].clone()  # two columns may share their memory
        for i in self._labels:
            if not _are_labels(columns[i]):
                raise ValueError("labels must be int64 tensors of [B] by then")
        return columns

    def _draw(self) -> tuple[float, bool]:
        o = self._options
        if not (o.mixup or o.cutmix) or np.random.random() >= o.prob:
            return 1.0, False
        cuts = bool(o.cutmix) and (not o.mixup or np.random.random() < o.switch_prob)
        alpha = o.cutmix if cuts else o.mixup
        return float(np.random.beta(alpha, alpha)), cuts

    def _smoothed(self, labels: torch.Tensor) -> torch.Tensor:
        classes, smoothing = self._options.classes, self._options.smoothing
        if len(wrong := labels[(labels < 0) | (labels >= classes)]):
            raise ValueError(f"the label {int(wrong[0])} is not one of {classes} classes")
        return torch.nn.functional.one_hot(labels, classes) * (1 - smoothing) + smoothing / classes


def _are_images(column: Any) -> bool:
    is_float = torch.is_tensor(column) and column.is_floating_point()
    return bool(is_float and column.dim() == 4 and column.shape[1] <= _MAX_CHANNELS)


def _are_labels(column: Any) -> bool:
    return bool(torch.is_tensor(column) and column.dim() == 1 and column.dtype == torch.int64)


def _blend(column: torch.Tensor, own_share: float) -> torch.Tensor:
    return column.lerp_(column.flip(0), 1 - own_share)


def _swap_boxes(images: list[torch.Tensor], own_share: float) -> float:
    """Returns the share that is left once the box has been clipped."""
    sides = images[0].shape[2:]
    if any(column.shape[2:] != sides for column in images):
        raise ValueError("CutMix has one box for all images, so they need the same size")
    box = []
    for side in sides:
        centre, reach = np.random.randint(side), int(side * math.sqrt(1 - own_share)) // 2
        box.append(slice(max(centre - reach, 0), min(centre + reach, side)))
    for column in images:
        column[..., *box] = column[..., *box].flip(0)
    return 1 - math.prod(span.stop - span.start for span in box) / math.prod(sides)
