"""How do the experiments of the EMLIO paper's section 5 come out on one small machine?"""

import functools
from collections.abc import Iterator
from itertools import product

from bench.evaluation.loaders import LOADERS
from bench.evaluation.trial import EPOCH_SAMPLES, Trial, run
from bench.evaluation.workloads import FASHION, SIZES
from bench.meter import Run
from bench.model import Case, Figure, Settings

DISTANCES = (0, 0.1, 1, 10, 30, 100)
FEW_DISTANCES = (0.1, 10, 30)
PAIR = ("emlio", "dali-files")
STAGES = {"read": ("none", False), "preprocess": ("none", True), "train": ("ResNet-50", True)}

EXPERIMENTS = {
    "central": [
        Trial(loader, size, rtt) for size, rtt, loader in product(SIZES, DISTANCES, LOADERS)
    ],
    "stages": [
        Trial(loader, SIZES[0], 10, *stage) for loader, stage in product(LOADERS, STAGES.values())
    ],
    "threads": [
        Trial("emlio-push", "2 MB", rtt, threads=n) for rtt, n in product(FEW_DISTANCES, (1, 2, 8))
    ],
    "sharded": [
        Trial(loader, SIZES[0], rtt, sharded=True) for rtt, loader in product(FEW_DISTANCES, PAIR)
    ],
    "vgg": [Trial(loader, SIZES[0], rtt, "VGG-19") for rtt, loader in product(FEW_DISTANCES, PAIR)],
    "loss": [Trial(loader, FASHION, 10) for loader in (*PAIR, "pytorch")],
}
TITLES = {
    "central": "all the data on one storage node, by loader, sample size and distance",
    "stages": "epochs that stop after reading, preprocessing or training",
    "threads": "`emlio push` by its number of sending threads",
    "sharded": "half of the data on the trainer's own disk",
    "vgg": "VGG-19's step time in place of ResNet-50's",
    "loss": "a small network that really trains",
}

EPOCH_SECONDS = Figure("epoch s", lambda run: run.seconds / run.samples * EPOCH_SAMPLES)


def _epoch_joules(kind: str) -> Figure:
    def of(run: Run) -> float | None:
        if f"{kind} watts" not in run.extra:
            return None
        return run.extra["node joules"] / run.samples * EPOCH_SAMPLES

    return Figure(f"epoch J {kind}", of)


def cases(settings: Settings) -> Iterator[Case]:
    for name, trials in EXPERIMENTS.items():
        yield Case(
            f"evaluation/{name}",
            TITLES[name],
            {trial.name: functools.partial(run, trial, settings) for trial in trials},
            [EPOCH_SECONDS, _epoch_joules("measured"), _epoch_joules("estimated")],
            [],
            needs_images=name != "loss",
            lengthy=True,
        )
