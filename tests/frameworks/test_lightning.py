"""Under the real Trainer, a checkpoint from any step resumes on the next batch.

Run as a script under torchrun, this file is one rank of the DDP test.
"""

import signal
import sys
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint, OnExceptionCheckpoint

import emlio
from tests.support import launch
from tests.support.writers import write_numbered

SAMPLES, GLOBAL_BATCH, EPOCHS = 15, 4, 3  # four steps, the last short or padded
FIELDS = emlio.Index(), emlio.Valid()
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(LeafSpec|exists and is not empty|Be aware that).*"
)


class Recorder(lightning.LightningModule):
    def __init__(self, source, **options):
        super().__init__()
        self.source, self.options = source, options
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.trained, self.validated = [], []

    def loader(self, **options):
        batch_size = GLOBAL_BATCH // self.trainer.world_size
        return emlio.torch.Loader(self.source, batch_size, FIELDS, **options)

    def train_dataloader(self):
        return self.loader(**self.options)

    def val_dataloader(self):
        return self.loader(shuffle=False)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)

    def training_step(self, batch):
        indices, _ = batch
        assert indices.device == self.device
        self.trained.append((self.current_epoch, indices.tolist()))
        return (self.weight - indices.sum()) ** 2

    def on_validation_epoch_start(self):
        self.validated = []

    def validation_step(self, batch):
        indices, valid = batch
        self.validated += indices[valid].tolist()


def fit(model, resume=None, callbacks=(), **settings):
    settings = {"max_epochs": EPOCHS, "accelerator": "cpu", "devices": 1} | QUIET | settings
    trainer = lightning.Trainer(
        callbacks=list(callbacks), enable_checkpointing=bool(callbacks), **settings
    )
    trainer.fit(model, ckpt_path=resume)
    return model


