"""Jobs, and their ranks, start from an interpreter that has PyTorch imported."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import launch

WARM = Path(__file__).with_name("warm.py")


@pytest.fixture(scope="session")
def warm_python(tmp_path_factory):
    """A program that stands in for `python`, on the CPU."""
    folder = tmp_path_factory.mktemp("warm")
    address, python = folder / "socket", folder / "python"
    call = shlex.join(["env", f"WARM_SOCKET={address}", sys.executable, "-IS", str(WARM)])
    python.write_text(
        f'#!/bin/sh\nPYTHON_EXEC=$0 exec {call} "$@"\n'
    )  # torchrun's choice of Python
    python.chmod(0o755)
    with subprocess.Popen(
        # With frozen modules on its stack, torchrun searches every module at each step.
        [sys.executable, "-u", "-Xfrozen_modules=off", WARM, "--serve", address],
        env=os.environ | launch.ENVIRONMENT | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": ""},
        stdin=subprocess.PIPE,  # it ends when this closes
        stdout=subprocess.PIPE,
    ) as server:
        assert server.stdout.readline() == b"ready\n"
        yield python


@pytest.fixture(autouse=True)
def warm_launches(request, monkeypatch):
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr(launch, "PYTHON", request.getfixturevalue("warm_python"))
