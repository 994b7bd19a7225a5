"""Python values as the "key=value" strings of the C library, which checks them."""

import operator
import os
from typing import Any

import numpy as np

from ._native import option_default

# The library's own defaults, for signatures to show.
TIMEOUT: float = option_default("dataset", "timeout")
SEED: int = option_default("pipeline", "seed")
MAX_ERRORS: int = option_default("pipeline", "max_errors")
SENDERS: int = option_default("receiver", "senders")
RECEIVER_TIMEOUT: float = option_default("receiver", "timeout")
INTERVAL: float = option_default("monitor", "interval")


def encode(**options: object) -> tuple[bytes, ...]:
    return tuple(os.fsencode(f"{key}={_text(value)}") for key, value in options.items())


def encode_given(**options: object) -> tuple[bytes, ...]:
    """For options whose None means the library's default."""
    return encode(**{key: value for key, value in options.items() if value is not None})


def _text(value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, tuple):
        return ",".join(map(_text, value))
    return str(value)


def plain(value: Any) -> Any:
    """Lists, arrays and tensors as hashable tuples of Python numbers; anything else as it is."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    return tuple(map(plain, value)) if isinstance(value, list | tuple) else value


def flag(value: object) -> object:
    """Takes 0 and 1 for False and True. Anything else is left for the library to judge."""
    value = plain(value)
    return bool(value) if value in (0, 1) else str(value)


def whole_number(name: str, value: Any, minimum: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be a whole number, not {value!r}") from None
    if number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {number}")
    if number >= 2**62:
        raise ValueError(f"{name} is too large: {number}")
    return number


def reals(name: str, values: Any) -> bytes:
    """A list, array or tensor of numbers, as the library takes it."""
    try:
        array = np.asarray(
            values.detach().cpu() if hasattr(values, "detach") else values, np.float64
        )
    except (TypeError, ValueError):
        array = np.empty(())
    if array.ndim != 1:
        raise ValueError(f"{name} must be a flat list of numbers, not {values!r:.80}")
    return array.tobytes()
