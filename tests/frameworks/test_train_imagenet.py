"""examples/train_imagenet.py as users run it, on a few tiny images."""

import contextlib
import os
import re
import runpy
import signal
import sys
from pathlib import Path

import pytest
import torch
import torchvision
from torchvision import transforms

import emlio
from tests.support import launch
from tests.support.processes import ROOT, run
from tests.support.writers import picture, write_folder, write_pictures, write_tfrecord

SCRIPT = ROOT / "examples/train_imagenet.py"
TINY = "--size", 32, "--batch-size", 2
VAL_LABELS = [1, 1, 2, 2, 2]  # class 0 is absent, and two ranks need padding


@pytest.fixture
def val(tmp_path):
    files = {f"class{label:02}/{i}.jpg": picture(100 + i) for i, label in enumerate(VAL_LABELS)}
    return write_folder(tmp_path / "val", files)


@pytest.fixture
def sources(tmp_path, serve, val):
    url = serve(f"train={write_pictures(tmp_path / 'train', 3, 4)}", f"val={val}").url
    return f"{url}/train", f"{url}/val"


def scores(output):
    """For each validation: its epoch, the right answers, and the samples."""
    found = re.findall(r"epoch (\d+): top-1 \S+ \((\d+) of (\d+)\)", output)
    return [tuple(map(int, numbers)) for numbers in found]


def right_answers(checkpoint, val):
    model = torchvision.models.resnet50(num_classes=3).eval()
    model.load_state_dict(checkpoint["model"])
    steps = transforms.Resize(36), transforms.CenterCrop(32), transforms.ToTensor()
    normalise = transforms.Normalize(emlio.IMAGENET_MEAN, emlio.IMAGENET_STD)
    folder = torchvision.datasets.ImageFolder(val, transforms.Compose([*steps, normalise]))
    answers = model(torch.stack([image for image, _ in folder])).argmax(1)
    return int((answers == torch.tensor(VAL_LABELS)).sum())


