"""Several daemons behind one URL: parts, replicas, and what happens when some are missing."""

import itertools
import logging
import shutil
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emlio
from tests.support.corpus import (
    FIELDS,
    KINDS,
    SAMPLES,
    digest,
    epochs,
    loader_of,
    read,
    write_bulk,
    write_corpus,
)
from tests.support.network import Fault, Peer, Proxy
from tests.support.processes import descriptor_count, run_emlio, thread_count, url_of, wait_until
from tests.support.writers import write_folder, write_numbered, write_tar, write_tfrecord

NARROW = {"prefetch_bytes": "64K"}  # so that most of an epoch is fetched after a fault


def copy_part(whole, part, numbers):
    """A folder with those of the whole's shards, or class folders, that have these places."""
    part.mkdir(parents=True)
    for number, shard in enumerate(sorted(whole.iterdir())):
        if number in numbers:
            (shutil.copytree if shard.is_dir() else shutil.copy)(shard, part / shard.name)
    return part


@pytest.fixture
def cluster(serve, tmp_path):
    """cluster(whole, {0, 1}, {2}) starts a daemon for each of those parts."""
    names = (tmp_path / f"part{i}" for i in itertools.count())
    return lambda whole, *parts: [serve(copy_part(whole, next(names), p)) for p in parts]


@pytest.fixture
def whole(tmp_path):
    return write_corpus(tmp_path / "whole", "large", shards=4)


@pytest.mark.parametrize("kind", KINDS)
def test_parts_and_replicas_give_the_batches_of_the_whole(kind, cluster, tmp_path):
    whole = write_corpus(tmp_path / "whole", kind, shards=6)
    daemons = cluster(whole, {5, 0, 2}, {1, 2, 3}, {4, 2, 5})
    wanted = read(whole, kind, 2)
    assert read(url_of(*daemons), kind, 2) == wanted
    assert read(url_of(*reversed(daemons), name="/default"), kind, 2) == wanted
    with loader_of(whole, kind) as local, loader_of(url_of(*daemons), kind) as remote:
        assert remote.state_dict() == local.state_dict()
        assert remote.dataset.classes == local.dataset.classes


def test_any_layout_survives_the_loss_of_any_daemon_that_is_not_needed(serve, whole, tmp_path):
    subsets = [set(s) for n in (1, 2, 3) for s in itertools.combinations(range(4), n)]
    folders = [copy_part(whole, tmp_path / f"p{i}", s) for i, s in enumerate(subsets)]
    wanted = read(whole, count=2)

    @settings(max_examples=12)
    @given(st.lists(st.sampled_from(range(len(subsets))), min_size=3, max_size=3), st.data())
    def check(kept, data):
        parts = [subsets[i] for i in kept]
        lacking = set(range(4)).difference(*parts)
        kept = [*kept, subsets.index(lacking)] if lacking else kept
        doomed = data.draw(st.sampled_from(range(len(subsets))))
        daemons = [serve(folders[i]) for i in (doomed, *kept)]
        step = data.draw(st.integers(0, 11))
        with loader_of(url_of(*daemons), **NARROW) as loader:
            batches = iter(loader)
            got = [digest(batch) for batch in itertools.islice(batches, step)]
            daemons[0].kill()
            assert got + [digest(batch) for batch in batches] + epochs(loader) == wanted
        for daemon in daemons[1:]:
            daemon.stop()

    check()


def test_each_rank_reads_from_every_node(cluster, whole):
    url = url_of(*cluster(whole, {0, 1}, {2}, {3}))
    for rank in range(3):
        assert read(url, rank=rank, world_size=3) == read(whole, rank=rank, world_size=3)


def test_a_url_of_several_can_be_joined_with_other_sources(cluster, whole):
    url = url_of(*cluster(whole, {0, 1, 2}, {2, 3}))
    assert read([url, whole, url]) == read([whole] * 3)


def test_classes_are_numbered_over_all_daemons(serve, tmp_path):
    first = write_folder(tmp_path / "a", {"cat/0.jpg": b"cat", "emu/0.jpg": b"emu"})
    second = write_folder(tmp_path / "b", {"ant/0.jpg": b"ant", "dog/0.jpg": b"dog"})
    (first / "ant").mkdir()  # empty here, and full there
    (second / "bee").mkdir()
    with emlio.open(url_of(serve(first), serve(second))) as dataset:
        assert dataset.classes == ["ant", "bee", "cat", "dog", "emu"]
        samples = [dataset.read(i, (emlio.Bytes(), emlio.Label())) for i in range(len(dataset))]
    named = [(bytes(data), label) for data, label in samples]
    assert named == [(b"ant", 0), (b"cat", 2), (b"dog", 3), (b"emu", 4)]


