"""Colour operations give exactly Pillow's bytes, so that no run of them can magnify an error."""

import numpy as np
import pytest
from PIL import Image as Pillow
from PIL import ImageEnhance, ImageOps

import emlio
from emlio import augment as A

SIZES = [(1, 1), (1, 17), (9, 1), (2, 2), (3, 3), (5, 12), (7, 13), (4, 16), (33, 47), (64, 61)]


def adjust_hue(image, hue_factor):
    if image.mode == "L":
        return image
    hue, saturation, value = image.convert("HSV").split()
    hue = hue.point(lambda level: (level + int(hue_factor * 255)) % 256)
    return Pillow.merge("HSV", (hue, saturation, value)).convert("RGB")


def enhance(kind):
    return lambda image, factor: kind(image).enhance(factor)


# Each takes an image and the operation's one parameter, if it has one.
PILLOW = {
    "adjust_brightness": enhance(ImageEnhance.Brightness),
    "adjust_contrast": enhance(ImageEnhance.Contrast),
    "adjust_saturation": enhance(ImageEnhance.Color),
    "adjust_sharpness": enhance(ImageEnhance.Sharpness),
    "adjust_hue": adjust_hue,
    "autocontrast": ImageOps.autocontrast,
    "equalize": ImageOps.equalize,
    "invert": ImageOps.invert,
    "posterize": ImageOps.posterize,
    "solarize": ImageOps.solarize,
    "rgb_to_grayscale": lambda image, _: image.convert("L").convert(image.mode),
}
ANY = A.RandomChoice(
    [
        *(A.ColorJitter(brightness=1), A.ColorJitter(contrast=1), A.ColorJitter(saturation=1)),
        *(A.ColorJitter(hue=0.5), A.ColorJitter(300, 300, 300), A.RandomGrayscale(1)),
        *(A.RandomAdjustSharpness(factor, 1) for factor in (0, 0.37, 1.9)),
        *(A.RandomAutocontrast(1), A.RandomEqualize(1), A.RandomInvert(1)),
        *(A.RandomPosterize(5, 1), A.RandomSolarize(178.5, 1)),
    ]
)


def compare(folder, arrays, recipe, mode="RGB"):
    """Augments each array, and returns the names of the operations that were drawn."""
    (folder / "class").mkdir(parents=True)
    for number, array in enumerate(arrays):
        Pillow.fromarray(array).save(folder / f"class/{number:04}.bmp")
    image = emlio.Image(size=arrays[0].shape[:2], mode=mode, layout="HWC", augment=recipe)
    with emlio.Loader(folder, len(arrays), (image, emlio.Applied(image)), shuffle=False) as loader:
        pixels, applied = next(iter(loader))
    for got, array, drawn in zip(pixels, arrays, applied, strict=True):
        expected = Pillow.fromarray(array).convert(mode)
        for name, parameters in drawn:
            expected = PILLOW[name](expected, *parameters.values())
        assert np.array_equal(got, np.atleast_3d(expected)), drawn
    return {name for drawn in applied for name, _ in drawn}


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("size", SIZES, ids=str)
def test_runs_of_operations_give_pillows_bytes(tmp_path, size, mode):
    random = np.random.default_rng(size)
    ranges = np.sort(random.integers(0, 256, (60, 2)))
    arrays = [random.integers(*ends, (*size, 3), np.uint8, endpoint=True) for ends in ranges]
    assert compare(tmp_path, arrays, [ANY] * 3, mode) == PILLOW.keys()


def test_every_hue_is_rounded_as_in_pillow(tmp_path):
    """A colour's hue depends only on the differences between its channels."""
    a, b = np.mgrid[:256, :256].astype(np.uint8)
    full = np.full_like(a, 255)
    faces = np.concatenate([np.dstack(face) for face in [(full, a, b), (a, full, b), (a, b, full)]])
    assert compare(tmp_path, [faces] * 4, [A.ColorJitter(hue=0.5)]) == {"adjust_hue"}


@pytest.mark.parametrize("size", [(4, 9), (9, 4)])
def test_a_blur_that_reaches_past_the_reflection_is_refused(size):
    with pytest.raises(ValueError, match="kernel_size must be less than twice the image's side"):
        emlio.Image(size=size, augment=[A.GaussianBlur(9)])
