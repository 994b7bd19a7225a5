"""Views that share one decode have the bytes that each has from a decode of its own."""

import dataclasses

import numpy as np
import pytest
from PIL import Image as Pillow

import emlio
from emlio import Image
from emlio import augment as A
from tests.support.pictures import KINDS, ORIENTATION, encode, noise
from tests.support.writers import picture, write_tar

VIEWS = [
    Image(size=12, crop="random", flip=True, mode="L"),
    Image(size=(20, 9), crop="random", scale=(0.02, 0.2), interpolation="bicubic", mean=0.5),
    Image(size=7, crop="random", scale=(0.01, 0.05), interpolation="nearest", layout="HWC"),
    Image(size=(8, 90), resize=30, dtype="float16"),
]


def read(path, fields, **options):
    with emlio.Loader(path, 6, fields, samples_per_epoch=6, **options) as loader:
        return list(loader)


def check(tmp_path, files, views, **options):
    """View i is of files[i % len(files)]. Under a name of its own, each is decoded alone."""
    members = {f"0.shared{i}": file for i, file in enumerate(files)}
    members |= {f"0.own{i}": files[i % len(files)] for i in range(len(views))}
    path = write_tar(tmp_path / "a.tar", members)
    shared = [dataclasses.replace(v, name=f"shared{i % len(files)}") for i, v in enumerate(views)]
    own = [dataclasses.replace(view, name=f"own{i}") for i, view in enumerate(views)]
    np.testing.assert_equal(read(path, shared, **options), read(path, own, **options))


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_file(tmp_path, kind):
    check(tmp_path, [KINDS[kind]()], VIEWS[:3])
    check(tmp_path, [KINDS[kind]()], VIEWS)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_upright_views_beside_stored_ones(tmp_path, orientation):
    exif = Pillow.Exif()
    exif[ORIENTATION] = orientation
    upright = [dataclasses.replace(view, exif=True) for view in VIEWS[:3]]
    check(tmp_path, [encode(noise("RGB"), "JPEG", exif=exif)], upright + VIEWS)


def test_two_stored_images_whose_fields_alternate(tmp_path):
    check(tmp_path, [picture(0), picture(1, 70, 30)], [*VIEWS, Image(), *VIEWS], repeats=2)


def test_augmented_views_leave_the_shared_pixels_alone(tmp_path):
    augment = [A.RandomInvert(1), A.RandAugment(), A.GaussianBlur(3)]
    check(tmp_path, [picture(0)], 3 * [Image(size=(48, 64), augment=augment)])


def test_an_image_of_16_bits(tmp_path):
    levels = np.random.default_rng(0).integers(0, 2**16, (40, 50), np.uint16)
    check(tmp_path, [encode(Pillow.fromarray(levels), "PNG")], VIEWS)


def test_an_image_too_large_to_keep(tmp_path):
    file = encode(Pillow.linear_gradient("L").resize((4200, 4100), Pillow.NEAREST), "JPEG")
    path = write_tar(tmp_path / "a.tar", {"0.jpg": file})
    whole = Image(size=8, crop=None, interpolation="nearest")
    first, second = emlio.open(path).read(0, (whole, whole))
    np.testing.assert_equal([first, second], 2 * [emlio.open(path).read(0, whole)])


def test_damage_is_reported_and_leaves_nothing_behind(tmp_path):
    good = picture(0)
    path = write_tar(tmp_path / "a.tar", {"0.jpg": good[:-200], "1.jpg": good})
    with pytest.raises(emlio.DataError, match=r"sample 0.*cut short"):
        read(path, VIEWS)
    [(first, second)] = read(path, [Image(size=9)] * 2, on_error="replace", threads=1)
    np.testing.assert_equal([*first, *second], 12 * [emlio.open(path).read(1, Image(size=9))])
