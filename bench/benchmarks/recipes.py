"""How fast are the recipes that people train with, and what memory do they take?"""

import dataclasses
import functools
import itertools
import os
import time
from collections.abc import Callable, Iterator, Mapping

from bench import builds
from bench.baselines import dali, native, pytorch, task, timm
from bench.benchmarks.decode import SENT
from bench.meter import Run, megabytes
from bench.model import IMAGE_CPU, IMAGE_FIGURES, IMAGE_RATE, Case, Check, Settings, extra
from bench.process import in_fresh_process
from bench.stats import Target
from tests.support.children import ROOT, RunError

PEER_SECONDS = 5.0
FEW_THREADS, MANY_THREADS = 2, 8
WEIGHED = {"randaugment": task.RANDAUGMENT, "deit": task.DEIT_REPEATS, "dino": task.DINO}
WEIGHED_BATCHES = 12
GROWTH = extra("more batches a thread", "growth")


def cases(settings: Settings) -> Iterator[Case]:
    ours = settings.window()
    # The peers have no buffer of bytes to outlast, but few batches in a second.
    theirs = dataclasses.replace(ours, seconds=settings.seconds or PEER_SECONDS, budgets=0)

    def case(
        name: str,
        title: str,
        recipe: task.Recipe,
        peers: Mapping[str, Callable[[], Run]],
        speedup: float,
        most_cpu: float | None = None,
        most_sent: float | None = 0.55,
    ) -> Case:
        job = native.decoding(recipe)
        return Case(
            f"recipes/{name}",
            title,
            {"emlio": lambda: native.through_daemon(settings.images, job, ours), **peers},
            (*IMAGE_FIGURES, SENT),
            [
                *(Check(IMAGE_RATE, "emlio", peer, Target(least=speedup)) for peer in peers),
                *(Check(IMAGE_CPU, "emlio", peer, Target(most=most_cpu)) for peer in peers),
                Check(SENT, "emlio", target=Target(most=most_sent)),
            ],
            needs_images=True,
        )

    def dataloader(recipe: task.Recipe) -> dict[str, Callable[[], Run]]:
        return {"pytorch": lambda: pytorch.local(settings.images, theirs, recipe)}

    def timms(recipe: task.Recipe) -> dict[str, Callable[[], Run]]:
        return {"timm": lambda: timm.local(settings.images, theirs, recipe.repeats)}

    peers = dataloader(task.RANDAUGMENT)
    peers["dali"] = lambda: dali.local(settings.images, theirs, randaugment=True)
    title = "random crop to 224, flip, RandAugment(2, 9), normalise, erasing 0.25"
    yield case("randaugment", title, task.RANDAUGMENT, peers, 5, most_cpu=0.2)

    title = "DeiT's recipe: bicubic, timm's RandAugment, erasing, MixUp and CutMix"
    yield case("deit", title, task.DEIT, timms(task.DEIT), 5)
    title = "the same with three repeats of each sample"
    yield case(
        "deit-repeats", title, task.DEIT_REPEATS, timms(task.DEIT_REPEATS), 5, most_sent=None
    )

    title = "DINOv2's two views of 224 and eight of 96, bicubic, with jitter, grey and blur"
    yield case("dino", title, task.DINO, dataloader(task.DINO), 7, most_sent=None)

    sizes = ("peak MB", "base peak MB", "MB a thread", "base MB a thread", "batch MB")
    yield Case(
        "recipes/memory",
        "the trainer's memory, beside that of the --base build for the same crops and flips",
        {name: functools.partial(_memory, settings, recipe) for name, recipe in WEIGHED.items()},
        (GROWTH, *(extra(name, name) for name in sizes)),
        [Check(GROWTH, name, target=Target(most=1)) for name in WEIGHED],
        needs_images=True,
        lengthy=True,
    )


def _memory(settings: Settings, recipe: task.Recipe) -> Run:
    if settings.base is None:
        raise RunError("name a checkout to compare with, as --base DIR")
    start = time.perf_counter()
    found = {"batch MB": recipe.batch_bytes / 1e6}
    for side, checkout, work in ("", ROOT, recipe), ("base ", settings.base, recipe.unaugmented()):
        job = native.decoding(work)
        with builds.using(checkout), native.serving(settings.images) as daemon:
            few, many = (
                in_fresh_process(_peak, daemon.url, dataclasses.replace(job, threads=threads))
                for threads in (FEW_THREADS, MANY_THREADS)
            )
        found[f"{side}peak MB"] = few
        found[f"{side}MB a thread"] = (many - few) / (MANY_THREADS - FEW_THREADS)
    # What the first threads add counts too, though the slope does not show it.
    added = (found["peak MB"] - found["base peak MB"]) / FEW_THREADS
    growth = max(added, found["MB a thread"] - found["base MB a thread"]) / found["batch MB"]
    return Run(time.perf_counter() - start, 0, 0, {}, found | {"growth": growth})


def _peak(url: str, job: native.Job) -> float:
    """The trainer stalls in the end, so that every queue fills."""
    with native.open_loader(url, job) as loader:
        batches = native.batch_sizes(loader)
        sum(itertools.islice(batches, WEIGHED_BATCHES))
        spent = 0.0
        while time.process_time() - spent > 0.005:
            spent = time.process_time()
            time.sleep(0.3)
        return megabytes(os.getpid(), "VmHWM")
