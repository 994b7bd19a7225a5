"""Every kind of image file is read as Pillow reads it, or refused with the reason."""

import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

import emlio
from tests.support.pictures import (
    KINDS,
    ORIENTATION,
    OTHERS,
    UNTIDY,
    dataset_of,
    encode,
    noise,
    patch,
    png,
)
from tests.support.writers import picture


def read(root, file, **options):
    return dataset_of(root, file).read(0, (emlio.Image(layout="HWC", **options),))[0]


def expect_image(root, file, expected, **options):
    """Checks the whole image, then random crops of it."""
    dataset = dataset_of(root, file)
    crops = [emlio.Image(size=16, crop="random", layout="HWC", **options) for _ in range(6)]
    whole = emlio.Image(layout="HWC", **options)
    sample = dataset.read(0, (whole, emlio.Size(whole), *crops, *map(emlio.Crop, crops)))
    np.testing.assert_array_equal(sample[0], np.atleast_3d(expected))
    assert list(sample[1]) == [expected.height, expected.width]
    for output, box in zip(sample[2:8], sample[8:], strict=True):
        top, left, height, width = map(int, box[:4])
        crop = expected.crop((left, top, left + width, top + height))
        resized = np.atleast_3d(crop.resize((16, 16), Image.BILINEAR))
        np.testing.assert_allclose(output, resized, rtol=0, atol=1)


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_file_is_decoded_by_content_as_pillow_converts_it(tmp_path, kind, mode):
    file = KINDS[kind]()
    expect_image(tmp_path, file, Image.open(io.BytesIO(file)).convert(mode), mode=mode)


@pytest.mark.parametrize(("colour_type", "channels"), [(0, 1), (2, 3)])
def test_16_bits_are_scaled_to_8(tmp_path, colour_type, channels):
    levels = np.random.default_rng(0).integers(0, 65536, (9, 11, channels)).astype(">u2")
    output = read(tmp_path, png(9, 11, 16, colour_type, False, levels))
    np.testing.assert_array_equal(output, np.broadcast_to(levels >> 8, (9, 11, 3)))


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_exif_orientation_applies_only_when_asked(tmp_path, format, orientation):
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif[ORIENTATION] = orientation
    file = encode(noise("RGB", 37, 50), format, exif=exif.tobytes())
    image = Image.open(io.BytesIO(file))
    np.testing.assert_array_equal(read(tmp_path / "ignored", file), image)
    expect_image(tmp_path / "applied", file, ImageOps.exif_transpose(image), exif=True)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("flaw", UNTIDY)
def test_whole_pixels_among_untidy_bytes_are_decoded(tmp_path, flaw, progressive):
    file = picture(0, progressive=progressive)
    expect_image(tmp_path, UNTIDY[flaw](file), Image.open(io.BytesIO(file)), exif=True)


@pytest.mark.parametrize("kind", ["4:2:0", "progressive", "restarts", "PNG", "lossy WebP"])
def test_a_file_cut_short_is_damaged_whichever_crop_is_drawn(tmp_path, kind):
    dataset = dataset_of(tmp_path, KINDS[kind]()[:-40])
    field = emlio.Image(size=4, crop="random", scale=(0.01, 0.02))
    for seed in range(8):
        with (
            emlio.Loader(dataset, 1, (field,), seed=seed) as loader,
            pytest.raises(emlio.DataError, match=r"odd\.JPEG.*cut short"),
        ):
            next(iter(loader))


@pytest.mark.parametrize("kind", ["4:2:0", "restarts", "PNG"])
def test_damage_among_the_pixels_is_reported(tmp_path, kind):
    file = KINDS[kind]()
    middle = len(file) // 2
    with pytest.raises(emlio.DataError, match=r"odd\.JPEG.*damaged"):
        read(tmp_path, file[:middle] + b"\xff\xd9" + file[middle + 2 :])


@pytest.mark.parametrize("what", OTHERS)
def test_other_files_are_named_for_what_they_are(tmp_path, what):
    with pytest.raises(emlio.DataError, match=rf"odd\.JPEG.*not a JPEG, PNG or WebP.*{what}"):
        read(tmp_path, OTHERS[what])


@pytest.mark.parametrize(
    "file",
    [
        pytest.param(
            patch(picture(0), b"\xff\xc0", 5, struct.pack(">HH", 60000, 60000)), id="JPEG"
        ),
        pytest.param(png(2**31 - 1, 2**31 - 1, 8, 2, False, []), id="PNG"),
    ],
)
def test_a_decompression_bomb_is_refused(tmp_path, file):
    with pytest.raises(emlio.DataError, match="over the limit"):
        read(tmp_path, file, size=8)
