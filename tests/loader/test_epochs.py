"""Which samples a pass delivers, and when one pass gives way to the next."""

import itertools
import logging
import sys
import types

import numpy as np
import pytest

import emlio
from tests.support.writers import content_of, picture, write_numbered, write_tfrecord


def indices(batches):
    return [batch.tolist() for batch in batches]


def make(source, batch_size=4, **options):
    return emlio.Loader(source, batch_size, emlio.Index(), **options)


@pytest.fixture
def twenty(route, tmp_path):
    return route(write_numbered(tmp_path, 13, 7))


@pytest.fixture
def epochs(twenty):
    """What an unbroken run delivers in its first epochs."""
    with make(twenty) as loader:
        return [indices(loader) for _ in range(4)]


def read_ranks(source, batch_size, world_size, **options):
    """Each rank's batches of sample numbers and validity, checked against its len()."""
    ranks = []
    for rank in range(world_size):
        fields = emlio.Index(), emlio.Valid(), emlio.Label()
        with emlio.Loader(
            source, batch_size, fields, rank=rank, world_size=world_size, **options
        ) as loader:
            steps, samples = len(loader), len(loader.sampler)
            batches = list(loader)
        assert len(batches) == steps
        assert sum(len(index) for index, _, _ in batches) == samples
        assert all(np.array_equal(index, label) for index, _, label in batches)
        ranks.append([(index, valid) for index, valid, _ in batches])
    return ranks


def valid_samples(ranks):
    return sorted(int(i) for batches in ranks for index, valid in batches for i in index[valid])


@pytest.mark.parametrize(
    ("shards", "world_size", "steps"),
    [((50,), 4, 2), ((100, 7, 1), 2, 7), ((65,), 4, 3), ((3,), 8, 1)],
    ids=["one shard", "uneven shards", "one sample over", "fewer samples than ranks"],
)
@pytest.mark.parametrize("shuffle", [True, False, "block"])
def test_ranks_take_equal_steps_and_share_every_sample(
    route, tmp_path, shards, world_size, steps, shuffle
):
    ranks = read_ranks(route(write_numbered(tmp_path, *shards)), 8, world_size, shuffle=shuffle)
    assert [len(batches) for batches in ranks] == [steps] * world_size
    assert len({tuple(len(index) for index, _ in batches) for batches in ranks}) == 1
    assert valid_samples(ranks) == list(range(sum(shards)))


def test_drop_last_gives_full_batches_only(route, tmp_path):
    ranks = read_ranks(route(write_numbered(tmp_path, 65)), 8, 4, drop_last=True)
    assert [[len(index) for index, _ in batches] for batches in ranks] == [[8, 8]] * 4
    assert len(set(valid_samples(ranks))) == 64


def test_drop_last_that_leaves_nothing_is_an_error(route, tmp_path):
    with pytest.raises(ValueError, match=r"drop_last.* 3 samples"):
        make(route(write_numbered(tmp_path, 3)), 1, rank=0, world_size=4, drop_last=True)


@pytest.fixture(scope="module")
def sorted_by_class(tmp_path_factory):
    root = tmp_path_factory.mktemp("sorted")
    for label in range(100):
        shard = write_tfrecord(root / f"{label:03}.tfrecord", [{"label": label}])
        shard.write_bytes(shard.read_bytes() * 1000)
    return root


def test_class_sorted_data_is_mixed_anew_each_epoch(route, sorted_by_class):
    with emlio.Loader(route(sorted_by_class), 256, (emlio.Index(), emlio.Label())) as loader:
        first, second = list(loader), list(loader)
    assert 91.5 < np.mean([len(set(labels)) for _, labels in first[:-1]]) < 93.3

    batch_of = np.empty(100_000, int)
    for step, (index, _) in enumerate(first):
        batch_of[index] = step
    # By chance, two samples that are together now were together before in 1 case of 391.
    together = [np.bincount(batch_of[index]) for index, _ in second]
    pairs = sum((n * (n - 1)).sum() for n in together) / (100_000 * 255)
    assert pairs == pytest.approx(1 / 391, rel=0.1)


