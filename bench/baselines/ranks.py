"""A job of several ranks under torchrun, whose steps only sleep and then meet."""

import dataclasses
import json
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.process import python_path
from tests.support import launch
from tests.support.children import Command

RANKS = 4


@dataclass(frozen=True)
class Job:
    source: str
    batch_size: int
    epochs: int
    step_seconds: float = 0
    cache: dict[str, Any] | None = None
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    epoch_seconds: list[float]
    bytes_from: dict[str, int]  # of all ranks
    order: list[int]  # the samples as they were delivered, step by step


def run(job: Job, prefix: Command = ()) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "outcome.json")
        arguments = "-m", __name__, json.dumps(dataclasses.asdict(job)), result
        launch.run(RANKS, *arguments, prefix=[*prefix, "env", f"PYTHONPATH={python_path()}"])
        return Outcome(**json.loads(result.read_text()))


def _train(job: Job, result: Path) -> None:
    import torch.distributed as dist

    import emlio

    dist.init_process_group("gloo")
    cache = None if job.cache is None else emlio.Cache(**job.cache)
    fields = emlio.Record(), emlio.Index()
    steps, seconds = [], []
    with emlio.torch.Loader(
        job.source, job.batch_size, fields, cache=cache, **job.options
    ) as loader:
        dist.barrier()
        for _ in range(job.epochs):
            start = time.perf_counter()
            for _, index in loader:
                time.sleep(job.step_seconds * len(index) / job.batch_size)
                dist.barrier()
                steps.append(index.tolist())
            seconds.append(time.perf_counter() - start)
        own = loader.stats().get("bytes_from", {}), steps
    everyone: list[Any] = [None] * RANKS
    dist.all_gather_object(everyone, own)
    if dist.get_rank() == 0:
        tiers, batches = zip(*everyone, strict=True)
        total = {tier: sum(rank[tier] for rank in tiers) for tier in tiers[0]}
        order = [i for step in zip(*batches, strict=True) for batch in step for i in batch]
        result.write_text(json.dumps(dataclasses.asdict(Outcome(seconds, total, order))))
    dist.destroy_process_group()


if __name__ == "__main__":
    _train(Job(**json.loads(sys.argv[1])), Path(sys.argv[2]))
