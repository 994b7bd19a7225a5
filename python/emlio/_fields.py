"""Fields say what a batch holds. They are immutable, and are checked when they are made."""

import json
import operator
import os
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
import numpy.typing as npt

from . import _native, _options
from ._frozen import Frozen
from ._transform import Transform, encode_list, interpolation_name

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

Spec: TypeAlias = tuple[str, bytes | None, tuple[bytes, ...]]  # an emlio_field


@dataclass(frozen=True, repr=False)
class Field(Frozen):
    """One column of every batch."""

    _kind: ClassVar[str]  # its type in src/field/field.c
    _sample: ClassVar[tuple[str, int] | None] = None  # one sample's dtype and rank, for DALI

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check()

    def _check(self) -> None:
        _native.check_fields((self._spec(()),))

    def _spec(self, fields: Sequence["Field"]) -> Spec:
        """The field as the library takes it, when it is one of `fields`."""
        return self._kind, None, ()

    def _finish(self, column: Any) -> Any:
        """What the library's column is to the user."""
        return column


@dataclass(frozen=True, repr=False)
class ResolvedField(Field):
    """Stands for a field by its spec, so that it still finds an Image that was altered."""

    spec: Spec
    field: Field | None = None

    def __post_init__(self) -> None:
        pass  # it is checked with the loader's other fields, to which it may refer

    def _spec(self, fields: Sequence[Field]) -> Spec:
        return self.spec

    def _finish(self, column: Any) -> Any:
        return column if self.field is None else self.field._finish(column)


def encode_name(name: object) -> bytes:
    if not isinstance(name, str | bytes):
        raise ValueError(f"a field's first argument is its name, such as 'image', not {name!r}")
    return os.fsencode(name)


@dataclass(frozen=True, repr=False)
class Image(Field):
    """A decoded image: [B, C, H, W] with `size`, otherwise a list of arrays.

    `crop="center"` is torchvision's Resize(resize or size) then CenterCrop(size), "random" its
    RandomResizedCrop(size, scale, ratio), and None resizes the whole image to `size`. Pixels are
    uint8, or 0 to 1 with a float `dtype`; `mean` and `std` are on that scale and imply float32.

    `augment` is a list of emlio.augment's transforms. They apply in order to the 8-bit image after
    the crop, resize and flip, except for erasing, which comes last and follows normalising.

    With `like`, it takes that Image field's crop, flip and geometric transforms, and has only its
    own `mode`, `dtype`, `mean`, `std` and `layout`, and may ask for `interpolation="nearest"`.
    """

    _kind = "image"

    name: str = "image"
    _: KW_ONLY
    size: int | tuple[int, int] | None = None
    crop: Literal["center", "random"] | None = "center"
    resize: int | None = None
    max_size: int | None = None
    scale: tuple[float, float] = (0.08, 1)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    flip: bool = False
    interpolation: Literal["bilinear", "bicubic", "nearest"] = "bilinear"
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    dtype: npt.DTypeLike | None = None
    layout: Literal["CHW", "HWC"] = "CHW"
    mode: Literal["RGB", "L"] = "RGB"
    exif: bool = False
    augment: Sequence[Transform] | None = ()
    like: "Image | None" = None

    def __post_init__(self) -> None:
        self._set("flip", _options.flag(self.flip))
        self._set("exif", _options.flag(self.exif))
        self._set("interpolation", interpolation_name(self.interpolation))
        if self.augment is None:
            self._set("augment", ())
        if self.dtype is not None:
            self._set("dtype", dtype_name(self.dtype))
        super().__post_init__()

    @property
    def _output_dtype(self) -> str:
        return str(self.dtype or ("uint8" if self.mean is None and self.std is None else "float32"))

    def _check(self) -> None:
        if self.like is None:
            return super()._check()
        if not isinstance(self.like, Image) or self.like.like is not None:
            raise ValueError(f"like must be an Image that has no like itself, not {self.like!r}")
        return _native.check_fields((self._spec((self.like,)),))

    def _spec(self, fields: Sequence[Field]) -> Spec:
        options = self._given()
        options.pop("name", None)
        if self.crop is None:
            options["crop"] = "none"
        if "augment" in options:
            options["augment"] = encode_list("augment", self.augment)
        if like := options.pop("like", None):
            options["of"] = place_of(self, like, fields)
        return "paired" if like else self._kind, encode_name(self.name), _options.encode(**options)


def dtype_name(dtype: npt.DTypeLike) -> str:
    try:
        return np.dtype(dtype).name
    except TypeError:
        return str(dtype).removeprefix("torch.")


