"""What does a cluster's shared cache spare an object store 30 ms away?"""

import itertools
import os
import signal
import time
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from bench.baselines import cluster, native
from bench.baselines.cluster import DAEMONS, Cluster
from bench.data import FEWEST_SHARDS, Dataset
from bench.meter import Run
from bench.model import BYTE_RATE, Case, Check, Settings, extra
from bench.process import calling, in_fresh_process
from bench.stats import Target

SERVED = extra("origin/dataset", "served")
SAME = extra("same batches", "same")
LOAD_RATE = extra("load MB/s", "load")
RECORDS = extra("records from the origin", "records")
EACH, BATCH, EPOCHS = 0.4, 64, 3
PART, PART_SHARDS = "0000[0-7].tfrecord", 8


def cases(settings: Settings) -> Iterator[Case]:
    def data() -> Dataset:
        return settings.records(110_000, 10_240)

    yield Case(
        "shared/once",
        f"two jobs of {EPOCHS} epochs at once, from cold caches and with nothing indexed",
        {"emlio": lambda: two_jobs(data())},
        (SERVED, BYTE_RATE),
        [Check(SERVED, "emlio", target=Target(most=1.1))],
    )
    yield Case(
        "shared/pinned",
        "a first epoch after load and pin, with the origin stopped",
        {"emlio": lambda: pinned(data())},
        (SAME, LOAD_RATE, BYTE_RATE),
        [Check(SAME, "emlio", target=Target(least=1))],
    )
    yield Case(
        "shared/failover",
        "an epoch of a quarter that has two copies, in which one daemon is killed",
        {"emlio": lambda: failover(data())},
        (SAME, RECORDS, BYTE_RATE),
        [
            Check(SAME, "emlio", target=Target(least=1)),
            Check(RECORDS, "emlio", target=Target(most=0)),
        ],
    )
    yield Case(
        "shared/half",
        "the worst later epoch, with caches of half the data in all",
        {name: lambda n=name: half(data(), n) for name in ("steady", "lru")},
        (SERVED, BYTE_RATE),
        [Check(SERVED, "steady", target=Target(most=0.6)), Check(SERVED, "lru")],
    )


def _open(source: str, seed: int = 0, samples: int | None = None) -> Any:
    import emlio

    dataset = emlio.open(source, timeout=60)
    chosen = dataset if samples is None else dataset.subset(range(samples))
    return emlio.Loader(chosen, BATCH, emlio.Record(), seed=seed, rank=0, world_size=1)


def _read(
    source: str, seed: int = 0, epochs: int = 1, samples: int | None = None, victim: int = 0
) -> tuple[int, float]:
    """A checksum of all batches, and the time from the first on. It kills `victim` on the way."""
    with _open(source, seed, samples) as loader:
        loader.peek()
        checksum, start = 0, time.perf_counter()
        for _ in range(epochs):
            for step, batch in enumerate(loader):
                if victim and step == len(loader) // 4:
                    os.kill(victim, signal.SIGKILL)
                for record in batch:
                    checksum = zlib.crc32(record, checksum)
        return checksum, time.perf_counter() - start


def _job(daemons: Cluster, *args: Any) -> tuple[int, float]:
    trainer = daemons.origin.network.trainer
    return in_fresh_process(_read, daemons.url, *args, prefix=trainer, env=daemons.env)


def _expected(dataset: Dataset, samples: int | None = None) -> int:
    return in_fresh_process(_read, str(dataset.path), 0, 1, samples, env=native.index(dataset))[0]


def two_jobs(dataset: Dataset) -> Run:
    with cluster.running(dataset, EACH) as daemons, ThreadPoolExecutor() as pool:
        before = daemons.origin.network.bytes_sent()
        results = list(pool.map(lambda seed: _job(daemons, seed, EPOCHS), (1, 2)))
        served = (daemons.origin.network.bytes_sent() - before) / dataset.bytes
    seconds = max(seconds for _, seconds in results)
    return Run(seconds, 0, 2 * EPOCHS * dataset.bytes, {}, {"served": served})


def pinned(dataset: Dataset) -> Run:
    with cluster.running(dataset, EACH) as daemons:
        start = time.perf_counter()
        daemons.admin("load")
        rate = dataset.bytes / (time.perf_counter() - start) / 1e6
        daemons.admin("pin")
        with daemons.origin.stopped():
            checksum, seconds = _job(daemons)
    return Run(
        seconds, 0, dataset.bytes, {}, {"same": checksum == _expected(dataset), "load": rate}
    )


def failover(dataset: Dataset) -> Run:
    samples = dataset.samples * PART_SHARDS // FEWEST_SHARDS
    with cluster.running(dataset, EACH) as daemons:
        daemons.admin("replicate", PART, 2)
        network = daemons.origin.network
        _await_indexes(daemons)
        before = network.bytes_sent()
        checksum, seconds = _job(daemons, 0, 1, samples, daemons.pids[0])
        records = (network.bytes_sent() - before) // dataset.sample_bytes
    figures = {"same": float(checksum == _expected(dataset, samples)), "records": records}
    return Run(seconds, samples, samples * dataset.sample_bytes, {}, figures)


def _await_indexes(daemons: Cluster) -> None:
    """Indexing reads all the shards, and not just the part."""
    for host in daemons.url.split("/")[2].split(","):
        own = Cluster(daemons.origin, f"emlio://{host}/train", daemons.env, [])
        _job(own, 0, 0)


def _epochs(source: str, count: int) -> Iterator[str]:
    with _open(source) as loader:
        for _ in range(count):
            yield str(sum(1 for _ in loader))


def half(dataset: Dataset, eviction: str) -> Run:
    with cluster.running(dataset, 0.5 / DAEMONS, "--eviction", eviction) as daemons:
        network, sent, times = daemons.origin.network, [], []
        with calling(_epochs, daemons.url, EPOCHS, prefix=network.trainer, env=daemons.env) as job:
            for _ in range(EPOCHS):
                job.read_line()
                sent.append(network.bytes_sent())
                times.append(time.perf_counter())
    worst = max(later - earlier for earlier, later in itertools.pairwise(sent))
    later_bytes = (EPOCHS - 1) * dataset.bytes
    return Run(times[-1] - times[0], 0, later_bytes, {}, {"served": worst / dataset.bytes})
