"""What to fetch in place of a user's fields, when DALI is to decode the images."""

from collections.abc import Sequence
from dataclasses import dataclass

from .. import _options
from .._fields import Crop, Field, Image, Spec


@dataclass(frozen=True, repr=False)
class _Native(Field):
    """A field in the library's own terms."""

    spec: Spec

    def __post_init__(self) -> None:
        pass  # it is checked with the loader's other fields, to which it may refer

    def _spec(self, fields: Sequence[Field]) -> Spec:
        return self.spec


def without_decoding(fields: Sequence[Field]) -> tuple[Field, ...]:
    """Each field keeps its place, so each image keeps its draws. Their geometries come last."""
    fetched: list[Field] = []
    geometries: list[Field] = []
    for place, field in enumerate(fields):
        if isinstance(field, Image):
            fetched.append(_Native(("encoded", *field._spec(fields)[1:])))
            geometries.append(_Native(("geometry", None, _options.encode(of=place))))
        else:
            fetched.append(_Native(field._spec(fields)) if isinstance(field, Crop) else field)
    return (*fetched, *geometries)


def dtype_name(image: Image) -> str:
    if image.dtype is not None:
        return str(image.dtype)
    return "uint8" if image.mean is None and image.std is None else "float32"
