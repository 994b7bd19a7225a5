"""What does the energy monitor itself cost?"""

import os
import signal
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench.meter import Run, Stopwatch, megabytes
from bench.model import Case, Check, Figure, Settings, extra
from bench.stats import Target
from tests.support.children import started

TICKS = 1_000_000
FASTEST = 1e-4

SHARE = Figure("% of a core", lambda run: 100 * run.cpu["monitor"] / run.seconds)
GROWTH = extra("growth, MB", "growth")


def cases(settings: Settings) -> Iterator[Case]:
    yield Case(
        "monitor/cpu",
        "emlio energy record at 100 ms, to a file, watching a process tree",
        {"monitor": lambda: _record(0.1, settings.seconds or 10)},
        [SHARE],
        [Check(SHARE, "monitor", target=Target(most=0.3))],
    )
    yield Case(
        "monitor/memory",
        f"the same at {FASTEST * 1e3} ms, for {round(TICKS * settings.scale):,} ticks",
        {"monitor": lambda: _record(FASTEST, TICKS * settings.scale * FASTEST)},
        [GROWTH, extra("resident MB", "resident"), extra("ticks", "ticks")],
        # Even one byte for each tick would show.
        [Check(GROWTH, "monitor", target=Target(most=0.9))],
    )


def _record(interval: float, seconds: float) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "energy.lp")
        flags = ["--to", log, "--interval", interval, "--pid", os.getpid()]
        with started(["emlio", "energy", "record", *flags]) as monitor:
            time.sleep(min(3, seconds))
            watch, before = Stopwatch({"monitor": monitor.pid}), megabytes(monitor.pid, "VmRSS")
            time.sleep(seconds)
            elapsed, cpu, after = watch.elapsed(), watch.cpu(), megabytes(monitor.pid, "VmRSS")
            os.kill(monitor.pid, signal.SIGTERM)
            monitor.finish()
        with log.open("rb") as lines:
            ticks = sum(line.startswith(b"emlio_energy,") for line in lines)
    return Run(
        elapsed, ticks, 0, cpu, {"growth": after - before, "resident": after, "ticks": ticks}
    )
