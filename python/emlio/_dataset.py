"""A source that has been opened and indexed."""

import operator
import os
from collections.abc import Iterator, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
import numpy.typing as npt

from . import _native, _options
from ._events import Reporter
from ._fields import Label
from ._layout import Fields, Layout

Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Source: TypeAlias = "Path | Dataset | Sequence[Source]"

_LABELS_PER_BATCH = 1024


class _NoSuchSample(IndexError, ValueError):
    """A wrong argument, as EMLIO raises them, that is also what a sequence would raise."""


class Dataset:
    """What `emlio.open` gives. It may be shared by threads and by loaders.

    Attributes, which like len() stay readable after close():
        format: "tfrecord", "tar" or "folder"; "mixed" for a list of several.
        fields: the names that samples are stored under.
        classes: a folder tree's class names, in the order of their labels.
    """

    def __init__(
        self,
        source: Source,
        *,
        token: str | None = None,
        timeout: float = 60,
        index_dir: Path | None = None,
        _partial: bool = False,
    ) -> None:
        self._sources: list[bytes] = []
        self._token, self._timeout, self._index_dir = token, timeout, index_dir
        for part in _parts(source):
            self._add(part)
        if not self._sources:
            raise ValueError("the list of sources is empty")
        self._open(partial=_partial)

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
        options += _options.encode_given(token=self._token, index_dir=self._index_dir, state=state)
        with Reporter() as report:
            self._handle = _native.Dataset(tuple(self._sources), options, report, on_behalf)
        self.format, self._samples, self.fields, self.classes, absent = self._handle.describe()
        self._whole = not (partial and absent)

    def _add(self, part: "Path | Dataset") -> None:
        if isinstance(part, Dataset):
            self._sources += part._sources
            self._token = self._token or part._token
            self._index_dir = self._index_dir or part._index_dir
        else:
            self._sources.append(os.fsencode(part))

    def __len__(self) -> int:
        return self._samples

    def __repr__(self) -> str:
        first, more = os.fsdecode(self._sources[0]), len(self._sources) - 1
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
        return layout.arrange(tuple(column[0] for column in columns))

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
        """Frees files, connections and threads. Loaders made from the dataset keep working."""
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _parts(source: object) -> Iterator[Path | Dataset]:
    if isinstance(source, str | bytes | os.PathLike | Dataset):
        yield source
    elif isinstance(source, Sequence):
        for item in source:
            yield from _parts(item)
    else:
        kind = type(source).__name__
        raise ValueError(f"a source is a path, a URL, a Dataset or a list of those, not {kind}")


def open(
    source: Source,
    *,
    token: str | None = None,
    timeout: float = 60,
    index_dir: Path | None = None,
) -> Dataset:
    """Opens a path, a pattern, an emlio:// URL, or a list of those joined in order.

    Args:
        token: for a daemon that asks for one; by default $EMLIO_TOKEN.
        timeout: seconds without progress before SourceError.
        index_dir: where the indexes of local paths are kept; by default $EMLIO_INDEX_DIR, or
            $XDG_CACHE_HOME/emlio.
    """
    return Dataset(source, token=token, timeout=timeout, index_dir=index_dir)
