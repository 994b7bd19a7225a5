"""Runs the user's `transform` and `collate` on a batch's columns, the same in any process."""

import copy
import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils.collate import default_collate_fn_map

from .._fields import Applied, Field, Image, Index, Seed
from .._layout import Shape
from .._prefetch import Columns
from .._show import Preview
from ._columns import Column
from ._device import is_dense, map_tensors
from ._mixup import Mixer
from ._seeds import borrowed_generators


class Transformer:
    def __init__(
        self,
        shape: Shape,
        transform: Callable[[Any], Any] | None,
        collate: Callable[[list[Any]], Any] | None,
        mixer: Mixer | None,
        *,
        channels_last: bool,
    ) -> None:
        for name, function in (("transform", transform), ("collate", collate)):
            if function is not None and not callable(function):
                raise ValueError(f"{name} must be a function, not {function!r:.80}")
        self._shape = shape
        self._transform = transform
        self._collate = torch.utils.data.default_collate if collate is None else collate
        self._mixer = mixer
        self._channels_last = channels_last
        self._columns = [self._column(field) for field in shape.fields]
        self.fetched = (*(column.fetched for column in self._columns), Index(), Seed())

    def __call__(self, columns: Columns, announce: Callable[[str], None]) -> Any:
        """`announce` is told of each call into the user's code, to name it if that goes wrong."""
        *data, numbers, seeds = columns
        samples = []
        with borrowed_generators() as seed_all:
            for number, seed, *values in zip(numbers.tolist(), seeds.tolist(), *data, strict=True):
                announce(f"transform on sample {number}")
                sample = self._shape.arrange(tuple(map(self._value, self._columns, values)))
                if self._transform is not None:
                    seed_all(seed)
                    sample = self._transform(sample)
                samples.append(sample)
            announce(f"collate on the batch that begins with sample {numbers[0]}")
            seed_all(int.from_bytes(hashlib.blake2b(seeds, digest_size=7).digest()))
            batch = self._collate(samples)
            if self._mixer is not None:
                announce(f"batch_augment on the batch that begins with sample {numbers[0]}")
                batch = self._mixer(batch)
        return map_tensors(_to_channels_last, batch) if self._channels_last else batch

    def preview(self, columns: Columns) -> Preview:
        """What the user's code would be given."""
        fields = self._shape.fields
        given = [
            column.as_asked(values) if isinstance(column, _PillowColumn) else values
            for column, values in zip(self._columns, columns, strict=False)
        ]
        return Preview(fields, given, f"before {'transform' if self._transform else 'collate'}")

    def _column(self, field: Field) -> Column:
        if self._transform is not None and isinstance(field, Image):
            return _PillowColumn(field, self._shape.fields)
        if isinstance(field, Applied):
            return _AppliedColumn(field, self._shape.fields)
        return Column(field, self._shape.fields)

    def _value(self, column: Column, value: Any) -> Any:
        if isinstance(column, _PillowColumn):
            return column.picture(value)
        if isinstance(column, _AppliedColumn):
            return _Operations(copy.deepcopy(value))
        if isinstance(value, np.generic):
            return value.item()
        value = copy.deepcopy(value)  # the user's code may write to it, then fail and be retried
        return column.tensors(value) if self._transform is None else value


class _Operations(list[Any]):
    """One sample's list from Applied. Their lengths differ, so they are collated into a list."""


default_collate_fn_map[_Operations] = lambda samples, **_: list(map(list, samples))


class _AppliedColumn(Column):
    """Gives _Operations."""


class _PillowColumn(Column):
    def __init__(self, image: Image, fields: Sequence[Field]) -> None:
        if image._output_dtype != "uint8":
            raise ValueError(
                f"mean, std and a float dtype cannot apply to {image!r}, because transform takes "
                "Pillow images: convert and normalise them in the transform"
            )
        import PIL.Image

        super().__init__(dataclasses.replace(image, layout="HWC"), fields)
        self._frombytes = PIL.Image.frombytes
        self._mode = image.mode
        self._planar = image.layout == "CHW"

    def as_asked(self, column: Any) -> Any:
        """The fetched column, in the layout that the field names."""
        if isinstance(column, list):
            return [self.as_asked(pixels) for pixels in column]
        return np.moveaxis(column, -1, -3) if self._planar else column

    def picture(self, pixels: Any) -> Any:
        return self._frombytes(self._mode, (pixels.shape[1], pixels.shape[0]), pixels)


def _to_channels_last(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dim() != 4 or not is_dense(tensor):
        return tensor
    return tensor.to(memory_format=torch.channels_last)
