"""Simulated GPUs, behind the fake NVML in tests/support/fakes. Driven as a Powercap is.

A process finds them only if it is started with their `env`.
"""

import contextlib
from pathlib import Path

from tests.support.powercap import Simulation, replace
from tests.support.processes import ROOT, wait_until

LIBRARY = ROOT / "build/release/tests/nvml/libnvidia-ml.so.1"
NO_PERMISSION, NO_DRIVER, LOST, WRONG_VERSION = 4, 9, 15, 18


class Gpus(Simulation):
    """One for each curve. One whose curve is None has no energy counter."""

    def __init__(self, folder, curves):
        super().__init__()
        assert LIBRARY.exists(), "build the target tests/all"
        self.root = Path(folder)
        self.root.mkdir()
        self.env = {"LD_LIBRARY_PATH": str(LIBRARY.parent), "STANDIN_NVML_DIR": str(self.root)}
        self.curves = list(curves)
        self._zeros = [-5e6 * (n + 1) for n in range(len(curves))]  # where each counter read 0
        for number in range(len(curves)):
            (self.root / str(number)).mkdir()
            self.set(f"{number}/uuid", number)
        self.advance(0)

    def set(self, name, *numbers):
        replace(self.root / name, " ".join(map(str, numbers)))

    def joules(self, component="gpu", seconds=None):
        seconds = self.seconds if seconds is None else seconds
        return sum(curve.joules(seconds) for curve in self.curves if curve)

    def write(self):
        for number, (curve, zero) in enumerate(zip(self.curves, self._zeros, strict=True)):
            if curve:
                self.set(f"{number}/energy", round((curve.joules(self.seconds) - zero) * 1000))

    def calls(self, name):
        """When it was called, by the monotonic clock."""
        lines = (self.root / "calls").read_text().split("\n")[:-1]
        return [float(line.split()[1]) for line in lines if line.startswith(f"{name} ")]

    @contextlib.contextmanager
    def hanging(self):
        """Within the block, a call is stuck in the driver."""
        self.set("hang")
        try:
            wait_until((self.root / "hung").exists)
            yield
        finally:
            (self.root / "hang").unlink()

    def reload_driver(self):
        """The counters begin again at 0, and the GPUs come back in the opposite order."""
        self.set("init", NO_DRIVER)
        self.set("load", 1)
        self.curves.reverse()
        self._zeros = [curve.joules(self.seconds) for curve in self.curves]
        for number in range(len(self.curves)):
            self.set(f"{number}/uuid", len(self.curves) - 1 - number)
        self.write()
        self.set("init", 0)
