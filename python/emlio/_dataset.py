"""A source that has been opened and indexed."""

import copy
import functools
import itertools
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
import numpy.typing as npt

from . import _native, _options
from ._events import Reporter
from ._fields import Label
from ._layout import Fields, Layout
from ._mix import Mix
from ._secrets import without_secrets

Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Source: TypeAlias = "Path | Dataset | Mix | Sequence[Source]"
_Step: TypeAlias = Callable[[_native.Dataset], _native.Dataset]

_LABELS_PER_BATCH = 1024


class _NoSuchSample(IndexError, ValueError):
    """A wrong argument, as EMLIO raises them, that is also what a sequence would raise."""


class Dataset:
    """What `emlio.open` gives. It may be shared by threads and by loaders.

    Attributes, which like len() stay readable after close():
        format: such as "tfrecord", "tar", "folder" or "jsonl"; "mixed" for several.
        fields: the names that samples are stored under.
        classes: the class names of a folder tree, packed or not, in the order of their labels.
        ignored: the files that were not taken, as (name, reason).
    """

    _handle: _native.Dataset

    def __init__(
        self,
        source: Source,
        *,
        token: str | None = None,
        timeout: float = _options.TIMEOUT,
        index_dir: Path | None = None,
        ca_file: Path | None = None,
        plaintext: bool | None = None,
        _partial: bool = False,
    ) -> None:
        self._sources: list[bytes] = []
        self._logins: list[tuple[bytes, ...]] = []  # for each source, the options that it keeps
        self._token = os.environ.get("EMLIO_TOKEN", "") if token is None else token
        self._timeout, self._index_dir = timeout, index_dir
        self._ca_file, self._plaintext = ca_file, plaintext
        self._steps: tuple[_Step, ...] = ()  # what makes this of all that the sources hold
        if isinstance(source, Mix):
            parts, weights = zip(*source._leaves(), strict=True)
            self._combine(parts, _options.reals("weights", weights))
            return
        parts = tuple(_parts(source))
        if not parts:
            raise ValueError("the list of sources is empty")
        if any(isinstance(part, Dataset) and part._steps for part in parts):
            self._combine(parts, None)
            return
        for part in parts:
            self._add(part)
        self._open(partial=_partial)

    def _combine(self, sources: Iterable[Source], weights: bytes | None) -> None:
        """Opens what the parts are made of as one list, and chooses their samples from it again."""
        firsts: dict[tuple[bytes, ...], int] = {}
        plans, total, shards = [], 0, []
        for source in sources:
            if isinstance(source, Dataset):
                part = source
            else:
                part = Dataset(
                    source,
                    token=self._token,
                    timeout=self._timeout,
                    index_dir=self._index_dir,
                    ca_file=self._ca_file,
                    plaintext=self._plaintext,
                )
                part.close()
            stored = (*part._sources, part._shards[:, 0].tobytes())
            if stored not in firsts:
                firsts[stored] = total
                total += part._stored
                shards.append(part._shards)
                self._add(part)
            plans.append((firsts[stored], part._stored, part._steps))

        def combine(whole: _native.Dataset) -> _native.Dataset:
            views = tuple(_apply(steps, whole.slice(first, count)) for first, count, steps in plans)
            alone = len(views) == 1 and weights is None
            return views[0] if alone else _native.Dataset.combine(views, weights)

        self._open()
        if not _are_same_shards(self._shards, np.concatenate(shards)):
            raise _native.DataError(
                f"{self!r} has changed since its parts were opened, so that the samples which were "
                "chosen from them would now be others: open and choose them again"
            )
        self._narrow(combine)

    def _narrow(self, step: _Step) -> Self:
        self._handle = step(self._handle)
        self._samples = self._handle.describe()[1]
        self._steps += (step,)
        return self

    def _open(
        self,
        *,
        partial: bool = False,
        state: str | None = None,
        on_behalf: _native.Loader | None = None,
    ) -> None:
        """With `partial`, daemons may be absent; the dataset is then of no use until reopened.

        Closing the loader `on_behalf` ends the wait.
        """
        options = _options.encode(timeout=self._timeout, partial=partial)
        options += _options.encode_given(index_dir=self._index_dir, state=state)
        options += tuple(
            b"source_option=%d:%s" % (number, option)
            for number, login in enumerate(self._logins)
            for option in login
        )
        with Reporter() as report:
            self._handle = _native.Dataset(tuple(self._sources), options, report, on_behalf)
        self.format, self._samples, self.fields, self.classes, absent = self._handle.describe()
        self._stored = self._samples
        self._ignored = self._handle.ignored()
        self._shards = np.frombuffer(self._handle.shards(), np.uint64).reshape(-1, 2)
        self._whole = not (partial and absent)

    def _add(self, part: "Path | Dataset") -> None:
        if isinstance(part, Dataset):
            self._sources += part._sources
            self._logins += part._logins
            self._index_dir = self._index_dir or part._index_dir
        else:
            self._sources.append(os.fsencode(part))
            plaintext = None if self._plaintext is None else _options.flag(self._plaintext)
            self._logins.append(
                _options.encode_given(token=self._token, ca_file=self._ca_file, plaintext=plaintext)
            )

    @property
    def ignored(self) -> list[tuple[str, str]]:
        """Through a daemon, these are the first 1,000 that are not hidden."""
        words = os.fsdecode(self._ignored).split("\0")[:-1]
        reasons: Iterator[str] = itertools.accumulate(
            words[1::2], lambda before, own: own or before
        )
        return list(zip(words[::2], reasons, strict=True))

    def __len__(self) -> int:
        return self._samples

    def __repr__(self) -> str:
        first, more = without_secrets(os.fsdecode(self._sources[0])), len(self._sources) - 1
        name = f"{first!r} and {more} more" if more else repr(first)
        return f"<emlio.Dataset {name}: {self._samples} samples, {self.format}>"

    def read(self, i: int, fields: Fields) -> Any:
        """Sample `i`, shaped like `fields`. Random crops and flips are those of seed 0, epoch 0."""
        layout = Layout(fields)
        sample = operator.index(i)
        if not -len(self) <= sample < len(self):
            raise _NoSuchSample(f"there is no sample {sample}: the dataset has {len(self)}")
        with Reporter() as report:
            columns = self._handle.read(sample % len(self), layout.specs, report)
        return layout.arrange_sample(columns)

    def subset(self, indices: npt.ArrayLike | Iterable[int] | slice) -> Self:
        """The samples at `indices`, in that order, or where a mask of booleans is true.

        Index() keeps the numbering of the whole source.
        """
        if isinstance(indices, slice):
            indices = range(len(self))[indices]
        if isinstance(indices, range) and indices.step == 1 and 0 <= indices.start <= indices.stop:
            first, count = indices.start, len(indices)
            return copy.copy(self)._narrow(lambda handle: handle.slice(first, count))
        samples = _sample_numbers(indices, len(self)).tobytes()
        return copy.copy(self)._narrow(lambda handle: handle.subset(samples))

    def split(self, fractions: Sequence[float], seed: int = 0) -> list[Self]:
        """Random parts with no sample in common, each in stored order. `fractions` add up to 1."""
        shares = _options.reals("fractions", fractions)
        seed = _options.whole_number("seed", seed, -(2**62)) % 2**64

        steps = (
            functools.partial(_split, shares, seed, which) for which in range(len(fractions) or 1)
        )
        return [copy.copy(self)._narrow(step) for step in steps]

    def labels(self, field: Label | None = None) -> npt.NDArray[np.int64]:
        """Every sample's label, in stored order. For shards this is a pass over the data."""
        labels = np.empty(len(self), np.int64)
        if not self._samples:
            return labels
        specs = Layout(field or Label()).specs
        options = _options.encode(shuffle=False, rank=0, world_size=1, timeout=self._timeout)
        loader = _native.Loader(self._handle, _LABELS_PER_BATCH, specs, options)
        try:
            with Reporter() as report:
                for start in range(0, len(self), _LABELS_PER_BATCH):
                    columns = loader.next(report)
                    assert columns is not None
                    labels[start : start + _LABELS_PER_BATCH] = columns[0]
        finally:
            loader.close()
        return labels

    def close(self) -> None:
        """Frees files, connections and threads. Loaders and subsets made from it keep working."""
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _are_same_shards(a: npt.NDArray[np.uint64], b: npt.NDArray[np.uint64]) -> bool:
    """A row is a shard's fingerprint, and a digest of some of its bytes or else 0."""
    return a.shape == b.shape and bool(((a == b) | (a == 0) | (b == 0)).all())


