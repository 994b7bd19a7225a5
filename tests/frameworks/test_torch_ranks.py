"""Where emlio.torch.Loader finds its rank."""

import functools
import json
import sys

import pytest
import torch
from torch.testing._internal.distributed.fake_pg import FakeStore

import emlio
from tests.support.processes import ROOT, run
from tests.support.writers import write_file, write_numbered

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
    [("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"), ("PMI_RANK", "PMI_SIZE")],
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


@pytest.mark.parametrize("kind", ["torch", "dali"])
@pytest.mark.parametrize("pmi", [False, True], ids=["plain", "--mpi=pmi2"])
def test_sruns_tasks_need_a_process_group_or_their_ranks(tmp_path, monkeypatch, kind, pmi):
    source, make = write_numbered(tmp_path / "data", 26), getattr(emlio, kind).Loader
    names = [("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"), ("PMI_RANK", "PMI_SIZE")]
    for rank, world_size in names[: 1 + pmi]:
        monkeypatch.setenv(rank, "1")
        monkeypatch.setenv(world_size, "3")
    with make(source, 3, emlio.Index()) as loader:
        assert len(loader) == 3  # a schedule may be made before the group
        for read in loader.peek, iter(loader).__next__:
            with pytest.raises(ValueError, match=r"rank=0, world_size=1.*rank=1, world_size=3"):
                read()
        torch.distributed.init_process_group("fake", rank=1, world_size=3, store=FakeStore())
        try:
            assert torch.cat(list(loader)).tolist() == share(source, 1, 3)
        finally:
            torch.distributed.destroy_process_group()
    with make(source, 3, emlio.Index(), rank=0, world_size=1) as loader:
        assert torch.cat(list(loader)).tolist() == share(source, 0, 1)


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return iter(self.make())


def drain(dataset, **options):
    batches = iter(torch.utils.data.DataLoader(dataset, **options))
    try:
        return list(batches)
    finally:
        if options.get("num_workers"):
            batches._shutdown_workers()  # an exception would keep them until it is collected


def through_workers(make, workers):
    return sorted(torch.cat(drain(Stream(make), batch_size=None, num_workers=workers)).tolist())


@pytest.mark.parametrize("kind", [emlio.Loader, emlio.torch.Loader])
def test_a_dataloaders_workers_do_not_each_read_everything(tmp_path, kind):
    make = functools.partial(kind, write_numbered(tmp_path, 26), 3, emlio.Index())
    with pytest.raises(ValueError, match=r"2 workers would read the same.*get_worker_info"):
        through_workers(make, 2)

    def share_out():
        return make(rank=torch.utils.data.get_worker_info().id, world_size=2)

    assert through_workers(share_out, 2) == through_workers(make, 1) == list(range(26))


@pytest.mark.parametrize(
    "options", [{}, {"batch_size": None}, {"shuffle": True}, {"num_workers": 1}], ids=str
)
def test_a_loader_is_no_dataset_for_a_dataloader(tmp_path, options):
    with emlio.torch.Loader(write_numbered(tmp_path, 26), 3, emlio.Index()) as loader:
        with pytest.raises(ValueError, match="iterate over it directly"):
            drain(loader, **options)
        with pytest.raises(emlio.Error, match="iterate over it directly"):
            through_workers(lambda: loader, 1)
