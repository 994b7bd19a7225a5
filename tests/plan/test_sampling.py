"""Subsets, splits, weights, epoch lengths and mixtures."""

import collections
import itertools
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emlio
from tests.support.processes import ROOT
from tests.support.writers import write_numbered, write_tfrecord

CHOICES = {
    "subset": lambda d: (d.subset([5, 90, 5, 33, *range(40, 80)]), {}),
    "split": lambda d: (d.split([0.3, 0.7], seed=4)[1], {}),
    "weights": lambda d: (d, {"weights": np.arange(100) % 3}),
    "short epochs": lambda d: (d, {"samples_per_epoch": 36}),
    "long epochs": lambda d: (d.subset(range(10)), {"samples_per_epoch": 48}),
    "mix": lambda d: (emlio.Mix([(d.subset(range(7)), 1), (d.subset(range(50, 100)), 2.5)]), {}),
}


@pytest.fixture
def dataset(tmp_path):
    with emlio.open(write_numbered(tmp_path / "data", 60, 40)) as opened:
        yield opened


def drawn(source, epochs=1, batch_size=16, **options):
    with emlio.Loader(source, batch_size, emlio.Index(), **options) as loader:
        return [i for _ in range(epochs) for batch in loader for i in batch.tolist()]


def test_a_subset_keeps_the_numbering_of_the_whole(tmp_path, route):
    whole = emlio.open(route(write_numbered(tmp_path, 60, 40)))
    subset = whole.subset([70, 3, -1, 3])
    whole.close()
    assert len(subset) == 4
    assert drawn(subset, shuffle=False) == subset.labels().tolist() == [70, 3, 99, 3]
    assert sorted(drawn(subset)) == [3, 3, 70, 99]
    assert subset.subset([2, 0]).read(1, emlio.Index()) == 70
    assert drawn(emlio.open(subset), shuffle=False) == [70, 3, 99, 3]
    assert drawn([subset.subset([0]), subset.subset([2])], shuffle=False) == [70, 99]


@pytest.mark.parametrize(
    "indices",
    [
        [2, 4],
        (2, 4),
        {4, 2},
        range(2, 5, 2),
        slice(2, 5, 2),
        np.array([2, 4], np.uint8),
        np.isin(np.arange(100), [2, 4]),
    ],
    ids=type,
)
def test_ways_to_name_a_subset(dataset, indices):
    assert dataset.subset(indices).labels().tolist() == [2, 4]


def test_a_sample_is_augmented_alike_in_a_subset_but_not_twice_in_one(dataset):
    def seeds(source):
        [(indexes, values)] = emlio.Loader(source, 100, (emlio.Index(), emlio.Seed()))
        return set(zip(indexes.tolist(), values.tolist(), strict=True))

    assert seeds(dataset.subset([9, 1, 70])) < seeds(dataset)
    assert len(seeds(dataset.subset([9] * 20))) == 20


@settings(max_examples=25)
@given(
    shares=st.lists(st.integers(0, 9), min_size=1, max_size=6).filter(any),
    seed=st.integers(-5, 2**40),
)
def test_a_split_is_a_partition_in_proportion(dataset, shares, seed):
    fractions = np.array(shares) / sum(shares)
    parts = [part.labels().tolist() for part in dataset.split(fractions, seed)]
    assert sorted(itertools.chain(*parts)) == list(range(100))
    assert all(part == sorted(part) for part in parts)
    np.testing.assert_allclose(list(map(len, parts)), 100 * fractions, atol=1.001)


def test_a_split_is_random_by_its_seed(dataset):
    first = [dataset.split([0.5, 0.5], seed)[0].labels().tolist() for seed in (0, 0, 1)]
    assert first[0] == first[1] != first[2]
    assert 15 < sum(i < 50 for i in first[0]) < 35


def test_weights_draw_with_replacement(dataset):
    weights = np.zeros(100)
    weights[[0, 50, 98]] = 1, 2, 5
    fields = emlio.Index(), emlio.Valid(), emlio.Seed()
    [(indexes, valid, seeds)] = emlio.Loader(
        dataset, 8000, fields, weights=weights, samples_per_epoch=8000
    )
    counts = collections.Counter(indexes.tolist())
    assert sorted(counts) == [0, 50, 98]
    np.testing.assert_allclose([counts[0], counts[50], counts[98]], [1000, 2000, 5000], atol=150)
    assert valid.all() and len(set(seeds)) == 8000
    two = drawn(dataset, 2, weights=weights)
    assert len(two) == 200 and two[:100] != two[100:]


