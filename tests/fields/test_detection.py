"""Boxes and masks, against pycocotools and Pillow, and against the pixels that they describe."""

import contextlib
import gzip
import io
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

import emlio
from tests.support.detections import (
    BOXES,
    HEIGHT,
    WIDTH,
    annotations,
    objects_of,
    plain,
    png,
    write_coco,
)
from tests.support.writers import picture, write_file, write_folder, write_tar, write_tfrecord

VIEWS = [
    {},
    {"size": 64},
    {"size": (40, 80), "crop": None, "flip": True},
    {"size": 64, "resize": 100},
    {"size": 128, "resize": 60, "flip": True},
    {"size": 48, "crop": "random", "flip": True, "layout": "HWC"},
    {"resize": 45, "max_size": 50, "flip": True},
]


def test_coco_as_pycocotools_reads_it(tmp_path, route):
    found = objects_of(route(write_coco(tmp_path)))
    with contextlib.redirect_stdout(None):
        coco = COCO(tmp_path / "instances.json")
    assert [o["image_id"] for o in found] == sorted(coco.imgs)
    for o in found:
        rows = coco.loadAnns(coco.getAnnIds(o["image_id"]))
        boxes = np.array([row["bbox"] for row in rows], np.float32).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        np.testing.assert_array_equal(o["boxes"], boxes, strict=True)
        for ours, theirs in ("labels", "category_id"), ("iscrowd", "iscrowd"), ("area", "area"):
            assert o[ours].tolist() == [row[theirs] for row in rows]


@pytest.mark.parametrize(
    "encode",
    [
        lambda t: t.encode("utf-8-sig"),
        lambda t: t.encode("utf-16"),
        lambda t: gzip.compress(t.encode()),
        lambda t: t.replace("\n", "\r\n" + " " * 9000).encode(),
        lambda t: t.replace('"file_name": "', '"file_name": "C:\\\\export\\\\').encode(),
        lambda t: t.replace('"file_name": "', '"coco_url": "http://host/val/').encode(),
        lambda t: t.replace(": 42", ': "42"').replace(": 90,", ": 90.0,").encode(),
        lambda t: t.replace("1.5,", "1.5," * 30_000).encode(),
    ],
)
def test_however_the_annotations_were_saved(tmp_path, encode):
    expected = plain(objects_of(write_coco(tmp_path / "clean")))
    assert plain(objects_of(write_coco(tmp_path / "other", encode=encode, indent=1))) == expected


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda t: t[:-1], "cut short at offset"),
        (lambda t: t[: len(t) // 3], "cut short at offset"),
        (lambda t: t + t, "malformed"),
        *[
            (lambda t, key=key: t.replace("{", f"{{{key}: 1, ", 1), "malformed .* at offset 1$")
            for key in ("1", "null", "[]", "{}")
        ],
        (lambda t: "[]", "no COCO annotation file"),
        (lambda t: t.replace('"id": 7', '"id": 42'), "two images have the id 42"),
        (lambda t: t.replace('"image_id": ', '"image_id": 1'), "none of its 3 boxes"),
        (lambda t: t.replace("[10, 20, ", "["), "not four numbers"),
        (lambda t: t.replace('"category_id": 3', '"category_id": "cat"'), "category_id"),
        (lambda t: t.replace(".jpg", ".png"), "none of the images"),
        (lambda t: t.replace('"900.jpg', '"other/42.jpg'), "another image has too"),
        (lambda t: t.replace('"7.jpg', '"other/42.jpg'), "another image has too"),
        (lambda t: t.replace('"width": 120', '"width": 240'), "drawn on one of 240 by 90"),
    ],
)
def test_annotations_that_cannot_be_right(tmp_path, harm, message):
    with pytest.raises(emlio.Error, match=message):
        objects_of(write_coco(tmp_path, encode=lambda text: harm(text).encode()))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"category_id": ...}, "category_id is missing"),
        ({"category_id": None}, "category_id is missing"),
        ({"category_id": 1.5}, "category_id .* no whole number"),
        ({"bbox": [1, None, 3, 4]}, "bbox is not four numbers"),
        ({"bbox": "1,2,3,4"}, "bbox is not four numbers"),
        ({"iscrowd": "no"}, "iscrowd is no whole number"),
    ],
)
def test_a_bad_annotation_spoils_only_its_images_objects(tmp_path, route, change, message):
    expected = plain(objects_of(write_coco(tmp_path / "clean")))
    document = annotations()
    changed = document["annotations"][2] | change
    document["annotations"][2] = {key: value for key, value in changed.items() if value is not ...}
    dataset = emlio.open(route(write_coco(tmp_path, document)))
    assert plain(objects_of(dataset.subset([0, 2]))) == expected[::2]
    assert dataset.read(1, emlio.Image()).shape == (3, HEIGHT, WIDTH)
    with pytest.raises(emlio.DataError, match=f"42.jpg.*with the id 2: its {message}"):
        objects_of(dataset)