def test_crops_differ_by_sample_and_epoch_but_not_by_thread_count(route, tmp_path):
    source = route(write_tfrecord(tmp_path / "a.tfrecord", [{"image": picture(0, 200, 300)}] * 64))
    image = emlio.Image(size=16, crop="random", flip=True)

    def two_epochs(threads):
        with emlio.Loader(source, 64, (image, emlio.Crop(image)), threads=threads) as loader:
            return [np.concatenate(column) for column in zip(*loader, *loader, strict=True)]

    pixels, crops = two_epochs(1)
    assert len(np.unique(crops, axis=0)) == 128
    for expected, found in zip((pixels, crops), two_epochs(5), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_stored_order(twenty):
    with make(twenty, 8, shuffle=False) as loader:
        stored = [list(range(8)), list(range(8, 16)), list(range(16, 20))]
        assert indices(loader) == indices(loader) == stored


def test_epochs_advance_by_themselves_and_depend_on_the_seed(twenty, epochs):
    with make(twenty, seed=1) as loader:
        orders = [list(itertools.chain(*epoch)) for epoch in (*epochs, indices(loader))]
    assert all(sorted(order) == list(range(20)) for order in orders)
    assert len(set(map(tuple, orders))) == len(orders)


def test_two_jobs_at_once_get_the_same_batches(twenty, epochs):
    with make(twenty) as one, make(twenty) as other:
        pairs = [(a.tolist(), b.tolist()) for a, b in zip(one, other, strict=True)]
    assert pairs == [(batch, batch) for batch in epochs[0]]


def test_an_iterator_that_was_never_begun_uses_nothing(twenty, epochs):
    with make(twenty) as loader:
        iter(loader)
        early = iter(loader)
        loader.set_epoch(2)
        assert indices(early) == epochs[2]


def test_a_begun_pass_uses_up_its_epoch(twenty, epochs):
    with make(twenty) as loader:
        for _ in loader:
            break
        assert (loader.epoch, loader.step) == (0, 1)
        assert indices(loader) == epochs[1]


def test_a_pass_need_not_be_drained(twenty, epochs):
    with make(twenty) as loader:
        for epoch in epochs:
            assert indices(itertools.islice(loader, len(loader))) == epoch


def test_a_new_pass_ends_older_iterators(twenty, epochs):
    with make(twenty) as loader:
        old, new = iter(loader), iter(loader)
        assert indices([next(old), next(old)]) == epochs[0][:2]
        assert next(new).tolist() == epochs[1][0]
        assert list(old) == []
        del old
        assert indices(new) == epochs[1][1:]
        assert list(new) == []
        assert indices(loader) == epochs[2]


def test_set_epoch_repeats_and_skips(twenty, epochs):
    with make(twenty) as loader:
        for epoch in (3, 3, 0):
            loader.sampler.set_epoch(epoch)
            assert (loader.epoch, loader.step) == (epoch, 0)
            assert indices(loader) == epochs[epoch]
        assert indices(loader) == epochs[1]


def test_set_epoch_during_a_pass_applies_to_the_next(twenty, epochs):
    with make(twenty) as loader:
        running = iter(loader)
        next(running)
        loader.set_epoch(3)
        assert indices(running) == epochs[0][1:]
        assert indices(loader) == epochs[3]


def test_epoch_and_step_follow_the_batches(twenty):
    with make(twenty, 8) as loader:
        seen = [(loader.epoch, loader.step) for _ in range(2) for _ in loader]
        assert seen == [(0, 1), (0, 2), (0, 3), (1, 1), (1, 2), (1, 3)]
        assert (loader.epoch, loader.step) == (2, 0)


def test_peek_consumes_nothing(twenty, epochs):
    with make(twenty) as loader:
        loader.peek()[:] = -1
        assert loader.peek().tolist() == epochs[0][0]
        running = iter(loader)
        assert next(running).tolist() == epochs[0][0]
        assert loader.peek().tolist() == epochs[0][1]
        del running
        assert loader.peek().tolist() == epochs[1][0]
        assert indices(loader) == epochs[1]


def test_unordered_passes_deliver_the_same_batches(route, tmp_path):
    source = route(write_numbered(tmp_path, 150, 151))
    fields = emlio.Index(), emlio.Bytes()
    with make(source, 7) as ordered, emlio.Loader(source, 7, fields, ordered=False) as unordered:
        for _ in range(3):
            batches = list(unordered)
            assert sorted(index.tolist() for index, _ in batches) == sorted(indices(ordered))
            for index, contents in batches:
                assert list(map(bytes, contents)) == list(map(content_of, index))


def test_next_after_an_error_tries_again(tmp_path):
    write_tfrecord(tmp_path / "a.tfrecord", [{"label": 0}, {"other": 1}, {"label": 2}])
    with emlio.Loader(tmp_path, 1, emlio.Label(), shuffle=False) as loader:
        running = iter(loader)
        next(running)
        for _ in range(2):
            with pytest.raises(emlio.DataError):
                next(running)
        assert loader.step == 1


@pytest.mark.parametrize(
    "variables",
    [
        {"RANK": "1", "WORLD_SIZE": "2"},
        {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"},
        {"SLURM_PROCID": "1", "SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2"},
        {"RANK": "1", "WORLD_SIZE": "2", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"},
    ],
    ids=["torchrun", "mpirun", "srun", "srun torchrun"],
)
def test_ranks_come_from_the_launcher_at_first_use(tmp_path, monkeypatch, caplog, variables):
    source = write_numbered(tmp_path, 20)
    with make(source) as found, make(source, rank=1, world_size=2) as given:
        assert found and found.sampler and iter(found)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        with caplog.at_level(logging.INFO, "emlio"):
            assert indices(found) == indices(given)
    assert caplog.text.count("rank 1 of 2") == 1


def test_given_ranks_ignore_the_launcher(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    with make(write_numbered(tmp_path, 20), rank=0, world_size=1) as loader:
        assert len(indices(loader)) == 5


def test_a_world_size_without_a_rank_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    with make(write_numbered(tmp_path, 20)) as loader, pytest.raises(ValueError, match="RANK"):
        len(loader)


def test_a_process_group_that_starts_late_is_an_error(tmp_path, monkeypatch):
    group = types.SimpleNamespace(
        is_available=lambda: True,
        is_initialized=lambda: True,
        get_rank=lambda: 1,
        get_world_size=lambda: 2,
    )
    with make(write_numbered(tmp_path, 20)) as loader:
        assert len(loader) == 5
        monkeypatch.setitem(sys.modules, "torch.distributed", group)
        with pytest.raises(ValueError, match=r"rank 0 of 1.*rank 1 of 2"):
            next(iter(loader))


def test_ranks_come_from_torch_distributed_before_the_launcher(peers, tmp_path):
    code = """
        import sys, emlio, torch, torch.distributed as dist
        from torch.testing._internal.distributed.fake_pg import FakeStore

        loader = emlio.Loader(sys.argv[1], 4, emlio.Index(), shuffle=False)
        dist.init_process_group("fake", rank=2, world_size=3, store=FakeStore())
        print(len(loader), torch.from_numpy(next(iter(loader))).tolist())
    """
    result = peers(code, write_numbered(tmp_path, 24), env={"RANK": "0", "WORLD_SIZE": "2"})
    assert result.stdout == "2 [8, 9, 10, 11]\n"
