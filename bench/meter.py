"""Measures one run: its rate once it is steady, and the CPU time that each party spent on it."""

import contextlib
import itertools
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.children import proc_number


@dataclass
class Run:
    """What happened in a measured window. Bytes are as stored, not as decoded."""

    seconds: float
    samples: float
    bytes: float
    cpu: dict[str, float]  # seconds by party; "other" is the rest of the machine
    extra: dict[str, float] = field(default_factory=dict)
    stats: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Window:
    """When a measurement starts and ends.

    It starts after `warmup` seconds or `warmup_bytes`, whichever comes first. It ends once it has
    lasted `seconds` and carried `budgets` prefetch budgets, or has carried `most_bytes`.
    """

    warmup: float
    seconds: float
    budgets: float = 0
    rtt_ms: float = 0
    warmup_bytes: float = math.inf
    most_bytes: float = math.inf

    def budgets_in(self, size: float, batches: int, seconds: float) -> float:
        """How many times `size` bytes would fill EMLIO's prefetch budget at this rate."""
        in_flight = size / seconds * self.rtt_ms / 1e3
        return size / ((32 << 20) + 2 * size / batches + 6 * in_flight)

    def is_over(self, size: float, batches: int, seconds: float) -> bool:
        if size >= self.most_bytes:
            return True
        # The second test keeps a very slow contender from running for minutes.
        return seconds >= self.seconds and (
            self.budgets_in(size, batches, seconds) >= self.budgets or seconds >= 5 * self.seconds
        )


class Stopwatch:
    """Wall time, and the CPU time of some processes and their descendants, since it was made."""

    def __init__(self, pids: Mapping[str, int]) -> None:
        self._families = {party: _family(pid) for party, pid in pids.items()}
        self._cpu = self._read_cpu()
        self._start = time.perf_counter()

    def elapsed(self) -> float:
        return time.perf_counter() - self._start

    def cpu(self) -> dict[str, float]:
        spent = {party: now - self._cpu[party] for party, now in self._read_cpu().items()}
        machine = spent.pop("machine")
        return {**spent, "other": max(0.0, machine - sum(spent.values()))}

    def disk_bytes(self) -> int:
        """What the processes have read from disks in their whole lives."""
        pids = itertools.chain.from_iterable(self._families.values())
        return sum(proc_number(pid, "io", "read_bytes") for pid in pids)

    def _read_cpu(self) -> dict[str, float]:
        cpu = {party: sum(map(_cpu_seconds, pids)) for party, pids in self._families.items()}
        return {**cpu, "machine": _machine_busy_seconds()}


def measure(
    batches: Iterator[int],
    sample_bytes: float,
    window: Window,
    pids: Mapping[str, int] | None = None,
    stride: int = 1,
    fetched: Callable[[], int] | None = None,
) -> Run:
    """Times a loader in this process. `batches` fetches a batch and yields its sample count.

    The window opens and closes on a delivery. For a loader that delivers `stride` batches at
    about the same moment, it holds a multiple of that many. `fetched` counts the bytes that the
    loader has received, to show whether the window lived off a buffer.
    """
    from emlio.energy import Monitor

    with Monitor(interval=60) as monitor:
        _warm_up(batches, sample_bytes, window)
        with monitor.window("run") as used:
            run = _time(batches, sample_bytes, window, pids, stride, fetched)
    # Every party runs on this node, so one price holds for all their CPU seconds.
    share = used["process"]
    run.extra[f"{share['kind']} watts"] = share["joules"] / share["cpu_seconds"]
    run.extra["node joules"] = used["cpu"]["joules"]
    return run


def _time(
    batches: Iterator[int],
    sample_bytes: float,
    window: Window,
    pids: Mapping[str, int] | None,
    stride: int,
    fetched: Callable[[], int] | None,
) -> Run:
    watch = Stopwatch({"trainer": os.getpid(), **(pids or {})})
    counters = {"disk": watch.disk_bytes, **({"fetched": fetched} if fetched else {})}
    before = {name: total() for name, total in counters.items()}
    samples = count = 0
    while True:
        samples += next(batches)
        count += 1
        seconds, size = watch.elapsed(), samples * sample_bytes
        if count % stride == 0 and window.is_over(size, count, seconds):
            break
    cpu = watch.cpu()
    extra = {name: (total() - before[name]) / size for name, total in counters.items()}
    extra["budgets"] = window.budgets_in(size, count, seconds)
    return Run(seconds, samples, size, cpu, extra)


def _warm_up(batches: Iterator[int], sample_bytes: float, window: Window) -> None:
    """The clock starts at the first batch, so that a slow start does not use up the warm-up."""
    samples = next(batches)
    end = time.perf_counter() + window.warmup
    while time.perf_counter() < end and samples * sample_bytes < window.warmup_bytes:
        samples += next(batches)


def megabytes(pid: int, key: str) -> float:
    """One of the sizes in /proc/PID/status."""
    return proc_number(pid, "status", key) * 1024 / 1e6


def _cpu_seconds(pid: int) -> float:
    # The id that clock_getcpuclockid(3) gives: all threads, ended ones too, to the nanosecond.
    return time.clock_gettime(~pid << 3 | 2)


def _machine_busy_seconds() -> float:
    with open("/proc/stat") as stat:
        user, nice, system, _, _, irq, softirq, steal = map(int, stat.readline().split()[1:9])
    return (user + nice + system + irq + softirq + steal) / os.sysconf("SC_CLK_TCK")


def _family(pid: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):  # it may have ended since it was listed
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    family = [pid]
    for member in family:
        family.extend(children.get(member, ()))
    return family
