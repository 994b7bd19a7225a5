"""Starts suite.py with inject.c preloaded, and with nothing of the user's environment."""

import os
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = ROOT / "build/release"

environment = {
    "PATH": f"{BUILD}:{os.environ['PATH']}:/usr/sbin",
    "PYTHONPATH": f"{ROOT / 'python'}:{ROOT}",
    "LD_PRELOAD": str(BUILD / "tests/faults/libinject.so"),
    "ASAN_OPTIONS": "exitcode=99:verify_asan_link_order=0",
    "UBSAN_OPTIONS": "exitcode=99",
    "OPENBLAS_NUM_THREADS": "1",
    "EMLIO_NVML_LIBRARY": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
}
environment |= {name: os.environ[name] for name in ("EMLIO_BINARY", "TMPDIR") if name in os.environ}
os.execve(sys.executable, [sys.executable, HERE / "suite.py", *sys.argv[1:]], environment)
