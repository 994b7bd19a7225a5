"""Runs `emlio energy record` beside a simulation, and checks the ticks that it logs."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import time

import pytest

from tests.support.processes import EMLIO, HANG_TIMEOUT, wait_until

INTERVAL = 100_000_000  # nanoseconds


def read_ticks(path):
    """A dict for each whole line of emlio_energy: its tags, its fields and `time`."""
    ticks = []
    for line in path.read_text().split("\n")[:-1]:
        if line.startswith("emlio_energy,"):
            tags, fields, stamp = line.split(" ")
            tick = dict(tag.split("=") for tag in tags.split(",")[1:])
            for key, value in (field.split("=") for field in fields.split(",")):
                tick[key] = json.loads(value.removesuffix("i"))
            ticks.append(tick | {"time": int(stamp)})
    return ticks


class Recording:
    """Records from the start of its `with` block to the end, which sets `summary` and `ticks`."""

    def __init__(self, folder, env, *args):
        self.log = folder / "log.lp"
        self._command = [EMLIO, "energy", "record", "--json", "--to", self.log, *map(str, args)]
        self._env = os.environ | env

    def __enter__(self):
        self.process = subprocess.Popen(
            self._command, env=self._env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        line = self.process.stderr.readline()
        assert line.startswith("recording"), line
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            output, errors = self.process.communicate(timeout=HANG_TIMEOUT)
        finally:
            self.process.kill()
        assert self.process.returncode == 0, errors
        self.summary = json.loads(output)
        self.ticks = read_ticks(self.log)

    def catch_up(self):
        """Returns once the counters have been read after now."""
        now = time.monotonic_ns()
        wait_until(lambda: any(tick["uptime"] > now for tick in read_ticks(self.log)))

    @contextlib.contextmanager
    def stopped(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def check(self, simulation, component):
        """Summary and log both give what was written, and the log follows the curve."""
        exact = pytest.approx(simulation.joules(component), rel=1e-4)
        assert self.summary[component]["kind"] == "measured"
        assert self.summary[component]["joules"] == exact
        assert sum(tick.get(f"{component}_j", 0) for tick in self.ticks) == exact
        check_grid(self.ticks)
        known = list(itertools.dropwhile(lambda tick: f"{component}_j" not in tick, self.ticks))
        assert all(f"{component}_j" in tick for tick in known[:-1])
        assert self.summary["ticks"] == len(self.ticks)
        assert self.summary["interpolated_ticks"] == sum(t["interpolated"] for t in self.ticks)

        total = 0
        for place, tick in enumerate(self.ticks):
            total += tick.get(f"{component}_j", 0)
            if any(near["interpolated"] for near in self.ticks[max(place - 2, 0) : place + 1]):
                continue
            end, history = tick["uptime"], simulation.history
            least = max((s for _, after, s in history if after < end - 2 * INTERVAL), default=0)
            most = max(s for before, _, s in history if before <= end + INTERVAL // 2)
            assert simulation.joules(component, least) - 0.01 <= total
            assert total <= simulation.joules(component, most) + 0.01

    def check_stall(self, start, end):
        """The ticks that ended within a stall are there, and marked. Returns them."""
        missed = [tick for tick in self.ticks if start < tick["uptime"] < end - INTERVAL]
        assert len(missed) >= 3
        assert all(tick["interpolated"] for tick in missed)
        return missed


def check_grid(ticks, interval=INTERVAL):
    """Each tick begins where the last ended, and all but the final one end on the grid."""
    assert all(tick["time"] % interval == 0 for tick in ticks[:-1])
    for last, tick in itertools.pairwise(ticks):
        length = tick["uptime"] - last["uptime"]
        assert 0 < length <= interval
        assert tick["seconds"] == pytest.approx(length / 1e9, rel=1e-5)
        assert tick["time"] - last["time"] == length or tick.get("steps") != last.get("steps")


def stall(seconds=0.7):
    """Sleeps, and returns from when to when."""
    start = time.monotonic_ns()
    time.sleep(seconds)
    return start, time.monotonic_ns()
