"""What a benchmark is made of.

A benchmark is a function from `Settings` to cases. A case is a set of contenders that take turns,
the figures to show for each, and the checks to make on those figures. Describing a case costs
nothing: data is prepared when a contender first runs.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bench import data
from bench.meter import Run, Window
from bench.stats import Target
from tests.support.link import USUAL_RECEIVE_LIMIT, Link

STEADY_SECONDS = 3.0
STEADY_BUDGETS = 5


@dataclass(frozen=True)
class Settings:
    work: Path
    image_folder: Path | None = None
    seconds: float | None = None
    scale: float = 1.0
    receive_limit: int = USUAL_RECEIVE_LIMIT
    base: Path | None = None  # another checkout, for cases that compare with one by themselves

    @functools.cached_property
    def images(self) -> data.Dataset:
        assert self.image_folder is not None, "the case should say that it needs images"
        return data.images(self.work, self.image_folder)

    def records(self, size: int, count: int | None = None) -> data.Dataset:
        """Without a count, 2 GiB of them."""
        count = count or (2 << 30) // size
        return data.records(self.work, size, max(data.FEWEST_SHARDS, round(count * self.scale)))

    def link(self, rtt_ms: float, congestion: str = "cubic") -> Link:
        return Link(rtt_ms, congestion, self.receive_limit)

    def window(self, rtt_ms: float = 0) -> Window:
        # TCP needs a number of round trips, not of seconds, to open its window.
        settle = 30 * rtt_ms / 1e3
        if self.seconds is None:
            return Window(0.7 + settle, STEADY_SECONDS, STEADY_BUDGETS, rtt_ms)
        return Window(min(0.7, self.seconds) + settle, self.seconds, 0, rtt_ms)


@dataclass(frozen=True)
class Figure:
    """A number that a run gives, or None where it does not apply to a contender."""

    name: str
    of: Callable[[Run], float | None]


def extra(name: str, key: str) -> Figure:
    return Figure(name, lambda run: run.extra.get(key))


def _cpu_figures(unit: str, amount: Callable[[Run], float]) -> tuple[Figure, ...]:
    def figure(name: str, *parties: str) -> Figure:
        def of(run: Run) -> float | None:
            spent = [run.cpu[party] for party in parties if party in run.cpu]
            return sum(spent) / amount(run) if spent else None

        return Figure(name, of)

    return (
        figure(unit, "trainer", "storage"),
        figure("trainer", "trainer"),
        figure("storage", "storage"),
        figure("link", "link"),
        Figure(
            "other cores",
            lambda run: run.cpu["other"] / run.seconds if "other" in run.cpu else None,
        ),
    )


def _energy_figures(unit: str, cpu: Figure) -> tuple[Figure, ...]:
    """Both ends' CPU time at the node's price. A run has one kind of price, so one is shown."""

    def figure(kind: str) -> Figure:
        def of(run: Run) -> float | None:
            watts, seconds = run.extra.get(f"{kind} watts"), cpu.of(run)
            return None if watts is None or seconds is None else watts * seconds

        return Figure(f"{unit} {kind}", of)

    return figure("measured"), figure("estimated")


IMAGE_RATE = Figure("images/s", lambda run: run.samples / run.seconds)
IMAGE_CPU, *_IMAGE_PARTIES = _cpu_figures("CPU ms/image", lambda run: run.samples / 1e3)
BYTE_RATE = Figure("MB/s", lambda run: run.bytes / run.seconds / 1e6)
BYTE_CPU, *_BYTE_PARTIES = _cpu_figures("CPU s/GB", lambda run: run.bytes / 1e9)
_WINDOW = (
    Figure("wall s", lambda run: run.seconds),
    extra("budgets", "budgets"),
    extra("fetched/used", "fetched"),
    extra("disk/used", "disk"),
)
IMAGE_FIGURES = (
    IMAGE_RATE,
    IMAGE_CPU,
    *_IMAGE_PARTIES,
    *_energy_figures("mJ/image", IMAGE_CPU),
    *_WINDOW,
)
BYTE_FIGURES = (BYTE_RATE, BYTE_CPU, *_BYTE_PARTIES, *_energy_figures("J/GB", BYTE_CPU), *_WINDOW)


@dataclass(frozen=True)
class Check:
    """A contender's figure, or its ratio to a baseline's, against a target."""

    figure: Figure
    contender: str
    baseline: str | None = None
    target: Target = field(default_factory=Target)

    @property
    def contenders(self) -> set[str]:
        return {self.contender, self.baseline or self.contender}


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    contenders: Mapping[str, Callable[[], Run]]
    figures: Sequence[Figure]  # the first is shown with its spread
    checks: Sequence[Check]
    needs_images: bool = False
    lengthy: bool = False  # it runs only when named, and then once
    strict: bool = False  # a missed target is a failure, and not only a result
