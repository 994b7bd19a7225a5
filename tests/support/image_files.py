"""BMP, GIF, Netpbm and TIFF files of every kind, with those that Pillow cannot write."""

import io
import random
import struct

import numpy as np
from PIL import Image

from tests.support.writers import picture

HEIGHT, WIDTH = 37, 53
COLOURS = Image.open(io.BytesIO(picture(0, HEIGHT, WIDTH)))
NOISE = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 4), np.uint8)


def saved(format, mode, **options):
    image = Image.fromarray(NOISE).convert("RGBA") if mode == "RGBA" else COLOURS.convert(mode)
    if mode == "CMYK":
        image = Image.frombytes("CMYK", (WIDTH, HEIGHT), NOISE.tobytes())
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def bmp(bits, pixels, compression=0, extra=b"", height=4, width=6):
    info = struct.pack(
        "<IiiHHIIiiII", 40, width, height, 1, bits, compression, len(pixels), 0, 0, 0, 0
    )
    return b"BM" + struct.pack("<III", 0, 0, 54 + len(extra)) + info + extra + pixels


def tiff(tags, blocks):
    """A little-endian file. The tag whose value is None gets the blocks' offsets."""
    offsets = np.cumsum([8, *map(len, blocks)]).tolist()
    data, entries = b"".join(blocks), []
    for tag, values in sorted(tags.items()):
        values = offsets[:-1] if values is None else np.atleast_1d(values).tolist()
        packed = struct.pack(f"<{len(values)}H", *values)
        field = packed.ljust(4, b"\0") if len(values) <= 2 else struct.pack("<I", 8 + len(data))
        data += packed
        entries.append(struct.pack("<HHI", tag, 3, len(values)) + field)
    return (
        b"II*\0"
        + struct.pack("<I", 8 + len(data))
        + data
        + struct.pack("<H", len(entries))
        + b"".join(entries)
        + bytes(4)
    )


def gif_with_frame_at(left, top, screen, **options):
    """Its frame does not fill its screen, or does not fit into it."""
    file = bytearray(saved("GIF", "P", **options))
    at = file.index(b"," + struct.pack("<4H", 0, 0, WIDTH, HEIGHT))
    struct.pack_into("<2H", file, at + 1, left, top)
    struct.pack_into("<2H", file, 6, *screen)
    return bytes(file)


RANDOM = random.Random(0).randbytes(4000)
RGB = {256: 20, 257: 18, 258: [8, 8, 8], 259: 1, 262: 2, 277: 3}
FILES = {
    **{f"BMP {mode}": saved("BMP", mode) for mode in ("1", "L", "P", "RGB", "RGBA")},
    **{f"GIF {mode}": saved("GIF", mode) for mode in ("1", "L", "P", "RGBA")},
    "GIF not interlaced": saved("GIF", "P", interlace=False, comment=b"x" * 600),
    "GIF with a local palette": saved("GIF", "P", include_color_table=True),
    "GIF animated": saved("GIF", "P", save_all=True, append_images=[Image.new("RGB", (2, 2))]),
    "GIF with a small frame": gif_with_frame_at(3, 5, (61, 45)),
    "GIF with a clear border": gif_with_frame_at(3, 5, (61, 45), transparency=100, optimize=False),
    "GIF with a small screen": gif_with_frame_at(2, 2, (9, 9)),
    "BMP 4 bits": bmp(4, RANDOM[:16], extra=RANDOM[100:164]),
    "BMP 555": bmp(16, RANDOM[:48]),
    "BMP 565": bmp(16, RANDOM[:48], 3, struct.pack("<III", 0xF800, 0x7E0, 0x1F)),
    "BMP top down": bmp(24, RANDOM[:80], height=-4),
    "BMP RLE8": bmp(
        8, b"\x03\x07\x00\x03\x01\x02\x03\x00\x00\x00" * 4 + b"\x00\x01", 1, RANDOM[:1024]
    ),
    "BMP RLE4": bmp(4, b"\x02\x7a\x00\x04\x12\x34\x00\x00" * 4 + b"\x00\x01", 2, RANDOM[:64]),
    "BMP OS/2": b"BM" + struct.pack("<IIIIHHHH", 0, 0, 26, 12, 6, 4, 1, 24) + RANDOM[:80],
    **{f"Netpbm {mode}": saved("PPM", mode) for mode in ("1", "L", "RGB")},
    "PBM plain": b"P1\n# a comment\n3 2\n010\n1 1 0",
    "PGM plain": b"P2 3 2 # depth\n10\n0 1 3\n5 7 10\n",
    "PPM plain": b"P3\r\n2 1\r\n255\r\n1 2 3 4 5 6\r\n",
    "PPM of 100 levels": b"P6 5 7 100\n" + bytes(b % 101 for b in RANDOM[:105]),
    "PPM 16 bits": b"P6 5 7 65535\n" + RANDOM[:210],
    **{
        f"TIFF {mode}": saved("TIFF", mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK")
    },
    **{
        f"TIFF {c}": saved("TIFF", "RGB", compression=c, strip_size=2600)
        for c in ("tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg")
    },
    "TIFF YCbCr JPEG": saved("TIFF", "YCbCr", compression="jpeg"),
    "TIFF fax": saved("TIFF", "1", compression="group4"),
    "BigTIFF": saved("TIFF", "RGB", big_tiff=True),
    "TIFF planes": tiff(
        RGB | {273: None, 279: [360] * 3, 284: 2}, [RANDOM[i : i + 360] for i in range(3)]
    ),
    "TIFF tiles": tiff(
        RGB | {322: 16, 323: 16, 324: None, 325: [768] * 4}, [RANDOM[i : i + 768] for i in range(4)]
    ),
    "TIFF 16 bits": tiff(RGB | {258: [16] * 3, 273: None, 279: 2160}, [RANDOM[:2160]]),
    "TIFF white is zero": tiff(RGB | {258: 4, 262: 0, 277: 1, 273: None, 279: 180}, [RANDOM[:180]]),
    "TIFF premultiplied": tiff(
        RGB | {258: [8] * 4, 277: 4, 338: 1, 273: None, 279: 1440}, [RANDOM[:1440]]
    ),
}