def _apply(steps: Iterable[_Step], handle: _native.Dataset) -> _native.Dataset:
    for step in steps:
        handle = step(handle)
    return handle


def _split(shares: bytes, seed: int, which: int, handle: _native.Dataset) -> _native.Dataset:
    return handle.split(shares, seed, which)


def _sample_numbers(indices: Any, samples: int) -> npt.NDArray[np.uint64]:
    if isinstance(indices, set | frozenset):  # which has no order that every rank would agree on
        indices = sorted(indices)
    elif isinstance(indices, Iterator):
        indices = list(indices)
    array = np.asarray(indices.cpu() if hasattr(indices, "cpu") else indices)
    if array.dtype == bool and array.shape == (samples,):
        array = np.flatnonzero(array)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(
            f"indices must be whole numbers, or a bool for each sample, not {indices!r:.80}"
        )
    outside = array[(array < -samples) | (array >= samples)]
    if outside.size:
        raise _NoSuchSample(f"there is no sample {outside[0]}: the dataset has {samples}")
    return (array.astype(np.int64) % max(samples, 1)).astype(np.uint64)


def _parts(source: object) -> Iterator[Path | Dataset]:
    if isinstance(source, str | bytes | os.PathLike | Dataset):
        yield source
    elif isinstance(source, Sequence):
        for item in source:
            yield from _parts(item)
    elif isinstance(source, Mix):
        raise ValueError("a Mix cannot be in a list of sources: make the others parts of it")
    else:
        kind = type(source).__name__
        raise ValueError(f"a source is a path, a URL, a Dataset or a list of those, not {kind}")


def open(
    source: Source,
    *,
    token: str | None = None,
    timeout: float = _options.TIMEOUT,
    index_dir: Path | None = None,
    ca_file: Path | None = None,
    plaintext: bool | None = None,
) -> Dataset:
    """Opens a path, a pattern, a URL, a list of those joined in order, or a Mix.

    Args:
        token: for a daemon that asks for one; by default $EMLIO_TOKEN. A Dataset in a list or a
            Mix keeps its own, and its own ca_file and plaintext.
        timeout: seconds without progress before SourceError.
        index_dir: where indexes and decompressed shards are kept; by default $EMLIO_INDEX_DIR, or
            $XDG_CACHE_HOME/emlio.
        ca_file: whom to trust for emlios://; by default $EMLIO_CA_FILE, or the system's list.
        plaintext: lets emlio:// go unencrypted beyond loopback, if the daemon has --plaintext
            too; by default, if $EMLIO_PLAINTEXT is 1.
    """
    return Dataset(
        source,
        token=token,
        timeout=timeout,
        index_dir=index_dir,
        ca_file=ca_file,
        plaintext=plaintext,
    )
