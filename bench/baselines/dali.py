"""DALI's CPU pipeline, reading local files."""

from collections.abc import Iterator
from typing import Any

from bench import machine, pagecache
from bench.baselines import task
from bench.data import Dataset
from bench.meter import Run, Window, measure
from bench.process import in_fresh_process


def local(dataset: Dataset, window: Window) -> Run:
    pagecache.warm(dataset)
    return in_fresh_process(_train, dataset, window)


def augmented(files: Any, size: int = task.SIZE, scale: tuple[float, float] = task.SCALE) -> Any:
    """The task's transform, as part of a pipeline."""
    from nvidia.dali import fn, types

    # Decodes only the crop, which costs about a quarter less than cropping a full decode.
    images = fn.decoders.image_random_crop(
        files, device="cpu", random_area=scale, random_aspect_ratio=task.RATIO
    )
    return fn.crop_mirror_normalize(
        fn.resize(images, size=(size, size)),
        dtype=types.FLOAT,
        output_layout="CHW",
        mean=[255 * value for value in task.MEAN],
        std=[255 * value for value in task.STD],
        mirror=fn.random.coin_flip(),
    )


def _train(dataset: Dataset, window: Window) -> Run:
    from nvidia.dali import fn, pipeline_def

    def graph() -> Any:
        files, labels = fn.readers.file(file_root=str(dataset.path), shuffle_after_epoch=True)
        return augmented(files), labels

    pipeline = pipeline_def(graph)(
        batch_size=task.BATCH, num_threads=machine.cores(), device_id=None, seed=0
    )
    pipeline.build()

    def batches() -> Iterator[int]:
        while True:
            # The batch stays in DALI's memory, sparing it the copy that its PyTorch iterator makes.
            images, _ = pipeline.run()
            yield len(images)

    return measure(batches(), dataset.sample_bytes, window)
