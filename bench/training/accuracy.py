"""Does a network learn as well from class-sorted shards as from PyTorch's DataLoader?

A loader matches if its mean accuracy over the seeds is no further from the DataLoader's mean than
the DataLoader's best seed is from its worst. The unshuffled control must not match.
"""

import dataclasses
import statistics
import sys
import tempfile
from pathlib import Path

import torch

from bench.process import WORK, served
from bench.training.job import Job, run
from tests.support import fashion

STOCK, EMLIO, CONTROL = "DataLoader", "EMLIO", "EMLIO, shuffle=False"


def measure(job: Job, seeds: int) -> dict[str, list[float]]:
    """Each contender's test accuracy for each seed, on two ranks."""
    changes = {STOCK: {"url": None}, EMLIO: {}, CONTROL: {"shuffle": False}}
    jobs = {
        (name, seed): dataclasses.replace(
            job, folder=job.folder / f"{name} {seed}", seed=seed, **change
        )
        for name, change in changes.items()
        for seed in range(seeds)
    }
    run(2, *jobs.values())
    return {
        name: [torch.load(jobs[name, seed].result)["accuracy"] for seed in range(seeds)]
        for name in changes
    }


def main() -> int:
    shards = fashion.shards(WORK / "fashion-mnist/train", "train")
    with served(shards) as url, tempfile.TemporaryDirectory() as folder:
        accuracies = measure(Job(Path(folder), url), seeds=3)
    stock = accuracies[STOCK]
    matches = {}
    for name, values in accuracies.items():
        mean = statistics.mean(values)
        matches[name] = abs(mean - statistics.mean(stock)) <= max(stock) - min(stock)
        print(
            f"{name:22}{'  '.join(f'{value:.2%}' for value in values)}   mean {mean:.2%}   "
            f"spread {max(values) - min(values):.2%}   {'matches' if matches[name] else 'differs'}"
        )
    return int(not matches[EMLIO] or matches[CONTROL])


if __name__ == "__main__":
    sys.exit(main())
