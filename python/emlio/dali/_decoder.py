"""A DALI pipeline that is fed by hand, a batch at a time, so that it knows nothing of epochs."""

import collections
import ctypes
import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nvidia.dali import Pipeline, fn, types

from .._fields import Image
from . import _graph

THREAD_PREFIX = "[DALI]"  # of their names

_pipelines: weakref.WeakSet[Any] = weakref.WeakSet()


def _abandon_pipelines() -> None:
    """In a forked child, freeing a pipeline would wait for ever for its parent's threads."""
    for pipeline in _pipelines:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(pipeline._pipe))
        pipeline._pipe = None


os.register_at_fork(after_in_child=_abandon_pipelines)


@dataclass
class Job:
    """A fetched batch, and what DALI has made of it."""

    columns: Sequence[Any]
    images: Sequence[Any] | None = None  # a TensorList for each Image field


class Decoder:
    """After an exception from any method, it is unknown what DALI holds: make another."""

    def __init__(
        self, images: Mapping[int, Image], batch_size: int, threads: int, gpu: int | None
    ) -> None:
        """`images` are by their place among the columns, which end with their geometries."""
        self._running: collections.deque[Job] = collections.deque()
        self._inputs: dict[str, int] = {}
        self.counted = False  # its threads are in the loader's account
        # With any other depth the first schedule_run() wants that many batches at once.
        self._pipeline = Pipeline(
            batch_size, threads, gpu, prefetch_queue_depth=1, exec_dynamic=True
        )
        with self._pipeline:
            outputs = []
            for i, (place, image) in enumerate(images.items()):
                file = self._add_input(place, types.UINT8)
                geometry = self._add_input(i - len(images), types.FLOAT)
                outputs.append(_graph.render(image, file, geometry, gpu is not None))
            self._pipeline.set_outputs(*outputs)
        _pipelines.add(self._pipeline)
        self._pipeline.build()

    def start(self, job: Job) -> None:
        self._running.append(job)
        for name, place in self._inputs.items():
            self._pipeline.feed_input(name, job.columns[place])
        self._pipeline.schedule_run()

    def finish(self, job: Job) -> Sequence[Any]:
        """DALI cannot cancel, so this also waits for earlier jobs that are no longer wanted."""
        while job.images is None:
            self._running[0].images = self._pipeline.outputs()
            self._running.popleft()
        return job.images

    def _add_input(self, place: int, dtype: Any) -> Any:
        name = f"input{len(self._inputs)}"
        self._inputs[name] = place
        return fn.external_source(name=name, dtype=dtype, ndim=1, no_copy=True)