@dataclass(frozen=True, repr=False)
class _AboutImage(Field):
    image_field: Image

    def _check(self) -> None:
        if not isinstance(self.image_field, Image):
            raise ValueError(f"{type(self).__name__} takes an Image, not {self.image_field!r}")


@dataclass(frozen=True, repr=False)
class Crop(_AboutImage):
    """float32 [B, 5]: top, left, height and width in source pixels before flipping, and flipped.

    `image_field` must be among the loader's fields too.
    """

    _kind = "crop"
    _sample = "float32", 1

    def _spec(self, fields: Sequence[Field]) -> Spec:
        return self._kind, None, _options.encode(of=place_of(self, self.image_field, fields))


@dataclass(frozen=True, repr=False)
class Applied(_AboutImage):
    """For each sample, a list of the operations that `augment` drew, as (name, parameters).

    They are those of torchvision.transforms.v2.functional. `image_field` must be among the loader's
    fields too.
    """

    _kind = "applied"

    def _spec(self, fields: Sequence[Field]) -> Spec:
        return self._kind, None, _options.encode(of=place_of(self, self.image_field, fields))

    def _finish(self, column: Any) -> Any:
        return [[tuple(operation) for operation in json.loads(text)] for text in column]


def place_of(follower: Field, image: Image, fields: Sequence[Field]) -> int:
    if image.like is not None:
        raise ValueError(
            f"{type(follower).__name__} needs an Image with its own geometry: give it "
            f"{image.like!r}, which {image.name!r} is like"
        )
    # Equal Image fields are independent views, so only a lone one can stand for another.
    same = [i for i, field in enumerate(fields) if field is image]
    equal = [i for i, field in enumerate(fields) if field == image]
    if not same and len(equal) != 1:
        raise ValueError(f"{type(follower).__name__} needs its own {image!r} among the fields")
    return (same or equal)[0]


@dataclass(frozen=True, repr=False)
class Size(_AboutImage):
    """int64 [B, 2]: the source's height and width."""

    _kind = "size"
    _sample = "int64", 1

    def _spec(self, fields: Sequence[Field]) -> Spec:
        image = self.image_field.like or self.image_field
        return self._kind, encode_name(image.name), _options.encode(exif=image.exif)


@dataclass(frozen=True, repr=False)
class Label(Field):
    """int64 [B]: as stored, plus `offset`.

    `classes` is a count to check against, or the names that define the numbering. `default` is for
    samples that have no label.
    """

    _kind = "label"
    _sample = "int64", 0

    name: str = "label"
    _: KW_ONLY
    offset: int = 0
    classes: int | Sequence[str] | None = None
    default: int | None = None

    def __post_init__(self) -> None:
        if self.classes is not None:
            self._set("classes", count_or_names(_options.plain(self.classes)))
        super().__post_init__()

    def _spec(self, fields: Sequence[Field]) -> Spec:
        options = _options.encode(offset=self.offset) + _options.encode_given(default=self.default)
        if isinstance(self.classes, Sequence):
            options += tuple(b"class=" + os.fsencode(name) for name in self.classes)
        else:
            options += _options.encode_given(classes=self.classes)
        return self._kind, encode_name(self.name), options


def count_or_names(classes: Any) -> int | tuple[str, ...]:
    if hasattr(classes, "__index__"):
        return operator.index(classes)
    # A set has no order that every rank would agree on.
    if isinstance(classes, Iterable) and not isinstance(classes, str | set | frozenset):
        names = tuple(classes)
        if names and all(isinstance(name, str) for name in names):
            return names
    raise ValueError(f"classes must be a count or a list of names, not {classes!r:.80}")


@dataclass(frozen=True, repr=False)
class Record(Field):
    """A list of 1-D uint8 arrays: whole TFRecord payloads, or lines."""

    _kind = "record"
    _sample = "uint8", 1


@dataclass(frozen=True, repr=False)
class Index(Field):
    """int64 [B]: sample numbers."""

    _kind = "index"
    _sample = "int64", 0


@dataclass(frozen=True, repr=False)
class Key(Field):
    """A list of the samples' names."""

    _kind = "key"
    _sample = "uint8", 1


@dataclass(frozen=True, repr=False)
class Valid(Field):
    """bool [B]: false for padding and for replacements."""

    _kind = "valid"
    _sample = "bool", 0


@dataclass(frozen=True, repr=False)
class Seed(Field):
    """int64 [B]: a seed for your own random draws, which depends on what crops depend on."""

    _kind = "seed"
    _sample = "int64", 0
