"""Caches under the real torchrun, whose ranks find each other through its store."""

import json

import numpy as np
import pytest

from tests.support import launch
from tests.support.writers import picture, write_tfrecord

SAMPLES, EPOCHS = 203, 3
JOB = """
import json, sys, torch, torch.distributed as dist, emlio

source, epochs = sys.argv[1], int(sys.argv[2])
dist.init_process_group("gloo")
fields = emlio.Image(size=8, crop="random", flip=True, dtype="float32"), emlio.Label()
results = {}
for name, options in {
    "plain": {},
    "even": {"cache": emlio.Cache()},
    "again": {"cache": emlio.Cache()},
    "locality": {"cache": emlio.Cache(), "partition": "locality"},
    "apart": {"cache": emlio.Cache(peers=[])},
}.items():
    torch.manual_seed(0)
    layers = torch.nn.Flatten(), torch.nn.Linear(192, 8), torch.nn.Tanh(), torch.nn.Linear(8, 4)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    gradients, labels_seen = [], []
    with emlio.torch.Loader(source, 16, fields, **options) as loader:
        for _ in range(epochs):
            for images, labels in loader:
                model.zero_grad()
                torch.nn.functional.cross_entropy(model(images), labels).backward()
                gradients.append(torch.cat([p.grad.flatten() for p in model.parameters()]).tolist())
                labels_seen += labels.tolist()
        used = [None] * dist.get_world_size()
        dist.all_gather_object(used, loader.stats().get("bytes_from"))
    results[name] = {"gradients": gradients, "labels": labels_seen, "used": used}
if dist.get_rank() == 0:
    share = {"rank": 0, "world_size": 3}
    with emlio.torch.Loader(source, 16, fields, cache=emlio.Cache(), seed=1, **share) as alone:
        results["alone"] = sum(len(labels) for _, labels in alone)
    json.dump(results, open(sys.argv[3], "w"))
dist.barrier()
dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    records = ({"image": picture(i), "label": i % 4} for i in range(SAMPLES))
    shard = write_tfrecord(folder / "data/0.tfrecord", records)
    (folder / "job.py").write_text(JOB)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EMLIO_INDEX_DIR", str(folder / "index"))
        launch.run(3, folder / "job.py", shard, EPOCHS, folder / "out.json")
    payloads = shard.stat().st_size - 16 * SAMPLES
    return json.loads((folder / "out.json").read_text()), payloads


def total(result, tier):
    return sum(rank[tier] for rank in result["used"])


@pytest.mark.parametrize("name", ["even", "again", "locality"])
def test_ranks_find_each_other_and_the_origin_serves_once(outcome, name):
    results, size = outcome
    assert total(results[name], "origin") == size
    assert total(results[name], "peer") > 0


def test_an_empty_list_keeps_the_ranks_apart(outcome):
    assert total(outcome[0]["apart"], "peer") == 0


def test_either_partition_gives_the_same_gradients(outcome):
    plain, even, locality = (outcome[0][name] for name in ("plain", "even", "locality"))
    assert even["gradients"] == plain["gradients"]
    assert locality["labels"] != plain["labels"]
    np.testing.assert_allclose(locality["gradients"], plain["gradients"], rtol=0, atol=1e-6)
    assert np.abs(plain["gradients"]).max() > 0.1


def test_a_loader_that_only_one_rank_reads_does_not_hang(outcome):
    assert outcome[0]["alone"] == 68
