"""SPDL: FFmpeg decodes, crops and scales on a pool of threads, and PyTorch normalises."""

import itertools
import math
import random
from typing import Any

from bench import machine, pagecache
from bench.baselines import task
from bench.data import Dataset
from bench.meter import Run, Window, measure
from bench.process import in_fresh_process


def local(dataset: Dataset, window: Window) -> Run:
    pagecache.warm(dataset)
    return in_fresh_process(_train, dataset, window)


def _filters(width: int, height: int) -> str:
    """Cropping comes first, so that only the crop is converted to RGB."""
    w, h = width, height
    for _ in range(10):
        area = width * height * random.uniform(*task.SCALE)
        ratio = math.exp(random.uniform(*map(math.log, task.RATIO)))
        sides = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 2 <= sides[0] <= width and 2 <= sides[1] <= height:
            w, h = sides
            break
    crop = f"crop={w}:{h}:{random.randint(0, width - w)}:{random.randint(0, height - h)}"
    flip = ",hflip" * random.getrandbits(1)
    return f"{crop},scale={task.SIZE}:{task.SIZE}:flags=bilinear,format=rgb24{flip}"


def _train(dataset: Dataset, window: Window) -> Run:
    import spdl.io
    import torch
    from spdl.pipeline import PipelineBuilder

    torch.set_num_threads(1)
    std = torch.tensor(task.STD).view(3, 1, 1)
    scale, bias = 1 / (255 * std), -torch.tensor(task.MEAN).view(3, 1, 1) / std
    paths = list(map(str, dataset.files()))

    def decode(path: str) -> Any:
        packets = spdl.io.demux_image(path)
        return spdl.io.decode_packets(packets, filter_desc=_filters(packets.width, packets.height))

    def load(batch: list[str]) -> Any:
        images = spdl.io.to_torch(spdl.io.convert_frames(list(map(decode, batch))))
        return torch.addcmul(bias, images.permute(0, 3, 1, 2), scale)

    threads = machine.cores()
    batches = (random.sample(paths, task.BATCH) for _ in itertools.count())
    pipeline = (
        PipelineBuilder()
        .add_source(batches)
        .pipe(load, concurrency=threads)
        .add_sink(2)
        .build(num_threads=threads)
    )
    with pipeline.auto_stop():
        return measure(
            map(len, pipeline.get_iterator()), dataset.sample_bytes, window, stride=threads
        )
