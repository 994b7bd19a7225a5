"""The adapters give every field as emlio.Loader does."""

import numpy as np
import pytest
import torch
from nvidia.dali import pipeline_def

import emlio
from tests.support.writers import picture, write_tfrecord

IMAGE = emlio.Image(size=16, crop="random", flip=True)
TENSORS = (
    emlio.Mask(like=IMAGE),
    emlio.Array("numbers", dtype="float32", shape=2),
    emlio.Array("numbers", dtype="int16", shape=-1),
)
FIELDS = (
    *TENSORS,
    emlio.Objects(like=IMAGE),
    emlio.Text("words", many=True),
    emlio.Text("rare", default="none"),
    emlio.Json("meta"),
)


@pytest.fixture
def shard(tmp_path):
    mask = b"P5 64 48 255\n" + bytes(range(256)) * 12
    records = (
        {
            "image": picture(i),
            "mask": mask,
            "numbers": [i, 1],
            "words": ["a", "é"],
            "meta": f'{{"k": [{i}]}}',
            "objects/bbox": [0.0, 0.0, 1.0, 1.0] * (i + 1),
            "objects/label": [7] * (i + 1),
        }
        for i in range(4)
    )
    return write_tfrecord(tmp_path / "a.tfrecord", records)


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def columns(samples):
    return list(zip(*samples, strict=True))


@pytest.mark.parametrize(
    "make",
    [
        lambda *args: emlio.torch.Loader(*args),
        lambda *args: emlio.torch.Loader(*args, collate=columns, workers=1),
        lambda *args: emlio.torch.Loader(
            *args, transform=lambda s: (0, *s[1:]), collate=columns, workers=0
        ),
        lambda *args: emlio.dali.Loader(*args, device="cpu"),
    ],
    ids=["torch", "collate", "transform", "dali"],
)
def test_values_are_the_loaders(shard, make):
    [expected] = emlio.Loader(shard, 4, (IMAGE, *FIELDS))
    with make(shard, 4, (IMAGE, *FIELDS)) as loader:
        [batch] = loader
    assert plain(batch[1:]) == plain(expected[1:])


def test_boxes_are_tensors(shard):
    [(_, objects)] = emlio.torch.Loader(shard, 4, (IMAGE, emlio.Objects(like=IMAGE)))
    assert objects[0]["boxes"].dtype == torch.float32


def test_in_a_dali_pipeline(shard):
    [expected] = emlio.Loader(shard, 4, (IMAGE, *TENSORS))
    with emlio.Loader(shard, 4, (IMAGE, *TENSORS)) as loader:
        graph = pipeline_def(lambda: emlio.dali.external_source(loader))
        outputs = graph(batch_size=4, num_threads=1, device_id=None).run()
        for output, wanted in zip(outputs, expected, strict=True):
            np.testing.assert_array_equal(output.as_array(), np.stack(wanted), strict=True)
