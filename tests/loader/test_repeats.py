"""Repeated augmentation: consecutive positions that hold one sample."""

import io
import itertools
import json

import numpy as np
import pytest
from PIL import Image as Pillow

import emlio
from emlio import Crop, Image, Index, Seed, Valid
from tests.support.photographs import IMAGES, RANDOM, write
from tests.support.processes import ROOT, run_emlio
from tests.support.writers import content_of, picture, write_numbered, write_tfrecord

FIELDS = Index(), Seed(), Valid()
CHOICES = {
    "shuffled": lambda d: (d, {}),
    "in order": lambda d: (d, {"shuffle": False}),
    "blocks": lambda d: (d, {"shuffle": "block"}),
    "subset": lambda d: (d.subset([5, 5, 5, *range(10, 47)]), {}),
    "weights": lambda d: (d, {"weights": np.arange(100) % 3}),
    "mix": lambda d: (emlio.Mix([(d.subset(range(7)), 1), (d.subset(range(50, 100)), 2.5)]), {}),
}


@pytest.fixture
def dataset(tmp_path):
    with emlio.open(write_numbered(tmp_path / "data", 60, 40)) as opened:
        yield opened


def rows(batches):
    return [row for batch in batches for row in zip(*(x.tolist() for x in batch), strict=True)]


def read(source, batch_size=16, fields=FIELDS, epochs=1, **options):
    with emlio.Loader(source, batch_size, fields, **options) as loader:
        return rows(batch for _ in range(epochs) for batch in loader)


def job(source, batch_size, ranks, state=None, **options):
    """One pass of all ranks: for each step, each rank's rows."""
    passes = []
    for rank in range(ranks):
        with emlio.Loader(
            source, batch_size, FIELDS, rank=rank, world_size=ranks, **options
        ) as loader:
            loader.load_state_dict(state or {})
            passes.append([rows([batch]) for batch in loader])
    return list(zip(*passes, strict=True))


def flat(steps):
    return [row for step in steps for share in step for row in share]


