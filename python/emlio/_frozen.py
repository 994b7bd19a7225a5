"""What fields and transforms share."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from . import _options


@dataclass(frozen=True, repr=False)
class Frozen:
    """Arguments that are kept as plain values, so that they can be hashed, compared and pickled."""

    def __post_init__(self) -> None:
        for attribute in dataclasses.fields(self):
            self._set(attribute.name, _options.plain(getattr(self, attribute.name)))

    def __repr__(self) -> str:
        arguments = ", ".join(f"{key}={value!r}" for key, value in self._given().items())
        return f"{type(self).__name__}({arguments})"

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _given(self) -> dict[str, Any]:
        """The arguments that differ from their defaults."""
        values = ((a, getattr(self, a.name)) for a in dataclasses.fields(self))
        return {a.name: v for a, v in values if hasattr(v, "shape") or v != a.default}
