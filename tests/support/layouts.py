"""One tiny dataset for each way in which samples are stored and sent."""

import gzip
import io
import json
import random
from pathlib import Path
from typing import NamedTuple

from PIL import Image

import emlio
from tests.support.corpus import FIELDS, RECORD_FIELDS, SAMPLES, content, write_corpus
from tests.support.writers import picture, write_file, write_folder, write_tfrecord

CROP = emlio.Image(size=16, crop="random", flip=True)
SHARDS = 3


class Layout(NamedTuple):
    """SAMPLES samples, in the files under `root`/data."""

    name: str
    root: Path
    fields: tuple  # the first is Index()
    settings: str = ""

    @property
    def folder(self):
        return self.root / "data"

    @property
    def source(self):
        return f"{self.folder}{self.settings.format(root=self.root)}"

    @property
    def files(self):
        return sorted(path for path in self.folder.rglob("*") if path.is_file())


def by_shard():
    each = SAMPLES // SHARDS
    return [(shard, range(shard * each, (shard + 1) * each)) for shard in range(SHARDS)]


def write_compressed(folder):
    for path in list(write_corpus(folder, "small").iterdir()):
        path.write_bytes(gzip.compress(path.read_bytes(), mtime=0))


def write_files(folder):
    for i in range(SAMPLES):
        write_folder(folder, {f"{i:03}.jpg": content("small", i), f"{i:03}.txt": b"no. %d" % i})


def write_coco(folder):
    images, boxes = [], []
    for i in range(SAMPLES):
        write_file(folder / f"{i:03}.jpg", picture(i, 24, 32))
        mask = io.BytesIO()
        Image.frombytes("L", (32, 24), random.Random(i).randbytes(32 * 24)).save(mask, "PNG")
        write_file(folder.with_name("masks") / f"{i:03}.png", mask.getvalue())
        images.append({"id": i, "file_name": f"{i:03}.jpg", "height": 24, "width": 32})
        boxes += [{"image_id": i, "category_id": i, "bbox": [j, 2, 20, 20]} for j in range(i % 4)]
    document = {"images": images, "annotations": boxes}
    folder.with_name("instances.json").write_text(json.dumps(document))


def write_lines(folder):
    for shard, numbers in by_shard():
        rows = (
            {"text": "é\n" + content("small", i).hex()[:300], "ids": [i, i + 1]} for i in numbers
        )
        write_file(folder / f"{shard:03}.jsonl", "\n".join(map(json.dumps, rows)).encode())


def write_tokens(folder):
    for shard, numbers in by_shard():
        write_file(folder / f"{shard:03}.bin", random.Random(shard).randbytes(512 * len(numbers)))


def write_photographs(folder):
    for shard, numbers in by_shard():
        records = ({"image": picture(i, 96, 128, quality=95), "label": i} for i in numbers)
        write_tfrecord(folder / f"{shard:03}.tfrecord", records)


def write_encodings(folder):
    formats = [("PNG", {}), ("WEBP", {}), ("TIFF", {}), ("BMP", {}), ("PPM", {})]
    formats += [("JPEG", {"progressive": True})]
    for i in range(SAMPLES):
        format, options = formats[i % len(formats)]
        name = f"{i % SHARDS}/{i:03}.{format.lower()}"
        write_file(folder / name, picture(i, 24, 32, format, **options))


def corpus_of(kind):
    return lambda folder: write_corpus(folder, kind)


INDEX, KEY = emlio.Index(), emlio.Key()
RECIPES = {
    "small": (corpus_of("small"), FIELDS),
    "medium": (corpus_of("medium"), RECORD_FIELDS),
    "large": (corpus_of("large"), RECORD_FIELDS),
    "gzip": (write_compressed, FIELDS),
    "tar": (corpus_of("tar"), FIELDS),
    "classes": (corpus_of("folder"), FIELDS),
    "files": (write_files, (INDEX, emlio.Bytes("jpg"), emlio.Text("txt"), KEY)),
    "coco": (
        write_coco,
        (INDEX, CROP, emlio.Objects(like=CROP), emlio.Mask(like=CROP), KEY),
        "#annotations={root}/instances.json&masks={root}/masks",
    ),
    "jsonl": (write_lines, (INDEX, emlio.Text("text"), emlio.Array("ids"), emlio.Json(), KEY)),
    "tokens": (write_tokens, (INDEX, emlio.Tokens(), KEY), "#dtype=uint16&length=256"),
    "crops": (write_photographs, (INDEX, CROP, emlio.Crop(CROP), emlio.Label())),
    "encodings": (write_encodings, (INDEX, CROP, emlio.Label())),
}


def write_layout(root, name):
    write, *rest = RECIPES[name]
    layout = Layout(name, root / name, *rest)
    write(layout.folder)
    return layout
