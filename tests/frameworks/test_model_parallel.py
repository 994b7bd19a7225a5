"""Ranks that hold parts of one model get one batch, as their framework's DataLoader gives them.

Run as a script under torchrun, this file is one of four ranks.
"""

import contextlib
import json
import os
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader

import emlio
from tests.support import launch
from tests.support.writers import write_numbered

SAMPLES, RANKS = 16, 4
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


def ours(kind=emlio.torch.Loader, **options):
    return kind("data", 1, emlio.Index(), shuffle=False, **options)


def stock():
    return DataLoader(range(SAMPLES))


def read(loader):
    try:
        return [int(batch[0]) for batch in loader]
    except ValueError as error:
        return str(error)


def under_accelerate():
    from accelerate import Accelerator, ParallelismConfig
    from accelerate.state import AcceleratorState

    two = {"tp_size": 2, "tp_handler": object()}  # the default handler wants transformers
    for sizes in two | {"dp_shard_size": 2}, two | {"cp_size": 2}, {"dp_shard_size": 4}:
        AcceleratorState._reset_state()
        with pytest.MonkeyPatch.context() as patch:  # it allows these only on GPUs
            patch.setattr(Accelerator, "multi_device", True)
            accelerator = Accelerator(cpu=True, parallelism_config=ParallelismConfig(**sizes))
        loader = accelerator.prepare(ours())
        yield f"Accelerate {list(sizes)}", read(loader), read(accelerator.prepare(stock()))
    for samples, batch_size in (13, 3), (15, 2), (16, 3):
        subset = emlio.open("data").subset(range(samples))
        loader = emlio.torch.Loader(subset, batch_size, emlio.Index(), shuffle=False)
        unfinished = iter(emlio.torch.Loader(subset.subset(range(5)), 2, emlio.Index()))
        next(unfinished)  # whose padding is not the next loader's
        gathered = [accelerator.gather_for_metrics(batch) for _ in range(2) for batch in loader]
        assert torch.cat(gathered).tolist() == 2 * list(range(samples))
        assert not accelerator.gradient_state.in_dataloader
    AcceleratorState._reset_state()


def under_lightning():
    import lightning
    from lightning.fabric.strategies import ModelParallelStrategy as FabricStrategy
    from lightning.pytorch.strategies import ModelParallelStrategy

    class Recorder(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.zeros(())), []

        def configure_model(self):
            pass

        def validation_step(self, batch):
            self.seen += read([batch])

    def validate(strategy, loader):
        model = Recorder()
        trainer = lightning.Trainer(accelerator="cpu", devices=RANKS, strategy=strategy, **QUIET)
        trainer.validate(model, loader, verbose=False)
        return model.seen

    for parts in 4, 1, 2:
        sizes = {"data_parallel_size": RANKS // parts, "tensor_parallel_size": parts}
        strategy = FabricStrategy(lambda model, _: model, **sizes)
        fabric = lightning.Fabric(accelerator="cpu", devices=RANKS, strategy=strategy)
        fabric.launch()
        yield f"Fabric {parts}", read(ours(emlio.Loader)), read(fabric.setup_dataloaders(stock()))
    yield "Trainer", *(validate(ModelParallelStrategy(2, 2), each) for each in (ours(), stock()))
    yield "unordered", read(ours(ordered=False)), None
    yield "a later Trainer with DDP", *(validate("ddp", each) for each in (ours(), stock()))


def under_a_mesh_of_the_programs_own():
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    yield "unknown", read(ours()), None
    share = list(range(mesh.get_local_rank("dp"), SAMPLES, 2))
    yield "group", read(ours(group=mesh.get_group("dp"))), share


def be_a_rank():
    dist.init_process_group("gloo")
    jobs = under_a_mesh_of_the_programs_own, under_accelerate, under_lightning
    results = {name: pair for job in jobs for name, *pair in job()}
    Path(f"{dist.get_rank()}.json").write_text(json.dumps(results))
    dist.barrier()
    os._exit(0)  # the meshes hold gloo's threads, which can abort Python's exit


def test_each_rank_gets_what_a_dataloader_would_or_an_error(tmp_path, monkeypatch):
    write_numbered(tmp_path / "data", SAMPLES)
    monkeypatch.setitem(launch.ENVIRONMENT, "PYTHONPATH", ":".join(sys.path))
    launch.run(RANKS, __file__, tmp_path)
    for rank in range(RANKS):
        results = json.loads((tmp_path / f"{rank}.json").read_text())
        assert "group=" in results.pop("unknown")[0]
        assert "ordered=False" in results.pop("unordered")[0]
        assert {len(expected) for _, expected in results.values()} == {4, 8, 16}
        for name, (found, expected) in results.items():
            assert found == expected, name


if __name__ == "__main__":
    with contextlib.chdir(sys.argv[1]):
        be_a_rank()
