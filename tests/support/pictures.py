"""JPEG, PNG, GIF and WebP files of every kind, tidy and untidy."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

import emlio
from tests.support.writers import picture, write_folder

ORIENTATION = 0x0112
ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
ADAM7 += [(1, 0, 2, 1)]


def noise(mode, height=64, width=96, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 4), dtype=np.uint8)
    if mode == "CMYK":
        return Image.frombytes(mode, (width, height), pixels.tobytes())
    return Image.fromarray(pixels).convert(mode)


def encode(image, format, **options):
    encoded = io.BytesIO()
    image.save(encoded, format, **options)
    return encoded.getvalue()


def patch(file, marker, offset, content):
    at = file.index(marker) + offset
    return file[:at] + content + file[at + len(content) :]


def resampled(subsampling, factors):
    """Pillow writes few samplings, but its blocks also fill any other with as many of them."""
    file = encode(noise("RGB"), "JPEG", subsampling=subsampling)
    return patch(file, b"\xff\xc0", 11, bytes([factors]))


def png(height, width, depth, colour_type, interlaced, rows):
    def chunk(name, body):
        return (
            struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
        )

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlaced)
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")
    )


def interlaced_png():
    pixels = np.asarray(noise("RGB", 37, 43))
    rows = [row for top, left, down, across in ADAM7 for row in pixels[top::down, left::across]]
    return png(37, 43, 8, 2, True, rows)


def dataset_of(root, file):
    return emlio.open(write_folder(root, {"class/odd.JPEG": file}))


KINDS = {
    "4:4:4": lambda: encode(noise("RGB"), "JPEG", subsampling=0),
    "4:2:2": lambda: encode(noise("RGB", 61, 83), "JPEG", subsampling=1),
    "4:2:0": lambda: encode(noise("RGB", 61, 83), "JPEG", subsampling=2),
    "4:4:0": lambda: resampled(1, 0x12),
    "4:1:1": lambda: resampled(2, 0x41),
    "grey JPEG": lambda: encode(noise("L"), "JPEG"),
    "CMYK": lambda: encode(noise("CMYK"), "JPEG"),
    "YCCK": lambda: patch(encode(noise("CMYK"), "JPEG"), b"Adobe", 11, b"\2"),
    "progressive": lambda: encode(noise("RGB"), "JPEG", progressive=True),
    "restarts": lambda: encode(noise("RGB"), "JPEG", restart_marker_blocks=2),
    "MPO": lambda: encode(noise("RGB"), "MPO", save_all=True, append_images=[noise("L")]),
    "PNG": lambda: encode(noise("RGB"), "PNG"),
    "alpha": lambda: encode(noise("RGBA"), "PNG"),
    "grey PNG": lambda: encode(noise("L"), "PNG", transparency=7),
    "grey with alpha": lambda: encode(noise("LA"), "PNG"),
    "1-bit": lambda: encode(noise("1"), "PNG"),
    "palette": lambda: encode(noise("RGB").quantize(16), "PNG", transparency=3),
    "interlaced": interlaced_png,
    "GIF": lambda: encode(noise("RGB"), "GIF"),
    "lossy WebP": lambda: encode(noise("RGB"), "WEBP"),
    "WebP with alpha": lambda: encode(noise("RGBA"), "WEBP"),
    "lossless WebP": lambda: encode(noise("RGBA"), "WEBP", lossless=True),
    "animated WebP": lambda: encode(
        noise("RGBA", 20, 30).crop((-10, -8, 50, 40)),
        "WEBP",
        save_all=True,
        append_images=[noise("RGBA", 48, 60)],
    ),
}
UNTIDY = {
    "bytes after the end": lambda file: file + b"\0\xffjunk" * 50,
    "bytes before the end": lambda file: file[:-2] + b"junk" * 9 + file[-2:],
    "bytes between headers": lambda file: file.replace(b"\xff\xdb", b"junk\xff\xdb", 1),
    "no end marker": lambda file: file[:-2],
    "an unknown JFIF version": lambda file: patch(file, b"JFIF", 5, b"\7"),
    "unreadable EXIF": lambda file: (
        file[:2] + b"\xff\xe1\0\x10Exif\0\0II*\0\xff\xff\xff\xff" + file[2:]
    ),
}
OTHERS = {
    "empty": b"",
    "HTML": b"\xef\xbb\xbf\n<!DOCTYPE html>\n<title>404 Not Found</title>",
    "XML": b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>',
    "text": b"Too many requests\n",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "AVIF": b"\0\0\0\x1cftypavif\0\0\0\0avifmif1miaf",
    "HEIC": b"\0\0\0\x18ftypheic\0\0\0\0mif1heic",
    "00 01 02": bytes(range(100)),
    "JPEG 2000": picture(0, format="JPEG2000"),
    "JPEG XL": b"\0\0\0\x0cJXL \r\n\x87\n",
    "QOI": picture(0, format="QOI"),
    "TGA": picture(0, format="TGA"),
    "icon": picture(0, format="ICO"),
    "DICOM": bytes(128) + b"DICM",
}
