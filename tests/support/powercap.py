"""A simulated powercap tree, driven by known power curves.

    with Powercap(tmp_path / "powercap") as tree:  # a thread keeps the counters moving
        run_emlio("energy", "run", "--", "sleep", 1, env=tree.env)
    tree.joules("cpu")  # all that was written, which is the curves' integral

Outside its `with` block a tree stands still, unless `advance` is called. So a monitor that starts
before the block and stops after it must report exactly `joules`, however busy the machine is.
"""

import contextlib
import math
import os
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.processes import wait_until

PACKAGE_RANGE = 262_143.32885  # joules
DRAM_RANGE = 65_712.999613


@dataclass(frozen=True)
class Curve:
    """mean + swing * sin(2 pi t / period) watts."""

    mean: float
    swing: float = 0
    period: float = 0.9

    def joules(self, seconds):
        speed = 2 * math.pi / self.period
        return self.mean * seconds + self.swing * (1 - math.cos(speed * seconds)) / speed


@dataclass
class Zone:
    id: str  # such as intel-rapl:0:1
    name: str
    curve: Curve
    component: str | None = None  # what it must be added to
    range: float = PACKAGE_RANGE
    start: float = 1000  # joules; a negative number is that far below a wrap

    def microjoules(self, seconds):
        return round((self.start + self.curve.joules(seconds)) * 1e6) % round(self.range * 1e6)


def intel():
    """Two sockets, and every zone that would be counted twice. Each one that counts soon wraps."""
    first = Curve(120, 80)
    return [
        Zone("intel-rapl:0", "package-0", first, "cpu", start=-20),
        Zone("intel-rapl:0:0", "core", Curve(70, 50)),
        Zone("intel-rapl:0:1", "uncore", Curve(9)),
        Zone("intel-rapl:0:2", "dram", Curve(14, 6), "dram", DRAM_RANGE, start=-3),
        Zone("intel-rapl:1", "psys", Curve(400, 100)),
        Zone("intel-rapl:2", "package-1", Curve(90, 40, 0.37), "cpu", PACKAGE_RANGE / 4, -70),
        Zone("intel-rapl:2:0", "dram", Curve(11, 3, 0.5), "dram", DRAM_RANGE, start=-9),
        Zone("intel-rapl-mmio:0", "package-0", first),
        Zone("intel-rapl-mmio:0:0", "dram", Curve(14, 6), range=DRAM_RANGE),
    ]


def replace(path, text):
    path.with_name("new").write_text(text)
    path.with_name("new").replace(path)


class Simulation:
    """Moves along its curves: by `advance`, or in real time within a `with` block."""

    def __init__(self):
        self.seconds = 0  # along the curves, as last written
        self.history = []  # (before, after, seconds) of each write, by time.monotonic_ns()
        self.lock = threading.RLock()  # hold it to keep the thread from writing

    def write(self):
        raise NotImplementedError

    def advance(self, seconds):
        with self.lock:
            before = time.monotonic_ns()
            self.seconds += seconds
            self.write()
            self.history.append((before, time.monotonic_ns(), self.seconds))

    def __enter__(self):
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._drive)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def _drive(self):
        last, done = time.monotonic(), False
        while not done:
            done = self._done.wait(0.002)
            now = time.monotonic()
            self.advance(now - last)
            last = now


class Powercap(Simulation):
    """`root` is what $EMLIO_POWERCAP_DIR should name.

    layout: "class" has links to every zone, as /sys/class/powercap does; "nested" is the tree that
        they point into; "flat" is plain folders, side by side.
    writer: "rename" replaces a counter's file, "truncate" empties and refills it, and "halves" does
        that in two pieces.
    """

    def __init__(self, folder, zones=None, layout="class", writer="rename"):
        super().__init__()
        self.zones = intel() if zones is None else zones
        self.root = Path(folder) / ("class" if layout == "class" else "devices")
        self.root.mkdir(parents=True)
        self.env = {"EMLIO_POWERCAP_DIR": str(self.root)}
        self.writer = writer
        self.files = {}  # from a zone's id to the counter that is kept up
        for zone in self.zones:
            parts = zone.id.split(":")
            chain = [":".join(parts[: n + 1]) for n in range(len(parts))]
            path = Path(folder, "devices", *([zone.id] if layout == "flat" else chain))
            path.mkdir(parents=True, exist_ok=True)
            (path / "name").write_text(f"{zone.name}\n")
            (path / "max_energy_range_uj").write_text(f"{round(zone.range * 1e6)}\n")
            (path / "subsystem").symlink_to(self.root)
            (path / "device").symlink_to("..")
            self.files[zone.id] = path / "energy_uj"
            for linked in (path, path.parent) if layout == "class" else ():
                if not (self.root / linked.name).exists():
                    (self.root / linked.name).symlink_to(linked)
        self.advance(0)

    def joules(self, component, seconds=None):
        seconds = self.seconds if seconds is None else seconds
        return sum(z.curve.joules(seconds) for z in self.zones if z.component == component)

    def write(self):
        for zone in self.zones:
            if zone.id not in self.files:
                continue
            path, text = self.files[zone.id], f"{zone.microjoules(self.seconds)}\n"
            if self.writer == "rename":
                replace(path, text)
                continue
            cut = len(text) // 2 if self.writer == "halves" else 0
            with path.open("wb", buffering=0) as file:
                file.write(text[:cut].encode())
                os.sched_yield()
                file.write(text[cut:].encode())

    @contextlib.contextmanager
    def blocking(self, zone, unless=lambda: False):
        """Within the block, a monitor is stuck in a read of that zone's counter."""
        with self.lock:
            path = self.files.pop(zone)
        os.mkfifo(path.with_name("new"))
        path.with_name("new").replace(path)
        writers = []

        def has_reader():
            with contextlib.suppress(OSError):
                writers.append(os.open(path, os.O_WRONLY | os.O_NONBLOCK))
            return writers or unless()

        wait_until(has_reader)
        try:
            yield
        finally:
            with self.lock:
                self.files[zone] = path
                replace(path, "")
                self.write()
            for writer in writers:
                os.close(writer)
