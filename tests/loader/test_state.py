"""state_dict and load_state_dict."""

import contextlib
import itertools
import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emlio
from tests.support.writers import write_numbered, write_pictures


def make(source, batch_size=8, fields=None, **options):
    return emlio.Loader(source, batch_size, fields or emlio.Index(), **options)


def indices(batches):
    return [batch.tolist() for batch in batches]


def endless(loader):
    return itertools.chain.from_iterable(itertools.repeat(loader))


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))


@pytest.fixture
def dataset(route, tmp_path):
    with emlio.open(route(write_numbered(tmp_path, 30, 1, 22))) as opened:
        yield opened


@pytest.fixture
def epochs(dataset):
    with make(dataset) as loader:
        return [indices(loader) for _ in range(4)]


@pytest.mark.parametrize("drop_last", [False, True])
def test_resuming_twice_from_any_step_gives_the_unbroken_stream(dataset, drop_last):
    with make(dataset, drop_last=drop_last) as loader:
        unbroken = indices(itertools.islice(endless(loader), 30))
    for steps in range(9):
        stream, state = [], {}
        for count in (steps, steps, 30 - 2 * steps):
            with make(dataset, drop_last=drop_last) as loader:
                loader.load_state_dict(state)
                stream += indices(itertools.islice(endless(loader), count))
                state = saved(loader)
        assert stream == unbroken


job = st.tuples(st.integers(1, 9), st.integers(1, 4), st.integers(0, 6))


@settings(max_examples=40)
@given(jobs=st.lists(job, min_size=2, max_size=4), shuffle=st.sampled_from([True, False, "block"]))
def test_jobs_of_any_size_continue_each_other(dataset, jobs, shuffle):
    stream, state = [], {}
    for batch_size, world_size, steps in jobs:
        with contextlib.ExitStack() as stack:
            fields, options = (emlio.Index(), emlio.Valid()), {"shuffle": shuffle, "seed": 5}
            ranks = [
                make(dataset, batch_size, fields, rank=rank, world_size=world_size, **options)
                for rank in range(world_size)
            ]
            for loader in ranks:
                stack.enter_context(loader).load_state_dict(state)
            for step in itertools.islice(zip(*map(endless, ranks), strict=True), steps):
                stream += [int(i) for index, valid in step for i in index[valid]]
            state = saved(ranks[0])
            assert all(saved(loader) == state for loader in ranks)

    with make(dataset, 1, shuffle=shuffle, seed=5) as single:
        assert stream == [int(index[0]) for index in itertools.islice(endless(single), len(stream))]


def test_pixels_continue_on_another_route_with_other_fields(serve, tmp_path):
    original = write_pictures(tmp_path / "original")
    image = emlio.Image(size=24, crop="random", flip=True)
    with make(original, 4, image) as loader:
        expected = np.concatenate(list(loader))
    with make(original, 4, emlio.Label()) as loader:
        next(iter(loader))
        state = saved(loader)
    daemon = serve(shutil.copytree(original, tmp_path / "copy"))
    with make(daemon.url, 3, image) as loader:
        loader.load_state_dict(state)
        np.testing.assert_array_equal(np.concatenate(list(loader)), expected[4:])


def test_state_is_small_and_counts_only_what_was_delivered(dataset, epochs):
    with make(dataset) as loader, make(dataset) as resumed:
        running = iter(loader)
        next(running)
        loader.peek()
        assert len(json.dumps(loader.state_dict())) < 400
        resumed.load_state_dict(loader.state_dict())
        assert (resumed.epoch, resumed.step, len(resumed)) == (0, 1, 7)
        assert indices(resumed) == epochs[0][1:]


def test_state_after_the_last_batch_means_the_next_epoch(dataset, epochs):
    with make(dataset) as loader, make(dataset) as resumed:
        states = [saved(loader) for _ in loader]
        assert states[-1] == saved(loader)
        resumed.load_state_dict(states[-1])
        assert indices(resumed) == epochs[1]


def test_set_epoch_keeps_a_loaded_position_until_it_is_used(dataset, epochs):
    with make(dataset) as loader:
        loader.set_epoch(2)
        state = [saved(loader) for _ in loader][2]
    with make(dataset) as loader:
        iter(loader)  # Lightning's order of calls
        loader.load_state_dict(state)
        running = iter(loader)
        loader.sampler.set_epoch(2)
        assert indices(running) == epochs[2][3:]
        loader.set_epoch(2)
        assert indices(loader) == epochs[2]
        loader.load_state_dict(state)
        loader.set_epoch(1)
        assert indices(loader) == epochs[1]


def test_loading_ends_the_running_pass(dataset, epochs):
    with make(dataset) as loader:
        running = iter(loader)
        next(running)
        state = saved(loader)
        next(running)
        loader.load_state_dict(state)
        assert list(running) == []
        del running
        assert indices(loader) == epochs[0][1:]


def test_an_empty_state_is_a_fresh_start(dataset, epochs):
    with make(dataset) as loader:
        list(loader)
        loader.load_state_dict({})
        assert indices(loader) == epochs[0]


def test_loading_and_saving_do_not_settle_the_ranks(dataset, epochs, monkeypatch):
    with make(dataset) as loader:
        next(iter(loader))
        state = saved(loader)
    with make(dataset, 4) as loader:
        loader.load_state_dict(state)
        assert saved(loader) == state
        monkeypatch.setenv("RANK", "1")
        monkeypatch.setenv("WORLD_SIZE", "2")
        assert next(iter(loader)).tolist() == epochs[0][1][4:]


@pytest.mark.parametrize("seed", [-1, 2**64 - 1, np.uint32(7)])
def test_any_seed_survives_saving(dataset, seed):
    with make(dataset, seed=seed) as loader, make(dataset, seed=seed) as resumed:
        running = iter(loader)
        next(running)
        resumed.load_state_dict(saved(loader))
        assert indices(resumed) == indices(running)


@pytest.mark.parametrize("other", [{"seed": 1}, {"shuffle": False}, {"shuffle": "block"}], ids=str)
def test_another_order_is_refused(dataset, other):
    with make(dataset) as loader, make(dataset, **other) as different:
        (name,) = other
        with pytest.raises(ValueError, match=name):
            different.load_state_dict(loader.state_dict())


@pytest.mark.parametrize(
    ("shards", "difference"), [((10, 11), r"20.*21|21.*20"), ((11, 9), "fingerprint|changed")]
)
def test_a_changed_dataset_is_refused(route, tmp_path, shards, difference):
    with make(route(write_numbered(tmp_path, 10, 10))) as loader:
        state = saved(loader)
    changed = make(route(write_numbered(tmp_path, *shards)))
    with changed, pytest.raises(ValueError, match=difference):
        changed.load_state_dict(state)


@pytest.mark.parametrize("state", [None, [1], "{}", {"epoch": 1}, {"epoch": {1}}], ids=str)
def test_what_is_not_a_state_is_refused_and_changes_nothing(tmp_path, state):
    with make(write_numbered(tmp_path, 20), shuffle=False) as loader:
        running = iter(loader)
        next(running)
        with pytest.raises(ValueError):
            loader.load_state_dict(state)
        assert next(running)[0] == 8


def test_unordered_state_exists_only_between_epochs(dataset, epochs):
    with make(dataset, ordered=False) as loader, make(dataset) as resumed:
        running = iter(loader)
        next(running)
        with pytest.raises(emlio.Error, match="ordered"):
            loader.state_dict()
        list(running)
        resumed.load_state_dict(saved(loader))
        assert indices(resumed) == epochs[1]
