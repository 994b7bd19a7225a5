"""Do both ends sleep while the trainer is busy, or do they spin?"""

import dataclasses
from collections.abc import Iterator

from bench.baselines import native
from bench.model import IMAGE_CPU, IMAGE_FIGURES, IMAGE_RATE, Case, Check, Settings
from bench.stats import Target


def cases(settings: Settings) -> Iterator[Case]:
    window = settings.window()
    slow = dataclasses.replace(native.DECODE, slowdown=2)
    yield Case(
        "idle",
        "the decode benchmark with a trainer that sleeps, taking batches at half the rate",
        {
            "slow": lambda: native.through_daemon(settings.images, slow, window),
            "flat-out": lambda: native.through_daemon(settings.images, native.DECODE, window),
        },
        [IMAGE_CPU, *(figure for figure in IMAGE_FIGURES if figure is not IMAGE_CPU)],
        [
            Check(IMAGE_CPU, "slow", "flat-out", Target(most=1.1)),
            Check(IMAGE_RATE, "slow", "flat-out"),
        ],
        needs_images=True,
    )
