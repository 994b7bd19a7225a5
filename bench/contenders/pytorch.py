"""PyTorch's DataLoader with torchvision's own decoder and v2 transforms, reading local files."""

import sys
from typing import Any

from bench import machine, pagecache
from bench.contenders import task
from bench.data import Dataset
from bench.meter import Run, Window, measure
from bench.process import in_fresh_process


def local(dataset: Dataset, window: Window) -> Run:
    pagecache.warm(dataset)
    return in_fresh_process(_train, dataset, window)


def _train(dataset: Dataset, window: Window) -> Run:
    import torch
    from torchvision import datasets, io
    from torchvision.transforms import v2

    def decode(path: str) -> Any:
        return io.decode_image(path, io.ImageReadMode.RGB)

    transform = v2.Compose(
        [
            # Resizing while the image is uint8 takes torchvision's vector kernels.
            v2.RandomResizedCrop(task.SIZE, task.SCALE, task.RATIO, antialias=True),
            v2.RandomHorizontalFlip(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(task.MEAN, task.STD, inplace=True),
        ]
    )
    folder = datasets.ImageFolder(dataset.path, transform, loader=decode)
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
