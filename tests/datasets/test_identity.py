"""Copies that differ only in their bytes are never taken for one another."""

import ctypes
import json
import os
import shutil
import struct

import pytest

import emlio
from tests.support.faulty_http import faulty_server
from tests.support.network import Proxy
from tests.support.processes import ROOT, mounted, run_emlio, wait_until
from tests.support.unchecked import FORMATS, LARGE, SAMPLES, SMALL, rest_of, write_data
from tests.support.wire_recordings import FIXTURES, loader_of, source_of
from tests.support.writers import crc32c, write_folder

UNSUMMED = "--no-checksums"
each_format = pytest.mark.parametrize("format", FORMATS)
each_kind_of_file = pytest.mark.parametrize("format", ["tar", "classes", "masks", "tokens"])


def url_of(*daemons):
    return "emlio://" + ",".join(daemon.address for daemon in daemons)


def twins(tmp_path, format, size=SMALL):
    return [write_data(tmp_path / str(seed), format, size, seed) for seed in range(2)]


def state_of(data, source=None):
    with data.loader(source) as loader:
        next(iter(loader))
        return loader.state_dict()


def resume(data, state, source=None):
    with data.loader(source) as loader:
        loader.load_state_dict(state)
        return rest_of(loader)


def mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def digest(content):
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.restype = ctypes.c_uint64
    return xxh3(content, ctypes.c_size_t(len(content))) | 1