@pytest.mark.parametrize("repeats", [2, 3, 256])
@pytest.mark.parametrize("choice", CHOICES)
def test_the_samples_are_those_of_shorter_epochs(dataset, choice, repeats):
    source, options = CHOICES[choice](dataset)
    length = len(read(source, **options))
    groups = -(-length // repeats)
    once = np.array(read(source, epochs=4, samples_per_epoch=groups, **options))[:, 0]
    index, seeds, valid = np.array(read(source, epochs=4, repeats=repeats, **options)).T
    expected = once.reshape(4, groups).repeat(repeats, axis=1)[:, :length]
    assert index.tolist() == expected.ravel().tolist()
    assert len(set(seeds)) == len(seeds) and valid.all()


@pytest.mark.parametrize("shuffle", [True, False, "block"])
def test_every_sample_comes_within_as_many_epochs(dataset, shuffle):
    index = [row[0] for row in read(dataset, epochs=4, repeats=4, shuffle=shuffle)]
    assert sorted(index) == sorted(4 * list(range(100)))
    index = [row[0] for row in read(dataset, repeats=4, shuffle=shuffle, samples_per_epoch=400)]
    assert sorted(index) == sorted(4 * list(range(100)))


@pytest.mark.parametrize(("batch_size", "ranks"), [(1, 1), (2, 3), (7, 3), (64, 7)])
def test_a_group_may_straddle_batches_and_ranks(dataset, batch_size, ranks):
    whole, ours = read(dataset, 100, repeats=3), flat(job(dataset, batch_size, ranks, repeats=3))
    padding = ours[100:]
    assert ours[:100] == whole and len(padding) == -100 % ranks
    assert [(index, valid) for index, _, valid in padding] == [
        (index, False) for index, *_ in whole[: len(padding)]
    ]
    assert len({seed for _, seed, _ in ours}) == len(ours)


def test_the_locality_partition_deals_out_the_same_global_batches(dataset):
    options = {"repeats": 3, "cache": emlio.Cache(ram="1M")}
    even = job(dataset, 8, 3, **options)
    local = job(dataset, 8, 3, partition="locality", **options)
    assert local != even
    assert [sorted(flat([step])) for step in local] == [sorted(flat([step])) for step in even]


@pytest.mark.parametrize("choice", CHOICES)
def test_a_job_resumes_inside_a_group_on_another_world_size(dataset, choice):
    source, options = CHOICES[choice](dataset)
    whole = read(source, repeats=3, **options)
    with emlio.Loader(source, 10, FIELDS, repeats=3, **options) as loader:
        next(iter(loader))
        state = json.loads(json.dumps(loader.state_dict()))
    rest = flat(job(source, 4, 2, state, repeats=3, **options))
    assert [row for row in rest if row[2]] == whole[10:]


def test_a_state_of_other_repeats_is_refused(dataset):
    loaders = [emlio.Loader(dataset, 4, Index(), repeats=n) for n in (1, 2, 3)]
    assert [loader.state_dict()["version"] for loader in loaders] == [1, 3, 3]
    for saved, other in itertools.permutations(loaders, 2):
        with pytest.raises(ValueError, match="saved with other repeats"):
            other.load_state_dict(saved.state_dict())


def test_the_stored_state_and_draws_still_hold(dataset):
    stored = json.loads((ROOT / "tests/fixtures/states-v3.json").read_text())
    with emlio.Loader(dataset, 4, FIELDS, seed=3, repeats=3, samples_per_epoch=14) as loader:
        loader.load_state_dict(stored["state"])
        assert loader.state_dict() == stored["state"]
        assert list(map(list, rows([*loader, *loader]))) == stored["rows"]


def test_a_group_is_fetched_once_and_its_bytes_are_not_shared(tmp_path, route):
    path = write_tfrecord(tmp_path / "a.tfrecord", [{"image": content_of(0) * 1000}] * 12)
    received = []
    for repeats in 1, 4:
        options = {"repeats": repeats, "prefetch_bytes": 1}
        with emlio.Loader(route(path), 12, emlio.Bytes(), **options) as loader:
            values = next(iter(loader))
            received.append(loader.stats()["bytes_received"])
        assert {value.tobytes() for value in values} == {content_of(0) * 1000}
        assert not any(np.shares_memory(*pair) for pair in itertools.combinations(values, 2))
    assert received[1] <= received[0] / 2  # the next batch may have been fetched too


@pytest.mark.parametrize(("repeats", "is_cropped"), [(2, True), (32, True), (33, False)])
def test_one_fetch_covers_the_crops_of_all_copies(tmp_path, route, repeats, is_cropped):
    run_emlio("index", write(tmp_path), "--crops")
    image = Image(size=16, crop="random", scale=(0.002, 0.02), flip=True, layout="HWC")
    fields = image, Crop(image), emlio.Label()
    with emlio.Loader(route(tmp_path), 5, fields, repeats=repeats, samples_per_epoch=99) as loader:
        batches = list(loader)
        assert (loader.stats()["bytes_saved"] > 0) == is_cropped
    crops = set()
    for pixels, (top, left, height, width, flipped), label in rows(batches):
        whole = Pillow.open(io.BytesIO(IMAGES[label])).convert("RGB")
        part = whole.crop((left, top, left + width, top + height))
        expected = np.asarray(part.resize((16, 16), Pillow.BILINEAR))
        np.testing.assert_allclose(pixels, expected[:, :: -1 if flipped else 1], atol=1)
        crops.add((label, top, left, height, width))
    assert len(crops) == 99


def test_a_cache_changes_nothing(tmp_path, serve):
    url, fields = serve(write(tmp_path)).url, (RANDOM, Index())
    cached = read(url, 5, fields, epochs=4, repeats=2, cache=emlio.Cache(ram="8M"))
    assert cached == read(tmp_path, 7, fields, epochs=4, repeats=2, threads=1)


def test_a_damaged_group_has_one_substitute(tmp_path):
    records = [{"image": picture(i) if i % 3 else b"bad"} for i in range(12)]
    path = write_tfrecord(tmp_path / "a.tfrecord", records)
    fields = *FIELDS, Image(size=2, crop="random")
    options = {"repeats": 3, "samples_per_epoch": 36, "on_error": "replace"}
    whole = read(path, 36, fields, max_errors=4, **options)
    assert whole == read(path, 4, fields, **options)
    index, seeds, valid = (np.array([row[i] for row in whole]).reshape(12, 3) for i in range(3))
    assert (index == index[:, :1]).all() and (index % 3).all()
    assert sorted(valid.sum(axis=1)) == [0] * 4 + [3] * 8
    assert len(set(seeds.ravel())) == 36


@pytest.mark.parametrize("repeats", [0, -1, 257, 1.5, None, "two"])
def test_a_wrong_number_is_refused(dataset, repeats):
    with pytest.raises(ValueError, match="repeats"):
        emlio.Loader(dataset, 4, Index(), repeats=repeats)
