"""Small datasets with boxes and masks, and what a loader makes of them."""

import io
import json

import numpy as np
from PIL import Image

import emlio
from tests.support.writers import picture, write_file, write_folder

HEIGHT, WIDTH = 90, 120
BOXES = [[10, 20, 40, 30], [70.5, 5.25, 45, 70]]


def png(array, mode=None):
    image = Image.fromarray(array)
    if mode == "P":
        image.putpalette(bytes(np.random.default_rng(0).integers(0, 256, 768, np.uint8)))
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def annotations():
    images = [
        {"id": n, "file_name": f"{n}.jpg", "height": HEIGHT, "width": WIDTH} for n in (42, 7, 900)
    ]
    rows = [(42, 90, BOXES[0], 0), (7, 3, BOXES[1], 1), (42, 1, BOXES[1], 0)]
    return {
        "info": {"description": 'has "images": [ in it'},
        "annotations": [
            {
                "id": i,
                "segmentation": [[1.5] * 9],
                "image_id": image,
                "category_id": category,
                "bbox": box,
                "iscrowd": crowd,
                "area": 100.5 + i,
            }
            for i, (image, category, box, crowd) in enumerate(rows)
        ],
        "images": images,
        "categories": [{"id": n, "name": str(n)} for n in (1, 3, 90)],
    }


def write_coco(root, document=None, encode=lambda text: text.encode(), **options):
    write_folder(root / "images", {f"{n}.jpg": picture(n, HEIGHT, WIDTH) for n in (42, 7, 900)})
    write_file(root / "instances.json", encode(json.dumps(document or annotations(), **options)))
    return f"{root}/images#annotations={root}/instances.json"


def objects_of(source, image=None, **options):
    image = image or emlio.Image()
    with emlio.Loader(
        source, 100, (emlio.Objects(like=image, **options), image), shuffle=False
    ) as loader:
        return next(iter(loader))[0]


def plain(objects):
    return [{key: np.asarray(value).tolist() for key, value in o.items()} for o in objects]
