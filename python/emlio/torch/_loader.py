"""The PyTorch loader: joins the columns, the user's code and the device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .. import _options
from .._dataset import Source
from .._events import Reporter
from .._fields import Image
from .._layout import Fields, Shape
from .._mixup import MixUpCutMix
from .._prefetch import Columns, PrefetchingLoader
from .._ranks import Ranks, group_ranks
from .._show import Preview
from ._columns import Column, ImageColumn, can_be_channels_last, finish_columns, plan_corrections
from ._device import Sent, open_device
from ._mixup import Mixer
from ._pool import Job, Pool, run_here, succeeded
from ._transform import Transformer

_MAX_DEFAULT_WORKERS = 16  # each costs the memory of a few batches


@dataclass(eq=False)
class _Work:
    columns: Columns
    job: Job | None = None
    sent: Sent | None = None


class Loader(PrefetchingLoader[_Work]):
    """emlio.Loader with tensors. It takes all of that loader's arguments, and these.

    Args:
        device: where batches are delivered. "cuda" is the device that is current at the first
            batch; images then cross the bus as uint8, a batch ahead, and are normalised there.
        memory_format: torch.channels_last gives [B, C, H, W] images with those strides.
        group: the data-parallel process group, which then gives rank and world_size.
        transform: takes one sample shaped like `fields`, with images as Pillow images. Its random
            draws depend only on seed, epoch and sample.
        collate: makes a batch from a list of samples; by default torch's default_collate.
        workers: processes that run `transform` and `collate`, by default as many as `threads`,
            up to 16. 0 runs them in this process.
    """

    _name = "emlio.torch.Loader"

    def __init__(
        self,
        source: Source,
        batch_size: int,
        fields: Fields,
        *,
        device: "torch.device | str | int | None" = None,
        memory_format: "torch.memory_format | None" = None,
        group: "torch.distributed.ProcessGroup | None" = None,
        transform: Callable[[Any], Any] | None = None,
        workers: int | None = None,
        collate: Callable[[list[Any]], Any] | None = None,
        **options: Any,
    ) -> None:
        if memory_format not in (None, torch.contiguous_format, torch.channels_last):
            raise ValueError(
                "memory_format must be torch.channels_last or torch.contiguous_format, not "
                f"{memory_format!r}"
            )
        if group is not None and (options.get("rank"), options.get("world_size")) != (None, None):
            raise ValueError("give group, or rank and world_size, but not both")
        if workers is not None:
            workers = _options.whole_number("workers", workers, 0)
        channels_last = memory_format == torch.channels_last

        self._group_ranks = None if group is None else group_ranks(group)
        self._shape = Shape(fields)
        self._device = open_device(device)
        self._transformer: Transformer | None = None
        self._pool: Pool | None = None
        self._workers = workers
        self._with_workers: list[_Work] = []
        if transform is None and collate is None:
            self._columns = self._plan_columns(channels_last, options.get("batch_augment"))
            fetched = tuple(column.fetched for column in self._columns)
            self._depth = int(self._device.overlaps)
        else:
            # The library would mix before the transform, whose crops would falsify the labels.
            mixer = None
            if transform is not None and isinstance(options.get("batch_augment"), MixUpCutMix):
                mixer = Mixer(self._shape, options.pop("batch_augment"))
            self._transformer = Transformer(
                self._shape, transform, collate, mixer, channels_last=channels_last
            )
            fetched = self._transformer.fetched
        super().__init__(source, batch_size, fetched, **options)
        if self._transformer is not None and workers != 0:
            timeout, account = float(self._timeout), self._energy.account
            self._pool = Pool(self._transformer, timeout, self._device.stage, account)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
        super().close()

    def _plan_columns(self, channels_last: bool, batch_augment: object) -> list[Column]:
        fields = self._shape.fields
        if channels_last and not any(map(can_be_channels_last, fields)):
            raise ValueError("torch.channels_last needs an Image with a size and layout='CHW'")
        as_levels = self._device.overlaps and batch_augment is None  # which mixes floats
        columns = [
            ImageColumn(field, fields, channels_last=channels_last, as_levels=as_levels)
            if isinstance(field, Image)
            else Column(field, fields)
            for field in fields
        ]
        return [*columns, *plan_corrections(columns)]

    def _find_ranks(self) -> Ranks:
        return self._group_ranks or super()._find_ranks()

    def _prepare_pass(self) -> None:
        super()._prepare_pass()
        if self._pool is not None and not self._pool.size:  # `threads` depends on the ranks
            workers = self._workers or min(self.stats()["threads"], _MAX_DEFAULT_WORKERS)
            self._pool.size = workers
            self._depth = workers + (workers + 1) // 2  # so that none idles behind a slow batch

    def _preview(self) -> Preview:
        """Nothing is known about the shape or the scale of what the user's code returns."""
        if self._transformer is None:
            return super()._preview()
        with self._locked(), Reporter(self._poll_peers) as report:
            if self._running is None:
                self._prepare_pass()
            return self._transformer.preview(self._fetch_due(report).columns)

    def _start(self, columns: Columns) -> _Work:
        self._device.choose()
        work = _Work(columns)
        if self._pool is not None:
            work.job = self._pool.submit(columns)
            self._with_workers.append(work)
        elif self._transformer is None:
            pairs = zip(self._columns, columns, strict=True)
            work.sent = self._send([column.tensors(values) for column, values in pairs])
        return work

    def _finish(self, work: _Work) -> Any:
        if self._pool is not None and work.job is not None:
            # Batches that the library completes during the wait go to idle workers at once.
            batch = self._pool.wait(work.job, lambda: self._start_ahead(Reporter()))
            work.sent = work.sent or self._send(batch)
            self._discard(work)
            self._send_next()
        elif self._transformer is not None:
            work.sent = self._send(run_here(self._transformer, work.columns))
        assert work.sent is not None
        return self._device.receive(work.sent)

    def _discard(self, work: _Work) -> None:
        if work.job is not None:
            work.job.cancel()
            self._with_workers = [other for other in self._with_workers if other is not work]

    def _send_next(self) -> None:
        for work in self._with_workers[: int(self._device.overlaps)]:
            if work.sent is None and work.job is not None and succeeded(work.job):
                work.sent = self._send(work.job.result())

    def _send(self, batch: Any) -> Sent:
        # A batch that is made ahead, during an evaluation, may be delivered for training.
        with torch.inference_mode(False):
            return self._device.send(batch, self._complete)

    def _complete(self, batch: Any) -> Any:
        if self._transformer is not None:
            return batch
        return self._shape.arrange(finish_columns(self._columns, batch))