@pytest.mark.parametrize("box", [None, [], [None] * 4, [float("nan")] * 4], ids=str)
def test_an_annotation_with_a_null_box_has_no_box(tmp_path, box, caplog):
    document = annotations()
    document["annotations"][2]["bbox"] = box
    found = objects_of(write_coco(tmp_path, document))
    assert [o["labels"].tolist() for o in found] == [[3], [90], []]
    assert "1 annotations have no bbox" in caplog.text


@pytest.mark.parametrize("box", [[50, 20, -40, 30], [10, 50, 40, -30], [50, 50, -40, -30]], ids=str)
def test_a_box_may_be_drawn_from_any_corner(tmp_path, box):
    document = annotations()
    document["annotations"] = [{"image_id": 7, "category_id": 1, "bbox": box}]
    source = write_coco(tmp_path, document)
    [found, *_] = plain(objects_of(source))
    assert (found["boxes"], found["area"]) == ([[10, 20, 50, 50]], [1200])


def test_what_does_not_match_is_warned_of_and_never_leaves_the_folder(tmp_path, caplog):
    document = annotations()
    document["images"][2]["file_name"] = "../secret.jpg"
    document["annotations"] += [
        {"image_id": 5, "category_id": 1, "bbox": BOXES[0]},
        {"image_id": 7},
    ]
    write_file(tmp_path / "secret.jpg", picture(0))
    dataset = emlio.open(write_coco(tmp_path, document))
    for warning in "not in the folder", "of no listed image", "have no bbox", "such as 900.jpg":
        assert warning in caplog.text
    with pytest.raises(emlio.DataError, match=r"secret.jpg.*not in the folder"):
        dataset.read(2, emlio.Bytes())


def test_changed_annotations_are_read_again(tmp_path):
    document = annotations()
    state = emlio.Loader(write_coco(tmp_path), 1, emlio.Index()).state_dict()
    document["annotations"][1]["category_id"] = 4
    source = write_coco(tmp_path, document)
    assert objects_of(source)[0]["labels"].tolist() == [4]
    with pytest.raises(ValueError, match="another dataset"):
        emlio.Loader(source, 1, emlio.Index()).load_state_dict(state)


