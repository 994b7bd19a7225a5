"""Small datasets in each format, written without EMLIO or TensorFlow."""

import io
import os
import struct
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image


def _crc_of_byte(byte):
    for _ in range(8):
        byte = byte >> 1 ^ (0x82F63B78 if byte & 1 else 0)
    return byte


_CRC_TABLE = [_crc_of_byte(byte) for byte in range(256)]


def crc32c(data, before=0):
    """It does about 10 MB/s, so repeat large records once framed."""
    crc = before ^ 0xFFFFFFFF
    for byte in data:
        crc = _CRC_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    return crc ^ 0xFFFFFFFF


def masked_crc(data):
    """As TFRecords store it."""
    crc = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def frame(payload):
    """One record as it is stored: 12 bytes, the payload, and 4 more."""
    length = struct.pack("<Q", len(payload))
    return b"".join(part + struct.pack("<I", masked_crc(part)) for part in (length, payload))


def varint(number):
    number &= 2**64 - 1
    out = bytearray()
    while number >= 0x80:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*out, number])


def delimited(field_number, content):
    """A length-prefixed protobuf field."""
    return varint(field_number << 3 | 2) + varint(len(content)) + content


def feature(value):
    """A tf.train.Feature from bytes, text, a float, an int, or a list of one of those."""
    values = value if isinstance(value, list) else [value]
    values = [v.encode() if isinstance(v, str) else v for v in values]
    if all(isinstance(v, bytes) for v in values):
        return delimited(1, b"".join(delimited(1, v) for v in values))
    if all(isinstance(v, float) for v in values):
        return delimited(2, delimited(1, struct.pack(f"<{len(values)}f", *values)))
    return delimited(3, delimited(1, b"".join(varint(int(v)) for v in values)))


def example(features):
    """A serialised tf.train.Example from a dict."""
    entries = (delimited(1, k.encode()) + delimited(2, feature(v)) for k, v in features.items())
    return delimited(1, b"".join(delimited(1, entry) for entry in entries))


def write_file(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def write_tfrecord(path, records):
    """Each record is a payload, or a dict of features."""
    payloads = (example(r) if isinstance(r, dict) else r for r in records)
    return write_file(path, b"".join(map(frame, payloads)))


def write_tar(path, members, format=tarfile.PAX_FORMAT):
    """`members` is a dict of name to content, or a list of such pairs."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", format=format) as tar:
        for name, content in members.items() if isinstance(members, dict) else members:
            header = tarfile.TarInfo(name)
            header.size = len(content)
            tar.addfile(header, io.BytesIO(content))
    return write_file(path, archive.getvalue())


def write_folder(root, files):
    """`files` maps a relative name, such as "cat/0.jpg", to its content."""
    for name, content in files.items():
        write_file(Path(root, name), content)
    return Path(root)


def write_names(root, *names):
    """Each file holds its own name."""
    return write_folder(root, {name: os.fsencode(name) for name in names})


def write_shards(root, *names):
    """TFRecord shard i holds one sample, with the label i."""
    return [write_tfrecord(root / name, [{"label": i}]) for i, name in enumerate(names)]


def picture(seed, height=48, width=64, format="JPEG", **options):
    """An encoded image of smooth colours, different for each seed."""
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    encoded = io.BytesIO()
    Image.fromarray(coarse).resize((width, height), Image.BICUBIC).save(encoded, format, **options)
    return encoded.getvalue()


def content_of(number):
    """What write_numbered stores as the "image" of a sample."""
    return b"sample %d;" % number * (1 + number % 5)


def write_numbered(root, *shard_sizes):
    """TFRecord shards in which sample i has the label i and the "image" content_of(i)."""
    start = 0
    for shard, size in enumerate(shard_sizes):
        records = ({"image": content_of(i), "label": i} for i in range(start, start + size))
        write_tfrecord(Path(root, f"{shard:03}.tfrecord"), records)
        start += size
    return Path(root)


def write_pictures(root, classes=3, each=4):
    """A class-folder tree in which sample i is picture(i), with the label i // each."""
    files = {f"class{i // each:02}/{i:05}.jpg": picture(i) for i in range(classes * each)}
    return write_folder(root, files)