def test_full_replicas_keep_their_own_order_and_repeats(serve, whole):
    shards = sorted(whole.iterdir())
    listed = [shards[2], shards[0], shards[2]]
    assert read(url_of(serve(*listed), serve(*listed))) == read(listed)
    with pytest.raises(emlio.DataError, match=r"two shards named 002\.tfrecord"):
        emlio.open(url_of(serve(*listed), serve(shards[1])))


DIFFERENCES = {
    "record": lambda root, x: write_tfrecord(root / "s.tfrecord", [{"label": x}]),
    "count": lambda root, x: write_tfrecord(root / "s.tfrecord", [b"same"] * x),
    "tar size": lambda root, x: write_tar(root / "s.tar", {"0.jpg": bytes(1000 * x)}),
    "tar label": lambda root, x: write_tar(root / "s.tar", {"0.jpg": b"", "0.cls": b"%d" % x}),
    "file name": lambda root, x: write_folder(root, {f"s/{x}.jpg": b"same"}),
}


@pytest.mark.parametrize("difference", DIFFERENCES)
def test_one_name_with_different_contents_is_an_error(difference, serve, tmp_path):
    for x in (1, 2):
        DIFFERENCES[difference](tmp_path / str(x), x)
    a, b = serve(tmp_path / "1"), serve(tmp_path / "2")
    with pytest.raises(emlio.DataError, match=r"shard s\S* has different contents") as failure:
        emlio.Loader(url_of(a, b), 1, emlio.Index())
    assert a.address in str(failure.value)
    assert b.address in str(failure.value)


@pytest.mark.parametrize("hosts", ["a,", ",a", "a,,b", "a,b:0", "a,b:x", "a:1:2,b"])
def test_a_malformed_list_is_refused(hosts):
    hosts = hosts.replace("a", "127.0.0.1").replace("b", "127.0.0.2")
    with pytest.raises(ValueError, match="emlio://"):
        emlio.open(f"emlio://{hosts}/train", timeout=0.1)


USES = [len, next, emlio.Loader.peek, emlio.Loader.state_dict, lambda loader: loader.dataset]


@pytest.mark.parametrize("use", USES)
def test_nothing_is_read_while_a_listed_daemon_is_absent(use, cluster, whole):
    present, absent = cluster(whole, range(4), range(4))
    absent.stop()
    with loader_of(url_of(present, absent), timeout=0.3) as loader:
        loader.load_state_dict({})
        with pytest.raises(emlio.SourceError, match=absent.address):
            use(iter(loader) if use is next else loader)


def test_opening_needs_every_daemon(cluster, whole):
    present, absent = cluster(whole, {0, 1}, {2, 3})
    absent.stop()
    with pytest.raises(emlio.SourceError, match=absent.address):
        emlio.open(url_of(absent, present), timeout=0.3)
    assert (
        absent.address
        in run_emlio("read", url_of(present, absent), "--timeout=0.3", status=1).stderr
    )
    present.stop()
    with pytest.raises(emlio.SourceError, match="refused"):
        loader_of(url_of(present, absent), timeout=0.3)


def test_a_daemon_without_the_dataset_or_with_another_token_is_named(serve, whole, tmp_path):
    (tmp_path / "tokens").write_text("a-token-that-is-long-enough\n")
    good, other = serve(whole), serve(f"other={whole}")
    with pytest.raises(emlio.SourceError, match=f"{other.address}.*default"):
        len(loader_of(url_of(good, other)))
    locked = serve(whole, "--token-file", tmp_path / "tokens")
    with pytest.raises(emlio.AuthError, match=locked.address):
        len(loader_of(url_of(good, locked)))


def test_a_daemon_that_comes_before_the_first_batch_is_included(cluster, whole):
    early, late = cluster(whole, {0, 2}, {1, 3})
    late.stop()
    with loader_of(url_of(early, late)) as loader:
        loader.set_epoch(1)
        late.start()
        assert epochs(loader) == read(whole, count=2)[12:]


def state_after(source, steps):
    with loader_of(source) as loader:
        list(itertools.islice(loader, steps))
        return loader.state_dict()


@pytest.mark.parametrize("absence", ["stop", "pause"])
def test_saved_state_vouches_for_a_dataset_that_lacks_only_replicas(
    absence, cluster, whole, caplog
):
    daemons = cluster(whole, {0, 1, 2}, {2, 3}, {3, 0})
    state = state_after(url_of(*daemons), 5)
    getattr(daemons[1], absence)()
    with loader_of(url_of(*daemons)) as loader:
        loader.load_state_dict(state)
        assert len(loader.dataset) == SAMPLES
        assert epochs(loader) == read(whole)[5:]
    assert daemons[1].address in caplog.text


def test_saved_state_does_not_vouch_for_less(cluster, whole):
    daemons = cluster(whole, {0, 1, 2}, {2, 3})
    state = state_after(url_of(*daemons), 5)
    daemons[1].stop()
    with loader_of(url_of(*daemons), timeout=0.3) as loader:
        with pytest.raises(emlio.SourceError, match=daemons[1].address):
            loader.load_state_dict(state)
        daemons[1].start()
        loader.load_state_dict(state)
        assert epochs(loader) == read(whole)[5:]


def test_a_replica_that_was_absent_at_the_start_takes_over_later(cluster, whole):
    first, second = cluster(whole, range(4), range(4))
    state = state_after(whole, 1)
    second.stop()
    with loader_of(url_of(first, second), **NARROW) as loader:
        loader.load_state_dict(state)
        got = epochs(loader)
        assert loader.stats()["daemons_up"] == 1
        first.kill()
        second.start()
        assert got + epochs(loader) == read(whole, count=2)[1:]


@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_replicas_cover_for_each_other_in_turn(fault, cluster, whole):
    daemons = cluster(whole, range(4), range(4), range(4))
    got = []
    with loader_of(url_of(*daemons), **NARROW) as loader:
        for survivor in daemons:
            lost = [daemon for daemon in daemons if daemon is not survivor]
            got += epochs(loader)
            for daemon in lost:
                getattr(daemon, fault)()
            got += epochs(loader)
            for daemon in lost:
                daemon.start() if fault == "kill" else daemon.resume()
    assert got == read(whole, count=6)


def test_a_lost_replica_is_logged(cluster, whole, caplog):
    daemons = cluster(whole, range(4), range(4))
    caplog.set_level(logging.WARNING)
    with loader_of(url_of(*daemons), **NARROW) as loader:
        epochs(loader)
        daemons[0].kill()
        wait_until(lambda: epochs(loader) and "1 of 2 daemons are out of use" in caplog.text)
    assert daemons[0].address in caplog.text


def test_losing_every_holder_of_a_shard_is_an_error_that_consumes_nothing(cluster, whole):
    daemons = cluster(whole, {0, 1}, {2, 3}, {3, 2})
    with loader_of(url_of(*daemons), timeout=0.5, **NARROW) as loader:
        batches = iter(loader)
        got = [digest(next(batches))]
        for daemon in daemons[1:]:
            daemon.kill()
        with pytest.raises(emlio.SourceError) as failure:
            got.extend(map(digest, batches))
        assert all(daemon.address in str(failure.value) for daemon in daemons[1:])
        daemons[2].start()

        def finished():
            try:
                got.extend(map(digest, batches))
            except emlio.SourceError:
                return False
            return True

        wait_until(finished)
    assert got == read(whole)


def test_a_replica_that_restarts_over_other_data_is_not_read(cluster, whole, tmp_path):
    daemons = cluster(whole, range(4), range(4))
    other = write_corpus(tmp_path / "other", "large", shards=4, seed=1)
    with loader_of(url_of(*daemons), **NARROW) as loader:
        got = epochs(loader)
        daemons[0].restart(other)
        assert got + epochs(loader, 3) == read(whole, count=4)
        daemons[1].restart(other)
        with pytest.raises(emlio.DataError, match="changed"):
            epochs(loader, 2)


def test_a_mended_replica_takes_over_from_one_that_dies(cluster, whole, tmp_path):
    mended, doomed = cluster(whole, range(4), range(4))
    with loader_of(url_of(mended, doomed), timeout=20, **NARROW) as loader:
        got = epochs(loader)
        mended.restart(write_corpus(tmp_path / "other", "large", shards=4, seed=1))
        got += epochs(loader, 2)
        doomed.kill()
        restart = threading.Timer(1.5, mended.restart, [whole])
        restart.start()
        got += epochs(loader)
        restart.join()
    assert got == read(whole, count=4)


@pytest.mark.parametrize(("seed", "shards"), [(1, 4), (0, 6)])
def test_a_late_daemon_with_other_data_is_named_and_left_out(
    seed, shards, cluster, whole, tmp_path, caplog
):
    first, late = cluster(whole, range(4), range(4))
    late.stop()
    with loader_of(url_of(first, late), **NARROW) as loader:
        loader.load_state_dict(state_after(whole, 12))
        late.start(write_corpus(tmp_path / "other", "large", shards, seed))
        wait_until(
            lambda: epochs(loader) and f"{late.address}/default: it is not used" in caplog.text
        )
        assert loader.stats()["daemons_up"] == 1
        loader.set_epoch(0)
        assert epochs(loader) == read(whole)


@pytest.mark.parametrize("wrong", [{"shuffle": "blok"}, {"rank": 3, "world_size": 2}], ids=str)
def test_an_absent_daemon_does_not_hide_a_wrong_argument(wrong, serve, whole, refusing_url):
    url = f"{refusing_url},{serve(whole).address}"
    with pytest.raises(ValueError, match=next(iter(wrong))):
        loader_of(url, timeout=600, **wrong)
    with loader_of(url, timeout=600) as loader, pytest.raises(ValueError, match="state"):
        loader.load_state_dict({"x": 1})


@pytest.mark.parametrize("use", [len, lambda loader: next(iter(loader))])
def test_close_ends_the_wait_for_an_absent_daemon(use, serve, whole, refusing_url):
    loader = loader_of(f"{refusing_url},{serve(whole).address}", timeout=600)
    threading.Timer(0.3, loader.close).start()
    with pytest.raises(emlio.Error, match="closed"):
        use(loader)


@pytest.mark.parametrize("kind", ["cut", "flip", "stall"])
def test_a_bad_link_to_one_replica_changes_no_batch(kind, cluster, whole):
    good, bad = cluster(whole, range(4), range(4))
    with Proxy(bad, down=lambda n: Fault(kind, 50_000 + 9_973 * n)) as proxy:
        assert read(url_of(proxy, good), count=2) == read(whole, count=2)
        assert proxy.struck


def flip_bit(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def test_a_sample_is_damaged_only_if_every_copy_is(serve, whole, tmp_path):
    copies = [copy_part(whole, tmp_path / name, range(4)) for name in "ab"]
    flip_bit(copies[0] / "000.tfrecord", 100)
    flip_bit(copies[1] / "000.tfrecord", 40_000)
    url = url_of(*map(serve, copies))
    assert read(url, count=4, batch_size=24) == read(whole, count=4, batch_size=24)

    flip_bit(copies[1] / "000.tfrecord", 100)
    with pytest.raises(emlio.DataError, match=rf"{url}/default/000\.tfrecord: sample 0 "):
        read(url)
    assert read(url, on_error="replace") == read(copies[0], on_error="replace")


def test_equal_replicas_share_the_load(serve, tmp_path):
    write_bulk(tmp_path, 300)
    with Proxy(serve(tmp_path)) as a, Proxy(serve(tmp_path)) as b:
        assert len(read(url_of(a, b))) == 75
        for proxy in (a, b):
            assert sum(map(len, proxy.received.values())) > 300 * 100_000 / 30


def test_loaders_leave_nothing_behind(serve, tmp_path):
    daemon = serve(write_numbered(tmp_path, 50, 50))
    before = thread_count(), descriptor_count()
    for _ in range(20):
        with emlio.Loader(url_of(daemon, daemon), 4, FIELDS) as loader:
            next(iter(loader))
    wait_until(lambda: (thread_count(), descriptor_count()) <= before)


def test_a_peer_that_is_no_daemon_is_never_taken_for_an_empty_one(serve, whole):
    with Peer(lambda connection: connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")) as peer:
        loader = loader_of(url_of(serve(whole), peer))
        with loader, pytest.raises(emlio.SourceError, match=peer.address):
            len(loader)
