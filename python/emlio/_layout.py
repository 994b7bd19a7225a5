"""The shape of a `fields` argument, which every batch is given too."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from ._fields import Field

Fields: TypeAlias = Field | Sequence[Field] | Mapping[Any, Field]


class Layout:
    def __init__(self, fields: Fields) -> None:
        self._type: Any = type(fields)
        self._keys = list(fields) if isinstance(fields, Mapping) else None
        flat = _flatten(fields)
        self.fields = tuple(flat)
        self.specs = tuple(field._spec(flat) for field in flat)

    def arrange(self, columns: tuple[Any, ...]) -> Any:
        """Puts each column where its field was."""
        if self._type is tuple:
            return columns
        if self._keys is not None:
            return dict(zip(self._keys, columns, strict=True))
        if issubclass(self._type, Field):
            return columns[0]
        if hasattr(self._type, "_make"):  # a named tuple
            return self._type._make(columns)
        return list(columns)


def _flatten(fields: Fields) -> list[Field]:
    flat: list[Any]
    if isinstance(fields, Mapping):
        flat = list(fields.values())
    elif isinstance(fields, Sequence) and not isinstance(fields, str | bytes):
        flat = list(fields)
    else:
        flat = [fields]
    if not flat:
        raise ValueError("fields is empty")
    for field in flat:
        if not isinstance(field, Field):
            raise ValueError(f"expected a field, such as emlio.Label(), not {field!r}")
    return flat
