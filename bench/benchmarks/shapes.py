"""The undecoded records that several benchmarks share."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    name: str
    size: int
    batch_size: int


PHOTO = Shape("110KB", 110_000, 64)
LARGE = Shape("2MB", 2 << 20, 4)
SMALL = Shape("4KB", 4 << 10, 256)
