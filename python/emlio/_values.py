"""The fields that give stored values as they are: bytes, text, JSON and numbers."""

import copy
import enum
import json
import operator
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from . import _options
from ._fields import Field, Spec, dtype_name, encode_name


class _Required(enum.Enum):
    """An enum, so that it is still itself in a worker process."""

    REQUIRED = 0

    def __repr__(self) -> str:
        return self.name


REQUIRED = _Required.REQUIRED


class _Stored(Field):
    """A field that some samples may lack. Those give a copy of `default`."""

    name: Any
    default: Any

    def __post_init__(self) -> None:
        default = self.default
        super().__post_init__()
        self._set("default", default)

    def _spec(self, fields: Sequence[Field]) -> Spec:
        return self._kind, encode_name(self.name), self._options()

    def _options(self) -> tuple[bytes, ...]:
        options = _options.encode(optional=self.default is not REQUIRED)
        return options + _options.encode_given(many=getattr(self, "many", None))

    def _finish(self, column: Any) -> Any:
        if not isinstance(column, list):
            return column
        return [copy.deepcopy(self.default) if x is None else self._value(x) for x in column]

    def _value(self, item: Any) -> Any:
        return item


@dataclass(frozen=True, repr=False)
class Bytes(_Stored):
    """A list of 1-D uint8 arrays: one field as stored. With `many`, a list for each sample."""

    _kind = "bytes"
    _sample = "uint8", 1

    name: str = "image"
    _: KW_ONLY
    many: bool = False
    default: Any = REQUIRED

    def _finish(self, column: Any) -> Any:
        return column if self.default is REQUIRED else super()._finish(column)


@dataclass(frozen=True, repr=False)
class Text(_Stored):
    """A list of strings, stored as UTF-8. With `many`, a list of them for each sample."""

    _kind = "text"
    _sample = "uint8", 1

    name: str
    _: KW_ONLY
    many: bool = False
    default: Any = REQUIRED

    def _value(self, item: Any) -> Any:
        return [bytes(x).decode(errors="surrogatepass") for x in item] if self.many else item


@dataclass(frozen=True, repr=False)
class Json(_Stored):
    """A list of parsed values: of one field or, with no name, the whole line or .json member."""

    _kind = "json"

    name: str | None = None
    _: KW_ONLY
    default: Any = REQUIRED

    def _spec(self, fields: Sequence[Field]) -> Spec:
        return self._kind, None if self.name is None else encode_name(self.name), self._options()

    def _value(self, item: Any) -> Any:
        return json.loads(item)


@dataclass(frozen=True, repr=False)
class Array(_Stored):
    """Numbers: [B, *shape], or a list of arrays if there is no `shape` or it has a -1.

    They keep their stored type unless `dtype` is given, which is also the type of bare bytes. With
    `many`, each sample gives a list: an array for each step of a sequence. With a fixed shape,
    `default` is a number and needs `dtype`.
    """

    _kind = "array"

    name: str
    _: KW_ONLY
    dtype: npt.DTypeLike | None = None
    shape: int | Sequence[int] | None = None
    many: bool = False
    default: Any = REQUIRED

    def __post_init__(self) -> None:
        if self.dtype is not None:
            self._set("dtype", dtype_name(self.dtype))
        if self.shape is not None:
            self._set("shape", _sides(_options.plain(self.shape)))
        super().__post_init__()

    def _options(self) -> tuple[bytes, ...]:
        options = super()._options() + _options.encode_given(dtype=self.dtype, shape=self.shape)
        stacked = isinstance(self.shape, tuple) and -1 not in self.shape and not self.many
        if stacked and self.default is not REQUIRED:
            number = _options.plain(self.default)
            text = json.dumps(number) if isinstance(number, int | float) else repr(number)
            options += _options.encode(default=text)
        return options


def _sides(shape: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    except TypeError:
        raise ValueError(f"shape must be whole numbers, not {shape!r}") from None


@dataclass(frozen=True, repr=False)
class Tokens(Field):
    """int64 [B, length]: windows of a token file."""

    _kind = "tokens"
    _sample = "int64", 1
