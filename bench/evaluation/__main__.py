"""Reruns the experiments of the EMLIO paper and draws them. docs/reference/evaluation.md gives the method."""

import argparse
import dataclasses
import json
import sys
from pathlib import Path

from bench.evaluation import figures, trial
from bench.evaluation.experiments import EXPERIMENTS
from bench.model import Settings
from bench.process import WORK, unwind_on_signals
from tests.support.children import ROOT, RunError


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.evaluation", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"any of {', '.join(EXPERIMENTS)} (default: all)")
    add("--images", type=Path, required=True, metavar="DIR", help="a folder of photographs")
    add(
        "--out",
        type=Path,
        default=ROOT / "build/evaluation",
        metavar="DIR",
        help="for results and figures; trials that it has are not run again",
    )
    add("--work", type=Path, default=WORK, metavar="DIR", help="for datasets")
    add("--seconds", type=float, metavar="S", help="measure each trial for this long (default: 2)")
    args = parser.parse_args()
    if unknown := set(args.names) - set(EXPERIMENTS):
        parser.error(f"no experiment is named {unknown.pop()}")
    unwind_on_signals()

    settings = Settings(args.work.resolve(), args.images, args.seconds)
    args.out.mkdir(parents=True, exist_ok=True)
    log = args.out / "results.jsonl"
    rows = map(json.loads, log.read_text().splitlines() if log.exists() else [])
    results = {trial.Trial(**row.pop("trial")): row for row in rows}
    failed = False
    for one in (one for name in args.names or EXPERIMENTS for one in EXPERIMENTS[name]):
        if one in results:
            continue
        try:
            results[one] = trial.run(one, settings)
        except RunError as error:
            print(f"{one} failed: {error}", file=sys.stderr)
            failed = True
            continue
        with log.open("a") as file:
            print(json.dumps({"trial": dataclasses.asdict(one), **results[one]}), file=file)
        print(one, f"{results[one].get('seconds', 0):.0f} s", file=sys.stderr)
    figures.draw(results, args.out)
    print(f"the results and figures are in {args.out}")
    return failed


if __name__ == "__main__":
    sys.exit(main())
