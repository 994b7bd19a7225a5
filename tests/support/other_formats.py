"""Valid files in formats that are not read as shards, by name, each with what it is to be called.

Those in samples_of_formats/ were written by pyarrow, fastavro, lmdb, h5py, safetensors, PyTorch,
brotli, python-snappy, zstd, pzstd and lz4.
"""

import bz2
import contextlib
import io
import lzma
import pickle
import sqlite3
import zipfile
from pathlib import Path

import numpy as np

from tests.support.writers import picture

TOKENS = np.arange(1, 4001, dtype="<u2")
SAVED = {
    "a.parquet": "a Parquet file",
    "a.arrow": "an Arrow file",
    "a.arrows": "an Arrow stream",
    "a.orc": "an ORC file",
    "a.avro": "an Avro file",
    "a.mdb": "an LMDB database",
    "a.h5": "an HDF5 file",
    "a.safetensors": "a safetensors file",
    "a.pt": "a PyTorch file",
    "legacy.pt": "a Python pickle",
    "a.zst": "zstd data",
    "long.zst": "zstd data",
    "parallel.zst": "zstd or LZ4 data",
    "a.lz4": "LZ4 data",
    "a.sz": "Snappy data",
    "a.br": "Brotli data",
}


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def write_zip(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("train.bin", TOKENS.tobytes())


def database():
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("create table t (a)")
        return connection.serialize()


FOLDER = Path(__file__).with_name("samples_of_formats")
OTHER_FORMATS = {
    **{name: ((FOLDER / name).read_bytes(), what) for name, what in SAVED.items()},
    "a.xz": (lzma.compress(TOKENS), "xz data"),
    "a.lzma": (lzma.compress(TOKENS, lzma.FORMAT_ALONE), "LZMA data"),
    "a.bz2": (bz2.compress(TOKENS), "bzip2 data"),
    "a.jar": (written(write_zip), "a zip archive"),
    "a.npz": (written(lambda file: np.savez(file, TOKENS)), "a NumPy .npz archive"),
    "a.sqlite": (database(), "an SQLite database"),
    **{f"{n}.pkl": (pickle.dumps(list(range(99)), n), "a Python pickle") for n in (2, 4, 5)},
    "a.jpg": (picture(0), "a JPEG image"),
    "a.png": (picture(0, format="PNG"), "a PNG image"),
}
# These are read, unless they are damaged or lie within other compressed data.
COMPRESSED = {
    name: OTHER_FORMATS.pop(name) for name in ("a.zst", "long.zst", "parallel.zst", "a.xz", "a.bz2")
}
WITH_NO_SIGNATURE = {"a.br"}
