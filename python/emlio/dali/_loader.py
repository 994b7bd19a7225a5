"""The loader whose images DALI decodes, crops, resizes and normalises."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from .._dataset import Source
from .._fields import Image
from .._layout import Fields, Shape
from .._prefetch import Columns, PrefetchingLoader
from . import _graph
from ._decoder import THREAD_PREFIX, Decoder, Job
from ._fields import without_decoding

_MAX_DEFAULT_GPU_THREADS = 8  # each takes 16 MiB of the GPU's memory, and as much pinned memory


class Loader(PrefetchingLoader[Job]):
    """Yields batches of PyTorch tensors shaped like `fields`: one epoch for each `for` loop.

    Arguments, order, crops, flips, epochs and state are those of emlio.Loader. A batch stays valid
    and untouched for as long as anything refers to it.

    Args:
        device: where images are decoded and tensors are delivered: "cpu", "cuda" or one such as
            "cuda:1". By default the GPU that is current at the first batch, or the CPU if there is
            no GPU.
    """

    _name = "emlio.dali.Loader"
    _depth = 2

    def __init__(
        self, source: Source, batch_size: int, fields: Fields, *, device: Any = None, **options: Any
    ) -> None:
        from ._tensors import Tensors

        if options.get("batch_augment") is not None:
            raise ValueError(
                "emlio.dali.Loader cannot apply batch_augment, because DALI makes its pixels: use "
                "emlio.torch.Loader, or emlio.dali.external_source"
            )
        self._tensors = Tensors(device)
        self._shape = Shape(fields)
        flat = self._shape.fields
        images = {i: field for i, field in enumerate(flat) if isinstance(field, Image)}
        for image in images.values():
            _graph.check(image)
        self._images = {i: image for i, image in images.items() if image.like is None}
        self._decoder: Decoder | None = None
        self._has_threads = options.get("threads") is not None
        super().__init__(source, batch_size, without_decoding(flat), **options)

    def close(self) -> None:
        super().close()
        if os.getpid() == self._pid:
            self._energy.account.update()  # the CPU time of DALI's threads goes with them
            self._decoder = None

    def _start(self, columns: Columns) -> Job:
        job = Job(columns)
        if self._images:
            with self._decoding() as decoder:
                decoder.start(job)
        return job

    def _finish(self, work: Job) -> Any:
        decoded = {}
        if self._images:
            with self._decoding() as decoder:
                decoded = dict(zip(self._images, decoder.finish(work), strict=True))
            if not decoder.counted:  # by now its threads have named themselves
                self._energy.account.adopt_threads(THREAD_PREFIX)
                decoder.counted = True
        columns = (
            self._tensors.of_images(decoded[i], dense=self._images[i].size is not None)
            if i in decoded
            else self._tensors.of_column(work.columns[i])
            for i in range(len(self._shape.fields))
        )
        return self._shape.arrange(tuple(columns))

    @contextlib.contextmanager
    def _decoding(self) -> Iterator[Decoder]:
        """After any exception, Ctrl-C included, it is unknown what the pipeline holds."""
        decoder = self._decoder
        if decoder is None:
            threads, gpu = self.stats()["threads"], self._tensors.choose_gpu()
            if gpu is not None and not self._has_threads:
                threads = min(threads, _MAX_DEFAULT_GPU_THREADS)
            decoder = self._decoder = Decoder(self._images, self._batch_size, threads, gpu)
        try:
            yield decoder
        except BaseException:
            self._decoder = None
            raise