def planned(source, rank, world_size, steps=None, drop_last=False):
    """What a plain loader gives, without Lightning."""
    ranks = {"rank": rank, "world_size": world_size, "drop_last": drop_last}
    with emlio.Loader(source, GLOBAL_BATCH // world_size, emlio.Index(), **ranks) as loader:
        return [(epoch, b.tolist()) for epoch in range(EPOCHS) for b in list(loader)[:steps]]


def check_every_checkpoint(source, folder, when, options=None, **settings):
    """Trains once, then again from each checkpoint. Returns the first run's model."""
    options = options or {}
    saver = ModelCheckpoint(folder, "{step}", save_top_k=-1, **when)
    whole = fit(Recorder(source, **options), callbacks=[saver], **settings)
    ranks = whole.trainer.global_rank, whole.trainer.world_size
    steps = settings.get("limit_train_batches")
    assert whole.trained == planned(source, *ranks, steps, options.get("drop_last", False))

    checkpoints = sorted(Path(folder).glob("*.ckpt"))
    assert len(checkpoints) >= EPOCHS
    for checkpoint in checkpoints:
        done = int(checkpoint.stem.removeprefix("step=")) * whole.trainer.accumulate_grad_batches
        resumed = fit(Recorder(source, **options), checkpoint, **settings)
        assert resumed.trained == whole.trained[done:], checkpoint.name
        assert resumed.weight.item() == whole.weight.item(), checkpoint.name
    return whole


EACH_STEP = {"every_n_train_steps": 1}
EACH_EPOCH = {"save_on_train_epoch_end": True}
EACH_VALIDATION = {"save_on_train_epoch_end": False}
CASES = {
    "each step": (EACH_STEP, {}),
    "each step, no validation": (EACH_STEP, {"limit_val_batches": 0}),
    "each step, limited": (EACH_STEP, {"limit_train_batches": 2}),
    "each step, accumulating": (EACH_STEP, {"accumulate_grad_batches": 2}),
    "each step, new loaders": (EACH_STEP, {"reload_dataloaders_every_n_epochs": 1}),
    "each step, drop_last": (EACH_STEP, {"options": {"drop_last": True}}),
    "each epoch": (EACH_EPOCH, {}),
    "each epoch, limited": (EACH_EPOCH, {"limit_train_batches": 2}),
    "each validation": (EACH_VALIDATION, {"val_check_interval": 2}),
    "each validation, limited": (EACH_VALIDATION, {"limit_train_batches": 3}),
}


@pytest.fixture
def source(tmp_path, serve):
    return serve(write_numbered(tmp_path / "data", SAMPLES)).url


@pytest.mark.parametrize("case", CASES)
def test_every_checkpoint_resumes_on_the_next_batch(tmp_path, source, case):
    when, settings = CASES[case]
    whole = check_every_checkpoint(source, tmp_path / "saved", when, **settings)
    assert whole.validated == ([] if "limit_val_batches" in settings else list(range(SAMPLES)))


def test_a_resumed_run_can_be_resumed_within_the_same_epoch(tmp_path, source):
    trained, resume = [], None
    for stop in (5, 6, 7, 9, 12):
        saver = ModelCheckpoint(tmp_path / "saved", "{step}", save_top_k=-1, **EACH_STEP)
        trained += fit(Recorder(source), resume, [saver], max_steps=stop).trained
        resume = tmp_path / f"saved/step={stop}.ckpt"
    assert trained == planned(source, 0, 1)


@pytest.mark.filterwarnings("ignore:.*ckpt_path=")
@pytest.mark.parametrize("stop", [2, 4], ids=["mid-epoch", "last step"])
def test_the_checkpoint_that_sigterm_causes_resumes_on_the_next_batch(tmp_path, source, stop):
    def terminate(trainer, *_):
        if trainer.global_step == stop - 1:
            signal.raise_signal(signal.SIGTERM)

    first, saver = Recorder(source), OnExceptionCheckpoint(tmp_path)
    with pytest.raises(SystemExit):
        fit(first, callbacks=[LambdaCallback(on_train_batch_start=terminate), saver])
    assert len(first.trained) == stop
    assert first.trained + fit(Recorder(source), saver.ckpt_path).trained == planned(source, 0, 1)


@pytest.mark.filterwarnings("ignore:Couldn't infer the batch indices")
def test_a_loader_can_be_passed_to_validate_and_predict(source):
    model = Recorder(source)
    model.predict_step = lambda batch: batch[0].tolist()
    trainer = lightning.Trainer(**QUIET, accelerator="cpu", devices=1)
    with emlio.torch.Loader(source, GLOBAL_BATCH, FIELDS, shuffle=False) as loader:
        trainer.validate(model, loader)
        predicted = [index for batch in trainer.predict(model, loader) for index in batch]
    assert model.validated == predicted == list(range(SAMPLES))


def test_two_ranks_resume_from_the_state_of_rank_0(tmp_path, source, monkeypatch):
    monkeypatch.setitem(launch.ENVIRONMENT, "PYTHONPATH", ":".join(sys.path))
    output = launch.run(2, __file__, source, tmp_path / "saved")
    assert output.count("this rank has passed") == 2


@pytest.mark.gpu
def test_every_checkpoint_resumes_on_a_gpu(tmp_path, source):
    options = {"device": "cuda"}
    check_every_checkpoint(source, tmp_path / "saved", EACH_STEP, options, accelerator="cuda")


def be_a_rank(source, folder):
    for case in ("each step", "each epoch, limited"):
        when, settings = CASES[case]
        ddp = {"devices": 2, "strategy": "ddp"}
        whole = check_every_checkpoint(source, Path(folder, case), when, **settings, **ddp)
        shares = [None, None]
        torch.distributed.all_gather_object(shares, whole.validated)
        assert sorted(shares[0] + shares[1]) == list(range(SAMPLES))
    print("this rank has passed")


if __name__ == "__main__":
    be_a_rank(*sys.argv[1:])
