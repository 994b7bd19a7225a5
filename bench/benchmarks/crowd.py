"""Does one daemon serve a thousand clients fast, evenly and in little memory?"""

import functools
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from bench import pagecache
from bench.baselines import native
from bench.benchmarks.shapes import PHOTO, SMALL, Shape
from bench.meter import Run, Stopwatch, megabytes
from bench.model import BYTE_CPU, BYTE_RATE, Case, Check, Figure, Settings, extra
from bench.stats import Target
from tests.support.children import RunError, started

FEW, MANY = 4, 1024
WARMUP_SECONDS, SECONDS = 3, 10

FINISHED = extra("finished", "finished")
SLOWEST = extra("slowest/mean", "slowest")
DAEMON_MEMORY = extra("daemon peak MB", "daemon_mb")
SOCKET_MEMORY = extra("sockets MB", "socket_mb")
DAEMON_CPU = Figure("storage", lambda run: run.cpu["storage"] / run.bytes * 1e9)


def cases(settings: Settings) -> Iterator[Case]:
    for name, shape, held in (
        ("110KB", PHOTO, False),
        ("4KB", SMALL, False),
        ("held", PHOTO, True),
    ):
        yield Case(
            f"crowd/{name}",
            f"{shape.name} TFRecords on loopback" + (", through the daemon's memory" * held),
            {str(n): functools.partial(_run, settings, shape, n, held) for n in (MANY, FEW)},
            [BYTE_RATE, BYTE_CPU, DAEMON_CPU, FINISHED, SLOWEST, DAEMON_MEMORY, SOCKET_MEMORY],
            [
                Check(BYTE_RATE, str(MANY), str(FEW), Target(least=0.7)),
                Check(SLOWEST, str(MANY), target=Target(least=0.5)),
                Check(DAEMON_MEMORY, str(MANY), target=Target(most=512)),
                Check(SOCKET_MEMORY, str(MANY)),
            ],
        )


def _run(settings: Settings, shape: Shape, clients: int, held: bool) -> Run:
    dataset = settings.records(shape.size)
    pagecache.warm(dataset)
    # Many clients' sockets hold a second's worth of replies.
    seconds = settings.seconds or (SECONDS if clients == MANY else SECONDS / 3)
    times = WARMUP_SECONDS / SECONDS * seconds, seconds
    with (
        native.serving(dataset) as daemon,
        started(["emlio-crowd", daemon.url, clients, *times, *["verify"] * held]) as crowd,
    ):
        crowd.read_line()
        watch, sockets = Stopwatch({"trainer": crowd.pid, **daemon.pids}), 0
        while watch.elapsed() < 0.9 * seconds:
            sockets = max(sockets, _socket_bytes())
            time.sleep(0.05 * seconds)
        cpu = {party: spent * seconds / watch.elapsed() for party, spent in watch.cpu().items()}
        result = json.loads(crowd.finish())
        if result["finished"] < clients:
            raise RunError(f"only {result['finished']} of {clients} clients finished")
        figures = {
            "finished": result["finished"],
            "slowest": result["least_bytes"] * clients / result["bytes"],
            "daemon_mb": megabytes(daemon.pids["storage"], "VmHWM"),
            "socket_mb": sockets / 1e6,
        }
    return Run(result["seconds"], result["samples"], result["bytes"], cpu, figures)


def _socket_bytes() -> int:
    """What TCP charges to all sockets, so to both ends. Pages of sendfile count, though shared."""
    (pages,) = re.findall(r"^TCP:.* mem (\d+)", Path("/proc/net/sockstat").read_text(), re.M)
    return int(pages) * os.sysconf("SC_PAGE_SIZE")