@pytest.mark.parametrize("shuffle", [True, False, "block"])
@pytest.mark.parametrize("length", [30, 100, 250])
def test_epochs_of_any_length_go_on_through_the_data(dataset, length, shuffle):
    stream = drawn(dataset, -(-300 // length), samples_per_epoch=length, shuffle=shuffle)
    assert stream[:300] == drawn(dataset, 3, shuffle=shuffle)


@settings(max_examples=25)
@given(weights=st.lists(st.floats(0.01, 10) | st.just(0), min_size=1, max_size=8).filter(any))
def test_a_mixture_holds_its_proportions_and_uses_each_part_up(dataset, weights):
    mix = emlio.Mix(
        [(dataset.subset(range(10 * i, 10 * i + 3 + i)), w) for i, w in enumerate(weights)]
    )
    stream = np.array(drawn(mix, 5, samples_per_epoch=123))
    for part, weight in enumerate(weights):
        ahead = np.cumsum(stream // 10 == part) - np.arange(1, len(stream) + 1) * weight / sum(
            weights
        )
        assert np.abs(ahead).max() <= 1.501
        own = stream[stream // 10 == part].tolist()
        laps = [own[i : i + 3 + part] for i in range(0, len(own), 3 + part)]
        assert all(len(set(lap)) == len(lap) for lap in laps)


def test_a_mixture_of_sources_and_of_mixtures(tmp_path, serve):
    a, b, c = (
        write_numbered(tmp_path / name, count) for name, count in [("a", 10), ("b", 20), ("c", 50)]
    )
    mix = emlio.Mix([(serve(a).url, 2), (emlio.Mix([(b, 1), ([emlio.open(c)], 1)]), 2)])
    assert len(emlio.open(mix)) == 80
    [(indexes, labels)] = emlio.Loader(mix, 80, (emlio.Index(), emlio.Label()))
    parts = np.searchsorted([10, 30], indexes, side="right")
    assert np.bincount(parts).tolist() == [40, 20, 20]
    assert (labels == indexes - np.array([0, 10, 30])[parts]).all()


@pytest.mark.parametrize("choice", CHOICES)
def test_resuming_on_another_world_size(dataset, choice):
    source, options = CHOICES[choice](dataset)
    fields = emlio.Index(), emlio.Seed(), emlio.Valid()

    def run(world_size, state, steps):
        ranks = [
            emlio.Loader(source, 12 // world_size, fields, rank=r, world_size=world_size, **options)
            for r in range(world_size)
        ]
        for loader in ranks:
            loader.load_state_dict(state)
        streams = [itertools.chain.from_iterable(itertools.repeat(loader)) for loader in ranks]
        batches = [next(stream) for _ in range(steps) for stream in streams]
        seen = [
            (i, seed) for batch in batches for i, seed, valid in zip(*batch, strict=True) if valid
        ]
        return seen, json.loads(json.dumps(ranks[-1].state_dict()))

    start, state = run(2, {}, 2)
    middle, state = run(3, state, 9)
    assert start + middle + run(4, state, 9)[0] == run(1, {}, 20)[0]


def test_state_is_refused_under_another_choice(dataset):
    choices = [
        *CHOICES.values(),
        lambda d: (d, {}),
        lambda d: (d, {"weights": np.ones(100)}),
        lambda d: (d.split([0.3, 0.7])[1], {}),
    ]
    loaders = [
        emlio.Loader(source, 4, emlio.Index(), **options)
        for source, options in (c(dataset) for c in choices)
    ]
    for saved, other in itertools.permutations(loaders, 2):
        with pytest.raises(ValueError, match=r"subset, split or mixture|samples_per_epoch|weights"):
            other.load_state_dict(saved.state_dict())


@pytest.mark.parametrize("choice", CHOICES)
def test_the_stored_orders_and_states_still_hold(dataset, choice):
    stored = json.loads((ROOT / "tests/fixtures/choices-v1.json").read_text())[choice]
    source, options = CHOICES[choice](dataset)
    assert drawn(source, 2, seed=3, **options) == stored["order"]
    with emlio.Loader(source, 4, emlio.Index(), seed=3, **options) as loader:
        loader.load_state_dict(stored["state"])
        assert next(iter(loader)).tolist() == stored["order"][4:8]


def test_a_substitute_comes_from_the_same_choice(tmp_path):
    records = [{"label": "bad" if i % 10 == 0 else i} for i in range(100)]
    whole = emlio.open(write_tfrecord(tmp_path / "a.tfrecord", records))
    low, high = whole.subset(range(20)), whole.subset(range(80, 100))
    for source, options, count in [
        (low, {}, 20),
        (whole, {"weights": np.arange(100) < 20}, 100),
        (emlio.Mix([(low, 1), (high, 1)]), {}, 20),
    ]:
        [(labels, valid)] = emlio.Loader(
            source, 100, (emlio.Label(), emlio.Valid()), on_error="replace", **options
        )
        assert not valid.all()
        assert ((labels < 20).sum(), ((labels >= 20) & (labels < 80)).sum()) == (count, 0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda d: d.subset([100]), "no sample 100"),
        (lambda d: d.subset(range(101)), "among 100"),
        (lambda d: d.subset([0.5]), "whole numbers"),
        (lambda d: d.subset([True, False]), "a bool for each sample"),
        (lambda d: drawn(d.subset([])), "no samples"),
        (lambda d: d.split([0.5, 0.6]), "add up to 1"),
        (lambda d: d.split([]), "fractions"),
        (lambda d: d.split([1.5, -0.5]), "not negative"),
        (lambda d: drawn(d, weights=[1, 2]), "2 weights for 100"),
        (lambda d: drawn(d, weights=np.zeros(100)), "all be 0"),
        (lambda d: drawn(d, weights=np.full(100, np.nan)), "finite"),
        (lambda d: drawn(d, weights=np.ones(100), shuffle=False), "shuffle=True"),
        (lambda d: drawn(d, samples_per_epoch=0), "samples_per_epoch"),
        (lambda d: emlio.Mix([]), "needs a part"),
        (lambda d: emlio.Mix([d]), "pairs"),
        (lambda d: emlio.Mix([(d, -1)]), "not negative"),
        (lambda d: drawn(emlio.Mix([(d, 1), (d.subset([]), 1)])), "part 1.*no samples"),
        (lambda d: drawn([emlio.Mix([(d, 1)]), d]), "list of sources"),
        (lambda d: emlio.open(emlio.Mix([(d, 1), (d, 1)])).subset([0]), "to its parts"),
    ],
)
def test_choices_that_cannot_be(dataset, make, message):
    with pytest.raises(ValueError, match=message):
        make(dataset)