def second_rank_of(checkpoint):
    """The process that has this test's checkpoint among its arguments, and RANK=1."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if bytes(checkpoint) in (process / "cmdline").read_bytes().split(b"\0") and (
                b"RANK=1" in (process / "environ").read_bytes().split(b"\0")
            ):
                return int(process.name)


@pytest.mark.timeout(300)
def test_sigterm_to_one_rank_stops_both_and_the_resumed_job_ends_as_an_unbroken_one(
    tmp_path, sources, val
):
    command = SCRIPT, *sources, *TINY, "--epochs", 2, "--checkpoint"
    whole = launch.run(2, *command, tmp_path / "whole.pt")

    with launch.launched(2, *command, tmp_path / "broken.pt", "--checkpoint-steps", 1) as job:
        assert any("step 1: loss" in line for line in job.stdout)
        os.kill(second_rank_of(tmp_path / "broken.pt"), signal.SIGTERM)
        stopped = job.stdout.read()
    assert re.search(r"exitcode\s*: 143", stopped), stopped
    resumed = launch.run(2, *command, tmp_path / "broken.pt")
    assert "resuming at epoch" in resumed

    expected, got = (torch.load(tmp_path / name) for name in ("whole.pt", "broken.pt"))
    torch.testing.assert_close(got["model"], expected["model"], rtol=0, atol=0)
    assert got["loader"] == expected["loader"]
    assert scores(stopped + resumed) == scores(whole)
    assert scores(whole)[-1] == (1, right_answers(expected, val), len(VAL_LABELS))
    assert not list(tmp_path.glob("*.draft"))


def test_vgg19_trains_without_torchrun_on_shards_labelled_from_one(tmp_path):
    records = [{"image/encoded": picture(i), "image/class/label": i + 1} for i in range(3)]
    shard = write_tfrecord(tmp_path / "a.tfrecord", records)
    options = "--model", "vgg19", "--epochs", 1, "--classes", 3, "--label-offset", -1
    checkpoint = tmp_path / "checkpoint.pt"
    output = launch.run(None, SCRIPT, shard, shard, *TINY, *options, "--checkpoint", checkpoint)

    saved = torch.load(checkpoint, mmap=True)
    checkpoint.unlink()  # a gigabyte
    assert saved["model"]["classifier.6.bias"].count_nonzero() == 3  # they begin as zeros
    assert (saved["loader"]["epoch"], saved["loader"]["position"]) == (1, 0)
    assert [(epoch, total) for epoch, _, total in scores(output)] == [(0, 3)]


@pytest.mark.parametrize(
    ("recipe", "model", "head"),
    [("v2", "resnet50", "fc.weight"), ("deit", "deit_tiny_patch16_224", "head.weight")],
)
def test_a_published_recipe_trains_and_validates(tmp_path, val, recipe, model, head):
    train, checkpoint = write_pictures(tmp_path / "train", 3, 2), tmp_path / "checkpoint.pt"
    options = "--recipe", recipe, "--model", model, "--epochs", 1, "--checkpoint", checkpoint
    output = launch.run(None, SCRIPT, train, val, *TINY, *options)

    assert [(epoch, total) for epoch, _, total in scores(output)] == [(0, 5)]
    assert re.search(r"averaged weights: top-1 \S+ \(\d of 5\)", output)
    saved = torch.load(checkpoint, mmap=True)
    checkpoint.unlink()
    assert all(tensor.isfinite().all() for tensor in saved["model"].values())
    assert not torch.equal(saved["model"][head], saved["average"][f"module.{head}"])


def recipe_of(name):
    """As it was published: with its first model, its epochs, and a global batch of 1,024."""
    recipe = runpy.run_path(str(SCRIPT))["RECIPES"][name]
    return recipe(recipe.models[0], recipe.default_epochs, 1024)


def rates_of(recipe):
    return pytest.approx([recipe.learning_rate(e + 0.7) for e in range(recipe.epochs)], rel=1e-6)


def test_v2_has_the_rates_of_the_schedulers_that_torchvision_uses():
    schedulers = torch.optim.lr_scheduler
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.5)
    decay = schedulers.CosineAnnealingLR(optimizer, T_max=595)
    warmup = schedulers.LinearLR(optimizer, start_factor=0.01, total_iters=5)
    schedule, rates = schedulers.SequentialLR(optimizer, [warmup, decay], [5]), []
    for _ in range(600):
        rates += schedule.get_last_lr()
        optimizer.step()
        schedule.step()
    assert rates == rates_of(recipe_of("v2"))


def test_deit_has_the_rates_and_the_weight_decay_that_timm_gives_it():
    import timm.optim
    import timm.scheduler

    def decays(optimizer):
        return {p: g["weight_decay"] for g in optimizer.param_groups for p in g["params"]}

    recipe = recipe_of("deit")
    with torch.device("meta"):
        network = recipe.network(1000, 224)
    optimizer = timm.optim.create_optimizer_v2(network, "adamw", lr=1e-3, weight_decay=0.05)
    assert decays(recipe.optimizer(network)) == decays(optimizer)
    schedule = timm.scheduler.CosineLRScheduler(
        optimizer, t_initial=300, lr_min=1e-5, warmup_t=5, warmup_lr_init=1e-6
    )
    rates = []
    for epoch in range(300):
        rates.append(optimizer.param_groups[0]["lr"])
        schedule.step(epoch)
    assert rates == rates_of(recipe)


@pytest.mark.gpu
@pytest.mark.timeout(600)
@pytest.mark.parametrize("torchrun", [False, True], ids=["alone", "torchrun"])
def test_training_and_resuming_on_gpus(tmp_path, sources, torchrun):
    ranks = min(torch.cuda.device_count(), 2) if torchrun else None
    command = SCRIPT, *sources, *TINY, "--bfloat16", "--checkpoint", tmp_path / "checkpoint.pt"
    launch.run(ranks, *command, "--epochs", 1, gpu=True)
    output = launch.run(ranks, *command, "--epochs", 2, gpu=True)

    assert "resuming at epoch 1 step 0" in output
    assert [(epoch, total) for epoch, _, total in scores(output)] == [(0, 5), (1, 5)]
    weights = torch.load(tmp_path / "checkpoint.pt")["model"].values()
    assert all(tensor.is_cuda and tensor.isfinite().all() for tensor in weights)


def test_the_gpu_script_fails_without_a_gpu():
    script = ROOT / "scripts/gpu-tests"
    result = run(script, sys.executable, env={"CUDA_VISIBLE_DEVICES": ""}, status=1)
    assert "finds no GPU" in result.stderr
    assert "Usage" in run(script, status=2).stderr
