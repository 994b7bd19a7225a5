"""Compares jobs under seeded faults with undisturbed ones (docs/internals/testing.md)."""

import argparse
import collections
import sys
import tempfile
from pathlib import Path

import contents
import daemons
import disks
import files
import kills
import links
import shortages
from runs import run_all
from tests.support import link
from tests.support.certificates import certificates
from tests.support.layouts import RECIPES, write_layout
from trial import FAILURES, SUCCESSES, UNFELT, Stock

FAMILIES = (daemons, links, files, disks, shortages, kills, contents)
FAULTS = [fault for family in FAMILIES for fault in family.FAULTS]
MOST_UNFELT = 8  # a fault that missed its job is tried with further seeds


def parse_arguments():
    parser = argparse.ArgumentParser(prog="make faults", description=__doc__)
    add = parser.add_argument
    add("--runs", type=int, default=len(FAULTS), help="how many (default: one of each fault)")
    add("--seed", type=int, default=0, help="of the first run; the others count on from it")
    add("--jobs", type=int, default=8, help="runs at a time, which mostly wait (default: 8)")
    add("--only", default="", metavar="TEXT", help="skip faults whose names lack this")
    add("--verbose", action="store_true", help="tell what happened in runs that pass, too")
    return parser.parse_args()


def print_table(counts):
    outcomes = [o for o in (*SUCCESSES, *FAILURES) if any(row[o] for row in counts.values())]
    total = sum(counts.values(), collections.Counter())
    print(f"| Fault | Runs | {' | '.join(outcomes)} |\n|{'---|' * (len(outcomes) + 2)}")
    for name, row in [*counts.items(), ("all", total)]:
        if row:
            print(f"| {name} | {row.total()} | {' | '.join(str(row[o] or '') for o in outcomes)} |")


def tell(run, verbose):
    if run.outcome in FAILURES or verbose:
        print(f"seed {run.seed}, {run.fault}: {run.outcome}\n{run.story}", flush=True)
    if run.outcome in FAILURES:
        print(f"To replay it: make faults RUNS=1 SEED={run.seed}\n", flush=True)


def never_felt(row):
    """In how many runs, or 0 if one did feel it."""
    return row[UNFELT] if row[UNFELT] == row.total() else 0


def main():
    args = parse_arguments()
    seeds = range(args.seed, args.seed + args.runs)
    plans = [(s, f) for s in seeds if args.only in (f := FAULTS[s % len(FAULTS)]).__name__]
    counts = {fault.__name__: collections.Counter() for fault in FAULTS}
    with tempfile.TemporaryDirectory(prefix="emlio-faults-") as folder:
        layouts = [write_layout(Path(folder), name) for name in RECIPES]
        names = f"IP:127.0.0.1,IP:{link.STORAGE_ADDRESS.format(0)}"
        stock = Stock(layouts, certificates(Path(folder, "authority"), names))
        while plans:
            for run in run_all(plans, stock, Path(folder), args.jobs):
                counts[run.fault][run.outcome] += 1
                tell(run, args.verbose or args.runs == 1)
            plans = [
                (seed + len(FAULTS), fault)
                for fault, seed in {fault: seed for seed, fault in plans}.items()
                if args.runs > 1 and 0 < never_felt(counts[fault.__name__]) < MOST_UNFELT
            ]
    print_table(counts)
    harmless = [name for name, row in counts.items() if never_felt(row) >= MOST_UNFELT]
    if harmless:
        print(f"No run felt these, so the suite itself is broken: {', '.join(harmless)}")
    return int(bool(harmless) or any(row[o] for row in counts.values() for o in FAILURES))


if __name__ == "__main__":
    sys.exit(main())
