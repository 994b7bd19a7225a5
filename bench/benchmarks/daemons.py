"""Do several daemons add up, and is a slow replica worked around?"""

import contextlib
import dataclasses
import functools
import itertools
import os
import statistics
import time
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

from bench import pagecache
from bench.baselines import native
from bench.benchmarks.shapes import PHOTO
from bench.data import Dataset
from bench.meter import Run, Stopwatch
from bench.model import BYTE_RATE, Case, Check, Figure, Settings, extra
from bench.process import calling, in_fresh_process
from bench.stats import Target
from tests.support.link import Link, Network, connect

RTT_MS = 2
SHARDED_RATE = 50
REPLICA_RATE = 25
REPLICA_JOB = native.Job(8)  # a small batch is the hard case: one late reply is many batch times
REPLICA_BATCHES = 1000

WORST_WAIT = extra("99th-percentile wait, ms", "p99")
HEDGED = Figure("hedged %", lambda run: 100 * float(str(run.stats["bytes_hedged"])) / run.bytes)
CLIENT_CPU = Figure("trainer CPU s/GB", lambda run: run.cpu["trainer"] / run.bytes * 1e9)


def cases(settings: Settings) -> Iterator[Case]:
    for layout in ("sharded", "replicated"):
        yield Case(
            f"daemons/{layout}",
            f"undecoded {PHOTO.name} TFRecords, each daemon behind {SHARDED_RATE} MB/s",
            {str(n): functools.partial(_scaled, settings, n, layout) for n in (1, 2, 4)},
            [BYTE_RATE, CLIENT_CPU, HEDGED, extra("fetched/used", "fetched")],
            [Check(BYTE_RATE, str(n), "1", Target(least=0.9 * n)) for n in (2, 4)],
        )
    yield Case(
        "daemons/slowed",
        f"replicas on {REPLICA_RATE} MB/s links; midway, one falls to a tenth",
        {
            "two": functools.partial(_slowed, settings, 2),
            "fast-alone": functools.partial(_slowed, settings, 1),
        },
        [WORST_WAIT, extra("median wait", "median"), extra("longest", "most"), BYTE_RATE, HEDGED],
        [Check(WORST_WAIT, "two", "fast-alone", Target(most=2))],
    )


@contextlib.contextmanager
def _cluster(
    dataset: Dataset, parts: Sequence[Sequence[Path]], link: Link
) -> Iterator[tuple[str, list[Network]]]:
    """A daemon for each part, on its own link to one trainer."""
    pagecache.warm(dataset)
    networks: list[Network] = []
    addresses = []
    with contextlib.ExitStack() as stack:
        for part in parts:
            networks.append(stack.enter_context(connect(link, networks[-1] if networks else None)))
            daemon = stack.enter_context(native.serving_on(networks[-1], dataset, part))
            addresses.append(daemon.url.removeprefix("emlio://"))
        yield "emlio://" + ",".join(addresses), networks


def _scaled(settings: Settings, count: int, layout: str) -> Run:
    dataset = settings.records(PHOTO.size)
    files = dataset.files()
    parts = [files[i::count] if layout == "sharded" else files for i in range(count)]
    link = Link(RTT_MS, receive_limit=settings.receive_limit, megabytes_per_second=SHARDED_RATE)
    job, window = native.Job(PHOTO.batch_size), settings.window(RTT_MS)
    # Replies that wait for an earlier one are a buffer too, so the window is longer than usual.
    window = dataclasses.replace(window, seconds=2 * window.seconds, budgets=2 * window.budgets)
    with _cluster(dataset, parts, link) as (url, networks):
        trainer = networks[0].trainer
        return in_fresh_process(native.train, url, dataset, job, window, {}, prefix=trainer)


def _slowed(settings: Settings, count: int) -> Run:
    dataset = settings.records(PHOTO.size)
    batches = round(REPLICA_BATCHES * min(settings.scale, 1))
    link = Link(RTT_MS, receive_limit=settings.receive_limit, megabytes_per_second=REPLICA_RATE)
    with (
        _cluster(dataset, [dataset.files()] * count, link) as (url, networks),
        calling(_time_waits, url, dataset, batches, prefix=networks[0].trainer) as trainer,
    ):
        trainer.read_line()
        for network in networks[1:]:
            network.set_rate(REPLICA_RATE / 10)
        run: Run = trainer.result()
        return run


def _time_waits(url: str, dataset: Dataset, batches: int) -> Generator[str, None, Run]:
    """Every batch counts, the first too. Halfway, it yields."""
    with native.open_loader(url, REPLICA_JOB) as loader:
        watch, times, samples = Stopwatch({"trainer": os.getpid()}), [time.perf_counter()], 0
        for size in itertools.islice(native.batch_sizes(loader), batches):
            times.append(time.perf_counter())
            samples += size
            if len(times) == batches // 2 + 1:
                yield "halfway"
        waits = [1e3 * (after - before) for before, after in itertools.pairwise(times)]
        figures = {
            "p99": statistics.quantiles(waits, n=100)[-1],
            "median": statistics.median(waits),
            "most": max(waits),
        }
        size = samples * dataset.sample_bytes
        return Run(watch.elapsed(), samples, size, watch.cpu(), figures, loader.stats())
