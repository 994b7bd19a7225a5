"""Measures EMLIO against its peers, side by side. docs/reference/benchmarks.md gives the method."""

import argparse
import dataclasses
import json
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path

from bench import machine, report
from bench.benchmarks import BENCHMARKS
from bench.meter import Run
from bench.model import Case, Settings
from bench.process import WORK, unwind_on_signals
from bench.runner import Outcome, run_case
from tests.support.link import USUAL_RECEIVE_LIMIT

EXAMPLES = """examples:
  python -m bench --images ~/photos --json results.json
  python -m bench distance/cubic --only 0.1ms,100ms --pairs 1 --images ~/photos
  python -m bench transport/4KB --pairs 1 --seconds 1"""


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"{text} is not a positive number")
        return value

    return number


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        metavar="NAME",
        help="a benchmark or one of its cases (default: all but soak)",
    )
    add("--list", action="store_true", help="show the cases and their contenders")
    add("--images", type=Path, metavar="DIR", help="a folder of images, flat or a class tree")
    add("--only", metavar="A,B", help="run only these contenders")
    add("--pairs", type=positive(int), metavar="N", help="rounds (default: 3, or 10 if tight)")
    add(
        "--seconds",
        type=positive(float),
        metavar="S",
        help="measure each run for this long (default: at least 3 s and 5 prefetch budgets)",
    )
    add("--json", type=Path, metavar="FILE", help="also write every run and result here")
    add(
        "--work",
        type=Path,
        default=WORK,
        metavar="DIR",
        help="keep datasets here, on the disk to be measured (default: build/bench-data)",
    )
    add(
        "--scale",
        type=positive(float),
        default=1.0,
        metavar="F",
        help="multiply the generated datasets' sizes (default: 1)",
    )
    add(
        "--tcp-rmem",
        type=positive(int),
        default=USUAL_RECEIVE_LIMIT >> 20,
        metavar="MB",
        help="TCP's receive limit on the delay link (default: the usual %(default)s)",
    )
    return parser


def select(cases: list[Case], names: list[str], only: str | None) -> list[Case]:
    def matches(case: Case, name: str) -> bool:
        return name in (case.name, case.name.partition("/")[0])

    for name in names:
        if not any(matches(case, name) for case in cases):
            raise ValueError(f"there is no benchmark or case named {name}; see --list")
    cases = [
        case
        for case in cases
        if (any(matches(case, name) for name in names) if names else not case.lengthy)
    ]
    if only is None:
        return cases
    wanted = set(only.split(","))
    if unknown := wanted.difference(*(case.contenders for case in cases)):
        raise ValueError(f"these cases have no contender named {min(unknown)}; see --list")
    return [
        dataclasses.replace(case, contenders=kept)
        for case in cases
        if (kept := {name: run for name, run in case.contenders.items() if name in wanted})
    ]


def run_with_progress(case: Case, pairs: int | None) -> Outcome:
    def show(name: str, run: Run) -> None:
        figure = case.figures[0]
        value = report.number(figure.of(run) or 0)
        print(f"  {case.name} {name}: {value} {figure.name}", file=sys.stderr)

    return run_case(case, pairs or (1 if case.lengthy else None), show)


def main() -> int:
    parser = make_parser()
    args = parser.parse_intermixed_args()
    settings = Settings(
        args.work.resolve(), args.images, args.seconds, args.scale, args.tcp_rmem << 20
    )
    cases = [case for benchmark in BENCHMARKS for case in benchmark(settings)]
    try:
        names = args.names or ([case.name for case in cases] if args.list else [])
        cases = select(cases, names, args.only)
    except ValueError as error:
        parser.error(str(error))
    if args.list:
        for case in cases:
            print(f"{case.name:16} {', '.join(case.contenders)}")
        return 0
    if not (args.images and args.images.is_dir()) and any(case.needs_images for case in cases):
        parser.error("these benchmarks decode images: name a folder of them with --images")

    settings.work.mkdir(parents=True, exist_ok=True)
    description = machine.describe(settings.work)
    for name, value in description.items():
        print(f"{name:10}{value}", flush=True)

    start = time.monotonic()
    outcomes: list[Outcome] = []
    for case in cases:
        outcomes.append(run_with_progress(case, args.pairs))
        print(f"\n{report.case_text(outcomes[-1])}\n", flush=True)
        if args.json:  # after every case, so that an interrupted suite keeps what it has
            results = [report.case_json(outcome) for outcome in outcomes]
            document = {"arguments": sys.argv[1:], "machine": description, "cases": results}
            args.json.write_text(json.dumps(document, indent=1) + "\n")
    if len(outcomes) > 1:
        print(f"All checks, after {time.monotonic() - start:.0f} s\n")
        print(report.verdicts_table(outcomes))
    return int(any(outcome.errors for outcome in outcomes))


if __name__ == "__main__":
    unwind_on_signals()
    sys.exit(main())
