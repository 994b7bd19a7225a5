"""Trains ResNet-50 or VGG-19 on ImageNet, on GPUs or CPUs, alone or under torchrun.

    torchrun --nproc-per-node 8 train_imagenet.py emlio://storage1/train emlio://storage1/val

SIGTERM saves a checkpoint and ends the job with status 143. The same command then goes on with the
next batch, also on another number of ranks.
"""

import argparse
import math
import os
import signal
import sys
import threading
from pathlib import Path

import torch
import torch.distributed as dist
import torchvision
from torch.nn.parallel import DistributedDataParallel

import emlio

LEARNING_RATES = {"resnet50": 0.1, "vgg19": 0.01}  # for a global batch of 256
WARMUP_EPOCHS = 5


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("train", help="class folders or shards: a path, a pattern or an emlio:// URL")
    add("val")
    add("--model", choices=LEARNING_RATES, default="resnet50")
    add("--epochs", type=int, default=90)
    add("--batch-size", type=int, default=64, help="for each rank")
    add("--size", type=int, default=224, help="of the crops")
    add("--classes", type=int, default=1000, help="of shards; class folders are counted")
    add("--label-offset", type=int, default=0, help="-1 for shards whose labels begin at 1")
    add("--bfloat16", action="store_true", help="train in mixed precision")
    add("--checkpoint", type=Path, default=Path("checkpoint.pt"), help="on rank 0's machine")
    add("--checkpoint-steps", type=int, default=500, help="save this often, and after each epoch")
    return parser.parse_args()


def join_ranks() -> torch.device:
    device, backend = torch.device("cpu"), "gloo"
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        backend = "cpu:gloo,cuda:nccl"
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    if "RANK" in os.environ:
        dist.init_process_group(backend)
    else:
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    return device


def make_loaders(
    args: argparse.Namespace, device: torch.device
) -> tuple[emlio.Loader, emlio.Loader]:
    dataset = emlio.open(args.train)
    # With the training set's names, a class that `val` lacks does not shift the others.
    label = emlio.Label(offset=args.label_offset, classes=dataset.classes or args.classes)
    pixels = {"size": args.size, "mean": emlio.IMAGENET_MEAN, "std": emlio.IMAGENET_STD}
    tensors = {"device": device, "memory_format": torch.channels_last}

    fields = emlio.Image(crop="random", flip=True, **pixels), label
    train = emlio.torch.Loader(dataset, args.batch_size, fields, drop_last=True, **tensors)
    fields = emlio.Image(resize=args.size * 256 // 224, **pixels), label, emlio.Valid()
    val = emlio.torch.Loader(args.val, args.batch_size, fields, shuffle=False, **tensors)
    return train, val


def learning_rate(args: argparse.Namespace, epoch: float) -> float:
    """A warm-up, then a cosine. It follows the loader's position, so it has no state to save."""
    peak = LEARNING_RATES[args.model] * args.batch_size * dist.get_world_size() / 256
    return peak * min(epoch / WARMUP_EPOCHS, 1) * (1 + math.cos(math.pi * epoch / args.epochs)) / 2


@torch.no_grad()
def validate(model: torch.nn.Module, val: emlio.Loader, device: torch.device) -> str:
    model.eval()
    counts = torch.zeros(2, dtype=torch.int64, device=device)
    for images, labels, valid in val:  # `valid` is false for the repeats that even out the ranks
        counts[0] += (valid & (model(images).argmax(1) == labels)).sum()
        counts[1] += valid.sum()
    model.train()
    dist.all_reduce(counts)
    right, total = counts.tolist()
    return f"top-1 {right / total:.2%} ({right} of {total})"


def save(path: Path, epoch: int, parts: dict) -> None:
    """The file is always a whole checkpoint. The loader's state is the same on every rank."""
    if dist.get_rank() == 0:
        draft = path.with_name(f"{path.name}.draft")
        with draft.open("wb") as file:
            torch.save({"epoch": epoch} | {name: p.state_dict() for name, p in parts.items()}, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    dist.barrier()


def resume(path: Path, parts: dict) -> int:
    """Returns the epoch to go on with. Rank 0 reads for all, so that none can start afresh."""
    found = [torch.load(path, "cpu") if dist.get_rank() == 0 and path.exists() else None]
    dist.broadcast_object_list(found)
    if found[0] is None:
        return 0
    for name, part in parts.items():
        part.load_state_dict(found[0][name])
    report(f"resuming at epoch {parts['loader'].epoch} step {parts['loader'].step}")
    return found[0]["epoch"]


def on_any_rank(flag: bool) -> bool:
    vote = torch.tensor(int(flag))  # on the CPU, so that reading it does not wait for the GPU
    dist.all_reduce(vote)
    return bool(vote)


def report(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def fit(args: argparse.Namespace, device: torch.device) -> int:
    train, val = make_loaders(args, device)
    torch.manual_seed(0)
    classes = len(train.dataset.classes) or args.classes
    network = torchvision.models.get_model(args.model, num_classes=classes)
    model = DistributedDataParallel(network.to(device, memory_format=torch.channels_last))
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9, weight_decay=1e-4)
    parts = {"model": network, "optimizer": optimizer, "loader": train}
    first_epoch = resume(args.checkpoint, parts)

    terminated = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: terminated.set())
    for epoch in range(first_epoch, args.epochs):
        # A loader that was saved after an epoch's last batch leaves only the validation to do.
        for images, labels in train if train.epoch == epoch else ():
            step = epoch * len(train) + train.step
            torch.manual_seed(step * dist.get_world_size() + dist.get_rank())  # for dropout
            optimizer.param_groups[0]["lr"] = learning_rate(args, (step - 0.5) / len(train))
            with torch.autocast(device.type, torch.bfloat16, enabled=args.bfloat16):
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

            # The signal reaches ranks at different steps, and all must stop after the same one.
            stop = on_any_rank(terminated.is_set())
            if stop or step % args.checkpoint_steps == 0:
                save(args.checkpoint, epoch, parts)
                report(f"epoch {epoch} step {train.step}: loss {loss.item():.3f}, saved")
            if stop:
                return 128 + signal.SIGTERM
        save(args.checkpoint, epoch, parts)
        report(f"epoch {epoch}: {validate(model, val, device)}")
    return 0


if __name__ == "__main__":
    status = fit(parse_arguments(), join_ranks())
    dist.destroy_process_group()
    sys.exit(status)
