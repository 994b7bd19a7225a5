"""BMP, GIF, Netpbm and TIFF, against Pillow."""

import io
import os
import random
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import emlio
from tests.support.image_files import COLOURS, FILES, HEIGHT, NOISE, RGB, WIDTH, saved, tiff
from tests.support.pictures import OTHERS
from tests.support.writers import write_file, write_folder, write_tar


def dataset_of(tmp_path, files):
    return emlio.open(
        write_tar(tmp_path / "a.tar", {f"{i:04}.jpg": f for i, f in enumerate(files)})
    )


@pytest.mark.parametrize("name", FILES)
def test_pixels_are_pillows(tmp_path, name):
    dataset = dataset_of(tmp_path, [FILES[name]])
    expected = np.asarray(Image.open(io.BytesIO(FILES[name])).convert("RGB"))
    np.testing.assert_array_equal(dataset.read(0, emlio.Image(layout="HWC")), expected)
    height, width = expected.shape[:2]
    if min(height, width) > 2:
        centre = emlio.Image(size=(height - 2, width - 2), resize=min(height, width), layout="HWC")
        np.testing.assert_array_equal(dataset.read(0, centre), expected[1:-1, 1:-1])


@pytest.mark.parametrize("format", ["PPM", "TIFF"])
def test_16_bit_greys_are_scaled_and_not_clipped(tmp_path, format):
    levels = NOISE[..., 0]
    Image.fromarray(levels.astype(np.uint16) * 257).save(file := io.BytesIO(), format)
    assert (dataset_of(tmp_path, [file.getvalue()]).read(0, emlio.Image()) == levels).all()


def test_a_tiffs_orientation_is_followed_when_asked(tmp_path):
    dataset = dataset_of(tmp_path, [saved("TIFF", "RGB", tiffinfo={274: 6})])
    assert (dataset.read(0, emlio.Image(layout="HWC")) == np.asarray(COLOURS)).all()
    assert (dataset.read(0, emlio.Image(layout="HWC", exif=True)) == np.rot90(COLOURS, -1)).all()


@pytest.mark.parametrize("mode", ["F", "I"])
def test_numbers_with_no_range_are_no_picture(tmp_path, mode):
    with pytest.raises(emlio.DataError, match="no set range"):
        dataset_of(tmp_path, [saved("TIFF", mode)]).read(0, emlio.Image())


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (saved("TIFF", "LAB"), "Lab colours"),
        (tiff(RGB | {262: 9, 273: None, 279: 1080}, [bytes(1080)]), "Lab colours"),
        (
            tiff(RGB | {258: 8, 262: 32803, 273: None, 277: 1, 279: 360}, [bytes(360)]),
            "raw colours",
        ),
        (saved("TIFF", "CMYK", tiffinfo={332: 2}), "other than CMYK"),
    ],
    ids=["CIELAB", "ICCLAB", "CFA", "inks"],
)
def test_other_colour_spaces_are_refused(tmp_path, file, message):
    with pytest.raises(emlio.DataError, match=f"{message}: convert it to RGB"):
        dataset_of(tmp_path, [file]).read(0, emlio.Image())


@pytest.mark.parametrize(
    "extension", ["jfif", "JPE", "gif", "pnm", "mpo", "avif", "heic", "jxl", "jp2"]
)
def test_the_image_of_a_sample_has_any_usual_extension(tmp_path, extension):
    files = {f"a.{extension}": saved("BMP", "RGB"), f"b.{extension}": OTHERS["AVIF"]}
    dataset = emlio.open(write_tar(tmp_path / "a.tar", files))
    np.testing.assert_array_equal(dataset.read(0, emlio.Image(layout="HWC")), COLOURS)
    with pytest.raises(emlio.DataError, match="it is an AVIF image"):
        dataset.read(1, emlio.Image())


@pytest.mark.parametrize("name", FILES)
def test_damage_is_an_error_or_a_picture_and_cutting_short_is_an_error(tmp_path, name, capfd):
    sound, chance = FILES[name], random.Random(name)
    harmed = [bytearray(sound) for _ in range(60)]
    for file in harmed:
        file[chance.randrange(-min(len(sound), 150), min(len(sound), 150))] = chance.choice(
            [0, 1, 2, 16, 127, 255]
        )
    dataset = dataset_of(tmp_path, [sound[: len(sound) * 3 // 4], sound, *map(bytes, harmed)])
    image = emlio.Image(size=1, resize=30)
    with pytest.raises(emlio.DataError):
        dataset.read(0, image)
    [images] = emlio.Loader(dataset, 100, image, on_error="replace", max_errors=5000)
    assert images.shape == (62, 3, 1, 1)
    assert "TIFF" not in capfd.readouterr().err


NOISY_MALLOC = """
#include <errno.h>
#include <stddef.h>
void *__libc_malloc(size_t);
void *malloc(size_t size) { void *memory = __libc_malloc(size); errno = ENOMEM; return memory; }
"""
READ_ALL = """
import sys, emlio
dataset = emlio.open(sys.argv[1])
for i in range(len(dataset)):
    try:
        dataset.read(i, emlio.Image())
    except emlio.DataError:
        print(i)
"""


def test_damage_is_damage_though_a_successful_malloc_leaves_enomem(tmp_path):
    source, library = write_file(tmp_path / "noisy.c", NOISY_MALLOC.encode()), tmp_path / "noisy.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    formats = ["JPEG", "PNG", "WEBP", "GIF", "BMP"]
    shard = write_tar(tmp_path / "a.tar", {f"{f}.jpg": saved(f, "RGB")[:-30] for f in formats})
    preload = f"{os.environ.get('LD_PRELOAD', '')} {library}"
    output = subprocess.check_output(
        [sys.executable, "-c", READ_ALL, shard], env=os.environ | {"LD_PRELOAD": preload}, text=True
    )
    assert len(output.split()) == len(formats)


def test_class_folders_take_them(tmp_path):
    names = {
        "a/1.bmp": "BMP RGB",
        "a/2.ppm": "Netpbm RGB",
        "b/3.TIF": "TIFF RGB",
        "b/4.tiff": "BigTIFF",
    }
    write_folder(tmp_path, {name: FILES[kind] for name, kind in names.items()})
    [images] = emlio.Loader(tmp_path, 4, emlio.Image(size=(HEIGHT, WIDTH), crop=None, layout="HWC"))
    assert (images == np.asarray(COLOURS)).all()
