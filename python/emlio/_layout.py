"""The shape of a `fields` argument, which every batch is given too."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from ._fields import Field, Image
from ._mixup import MixUpCutMix, with_batch_augment

Fields: TypeAlias = Field | Sequence[Field] | Mapping[Any, Field]


class Shape:
    """Takes `fields` apart, and puts values together in the same way."""

    def __init__(self, fields: Fields) -> None:
        self._type: Any = type(fields)
        self._keys = list(fields) if isinstance(fields, Mapping) else None
        self.fields = tuple(_flatten(fields))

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

    def take_apart(self, batch: Any) -> tuple[Any, ...]:
        """The columns that `arrange` made a batch of."""
        if self._keys is not None:
            return tuple(batch.values())
        return (batch,) if issubclass(self._type, Field) else tuple(batch)


class Layout(Shape):
    """What to ask the library for, and how its columns become a batch of NumPy arrays."""

    def __init__(self, fields: Fields, batch_augment: MixUpCutMix | None = None) -> None:
        super().__init__(fields)
        specs = [field._spec(self.fields) for field in self.fields]
        self.specs = with_batch_augment(specs, batch_augment)
        self._views = {i: _bfloat16() for i, field in enumerate(self.fields) if is_bfloat16(field)}

    def arrange(self, columns: tuple[Any, ...]) -> Any:
        return super().arrange(self.finish(columns))

    def arrange_sample(self, columns: tuple[Any, ...]) -> Any:
        """The one sample of a batch."""
        return super().arrange(tuple(column[0] for column in self.finish(columns)))

    def finish(self, columns: tuple[Any, ...]) -> tuple[Any, ...]:
        """The library's columns as users get them."""
        columns = columns[: len(self.fields)]  # batch_augment may have one more
        columns = tuple(f._finish(c) for f, c in zip(self.fields, columns, strict=True))
        if self._views:
            columns = tuple(_view(column, self._views.get(i)) for i, column in enumerate(columns))
        return columns


def is_bfloat16(field: Field) -> bool:
    """The library gives such a field's bits as uint16, which no user may see."""
    return isinstance(field, Image) and field.dtype == "bfloat16"


def _bfloat16() -> Any:
    try:
        import ml_dtypes
    except ImportError:
        raise ValueError(
            "NumPy has no bfloat16: install ml_dtypes, use emlio.torch.Loader, or choose float16"
        ) from None
    return ml_dtypes.bfloat16


def _view(column: Any, dtype: Any) -> Any:
    if dtype is None:
        return column
    return [a.view(dtype) for a in column] if isinstance(column, list) else column.view(dtype)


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