def middles(runs):
    return b"".join(run[max(0, len(run) - 4096) // 2 :][:4096] for run in runs)


def defined_digests(data, samples):
    """Of the shard that has these, as docs/internals/stored-formats.md defines them."""
    if data.format == "tokens":
        whole = b"".join(map(data.content, samples))
        sampled = [whole[len(whole) * i // 4 : len(whole) * (i + 1) // 4] for i in range(4)]
        summed = [whole[at : at + 4096] for at in range(0, len(whole), 4096)]
    else:
        before = {"tar": [b"4"], "masks": [b"image"]}.get(data.format, [])
        k = {"classes": 2, "tar": 4}.get(data.format, 8)
        chosen = [samples[(2 * i + 1) * len(samples) // (2 * k)] for i in range(k)]
        sampled, summed = (
            [member for i in numbers for member in (*before, data.content(i))]
            for numbers in (chosen, samples)
        )
    entries = struct.pack(f"<{len(summed)}I", *map(crc32c, summed))
    return {"sampled": digest(middles(sampled)), "checksum": digest(entries)}


@pytest.mark.parametrize("format", ["tar", "classes", "files", "masks", "tokens"])
def test_the_digests_are_as_defined(format, tmp_path):
    data = write_data(tmp_path, format, 5001)
    each = SAMPLES if format in ("files", "masks") else 16
    shards = [defined_digests(data, range(at, at + each)) for at in range(0, SAMPLES, each)]
    saved = state_of(data)["dataset"]
    for key in "sampled", "checksum":
        folded = 1
        for shard in shards:
            folded = mix(mix((folded + 0x9E3779B97F4A7C15) % 2**64) ^ shard[key]) | 1
        assert saved[key] == f"{folded:016x}"


def test_stored_digests_still_know_their_datasets():
    for name, state in json.loads((FIXTURES / "identities-v1.json").read_text()).items():
        with loader_of(source_of(name), name) as loader:
            loader.load_state_dict(state)
            assert state["dataset"].items() <= loader.state_dict()["dataset"].items()


@each_format
def test_a_sample_of_the_content_tells_replicas_and_states_apart(format, serve, tmp_path):
    one, other = twins(tmp_path, format, LARGE)
    daemons = [serve(data.source, UNSUMMED) for data in (one, other)]
    with pytest.raises(emlio.DataError, match="different contents") as refusal:
        emlio.open(url_of(*daemons))
    assert all(daemon.address in str(refusal.value) for daemon in daemons)
    state = state_of(one)
    assert state == state_of(one, daemons[0].url) and "checksum" not in state["dataset"]
    assert state["dataset"]["fingerprint"] == state_of(other)["dataset"]["fingerprint"]
    for source in other.source, daemons[1].url:
        with pytest.raises(emlio.DataError, match="contents differ"):
            resume(other, state, source)
    del state["dataset"]["sampled"]
    assert resume(other, state) == other.contents[4:]


@each_format
def test_equal_copies_with_other_mtimes_are_replicas(format, serve, tmp_path):
    data = write_data(tmp_path / "a", format)
    copy = data.copy(tmp_path / "b")
    url = url_of(serve(data.source), serve(copy.source, UNSUMMED))
    assert data.read(url) == data.contents
    assert resume(copy, state_of(data, url)) == data.contents[4:]


@each_format
@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_checksums_tell_copies_apart_by_one_bit(format, size, serve, tmp_path):
    data = write_data(tmp_path / "a", format, size)
    copy = data.copy(tmp_path / "b")
    copy.rot(21)
    daemons = serve(data.source), serve(copy.source)
    if size == LARGE:
        wait_until(lambda: all("built the checksums" in daemon.stderr for daemon in daemons))
    with pytest.raises(emlio.DataError, match="different contents"):
        emlio.open(url_of(*daemons))
    with pytest.raises(emlio.DataError, match="contents differ"):
        resume(copy, state_of(data, daemons[0].url))


@pytest.mark.parametrize("format", ["tar", "classes", "tokens"])
def test_checksums_that_appear_during_a_job_are_compared(format, serve, tmp_path):
    data = write_data(tmp_path / "a", format)
    copy = data.copy(tmp_path / "b")
    copy.rot(47)
    daemons = serve(data.source, UNSUMMED), serve(copy.source, UNSUMMED)
    with data.loader(url_of(*daemons)) as loader:
        batches = iter(loader)
        next(batches)
        for side, daemon in zip((data, copy), daemons, strict=True):
            run_emlio("index", side.source, "--checksums")
            emlio.open(daemon.url).close()  # it looks at its files, and finds them
        with pytest.raises(emlio.DataError, match=r"different contents .* another replica"):
            for paused in daemons:
                paused.pause()
                try:
                    rest_of(loader)
                finally:
                    paused.resume()


def test_only_the_shards_that_daemons_share_are_compared(serve, tmp_path):
    one, other = twins(tmp_path, "tar")
    shutil.copy(one.file_of(16), other.file_of(16))
    one.file_of(32).unlink()
    other.file_of(0).unlink()
    url = url_of(serve(one.source), serve(other.source))
    assert one.read(url) == one.contents[:32] + other.contents[32:]


def test_the_state_of_many_shards_is_the_same_however_they_are_spread(serve, tmp_path):
    files = {f"c{i:03}/0.jpg": b"%d" % i for i in range(100)}
    whole = write_folder(tmp_path / "whole", files)
    parts = [write_folder(tmp_path / str(i), dict(list(files.items())[i::3])) for i in range(3)]
    states = []
    for source in whole, url_of(*map(serve, parts)):
        with emlio.Loader(source, 4, emlio.Index()) as loader:
            states.append(loader.state_dict())
    assert states[0] == states[1] and {"sampled", "checksum"} <= states[0]["dataset"].keys()


def test_a_late_daemon_with_other_bytes_is_left_out(serve, tmp_path):
    one, other = twins(tmp_path, "tar")
    daemons = serve(one.source), serve(other.source)
    state = state_of(one)
    daemons[1].stop()
    with one.loader(url_of(*daemons), timeout=1) as loader:
        loader.load_state_dict(state)
        daemons[1].start()
        assert rest_of(loader) == one.contents[4:]
        daemons[0].kill()

        def is_named():
            with pytest.raises(emlio.SourceError) as failure:
                rest_of(loader)
            return "differs from this job's" in str(failure.value)

        wait_until(is_named)


def test_a_far_store_is_sampled_once_and_never_read_whole(serve, tmp_path):
    data = write_data(tmp_path, "tar", LARGE)
    with faulty_server(tmp_path / "data") as origin:
        source = f"{origin.url}/{{0..2}}.tar"
        emlio.open(source).close()
        before = origin.bytes_sent
        daemon = serve(source)
        with data.loader(daemon.url) as loader:
            state = loader.state_dict()
        assert origin.bytes_sent - before < 100
    assert state["dataset"]["sampled"] == state_of(data)["dataset"]["sampled"]


def test_state_is_saved_and_loaded_without_asking_the_store(tmp_path):
    data = write_data(tmp_path, "tokens")
    with faulty_server(tmp_path / "data") as origin:
        source = data.source.replace(f"{tmp_path}/data", f"{origin.url}/{{0..2}}.bin")
        with data.loader(source) as loader:
            origin.requests.clear()
            state = loader.state_dict()
            loader.load_state_dict(state)
        assert origin.requests == []
    assert state["dataset"]["sampled"] == state_of(data)["dataset"]["sampled"]


@each_format
@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_cp_p_in_mid_epoch_is_an_error(format, size, route, tmp_path):
    data, other = twins(tmp_path, format, size)
    with data.loader(route(data.source)) as loader:
        batches = iter(loader)
        next(batches)
        shutil.copy2(other.file_of(9), data.file_of(9))
        with pytest.raises(emlio.DataError, match=rf"{data.file_of(9).name}.*has changed"):
            rest_of(batches)


@pytest.mark.parametrize("format", ["tar", "tokens"])
def test_cp_p_that_also_changes_the_mode_of_a_shard_is_an_error(format, tmp_path):
    data, other = twins(tmp_path, format)
    other.file_of(9).chmod(0o600)
    with data.loader() as loader:
        shutil.copy2(other.file_of(9), data.file_of(9))
        with pytest.raises(emlio.DataError, match="has changed"):
            rest_of(loader)


@each_kind_of_file
@pytest.mark.parametrize("flags", [[], [UNSUMMED]], ids=["checksums", "none"])
@pytest.mark.parametrize("way", ["restart", "cut"])
def test_cp_p_is_an_error_across_a_reconnection(format, flags, way, serve, tmp_path):
    data, other = twins(tmp_path, format)
    daemon = serve(data.source, *flags)
    with Proxy(daemon) as proxy, data.loader(proxy.url) as loader:
        batches = iter(loader)
        next(batches)
        for sample in range(SAMPLES):
            shutil.copy2(other.file_of(sample), data.file_of(sample))
        if way == "restart":
            daemon.restart()
        assert data.read(daemon.url) == other.contents
        proxy.cut_all()
        with pytest.raises(emlio.DataError, match="has changed"):
            next(batches)


def chmod(path):
    path.chmod(0o400)


def link(path):
    os.link(path, path.parents[1] / f".{path.name}")


@each_kind_of_file
@pytest.mark.parametrize("touch", [chmod, link])
def test_a_chmod_or_a_hard_link_does_no_harm(format, touch, route, tmp_path):
    data = write_data(tmp_path, format)
    with data.loader(route(data.source)) as loader:
        batches = iter(loader)
        next(batches)
        for path in set(map(data.file_of, range(SAMPLES))):
            touch(path)
        assert rest_of(batches) == data.contents[4:]


def caching(serve, data):
    """Its cache is too small for the dataset, and it has no checksums."""
    return serve(data.source, "--cache-ram", "2M", UNSUMMED).url


@each_kind_of_file
@pytest.mark.parametrize("touch", [chmod, link])
def test_nor_does_it_under_a_caching_daemon(format, touch, serve, tmp_path):
    data = write_data(tmp_path, format, LARGE)
    with data.loader(caching(serve, data)) as loader:
        batches = iter(loader)
        next(batches)
        for path in set(map(data.file_of, range(SAMPLES))):
            touch(path)
        assert rest_of(batches) == data.contents[4:]


@pytest.mark.parametrize(
    ("format", "mode"),
    [("tar", None), ("classes", None), ("tokens", None), ("tar", 0o600), ("tokens", 0o600)],
)
def test_cp_p_under_a_caching_daemon_never_gives_the_new_bytes(format, mode, serve, tmp_path):
    data, other = twins(tmp_path, format, LARGE)
    got = []
    with data.loader(caching(serve, data)) as loader:
        for sample in range(SAMPLES):
            if mode:
                other.file_of(sample).chmod(mode)
            shutil.copy2(other.file_of(sample), data.file_of(sample))
        with pytest.raises(emlio.DataError, match="has changed"):
            for batch in loader:
                got += rest_of([batch])
    assert got == data.contents[: len(got)]


@pytest.mark.parametrize("format", ["tar", "tokens"])
def test_an_open_shard_outlives_its_name_but_not_a_later_rewrite(format, tmp_path):
    data = write_data(tmp_path, format)
    with data.loader() as loader:
        batches = iter(loader)
        next(batches)
        path = data.file_of(0).rename(tmp_path / "moved")
        assert rest_of([next(batches)]) == data.contents[4:8]
        path.rename(data.file_of(0))
        assert rest_of([next(batches)]) == data.contents[8:12]
        data.rot(13)
        with pytest.raises(emlio.DataError, match="has changed"):
            next(batches)


@pytest.mark.parametrize("flags", [[], [UNSUMMED]], ids=["checksums", "none"])
def test_a_daemon_may_restart_over_a_copy_that_kept_its_mtimes(flags, serve, tmp_path):
    data = write_data(tmp_path / "a", "tar")
    copy = write_data(tmp_path / "b", "tar")
    daemon = serve(data.source, *flags)
    with data.loader(daemon.url) as loader:
        batches = iter(loader)
        next(batches)
        daemon.restart(copy.source, *flags)
        assert rest_of(batches) == data.contents[4:]


@pytest.mark.parametrize("format", ["tar", "classes"])
def test_a_cache_of_samples_does_not_outlive_cp_p(format, route, tmp_path):
    data, other = twins(tmp_path, format)
    source, cache = route(data.source), emlio.Cache(ram=0, dir=tmp_path / "cache", disk="64M")
    assert data.read(source, cache=cache) == data.contents
    shutil.copytree(other.root, data.root, dirs_exist_ok=True)
    assert data.read(source, cache=cache) == other.contents


@pytest.mark.parametrize("format", ["tar", "classes"])
def test_a_mount_compares_the_files_that_daemons_share(format, serve, tmp_path):
    data, other = twins(tmp_path, format)
    first, point = serve(data.source), tmp_path / "point"
    point.mkdir()
    refusal = run_emlio("mount", url_of(first, serve(other.source)), point, status=1)
    assert "has other bytes" in refusal.stderr
    with mounted(url_of(first, serve(data.copy(tmp_path / "copy").source)), point):
        name = data.file_of(0).relative_to(data.root / "data")
        assert (point / name).read_bytes() == data.file_of(0).read_bytes()


@pytest.fixture
def aging(serve, tmp_path):
    """aging(source) gives a caching daemon, whose pass_a_minute() does so at once."""
    clock = tmp_path / "clock"
    preload = {"LD_PRELOAD": ROOT / "build/release/tests/faults/libclock.so"}

    def pass_a_minute():
        with clock.open("ab") as file:
            file.write(bytes(60))

    def start(source):
        environment = os.environ | preload | {"EMLIO_TEST_CLOCK": clock}
        daemon = serve(source, "--cache-ram", "64M", env=environment)
        daemon.pass_a_minute = pass_a_minute
        return daemon

    return start


@pytest.mark.unsanitized
@pytest.mark.parametrize("far", [False, True])
def test_a_caching_daemon_shows_a_new_job_the_origin_of_a_minute_ago(far, aging, tmp_path):
    data, other = twins(tmp_path, "tar")
    with faulty_server(data.root / "data") as origin:
        daemon = aging(f"{origin.url}/{{0..2}}.tar" if far else data.source)
        with data.loader(daemon.url) as running:
            assert rest_of(running) == data.contents
            shutil.copytree(other.root, data.root, dirs_exist_ok=True)
            daemon.pass_a_minute()
            assert data.read(daemon.url) == other.contents
            assert rest_of(running) == data.contents


@pytest.mark.unsanitized
def test_a_caching_daemon_shows_a_new_mount_the_same(aging, tmp_path):
    data, other = twins(tmp_path, "tar")
    daemon, point = aging(data.source), tmp_path / "point"
    point.mkdir()
    assert data.read(daemon.url) == data.contents
    shutil.copytree(other.root, data.root, dirs_exist_ok=True)
    daemon.pass_a_minute()
    with mounted(daemon.url, point):
        assert (point / "0.tar").read_bytes() == other.file_of(0).read_bytes()


@pytest.mark.slow
@pytest.mark.unsanitized
def test_an_old_listing_stands_while_the_upstream_is_down_and_goes_once_it_differs(
    aging, serve, tmp_path
):
    data, other = twins(tmp_path, "tar")
    upstream = serve(data.source)
    daemon = aging(upstream.url)
    assert data.read(daemon.url) == data.contents
    upstream.kill()
    shutil.copytree(other.root, data.root, dirs_exist_ok=True)
    daemon.pass_a_minute()
    assert data.read(daemon.url) == data.contents
    assert "the origin is down" in daemon.stderr
    upstream.start()
    daemon.pass_a_minute()
    assert data.read(daemon.url) == other.contents
    upstream.restart(f"renamed={data.source}")
    daemon.pass_a_minute()
    with pytest.raises(emlio.SourceError, match="no dataset 'default'"):
        emlio.open(daemon.url)


@pytest.mark.slow
@pytest.mark.unsanitized
def test_an_old_listing_stands_while_the_origin_is_down_but_not_once_it_is_empty(aging, tmp_path):
    data = write_data(tmp_path, "tar")
    with faulty_server(tmp_path / "data") as origin:
        daemon = aging(f"{origin.url}/{{0..2}}.tar")
        assert data.read(daemon.url) == data.contents
        origin.always = 503
        daemon.pass_a_minute()
        assert data.read(daemon.url) == data.contents
        assert "the origin is down" in daemon.stderr
        origin.always = 404
        daemon.pass_a_minute()
        with pytest.raises(emlio.SourceError, match="no such file"):
            emlio.open(daemon.url)
