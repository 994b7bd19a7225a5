"""Does a network learn as well from class-sorted shards as from PyTorch's DataLoader?

A loader matches if its mean accuracy over the seeds is no further from the DataLoader's mean than
the DataLoader's best seed is from its worst. The unshuffled control must not match. The same goes
for native augmentation beside torchvision's, where the control does not augment.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

from bench.training.job import Job, run

STOCK, EMLIO, CONTROL = "DataLoader", "EMLIO", "EMLIO, shuffle=False"

# How each loader's job differs from the given one: the stock loader, ours, and the control.
Loaders = Mapping[str, Mapping[str, Any]]
SHUFFLING: Loaders = {STOCK: {"url": None}, EMLIO: {}, CONTROL: {"shuffle": False}}
AUGMENTING: Loaders = {
    STOCK: {"url": None, "augment": True},
    EMLIO: {"augment": True},
    "EMLIO, flips only": {},
}


def measure(
    job: Job, seeds: int, loaders: Loaders = SHUFFLING, ranks: int = 2
) -> dict[str, list[float]]:
    """Each loader's test accuracy for each seed."""
    import torch

    jobs = {
        (name, seed): dataclasses.replace(
            job, folder=job.folder / f"{name} {seed}", seed=seed, **change
        )
        for name, change in loaders.items()
        for seed in range(seeds)
    }
    run(ranks, *jobs.values())
    return {
        name: [torch.load(jobs[name, seed].result)["accuracy"] for seed in range(seeds)]
        for name in loaders
    }
