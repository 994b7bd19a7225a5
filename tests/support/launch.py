"""Starts torchrun jobs on loopback."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from tests.support.children import ROOT, TIMEOUT_SECONDS, Command, RunError

PYTHON = Path(sys.executable)
ENVIRONMENT = {
    "PYTHONPATH": f"{ROOT / 'python'}:{ROOT}",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",  # so that sums do not depend on the number of cores
}


@contextlib.contextmanager
def launched(
    ranks: int | None, *arguments: object, gpu: bool = False, prefix: Command = ()
) -> Iterator[subprocess.Popen[str]]:
    """Runs a script under torchrun, or with `ranks=None` by itself. Its errors join its output."""
    torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    with subprocess.Popen(
        list(map(str, [*prefix, PYTHON, *(torchrun if ranks else ()), *arguments])),
        env=os.environ | ENVIRONMENT | ({} if gpu else {"CUDA_VISIBLE_DEVICES": ""}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as job:
        try:
            yield job
        finally:
            # The ranks have sessions of their own, so only a living torchrun can end them.
            job.terminate()
            try:
                job.wait(60)
            finally:
                job.kill()


def run(
    ranks: int | None, *arguments: object, status: int = 0, gpu: bool = False, prefix: Command = ()
) -> str:
    """The output of a job that must end with `status`."""
    with launched(ranks, *arguments, gpu=gpu, prefix=prefix) as job:
        output, _ = job.communicate(timeout=4 * TIMEOUT_SECONDS)
    if job.returncode != status:
        raise RunError(f"the job ended with status {job.returncode}, not {status}:\n{output}")
    return output
