"""FFCV, from a file of its own that holds either the same JPEGs or their decoded pixels."""

import importlib.util
import itertools
from pathlib import Path
from typing import Any

import numpy as np

from bench import machine, pagecache
from bench.baselines import streaming, task
from bench.data import Dataset
from bench.meter import Run, Window, measure
from bench.process import in_fresh_process

# It has to be compiled against OpenCV, so it takes part only where somebody has done that.
INSTALLED = importlib.util.find_spec("ffcv") is not None


def local(images: Dataset, window: Window, raw: bool = False) -> Run:
    folder = streaming.copy_of(
        images, *(("ffcv-raw", _write_raw) if raw else ("ffcv", _write_jpeg))
    )
    pagecache.warm(Dataset(folder, 0, 0))
    return in_fresh_process(_train, folder / "all.beton", images.sample_bytes, window)


def _write_raw(images: Dataset, out: Path) -> None:
    from ffcv.fields import IntField, RGBImageField
    from ffcv.writer import DatasetWriter
    from torchvision.datasets import ImageFolder

    fields = {"image": RGBImageField("raw"), "label": IntField()}
    writer = DatasetWriter(str(out / "all.beton"), fields, page_size=1 << 26, num_workers=1)
    writer.from_indexed_dataset(ImageFolder(images.path))


def _write_jpeg(images: Dataset, out: Path) -> None:
    """Left to itself it would compress each image again, and so change the work."""
    from ffcv.fields import IntField, RGBImageField, rgb_image
    from ffcv.writer import DatasetWriter
    from PIL import Image

    def keep(_: object, destination: Any, path: Path, malloc: Any) -> None:
        with Image.open(path) as image:
            destination["width"], destination["height"] = image.size
        destination["mode"] = rgb_image.IMAGE_MODES["jpg"]
        destination["data_ptr"], storage = malloc(path.stat().st_size)
        storage[:] = np.fromfile(path, np.uint8)

    RGBImageField.encode = keep
    fields = {"image": RGBImageField(), "label": IntField()}
    writer = DatasetWriter(str(out / "all.beton"), fields, page_size=1 << 26, num_workers=1)
    writer.from_indexed_dataset([(path, int(path.parent.name)) for path in images.files()])


def _train(path: Path, sample_bytes: float, window: Window) -> Run:
    from ffcv import transforms
    from ffcv.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder
    from ffcv.loader import Loader, OrderOption

    image = [
        RandomResizedCropRGBImageDecoder((task.SIZE, task.SIZE), task.SCALE, task.RATIO),
        transforms.RandomHorizontalFlip(),
        transforms.NormalizeImage(255 * np.array(task.MEAN), 255 * np.array(task.STD), np.float32),
        transforms.ToTensor(),
        transforms.ToTorchImage(),
    ]
    pipelines = {"image": image, "label": [IntDecoder(), transforms.ToTensor()]}
    loader = Loader(
        str(path), task.BATCH, machine.cores(), order=OrderOption.RANDOM, pipelines=pipelines
    )
    sizes = (len(labels) for _ in itertools.count() for _, labels in loader)
    return measure(sizes, sample_bytes, window)
