"""A loader's or a receiver's batches as the inputs of a user's own DALI pipeline."""

import collections
import inspect
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from nvidia.dali import Pipeline, fn, types
from nvidia.dali.pipeline import do_not_convert
from nvidia.dali.plugin.base_iterator import _DaliBaseIterator

from .._fields import Field, Image, Label
from .._layout import Shape
from .._loader import Loader, Undelivered
from .._mixup import MixUpDraws
from .._prefetch import PrefetchingLoader
from .._receiver import Receiver
from .._values import REQUIRED, Array
from ._decoder import THREAD_PREFIX

_MAX_READ_AHEAD = 1024  # batches, far more than any prefetch_queue_depth
_BATCHES_TO_START = 8  # by when DALI's threads have run, and so have named themselves


def external_source(loader: Loader | Receiver) -> Any:
    """DALI data nodes shaped like the `fields` of an emlio.Loader or an emlio.Receiver.

    Call it while defining a pipeline. One pass over `loader` is one epoch of the pipeline, which
    then raises StopIteration until its reset(). The pipeline reads ahead, but
    `loader.state_dict()` counts only what it has delivered.
    """
    if not isinstance(loader, Loader | Receiver) or isinstance(loader, PrefetchingLoader):
        raise ValueError(f"expected an emlio.Loader or an emlio.Receiver, not {loader!r:.200}")
    pipeline = Pipeline.current()
    if pipeline is None:
        raise ValueError("call external_source inside a pipeline_def, or under `with pipeline:`")
    if isinstance(loader, Loader) and loader.batch_size > pipeline.max_batch_size:
        raise ValueError(
            f"the loader's batch_size is {loader.batch_size}, "
            f"but the pipeline's is only {pipeline.max_batch_size}"
        )
    layout = loader._layout
    mixes = any(kind == MixUpDraws._kind for kind, *_ in layout.specs)
    dtypes, ranks, layouts = zip(*(_describe(field, mixes) for field in layout.fields), strict=True)
    nodes = fn.external_source(
        _Batches(loader, pipeline),
        num_outputs=len(layout.fields),
        dtype=dtypes,
        ndim=ranks,
        layout=layouts,
        no_copy=True,
    )
    return Shape.arrange(layout, tuple(nodes))


# With enable_conditionals, DALI would rewrite this function along with its caller.
do_not_convert(external_source)


def _describe(field: Field, mixes: bool) -> tuple[Any, int, str]:
    if mixes and isinstance(field, Label):
        return types.FLOAT, 1, ""
    if isinstance(field, Image) and field.dtype != "bfloat16":
        return _dali_type(field._output_dtype), 3, field.layout
    plain = not getattr(field, "many", False) and getattr(field, "default", REQUIRED) is REQUIRED
    if isinstance(field, Array) and plain:
        if field.dtype is None or not isinstance(field.shape, tuple):
            raise ValueError(f"DALI needs the dtype and shape of {field!r}; a side may be -1")
        return _dali_type(field.dtype), len(field.shape), ""
    if field._sample is None or not (plain or isinstance(field, Label)):
        raise ValueError(f"DALI has no type for {field!r}")
    return _dali_type(field._sample[0]), field._sample[1], ""


def _dali_type(dtype: Any) -> Any:
    return types.to_dali_type(np.dtype(dtype))


class _Batches:
    """A callable, since DALI would begin an iterable's next pass as soon as one ends."""

    def __init__(self, loader: Loader | Receiver, pipeline: Any) -> None:
        self._loader, self._pipeline = loader, pipeline
        self._iterator: Any = None  # DALI's, if that is what runs the pipeline
        self._fed: collections.deque[Undelivered] = collections.deque(maxlen=_MAX_READ_AHEAD)
        self._lone = isinstance(Shape.arrange(loader._layout, loader._layout.fields), Field)
        self._pass: Iterator[Any] | None = None
        self._given = 0  # batches of the pass
        self._senders_done = False

    def __repr__(self) -> str:
        return repr(self._loader)

    def __call__(self) -> list[Any]:
        if self._senders_done:
            # DALI's iterators look into the next epoch as they reset, also after the last one.
            # Only a second look gets the receiver's error.
            self._senders_done = False
            raise StopIteration
        if self._pass is None:
            self._pass = iter(self._loader)
        try:
            batch = self._take(self._pass)
        except StopIteration:
            self._end_pass()
            raise
        self._given += 1
        if self._given <= _BATCHES_TO_START:
            self._loader._energy.account.adopt_threads(THREAD_PREFIX)
        columns = [batch] if self._lone else batch.values() if isinstance(batch, Mapping) else batch
        return [_as_arrays(column) for column in columns]

    def _take(self, batches: Iterator[Any]) -> Any:
        loader = self._loader
        if isinstance(loader, Receiver):
            return next(batches)
        if not self._given:
            len(loader)  # resolves its ranks, without which it has no position
            self._iterator = _calling_iterator()
        place = Undelivered(*loader._handle.tell(), begins_pass=not self._given)
        batch = next(batches)
        self._fed.append(place)
        loader._undelivered = self._undelivered
        return batch

    def _undelivered(self) -> Undelivered | None:
        # DALI's iterators take a batch out of the pipeline as they are made.
        held = getattr(self._iterator, "_first_batch", None) is not None
        count = min(self._pipeline._batches_to_consume + held, len(self._fed))
        return self._fed[-count] if count else None

    def _end_pass(self) -> None:
        self._loader._energy.account.update()  # DALI's threads may end without notice
        self._given, self._pass = 0, None
        if isinstance(self._loader, Receiver):
            self._senders_done = self._loader.epoch >= self._loader.epochs


def _calling_iterator() -> Any:
    frame = inspect.currentframe()
    while frame is not None:
        is_dalis = frame.f_globals.get("__name__") == _DaliBaseIterator.__module__
        if is_dalis and isinstance(caller := frame.f_locals.get("self"), _DaliBaseIterator):
            return caller
        frame = frame.f_back
    return None


def _as_arrays(column: Any) -> Any:
    if isinstance(column[0], str):
        return [np.frombuffer(os.fsencode(name), np.uint8) for name in column]
    return column
