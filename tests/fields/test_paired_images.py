"""Image(like=...): another stored image in an image field's geometry."""

import io

import numpy as np
import pytest
from PIL import Image

import emlio
from emlio import augment as A
from tests.support.detections import png
from tests.support.writers import picture, write_pictures, write_tar

VIEW = {"size": 32, "crop": "random", "flip": True, "interpolation": "bicubic"}
WARPS = [
    A.RandomAffine(40, (0.2, 0.2), shear=10, interpolation="bilinear", fill=(200, 10, 99)),
    A.RandomVerticalFlip(),
    A.RandomCrop((28, 36), padding=4, padding_mode="reflect"),
]


def write_pairs(root, make_pair, count=8):
    members = {}
    for i in range(count):
        members |= dict(zip((f"{i}.a.jpg", f"{i}.b.png"), make_pair(i), strict=True))
    return write_tar(root / "pairs.tar", members)


def two_pictures(i):
    return picture(i, 200, 280, quality=95), picture(100 + i, 200, 280, "PNG")


def batch_of(source, *fields, **options):
    with emlio.Loader(source, 100, fields, shuffle=False, **options) as loader:
        return next(iter(loader))


@pytest.mark.parametrize("crops", [True, False])
@pytest.mark.parametrize("warps", [[], WARPS])
@pytest.mark.parametrize("name", ["a.jpg", "b.png"])
def test_it_is_what_its_own_field_would_draw_without_colour(tmp_path, serve, name, warps, crops):
    source = write_pairs(tmp_path, two_pictures)
    colours = [A.ColorJitter(0.5, 0.5), A.RandomInvert(1), A.RandomErasing(1)]
    image = emlio.Image("a.jpg", **VIEW, augment=warps + colours)
    own = {"mean": emlio.IMAGENET_MEAN, "dtype": "float16", "layout": "HWC"}
    fields = emlio.Image(name, like=image, **own), image
    paired, _ = batch_of(serve(source).url, *fields, crops=crops)
    [expected] = batch_of(source, emlio.Image(name, **VIEW, augment=warps, **own))
    np.testing.assert_array_equal(paired, expected, strict=True)


@pytest.mark.parametrize(
    ("leader", "fill", "mode", "level"), [("RGB", (200, 10, 99), "L", 77), ("L", 50, "RGB", 50)]
)
def test_the_fill_is_converted_to_its_mode(tmp_path, leader, fill, mode, level):
    flat = png(np.full((20, 30, 3), level, np.uint8))
    source = write_pairs(tmp_path, lambda i: (picture(i, 20, 30), flat))
    image = emlio.Image(
        "a.jpg", mode=leader, augment=[A.RandomRotation(90, expand=True, fill=fill)]
    )
    for leading, paired in zip(
        *batch_of(source, image, emlio.Image("b.png", like=image, mode=mode)), strict=True
    ):
        np.testing.assert_array_equal(paired, np.full((len(mode), *leading.shape[1:]), level))


@pytest.mark.parametrize(("mode", "layout"), [("L", "CHW"), ("RGB", "CHW"), ("RGB", "HWC")])
def test_a_depth_map_keeps_its_16_bits(tmp_path, mode, layout):
    depth = png(np.random.default_rng(0).integers(0, 1 << 16, (50, 60), np.uint16))
    source = write_pairs(tmp_path, lambda i: (picture(i, 50, 60), depth))
    image = emlio.Image("a.jpg", **VIEW, augment=[A.RandomRotation(60, "bilinear", fill=1)])
    own = {"like": image, "dtype": "float32", "mode": mode, "layout": layout}
    paired = emlio.Image("b.png", interpolation="nearest", **own)
    _, floats, numbers = batch_of(source, image, paired, emlio.Mask("b.png", like=image, fill=257))
    for plane in np.moveaxis(floats, 1 if layout == "CHW" else 3, 0):
        np.testing.assert_array_equal(np.rint(plane * 65535), numbers)
    with pytest.raises(emlio.DataError, match=r"over 8 bits.*interpolation='nearest'"):
        batch_of(source, image, emlio.Image("b.png", **own))


@pytest.mark.parametrize("orientation", [3, 6])
@pytest.mark.parametrize("tagged", [False, True])
def test_it_is_turned_with_its_image(tmp_path, orientation, tagged):
    exif = Image.Exif()
    exif[0x0112] = orientation
    jpeg = picture(0, 30, 40, exif=exif)
    copy = jpeg if tagged else png(np.array(Image.open(io.BytesIO(jpeg))))
    image = emlio.Image("a.jpg", exif=True, **VIEW)
    source = write_pairs(tmp_path, lambda _: (jpeg, copy))
    np.testing.assert_array_equal(*batch_of(source, image, emlio.Image("b.png", like=image)))


def test_another_size_is_refused(tmp_path):
    source = write_pairs(tmp_path, lambda i: (picture(i, 30, 40), picture(i, 60, 80, "PNG")))
    image = emlio.Image("a.jpg", size=16)
    with pytest.raises(
        emlio.DataError, match=r"'b.png': the image is 80x60, but 'a.jpg'.* is 40x30"
    ):
        batch_of(source, image, emlio.Image("b.png", like=image))


@pytest.mark.parametrize(
    "option",
    [
        {"size": 8},
        {"crop": None},
        {"flip": True},
        {"exif": True},
        {"interpolation": "bicubic"},
        {"augment": [A.RandomInvert()]},
    ],
)
def test_it_has_no_geometry_of_its_own(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} cannot apply with like"):
        emlio.Image("b.png", like=emlio.Image(), **option)


def test_only_an_image_with_its_own_geometry_can_lead(tmp_path):
    paired = emlio.Image("b.png", like=emlio.Image("a.jpg"))
    for leader in paired, "a.jpg":
        with pytest.raises(ValueError, match="like must be an Image that has no like"):
            emlio.Image(like=leader)
    with pytest.raises(ValueError, match="among the fields"):
        batch_of(write_pairs(tmp_path, two_pictures, 1), paired)
    with pytest.raises(ValueError, match="Mask needs an Image with its own geometry"):
        emlio.Mask(like=paired)


def test_mixup_does_not_leave_it_unmixed(tmp_path):
    image = emlio.Image(size=16)
    fields = image, emlio.Image(like=image), emlio.Label()
    with pytest.raises(ValueError, match="cannot mix an image that is like another"):
        batch_of(write_pictures(tmp_path), *fields, batch_augment=A.MixUpCutMix(3))
