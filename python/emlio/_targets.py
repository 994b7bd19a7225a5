"""The fields that follow an image's crop and flip. Stored pickles name this module."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from . import _native, _options
from ._fields import Field, Image, Spec, count_or_names, encode_name, place_of


class _Follower(Field):
    like: Image

    def _check(self) -> None:
        if not isinstance(self.like, Image):
            raise ValueError(f"{type(self).__name__} is like an Image, not {self.like!r}")
        _native.check_fields((self._spec((self.like,)),))


@dataclass(frozen=True, repr=False)
class Mask(_Follower):
    """int64 [B, H, W]: a mask's stored values, in the geometry of the Image field `like`.

    It is resized by nearest neighbours, and is `fill` where the image is padded. For a mask
    that is painted in colours, each (r, g, b) of `colors` gives its place in that list.
    """

    _kind = "mask"
    _sample = "int64", 2

    name: str = "mask"
    _: KW_ONLY
    like: Image
    fill: int = 255
    colors: Sequence[Sequence[int]] | None = None

    def _spec(self, fields: Sequence[Field]) -> Spec:
        options = _options.encode(of=place_of(self, self.like, fields), fill=self.fill)
        if self.colors is not None and not (isinstance(self.colors, tuple) and self.colors):
            raise ValueError(f"colors must be a list of (r, g, b), not {self.colors!r:.80}")
        for color in self.colors or ():
            options += _options.encode(color=color)
        return self._kind, encode_name(self.name), options


@dataclass(frozen=True, repr=False)
class Objects(_Follower):
    """A list of dicts with boxes, labels, iscrowd, area and image_id, for the Image field `like`.

    Boxes are float32 xyxy in output pixels, clipped. One that is cropped away leaves every array.
    `classes` numbers the names in records that store no ids.
    """

    _kind = "objects"

    _: KW_ONLY
    like: Image
    classes: Sequence[str] | None = None

    def _spec(self, fields: Sequence[Field]) -> Spec:
        names = () if self.classes is None else count_or_names(self.classes)
        if isinstance(names, int):
            raise ValueError(f"classes must be a list of names, not {names}")
        options = _options.encode(of=place_of(self, self.like, fields))
        return self._kind, None, options + tuple(b"class=" + os.fsencode(name) for name in names)

    def _finish(self, column: Any) -> Any:
        return [
            {"boxes": boxes, "labels": labels, "iscrowd": crowd, "area": area, "image_id": int(n)}
            for boxes, labels, crowd, area, n in column
        ]
