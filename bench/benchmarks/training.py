"""Do real networks learn, resume and answer through EMLIO as they do through PyTorch's loaders?"""

import contextlib
import dataclasses
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.meter import Run
from bench.model import Case, Check, Figure, Settings, extra
from bench.process import served
from bench.stats import Target
from bench.training import accuracy, resume, top1
from bench.training.job import Job
from tests.support import fashion

SEEDS = 3
AUGMENTED_EPOCHS = 1
KILLS = (637, 861)  # both in the second epoch, since one has 469 steps


def cases(settings: Settings) -> Iterator[Case]:
    yield _accuracy_case(
        "accuracy",
        "test accuracy on Fashion-MNIST in percent, from class-sorted shards on two ranks",
        accuracy.SHUFFLING,
        lambda job: accuracy.measure(job, SEEDS),
        settings,
    )
    yield _accuracy_case(
        "augment",
        "the same with a random crop, RandAugment and erasing, on one rank",
        accuracy.AUGMENTING,
        lambda job: accuracy.measure(
            dataclasses.replace(job, epochs=AUGMENTED_EPOCHS), SEEDS, accuracy.AUGMENTING, ranks=1
        ),
        settings,
    )
    yield _case(
        "resume",
        "a job that is killed twice in one epoch, and resumed on two ranks and on three",
        lambda: _resumed(settings),
        [field.name for field in dataclasses.fields(resume.Outcome)],
        [(extra(key, key), Target(most=0)) for key in ("changed_weights", "missed", "surplus")],
    )

    def agreement(recipe: str) -> Figure:
        return Figure(
            f"{recipe} share",
            lambda run: run.extra[f"{recipe} same answer"] / run.extra[f"{recipe} images"],
        )

    case = _case(
        "top1",
        f"{top1.MODEL} through a daemon and through torchvision, on ImageNet's files",
        lambda: top1.measure(settings.image_folder, settings.work),
        [f"{recipe} {count}" for recipe in top1.RECIPES for count in top1.COUNTS],
        [(agreement(recipe), Target(least=0.995)) for recipe in top1.RECIPES],
    )
    yield dataclasses.replace(case, needs_images=True)


def _accuracy_case(
    name: str,
    title: str,
    loaders: accuracy.Loaders,
    train: Callable[[Job], dict[str, list[float]]],
    settings: Settings,
) -> Case:
    stock, ours, control = loaders

    def gap(loader: str) -> Figure:
        def of(run: Run) -> float:
            found = run.extra
            return abs(found[f"{loader} mean"] - found[f"{stock} mean"]) / found[f"{stock} spread"]

        return Figure(f"{loader}'s gap, in spreads", of)

    columns = (*(f"seed {seed}" for seed in range(SEEDS)), "mean", "spread")
    return _case(
        name,
        title,
        lambda: _accuracies(settings, train),
        [f"{loader} {column}" for loader in loaders for column in columns],
        [(gap(ours), Target(most=1)), (gap(control), Target(least=1))],
    )


def _case(
    name: str,
    title: str,
    measure: Callable[[], dict[str, float]],
    keys: list[str],
    rules: list[tuple[Figure, Target]],
) -> Case:
    def run() -> Run:
        start = time.perf_counter()
        found = measure()
        return Run(time.perf_counter() - start, 0, 0, {}, found)

    return Case(
        f"training/{name}",
        title,
        {"emlio": run},
        [extra(key, key) for key in keys],
        [Check(figure, "emlio", target=target) for figure, target in rules],
        lengthy=True,
        strict=True,
    )


@contextlib.contextmanager
def _job(settings: Settings) -> Iterator[Job]:
    shards = fashion.shards(settings.work / "fashion-mnist/train", "train")
    with served(shards, settings.work) as url, tempfile.TemporaryDirectory() as folder:
        yield Job(Path(folder), url)


def _accuracies(
    settings: Settings, train: Callable[[Job], dict[str, list[float]]]
) -> dict[str, float]:
    with _job(settings) as job:
        by_loader = train(job)
    found = {}
    for loader, shares in by_loader.items():
        percents = [100 * share for share in shares]
        found |= {f"{loader} seed {seed}": percent for seed, percent in enumerate(percents)}
        found[f"{loader} mean"] = statistics.mean(percents)
        found[f"{loader} spread"] = max(percents) - min(percents)
    return found


def _resumed(settings: Settings) -> dict[str, float]:
    with _job(settings) as job:
        return dataclasses.asdict(resume.measure(job, KILLS))
