"""Makes TFRecords of one size: each a tf.train.Example with random `image` bytes and a `label`."""

import ctypes
import functools
from collections.abc import Callable

import numpy as np

HEADER_BYTES = 12  # the payload's length, and that length's CRC
FOOTER_BYTES = 4  # the payload's CRC
LABELS = 100  # few enough that a label is one byte


def records(size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` framed records with payloads of exactly `size` bytes, one in each row."""
    example, image_bytes = _example_of_size(size)
    stride = HEADER_BYTES + size + FOOTER_BYTES
    # Random bytes, so that no disk or link can gain by compressing or deduplicating them.
    words = rng.bit_generator.random_raw(-(-count * stride // 8))
    rows = words.view(np.uint8)[: count * stride].reshape(count, stride)

    length = np.array([[size]], "<u8").view(np.uint8)
    rows[:, :8] = length
    rows[:, 8:HEADER_BYTES] = _masked_crcs(length)

    payloads = rows[:, HEADER_BYTES:-FOOTER_BYTES]
    fixed = np.frombuffer(example, np.uint8)
    label_at = example.index(_LABEL) + len(_LABEL) - 1
    payloads[:, :-image_bytes] = fixed[:-image_bytes]
    payloads[:, label_at] = rng.integers(LABELS, size=count)
    rows[:, -FOOTER_BYTES:] = _masked_crcs(payloads)
    return rows


def _example_of_size(size: int) -> tuple[bytes, int]:
    """An Example of `size` bytes that ends with its image, and the length of that image."""
    for image_bytes in range(size, max(0, size - 100), -1):
        example = _field(1, _LABEL + _feature(b"image", 1, bytes(image_bytes)))
        if len(example) == size:
            return example, image_bytes
    raise ValueError(f"no Example with an image and a label has exactly {size} bytes")


def _feature(name: bytes, kind: int, value: bytes) -> bytes:
    """An entry of Features.feature. `kind` is 1 for a BytesList and 3 for a packed Int64List."""
    return _field(1, _field(1, name) + _field(2, _field(kind, _field(1, value))))


def _field(number: int, body: bytes) -> bytes:
    head = bytearray([number << 3 | 2])
    length = len(body)
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + body


_LABEL = _feature(b"label", 3, b"\0")


def _masked_crcs(rows: np.ndarray) -> np.ndarray:
    """TFRecord's masked CRC32C of each row, as four bytes."""
    crc32c, (count, size), stride = _crc32c(), rows.shape, rows.strides[0]
    starts = range(rows.ctypes.data, rows.ctypes.data + count * stride, stride)
    crcs = ~np.fromiter((crc32c(start, size, 0xFFFFFFFF) for start in starts), np.uint32, count)
    masked = (crcs >> 15 | crcs << 17) + np.uint32(0xA282EAD8)
    return masked.astype("<u4").view(np.uint8).reshape(count, 4)


@functools.cache
def _crc32c() -> Callable[[int, int, int], int]:
    # EMLIO itself needs ISA-L, so it is there wherever there is something to measure.
    function = ctypes.CDLL("libisal.so.2").crc32_iscsi
    function.argtypes = [ctypes.c_void_p, ctypes.c_int, ctypes.c_uint]
    function.restype = ctypes.c_uint
    return function
