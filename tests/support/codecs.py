"""Compressors, by the extension of their files. zstd's is the real command."""

import bz2
import gzip
import lzma
import subprocess
import zlib

from tests.support.processes import program


def zstd(data, *flags, command="zstd"):
    words = [program(command), "-c", *flags]
    return subprocess.run(words, input=data, capture_output=True, check=True).stdout


COMPRESS = {
    ".gz": gzip.compress,
    ".zz": zlib.compress,
    ".zst": zstd,
    ".xz": lambda data: lzma.compress(data, preset=0),
    ".bz2": bz2.compress,
}
