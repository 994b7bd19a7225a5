"""Where emlio.torch.Loader finds its rank."""

import json
import sys

import pytest
import torch

import emlio
from processes import ROOT, run
from writers import write_file, write_numbered

SCRIPT = b"""
import json, sys
import torch, torch.distributed as dist
import emlio

def read(**options):
    with emlio.torch.Loader(sys.argv[1], 3, emlio.Index(), **options) as loader:
        return torch.cat(list(loader)).tolist()

seen = {"variables": read()}
early = emlio.torch.Loader(sys.argv[1], 3, emlio.Index(), transform=abs, workers=1)
dist.init_process_group("gloo")
rank = dist.get_rank()
seen["world"] = torch.cat(list(early)).tolist()
groups = [dist.new_group([0, 2]), dist.new_group([1, 3])]
seen["group"] = read(group=groups[rank % 2])
try:
    read(group=groups[1 - rank % 2])
except ValueError as error:
    seen["outside"] = str(error)
with open(f"{sys.argv[0]}.{rank}.json", "w") as file:
    json.dump(seen, file)
dist.barrier()
dist.destroy_process_group()
"""


def share(source, rank, world_size):
    with emlio.Loader(source, 3, emlio.Index(), rank=rank, world_size=world_size) as loader:
        return [index for batch in loader for index in batch.tolist()]


def test_under_torchrun_with_two_data_parallel_groups(tmp_path):
    source, script = write_numbered(tmp_path / "data", 26), write_file(tmp_path / "job.py", SCRIPT)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    env = {"PYTHONPATH": str(ROOT / "python"), "GLOO_SOCKET_IFNAME": "lo"}
    run(*torchrun, script, source, env=env, timeout=110)
    for rank in range(4):
        seen = json.loads((tmp_path / f"job.py.{rank}.json").read_text())
        assert seen["variables"] == seen["world"] == share(source, rank, 4)
        assert seen["group"] == share(source, rank // 2, 2)
        assert "not in `group`" in seen["outside"]


@pytest.mark.parametrize(
    "names",
    [("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")],
)
def test_other_launchers_count_until_a_process_group_starts(tmp_path, monkeypatch, names):
    source = write_numbered(tmp_path / "data", 26)
    monkeypatch.setenv(names[0], "1")
    monkeypatch.setenv(names[1], "3")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with emlio.torch.Loader(source, 3, emlio.Index()) as loader:
        assert torch.cat(list(loader)).tolist() == share(source, 1, 3)
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
        try:
            with pytest.raises(ValueError, match=r"began as rank 1 of 3 .* now rank 0 of 1"):
                list(loader)
        finally:
            torch.distributed.destroy_process_group()
