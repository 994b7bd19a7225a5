"""Chooses the build of EMLIO that is measured, and sets two builds against each other."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

from bench.baselines import PROGRAMS
from bench.meter import Run
from bench.model import Case, Check

BASE = "@base"  # ends the name of a contender that runs the other build


def is_built(checkout: Path) -> bool:
    return (checkout / "build/release/emlio").exists() and any(checkout.glob("python/emlio/*.so"))


@contextlib.contextmanager
def using(checkout: Path) -> Iterator[None]:
    """Processes that start in this block get that checkout's command and Python package."""
    first = {"PATH": checkout / "build/release", "PYTHONPATH": checkout / "python"}
    paths = {
        name: os.pathsep.join(filter(None, [str(folder), os.environ.get(name)]))
        for name, folder in first.items()
    }
    with mock.patch.dict(os.environ, paths):
        yield


def against(case: Case, checkout: Path) -> Case:
    """The case without other programs, and with each contender followed by its twin from there."""

    def run_there(run: Callable[[], Run]) -> Run:
        with using(checkout):
            return run()

    contenders, checks = {}, []
    for name, run in case.contenders.items():
        if not name.startswith(PROGRAMS):
            contenders |= {name: run, name + BASE: functools.partial(run_there, run)}
            checks += [Check(figure, name, name + BASE) for figure in case.figures[:2]]
    return dataclasses.replace(case, contenders=contenders, checks=checks)
