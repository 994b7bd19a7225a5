"""How much of the disk's random-read rate does a global shuffle get?"""

import dataclasses
from collections.abc import Callable, Iterator

from bench import pagecache
from bench.baselines import fio, native
from bench.benchmarks.shapes import LARGE, PHOTO, SMALL, Shape
from bench.data import Dataset
from bench.meter import Run, Window
from bench.model import BYTE_FIGURES, BYTE_RATE, Case, Check, Settings
from bench.stats import Target


def cases(settings: Settings) -> Iterator[Case]:
    # A run reads only a share of the dataset, so that no prefetch reaches the next epoch. Small
    # records share pages with their neighbours: reading few keeps most of those pages cold.
    for shape, share in ((PHOTO, 0.8), (LARGE, 0.8), (SMALL, 0.15)):
        yield _case(settings, shape, share)


def _case(settings: Settings, shape: Shape, share: float) -> Case:
    def emlio(dataset: Dataset, window: Window) -> Run:
        job = native.Job(shape.batch_size)
        return native.through_daemon(dataset, job, window, prepare=pagecache.evict)

    def run(contender: Callable[[Dataset, Window], Run]) -> Run:
        dataset = settings.records(shape.size)
        allowed = share * dataset.bytes
        window = dataclasses.replace(
            settings.window(), warmup_bytes=0.1 * allowed, most_bytes=0.9 * allowed
        )
        return contender(dataset, window)

    contenders = {
        "fio-direct": lambda: run(fio.direct),
        "emlio": lambda: run(emlio),
        "fio-buffered": lambda: run(fio.buffered),
    }
    checks = [
        Check(BYTE_RATE, "emlio", baseline, Target(least=0.8))
        for baseline in ("fio-direct", "fio-buffered")
    ]
    if shape is SMALL:  # where a record touches twice the pages that fio-direct reads
        contenders["fio-spanning"] = lambda: run(fio.spanning)
        checks.append(Check(BYTE_RATE, "emlio", "fio-spanning"))
    return Case(
        f"cold/{shape.name}",
        "undecoded TFRecords on loopback, cold page cache, global shuffle",
        contenders,
        BYTE_FIGURES,
        checks,
    )
