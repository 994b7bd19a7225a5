"""A mixture of sources."""

import math
from collections.abc import Iterable, Iterator
from numbers import Real
from typing import TYPE_CHECKING, Any

from ._secrets import shown

if TYPE_CHECKING:
    from ._dataset import Source


class Mix:
    """A source that draws from several in set proportions, given as (source, weight) pairs.

    The proportions hold within every batch, to a few samples. Each part is read without repeats
    until it is used up, from one epoch into the next, and then begins again in a new order. An
    epoch is as long as the parts together, unless the loader's `samples_per_epoch` says otherwise.
    """

    def __init__(self, parts: Iterable[tuple["Source", float]]) -> None:
        self.parts = tuple(map(_checked, parts))
        if not any(weight for _, weight in self.parts):
            raise ValueError("a mixture needs a part with a weight above 0")

    def __repr__(self) -> str:
        return f"Mix({shown(list(self.parts))})"

    def _leaves(self) -> Iterator[tuple["Source", float]]:
        """The parts, with those of inner mixtures in their place."""
        for source, weight in self.parts:
            if isinstance(source, Mix):
                inner = list(source._leaves())
                total = math.fsum(share for _, share in inner)
                yield from ((leaf, weight * share / total) for leaf, share in inner)
            else:
                yield source, weight


def _checked(pair: Any) -> tuple["Source", float]:
    if not isinstance(pair, tuple | list) or len(pair) != 2 or not isinstance(pair[1], Real):
        raise ValueError(f"a mixture is made of (source, weight) pairs, not {shown(pair):.80}")
    weight = float(pair[1])
    if not 0 <= weight < math.inf:
        raise ValueError(f"a mixture's weights must be finite and not negative, not {weight}")
    return pair[0], weight
