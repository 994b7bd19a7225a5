"""Runs a case's contenders in turns, and sums up their runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from bench.meter import Run
from bench.model import Case, Check, Figure
from bench.stats import Spread, paired_ratio
from tests.support.children import RunError

FEWEST_PAIRS = 3
TIGHT_PAIRS = 10

Runs = Mapping[str, Sequence[Run]]


@dataclass(frozen=True)
class Verdict:
    check: Check
    value: Spread

    @property
    def met(self) -> bool | None:
        return self.check.target.met(self.value.median)


@dataclass(frozen=True)
class Outcome:
    case: Case
    runs: Runs
    errors: Mapping[str, str]

    def figure(self, contender: str, figure: Figure) -> Spread | None:
        values = _values(self.runs[contender], figure)
        return Spread.of(values) if values else None

    def verdicts(self) -> list[Verdict]:
        return list(_verdicts(self.case, self.runs))

    @property
    def failed(self) -> bool:
        missed = any(verdict.met is False for verdict in self.verdicts())
        return bool(self.errors) or (self.case.strict and missed)


def run_case(
    case: Case, pairs: int | None, on_run: Callable[[str, Run], None] = lambda name, run: None
) -> Outcome:
    """Without `pairs`, runs a few rounds, then more of the contenders whose margin is tight.

    A contender that fails leaves the case with all its runs; the others go on.
    """
    runs: dict[str, list[Run]] = {name: [] for name in case.contenders}
    errors: dict[str, str] = {}

    def play(rounds: range, names: Sequence[str]) -> None:
        for number in rounds:
            # Reversing every other round keeps either side from always following the other.
            for name in names[:: -1 if number % 2 else 1]:
                if name in errors:
                    continue
                try:
                    runs[name].append(case.contenders[name]())
                except RunError as error:
                    errors[name] = str(error)
                    del runs[name]
                else:
                    on_run(name, runs[name][-1])

    play(range(pairs or FEWEST_PAIRS), list(runs))
    if pairs is None:
        tight = {
            name
            for verdict in _verdicts(case, runs)
            if verdict.check.target.is_tight(verdict.value.median)
            for name in verdict.check.contenders
        }
        play(range(FEWEST_PAIRS, TIGHT_PAIRS), [name for name in runs if name in tight])
    return Outcome(case, runs, errors)


def _verdicts(case: Case, runs: Runs) -> Iterator[Verdict]:
    for check in case.checks:
        if check.contenders <= runs.keys():
            ours = _values(runs[check.contender], check.figure)
            if check.baseline is None:
                yield Verdict(check, Spread.of(ours))
            else:
                theirs = _values(runs[check.baseline], check.figure)
                if ours and theirs and all(theirs):
                    yield Verdict(check, paired_ratio(ours, theirs))


def _values(runs: Sequence[Run], figure: Figure) -> list[float]:
    return [value for run in runs if (value := figure.of(run)) is not None]
