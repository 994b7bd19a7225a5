"""examples/train_imagenet.py as users run it, on a few tiny images."""

import contextlib
import os
import re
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
