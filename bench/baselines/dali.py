"""DALI's CPU pipeline, reading local files."""

import itertools
from typing import Any

from bench import machine, pagecache
from bench.baselines import task
from bench.data import Dataset
from bench.meter import Run, Window, measure
from bench.process import in_fresh_process


def local(dataset: Dataset, window: Window, randaugment: bool = False) -> Run:
    pagecache.warm(dataset)
    return in_fresh_process(_train, dataset, window, randaugment)


def augmented(files: Any, size: int = task.SIZE, scale: tuple[float, float] = task.SCALE) -> Any:
    """A crop and a flip, as part of a pipeline."""
    return _flipped_floats(_cropped(files, size, scale))


def _cropped(files: Any, size: int, scale: tuple[float, float]) -> Any:
    from nvidia.dali import fn

    # Decodes only the crop, which costs about a quarter less than cropping a full decode.
    images = fn.decoders.image_random_crop(
        files, device="cpu", random_area=scale, random_aspect_ratio=task.RATIO
    )
    return fn.resize(images, size=(size, size))


def _flipped_floats(images: Any) -> Any:
    from nvidia.dali import fn, types

    return fn.crop_mirror_normalize(
        images,
        dtype=types.FLOAT,
        output_layout="CHW",
        mean=[255 * value for value in task.MEAN],
        std=[255 * value for value in task.STD],
        mirror=fn.random.coin_flip(),
    )


def _randaugmented(files: Any) -> Any:
    """It erases before normalising, with the mean colour, and flips last: both cost it less."""
    from nvidia.dali import fn, math
    from nvidia.dali.auto_aug.rand_augment import rand_augment

    images = _cropped(files, task.SIZE, task.SCALE)
    images = rand_augment(images, task.OPERATIONS, task.MAGNITUDE, fill_value=0)
    if fn.random.coin_flip(probability=task.ERASING):
        side = math.sqrt(fn.random.uniform(range=(0.02, 0.33)))
        stretch = math.sqrt(math.exp(fn.random.uniform(range=(-1.2, 1.2))))
        shape = math.min(fn.stack(side * stretch, side / stretch), 1.0)
        images = fn.erase(
            images,
            anchor=(1 - shape) * fn.random.uniform(range=(0, 1), shape=[2]),
            shape=shape,
            axis_names="HW",
            normalized=True,
            fill_value=[255 * value for value in task.MEAN],
        )
    return _flipped_floats(images)


def _train(dataset: Dataset, window: Window, randaugment: bool) -> Run:
    from nvidia.dali import fn, pipeline_def

    def graph() -> Any:
        files, labels = fn.readers.file(file_root=str(dataset.path), shuffle_after_epoch=True)
        return (_randaugmented if randaugment else augmented)(files), labels

    # Branches split a batch into parts too small to keep several threads busy.
    count, threads = (machine.cores(), 1) if randaugment else (1, machine.cores())
    define = pipeline_def(graph, enable_conditionals=randaugment)
    pipelines = [
        define(batch_size=task.BATCH, num_threads=threads, device_id=None, seed=seed)
        for seed in range(count)
    ]
    for pipeline in pipelines:
        pipeline.build()
    # A batch stays in DALI's memory, sparing it the copy that its PyTorch iterator makes.
    batches = (len(pipeline.run()[0]) for pipeline in itertools.cycle(pipelines))
    return measure(batches, dataset.sample_bytes, window, stride=count)
