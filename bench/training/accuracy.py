"""Does a network learn as well from class-sorted shards as from PyTorch's DataLoader?

A loader matches if its mean accuracy over the seeds is no further from the DataLoader's mean than
the DataLoader's best seed is from its worst. The unshuffled control must not match.
"""

import dataclasses

from bench.training.job import Job, run

STOCK, EMLIO, CONTROL = "DataLoader", "EMLIO", "EMLIO, shuffle=False"
LOADERS = STOCK, EMLIO, CONTROL


def measure(job: Job, seeds: int) -> dict[str, list[float]]:
    """Each loader's test accuracy for each seed, on two ranks."""
    import torch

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
