"""Does a job that is killed twice in one epoch end as an unbroken one does?"""

import collections
import dataclasses
import shutil
import sys
import tempfile
from pathlib import Path

import torch

from bench.process import WORK, served
from bench.training.job import Job, run
from tests.support import fashion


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


def _bits(job: Job) -> torch.Tensor:
    tensors = torch.load(job.result)["weights"].values()
    return torch.cat([tensor.float().flatten() for tensor in tensors]).view(torch.int32)


def _samples(steps: list[tuple[int, int, list[int]]], epoch: int) -> collections.Counter[int]:
    return collections.Counter(n for at, _, numbers in steps if at == epoch for n in numbers)


def main() -> int:
    shards = fashion.shards(WORK / "fashion-mnist/train", "train")
    with served(shards) as url, tempfile.TemporaryDirectory() as folder:
        outcome = measure(Job(Path(folder), url), kills=(637, 861))  # an epoch has 469 steps
    print(f"on 2 ranks: {outcome.changed_weights} of {outcome.weights} weights differ")
    print(
        f"on 3 ranks: of {outcome.remaining} remaining samples, {outcome.missed} were missed; "
        f"{outcome.surplus} were taken once too often"
    )
    return int(any((outcome.changed_weights, outcome.missed, outcome.surplus)))


if __name__ == "__main__":
    sys.exit(main())
