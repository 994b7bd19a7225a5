"""How much of the origin's work do the caches of four ranks spare it, and what does that gain?"""

import collections
import functools
import json
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench import pagecache
from bench.baselines import native, ranks
from bench.baselines.ranks import RANKS, Job, Outcome
from bench.data import Dataset
from bench.meter import Run
from bench.model import Case, Check, Figure, Settings, extra
from bench.process import in_fresh_process
from bench.stats import Target
from tests.support.children import output_of, proc_number
from tests.support.link import Link, connect

SERVED = extra("origin/dataset", "served")
HITS = extra("later hits", "hits")
LRU_HITS = extra("LRU's hits", "lru")
MOVED = extra("% from peers", "moved")
EPOCH = Figure("later epoch s", lambda run: run.seconds)
SPEED = Figure("later epochs/s", lambda run: 1 / run.seconds)
SIMULATED = extra("simulated/real", "simulated")
FIRST_BATCH = Figure("first batch ms", lambda run: run.seconds * 1e3)
MEMORY = extra("bytes/sample", "memory")

SIZE, BATCH = 110_000, 64
LOCAL_MB, ORIGIN_MB = 400, 40  # what all ranks train on, and what the origin can send
STEP_SECONDS = RANKS * BATCH * SIZE / (LOCAL_MB * 1e6)
MOVED_PERCENT = {32: 6.1, 64: 4.3, 128: 3.1}


def cases(settings: Settings) -> Iterator[Case]:
    def large() -> Dataset:
        return settings.records(SIZE, 5120)

    def small() -> Dataset:
        return settings.records(4096, 65536)

    shares = {"ram": (1.1, 0), "disk": (0, 1.1), "both": (0.4, 0.7)}
    yield Case(
        "caches/once",
        "4 ranks, 5 epochs, and caches of 1.1 times the data in all",
        {name: lambda s=share: cached(large(), *s) for name, share in shares.items()},
        (SERVED, HITS, MOVED),
        [Check(SERVED, name, target=Target(most=1.05)) for name in shares],
    )
    yield Case(
        "caches/half",
        "caches of half the data, beside one LRU of that size on the same order",
        {"emlio": lambda: cached(large(), 0.5)},
        (HITS, LRU_HITS, SERVED),
        [Check(HITS, "emlio", target=Target(least=0.48)), Check(LRU_HITS, "emlio")],
    )
    yield Case(
        "caches/locality",
        "locality-aware batches of 65,536 samples, by the local batch",
        {
            str(size): lambda s=size: cached(small(), 1.1, batch=s, partition="locality")
            for size in MOVED_PERCENT
        },
        (MOVED, SERVED),
        [
            Check(MOVED, str(size), target=Target(0.9 * percent, 1.1 * percent))
            for size, percent in MOVED_PERCENT.items()
        ],
    )
    throttled = {"cached": 1.1, "half": 0.5, "uncached": 0}
    near = Target(0.85, 1.15)
    yield Case(
        "caches/slow-origin",
        f"ranks that sleep for {LOCAL_MB} MB/s in all, and an origin of {ORIGIN_MB} MB/s",
        {
            **{name: lambda s=share: slow_origin(large(), s) for name, share in throttled.items()},
            "locality": lambda: slow_origin(large(), 1.1, "locality"),
            "local": lambda: local_files(large()),
        },
        (EPOCH, SIMULATED),
        [
            Check(SPEED, "cached", "uncached", Target(least=5)),
            Check(EPOCH, "cached", "local", Target(most=1.1)),
            *(Check(SIMULATED, name, target=near) for name in (*throttled, "locality")),
        ],
    )
    many = functools.partial(settings.records, 100, 14_000_000)
    yield Case(
        "caches/placement",
        "rank 0 of 1,024, with 14 million samples and 90 epochs",
        {"cached": lambda: first_batch(many(), True), "plain": lambda: first_batch(many(), False)},
        (FIRST_BATCH, MEMORY),
        [Check(FIRST_BATCH, "cached", "plain"), Check(MEMORY, "cached", target=Target(most=16))],
    )


def _through_link(dataset: Dataset, link: Link, **job: Any) -> tuple[Outcome, int]:
    """Also gives what the origin sent, as its network device counted it."""
    with connect(link) as network, native.serving_on(network, dataset, [dataset.path]) as daemon:
        pagecache.warm(dataset)
        return ranks.run(Job(daemon.url, **job), network.trainer), network.bytes_sent()


