"""Datasets in each format that stores no checksums, and ways to change them behind their mtimes."""

import json
import os
import random
import shutil
from pathlib import Path
from typing import NamedTuple

import emlio
from tests.support.writers import write_file, write_folder, write_tar

FORMATS = ("tar", "classes", "files", "coco", "masks", "tokens")
SAMPLES, SHARDS = 48, 3
# Bytes in a sample. With the second, a dataset is too large to be read whole at the start.
SMALL, LARGE = 8192, 180_224
MTIME = 1e9


class Data(NamedTuple):
    format: str
    root: Path
    size: int
    seed: int

    @property
    def source(self):
        settings = {
            "coco": f"#annotations={self.root}/instances.json",
            "masks": f"#masks={self.root}/masks",
            "tokens": f"#dtype=uint8&length={self.size}",
        }
        return f"{self.root}/data{settings.get(self.format, '')}"

    @property
    def field(self):
        fields = {"masks": emlio.Bytes("mask"), "tokens": emlio.Tokens()}
        return fields.get(self.format, emlio.Bytes())

    def content(self, sample):
        at_an_end = sample % (SAMPLES // SHARDS) in (0, SAMPLES // SHARDS - 1)
        seed = 0 if at_an_end and self.format == "tokens" else self.seed
        return random.Random(f"{seed} {sample}").randbytes(self.size)

    @property
    def contents(self):
        return [self.content(sample) for sample in range(SAMPLES)]

    def file_of(self, sample):
        shard = sample * SHARDS // SAMPLES
        names = {
            "tar": f"data/{shard}.tar",
            "tokens": f"data/{shard}.bin",
            "classes": f"data/c{shard}/{sample:02}.jpg",
            "masks": f"masks/{sample:02}.png",
        }
        return self.root / names.get(self.format, f"data/{sample:02}.jpg")

    def loader(self, source=None, **options):
        """It fetches each batch only when that is asked for."""
        options = {"shuffle": False, "prefetch_bytes": 0} | options
        return emlio.Loader(source or self.source, 4, self.field, **options)

    def read(self, source=None, **options):
        with self.loader(source, **options) as loader:
            return rest_of(loader)

    def copy(self, root):
        """With other mtimes."""
        shutil.copytree(self.root, root, copy_function=shutil.copy)
        return self._replace(root=root)

    def rot(self, sample):
        """Flips a bit that no sample of the content sees."""
        path = self.file_of(sample)
        flip(path, path.read_bytes().index(self.content(sample)) + 5)
        return path


def rest_of(batches):
    return [sample.astype("uint8").tobytes() for batch in batches for sample in batch]


def flip(path, offset, bit=1):
    before = path.stat()
    with path.open("r+b") as file:
        (byte,) = os.pread(file.fileno(), 1, offset)
        os.pwrite(file.fileno(), bytes([byte ^ bit]), offset)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def write_data(root, format, size=SMALL, seed=0):
    """Every seed gives the same names, sizes, mtimes and fingerprint."""
    data = Data(format, root, size, seed)
    files = {}
    for sample in range(SAMPLES):
        files.setdefault(data.file_of(sample), []).append(sample)
    for path, samples in files.items():
        if format == "tar":
            members = [(f"{i:02}.jpg", data.content(i)) for i in samples]
            write_tar(path, sorted(members + [(f"{i:02}.cls", b"4") for i in samples]))
        else:
            write_file(path, b"".join(map(data.content, samples)))
    if format == "masks":
        write_folder(root / "data", {f"{i:02}.jpg": b"image" for i in range(SAMPLES)})
    if format == "coco":
        images = [{"id": i, "file_name": f"{i:02}.jpg"} for i in range(SAMPLES)]
        (root / "instances.json").write_text(json.dumps({"images": images, "annotations": []}))
    for path in root.rglob("*"):
        os.utime(path, (MTIME, MTIME))
    return data
