"""One DDP rank that trains a small CNN on Fashion-MNIST. Each argument is an encoded Job."""

import dataclasses
import json
import os
import signal
import sys
from typing import Any

import PIL.Image
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler

import emlio
from bench.baselines import task
from bench.training.job import Job
from tests.support import fashion

SIZE = 28
SCALE = (0.7, 1.0)


class Original(Dataset):
    """Fashion-MNIST from its own files, in the order of the shards."""

    def __init__(self, split: str, count: int | None = None) -> None:
        images, labels = map(torch.from_numpy, fashion.read(split, count))
        self.images = (images[:, None] / 255 - fashion.MEAN) / fashion.STD
        self.labels = labels

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        image = self.images[index]
        return image.flip(-1) if torch.rand(()) < 0.5 else image, self.labels[index], index, True


class Augmented(Dataset):
    """The same through torchvision's transforms, on Pillow images."""

    def __init__(self, count: int) -> None:
        from torchvision.transforms import InterpolationMode, v2

        self.images, self.labels = fashion.read("train", count)
        self.transform = v2.Compose(
            [
                v2.RandomResizedCrop(SIZE, SCALE),
                v2.RandomHorizontalFlip(),
                v2.RandAugment(
                    task.OPERATIONS, task.MAGNITUDE, interpolation=InterpolationMode.BILINEAR
                ),
                v2.PILToTensor(),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize([fashion.MEAN], [fashion.STD]),
                v2.RandomErasing(task.ERASING),
            ]
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        image = self.transform(PIL.Image.fromarray(self.images[index]))
        return image, self.labels[index], index, True


def make_loader(job: Job) -> Any:
    if job.url is None:
        dataset = Augmented(job.samples) if job.augment else Original("train", job.samples)
        sampler = DistributedSampler(dataset, shuffle=job.shuffle, seed=job.seed)
        return DataLoader(dataset, job.batch_size, sampler=sampler)
    image = emlio.Image(size=SIZE, flip=True, mode="L", mean=fashion.MEAN, std=fashion.STD)
    if job.augment:
        augment = [
            emlio.augment.RandAugment(task.OPERATIONS, task.MAGNITUDE, interpolation="bilinear"),
            emlio.augment.RandomErasing(task.ERASING),
        ]
        image = dataclasses.replace(image, crop="random", scale=SCALE, augment=augment)
    fields = image, emlio.Label(), emlio.Index(), emlio.Valid()
    return emlio.torch.Loader(job.url, job.batch_size, fields, shuffle=job.shuffle, seed=job.seed)


def make_network() -> nn.Module:
    def halving(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]

    return nn.Sequential(*halving(1, 8), *halving(8, 16), nn.Flatten(), nn.Linear(16 * 7 * 7, 10))


def train(job: Job) -> nn.Module:
    torch.manual_seed(job.seed)
    network, loader, rank = make_network(), make_loader(job), dist.get_rank()
    model = nn.parallel.DistributedDataParallel(network)
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    parts = {"model": network, "optimizer": optimizer, "loader": loader}
    first_epoch = step = 0
    if job.checkpoint.exists():
        saved = torch.load(job.checkpoint)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        first_epoch, step = loader.epoch, loader.epoch * len(loader) + loader.step

    with job.journal(rank).open("w", buffering=1) as journal:
        for epoch in range(first_epoch, job.epochs):
            loader.sampler.set_epoch(epoch)
            for images, labels, indices, valid in loader:
                optimizer.param_groups[0]["lr"] = 0.05 * (1 - step / (job.epochs * len(loader)))
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(images), labels).backward()
                optimizer.step()
                step += 1
                print(json.dumps([epoch, step, indices[valid].tolist()]), file=journal)
                if step == job.killed_at:
                    os.kill(os.getpid(), signal.SIGKILL)
                if job.url and rank == 0 and step % job.checkpoint_steps == 0:
                    torch.save({name: p.state_dict() for name, p in parts.items()}, job.checkpoint)
    return network


@torch.no_grad()
def accuracy(network: nn.Module, test: Original) -> float:
    answers = torch.cat([network.eval()(images).argmax(1) for images in test.images.split(250)])
    return int((answers == test.labels).sum()) / len(test)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    test = Original("test")
    for job in map(Job.decode, sys.argv[1:]):
        job.folder.mkdir(parents=True, exist_ok=True)
        network = train(job)
        if dist.get_rank() == 0:
            result = {"weights": network.state_dict(), "accuracy": accuracy(network, test)}
            torch.save(result, job.result)
    dist.barrier()
    dist.destroy_process_group()
