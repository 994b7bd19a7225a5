"""Each loader as an endless stream of (images, labels). With no size, the samples are only read."""

import itertools
import sys
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from bench import machine
from bench.baselines import dali, pytorch, task
from bench.evaluation.sites import BATCH
from bench.evaluation.workloads import Workload

Batches = Iterator[tuple[Any, Any]]


def _epochs(loader: Any) -> Batches:
    return (batch for _ in itertools.count() for batch in loader)


def _label(path: str) -> int:
    name = Path(path).parent.name
    return int(name) if name.isdigit() else 0


def native(inputs: list[str], work: Workload, rtt_ms: float) -> Batches:
    import emlio

    image: emlio.Field = emlio.Bytes()
    if work.size:
        image = emlio.Image(
            size=work.size, crop="random", scale=work.scale, flip=True, mean=task.MEAN, std=task.STD
        )
    return _epochs(emlio.Loader(inputs, BATCH, (image, emlio.Label()), rank=0, world_size=1))


def _through_dali(read: Callable[[], tuple[Any, Any]], work: Workload) -> Batches:
    from nvidia.dali import pipeline_def

    def graph() -> Any:
        files, labels = read()
        return dali.augmented(files, work.size, work.scale) if work.size else files, labels

    pipeline = pipeline_def(graph)(
        batch_size=BATCH, num_threads=machine.cores(), device_id=None, seed=0
    )
    while True:
        try:
            yield pipeline.run()
        except StopIteration:
            pipeline.reset()


def push(inputs: list[str], work: Workload, rtt_ms: float) -> Batches:
    import emlio

    receiver = emlio.Receiver(inputs[0], (emlio.Bytes(), emlio.Label()), allow_anonymous=True)
    return _through_dali(lambda: emlio.dali.external_source(receiver), work)


def dali_files(inputs: list[str], work: Workload, rtt_ms: float) -> Batches:
    from nvidia.dali import fn

    labels = list(map(_label, inputs))
    options = {"shuffle_after_epoch": True, "dont_use_mmap": rtt_ms > 0}
    return _through_dali(lambda: fn.readers.file(files=inputs, labels=labels, **options), work)


def dali_tfrecord(inputs: list[str], work: Workload, rtt_ms: float) -> Batches:
    from nvidia.dali import fn, tfrecord

    def read() -> tuple[Any, Any]:
        record = fn.readers.tfrecord(
            path=inputs,
            index_path=[
                str(work.tfrecords / Path(path).with_suffix(".idx").name) for path in inputs
            ],
            features={
                "image/encoded": tfrecord.FixedLenFeature((), tfrecord.string, ""),
                "image/class/label": tfrecord.FixedLenFeature([], tfrecord.int64, -1),
            },
            random_shuffle=True,
            initial_fill=2 * BATCH,
            dont_use_mmap=rtt_ms > 0,
        )
        return record["image/encoded"], record["image/class/label"]

    return _through_dali(read, work)


def _sample(content: bytes, label: int, work: Workload) -> tuple[Any, int]:
    """A sample that is only read is not handed over, which spares the baseline a copy."""
    return pytorch.decoded(content, work.size, work.scale) if work.size else len(content), label


def torch_files(inputs: list[str], work: Workload, rtt_ms: float) -> Batches:
    import torch

    class Files(torch.utils.data.Dataset):
        def __getitem__(self, i: int) -> Any:
            return _sample(Path(inputs[i]).read_bytes(), _label(inputs[i]), work)

    sampler = torch.utils.data.RandomSampler(inputs, num_samples=sys.maxsize)
    count = workers("pytorch", work, rtt_ms)
    return iter(
        torch.utils.data.DataLoader(
            Files(), BATCH, sampler=sampler, num_workers=count, multiprocessing_context="fork"
        )
    )


def tars(inputs: list[str], work: Workload, rtt_ms: float) -> Batches:
    import torch
    import webdataset

    webdataset.gopen_schemes["http"] = lambda url, *_, **__: urllib.request.urlopen(url)
    samples = (
        webdataset.WebDataset(inputs, resampled=True, shardshuffle=False)
        .shuffle(2 * BATCH)
        .map(lambda sample: _sample(sample["jpg"], int(sample["cls"]), work))
    )
    count = workers("webdataset", work, rtt_ms)
    return iter(
        torch.utils.data.DataLoader(
            samples, BATCH, num_workers=count, multiprocessing_context="fork"
        )
    )


def workers(loader: str, work: Workload, rtt_ms: float) -> int:
    """How many batches arrive at about the same moment.

    Workers mostly wait for a remote mount or server, so there are many more of them than cores.
    WebDataset streams, and gains from more than four only where TCP's window limits a stream.
    """
    if loader not in ("pytorch", "webdataset"):
        return 1
    if not rtt_ms:
        return machine.cores()
    window_bound = rtt_ms >= (10 if work.tree.sample_bytes > 1e6 else 30)
    return 16 if loader == "pytorch" or window_bound else 4


LOADERS = {
    "emlio": native,
    "emlio-push": push,
    "dali-files": dali_files,
    "dali-tfrecord": dali_tfrecord,
    "pytorch": torch_files,
    "webdataset": tars,
}
