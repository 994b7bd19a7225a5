"""Trains a classifier on ImageNet, on GPUs or CPUs, alone or under torchrun.

    torchrun --nproc-per-node 8 train_imagenet.py emlio://storage1/train emlio://storage1/val

--recipe chooses the model, the augmentation, the optimiser and the schedule:

    basic  ResNet-50 or VGG-19, with crops and flips
    v2     torchvision's recipe for ResNet-50's IMAGENET1K_V2 weights
    deit   DeiT's recipe without distillation, whose models come from timm

The last two were published for a global batch of 1,024, and their rates are scaled to yours.

SIGTERM saves a checkpoint and ends the job with status 143. The same command then goes on with the
next batch, also on another number of ranks.
"""

import argparse
import math
import os
import signal
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist
import torchvision
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import AveragedModel, get_ema_avg_fn

import emlio
from emlio import augment as A

WARMUP_EPOCHS = 5


def cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


def decay_groups(model: torch.nn.Module, exempt: list[torch.nn.Parameter]) -> list[dict]:
    rest = [p for p in model.parameters() if not any(p is other for other in exempt)]
    return [{"params": rest}, {"params": exempt, "weight_decay": 0.0}]


@dataclass
class Basic:
    """A recipe. Its schedule follows the loader's position, so it has no state to save."""

    model_name: str
    epochs: int
    global_batch: int

    models = "resnet50", "vgg19"  # the first is the default
    default_epochs, default_batch = 90, 64
    train_size, val_resize = 224, 256  # for validation crops of 224
    interpolation = "bilinear"
    augment = ()
    repeats = 1
    average_every = 0  # steps between updates of the weights' moving average; 0 keeps none

    def batch_augment(self, classes: int) -> A.MixUpCutMix | None:
        return None

    def network(self, classes: int, size: int) -> torch.nn.Module:
        return torchvision.models.get_model(self.model_name, num_classes=classes)

    def optimizer(self, network: torch.nn.Module) -> torch.optim.Optimizer:
        return torch.optim.SGD(network.parameters(), momentum=0.9, weight_decay=1e-4)

    def learning_rate(self, epoch: float) -> float:
        peak = {"resnet50": 0.1, "vgg19": 0.01}[self.model_name] * self.global_batch / 256
        return peak * min(epoch / WARMUP_EPOCHS, 1) * cosine(epoch / self.epochs)


class V2(Basic):
    """The settings of torchvision's references/classification/train.py for those weights."""

    models = "resnet50", "resnet101", "resnet152"
    default_epochs, default_batch = 600, 128
    train_size, val_resize = 176, 232
    augment = A.TrivialAugmentWide(interpolation="bilinear"), A.RandomErasing(0.1)
    repeats = 4
    average_every, average_from_epoch = 32, WARMUP_EPOCHS

    def batch_augment(self, classes: int) -> A.MixUpCutMix:
        return A.MixUpCutMix(classes, mixup=0.2, cutmix=1.0, smoothing=0.1)

    def optimizer(self, network: torch.nn.Module) -> torch.optim.Optimizer:
        norms = [m for m in network.modules() if isinstance(m, torch.nn.BatchNorm2d)]
        groups = decay_groups(network, [p for norm in norms for p in norm.parameters()])
        return torch.optim.SGD(groups, momentum=0.9, weight_decay=2e-5)

    def learning_rate(self, epoch: float) -> float:
        peak, epoch = 0.5 * self.global_batch / 1024, int(epoch)
        if epoch < WARMUP_EPOCHS:
            return peak * (0.01 + 0.99 * epoch / WARMUP_EPOCHS)
        return peak * cosine((epoch - WARMUP_EPOCHS) / (self.epochs - WARMUP_EPOCHS))

    def average_decay(self) -> float:
        return 1 - min((1 - 0.99998) * self.global_batch * self.average_every / self.epochs, 1)


class DeiT(Basic):
    """The defaults of DeiT's main.py. Its colour jitter is absent, as timm drops it for `--aa`."""

    models = "deit_base_patch16_224", "deit_small_patch16_224", "deit_tiny_patch16_224"
    default_epochs, default_batch = 300, 64
    interpolation = "bicubic"
    augment = A.timm("rand-m9-mstd0.5-inc1"), A.timm_erasing(0.25, mode="pixel")
    repeats = 3
    average_every, average_from_epoch = 1, 0

    def batch_augment(self, classes: int) -> A.MixUpCutMix:
        return A.MixUpCutMix(classes, mixup=0.8, cutmix=1.0, smoothing=0.1)

    def network(self, classes: int, size: int) -> torch.nn.Module:
        import timm

        return timm.create_model(
            self.model_name, num_classes=classes, img_size=size, drop_path_rate=0.1
        )

    def optimizer(self, network: torch.nn.Module) -> torch.optim.Optimizer:
        tokens = network.no_weight_decay()
        exempt = [p for name, p in network.named_parameters() if p.ndim == 1 or name in tokens]
        return torch.optim.AdamW(decay_groups(network, exempt), weight_decay=0.05)

    def learning_rate(self, epoch: float) -> float:
        # DeiT sets each epoch's rate after that epoch, so its schedule runs one late.
        peak, epoch = 5e-4 * self.global_batch / 512, max(int(epoch) - 1, 0)
        if epoch < WARMUP_EPOCHS:
            return 1e-6 + (peak - 1e-6) * epoch / WARMUP_EPOCHS
        return 1e-5 + (peak - 1e-5) * cosine(epoch / self.epochs)

    def average_decay(self) -> float:
        return 0.99996


