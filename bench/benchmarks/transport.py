"""How fast do undecoded records cross loopback, against the paper's own pipeline?"""

from collections.abc import Iterator

from bench.baselines import native, paper
from bench.benchmarks.shapes import LARGE, PHOTO, SMALL, Shape
from bench.meter import Run
from bench.model import BYTE_CPU, BYTE_FIGURES, BYTE_RATE, Case, Check, Settings
from bench.stats import Target


def cases(settings: Settings) -> Iterator[Case]:
    for shape, least in ((PHOTO, 2), (LARGE, 2), (SMALL, 1.2)):
        yield _case(settings, shape, Target(least=least))


def _case(settings: Settings, shape: Shape, target: Target) -> Case:
    window, job = settings.window(), native.Job(shape.batch_size)

    def run_paper(tuned: bool) -> Run:
        return paper.on_loopback(settings.records(shape.size), shape.batch_size, window, tuned)

    return Case(
        f"transport/{shape.name}",
        f"undecoded TFRecords on loopback, warm page cache, batch {shape.batch_size}",
        {
            "emlio": lambda: native.through_daemon(settings.records(shape.size), job, window),
            "paper": lambda: run_paper(tuned=True),
            "paper-plain": lambda: run_paper(tuned=False),
        },
        BYTE_FIGURES,
        [
            Check(BYTE_RATE, "emlio", "paper", target),
            Check(BYTE_CPU, "emlio", "paper"),
            Check(BYTE_RATE, "emlio", "paper-plain"),
        ],
    )
