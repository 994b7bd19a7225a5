"""Images of over 8 bits a sample, against NumPy and Pillow's resizing of floats."""

import io

import ml_dtypes
import numpy as np
import pytest
from PIL import Image, ImageOps

import emlio
from tests.support.image_files import tiff
from tests.support.pictures import ADAM7, ORIENTATION, dataset_of, encode, png

HEIGHT, WIDTH = 37, 53
SAMPLES = np.random.default_rng(0).integers(0, 4096, (HEIGHT, WIDTH, 4), np.uint16)
GREY, COLOUR = SAMPLES[..., :1], SAMPLES[..., :3]


def deep_png(samples, interlaced=False):
    kind = {1: 0, 2: 4, 3: 2, 4: 6}[samples.shape[2]]
    passes = ADAM7 if interlaced else [(0, 0, 1, 1)]
    rows = [row for y, x, down, across in passes for row in samples[y::down, x::across]]
    return png(HEIGHT, WIDTH, 16, kind, interlaced, [row.astype(">u2") for row in rows])


def deep_tiff(samples, photometric, more=(), planar=False):
    bands = samples.shape[2]
    blocks = [b.tobytes() for b in (np.moveaxis(samples, 2, 0) if planar else [samples])]
    tags = {256: WIDTH, 257: HEIGHT, 258: [16] * bands, 259: 1, 262: photometric, 277: bands}
    tags |= {273: None, 279: list(map(len, blocks)), 284: 1 + planar}
    return tiff(tags | dict(more), blocks)


def netpbm(samples, white):
    header = f"P{5 + (samples.shape[2] > 1)} {WIDTH} {HEIGHT} {white}\n"
    return header.encode() + samples.astype(">u2").tobytes()


GREY_16 = Image.fromarray(GREY[..., 0])
BIG_ENDIAN = Image.frombytes("I;16B", GREY_16.size, GREY.astype(">u2").tobytes())
PLAIN_PGM = f"P2 {WIDTH} {HEIGHT} 4095\n{' '.join(map(str, GREY.flat))}\n".encode()
INKS = np.dstack([65535 - COLOUR, 0 * GREY])
FILES = {
    "PNG": (encode(GREY_16, "PNG"), GREY / 65535),
    "PNG with alpha": (deep_png(SAMPLES[..., :2]), GREY / 65535),
    "PNG with a clear level": (encode(GREY_16, "PNG", transparency=7), GREY / 65535),
    "PNG in colour": (deep_png(COLOUR), COLOUR / 65535),
    "PNG, interlaced RGBA": (deep_png(SAMPLES, interlaced=True), COLOUR / 65535),
    "TIFF": (encode(GREY_16, "TIFF", compression="tiff_lzw"), GREY / 65535),
    "TIFF, big-endian": (encode(BIG_ENDIAN, "TIFF"), GREY / 65535),
    "TIFF, inverted": (deep_tiff(65535 - GREY, 0), GREY / 65535),
    "TIFF with alpha": (deep_tiff(SAMPLES[..., :2], 1, {338: 2}), GREY / 65535),
    "TIFF in colour": (deep_tiff(COLOUR, 2), COLOUR / 65535),
    "TIFF in planes": (deep_tiff(SAMPLES, 2, {338: 2}, planar=True), COLOUR / 65535),
    "TIFF, premultiplied": (
        deep_tiff(np.dstack([COLOUR, 0 * GREY + 65535 // 3]), 2, {338: 1}),
        COLOUR * 3 / 65535,
    ),
    "TIFF in CMYK": (deep_tiff(INKS, 5), COLOUR / 65535),
    "PGM": (encode(GREY_16, "PPM"), GREY / 65535),
    "PGM of 12 bits": (netpbm(GREY, 4095), GREY / 4095),
    "PGM, plain": (PLAIN_PGM, GREY / 4095),
    "PPM of 12 bits": (netpbm(COLOUR, 4095), COLOUR / 4095),
}


@pytest.mark.parametrize("name", FILES)
def test_floats_keep_every_level(tmp_path, name):
    file, expected = FILES[name]
    expected = np.broadcast_to(expected, (HEIGHT, WIDTH, 3))
    dataset = dataset_of(tmp_path, file)
    np.testing.assert_array_equal(
        dataset.read(0, emlio.Image(dtype="float64", layout="HWC")), expected, strict=True
    )
    mean, std = (0.01, 0.02, 0.03), (0.5, 0.25, 0.1)
    for dtype in np.float32, np.float16, ml_dtypes.bfloat16:
        centre = emlio.Image(size=(31, 41), resize=HEIGHT, dtype=dtype, mean=mean, std=std)
        normal = ((expected[3:-3, 6:-6] - mean) / std).astype(np.float32).astype(dtype)
        np.testing.assert_array_equal(
            dataset.read(0, centre), np.moveaxis(normal, 2, 0), strict=True
        )
    [grey] = dataset.read(0, emlio.Image(dtype="float32", mode="L"))
    np.testing.assert_allclose(
        grey, expected @ (0.299, 0.587, 0.114), atol=0.6 * expected.max() / 4095
    )


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "nearest"])
@pytest.mark.parametrize("size", [(9, 14), (80, 20), (HEIGHT, 100)])
@pytest.mark.parametrize("name", ["PNG", "PPM of 12 bits"])
def test_resizing_keeps_the_depth(tmp_path, name, size, interpolation):
    file, stored = FILES[name]
    image = emlio.Image(
        size=size, crop="random", flip=True, interpolation=interpolation, dtype="float32"
    )
    with emlio.Loader(dataset_of(tmp_path, file), 1, (image, emlio.Crop(image))) as loader:
        for _ in range(8):
            [([found], [crop])] = loader
            top, left, height, width, flipped = map(int, crop)
            for channel, plane in enumerate(found):
                part = stored[top : top + height, left : left + width, channel % stored.shape[2]]
                resized = Image.fromarray(part.astype(np.float32)).resize(
                    size[::-1], Image.Resampling[interpolation.upper()]
                )
                expected = np.clip(ImageOps.mirror(resized) if flipped else resized, 0, 1)
                np.testing.assert_allclose(plane, expected, rtol=0, atol=2e-6)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_turning_and_padding(tmp_path, orientation):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    file = encode(GREY_16, "PNG", exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
    size = upright.shape[0] + 4, upright.shape[1] - 6
    image = emlio.Image(size=size, resize=HEIGHT, exif=True, mode="L", mean=0.5, dtype="float64")
    expected = np.pad(upright[:, 3:-3], [(2, 2), (0, 0)]) / 65535 - 0.5
    np.testing.assert_array_equal(dataset_of(tmp_path, file).read(0, image)[0], expected)


def test_uint8_gives_the_high_byte(tmp_path):
    found = dataset_of(tmp_path, deep_png(COLOUR)).read(0, emlio.Image(layout="HWC"))
    np.testing.assert_array_equal(found, COLOUR >> 8)