RECIPES = {"basic": Basic, "v2": V2, "deit": DeiT}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("train", help="class folders or shards: a path, a pattern or an emlio:// URL")
    add("val")
    add("--recipe", choices=RECIPES, default="basic")
    add("--model", help="; ".join(f"{name}: {', '.join(r.models)}" for name, r in RECIPES.items()))
    add("--epochs", type=int, help="by default the recipe's")
    add("--batch-size", type=int, help="for each rank; by default the recipe's")
    add("--size", type=int, default=224, help="of the validation crops; the other sizes follow")
    add("--classes", type=int, default=1000, help="of shards; class folders are counted")
    add("--label-offset", type=int, default=0, help="-1 for shards whose labels begin at 1")
    add("--bfloat16", action="store_true", help="train in mixed precision")
    add("--checkpoint", type=Path, default=Path("checkpoint.pt"), help="on rank 0's machine")
    add("--checkpoint-steps", type=int, default=500, help="save this often, and after each epoch")
    recipe = RECIPES[parser.parse_known_args()[0].recipe]
    parser.set_defaults(
        model=recipe.models[0], epochs=recipe.default_epochs, batch_size=recipe.default_batch
    )
    args = parser.parse_args()
    if args.model not in recipe.models:
        parser.error(f"the models of --recipe {args.recipe} are {', '.join(recipe.models)}")
    return args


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
    args: argparse.Namespace, recipe: Basic, device: torch.device
) -> tuple[emlio.Loader, emlio.Loader]:
    dataset = emlio.open(args.train)
    # With the training set's names, a class that `val` lacks does not shift the others.
    label = emlio.Label(offset=args.label_offset, classes=dataset.classes or args.classes)
    pixels = {
        "interpolation": recipe.interpolation,
        "mean": emlio.IMAGENET_MEAN,
        "std": emlio.IMAGENET_STD,
    }
    tensors = {"device": device, "memory_format": torch.channels_last}

    size = args.size * recipe.train_size // 224
    image = emlio.Image(size=size, crop="random", flip=True, augment=recipe.augment, **pixels)
    train = emlio.torch.Loader(
        dataset,
        args.batch_size,
        (image, label),
        drop_last=True,
        repeats=recipe.repeats,
        batch_augment=recipe.batch_augment(len(dataset.classes) or args.classes),
        **tensors,
    )
    image = emlio.Image(size=args.size, resize=args.size * recipe.val_resize // 224, **pixels)
    fields = image, label, emlio.Valid()
    val = emlio.torch.Loader(args.val, args.batch_size, fields, shuffle=False, **tensors)
    return train, val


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
    recipe = RECIPES[args.recipe](args.model, args.epochs, args.batch_size * dist.get_world_size())
    train, val = make_loaders(args, recipe, device)
    torch.manual_seed(0)
    network = recipe.network(len(train.dataset.classes) or args.classes, args.size)
    model = DistributedDataParallel(network.to(device, memory_format=torch.channels_last))
    optimizer = recipe.optimizer(network)
    parts = {"model": network, "optimizer": optimizer, "loader": train}
    if recipe.average_every:
        update = get_ema_avg_fn(recipe.average_decay())
        parts["average"] = average = AveragedModel(network, device, update, use_buffers=True)
    first_epoch = resume(args.checkpoint, parts)

    terminated = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: terminated.set())
    for epoch in range(first_epoch, args.epochs):
        # A loader that was saved after an epoch's last batch leaves only the validation to do.
        for images, labels in train if train.epoch == epoch else ():
            step = epoch * len(train) + train.step
            torch.manual_seed(step * dist.get_world_size() + dist.get_rank())  # for dropout
            for group in optimizer.param_groups:
                group["lr"] = recipe.learning_rate((step - 0.5) / len(train))
            with torch.autocast(device.type, torch.bfloat16, enabled=args.bfloat16):
                # Mixed labels are already smoothed, and cross_entropy takes them as they are.
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if recipe.average_every and (train.step - 1) % recipe.average_every == 0:
                average.update_parameters(network)
                if epoch < recipe.average_from_epoch:
                    average.n_averaged.zero_()  # so that the next update copies the weights

            # The signal reaches ranks at different steps, and all must stop after the same one.
            stop = on_any_rank(terminated.is_set())
            if stop or step % args.checkpoint_steps == 0:
                save(args.checkpoint, epoch, parts)
                report(f"epoch {epoch} step {train.step}: loss {loss.item():.3f}, saved")
            if stop:
                return 128 + signal.SIGTERM
        save(args.checkpoint, epoch, parts)
        report(f"epoch {epoch}: {validate(model, val, device)}")
        if recipe.average_every:
            report(f"epoch {epoch}, averaged weights: {validate(average, val, device)}")
    return 0


if __name__ == "__main__":
    status = fit(parse_arguments(), join_ranks())
    dist.destroy_process_group()
    sys.exit(status)
