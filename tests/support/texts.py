"""Small datasets of lines and of tokens, and what a loader makes of them."""

import json
import struct

import numpy as np

import emlio
from tests.support.writers import write_file

ROWS = [
    {"text": 'a "quoted"\nline', "label": 1, "ids": [1, 2, 3]},
    {"text": "é 漢字 😀 \u2028 \x85", "label": 0, "ids": [], "extra": {"a": [None]}},
    {"text": "", "label": 2, "ids": [7]},
]


def write_rows(path, rows, **options):
    return write_file(path, "".join(json.dumps(row, **options) + "\n" for row in rows).encode())


def everything(source, fields, **options):
    with emlio.Loader(source, 100_000, fields, shuffle=False, **options) as loader:
        return next(iter(loader))


MEGATRON_TYPES = {"uint8": 1, "int8": 2, "int16": 3, "int32": 4, "int64": 5, "uint16": 8}


def tokens_of(count, dtype="uint16", seed=0):
    limits = np.iinfo(dtype)
    most = min(limits.max, 2**63 - 1)
    return np.random.default_rng(seed).integers(limits.min, most, count, dtype, endpoint=True)


def windows_of(tokens, length, stride=None):
    if len(tokens) < length:
        return []
    return np.lib.stride_tricks.sliding_window_view(tokens, length)[:: stride or length].tolist()


def write_llmc(path, tokens):
    header = np.zeros(256, np.int32)
    header[:3] = (*((20240520, 1) if tokens.dtype == np.uint16 else (20240801, 7)), len(tokens))
    return write_file(path, header.tobytes() + tokens.tobytes())


def write_megatron(path, tokens):
    lengths = np.array([10, len(tokens) - 10], np.int32)
    offsets = np.array([0, 10 * tokens.itemsize], np.int64)
    head = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, MEGATRON_TYPES[tokens.dtype.name], 2, 3)
    body = lengths.tobytes() + offsets.tobytes() + np.arange(3).tobytes()
    write_file(path.with_suffix(".idx"), head + body)
    return write_file(path, tokens.tobytes())
