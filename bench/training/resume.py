"""Does a job that is killed twice in one epoch end as an unbroken one does?"""

import collections
import dataclasses
import shutil
from typing import Any

from bench.training.job import Job, run


@dataclasses.dataclass(frozen=True)
class Outcome:
    weights: int
    changed_weights: int  # those that differ in any bit from the unbroken run's
    remaining: int  # samples of the broken epoch that its last checkpoint had not trained on
    missed: int  # of those, on three ranks
    surplus: int  # samples that three ranks took twice, or although they did not remain


def measure(job: Job, kills: tuple[int, int]) -> Outcome:
    """Both kills, and the checkpoints before them, must fall within one epoch."""
    unbroken, broken, wider = (
        dataclasses.replace(job, folder=job.folder / name) for name in ("unbroken", "two", "three")
    )
    kept = []  # steps that were followed by a checkpoint
    for before, kill in zip(([unbroken], []), kills, strict=True):
        run(2, *before, dataclasses.replace(broken, killed_at=kill))
        saved_at = (kill - 1) // job.checkpoint_steps * job.checkpoint_steps
        kept += [line for line in broken.steps() if line[1] <= saved_at]
    shutil.copytree(broken.folder, wider.folder)
    run(2, broken)
    run(3, wider)

    expected, got = (_bits(each) for each in (unbroken, broken))
    epoch = max(kept)[0]
    remaining = collections.Counter(range(job.samples)) - _samples(kept, epoch)
    taken = _samples(wider.steps(), epoch)
    return Outcome(
        weights=len(expected),
        changed_weights=int((expected != got).sum()),
        remaining=remaining.total(),
        missed=(remaining - taken).total(),
        surplus=(taken - remaining).total(),
    )


def _bits(job: Job) -> Any:
    import torch

    tensors = torch.load(job.result)["weights"].values()
    return torch.cat([tensor.float().flatten() for tensor in tensors]).view(torch.int32)


def _samples(steps: list[tuple[int, int, list[int]]], epoch: int) -> collections.Counter[int]:
    return collections.Counter(n for at, _, numbers in steps if at == epoch for n in numbers)
