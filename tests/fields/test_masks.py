"""Masks whose files do not hold their classes as they seem to."""

import numpy as np
import pytest
from PIL import Image

import emlio
from tests.support.pictures import encode, png
from tests.support.writers import picture, write_tar

CLASSES = np.zeros((48, 64), np.uint8)
CLASSES[:3, :5], CLASSES[9:27, 11:30] = 1, 2
LOSSLESS = {
    "PNG LA": ("LA", "PNG", {}),
    "PNG": ("RGBA", "PNG", {}),
    "WebP": ("RGBA", "WEBP", {"lossless": True, "exact": True}),
    "TIFF LA": ("LA", "TIFF", {}),
    "TIFF": ("RGBA", "TIFF", {"compression": "tiff_lzw"}),
    "BMP": ("RGBA", "BMP", {}),
}


def read(tmp_path, mask, image=None, **options):
    image = image or emlio.Image()
    shard = write_tar(tmp_path / "a.tar", {"a.jpg": picture(0), "a.mask.png": mask})
    return emlio.open(shard).read(0, (image, emlio.Mask(like=image, **options)))[1]


def with_alpha(kind, values, alpha):
    if kind == "PNG of 16 bits":
        return png(48, 64, 16, 4, False, np.dstack([values, alpha]).astype(">u2"))
    mode, format, options = LOSSLESS[kind]
    return encode(Image.fromarray(np.dstack([values, alpha])).convert(mode), format, **options)


@pytest.mark.parametrize("colors", [None, [(level,) * 3 for level in range(256)]], ids=bool)
@pytest.mark.parametrize(
    ("format", "mode", "options"),
    [
        ("JPEG", "L", {}),
        ("JPEG", "RGB", {"quality": 100}),
        ("WEBP", "RGB", {}),
        ("WEBP", "RGBA", {}),
        ("TIFF", "L", {"compression": "jpeg"}),
    ],
)
def test_a_lossy_mask_is_refused(tmp_path, format, mode, options, colors):
    mask = encode(Image.fromarray(CLASSES * 127).convert(mode), format, **options)
    with pytest.raises(emlio.DataError, match=r"'mask'.*lossy.*PNG"):
        read(tmp_path, mask, colors=colors)


@pytest.mark.parametrize("kind", [*LOSSLESS, "PNG of 16 bits"])
@pytest.mark.parametrize(
    ("values", "alpha"),
    [
        (0 * CLASSES, CLASSES),
        (0 * CLASSES + 255, 255 * np.uint8(CLASSES == 1)),
        (CLASSES & 2, 255 * np.uint8(CLASSES > 0)),
    ],
    ids=["all", "outside the crop", "one class"],
)
def test_classes_in_the_alpha_channel_are_refused(tmp_path, kind, values, alpha):
    for colors in None, [(level,) * 3 for level in range(256)]:
        if not (colors and "16" in kind):
            with pytest.raises(emlio.DataError, match="alpha channel"):
                read(
                    tmp_path,
                    with_alpha(kind, values, alpha),
                    emlio.Image(size=8, resize=48),
                    colors=colors,
                )


@pytest.mark.parametrize("kind", [*LOSSLESS, "PNG of 16 bits"])
@pytest.mark.parametrize(
    "alpha", [0 * CLASSES + 255, 255 * np.uint8(CLASSES > 0)], ids=["opaque", "clear background"]
)
def test_alpha_that_adds_nothing_is_dropped(tmp_path, kind, alpha):
    np.testing.assert_array_equal(read(tmp_path, with_alpha(kind, CLASSES, alpha)), CLASSES)


@pytest.mark.parametrize("format", ["GIF", "PNG"])
def test_a_palette_with_a_clear_entry_gives_its_indexes(tmp_path, format):
    mask = Image.fromarray(CLASSES)
    mask.putpalette([0, 0, 0, 0, 0, 0, 9, 9, 9])
    file = encode(mask, format, transparency=0, optimize=False)
    np.testing.assert_array_equal(read(tmp_path, file), CLASSES)
