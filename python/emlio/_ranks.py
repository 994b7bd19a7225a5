"""Where a loader that was given no ranks finds them."""

import sys
from typing import NamedTuple

from . import _native


class Ranks(NamedTuple):
    rank: int
    world_size: int
    origin: str

    def __str__(self) -> str:
        return f"rank {self.rank} of {self.world_size} ({self.origin})"


def find_ranks() -> Ranks:
    # A program that has not imported torch is not using it, and should not pay for the import.
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return Ranks(distributed.get_rank(), distributed.get_world_size(), "from torch.distributed")
    rank, world_size, launcher = _native.launcher_ranks()
    return Ranks(rank, world_size, f"from {launcher}" if launcher else "no launcher found")
