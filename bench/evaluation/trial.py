"""One loader at one distance, feeding a stand-in for the paper's GPU."""

import dataclasses
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from bench import pagecache
from bench.data import Dataset
from bench.evaluation import loaders, sites
from bench.evaluation.workloads import FASHION, Workload, workload
from bench.meter import Run, Window, measure
from bench.model import Settings
from bench.process import in_fresh_process
from tests.support.link import Network, connect

# The paper's epoch is 10 GB of 0.1 MB samples. On a local disk it took 151.7 s with ResNet-50, and
# at 0.1 ms 141.1 s with VGG-19.
EPOCH_SAMPLES = 100_000
SAMPLE_SECONDS = {"ResNet-50": 151.7 / EPOCH_SAMPLES, "VGG-19": 141.1 / EPOCH_SAMPLES, "none": 0}
LOSS_SECONDS = 12


@dataclass(frozen=True)
class Trial:
    loader: str
    samples: str
    rtt_ms: float  # 0 for a local disk
    model: str = "ResNet-50"
    decode: bool = True
    sharded: bool = False
    threads: int = 2  # of `emlio push`

    @property
    def name(self) -> str:
        """Tells it from the other trials of its experiment."""
        words = [self.loader, self.samples.replace(" ", ""), f"{self.rtt_ms:g}ms"]
        if self.model == "none":
            words.append("preprocess" if self.decode else "read")
        if self.threads != Trial.threads:
            words.append(f"{self.threads}-threads")
        return ":".join(words)


def run(trial: Trial, settings: Settings) -> Run:
    work = workload(trial.samples, settings)
    work = work if trial.decode else dataclasses.replace(work, size=None)
    stored = {"dali-files": work.tree.path, "pytorch": work.tree.path, "webdataset": work.tars}
    pagecache.warm(Dataset(stored.get(trial.loader, work.tfrecords), 0, 0))
    window = Window(0.4 + 0.015 * trial.rtt_ms, settings.seconds or 2)
    with (
        connect(settings.link(trial.rtt_ms) if trial.rtt_ms else None) as network,
        _site(trial, work, network) as site,
    ):
        function = _learn if trial.samples == FASHION else _consume
        return in_fresh_process(
            function, trial, work, site.inputs, window, prefix=network.trainer, env=site.env
        )


def _site(trial: Trial, work: Workload, network: Network) -> AbstractContextManager[sites.Site]:
    if trial.loader == "emlio":
        return sites.daemon(work, network, trial.sharded)
    if trial.loader == "emlio-push":
        return sites.pusher(work, network, trial.threads)
    if trial.loader == "webdataset":
        return sites.web(work, network)
    shards = trial.loader == "dali-tfrecord"
    files = sorted(work.tfrecords.glob("*.tfrecord")) if shards else work.tree.files()
    return sites.mount(files, network, trial.sharded)


def _steps(trial: Trial, work: Workload, inputs: list[str]) -> loaders.Batches:
    """As with a GPU, the next batch can be taken while the last step runs."""
    free_at = 0.0
    for images, labels in loaders.LOADERS[trial.loader](inputs, work, trial.rtt_ms):
        time.sleep(max(0, free_at - (now := time.perf_counter())))
        free_at = max(free_at, now) + len(labels) * SAMPLE_SECONDS[trial.model]
        yield images, labels


def _consume(trial: Trial, work: Workload, inputs: list[str], window: Window) -> Run:
    stride = loaders.workers(trial.loader, work, trial.rtt_ms)
    sizes: Iterator[int] = (len(labels) for _, labels in _steps(trial, work, inputs))
    for _ in range(stride - 1):  # so that the window opens between two bursts
        next(sizes)
    return measure(sizes, work.tree.sample_bytes, window, stride=stride)


def _learn(trial: Trial, work: Workload, inputs: list[str], window: Window) -> Run:
    """Really trains a small network, within the stand-in's step time."""
    import torch
    from torch import nn

    def tensor(value: Any) -> Any:
        return torch.as_tensor(value.as_array() if hasattr(value, "as_array") else value)

    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 8, 5, 2), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 12 * 12, 10)
    )
    optimiser = torch.optim.Adam(model.parameters(), 1e-3)
    curve, samples, start = [], 0, time.perf_counter()
    for images, labels in _steps(trial, work, inputs):
        loss = nn.functional.cross_entropy(model(tensor(images)), tensor(labels).long().flatten())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        curve.append((time.perf_counter() - start, loss.item()))
        samples += len(labels)
        if curve[-1][0] > LOSS_SECONDS:
            break
    return Run(curve[-1][0], samples, samples * work.tree.sample_bytes, {}, stats={"curve": curve})