@pytest.mark.parametrize("view", VIEWS, ids=str)
def test_boxes_and_masks_stay_on_their_pixels(tmp_path, view):
    boxes = {1: [4, 6, 30, 20], 2: [50, 30, 24, 40], 3: [100, 70, 20, 20]}
    ids = np.zeros((HEIGHT, WIDTH), np.uint8)
    for label, (x, y, width, height) in boxes.items():
        ids[y : y + height, x : x + width] = label
    rows = [{"image_id": 1, "category_id": label, "bbox": box} for label, box in boxes.items()]
    document = {"images": [{"id": 1, "file_name": "a.png"}], "annotations": rows}
    write_folder(
        tmp_path,
        {
            "images/a.png": png(ids + 1),
            "masks/a.png": png(ids, "P"),
            "a.json": json.dumps(document).encode(),
        },
    )
    image = emlio.Image(interpolation="nearest" if view else "bilinear", mode="L", **view)
    fields = emlio.Mask(like=image, fill=-1), image, emlio.Objects(like=image)
    with emlio.Loader(
        f"{tmp_path}/images#annotations={tmp_path}/a.json&masks={tmp_path}/masks", 1, fields
    ) as loader:
        for _ in range(20):
            [([mask], [pixels], [objects])] = loader
            np.testing.assert_array_equal(mask, pixels.squeeze().astype(np.int64) - 1, strict=True)
            assert set(np.unique(mask)) - {-1, 0} <= set(objects["labels"])
            assert len({len(objects[key]) for key in ("boxes", "labels", "iscrowd", "area")}) == 1
            for label, box in zip(objects["labels"], objects["boxes"], strict=True):
                ys, xs = np.nonzero(mask == label)
                if xs.size:
                    np.testing.assert_allclose(
                        box, [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=0.51
                    )
                else:
                    assert 0 < min(box[2:] - box[:2]) < 1


@pytest.mark.parametrize(
    ("format", "mode"),
    [
        ("PNG", "P"),
        ("PNG", "L"),
        ("PNG", "I;16"),
        ("PNG", "1"),
        ("BMP", "P"),
        ("BMP", "L"),
        ("PPM", "L"),
        ("PPM", "I;16"),
        ("PPM", "1"),
        ("TIFF", "P"),
        ("TIFF", "I;16"),
        ("TIFF", "I"),
        ("TIFF", "1"),
    ],
)
def test_masks_keep_their_stored_values(tmp_path, format, mode):
    dtype = {"I;16": np.uint16, "I": np.int32, "1": bool}.get(mode, np.uint8)
    values = np.random.default_rng(0).integers(-70000, 70000, (HEIGHT, WIDTH))
    mask = Image.fromarray((values > 0) if mode == "1" else values.astype(dtype))
    if mode == "P":
        mask.putpalette(bytes(range(256))[::-1] * 3)
    mask.save(file := io.BytesIO(), format)
    shard = write_tar(
        tmp_path / "a.tar", {"a.jpg": picture(0, HEIGHT, WIDTH), "a.seg.png": file.getvalue()}
    )
    image = emlio.Image(size=(50, 170), crop=None)
    found = emlio.open(shard).read(0, (image, emlio.Mask(like=image)))[1]
    stored = Image.fromarray(np.asarray(mask).astype(np.int32))
    np.testing.assert_array_equal(found, stored.resize((170, 50), Image.NEAREST))


@pytest.mark.parametrize("masks", ["masks", "images/masks", "images", "images/"])
def test_masks_by_stem_wherever_they_lie(tmp_path, route, masks, caplog):
    write_folder(tmp_path / "images", {f"{name}.jpg": picture(0) for name in ("a", "b", "sub/a")})
    write_folder(
        tmp_path / masks,
        {
            f"{name}.png": png(np.full((48, 64), i, np.uint8))
            for i, name in enumerate(["a", "sub/a"])
        },
    )
    source = f"{tmp_path}/images#masks={tmp_path}/{masks}"
    fields = (image := emlio.Image(size=8)), emlio.Mask(like=image)
    dataset = emlio.open(route(source))
    assert "1 images have no mask" in caplog.text
    assert (len(dataset), dataset.read(2, fields)[1].max()) == (3, 1)
    with pytest.raises(emlio.DataError, match=r"b.jpg.*no field 'mask'"):
        dataset.read(1, fields)
    assert len(emlio.open(f"{source}&unmasked=skip")) == 2


@pytest.mark.parametrize(
    ("mask", "message"),
    [(png(np.zeros((9, 9), np.uint8)), "9x9"), (picture(1, format="PNG"), "colour")],
    ids=["size", "colours"],
)
def test_a_mask_that_does_not_fit(tmp_path, mask, message):
    shard = write_tar(tmp_path / "a.tar", {"a.jpg": picture(0), "a.mask.png": mask})
    with pytest.raises(emlio.DataError, match=f"'mask'.*{message}"):
        emlio.open(shard).read(0, (image := emlio.Image(), emlio.Mask(like=image)))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_a_mask_in_colours(tmp_path, mode):
    colors = np.array([(0, 0, 255), (0, 0, 0), (255, 0, 0)], np.uint8)
    values = np.random.default_rng(0).integers(0, 3, (48, 64))
    Image.fromarray(colors[values]).convert(mode).save(file := io.BytesIO(), "PNG")
    dataset = emlio.open(
        write_tar(tmp_path / "a.tar", {"a.jpg": picture(0), "a.mask.png": file.getvalue()})
    )
    image = emlio.Image(size=64, resize=48)
    found = dataset.read(0, (image, emlio.Mask(like=image, colors=colors)))[1]
    np.testing.assert_array_equal(found, np.pad(values, [(8, 8), (0, 0)], constant_values=255))
    with pytest.raises(emlio.DataError, match=r"\(255, 0, 0\) is not among"):
        dataset.read(0, (image, emlio.Mask(like=image, colors=colors[:2])))
    for wrong in [], [(1, 2)], [(1, 2, 256)], [(1, 2, 3)] * 2:
        with pytest.raises(ValueError, match="colors must be"):
            emlio.Mask(like=image, colors=wrong)


def detection_record(**more):
    edges = {"xmin": [0.25, 0.0], "ymin": [0.5, 0.0], "xmax": [0.75, 1.0], "ymax": [1.0, 0.5]}
    features = {f"image/object/bbox/{name}": values for name, values in edges.items()}
    features |= {f"image/object/{name.replace('__', '/')}": values for name, values in more.items()}
    return features | {"image/encoded": picture(0), "image/source_id": "42"}


def test_detection_tfrecords(tmp_path, route):
    tfds = {
        "image": picture(0),
        "image/id": 42,
        "objects/bbox": [0.5, 0.25, 1.0, 0.75, 0.0, 0.0, 0.5, 1.0],
        "objects/label": [90, 1],
        "objects/is_crowd": [0, 1],
        "objects/area": [5, 6],
    }
    api = detection_record(class__label=[90, 1], is_crowd=[0, 1], area=[5.0, 6.0])
    empty = {name: [] if "object" in name else value for name, value in api.items()}
    found = objects_of(
        route(write_tfrecord(tmp_path / "a.tfrecord", [api, tfds, empty, {"image": picture(0)}]))
    )
    expected = {
        "boxes": [[16, 24, 48, 48], [0, 0, 64, 24]],
        "labels": [90, 1],
        "iscrowd": [0, 1],
        "area": [5, 6],
        "image_id": 42,
    }
    assert plain(found[:2]) == [expected, expected]
    assert [(o["boxes"].shape, o["image_id"]) for o in found[2:]] == [((0, 4), 42), ((0, 4), -1)]


def test_a_records_box_may_have_its_edges_swapped(tmp_path):
    sound = detection_record(class__label=[1, 2])
    swapped = detection_record(class__label=[1, 2], bbox__xmin=[0.75, 0.0], bbox__xmax=[0.25, 1.0])
    tfds = {"image": picture(0), "image/id": 42, "objects/label": [1, 2]}
    tfds["objects/bbox"] = [1.0, 0.25, 0.5, 0.75, 0.5, 1.0, 0.0, 0.0]
    found = plain(objects_of(write_tfrecord(tmp_path / "a.tfrecord", [sound, swapped, tfds])))
    assert found == found[:1] * 3 and len(found[0]["boxes"]) == 2


def test_records_with_names_for_classes(tmp_path):
    shard = write_tfrecord(tmp_path / "a.tfrecord", [detection_record(class__text=["dog", "cat"])])
    assert objects_of(shard, classes=["cat", "cow", "dog"])[0]["labels"].tolist() == [2, 0]
    with pytest.raises(emlio.DataError, match=r"only names.*classes="):
        objects_of(shard)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"class__label": [1]}, "1 values for 2 boxes"),
        ({"bbox__xmax": [48.0, 64.0]}, "fractions"),
        ({"bbox__ymin": []}, "0 values for 2 boxes"),
        ({"bbox__xmin": [1, 2]}, "wrong type"),
    ],
)
def test_records_whose_boxes_cannot_be_right(tmp_path, more, message):
    record = detection_record(**{"class__label": [1, 2]} | more)
    with pytest.raises(emlio.DataError, match=message):
        objects_of(write_tfrecord(tmp_path / "a.tfrecord", [record]))


def test_the_image_must_be_among_the_fields(tmp_path):
    with pytest.raises(ValueError, match="Objects needs its own Image"):
        emlio.Loader(
            write_coco(tmp_path), 1, (emlio.Image(), emlio.Objects(like=emlio.Image(size=8)))
        )
    with pytest.raises(ValueError, match="#annotations="):
        objects_of(tmp_path / "images")
