"""PyTorch's DataLoader with torchvision's own decoder and v2 transforms, reading local files."""

import functools
import sys
from typing import Any

from bench import machine, pagecache
from bench.baselines import task
from bench.data import Dataset
from bench.meter import Run, Window, measure
from bench.process import in_fresh_process


def local(dataset: Dataset, window: Window) -> Run:
    pagecache.warm(dataset)
    return in_fresh_process(_train, dataset, window)


def decoded(source: Any, size: int = task.SIZE, scale: tuple[float, float] = task.SCALE) -> Any:
    """The task's transform of an image file: its path, or its bytes."""
    import torch
    from torchvision import io

    if isinstance(source, bytes | memoryview):
        source = torch.frombuffer(bytearray(source), dtype=torch.uint8)
    return _transform(size, scale)(io.decode_image(source, io.ImageReadMode.RGB))


@functools.cache
def _transform(size: int, scale: tuple[float, float]) -> Any:
    import torch
    from torchvision.transforms import v2

    return v2.Compose(
        [
            # Resizing while the image is uint8 takes torchvision's vector kernels.
            v2.RandomResizedCrop(size, scale, task.RATIO, antialias=True),
            v2.RandomHorizontalFlip(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(task.MEAN, task.STD, inplace=True),
        ]
    )


def _train(dataset: Dataset, window: Window) -> Run:
    import torch
    from torchvision import datasets

    folder = datasets.ImageFolder(dataset.path, loader=decoded)
    workers = machine.cores()
    loader = torch.utils.data.DataLoader(
        folder,
        task.BATCH,
        # One endless epoch, so that the workers never drain and restart.
        sampler=torch.utils.data.RandomSampler(folder, num_samples=sys.maxsize),
        num_workers=workers,
        multiprocessing_context="fork",
    )
    batches = (len(images) for images, _ in loader)
    return measure(batches, dataset.sample_bytes, window, stride=workers)
