"""Shows outcomes as tables and as JSON."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from bench.runner import Outcome, Verdict
from bench.stats import Spread, Target


def number(value: float) -> str:
    """About three significant digits, and no exponent."""
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{min(3, max(0, decimals))}f}"


def case_text(outcome: Outcome) -> str:
    case = outcome.case
    parts = [f"{case.name}: {case.title}"]
    if outcome.runs:
        parts.append(_figures_table(outcome))
    if outcome.verdicts():
        parts.append(verdicts_table([outcome]))
    parts += [f"{name} FAILED: {error}" for name, error in outcome.errors.items()]
    return "\n\n".join(parts)


def verdicts_table(outcomes: Sequence[Outcome]) -> str:
    rows = [["case", "check", "median (range)", "n", "target", ""]]
    for outcome in outcomes:
        rows += [[outcome.case.name, *_verdict_cells(verdict)] for verdict in outcome.verdicts()]
        rows += [[outcome.case.name, name, "", "", "", "FAILED"] for name in outcome.errors]
    return _table(rows, text_columns=2)


def builds_table(outcomes: Sequence[Outcome]) -> str:
    """For cases that set two builds against each other."""
    rows = [["case", "", "figure", "this build", "base", "of medians", "of pairs (range)", "n"]]
    for outcome in outcomes:
        for verdict in outcome.verdicts():
            check = verdict.check
            ours, base = (
                outcome.figure(n, check.figure) for n in (check.contender, check.baseline)
            )
            names = outcome.case.name, check.contender, check.figure.name
            ours_text, base_text = _spread_text(ours, ranged=True), _spread_text(base, ranged=True)
            pairs = verdict.value
            of_pairs = f"{pairs.median:.3f} ({pairs.low:.3f}-{pairs.high:.3f})"
            of_medians = f"{ours.median / base.median:.3f}"
            rows.append([*names, ours_text, base_text, of_medians, of_pairs, str(pairs.count)])
        rows += [[outcome.case.name, name, "FAILED", *[""] * 5] for name in outcome.errors]
    return _table(rows, text_columns=3)


def case_json(outcome: Outcome) -> dict[str, Any]:
    return {
        "case": outcome.case.name,
        "title": outcome.case.title,
        "contenders": {
            name: {
                "figures": {
                    figure.name: dataclasses.asdict(spread)
                    for figure in outcome.case.figures
                    if (spread := outcome.figure(name, figure))
                },
                "runs": [dataclasses.asdict(run) for run in runs],
            }
            for name, runs in outcome.runs.items()
        },
        "checks": [
            {
                "figure": verdict.check.figure.name,
                "contender": verdict.check.contender,
                "baseline": verdict.check.baseline,
                **dataclasses.asdict(verdict.value),
                "target": dataclasses.asdict(verdict.check.target),
                "met": verdict.met,
            }
            for verdict in outcome.verdicts()
        ],
        "errors": outcome.errors,
    }


def _figures_table(outcome: Outcome) -> str:
    columns = [["", *outcome.runs]]
    for figure in outcome.case.figures:
        spreads = [outcome.figure(name, figure) for name in outcome.runs]
        if any(spreads):
            ranged = figure is outcome.case.figures[0]
            columns.append([figure.name, *(_spread_text(spread, ranged) for spread in spreads)])
    # The figures of a single contender read better one below the other.
    rows = columns if len(outcome.runs) == 1 else list(zip(*columns, strict=True))
    return _table(rows, text_columns=1)


def _verdict_cells(verdict: Verdict) -> list[str]:
    check = verdict.check
    subject = f"{check.contender} / {check.baseline}" if check.baseline else check.contender
    return [
        f"{check.figure.name}: {subject}",
        _spread_text(verdict.value, ranged=True),
        str(verdict.value.count),
        _target_text(check.target),
        {True: "met", False: "MISSED", None: ""}[verdict.met],
    ]


def _spread_text(spread: Spread | None, ranged: bool) -> str:
    if spread is None:
        return "-"
    if ranged and spread.count > 1:
        return f"{number(spread.median)} ({number(spread.low)}-{number(spread.high)})"
    return number(spread.median)


def _target_text(target: Target) -> str:
    limits = ((">=", target.least), ("<=", target.most))
    return ", ".join(f"{sign} {limit:g}" for sign, limit in limits if limit is not None)


def _table(rows: Sequence[Sequence[str]], text_columns: int) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "".join(
            "  " + (cell.ljust(width) if i < text_columns else cell.rjust(width))
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )
