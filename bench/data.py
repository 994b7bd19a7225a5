"""Prepares the datasets, once, in the work folder."""

import hashlib
import math
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench import tfrecord
from tests.support.children import RunError
from tests.support.drafts import making

SHARD_BYTES = 64 << 20
FEWEST_SHARDS = 32  # one for each of fio's threads
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp"}
# An epoch should be much longer than any loader's prefetch, as a real one is, yet fit in memory.
FEWEST_IMAGES = 4000
MOST_IMAGES = 16000


@dataclass(frozen=True)
class Dataset:
    path: Path
    samples: int
    sample_bytes: float  # the mean size of an image file, or of a record's payload
    photographs: bool = False

    @property
    def bytes(self) -> float:
        return self.samples * self.sample_bytes

    def files(self) -> list[Path]:
        return sorted(path for path in self.path.rglob("*") if path.is_file())


def records(work: Path, size: int, count: int) -> Dataset:
    """TFRecord shards that hold `count` payloads of `size` bytes."""
    path = work / f"records-{size}x{count}"
    if not path.exists():
        rng = np.random.default_rng(0)
        shards = min(count, max(FEWEST_SHARDS, count * size // SHARD_BYTES))
        with making(path) as draft:
            for shard in range(shards):
                rows = tfrecord.records(size, len(range(shard, count, shards)), rng)
                rows.tofile(draft / f"{shard:05}.tfrecord")
    return Dataset(path, count, size)


def images(work: Path, folder: Path) -> Dataset:
    """A class tree, which every loader can read, of the images under any folder.

    A small collection is repeated and a large one is thinned evenly.
    """
    found = sorted(
        path
        for path in folder.resolve().rglob("*")
        if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")
    )
    if not found:
        raise RunError(f"there are no images under {folder}")
    chosen = found[:: math.ceil(len(found) / MOST_IMAGES)]
    repeats = math.ceil(FEWEST_IMAGES / len(chosen))
    stats = [image.stat() for image in chosen]
    identity = repr((chosen, repeats, [(stat.st_size, stat.st_mtime_ns) for stat in stats]))
    path = work / f"images-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
    if not path.exists():
        with making(path) as draft:
            _fill_tree(draft, chosen, repeats)
    return Dataset(
        path, len(chosen) * repeats, sum(stat.st_size for stat in stats) / len(chosen), True
    )


def _fill_tree(tree: Path, originals: list[Path], repeats: int) -> None:
    """A flat folder becomes two classes, since a single one gives no labels."""
    classes = {parent: i for i, parent in enumerate(dict.fromkeys(o.parent for o in originals))}
    for number, original in enumerate(originals):
        folder = tree / f"{classes[original.parent] if len(classes) > 1 else number % 2:05}"
        folder.mkdir(exist_ok=True)
        first, *others = (
            folder / f"{repeat}-{number:05}{original.suffix.lower()}" for repeat in range(repeats)
        )
        shutil.copyfile(original, first)
        for other in others:
            other.hardlink_to(first)
