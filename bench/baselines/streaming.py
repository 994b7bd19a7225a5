"""Loaders that stream whole shards from S3, and the shards that each reads.

Neither shuffles globally. WebDataset shuffles the shards, and then within a buffer of 1,000.
LitData shuffles its chunks, and then within each. Both decode as the PyTorch contender does.
"""

import itertools
import os
import tempfile
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from bench import machine
from bench.baselines import native, task
from bench.baselines.pytorch import decoded
from bench.data import Dataset
from bench.meter import Run, Window, measure
from bench.process import in_fresh_process
from tests.support.children import output_of
from tests.support.drafts import making

SHARD_BYTES = 32 << 20
# Far less than the data, as in a real job. Otherwise LitData would read later epochs from disk.
LITDATA_CACHE = 5 * SHARD_BYTES


def copy_of(images: Dataset, name: str, write: Callable[[Dataset, Path], None]) -> Path:
    path = images.path.with_name(f"{images.path.name}-{name}")
    if not path.exists():
        with making(path) as draft:
            in_fresh_process(write, images, draft)
    return path


def write_tfrecord(images: Dataset, out: Path) -> None:
    output_of(["emlio", "pack", images.path, "--out", out, "--shard-size", SHARD_BYTES])


def write_webdataset(images: Dataset, out: Path) -> None:
    import webdataset

    with webdataset.ShardWriter(f"{out}/%05d.tar", maxsize=SHARD_BYTES, verbose=0) as writer:
        for number, path in enumerate(images.files()):
            writer.write(
                {"__key__": str(number), "jpg": path.read_bytes(), "cls": int(path.parent.name)}
            )


def write_litdata(images: Dataset, out: Path) -> None:
    from litdata.streaming import Cache

    cache = Cache(str(out), chunk_bytes=SHARD_BYTES)
    for number, path in enumerate(images.files()):
        cache[number] = (path.read_bytes(), int(path.parent.name))
    cache.done()
    cache.merge()


def train_emlio(images: Dataset, window: Window, pids: Mapping[str, int]) -> Run:
    return native.train("s3://data/shards", images, native.DECODE, window, pids)


def train_webdataset(images: Dataset, window: Window, pids: Mapping[str, int]) -> Run:
    import boto3
    import torch
    import webdataset
    from botocore.config import Config

    # By default it starts a curl process for each shard.
    webdataset.gopen_schemes["http"] = lambda url, *_, **__: urllib.request.urlopen(url)
    s3 = boto3.client("s3", config=Config(signature_version="s3v4"))
    keys = [o["Key"] for o in s3.list_objects_v2(Bucket="data", Prefix="shards/")["Contents"]]
    urls = [s3.generate_presigned_url("get_object", {"Bucket": "data", "Key": key}) for key in keys]
    samples = (
        webdataset.WebDataset(urls, resampled=True, shardshuffle=False)
        .shuffle(1000)
        .map(lambda sample: (decoded(sample["jpg"]), int(sample["cls"])))
    )
    loader = torch.utils.data.DataLoader(
        samples, task.BATCH, num_workers=machine.cores(), multiprocessing_context="fork"
    )
    return _measure(loader, images, window, pids)


def train_litdata(images: Dataset, window: Window, pids: Mapping[str, int]) -> Run:
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"  # it would ask a package registry
    import litdata
    from litdata.streaming import downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # it has no setting for this

    samples = litdata.StreamingDataset(
        "s3://data/shards",
        cache_dir=tempfile.mkdtemp(),
        shuffle=True,
        max_cache_size=LITDATA_CACHE,
        transform=lambda sample: (decoded(sample[0]), sample[1]),
    )
    loader = litdata.StreamingDataLoader(
        samples,
        batch_size=task.BATCH,
        num_workers=machine.cores(),
        multiprocessing_context="fork",
        persistent_workers=True,
    )
    return _measure(loader, images, window, pids)


def _measure(loader: Any, images: Dataset, window: Window, pids: Mapping[str, int]) -> Run:
    batches: Iterator[int] = (len(batch[0]) for _ in itertools.count() for batch in loader)
    return measure(batches, images.sample_bytes, window, pids, stride=machine.cores())
