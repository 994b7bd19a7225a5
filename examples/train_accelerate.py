"""Trains a small network on Fashion-MNIST with Accelerate, and resumes in mid-epoch.

accelerate launch train_accelerate.py emlio://storage1/train emlio://storage1/test --steps 500
accelerate launch train_accelerate.py emlio://storage1/train emlio://storage1/test --steps 900
"""

import argparse
import itertools
from pathlib import Path

import torch
from accelerate import Accelerator
from torch import nn

import emlio

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("train")
parser.add_argument("val")
parser.add_argument("--steps", type=int, default=2000, help="in all, with those of earlier runs")
parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint"), help="a shared folder")
args = parser.parse_args()

accelerator = Accelerator(cpu=not torch.cuda.is_available())
torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(1, 16, 4, stride=2), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 13 * 13, 10)
)
model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters(), 3e-3))

# The loaders need no prepare(): they divide the samples and move the batches themselves.
fields = emlio.Image(size=28, mode="L", mean=0.286, std=0.353), emlio.Label(classes=10)
train = emlio.torch.Loader(args.train, 32, fields, device=accelerator.device)
val = emlio.torch.Loader(
    args.val, 256, (*fields, emlio.Valid()), shuffle=False, device=accelerator.device
)
accelerator.register_for_checkpointing(train)
if args.checkpoint.exists():
    accelerator.load_state(args.checkpoint, map_location="cpu")
    accelerator.print(f"resuming at epoch {train.epoch} step {train.step}")

steps_left = max(args.steps - train.epoch * len(train) - train.step, 0)
epoch_after_epoch = itertools.chain.from_iterable(itertools.repeat(train))
for images, labels in itertools.islice(epoch_after_epoch, steps_left):
    optimizer.zero_grad()
    accelerator.backward(nn.functional.cross_entropy(model(images), labels))
    optimizer.step()
accelerator.save_state(args.checkpoint)

counts = torch.zeros(2, dtype=torch.int64, device=accelerator.device)
with torch.no_grad():
    for images, labels, valid in val:  # `valid` is false for the repeats that even out the ranks
        counts[0] += (valid & (model(images).argmax(1) == labels)).sum()
        counts[1] += valid.sum()
right, total = accelerator.reduce(counts, "sum").tolist()
accelerator.print(f"top-1 {right / total:.2%} ({right} of {total})")
# While the model holds the process group, gloo's threads live on, and can abort Python's exit.
accelerator.wait_for_everyone()
model, optimizer = accelerator.free_memory(model, optimizer)
accelerator.end_training()
