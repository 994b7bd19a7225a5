"""The base of loaders that work on batches before the trainer asks for them.

Two native loaders share the dataset. The feed runs ahead and fetches. The one that `Loader` knows
never fetches: it only steps over each batch as that is delivered. So epochs, `set_epoch` and saved
state are those of a plain loader, however much work is under way.
"""

import collections
import contextlib
import copy
import functools
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from time import monotonic
from typing import Any, Generic, TypeAlias, TypeVar

from . import _native
from ._dataset import Dataset
from ._events import Reporter
from ._layout import Shape
from ._loader import END, Loader
from ._pass import Pass
from ._ranks import refuse_lone_tasks

Columns: TypeAlias = tuple[Any, ...]
Cursor: TypeAlias = tuple[int, int]  # an epoch, and a position in it
Work = TypeVar("Work")


@dataclass
class _Fetched(Generic[Work]):
    at: Cursor
    after: Cursor
    columns: Columns
    work: Work | None = None


@dataclass
class _Counts:
    samples: int = 0
    batches: int = 0
    fetching: float = 0  # seconds that the trainer waited for the feed
    working: float = 0  # and for the subclass
    began_at: float = 0
    delivered_at: float = 0


class PrefetchingLoader(Loader, Generic[Work]):
    """A subclass gives `Loader.__init__` the fields to fetch, and defines `_start` and `_finish`.

    Its hooks are called under the loader's lock. Work is started and finished in the same order,
    except that `peek` starts and finishes one batch more, and that any work may be discarded.
    """

    _shape: Shape  # of the fields that the user gave
    _depth = 0  # how many batches may have been started beyond the one that is due

    def __init__(self, *args: Any, **options: Any) -> None:
        self._fetched: collections.deque[_Fetched[Work]] = collections.deque()
        self._feed_failed = False
        self._counts = _Counts()
        super().__init__(*args, **options)

    def _start(self, columns: Columns) -> Work:
        """Begins work on a batch without waiting for it. The result is not None.

        After a failure of either hook the same columns come again, so leave them as they are.
        """
        raise NotImplementedError

    def _finish(self, work: Work) -> Any:
        """Waits for the work, and gives what the trainer gets."""
        raise NotImplementedError

    def _discard(self, work: Work) -> None:
        """The work is no longer wanted, or `_finish` has raised for it."""

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        with self._locked():
            super().load_state_dict(state)
            # With ordered=False, batches at the same positions need not be the same batches.
            self._forget()
            self._feed.seek(0, 0)

    def peek(self) -> Any:
        return self._energy.account.call(super().peek)

    def stats(self) -> dict[str, Any]:
        stats: dict[str, Any] = json.loads(self._feed.stats())
        counts = self._counts
        seconds = counts.delivered_at - counts.began_at
        if seconds > 0:
            # The feed takes the subclass's work for the trainer's.
            shares, working = stats["time_shares"], counts.working / seconds
            shares["trainer"] = max(shares["trainer"] - working, 0.0)
            shares["decode"] = min(shares["decode"] + working, 1.0)
        if counts.working > max(counts.fetching, seconds / 10):
            stats["bottleneck"] = "decode"
        self._energy.add_account(stats["energy"])
        waited = counts.fetching + counts.working
        return stats | {
            "samples": counts.samples,
            "batches": counts.batches,
            "wait_seconds": waited,
        }

    def close(self) -> None:
        if os.getpid() != self._pid:
            return
        self._feed.close()
        super().close()
        if self._lock.acquire(blocking=False):
            try:
                self._forget()
            finally:
                self._lock.release()

    def _open_handles(self, dataset: Dataset) -> None:
        self._feed = self._new_handle(dataset, fetching=True)
        self._handle = self._new_handle(dataset, fetching=False)

    def _check_ranks(self) -> None:
        if self._found_ranks is not None:
            refuse_lone_tasks(self._found_ranks)

    def _user_shape(self) -> Shape:
        return self._shape

    def _fetcher(self) -> _native.Loader:
        return self._feed

    def _next(self, iterator: Pass) -> Any:
        return self._energy.account.call(functools.partial(super()._next, iterator))

    def _take(self, report: Reporter) -> Any:
        if not self._handle.skip(0):
            return END
        asked_at = monotonic()
        due = self._fetch_due(report)
        fetched_at = monotonic()
        try:
            self._start_ahead(report)
            assert due.work is not None
            batch = self._finish(due.work)
        except BaseException:
            self._discard_all()
            raise
        self._handle.skip(1)
        self._fetched.popleft()
        self._count(len(due.columns[0]), asked_at, fetched_at)
        return batch

    def _peek(self, report: Reporter) -> Any:
        # The caller may write to this batch, so the one that is delivered is made again.
        columns = copy.deepcopy(self._fetch_due(report).columns)
        self._discard_all()
        work = self._start(columns)
        try:
            return self._finish(work)
        except BaseException:
            self._discard(work)
            raise

    def _count(self, samples: int, asked_at: float, fetched_at: float) -> None:
        counts = self._counts
        counts.delivered_at = monotonic()
        counts.samples += samples
        counts.batches += 1
        counts.fetching += fetched_at - asked_at
        counts.working += counts.delivered_at - fetched_at

    def _fetch_due(self, report: Reporter) -> _Fetched[Work]:
        at = self._handle.tell()
        while self._fetched and self._fetched[0].at != at:
            self._stop(self._fetched.popleft())
        if not self._fetched:
            self._fetch(at, report)
            self._feed_failed = False
        return self._fetched[0]

    def _fetch(self, at: Cursor, report: Reporter) -> None:
        feed = self._feed
        if not self._counts.began_at:
            self._counts.began_at = monotonic()
        if feed.tell() != at:
            feed.seek(*at)
        while (columns := feed.next(report)) is None:
            continue
        self._fetched.append(_Fetched(at, feed.tell(), self._layout.finish(columns)))

    def _start_ahead(self, report: Reporter) -> None:
        """Takes only batches that are ready. One that fails is tried again when it is due."""
        with contextlib.suppress(_native.Error):
            while (
                len(self._fetched) <= self._depth and not self._feed_failed and self._feed.ready()
            ):
                self._feed_failed = True
                self._fetch(self._fetched[-1].after, report)
                self._feed_failed = False
        for fetched in self._fetched:
            if fetched.work is None:
                fetched.work = self._start(fetched.columns)

    def _stop(self, fetched: _Fetched[Work]) -> None:
        work, fetched.work = fetched.work, None
        if work is not None:
            self._discard(work)

    def _discard_all(self) -> None:
        for fetched in self._fetched:
            self._stop(fetched)

    def _forget(self) -> None:
        self._discard_all()
        self._fetched.clear()
