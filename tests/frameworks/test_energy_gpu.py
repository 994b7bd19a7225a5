"""The real NVML, against nvidia-smi."""

import contextlib
import itertools
import threading
import time

import pytest
import torch

from emlio.energy import Monitor
from tests.support.processes import run


def watts_of_all_gpus():
    result = run("nvidia-smi", "--query-gpu=power.draw", "--format=csv,noheader,nounits")
    return sum(map(float, result.stdout.split()))


@contextlib.contextmanager
def multiplying():
    done = threading.Event()
    matrix = torch.randn(4096, 4096, device="cuda")

    def work():
        while not done.is_set():
            (matrix @ matrix).sum().item()

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@pytest.mark.gpu
@pytest.mark.parametrize("load", [contextlib.nullcontext, multiplying])
def test_gpu_energy_agrees_with_the_power_that_nvidia_smi_shows(load):
    with load(), Monitor() as monitor:
        time.sleep(3)  # nvidia-smi shows an average over the last second
        samples = []
        with monitor.window("steady") as window:
            while not samples or samples[-1][0] - samples[0][0] < 10:
                samples.append((time.monotonic(), watts_of_all_gpus()))
    joules = sum((b - a) * (p + q) / 2 for (a, p), (b, q) in itertools.pairwise(samples))
    shown = joules / (samples[-1][0] - samples[0][0])
    gpu, share = window["gpu"], window["process_gpu"]
    print(f"{gpu['joules'] / window['seconds']:.1f} W, nvidia-smi {shown:.1f} W: {gpu} {share}")
    assert gpu["kind"] == "measured", gpu
    assert gpu["joules"] / window["seconds"] == pytest.approx(shown, rel=0.1)
    # In a container, NVML knows our process by another number.
    assert share["kind"] == "unavailable" or 0 <= share["joules"] <= 1.01 * gpu["joules"]
