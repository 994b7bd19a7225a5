"""JPEGs in every coding that crops are spliced from, as small datasets."""

import io

import numpy as np
from PIL import Image as Pillow

from emlio import Crop, Image, Key, Label, Size
from tests.support.writers import picture, write_folder, write_tar, write_tfrecord

RANDOM = Image(size=32, crop="random", flip=True)
FIELDS = (RANDOM, Crop(RANDOM), Size(RANDOM), Label(), Key())
CODINGS = [
    {"subsampling": 0},
    {"subsampling": 1, "optimize": True},
    {"subsampling": 2},
    {"restart_marker_rows": 1},
    {"restart_marker_blocks": 3, "optimize": True},
    {"mode": "L"},
    {"mode": "CMYK"},
    {"keep_rgb": True},
]


def photograph(seed, mode="RGB", **options):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(120, 260, 2).tolist()
    smooth = np.asarray(Pillow.open(io.BytesIO(picture(seed, height, width))))
    grainy = np.clip(smooth + rng.normal(0, 14, smooth.shape), 0, 255).astype(np.uint8)
    Pillow.fromarray(grainy).convert(mode).save(file := io.BytesIO(), "JPEG", quality=90, **options)
    return file.getvalue()


IMAGES = [photograph(seed, **coding) for seed, coding in enumerate(CODINGS * 2)]


def write(root, kind="tfrecord", images=IMAGES):
    """In two shards or classes."""
    for half in 0, 1:
        own = list(enumerate(images))[half::2]
        if kind == "tfrecord":
            write_tfrecord(
                root / f"{half}.tfrecord",
                ({"id": "x", "image/encoded": x, "label": i} for i, x in own),
            )
        elif kind == "tar":
            pairs = (
                pair
                for i, x in own
                for pair in [(f"{i}.cls", b"%d" % i), (f"{i}.jpg", x), (f"{i}.id", b"x")]
            )
            write_tar(root / f"{half}.tar", list(pairs))
        else:
            write_folder(root, {f"{half}/{i:02}.jpg": x for i, x in own})
    return root
