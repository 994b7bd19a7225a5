"""Writes Fashion-MNIST to FOLDER/train and FOLDER/test as tar shards, one for each class."""

import argparse
import gzip
import io
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support.drafts import making

ORIGIN = Path("/usr/share/datasets/fashion-mnist")  # of Debian's dataset-fashion-mnist
SAMPLES = 60000
MEAN, STD = 0.286, 0.353


def read(split: str, count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The first `count` images [N, 28, 28] and labels of "train" or "test", sorted by class."""

    def content(kind: str, header: int, size: int) -> np.ndarray:
        with gzip.open(ORIGIN / f"{'t10k' if split == 'test' else split}-{kind}-ubyte.gz") as file:
            file.seek(header)
            return np.frombuffer(file.read(count * size if count else -1), np.uint8)

    labels = content("labels-idx1", 8, 1).astype(np.int64)
    order = labels.argsort(kind="stable")
    return content("images-idx3", 16, 28 * 28).reshape(-1, 28, 28)[order], labels[order]


def shards(path: Path, split: str, count: int | None = None) -> Path:
    """Makes the folder `path` unless it exists. Sample i is the i-th that `read` gives."""
    if not path.exists():
        images, labels = read(split, count)
        with making(path) as draft:
            for label in np.unique(labels):
                with tarfile.open(draft / f"{label}.tar", "w") as tar:
                    for number in np.flatnonzero(labels == label):
                        png = io.BytesIO()
                        Image.fromarray(images[number]).save(png, "PNG")
                        _add(tar, f"{number:05}.png", png.getvalue())
                        _add(tar, f"{number:05}.cls", b"%d" % label)
    return path


def _add(tar: tarfile.TarFile, name: str, content: bytes) -> None:
    header = tarfile.TarInfo(name)
    header.size = len(content)
    tar.addfile(header, io.BytesIO(content))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    folder = parser.parse_args().folder
    for split in ("train", "test"):
        shards(folder / split, split)
