"""Does a job notice when its daemons are restarted one by one?"""

import contextlib
import functools
import os
import signal
import time
from collections.abc import Generator, Iterator

from bench import pagecache
from bench.baselines import native
from bench.benchmarks.shapes import PHOTO
from bench.data import Dataset
from bench.meter import Run, Stopwatch
from bench.model import BYTE_RATE, Case, Check, Settings, extra
from bench.process import calling
from bench.stats import Target
from tests.support.children import Child, started
from tests.support.servers import free_ports

REPLICAS = 3
SECONDS = 6
STEP_SECONDS = 0.02

LONGEST_WAIT = extra("longest wait, ms", "longest")
FETCHED = extra("fetched/used", "fetched")


def cases(settings: Settings) -> Iterator[Case]:
    yield Case(
        "restart",
        f"a trainer with a step of {1e3 * STEP_SECONDS:.0f} ms, on {REPLICAS} replicas",
        {
            "rolling": functools.partial(_run, settings, rolling=True),
            "undisturbed": functools.partial(_run, settings, rolling=False),
        },
        [BYTE_RATE, LONGEST_WAIT, FETCHED, extra("reconnects", "reconnects")],
        [
            Check(BYTE_RATE, "rolling", "undisturbed", Target(least=0.97)),
            Check(LONGEST_WAIT, "rolling"),
        ],
    )


def _run(settings: Settings, rolling: bool) -> Run:
    dataset, seconds = settings.records(PHOTO.size), settings.seconds or SECONDS
    env = native.index(dataset)
    pagecache.warm(dataset)
    addresses = [f"127.0.0.1:{port}" for port in free_ports(REPLICAS)]
    with contextlib.ExitStack() as stack:

        def serve(address: str) -> Child:
            command = "emlio", "serve", dataset.path, "--listen", address
            daemon = stack.enter_context(started(command, env))
            daemon.read_line()
            return daemon

        daemons = [serve(address) for address in addresses]
        url = "emlio://" + ",".join(addresses)
        trainer = stack.enter_context(calling(_train, url, dataset, seconds))
        trainer.read_line()
        for daemon, address in zip(daemons, addresses, strict=True) if rolling else ():
            time.sleep(seconds / (REPLICAS + 2))
            os.kill(daemon.pid, signal.SIGTERM)
            daemon.finish()
            serve(address)
        run: Run = trainer.result()
        return run


def _train(url: str, dataset: Dataset, seconds: float) -> Generator[str, None, Run]:
    with native.open_loader(url, native.Job(PHOTO.batch_size)) as loader:
        batches = native.batch_sizes(loader)
        for _ in range(10):
            next(batches)
            time.sleep(STEP_SECONDS)
        yield "under way"
        received = loader.stats()["bytes_received"]
        watch, samples, longest = Stopwatch({"trainer": os.getpid()}), 0, 0.0
        while (asked := watch.elapsed()) < seconds:
            samples += next(batches)
            longest = max(longest, watch.elapsed() - asked)
            time.sleep(STEP_SECONDS)
        stats, size = loader.stats(), samples * dataset.sample_bytes
        figures = {
            "longest": 1e3 * longest,
            "fetched": (stats["bytes_received"] - received) / size,
            "reconnects": stats["reconnects"],
        }
        return Run(watch.elapsed(), samples, size, watch.cpu(), figures, stats)
