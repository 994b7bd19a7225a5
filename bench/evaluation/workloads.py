"""The samples, each as a class tree and in the shards that the loaders read."""

import functools
import random
from dataclasses import dataclass
from pathlib import Path

from bench.baselines import streaming, task
from bench.data import Dataset
from bench.model import Settings
from tests.support.drafts import making

SIZES = ("0.1 MB", "0.2 MB", "2 MB")
FASHION = "fashion"


@dataclass(frozen=True)
class Workload:
    tree: Dataset
    tfrecords: Path
    tars: Path
    size: int | None  # of a decoded image; None if samples are only read
    scale: tuple[float, float] = task.SCALE


@functools.cache
def workload(name: str, settings: Settings) -> Workload:
    if name == "0.1 MB":
        tree = settings.images
    else:
        path = settings.work / f"evaluation-{name.replace(' ', '')}"
        if not path.exists():
            with making(path) as draft:
                {"0.2 MB": _enlarge, "2 MB": _synthesise, FASHION: _fashion}[name](draft, settings)
        sizes = [file.stat().st_size for file in path.glob("*/*")]
        tree = Dataset(path, len(sizes), sum(sizes) / len(sizes), name != "2 MB")
    tfrecords = streaming.copy_of(tree, "emlio", streaming.write_tfrecord)
    tars = streaming.copy_of(tree, "webdataset", streaming.write_webdataset)
    if name == FASHION:
        return Workload(tree, tfrecords, tars, 28, (0.8, 1.0))
    return Workload(tree, tfrecords, tars, task.SIZE if tree.photographs else None)


def _repeat(first: Path, times: int) -> None:
    for copy in range(1, times):
        first.with_name(f"{copy}-{first.name}").hardlink_to(first)


def _enlarge(root: Path, settings: Settings) -> None:
    """The photographs at COCO's 640 pixels, and at the quality that makes them 0.2 MB."""
    from PIL import Image

    (root / "0").mkdir()
    for number, original in enumerate(settings.images.files()[:500]):
        with Image.open(original) as image:
            sides = [max(1, round(side * 640 / max(image.size))) for side in image.size]
            path = root / "0" / f"{number}.jpg"
            image.convert("RGB").resize(sides).save(path, quality=98, subsampling=0)
        _repeat(path, 6)


def _synthesise(root: Path, settings: Settings) -> None:
    (root / "0").mkdir()
    for number in range(100):
        path = root / "0" / f"{number}.jpg"
        path.write_bytes(random.Random(number).randbytes(2_000_000))
        _repeat(path, 6)


def _fashion(root: Path, settings: Settings) -> None:
    from PIL import Image

    from tests.support import fashion

    for number, (pixels, label) in enumerate(zip(*fashion.read("train", 20_000), strict=True)):
        (root / str(label)).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(root / str(label) / f"{number}.jpg", quality=95)
