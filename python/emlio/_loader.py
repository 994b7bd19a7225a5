"""The loader, its iterators and its sampler. Epochs and state are kept by the C library."""

import contextlib
import copy
import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple, NoReturn, Self

import numpy.typing as npt

from . import _accelerate, _liveness, _native, _options, _show, _torch_store
from ._agreement import Agreement, compare_without_waiting
from ._cache import Cache, cache_options
from ._dataset import Dataset, Path, Source
from ._events import Reporter, log
from ._layout import Fields, Layout, Shape
from ._mixup import MixUpCutMix
from ._pass import Pass
from ._ranks import NOT_IN_A_DATALOADER, Ranks, find_ranks, refuse_dataloader_workers
from ._rendezvous import Rendezvous
from .energy import Attachment, Energy

END = object()


class Undelivered(NamedTuple):
    """The oldest batch that a pipeline has taken from a loader and not yet given to the trainer."""

    epoch: int
    position: int
    begins_pass: bool


class _NotADataset(TypeError, ValueError):
    """A wrong use, as EMLIO raises them, that is also what Python would raise."""


class Loader:
    """Yields batches of NumPy arrays shaped like `fields`: one epoch for each `for` loop.

    A batch is writable, and stays valid and untouched for as long as anything refers to it.

    Args:
        source: a path, a pattern, a URL, a Dataset, a list of those, or a Mix.
        batch_size: samples for each rank and step.
        fields: a field, or a tuple, list or dict of them.
        shuffle: True permutes all samples, "block" runs of adjacent ones; False is stored order.
        rank, world_size: both or neither. By default they come from torch.distributed or the
            launcher's variables, at the first len() or batch, and under torch.distributed every
            rank must then make the same passes.
        drop_last: give full batches only. Otherwise the last may be short, and is padded with
            repeats up to a multiple of world_size.
        weights: one for each sample, to draw by with replacement.
        samples_per_epoch: an epoch's length, over all ranks. Without weights, each epoch goes on
            where the last one stopped.
        repeats: so many consecutive positions hold one sample, which is fetched and decoded once
            and has other draws in each. An epoch keeps its length.
        batch_augment: an emlio.augment.MixUpCutMix, which makes Label() float32 [B, classes].
        ordered: False delivers batches as they complete.
        crops: False fetches whole JPEGs, and not just the parts that are looked at.
        threads: by default this rank's share of the usable CPUs.
        prefetch_bytes: a cap on bytes fetched and not yet delivered, such as "256M".
        on_error: "replace" gives a valid sample for a damaged one, up to max_errors an epoch.
        timeout: seconds without progress, retries included, before SourceError.
        token, ca_file, plaintext, index_dir: as for emlio.open; unused when the source is already
            a Dataset.
        energy: a Monitor, or a sink for one of the loader's own, to log epochs and batches to.
        cache: an emlio.Cache, to keep samples for later epochs and for the other ranks.
        partition: "locality" gives each rank the members of the global batch that it caches.
    """

    _name = "emlio.Loader"

    def __init__(
        self,
        source: Source,
        batch_size: int,
        fields: Fields,
        *,
        shuffle: bool | Literal["block"] = True,
        seed: int = _options.SEED,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
        weights: npt.ArrayLike | None = None,
        samples_per_epoch: int | None = None,
        repeats: int = 1,
        batch_augment: MixUpCutMix | None = None,
        ordered: bool = True,
        crops: bool = True,
        threads: int | None = None,
        prefetch_bytes: int | str | None = None,
        on_error: Literal["raise", "replace"] = "raise",
        max_errors: int = _options.MAX_ERRORS,
        timeout: float = _options.TIMEOUT,
        token: str | None = None,
        ca_file: Path | None = None,
        plaintext: bool | None = None,
        index_dir: Path | None = None,
        energy: Energy = None,
        cache: Cache | None = None,
        partition: Literal["even", "locality"] = "even",
    ) -> None:
        if (rank is None) != (world_size is None):
            raise ValueError("give both rank and world_size, or neither")
        self._batch_size = _options.whole_number("batch_size", batch_size, 1)
        self._layout = Layout(fields, batch_augment)
        self._options = _options.encode(
            shuffle=_options.flag(shuffle),
            seed=seed,
            drop_last=_options.flag(drop_last),
            repeats=repeats,
            ordered=_options.flag(ordered),
            crops=_options.flag(crops),
            on_error=on_error,
            max_errors=max_errors,
            timeout=timeout,
        ) + _options.encode_given(
            rank=rank,
            world_size=world_size,
            threads=threads,
            prefetch_bytes=prefetch_bytes,
            samples_per_epoch=samples_per_epoch,
        )
        self._fetching_options = cache_options(cache, token) + _options.encode(partition=partition)
        self._weights = None if weights is None else _options.reals("weights", weights)
        self._finds_peers = cache is not None and cache.peers is None
        self._serves_at_once = cache is not None and bool(cache.peers) and rank is not None
        self._rendezvous: Rendezvous | None = None
        self._given_ranks = (rank or 0, world_size or 1)
        self._finds_ranks = rank is None
        self._found_ranks: Ranks | None = None
        self._ordered, self._timeout = bool(_options.flag(ordered)), timeout
        # What shapes the plan and is not in the saved state.
        self._sharing = {
            "batch_size": self._batch_size,
            "drop_last": _options.flag(drop_last),
            "partition": partition,
        }
        self._first_state: dict[str, Any] | None = None
        self._agreement: Agreement | None = None
        self._unagreed: tuple[int, int] | None = None  # where the pass began, until ranks have met
        self._may_peek = False
        self._undelivered: Callable[[], Undelivered | None] | None = None  # while DALI reads it
        self._under_accelerate = False
        self._shuffles, self._samples_per_epoch = bool(shuffle), samples_per_epoch
        self._pid = os.getpid()
        self._closed = False
        self._lock = threading.RLock()
        self._running: object = None  # the pass_id of the one iterator that may go on

        _liveness.start()  # opening may take long, and other ranks must know that this one lives
        self._owns_dataset = not isinstance(source, Dataset)
        if not isinstance(source, Dataset):
            source = Dataset(
                source,
                token=token,
                timeout=timeout,
                index_dir=index_dir,
                ca_file=ca_file,
                plaintext=plaintext,
                _partial=weights is None,
            )
        self._dataset = source
        try:
            self._open_handles(source)
            self._energy = Attachment(energy)
            self._energy.attach(self._handle)
            self._weights = None  # handles are made again only for a loader without any
        except BaseException:
            self._close_dataset()
            raise

    @property
    def dataset(self) -> Dataset:
        self._await_daemons()
        return self._dataset

    @property
    def batch_size(self) -> int:
        return self._batch_size

    @property
    def sampler(self) -> "Sampler":
        """For scripts and frameworks that call `loader.sampler.set_epoch`."""
        return Sampler(self)

    @property
    def batch_sampler(self) -> SimpleNamespace:
        """Lightning expects this of any loader that has a `sampler`."""
        return SimpleNamespace(sampler=self.sampler, batch_size=self._batch_size)

    @property
    def epoch(self) -> int:
        """The epoch of the latest pass; of the coming one after its end, set_epoch or a load."""
        with self._locked():
            return self._handle.position()[0]

    @property
    def step(self) -> int:
        """How many batches of that epoch have been delivered."""
        with self._locked():
            if self._found_ranks is None and self._handle.position()[1]:
                self._resolve_ranks()  # a loaded position is in samples, of all ranks together
            return self._handle.position()[1]

    def __iter__(self) -> Iterator[Any]:
        """An iterator that does nothing until its first next(), which begins a pass."""
        return Pass(self._next, self._abandon)

    def __len__(self) -> int:
        """The batches of a whole epoch, also after a resume."""
        return self._length()[0]

    def __getitem__(self, _: object) -> NoReturn:
        raise _NotADataset(f"a loader cannot be indexed, since {NOT_IN_A_DATALOADER}")

    def __bool__(self) -> bool:
        return True  # without this, `if loader:` would resolve the ranks by calling len()

    def __repr__(self) -> str:
        return f"<{self._name} of {self._dataset!r} in batches of {self._batch_size}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a loader holds threads and connections, so it cannot be pickled or copied: make one "
            "in each process, and pass state_dict() to go on from the same place. If a "
            f"DataLoader's worker wants it: {NOT_IN_A_DATALOADER}"
        )

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass `epoch` from its start, or from a loaded, unused position in it."""
        epoch = _options.whole_number("epoch", epoch, 0)
        with self._locked():
            ahead = self._read_ahead()
            if ahead is None or not ahead.begins_pass:
                self._handle.set_epoch(epoch)
            elif ahead.epoch != epoch:
                _refuse_late("set_epoch", ahead)

    def peek(self) -> Any:
        """The next batch, without consuming it."""
        with self._locked(), Reporter(self._poll_peers) as report:
            if self._running is None:
                self._prepare_pass()
            return self._peek(report)

    def show(
        self,
        path: Path | None = None,
        *,
        count: int | None = 32,
        size: int | None = None,
        columns: int | None = None,
    ) -> _show.Sheet:
        """A contact sheet of the next batch, as augmented, without consuming it.

        Args:
            path: a PNG file to write it to. One that exists is replaced only if it is a sheet too.
            count: how many of the batch's samples to show; None for all.
            size: the long side of the largest view, in pixels.
            columns: samples in a row.
        """
        _show.check_arguments(
            self._user_shape().fields, path, count=count, size=size, columns=columns
        )
        sheet = _show.draw(self._preview(), self.dataset, count, size, columns)
        if path is not None:
            sheet.save(path)
        return sheet

    def state_dict(self) -> dict[str, Any]:
        """Where the latest pass stands: small, JSON-safe and the same on every rank."""
        with self._locked():
            self._await_daemons()
            state: dict[str, Any] = json.loads(self._handle.save_state())
            if (ahead := self._read_ahead()) is not None:
                state |= {"epoch": ahead.epoch, "position": ahead.position}
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from `state`, or from the very start if it is empty."""
        try:
            text = json.dumps({**state}, default=_options.plain)
        except (TypeError, ValueError):
            raise ValueError(f"not a result of state_dict(): {state!r:.200}") from None
        with self._locked():
            if (ahead := self._read_ahead()) is not None:
                _refuse_late("load_state_dict", ahead)
            if state:
                self._await_daemons(text)
                self._handle.load_state(text)
            else:
                self._handle.seek(0, 0)
            self._running = None

    def stats(self) -> dict[str, Any]:
        """Counters since the loader was made. This never waits for a batch."""
        stats: dict[str, Any] = json.loads(self._handle.stats())
        self._energy.add_account(stats["energy"])
        return stats

    def close(self) -> None:
        """Stops and frees everything but delivered batches. A waiting next() raises Error."""
        if os.getpid() == self._pid:
            self._closed = True
            self._handle.close()
            self._close_dataset()
            self._energy.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _await_daemons(self, state: str | None = None) -> None:
        """Daemons that were absent must answer now, unless `state` shows that none is missed.

        This cannot be decided when the loader is made, because state is loaded after that.
        """
        if self._dataset._whole:
            return
        with self._locked():
            epoch = self._handle.position()[0]
            if self._closed:
                raise _native.Error("the loader is closed")
            whole = copy.copy(self._dataset)
            whole._open(state=state, on_behalf=self._handle)
            self._open_handles(whole)
            self._dataset = whole
            self._handle.set_epoch(epoch)
            self._energy.attach(self._handle)
            if self._closed:
                self.close()

    def _open_handles(self, dataset: Dataset) -> None:
        self._handle = self._new_handle(dataset, fetching=True)

    def _new_handle(self, dataset: Dataset, *, fetching: bool) -> _native.Loader:
        options = self._options + (self._fetching_options if fetching else ())
        handle = _native.Loader(dataset._handle, self._batch_size, self._layout.specs, options)
        if self._weights is not None:
            handle.set_weights(self._weights)
        if fetching and self._serves_at_once and dataset._whole:
            handle.serve_cache(None, None)
        return handle

    def _close_dataset(self) -> None:
        if self._owns_dataset:
            self._dataset.close()

    def _locked(self) -> "threading.RLock":
        # A fork copies the lock but not the thread that may hold it.
        if os.getpid() != self._pid:
            refusal = "a loader cannot be used after fork: make one in this process"
            if _torch_store.dataloader_workers():
                refusal += f". Better still, {NOT_IN_A_DATALOADER}"
            raise _native.Error(refusal)
        return self._lock

    def _read_ahead(self) -> Undelivered | None:
        return None if self._undelivered is None else self._undelivered()

    def _find_ranks(self) -> Ranks:
        return find_ranks()

    def _resolve_ranks(self) -> None:
        self._await_daemons()
        if not self._finds_ranks:
            return
        refuse_dataloader_workers()
        now, before = self._find_ranks(), self._found_ranks
        if not self._ordered and len(now.members) > now.world_size:
            raise ValueError(
                "ranks that hold parts of one model need the same batches, which ordered=False "
                "does not give: leave it out"
            )
        _liveness.start()
        if before is None:
            self._handle.set_ranks(now.rank, now.world_size)
            log.info("reading as %s", now)
        elif (now.rank, now.world_size) != (before.rank, before.world_size):
            raise ValueError(
                f"the loader began as {before} but is now {now}: start the process group before "
                "the first len() or batch, or pass rank and world_size"
            )
        self._found_ranks = now

    def _length(self) -> tuple[int, int]:
        with self._locked():
            if self._found_ranks is None:
                self._resolve_ranks()
            return self._handle.length()

    def _prepare_pass(self) -> None:
        self._resolve_ranks()
        self._check_ranks()
        rank, world_size = (self._found_ranks or self._given_ranks)[:2]
        self._fetcher().set_ranks(rank, world_size)
        if self._finds_peers and self._rendezvous is None:
            self._rendezvous = Rendezvous(self._fetcher(), rank, world_size)
        self._handle.end_pass()

    def _check_ranks(self) -> None:
        """A subclass may refuse, before a pass, ranks that were good enough for len()."""

    def _begin_pass(self) -> None:
        self._prepare_pass()
        is_shared = _torch_store.is_shared()
        if is_shared and self._unagreed is not None:
            # The last pass was left after one batch, which one rank may do in any epoch.
            self._compare("first batches", self._describe(0, 0))
        self._undelivered = self._unagreed = None
        self._under_accelerate = is_shared and _accelerate.is_running()
        if not is_shared:
            return
        if self._found_ranks is not None:
            compares = len(self._found_ranks.members) > 1
        else:
            compares = self._given_ranks == (_torch_store.own_rank(), _torch_store.world_size())
        if not compares:
            return
        if not self._ordered and self._first_state is None:  # in mid-epoch it will have none
            self._first_state = self.state_dict()
        self._unagreed = self._handle.tell()
        # One rank may look at a first batch by itself, unless that is all of its share.
        self._may_peek = self._handle.length()[0] > 1

    def _agree(self, epoch: int, position: int) -> None:
        """Compares the pass that began there with the other ranks'."""
        description, ranks = self._describe(epoch, position), self._found_ranks
        if ranks is None:
            self._compare("passes", description)
            return
        self._agreement = self._agreement or Agreement(ranks.members, float(self._timeout))
        self._agreement.reach(description | {"world_size": ranks.world_size}, self._await_ranks)

    def _compare(self, series: str, description: Mapping[str, Any]) -> None:
        ranks = self._found_ranks
        scope = series, list(ranks.members) if ranks else _torch_store.world_size()
        compare_without_waiting(scope, self._dataset._sources, len(self._dataset), description)

    def _describe(self, epoch: int, position: int) -> dict[str, Any]:
        """What ranks must have in common to share out the pass that began there."""
        state, ranks = self._first_state or self.state_dict(), self._found_ranks
        description = state | self._sharing | {"epoch": epoch, "position": position}
        choice = state.get("choice", {})
        if "weights" in choice:
            if ranks is None:  # draws with replacement are valid from any seed
                description |= {"seed": None, "epoch": None}
        elif state["shuffle"] == "false":
            if ranks is None or len(ranks.members) == ranks.world_size:
                description["seed"] = None  # only the parts of one model need the same crops
            goes_on = "samples_per_epoch" in choice or "repeats" in choice
            if not choice or (ranks is None and not goes_on):
                description["epoch"] = None  # all have the same order
        return description

    def _await_ranks(self) -> None:
        if self._closed:
            raise _native.Error("closed while waiting for the other ranks")
        self._poll_peers()

    def _fetcher(self) -> _native.Loader:
        return self._handle

    def _poll_peers(self) -> None:
        if self._rendezvous is not None and not self._closed:
            self._rendezvous.poll()

    def _next(self, iterator: Pass) -> Any:
        with self._locked(), Reporter(self._poll_peers) as report:
            if iterator.pass_id is None:
                self._begin_pass()
                iterator.pass_id = self._running = object()
            if iterator.pass_id is not self._running:
                raise StopIteration
            self._poll_peers()
            if self._unagreed is not None and not self._may_peek:
                if _torch_store.is_shared():
                    self._agree(*self._unagreed)
                self._unagreed = None
            take = self._take_under_accelerate if self._under_accelerate else self._take
            batch = take(report)
            self._may_peek = False
            if batch is END:
                self._running = None
                raise StopIteration
        return batch

    def _take(self, report: Reporter) -> Any:
        """The running pass's next batch, or END."""
        columns = self._handle.next(report)
        return END if columns is None else self._layout.arrange(columns)

    def _take_under_accelerate(self, report: Reporter) -> Any:
        _accelerate.withdraw_padding()
        left = (self._samples_per_epoch or len(self._dataset)) - self._handle.tell()[1]
        batch, ranks = self._take(report), (self._found_ranks or self._given_ranks)[1]
        is_padded = batch is not END and left < self._batch_size * ranks and left % ranks
        # It can drop only what is at the end of the whole job's batches, laid end to end.
        in_order = self._ordered and self._sharing["partition"] == "even"
        if (
            is_padded
            and in_order
            and _torch_store.is_shared()
            and ranks == _torch_store.world_size()
        ):
            _accelerate.announce_padding(self._running, left, training=self._shuffles)
        return batch

    def _peek(self, report: Reporter) -> Any:
        return self._layout.arrange(self._handle.peek(report))

    def _user_shape(self) -> Shape:
        """The fields as they were given, which a subclass may fetch as others."""
        return self._layout

    def _preview(self) -> _show.Preview:
        shape = self._user_shape()
        return _show.Preview(shape.fields, shape.take_apart(self.peek()))

    def _abandon(self, pass_id: object) -> None:
        """Runs wherever an iterator is collected, so it must neither wait nor raise.

        Telling the library now lets it prefetch the next epoch. If that cannot be done,
        _prepare_pass does it later.
        """
        if pass_id is not self._running:
            return
        self._running = None
        _accelerate.withdraw_padding(pass_id)
        with contextlib.suppress(_native.Error):
            if self._locked().acquire(blocking=False):
                try:
                    if self._running is None:
                        self._handle.end_pass()
                finally:
                    self._lock.release()


def _refuse_late(call: str, ahead: Undelivered) -> NoReturn:
    raise ValueError(
        f"DALI has already read ahead into epoch {ahead.epoch}: call {call} before making or "
        "resetting its iterator, with auto_reset=False"
    )


class Sampler:
    """The part of PyTorch's DistributedSampler that training scripts call."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def __len__(self) -> int:
        """This rank's samples in an epoch, padding included."""
        return self._loader._length()[1]

    def __bool__(self) -> bool:
        return True
