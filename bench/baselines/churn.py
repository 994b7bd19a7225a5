"""A trainer that makes and abandons loaders in every way, beside one that it keeps reading."""

import gc
import itertools
import os
import random
import signal
import statistics
import time
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any

from bench.meter import Run, Stopwatch, megabytes
from tests.support.children import proc_number, started

SHARE_OF_A_CORE = 0.18  # for all the processes together
READINGS = 100
COMPARED = {"start": slice(10, 20), "end": slice(-10, None)}


def make_loader(url: str, draw: random.Random, cache_dir: Path) -> Any:
    import emlio

    options: dict[str, Any] = {
        "seed": draw.randrange(1000),
        "prefetch_bytes": draw.choice([1, "1M", "4M"]),
        "cache": draw.choice([None, None, emlio.Cache("4M"), emlio.Cache("1M", cache_dir, "16M")]),
    }
    if draw.random() < 0.5:
        return emlio.Loader(f"{url}/records", 16, (emlio.Record(), emlio.Index()), **options)
    image = emlio.Image(size=64, crop="random", flip=True)
    return emlio.Loader(f"{url}/images", 16, (image, emlio.Label()), **options)


def abandon_loader(url: str, draw: random.Random, cache_dir: Path) -> int:
    """Unused, in mid-epoch or after one; closed, dropped, or left to the cycle collector."""
    loader = make_loader(url, draw, cache_dir)
    batches = iter(loader)
    taken = list(itertools.islice(batches, draw.choice([0, 1, 3, len(loader) + 1])))
    ending = draw.choice(["closed", "dropped", "in a cycle"])
    if ending == "closed":
        loader.close()
    elif ending == "in a cycle":
        loader.cycle = (batches, taken)
    return sum(len(batch[0]) for batch in taken)


def kill_client(url: str, draw: random.Random) -> None:
    """At any point from its start on. Some stop reading first, which leaves replies unsent."""
    job = draw.choice([[f"{url}/records"], [f"{url}/images", "--decode", 64]])
    with started(["emlio", "read", *job, "--batch-size", 16, "--epochs", 10**6]) as client:
        time.sleep(draw.uniform(0, 0.06))
        if draw.random() < 0.5:
            os.kill(client.pid, signal.SIGSTOP)
            time.sleep(0.05)


def holdings(pids: Mapping[str, int]) -> dict[str, float]:
    """Taken once the daemon has noticed which of its clients are gone."""
    gc.collect()
    time.sleep(0.2)
    held = {}
    for party, pid in pids.items():
        held[f"{party} MB"] = megabytes(pid, "RssAnon")
        held[f"{party} mapped MB"] = megabytes(pid, "VmSize")
        held[f"{party} threads"] = proc_number(pid, "status", "Threads")
        held[f"{party} descriptors"] = len(os.listdir(f"/proc/{pid}/fd"))
    return held


def churn(url: str, daemon: int, seconds: float, cache_dir: Path) -> Generator[int, None, Run]:
    """Yields once for each reading, to show that it is alive."""
    import emlio

    pids, draw = {"trainer": os.getpid(), "daemon": daemon}, random.Random(0)
    readings: list[dict[str, float]] = []
    counts = {"loaders": 0, "killed": 0}
    samples = 0
    with emlio.Loader(f"{url}/images", 16, emlio.Image(size=64, crop="random")) as loader:
        steady = itertools.chain.from_iterable(itertools.repeat(loader))
        watch = Stopwatch({"trainer": os.getpid(), "storage": daemon})

        def spent() -> dict[str, float]:
            cpu, times = watch.cpu(), os.times()
            del cpu["other"]
            return cpu | {"clients": times.children_user + times.children_system}

        while len(readings) < READINGS:
            samples += len(next(steady))
            if draw.random() < 0.15:
                kill_client(url, draw)
                counts["killed"] += 1
            else:
                samples += abandon_loader(url, draw, cache_dir)
                counts["loaders"] += 1
            time.sleep(max(0, sum(spent().values()) / SHARE_OF_A_CORE - watch.elapsed()))
            if watch.elapsed() >= seconds * (len(readings) + 1) / READINGS:
                readings.append(holdings(pids))
                yield len(readings)
        run = Run(watch.elapsed(), samples, 0, spent(), {**counts}, {"readings": readings})
    for key, (when, part) in itertools.product(readings[0], COMPARED.items()):
        run.extra[f"{key} {when}"] = statistics.median(reading[key] for reading in readings[part])
    return run
