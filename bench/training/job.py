"""Describes a run of trainer.py, starts it, and reads what it leaves in its folder."""

import dataclasses
import json
from pathlib import Path

from tests.support import fashion, launch
from tests.support.children import RunError


@dataclasses.dataclass(frozen=True)
class Job:
    folder: Path  # holds the checkpoint, from which a job resumes, and the results
    url: str | None  # None reads the original files with PyTorch's DataLoader
    samples: int = fashion.SAMPLES
    epochs: int = 3
    batch_size: int = 64
    seed: int = 0
    shuffle: bool = True
    augment: bool = False  # with a random crop, RandAugment and erasing, beside the flip
    checkpoint_steps: int = 100
    killed_at: int | None = None  # the step, counted over all epochs, at which ranks get SIGKILL

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint.pt"

    @property
    def result(self) -> Path:
        """The final weights, and their accuracy on the test set."""
        return self.folder / "result.pt"

    def journal(self, rank: int | str) -> Path:
        """A JSON line for each step of the latest run: epoch, step, and samples but padding."""
        return self.folder / f"rank{rank}.jsonl"

    def steps(self) -> list[tuple[int, int, list[int]]]:
        """The lines of every rank's journal."""
        journals = self.folder.glob(self.journal("*").name)
        return [tuple(json.loads(line)) for j in journals for line in j.read_text().splitlines()]

    def encode(self) -> str:
        return json.dumps(dataclasses.asdict(self), default=str)

    @staticmethod
    def decode(text: str) -> "Job":
        values = json.loads(text)
        return Job(**values | {"folder": Path(values["folder"])})


def run(ranks: int, *jobs: Job) -> None:
    """Runs the jobs in turn, under one torchrun. Only the last may be killed."""
    killed = jobs[-1].killed_at is not None
    output = launch.run(
        ranks, "-m", "bench.training.trainer", *map(Job.encode, jobs), status=int(killed)
    )
    if killed and "SIGKILL" not in output:
        raise RunError(f"the job failed before it was killed:\n{output}")
