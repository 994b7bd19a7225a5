"""The iterator of loaders and receivers."""

from collections.abc import Callable
from typing import Any, Self


class Pass:
    """Not a generator, because one that has raised is finished: an epoch would end in silence.

    Its owner gives it a `pass_id` at the first next(), and gets that back if it is abandoned.
    """

    def __init__(
        self, advance: Callable[["Pass"], Any], abandon: Callable[[object], None] | None = None
    ) -> None:
        self._advance, self._abandon = advance, abandon
        self.pass_id: object = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return self._advance(self)

    def __del__(self) -> None:
        if self.pass_id is not None and self._abandon is not None:
            self._abandon(self.pass_id)
