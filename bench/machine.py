"""Describes the hardware and the software that a result came from."""

import importlib.metadata
import os
import platform
from pathlib import Path

from tests.support.children import ROOT, Command, RunError, output_of

PACKAGES = ("numpy", "torch", "torchvision", "timm", "nvidia-dali", "pillow", "pyzmq", "msgpack")


def cores() -> int:
    return len(os.sched_getaffinity(0))


def describe(work: Path) -> dict[str, str]:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    disk = _first_line(["findmnt", "--noheadings", "--output=SOURCE,FSTYPE", "--target", work])
    commit = _first_line(["git", "-C", ROOT, "describe", "--always", "--dirty"])
    congestion = Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()
    return {
        "cpu": f"{_cpu_model()}, {cores()} cores",
        "memory": f"{memory / 2**30:.0f} GiB",
        "disk": " ".join(disk.split()),
        "kernel": f"Linux {platform.release()}, {congestion} on loopback",
        "emlio": f"{_first_line(['emlio', '--version'])}, commit {commit}",
        "python": ", ".join([f"Python {platform.python_version()}", *_packages()]),
        "programs": ", ".join(_first_line([name, "--version"]) for name in ("fio", "iperf3")),
    }


def _cpu_model() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def _packages() -> list[str]:
    installed = {dist.name.lower(): dist.version for dist in importlib.metadata.distributions()}
    # DALI's name ends in the CUDA version that it was built for.
    return [
        f"{name} {version}"
        for name, version in sorted(installed.items())
        if name.partition("-cuda")[0] in PACKAGES
    ]


def _first_line(command: Command) -> str:
    try:
        return output_of(command).partition("\n")[0]
    except RunError:
        return f"{command[0]} unavailable"
