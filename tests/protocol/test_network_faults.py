"""Daemons that die, networks that fail and files that change: the planned samples, or an error."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import emlio
from tests.support.corpus import KINDS, digest, epochs, loader_of, read, write_bulk, write_corpus
from tests.support.network import Fault, Proxy


def take(batches, count):
    return [digest(next(batches)) for _ in range(count)]


def persist(batches):
    """The rest of a pass. A short timeout may strike again on a busy machine."""
    got = []
    for _ in range(30):
        try:
            for batch in batches:
                got.append(digest(batch))
            return got
        except emlio.SourceError:
            continue
    pytest.fail("the loader did not recover")


@pytest.mark.parametrize("kind", KINDS)
def test_a_daemon_killed_and_restarted_mid_epoch(serve, tmp_path, kind):
    daemon = serve(write_corpus(tmp_path, kind))
    with loader_of(daemon.url, kind, prefetch_bytes=1) as loader, ThreadPoolExecutor(1) as pool:
        batches, got = iter(loader), []
        for _ in range(2):
            got += take(batches, 3)
            daemon.kill()
            meanwhile = pool.submit(take, batches, 3)
            daemon.start()
            got += meanwhile.result()
        assert [*got, *map(digest, batches), *epochs(loader)] == read(tmp_path, kind, count=2)
        assert loader.stats()["reconnects"] >= 2


@pytest.mark.parametrize("on_error", ["raise", "replace"])
@pytest.mark.parametrize("prefetch", [1, 20_000])
@pytest.mark.parametrize("kind", ["small", "tar", "folder"])
def test_a_daemon_restarted_over_other_data(serve, tmp_path, on_error, prefetch, kind):
    data = write_corpus(tmp_path / "data", kind)
    daemon = serve(data)
    with loader_of(daemon.url, kind, prefetch_bytes=prefetch, on_error=on_error) as loader:
        batches = iter(loader)
        got = take(batches, 2)
        daemon.restart(write_corpus(tmp_path / "same-sizes", kind, seed=1))
        with pytest.raises(emlio.DataError, match=f"{daemon.address}.*has changed"):
            for batch in batches:
                got.append(digest(batch))
        daemon.restart(data)
        assert [*got, *map(digest, batches)] == read(data, kind)


@pytest.mark.parametrize("joined", [False, True])
@pytest.mark.parametrize(("fail", "recover"), [("pause", "resume"), ("kill", "start")])
def test_a_lost_daemon_is_named_and_the_pass_continues(serve, tmp_path, fail, recover, joined):
    daemon = serve(write_corpus(tmp_path, "small"))
    more = [tmp_path] * joined
    with (
        emlio.open([daemon.url, *more]) as dataset,
        loader_of(dataset, "small", prefetch_bytes=1, timeout=0.5) as loader,
    ):
        batches = iter(loader)
        got = take(batches, 2)
        getattr(daemon, fail)()
        with pytest.raises(emlio.SourceError, match=daemon.address):
            for batch in batches:
                got.append(digest(batch))
        assert loader.step == len(got)
        getattr(daemon, recover)()
        assert got + persist(batches) == read([tmp_path, *more], "small")


def seeded(kind, seed, reach, connections=8):
    """A fault on each of the first connections: as often in the handshake as far after it."""

    def fault(number):
        draw = random.Random(f"{seed} {number}")
        return Fault(kind, int(reach ** draw.uniform(0.3, 1))) if number < connections else None

    return fault


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fault", ["cut", "flip"])
@pytest.mark.parametrize("direction", ["up", "down"])
def test_faults_in_transit_never_reach_a_batch(serve, tmp_path, kind, fault, direction):
    daemon = serve(write_corpus(tmp_path, kind))
    reach = 1000 if direction == "up" else 400_000 if kind == "large" else 40_000
    with Proxy(daemon) as proxy, loader_of(proxy.url, kind, on_error="replace") as loader:
        setattr(proxy, direction, seeded(fault, kind, reach))
        proxy.cut_all()
        assert epochs(loader, 3) == read(tmp_path, kind, count=3)
        assert loader.stats()["bad_samples"] == 0
        assert proxy.struck


@pytest.mark.parametrize("kind", KINDS)
def test_a_payload_flipped_in_transit_is_fetched_again(serve, tmp_path, kind):
    daemon = serve(write_corpus(tmp_path, kind))
    with Proxy(daemon, down=lambda n: Fault("flip", 3001 + 7919 * (n % 4))) as proxy:
        assert read(proxy.url, kind, count=2) == read(tmp_path, kind, count=2)
        assert proxy.struck


@pytest.mark.parametrize("fault", ["cut", "flip"])
@pytest.mark.parametrize("direction", ["up", "down"])
def test_a_fault_in_the_first_handshake_is_retried(serve, tmp_path, fault, direction):
    daemon = serve(write_corpus(tmp_path, "small"))
    places = [0, 9, 25, 40] if direction == "up" else [0, 9, 60, 120, 200]
    faults = {direction: {n: Fault(fault, at) for n, at in enumerate(places)}.get}
    with Proxy(daemon, **faults) as proxy:
        assert read(proxy.url, "small") == read(tmp_path, "small")
        assert len(proxy.struck) == len(places)


def test_no_connection_needs_to_last_for_a_whole_request(serve, tmp_path):
    daemon = serve(write_corpus(tmp_path, "large"))
    with Proxy(daemon, down=lambda n: Fault("cut", 80_000)) as proxy:
        assert read(proxy.url, batch_size=24) == read(tmp_path, batch_size=24)


def test_a_link_that_carries_no_whole_sample_is_given_up(serve, tmp_path):
    daemon = serve(write_corpus(tmp_path, "large"))
    with (
        Proxy(daemon, down=lambda n: Fault("cut", 20_000)) as proxy,
        emlio.open(proxy.url) as dataset,
        pytest.raises(emlio.SourceError, match=proxy.address),
    ):
        read(dataset, timeout=0.5, on_error="replace")


@pytest.mark.parametrize("ordered", [True, False])
def test_a_stalled_stream_is_hedged(serve, tmp_path, ordered):
    daemon = serve(write_bulk(tmp_path, 200))
    with (
        Proxy(daemon, down={0: Fault("stall", 150_000)}.get) as proxy,
        loader_of(proxy.url, ordered=ordered) as loader,
    ):
        arrange = list if ordered else sorted
        assert arrange(epochs(loader)) == arrange(read(tmp_path))
        assert loader.stats()["bytes_hedged"] > 0
        assert loader.stats()["reconnects"] == 0


def test_stalled_streams_with_no_other_to_turn_to_are_replaced(serve, tmp_path):
    daemon = serve(write_corpus(tmp_path, "large"))
    with (
        Proxy(daemon, down=lambda n: Fault("stall", 50_000) if n < 2 else None) as proxy,
        loader_of(proxy.url, timeout=2) as loader,
    ):
        assert persist(iter(loader)) == read(tmp_path)
        assert proxy.struck and len(proxy.sent) > 2


def truncate(path):
    os.truncate(path, path.stat().st_size // 3)


def rewrite(path):
    path.write_bytes(bytes(byte ^ 1 for byte in path.read_bytes()))
    os.utime(path, (1, 1))


def replace(path):
    path.unlink()
    path.write_bytes(b"something else" * 100_000)


@pytest.mark.parametrize("change", [truncate, rewrite, replace, os.unlink])
@pytest.mark.parametrize("kind", KINDS)
def test_a_file_changed_while_it_is_read(route, tmp_path, kind, change):
    """A file that is open outlives its name, so then the planned samples are right too."""
    data = write_corpus(tmp_path, kind)
    victim = sorted(path for path in data.rglob("*") if path.is_file())[-1]
    expected = read(data, kind, count=3)
    with loader_of(route(data), kind, prefetch_bytes=1) as loader:
        got = epochs(loader)
        change(victim)
        try:
            for _ in range(2):
                for batch in loader:
                    got.append(digest(batch))
        except emlio.DataError as error:
            assert victim.name in str(error)
            assert got == expected[: len(got)]
        else:
            assert change in (replace, os.unlink) and got == expected
