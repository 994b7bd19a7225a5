"""EMLIO, with every setting at its default."""

import contextlib
import os
import shutil
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import pagecache
from bench.baselines import task
from bench.data import Dataset
from bench.meter import Run, Window, measure
from bench.process import in_fresh_process
from tests.support.children import Command, output_of, started
from tests.support.link import Link, Network, connect


@dataclass(frozen=True)
class Job:
    """What the trainer asks for, and how eagerly."""

    batch_size: int
    recipe: task.Recipe | None = None  # without one, records are not decoded
    crops: bool = True
    threads: int | None = None
    slowdown: float = 0  # if set, the trainer sleeps for this many of the loader's batch times


def decoding(recipe: task.Recipe) -> Job:
    return Job(recipe.batch_size, recipe)


DECODE = decoding(task.CROP_FLIP)


@dataclass(frozen=True)
class Daemon:
    url: str
    pids: Mapping[str, int]  # the daemon as "storage", and the link if there is one
    trainer: Command  # the words that start a command on the trainer's side of the network


@contextlib.contextmanager
def serving(
    dataset: Dataset, link: Link | None = None, suffix: str = "", flags: Command = ()
) -> Iterator[Daemon]:
    """A new daemon whose index was built beforehand. `suffix` is the source's settings."""
    with (
        connect(link) as network,
        serving_on(network, dataset, [dataset.path], suffix, flags) as daemon,
    ):
        yield daemon


@contextlib.contextmanager
def serving_on(
    network: Network, dataset: Dataset, paths: Sequence[Path], suffix: str = "", flags: Command = ()
) -> Iterator[Daemon]:
    """The same for some of a dataset's files, on a network that is already there."""
    listen = ["--listen", f"{network.address}:0", "--allow-anonymous", *flags]
    command = [*network.storage, "emlio", "serve", *(f"{path}{suffix}" for path in paths), *listen]
    with started(command, index(dataset, suffix)) as daemon:
        address = daemon.read_line().removeprefix("listening on ")
        yield Daemon(f"emlio://{address}", {"storage": daemon.pid, **network.pids}, network.trainer)


def through_daemon(
    dataset: Dataset,
    job: Job,
    window: Window,
    link: Link | None = None,
    prepare: Callable[[Dataset], None] = pagecache.warm,
) -> Run:
    """`prepare` sets the page cache, once the daemon has read whatever it reads at its start."""
    with serving(dataset, link) as daemon:
        prepare(dataset)
        return in_fresh_process(
            train, daemon.url, dataset, job, window, daemon.pids, prefix=daemon.trainer
        )


def without_daemon(dataset: Dataset, job: Job, window: Window) -> Run:
    env = index(dataset)
    pagecache.warm(dataset)
    return in_fresh_process(train, str(dataset.path), dataset, job, window, {}, env=env)


def open_loader(source: str, job: Job) -> Any:
    import emlio

    options: dict[str, Any] = {"rank": 0, "world_size": 1, "threads": job.threads}
    if job.recipe is None:
        return emlio.Loader(source, job.batch_size, (emlio.Record(),), **options)
    # Only what a recipe needs is named, so that builds that lack the rest can be measured too.
    if job.recipe.repeats > 1:
        options["repeats"] = job.recipe.repeats
    if job.recipe.mixes:
        options["batch_augment"] = emlio.augment.MixUpCutMix(
            task.CLASSES, mixup=task.MIXUP, cutmix=task.CUTMIX, smoothing=task.SMOOTHING
        )
    fields = *map(_image, job.recipe.views), emlio.Label()
    return emlio.Loader(source, job.batch_size, fields, crops=job.crops, **options)


def _image(view: task.View) -> Any:
    import emlio

    augment = [step.build(emlio.augment) for step in (*view.operations, view.erasing) if step]
    return emlio.Image(
        size=view.size,
        crop="random",
        scale=view.scale,
        ratio=task.RATIO,
        flip=True,
        interpolation=view.interpolation,
        mean=task.MEAN,
        std=task.STD,
        **({"augment": augment} if augment else {}),
    )


def batch_sizes(loader: Any) -> Iterator[int]:
    """Takes batches, epoch after epoch."""
    while True:
        for batch in loader:
            yield len(batch[0])


def index(dataset: Dataset, suffix: str = "") -> dict[str, str]:
    """Builds the index if it is missing, and returns the environment that finds it."""
    # Two builds that take turns may not read each other's indexes.
    build = zlib.crc32(os.fsencode(shutil.which("emlio") or ""))
    env = {"EMLIO_INDEX_DIR": str(dataset.path.parent / f"index-{build:08x}")}
    output_of(
        [
            "emlio",
            "index",
            f"{dataset.path}{suffix}",
            *(["--crops"] if dataset.photographs else []),
        ],
        env=env,
    )
    return env


def train(source: str, dataset: Dataset, job: Job, window: Window, pids: Mapping[str, int]) -> Run:
    def fetched() -> int:
        stats = loader.stats()
        return int(stats["bytes_received"] + stats["bytes_saved"])

    with open_loader(source, job) as loader:
        batches = batch_sizes(loader)
        if job.slowdown:
            batches = _slowed(batches, job.slowdown)
        run = measure(batches, dataset.sample_bytes, window, pids, fetched=fetched)
        run.stats = stats = loader.stats()
        run.extra["sent"] = stats["bytes_received"] / fetched()
    return run


def _slowed(batches: Iterator[int], slowdown: float, trial_batches: int = 10) -> Iterator[int]:
    """A trainer whose step is set from the loader's own pace, so it is slower on any machine."""
    next(batches)
    start = time.perf_counter()
    for _ in range(trial_batches):
        next(batches)
    step = slowdown * (time.perf_counter() - start) / trial_batches
    for size in batches:
        time.sleep(step)
        yield size
