"""Measures EMLIO beside other loaders or another build. See docs/reference/benchmarks.md."""

import argparse
import dataclasses
import datetime
import json
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path

from bench import builds, machine, report, results, tables
from bench.benchmarks import BENCHMARKS
from bench.meter import Run
from bench.model import Case, Settings
from bench.process import WORK, unwind_on_signals
from bench.runner import Outcome, run_case
from tests.support.children import ROOT
from tests.support.link import USUAL_RECEIVE_LIMIT

EXAMPLES = """examples:
  python -m bench --images ~/photos --json results.json
  python -m bench distance/cubic --only 0.1ms,100ms --pairs 1 --images ~/photos
  python -m bench transport/4KB --pairs 1 --seconds 1
  python -m bench decode crowd --against ../emlio-main --pairs 10 --images ~/photos
  python -m bench recipes/memory --base ../emlio-main --images ~/photos
  python -m bench tls --save --images ~/photos"""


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
        help="a benchmark or one of its cases (default: all but the lengthy ones, such as soak)",
    )
    add("--within", metavar="NAME", help="take the names as cases of this benchmark")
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
    add("--resume", action="store_true", help="skip the cases that the --json file has already")
    add("--plots", type=Path, metavar="DIR", help="draw the evaluation's figures here")
    add(
        "--against",
        type=Path,
        metavar="DIR",
        help="run only EMLIO, in turns with the build in this other checkout",
    )
    add("--base", type=Path, metavar="DIR", help="the checkout that recipes/memory compares with")
    add("--save", action="store_true", help="store the results, and rewrite the manual's tables")
    add("--tables", action="store_true", help="only rewrite those tables from the stored results")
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


def chosen_cases(args: argparse.Namespace, settings: Settings) -> list[Case]:
    """Raises ValueError for arguments that do not fit together."""
    cases = [case for benchmark in BENCHMARKS for case in benchmark(settings)]
    names = args.names
    if args.within:
        names = [f"{args.within}/{name}" for name in names] or [args.within]
    if args.list:
        return select(cases, names or [case.name for case in cases], args.only)
    cases = select(cases, names, args.only)
    if not (args.images and args.images.is_dir()) and any(case.needs_images for case in cases):
        raise ValueError("these benchmarks decode images: name a folder of them with --images")
    if args.resume and not args.json:
        raise ValueError("--resume needs --json")
    if args.save and (args.against or args.scale != 1):
        raise ValueError("the manual's figures are of one build at full scale, so drop --save")
    for checkout in filter(None, [ROOT, args.against, args.base]):
        if not builds.is_built(checkout):
            raise ValueError(f"{checkout} has no build of EMLIO: run `make build` there")
    if args.against:
        cases = [builds.against(case, args.against.resolve()) for case in cases]
    return [case for case in cases if case.contenders]


def run_cases(cases: list[Case], args: argparse.Namespace, work: Path) -> list[Outcome]:
    work.mkdir(parents=True, exist_ok=True)
    description = machine.describe(work)
    for name, value in description.items():
        print(f"{name:10}{value}", flush=True)

    records = []
    if args.resume and args.json.exists():
        records = [record for record in json.loads(args.json.read_text()) if not record["errors"]]
    outcomes = []
    for case in cases:
        if any(record["case"] == case.name for record in records):
            continue
        outcomes.append(outcome := run_with_progress(case, args.pairs))
        print(f"\n{report.case_text(outcome)}\n", flush=True)
        today = datetime.date.today().isoformat()
        setting = {"machine": description, "date": today, "arguments": sys.argv[1:]}
        records.append(report.case_json(outcome) | setting)
        # After every case, so that an interrupted suite keeps what it has.
        if args.json:
            args.json.parent.mkdir(parents=True, exist_ok=True)
            args.json.write_text(json.dumps(records, indent=1) + "\n")
        if args.save and not outcome.errors:
            results.save(report.case_json(outcome) | setting)
            tables.rewrite()
    if args.plots:
        from bench.evaluation import figures  # only this needs matplotlib

        figures.draw(records, args.plots)
        print(f"the figures are in {args.plots}")
    return outcomes


def main() -> int:
    parser = make_parser()
    args = parser.parse_intermixed_args()
    if args.tables:
        tables.rewrite()
        return 0
    base = args.base and args.base.resolve()
    settings = Settings(
        args.work.resolve(), args.images, args.seconds, args.scale, args.tcp_rmem << 20, base
    )
    try:
        cases = chosen_cases(args, settings)
    except ValueError as error:
        parser.error(str(error))
    if args.list:
        for case in cases:
            print(f"{case.name:16} {', '.join(case.contenders)}")
        return 0

    start = time.monotonic()
    with builds.using(ROOT):
        outcomes = run_cases(cases, args, settings.work)
    if args.against:
        print(f"This build divided by {args.against}, after {time.monotonic() - start:.0f} s\n")
        print(report.builds_table(outcomes))
    elif len(outcomes) > 1 and any(outcome.verdicts() or outcome.errors for outcome in outcomes):
        print(f"All checks, after {time.monotonic() - start:.0f} s\n")
        print(report.verdicts_table(outcomes))
    return int(any(outcome.failed for outcome in outcomes))


if __name__ == "__main__":
    unwind_on_signals()
    sys.exit(main())
