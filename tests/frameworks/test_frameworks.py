"""The Lightning, Accelerate and JAX examples learn from class-sorted shards, and resume."""

import re

import pytest
import torch

from tests.support import fashion, launch
from tests.support.processes import ROOT, missing

TRAIN, TEST = 2000, 501  # 32 steps on two ranks, and a validation that needs padding
LEARNT = 0.7  # of a possible 0.8 or so; chance is 0.1


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    if not fashion.ORIGIN.exists():
        missing("needs Debian's dataset-fashion-mnist")
    root = tmp_path_factory.mktemp("fashion")
    fashion.shards(root / "train", "train", TRAIN)
    fashion.shards(root / "test", "test", TEST)
    return root


@pytest.fixture
def sources(serve, shards):
    url = serve(f"train={shards / 'train'}", f"test={shards / 'test'}").url
    return f"{url}/train", f"{url}/test"


def final_score(output):
    """The right answers of the last validation, which must have counted each sample once."""
    right, total = map(int, re.findall(r"top-1 \S+ \((\d+) of (\d+)\)", output)[-1])
    assert total == TEST
    assert right / total > LEARNT
    return right


def test_lightning_example(tmp_path, sources):
    command = ROOT / "examples/train_lightning.py", *sources, "--epochs", 2
    output = launch.run(2, *command, "--devices", 2, "--checkpoints", tmp_path)
    final_score(output)
    saved = torch.load(tmp_path / "epoch=1-step=50.ckpt")
    (state,) = saved["loops"]["fit_loop"]["state_dict"]["combined_loader"]
    assert (state["epoch"], state["position"]) == (1, (50 - 32) * 2 * 32)


@pytest.mark.gpu
@pytest.mark.timeout(600)
def test_lightning_example_resumes_on_a_gpu(tmp_path, sources):
    command = ROOT / "examples/train_lightning.py", *sources, "--checkpoints", tmp_path
    assert "used: True" in launch.run(None, *command, "--epochs", 1, gpu=True)
    resume = "--resume", tmp_path / "epoch=0-step=50.ckpt"
    final_score(launch.run(None, *command, "--epochs", 2, *resume, gpu=True))
    saved = torch.load(tmp_path / "epoch=1-step=100.ckpt")
    (state,) = saved["loops"]["fit_loop"]["state_dict"]["combined_loader"]
    assert (state["epoch"], state["position"]) == (1, (100 - 63) * 32)


def test_accelerate_example_resumes_to_the_weights_of_an_unbroken_run(tmp_path, sources):
    def train(steps, name):
        script = ROOT / "examples/train_accelerate.py"
        return launch.run(2, script, *sources, "--steps", steps, "--checkpoint", tmp_path / name)

    whole = train(80, "whole")
    train(45, "broken")
    resumed = train(80, "broken")
    assert "resuming at epoch 1 step 13" in resumed
    assert final_score(resumed) == final_score(whole)
    expected, got = (tmp_path / name / "model.safetensors" for name in ("whole", "broken"))
    assert got.read_bytes() == expected.read_bytes()


@pytest.mark.gpu
@pytest.mark.timeout(600)
def test_accelerate_example_resumes_on_a_gpu(tmp_path, sources):
    command = ROOT / "examples/train_accelerate.py", *sources, "--checkpoint", tmp_path / "saved"
    launch.run(None, *command, "--steps", 70, gpu=True)
    output = launch.run(None, *command, "--steps", 140, gpu=True)
    assert "resuming at epoch 1 step 7" in output
    final_score(output)


def test_jax_example(sources, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    final_score(launch.run(None, ROOT / "examples/train_jax.py", *sources))
