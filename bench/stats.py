"""Medians, paired ratios and targets."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

TIGHT_MARGIN = 0.2


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float
    count: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(statistics.median(values), min(values), max(values), len(values))


def paired_ratio(ours: Sequence[float], theirs: Sequence[float]) -> Spread:
    """Divides within each round before taking the median, which cancels a machine's slow drift.

    Rounds that only one side ran are left out.
    """
    return Spread.of([a / b for a, b in zip(ours, theirs, strict=False)])


@dataclass(frozen=True)
class Target:
    """A bound on a figure. With neither limit, the figure is only reported."""

    least: float | None = None
    most: float | None = None

    def met(self, value: float) -> bool | None:
        if self.least is None and self.most is None:
            return None
        return (self.least is None or value >= self.least) and (
            self.most is None or value <= self.most
        )

    def is_tight(self, value: float) -> bool:
        limits = (limit for limit in (self.least, self.most) if limit is not None)
        return any(abs(value / limit - 1) < TIGHT_MARGIN for limit in limits)
