"""Measures the energy of this node, and this process's share of it.

with emlio.energy.Monitor("run.lp") as monitor:
    with monitor.window("epoch"):
        ...
print(monitor.summary()["total"])
"""

import contextlib
import json
import os
import time
import weakref
from collections.abc import Iterator
from typing import Any, Self, TypeAlias

from . import _native, _options
from ._dataset import Path
from ._events import Reporter

__all__ = ["Monitor", "measure_idle"]

Energy: TypeAlias = "Monitor | Path | None"


class Monitor:
    """Samples from when it is made until close(), the end of its `with` block or the program's.

    Args:
        sink: a file or an InfluxDB URL to log to. Without one, nothing is written.
        interval: seconds between samples.
        node: this node's name in the log; by default $EMLIO_NODE or the host's name.
        model: one CPU's watts when idle and when busy, for a node without counters.
        spool_dir, spool_bytes: where lines wait while the database is down, and how many may.
    """

    def __init__(
        self,
        sink: Path | None = None,
        interval: float = _options.INTERVAL,
        *,
        node: str | None = None,
        model: tuple[float, float] | None = None,
        spool_dir: Path | None = None,
        spool_bytes: int | str | None = None,
    ) -> None:
        if not isinstance(sink, str | bytes | os.PathLike | None):
            raise ValueError(f"a sink is a path or a URL, not {type(sink).__name__}")
        options = _options.encode_given(
            sink=sink,
            interval=interval,
            node=node,
            model=_options.plain(model),
            spool_dir=spool_dir,
            spool_bytes=spool_bytes,
        )
        self._handle = _native.Monitor(options)
        self._stop = weakref.finalize(self, self._handle.stop, Reporter())

    @contextlib.contextmanager
    def window(self, name: str) -> Iterator[dict[str, Any]]:
        """Measures a block. The dict that it gives is filled at the block's end.

        Windows may overlap. summary()["windows"] adds up those of one name.
        """
        figures: dict[str, Any] = {}
        window = self._handle.begin(os.fsencode(str(name)))
        try:
            yield figures
        finally:
            figures.update(json.loads(self._handle.end(window)))

    def summary(self) -> dict[str, Any]:
        """All that was used so far, or until the close. Each figure has `joules` and `kind`."""
        summary: dict[str, Any] = json.loads(self._handle.summary())
        return summary

    def close(self) -> None:
        """Takes a last sample and empties the sink."""
        self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def measure_idle(seconds: float = 5) -> dict[str, Any]:
    """Keeps this node's present power as its idle baseline, and returns the summary.

    Raises emlio.Error if the node is busy, or has no counters.
    """
    with Monitor() as monitor:
        time.sleep(seconds)
    monitor._handle.save_idle()
    return monitor.summary()


class Attachment:
    """What an `energy` argument stands for: the user's monitor, or one that is ours to close.

    Its `account` has the CPU time of the loading that is done outside the library.
    """

    def __init__(self, energy: Energy) -> None:
        self.account = _native.Account()
        self._owned = energy is not None and not isinstance(energy, Monitor)
        self._monitor = energy if isinstance(energy, Monitor | None) else Monitor(energy)

    def attach(self, handle: _native.Loader | _native.Receiver) -> None:
        if self._monitor is not None:
            handle.set_monitor(self._monitor._handle)

    def add_account(self, energy: dict[str, Any]) -> None:
        """Adds the account to a loader's stats()["energy"], at the trainer's mean power."""
        trainer = energy["trainer"]
        if not trainer["cpu_seconds"]:
            return
        ratio = self.account.update() / trainer["cpu_seconds"]
        for key in ("cpu_seconds", "joules", "joules_per_sample", "joules_per_epoch"):
            more = ratio * (trainer[key] or 0)
            for figure in (energy, trainer):
                if figure[key] is not None:
                    figure[key] += more

    def close(self) -> None:
        if self._owned and self._monitor is not None:
            self._monitor.close()