def cached(
    dataset: Dataset, ram: float, disk: float = 0, batch: int = BATCH, **options: Any
) -> Run:
    size = dataset.bytes
    with tempfile.TemporaryDirectory(dir=dataset.path.parent) as folder:
        cache = {"ram": int(ram * size / RANKS), "dir": folder, "disk": int(disk * size)}
        outcome, sent = _through_link(
            dataset, Link(0.1), batch_size=batch, epochs=5, cache=cache, options=options
        )
    later = sum(outcome.bytes_from.values()) - size
    figures = {
        "served": sent / size,
        "hits": 1 - (outcome.bytes_from["origin"] - size) / later,
        "moved": 100 * outcome.bytes_from["peer"] / later,
        "lru": _lru_hits(outcome.order, dataset.samples, int((ram + disk) * dataset.samples)),
    }
    return _run_of(dataset, outcome, figures)


def _lru_hits(order: list[int], first_epoch: int, capacity: int) -> float:
    kept: collections.OrderedDict[int, None] = collections.OrderedDict()
    hits = 0
    for sample in order:
        hits += kept.pop(sample, False) is None
        kept[sample] = None
        if len(kept) > capacity:
            kept.popitem(last=False)
    return hits / (len(order) - first_epoch)


def _run_of(dataset: Dataset, outcome: Outcome, figures: dict[str, float]) -> Run:
    seconds = statistics.mean(outcome.epoch_seconds[1:])
    return Run(seconds, dataset.samples, dataset.bytes, {}, figures)


def slow_origin(dataset: Dataset, ram: float, partition: str = "even") -> Run:
    room, epochs = int(ram * dataset.bytes / RANKS), 5 if ram > 1 else 3
    outcome, _ = _through_link(
        dataset,
        Link(2, megabytes_per_second=ORIGIN_MB),
        batch_size=BATCH,
        epochs=epochs,
        step_seconds=STEP_SECONDS,
        cache={"ram": room} if ram else None,
        options={"partition": partition},
    )
    scenario = {
        "samples": dataset.samples,
        "size": SIZE,
        "epochs": epochs + 1,  # the ranks do not know that they will stop, and go on prefetching
        "ranks": RANKS,
        "batch_size": BATCH,
        "step_time": STEP_SECONDS,
        "storage_rate": ORIGIN_MB * 10**6,
        "ram": room,
        "sweep": "none",
    }
    policy = "staging" if not ram else "clairvoyant" if partition == "even" else partition
    predicted = sum(epoch["seconds"] for epoch in _simulate(scenario)[policy]["epochs"][:epochs])
    return _run_of(dataset, outcome, {"simulated": predicted / sum(outcome.epoch_seconds)})


def _simulate(scenario: dict[str, object]) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "scenario.txt")
        path.write_text("".join(f"{key} = {value}\n" for key, value in scenario.items()))
        return json.loads(output_of(["emlio", "simulate", path, "--json"]))["policies"]


def local_files(dataset: Dataset) -> Run:
    index = {"index_dir": native.index(dataset)["EMLIO_INDEX_DIR"]}
    pagecache.warm(dataset)
    job = Job(str(dataset.path), BATCH, 5, STEP_SECONDS, options=index)
    return _run_of(dataset, ranks.run(job), {})


def first_batch(dataset: Dataset, caching: bool) -> Run:
    with native.serving(dataset) as daemon:
        pagecache.warm(dataset)
        return in_fresh_process(_start, daemon.url, caching)


def _start(url: str, caching: bool) -> Run:
    """The memory is all that the loader has come to hold after three epochs, samples included."""
    import emlio

    before, start = proc_number(os.getpid(), "status", "VmRSS"), time.perf_counter()
    cache = emlio.Cache(ram="4M", epochs=90) if caching else None
    with emlio.Loader(url, 32, emlio.Record(), rank=0, world_size=1024, cache=cache) as loader:
        loader.peek()
        seconds = time.perf_counter() - start
        samples = sum(len(batch) for _ in range(3) for batch in loader)
        grown = 1024 * (proc_number(os.getpid(), "status", "VmHWM") - before)
        return Run(seconds, samples, 0, {}, {"memory": grown / len(loader.dataset)})
