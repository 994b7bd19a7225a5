"""Ranks that share their caches, here as several loaders of one process."""

import contextlib
import itertools
import json
import math
import os
import types

import pytest

import emlio
from emlio import Cache
from tests.support.corpus import as_lists, digest, loader_of, write_bulk, write_corpus
from tests.support.network import Fault, Peer, Proxy
from tests.support.photographs import FIELDS as IMAGE_FIELDS
from tests.support.photographs import write as write_images
from tests.support.processes import run_emlio
from tests.support.servers import free_ports

COUNT, SIZE, RANKS = 403, 10_000, 4
BULK = COUNT * SIZE


@pytest.fixture(scope="module")
def bulk(tmp_path_factory):
    return write_bulk(tmp_path_factory.mktemp("bulk"), COUNT, SIZE)


def addresses(count):
    return [f"127.0.0.1:{port}" for port in free_ports(count)]


@contextlib.contextmanager
def job(source, cache=None, ranks=RANKS, make=loader_of, **options):
    """`cache` is the arguments of each rank's Cache, or a function from a rank to them."""
    peers = addresses(ranks)
    loaders = []
    try:
        for rank in range(ranks):
            given = cache(rank, peers) if callable(cache) else cache
            own = None if given is None else Cache(**{"peers": peers} | given)
            loaders.append(make(source, rank=rank, world_size=ranks, cache=own, **options))
        yield loaders
    finally:
        for loader in loaders:
            loader.close()


def steps(loaders, count=1, form=digest):
    """Each step's batches, by rank."""
    return [list(map(form, step)) for _ in range(count) for step in zip(*loaders, strict=True)]


def uncached(source, count, **options):
    with job(source, **options) as loaders:
        return steps(loaders, count)


def used(loaders):
    each = [loader.stats()["bytes_from"] for loader in loaders]
    return {tier: sum(rank[tier] for rank in each) for tier in each[0]}


def room(share):
    return int(share * BULK / RANKS)


@pytest.mark.parametrize("options", [{}, {"shuffle": "block"}, {"drop_last": True}])
@pytest.mark.parametrize("tier", ["ram", "disk"])
@pytest.mark.unsanitized  # ranks choose by the rates that they measure
def test_the_origin_serves_each_sample_once(bulk, tmp_path, serve, tier, options):
    def cache(rank, _):
        return {"ram": 0, "dir": tmp_path / str(rank)} | {tier: room(1.1)}

    with Proxy(serve(bulk)) as origin, job(origin.url, cache, **options) as loaders:
        assert steps(loaders, 5) == uncached(bulk, 5, **options)
        assert sum(map(len, origin.received.values())) < 1.02 * BULK
        assert used(loaders)["origin"] == BULK
        assert used(loaders)["peer"] > 2 * BULK


CHOICES = {
    "subset": lambda data: (data.subset(range(3, 300, 2)), {}),
    "jumbled": lambda data: (data.subset([7, *range(300, 0, -2), 7]), {}),
    "split": lambda data: (data.split([0.7, 0.3])[0], {}),
    "weights": lambda data: (data, {"weights": [i % 3 for i in range(COUNT)]}),
    "short epochs": lambda data: (data, {"samples_per_epoch": 150}),
    "mixture": lambda data: (emlio.Mix([(data.subset(range(50)), 1), (data, 2)]), {}),
}


@pytest.mark.parametrize("choice", CHOICES)
@pytest.mark.parametrize("partition", ["even", "locality"])
def test_however_samples_are_chosen_none_is_fetched_twice(bulk, choice, partition):
    with emlio.open(bulk) as data:
        source, options = CHOICES[choice](data)
        with job(source, {}, partition=partition, prefetch_bytes=0, **options) as loaders:
            got, fetched = steps(loaders, 4), used(loaders)["origin"]
        assert list(map(members, got)) == list(map(members, uncached(source, 4, **options)))
    assert fetched == SIZE * len({member[0] for step in got for member in members(step)})


def test_a_resumed_job_also_reads_each_sample_once(bulk):
    with job(bulk, {"ram": room(1.1)}) as loaders:
        for loader in loaders:
            loader.set_epoch(2)
        assert steps(loaders, 3) == uncached(bulk, 5)[2 * len(loaders[0]) :]
        assert used(loaders)["origin"] == BULK


def test_half_the_data_gives_half_the_hits(bulk):
    with job(bulk, {"ram": room(0.5)}, prefetch_bytes=0) as loaders:
        assert steps(loaders, 4) == uncached(bulk, 4)
        assert 0.48 < 1 - (used(loaders)["origin"] - BULK) / (3 * BULK) <= 0.5


def test_spare_room_goes_to_the_samples_that_a_rank_reads_most(bulk):
    shares = {}
    for name, cache in {
        "homes": {"ram": room(1.05)},
        "rolling": {"ram": room(2)},
        "planned": {"ram": room(2), "epochs": 24},
    }.items():
        with job(bulk, cache, prefetch_bytes=0, batch_size=16) as loaders:
            steps(loaders, 24, len)
            assert used(loaders)["origin"] == BULK
            shares[name] = used(loaders)["peer"] / (23 * BULK)
    assert shares["homes"] == pytest.approx(0.75, abs=0.02)
    assert max(shares["rolling"], shares["planned"]) < 0.58


def test_ranks_of_one_node_share_a_folder_without_peers(bulk, tmp_path):
    cache = {"ram": 0, "dir": tmp_path, "disk": 2 * BULK, "peers": None}
    with job(bulk, cache, prefetch_bytes=0) as loaders:
        assert steps(loaders, 4) == uncached(bulk, 4)
        assert used(loaders)["origin"] < 1.3 * BULK
    with job(bulk, cache, ranks=3) as loaders:
        assert steps(loaders) == uncached(bulk, 1, ranks=3)
        assert used(loaders)["origin"] == 0


def test_a_peer_that_is_set_again_takes_no_more_of_the_disk(bulk, tmp_path):
    peers = addresses(2)
    cache = {"ram": 0, "dir": tmp_path, "disk": 3 * BULK, "peers": peers}
    with job(bulk, cache, ranks=2) as loaders:
        for loader in loaders * 20:
            loader._handle.set_peer(0, peers[0])
        steps(loaders, 3)
        assert used(loaders)["origin"] < 1.5 * BULK


def test_a_peer_that_dies_costs_only_its_share(bulk, caplog):
    expected = uncached(bulk, 4)
    with job(bulk, {"ram": room(1.1)}, prefetch_bytes="100K") as loaders:
        first = steps(loaders, 2)
        loaders.pop().close()
        assert first == expected[: len(first)]
        assert steps(loaders, 2) == [step[:3] for step in expected[len(first) :]]
        assert used(loaders)["origin"] < 1.25 * BULK
    assert "the cache of rank 3 is out of use" in caplog.text


def behind(proxy):
    """Rank 0 reaches rank 1 only through the proxy."""

    def cache(rank, peers):
        if rank == 0:
            proxy._target = ("127.0.0.1", int(peers[1].rpartition(":")[2]))
            return {"ram": room(2.2), "peers": [peers[0], proxy.address]}
        return {"ram": room(2.2)}

    return cache


@pytest.mark.parametrize(
    "fault",
    [Fault(kind, at) for kind in ("cut", "flip") for at in (10, 200, 260, 5000, 300_000)]
    + [Fault("stall", 50_000)],
    ids=str,
)
def test_no_fault_between_peers_changes_a_batch(bulk, fault, caplog):
    with (
        Proxy(types.SimpleNamespace(port=0), down=lambda n: None if n else fault) as proxy,
        job(bulk, behind(proxy), ranks=2, timeout=1, prefetch_bytes="300K") as loaders,
    ):
        assert steps(loaders, 3) == uncached(bulk, 3, ranks=2)
        assert proxy.struck
    assert fault.kind != "flip" or fault.at < 5000 or "failed its checksum" in caplog.text


@pytest.mark.slow
def test_a_peer_that_never_answers_is_given_up_whatever_the_timeout(bulk, caplog):
    with Peer(lambda connection: silent.closing.wait()) as silent:
        cache = Cache(peers=[*addresses(1), silent.address, *addresses(1)])
        with loader_of(bulk, rank=0, world_size=3, cache=cache, timeout=0.5) as loader:
            got = steps([loader], 3)
    assert got == [step[:1] for step in uncached(bulk, 3, ranks=3)]
    assert caplog.text.count("is out of use") == 2


@pytest.mark.parametrize("secrets", [("a" * 32, "b" * 32), (None, "b" * 32)])
def test_a_peer_with_another_secret_gets_nothing(bulk, caplog, secrets):
    with job(bulk, lambda rank, _: {"secret": secrets[rank]}, ranks=2) as loaders:
        assert steps(loaders, 2) == uncached(bulk, 2, ranks=2)
        assert used(loaders)["peer"] == 0
    assert "does not accept this token" in caplog.text
    assert "b" * 32 not in caplog.text + repr(Cache(secret="b" * 32))


def test_a_stranger_cannot_even_list_what_a_rank_serves(bulk):
    peers = addresses(1)
    with loader_of(bulk, cache=Cache(peers=peers)) as loader:
        loader.peek()
        assert "token" in run_emlio("info", f"emlio://{peers[0]}", status=1).stderr


