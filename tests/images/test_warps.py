"""Geometric operations against Pillow, on noise, in which any wrong tap or edge shows."""

import numpy as np
import pytest
from PIL import Image

import emlio
from emlio import augment as A
from tests.support.detections import png
from tests.support.writers import write_tar

FILL = (200, 10, 99)
SIZES = [(1, 1), (1, 19), (23, 1), (2, 2), (16, 16), (17, 32), (31, 45), (48, 13), (40, 40)]


def noise(seed, height, width):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    members = {f"{i}.png": png(noise(i, *size)) for i, size in enumerate(SIZES * 4)}
    return write_tar(tmp_path_factory.mktemp("warps") / "noise.tar", members)


def samples(source, *operations, **options):
    """Each image before its operations and after them, and what was drawn."""
    image = emlio.Image(layout="HWC", augment=operations, **options)
    fields = emlio.Image(layout="HWC", **options), image, emlio.Applied(image)
    with emlio.Loader(source, 100, fields) as loader:
        return list(zip(*next(iter(loader)), strict=True))


def rotated(levels, angle, interpolation, expand, center, fill):
    resample = Image.Resampling[interpolation.upper()]
    return np.array(
        Image.fromarray(levels).rotate(angle, resample, expand, center, fillcolor=tuple(fill))
    )


def assert_near(actual, expected, interpolation):
    assert actual.shape == expected.shape
    assert np.abs(actual.astype(int) - expected).max() <= (interpolation != "nearest")


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("expand", [False, True])
@pytest.mark.parametrize("center", [None, (0, 0), (3.25, 9)])
def test_rotation_at_any_angle(source, interpolation, expand, center):
    options = {"interpolation": interpolation, "expand": expand, "center": center, "fill": FILL}
    whole = [A.RandomRotation((a, a), **options) for a in (0, 30, 45, 90, 180, 270, -90, 360)]
    for operation in A.RandomRotation(180, **options), A.RandomChoice(whole):
        for before, after, [(_, drawn)] in samples(source, operation):
            assert_near(after, rotated(before, **drawn), interpolation)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_nearly_every_level_is_exact(source, interpolation):
    found = samples(source, A.RandomRotation(180, interpolation=interpolation), size=40)
    wrong = [after != rotated(before, **drawn) for before, after, [(_, drawn)] in found]
    assert np.mean(wrong) < 0.002


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_a_flat_image_keeps_its_level(tmp_path, interpolation):
    members = {f"{i}.png": png(np.full((20, 33, 3), FILL, np.uint8)) for i in range(30)}
    options = {"interpolation": interpolation, "fill": FILL}
    warps = [A.RandomAffine(0, shear=shear, **options) for shear in ((-30, 30), (0, 0, -30, 30))]
    warps.append(A.RandomAffine(180, scale=(0.5, 3), **options))
    for before, after, _ in samples(write_tar(tmp_path / "flat.tar", members), *warps):
        np.testing.assert_array_equal(after, before)


def test_nearest_neighbours_beyond_the_reach_of_fixed_point(tmp_path):
    source = write_tar(tmp_path / "wide.tar", {"0.png": png(noise(0, 3, 40_000))})
    [(before, after, [(_, drawn)])] = samples(source, A.RandomRotation((0.003, 0.003), fill=FILL))
    np.testing.assert_array_equal(after, rotated(before, **drawn))


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
def test_an_image_that_shrinks_to_nothing_leaves_fill(source, interpolation):
    shrink = A.RandomAffine(180, None, (1e-6, 1e-6), None, interpolation, FILL, center=(0, 0))
    for _, after, _ in samples(source, shrink):
        assert (after == FILL).all()


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
def test_padding_wider_than_the_image(source, mode):
    crop = A.RandomCrop((50, 37), padding=(30, 41, 35, 29), padding_mode=mode)
    for before, after, [_, (_, box)] in samples(source, crop):
        padded = np.pad(before, ((41, 29), (30, 35), (0, 0)), mode)
        np.testing.assert_array_equal(after, padded[box["top"] :, box["left"] :][:50, :37])


def test_the_fill_escapes_earlier_colour_operations(source):
    operations = A.RandomInvert(1), A.RandomVerticalFlip(1), A.RandomRotation(90, fill=FILL)
    for before, after, [*_, (_, drawn)] in samples(source, *operations):
        np.testing.assert_array_equal(after, rotated(255 - before[::-1], **drawn))
