"""Trains a small network on Fashion-MNIST with Lightning, and resumes in mid-epoch.

python train_lightning.py emlio://storage1/train emlio://storage1/test --devices 2
"""

import argparse

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn

import emlio

IMAGE = emlio.Image(size=28, mode="L", mean=0.286, std=0.353)


class Classifier(lightning.LightningModule):
    def __init__(self, train_source: str, val_source: str) -> None:
        super().__init__()
        self.train_source, self.val_source = train_source, val_source
        self.network = nn.Sequential(
            nn.Conv2d(1, 16, 4, stride=2), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 13 * 13, 10)
        )

    # These two hooks run in each rank's process, once its rank and device are known.
    def train_dataloader(self) -> emlio.Loader:
        fields = IMAGE, emlio.Label(classes=10)
        return emlio.torch.Loader(self.train_source, 32, fields, device=self.device)

    def val_dataloader(self) -> emlio.Loader:
        fields = IMAGE, emlio.Label(classes=10), emlio.Valid()
        return emlio.torch.Loader(self.val_source, 256, fields, shuffle=False, device=self.device)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 3e-3)

    def training_step(self, batch: tuple) -> torch.Tensor:
        images, labels = batch
        return nn.functional.cross_entropy(self.network(images), labels)

    def on_validation_epoch_start(self) -> None:
        self.counts = torch.zeros(2, dtype=torch.int64, device=self.device)

    def validation_step(self, batch: tuple) -> None:
        images, labels, valid = batch  # `valid` is false for the repeats that even out the ranks
        self.counts[0] += (valid & (self.network(images).argmax(1) == labels)).sum()
        self.counts[1] += valid.sum()

    def on_validation_epoch_end(self) -> None:
        right, total = self.trainer.strategy.reduce(self.counts, reduce_op="sum").tolist()
        self.print(f"epoch {self.current_epoch}: top-1 {right / total:.2%} ({right} of {total})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("val")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--checkpoints", default="checkpoints", help="a folder")
    parser.add_argument("--resume", help="a file in that folder")
    args = parser.parse_args()

    lightning.seed_everything(0)
    trainer = lightning.Trainer(
        max_epochs=args.epochs,
        devices=args.devices,
        callbacks=ModelCheckpoint(args.checkpoints, every_n_train_steps=50, save_top_k=-1),
        logger=False,
    )
    # Lightning saves the loader's state in each checkpoint, and loads it here.
    trainer.fit(Classifier(args.train, args.val), ckpt_path=args.resume)
