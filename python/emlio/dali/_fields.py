"""What to fetch in place of a user's fields, when DALI is to decode the images."""

from collections.abc import Sequence

from .. import _options
from .._fields import Field, Image, ResolvedField


def without_decoding(fields: Sequence[Field]) -> tuple[Field, ...]:
    """Each field keeps its place, so each image keeps its draws. Their geometries come last."""
    fetched: list[Field] = []
    geometries: list[Field] = []
    for place, field in enumerate(fields):
        if isinstance(field, Image) and not field.like:
            fetched.append(ResolvedField(("encoded", *field._spec(fields)[1:])))
            geometries.append(ResolvedField(("geometry", None, _options.encode(of=place))))
        else:
            fetched.append(ResolvedField(field._spec(fields), field))
    return (*fetched, *geometries)