def test_a_peer_that_reads_other_data_is_not_believed(bulk, tmp_path):
    other = write_bulk(tmp_path, COUNT, SIZE + 1)
    cache = Cache(peers=addresses(2), secret="s" * 32)
    with (
        loader_of(bulk, rank=0, world_size=2, cache=cache) as first,
        loader_of(other, rank=1, world_size=2, cache=cache) as second,
    ):
        got = steps([first, second], 2)
        assert used([first, second])["peer"] == 0
    assert [step[0] for step in got] == [step[0] for step in uncached(bulk, 2, ranks=2)]


@pytest.mark.parametrize("kind", ["tar", "folder"])
def test_nor_is_one_whose_files_only_have_the_same_sizes_and_times(tmp_path, kind):
    roots = [write_corpus(tmp_path / str(seed), kind, seed=seed) for seed in (0, 1)]
    for file in tmp_path.rglob("*"):
        os.utime(file, (1, 1))
    cache = Cache(peers=addresses(2), secret="s" * 32)
    with (
        loader_of(roots[0], kind, rank=0, world_size=2, cache=cache) as first,
        loader_of(roots[1], kind, rank=1, world_size=2, cache=cache) as second,
    ):
        got = steps([first, second], 2)
    alone = uncached(roots[0], 2, ranks=2, kind=kind)
    assert [step[0] for step in got] == [step[0] for step in alone]


def test_the_list_must_name_every_rank(bulk):
    with pytest.raises(ValueError, match="lists 2 peers, but there are 3 ranks"):
        loader_of(bulk, rank=0, world_size=3, cache=Cache(peers=addresses(2)))


def test_tensor_parallel_twins_share_a_place_in_the_list(bulk):
    cache = Cache(peers=addresses(2))
    with contextlib.ExitStack() as stack:
        loaders = [
            stack.enter_context(loader_of(bulk, rank=rank, world_size=2, cache=cache))
            for rank in (0, 1, 0)
        ]
        assert steps(loaders, 2) == [[a, b, a] for a, b in uncached(bulk, 2, ranks=2)]


def members(step):
    """A step's samples with all their fields, whichever rank has them."""
    return sorted(itertools.chain.from_iterable(zip(*batch, strict=True) for batch in step))


def test_locality_keeps_each_global_batch_with_its_augmentations(tmp_path):
    def make(source, **options):
        return emlio.Loader(source, 2, (*IMAGE_FIELDS, emlio.Valid()), **options)

    write_images(tmp_path)
    with (
        job(tmp_path, ranks=3, make=make) as even,
        job(tmp_path, {}, ranks=3, make=make, partition="locality") as local,
    ):
        expected, got = steps(even, 4, as_lists), steps(local, 4, as_lists)
    assert got != expected
    assert list(map(members, got)) == list(map(members, expected))
    assert [[len(b[0]) for b in step] for step in got] == [
        [len(b[0]) for b in step] for step in expected
    ]


@pytest.mark.parametrize("batch_size", [8, 32])
def test_locality_moves_only_what_balancing_needs(tmp_path, batch_size):
    source = write_bulk(tmp_path, 8192, 100)
    with job(source, {}, batch_size=batch_size, partition="locality", prefetch_bytes=0) as loaders:
        steps(loaders, 4, len)
        counts = used(loaders)
    assert counts["origin"] == 8192 * 100
    assert counts["peer"] / (counts["peer"] + counts["ram"]) == pytest.approx(
        math.sqrt(0.75 / (2 * math.pi * batch_size)), rel=0.1
    )


def test_locality_resumes_on_another_world_size(bulk):
    with job(bulk, {}, partition="locality") as loaders:
        steps(loaders)
        before = [list(map(digest, step)) for step in itertools.islice(zip(*loaders), 5)]  # noqa: B905
        state = loaders[2].state_dict()
    with job(bulk, {}, ranks=3, partition="locality") as loaders:
        for loader in loaders:
            loader.load_state_dict(state)
        after = steps(loaders)
    seen = [index for step in before + after for index, _, valid in members(step) if valid]
    assert sorted(seen) == list(range(COUNT))


def test_the_plan_command_shows_locality(bulk):
    flags = "--batch-size", 4, "--world-size", RANKS, "--epoch", 1, "--partition", "locality"
    planned = json.loads(run_emlio("plan", bulk, *flags, "--json").stdout)["batches"]
    with job(bulk, {}, partition="locality") as loaders:
        got = steps(loaders, 2)[len(loaders[0]) :]
    assert [batch["samples"] for batch in planned] == [b[0] for step in got for b in step]
