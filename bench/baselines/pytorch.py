"""PyTorch's DataLoader with torchvision's own decoder and v2 transforms, reading local files."""

import functools
import sys
from typing import Any

from bench import machine, pagecache
from bench.baselines import task
from bench.data import Dataset
from bench.meter import Run, Window, measure
from bench.process import in_fresh_process


def local(dataset: Dataset, window: Window, recipe: task.Recipe = task.CROP_FLIP) -> Run:
    pagecache.warm(dataset)
    return in_fresh_process(_train, dataset, window, recipe)


def decoded(source: Any, size: int = task.SIZE, scale: tuple[float, float] = task.SCALE) -> Any:
    """A crop and a flip of an image file: its path, or its bytes."""
    return _crop_and_flip(size, scale)(_decode(source))


def _decode(source: Any) -> Any:
    import torch
    from torchvision import io

    if isinstance(source, bytes | memoryview):
        source = torch.frombuffer(bytearray(source), dtype=torch.uint8)
    return io.decode_image(source, io.ImageReadMode.RGB)


@functools.cache
def _crop_and_flip(size: int, scale: tuple[float, float]) -> Any:
    return _transform(task.View(size, scale))


def _transform(view: task.View) -> Any:
    import torch
    from torchvision.transforms import InterpolationMode, v2

    def build(operation: task.Operation) -> Any:
        if name := operation.arguments.get("interpolation"):
            return operation.build(v2, interpolation=InterpolationMode(name))
        return operation.build(v2)

    return v2.Compose(
        [
            # Resizing while the image is uint8 takes torchvision's vector kernels.
            v2.RandomResizedCrop(
                view.size, view.scale, task.RATIO, InterpolationMode(view.interpolation)
            ),
            v2.RandomHorizontalFlip(),
            *map(build, view.operations),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(task.MEAN, task.STD, inplace=True),
            *([view.erasing.build(v2, inplace=True)] if view.erasing else []),
        ]
    )


def _train(dataset: Dataset, window: Window, recipe: task.Recipe) -> Run:
    import torch
    from torchvision import datasets

    transforms = list(map(_transform, recipe.views))
    folder = datasets.ImageFolder(
        dataset.path, lambda image: [transform(image) for transform in transforms], loader=_decode
    )
    workers = machine.cores()
    loader = torch.utils.data.DataLoader(
        folder,
        recipe.batch_size,
        # One endless epoch, so that the workers never drain and restart.
        sampler=torch.utils.data.RandomSampler(folder, num_samples=sys.maxsize),
        num_workers=workers,
        multiprocessing_context="fork",
    )
    batches = (len(labels) for _, labels in loader)
    return measure(batches, dataset.sample_bytes, window, stride=workers)
