"""What do ten million samples cost, in time to the first batch and in memory at both ends?"""

import importlib
import itertools
import os
import time
from collections.abc import Iterator, Mapping

from bench import pagecache
from bench.baselines import native
from bench.meter import Run, Stopwatch, megabytes
from bench.model import Case, Check, Figure, Settings, extra
from bench.process import in_fresh_process
from bench.stats import Target

SAMPLES = 10_000_000
RECORD_BYTES = 100
RTT_MS = 30
JOB = native.Job(1024)
BATCHES = 500

FIRST_BATCH = extra("s to first batch", "first_batch")
CLIENT_MEMORY = extra("client MB", "client_mb")
DAEMON_MEMORY = extra("daemon peak MB", "daemon_mb")


def cases(settings: Settings) -> Iterator[Case]:
    def run(count: int) -> Run:
        dataset = settings.records(RECORD_BYTES, count)
        pagecache.warm(dataset)
        with native.serving(dataset, settings.link(RTT_MS)) as daemon:
            return in_fresh_process(_train, daemon.url, daemon.pids, prefix=daemon.trainer)

    samples = round(SAMPLES * settings.scale)
    yield Case(
        "scale",
        f"{samples:,} TFRecords of {RECORD_BYTES} bytes at {RTT_MS} ms, and a tenth as many",
        {"full": lambda: run(SAMPLES), "tenth": lambda: run(SAMPLES // 10)},
        [
            FIRST_BATCH,
            CLIENT_MEMORY,
            DAEMON_MEMORY,
            Figure("wall s", lambda run: run.seconds),
            Figure("trainer CPU s", lambda run: run.cpu["trainer"]),
            Figure("storage CPU s", lambda run: run.cpu["storage"]),
            Figure("link CPU s", lambda run: run.cpu["link"]),
        ],
        [
            Check(FIRST_BATCH, "full", target=Target(most=1)),
            # Even one byte for each sample would show as more than this.
            Check(CLIENT_MEMORY, "full", "tenth", Target(most=1.05)),
            Check(DAEMON_MEMORY, "full", target=Target(most=64 + 32 * samples / 1e6)),
        ],
    )


def _train(url: str, pids: Mapping[str, int]) -> Run:
    importlib.import_module("emlio")  # the clock starts at Loader(), not at the import
    watch = Stopwatch({"trainer": os.getpid(), **pids})
    with native.open_loader(url, JOB) as loader:
        batches = native.batch_sizes(loader)
        samples = next(batches)
        first_batch = watch.elapsed()
        samples += sum(itertools.islice(batches, BATCHES - 1))
        seconds, cpu = watch.elapsed(), watch.cpu()
        # A flat-out trainer leaves the prefetch window anywhere from empty to full. Letting it
        # fill makes the two datasets' figures comparable.
        time.sleep(0.5)
        extras = {
            "first_batch": first_batch,
            "client_mb": megabytes(os.getpid(), "VmRSS"),
            "daemon_mb": megabytes(pids["storage"], "VmHWM"),
        }
        return Run(seconds, samples, samples * RECORD_BYTES, cpu, extras, loader.stats())
