"""One rank's tiers: a cache changes where bytes come from, and nothing else."""

import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import textwrap

import pytest

import emlio
from emlio import Cache
from tests.support.corpus import (
    KINDS,
    as_lists,
    content,
    epochs,
    loader_of,
    read,
    write_bulk,
    write_corpus,
)
from tests.support.faulty_http import faulty_server
from tests.support.network import Proxy
from tests.support.photographs import FIELDS as IMAGE_FIELDS
from tests.support.photographs import write as write_images
from tests.support.processes import (
    ROOT,
    descriptor_count,
    run_emlio,
    run_python,
    thread_count,
    wait_until,
)
from tests.support.writers import write_file, write_tar

COUNT, SIZE = 200, 20_000
BULK = COUNT * SIZE
NEAR = {"prefetch_bytes": 0}  # so that the counters describe just what has been delivered


@pytest.fixture
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def bulk(tmp_path_factory):
    return write_bulk(tmp_path_factory.mktemp("bulk"), COUNT, SIZE)


def run(source, cache, kind="large", count=1, **options):
    """The batches, and where their bytes came from."""
    with loader_of(source, kind, cache=cache, **NEAR | options) as loader:
        return epochs(loader, count), loader.stats()["bytes_from"]


def slabs(folder):
    return sorted(folder.glob("*.slab"))


def held(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("tier", ["ram", "disk"])
def test_later_epochs_come_from_the_cache_and_are_the_same(tmp_path, folder, route, kind, tier):
    source = route(write_corpus(tmp_path, kind))
    batches, used = run(source, Cache() if tier == "ram" else Cache(0, folder), kind, 3)
    assert batches == read(source, kind, 3)
    assert used == {"ram": 0, "disk": 0, "peer": 0, "origin": used["origin"]} | {
        tier: 2 * used["origin"]
    }


def test_prefetching_the_next_epoch_fetches_nothing_twice(bulk, serve):
    with Proxy(serve(bulk)) as proxy:
        assert read(proxy.url, count=4, cache=Cache()) == read(bulk, count=4)
        assert BULK < sum(map(len, proxy.received.values())) < 1.02 * BULK


@pytest.mark.parametrize(("ram", "disk"), [(0.5, 0), (0, 0.5), (0.2, 0.3), (0.4, 0.1)])
def test_half_the_data_gives_half_the_hits_within_the_limits(bulk, folder, ram, disk):
    batches, used = run(bulk, Cache(int(ram * BULK), folder, int(disk * BULK)), count=3)
    assert batches == read(bulk, count=3)
    assert used["ram"] <= 2 * ram * BULK
    assert held(folder) <= disk * BULK
    assert 0.47 < (used["ram"] + used["disk"]) / (2 * BULK) <= 0.5


def test_writing_to_a_batch_does_not_reach_the_cache(bulk):
    with loader_of(bulk, cache=Cache(), **NEAR) as loader:
        for _ in range(2):
            for _, records, _ in loader:
                for record in records:
                    record[:] = 0
        assert epochs(loader) == read(bulk, count=3)[-len(loader) :]


def test_what_is_not_kept_still_comes_as_a_crop(tmp_path):
    write_images(tmp_path)
    run_emlio("index", tmp_path, "--crops")
    size = sum(file.stat().st_size for file in tmp_path.iterdir())
    results = []
    for cache in None, Cache(size // 2), Cache():
        with emlio.Loader(tmp_path, 1, IMAGE_FIELDS, cache=cache, **NEAR) as loader:
            results.append(([as_lists(b) for _ in range(3) for b in loader], loader.stats()))
    (expected, none), (half_batches, half), (full_batches, full) = results
    assert half_batches == expected == full_batches
    assert none["bytes_saved"] > half["bytes_saved"] > full["bytes_saved"] == 0
    assert "bytes_from" not in none


def test_a_damaged_sample_is_never_kept(tmp_path, folder):
    shard = write_corpus(tmp_path, "large") / "001.tfrecord"
    emlio.open(tmp_path).close()
    data = bytearray(shard.read_bytes())
    data[100] ^= 1
    shard.write_bytes(data)
    expected = read(tmp_path, count=3, on_error="replace")
    assert run(tmp_path, Cache(dir=folder), count=3, on_error="replace")[0] == expected
    with pytest.raises(emlio.DataError, match=r"001\.tfrecord"):
        run(tmp_path, Cache(dir=folder))


def test_the_disk_outlives_the_job_even_when_ram_holds_everything(bulk, folder):
    run(bulk, Cache(dir=folder))
    batches, used = run(bulk, Cache(dir=folder), count=2, seed=5, batch_size=7)
    assert batches == read(bulk, count=2, seed=5, batch_size=7)
    assert used == {"ram": BULK, "disk": BULK, "peer": 0, "origin": 0}
    assert len(slabs(folder)) <= 2


def test_short_jobs_go_on_with_each_others_slabs(bulk, folder):
    for seed in range(12):
        with loader_of(bulk, cache=Cache(0, folder, 2 * BULK), seed=seed, **NEAR) as loader:
            next(iter(loader))
    assert held(folder) < 64 * SIZE * 1.1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("keep_times", [False, True])
def test_a_changed_dataset_is_never_served_stale(tmp_path, folder, route, kind, keep_times):
    source = route(write_corpus(tmp_path, kind))
    before = run(source, Cache(0, folder), kind)[0]
    times = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")}
    write_corpus(tmp_path, kind, seed=1)
    for file, time in times.items():
        os.utime(file, ns=(time, time + (not keep_times)))
    assert run(source, Cache(0, folder), kind)[0] == read(source, kind) != before


@pytest.mark.parametrize("kind", ["large", "tar"])
def test_nor_is_one_on_a_server_that_gives_no_versions(tmp_path, folder, kind):
    with faulty_server(tmp_path) as server:
        server.always = "no version"
        for seed in 0, 1:
            (shard,) = write_corpus(tmp_path, kind, shards=1, seed=seed).iterdir()
            got = run(f"{server.url}/{shard.name}", Cache(0, folder), kind)[0]
            assert got == read(tmp_path, kind)


@pytest.mark.parametrize("first_route", ["path", "daemon"])
def test_joined_sources_that_look_alike_keep_their_order(tmp_path, folder, serve, first_route):
    a, b = (write_corpus(tmp_path / str(seed), "folder", seed=seed) for seed in (0, 1))
    sources = [a if first_route == "path" else serve(a).url, serve(b).url]
    for order in sources, sources[::-1]:
        assert run(order, Cache(0, folder), "folder")[0] == read(order, "folder")


def test_datasets_that_only_look_alike_do_not_mix(tmp_path, folder):
    for seed in 0, 1:
        path = write_tar(tmp_path / f"{seed}/a.tar", {"0.jpg": content("large", 0, seed)})
        os.utime(path, (1, 1))
        with emlio.Loader(path, 1, emlio.Bytes(), cache=Cache(0, folder)) as loader:
            assert bytes(next(iter(loader))[0]) == content("large", 0, seed)


@pytest.mark.parametrize("kind", ["small", "tar"])
def test_other_fields_are_not_answered_from_the_same_entries(tmp_path, folder, kind):
    write_corpus(tmp_path, kind)
    with emlio.Loader(tmp_path, 8, emlio.Label(), cache=Cache(0, folder)) as labels:
        assert sorted(label for batch in labels for label in batch) == list(range(48))
    assert run(tmp_path, Cache(0, folder), kind)[0] == read(tmp_path, kind)


def flip(file, rng):
    data = bytearray(file.read_bytes())
    used = [place for place in range(0, len(data), 7) if data[place]]
    for place in *rng.sample(used, 3), rng.choice(used[-30:]):
        data[place] ^= 1 << rng.randrange(8)
    file.write_bytes(data)


HARMS = {
    "flipped": flip,
    "truncated": lambda file, rng: os.truncate(file, rng.randrange(file.stat().st_size)),
    "extended": lambda file, rng: os.truncate(file, file.stat().st_size + rng.randrange(1, 200)),
    "noise": lambda file, rng: file.write_bytes(rng.randbytes(file.stat().st_size)),
    "deleted": lambda file, rng: file.unlink(),
}


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("running", [False, True])
def test_harm_to_the_disk_is_fetched_again_once(bulk, folder, harm, running):
    cache, rng, expected = Cache(0, folder, 3 * BULK), random.Random(harm), read(bulk, count=3)
    with loader_of(bulk, cache=cache, **NEAR) as loader:
        first = epochs(loader)
        for file in slabs(folder)[::2]:
            HARMS[harm](file, rng)
        if running:
            assert first + epochs(loader, 2) == expected
    batches, used = run(bulk, cache, count=3)
    assert batches == expected
    assert used["origin"] > 0 or running
    assert used["origin"] < BULK * 0.7
    assert run(bulk, cache)[1]["origin"] == 0


def test_the_whole_folder_may_be_deleted_at_any_time(bulk, folder):
    with loader_of(bulk, cache=Cache(0, folder, 2 * BULK), **NEAR) as loader:
        first = epochs(loader)
        shutil.rmtree(folder)
        assert first + epochs(loader, 3) == read(bulk, count=4)
        assert loader.stats()["bytes_from"]["disk"] > 1.8 * BULK


READER = """
    import sys, emlio
    from tests.support import corpus
    cache = emlio.Cache(0, sys.argv[2], sys.argv[3])
    options = {"cache": cache, "seed": int(sys.argv[4]), "prefetch_bytes": "200K"}
    with corpus.loader_of(sys.argv[1], **options) as x:
        for _ in range(3):
            for batch in x:
                print(corpus.digest(batch), flush=True)
"""


def start_reader(*args):
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(READER), *map(str, args)],
        env=os.environ | {"PYTHONPATH": f"{ROOT / 'python'}:{ROOT}"},
        stdout=subprocess.PIPE,
        text=True,
    )


def lines_of(batches):
    return "".join(f"{batch}\n" for batch in batches)


@pytest.mark.parametrize("share", [0.4, 4])
def test_jobs_share_a_folder_within_its_limit_whoever_is_killed(bulk, folder, share):
    limit = int(share * BULK)
    jobs = [start_reader(bulk, folder, limit, seed) for seed in range(4)]
    for steps, victim in (3, jobs[0]), (20, jobs[1]):
        for _ in range(steps):
            victim.stdout.readline()
        victim.send_signal(signal.SIGKILL)
    outputs = [job.communicate()[0] for job in jobs]
    assert outputs[2:] == [lines_of(read(bulk, count=3, seed=seed)) for seed in (2, 3)]
    assert held(folder) <= limit
    batches, used = run(bulk, Cache(0, folder, limit))
    assert batches == read(bulk)
    assert used["disk"] >= min(share / 4, 1) * BULK


def test_a_disk_that_takes_no_more_only_stops_the_caching(bulk, folder):
    emlio.open(bulk).close()
    result = run_python(
        READER,
        *(bulk, folder, "1G", 0),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert result.stdout == lines_of(read(bulk, count=3))
    assert result.stderr.count("nothing is added") == 1
    assert slabs(folder) == []


@pytest.mark.parametrize(
    ("limit", "inside"), [("size=2m", ""), ("nr_inodes=1", ""), ("nr_inodes=1", "new")]
)
def test_a_full_disk_only_stops_the_caching(bulk, folder, limit, inside):
    mount = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o {limit} x "$0" && exec "$@"', folder]
    if subprocess.run([*mount, "true"], capture_output=True).returncode:
        pytest.skip("needs the privilege to mount")
    result = subprocess.run(
        [*mount, sys.executable, "-c", textwrap.dedent(READER), bulk, folder / inside, "16M", "0"],
        env=os.environ | {"PYTHONPATH": f"{ROOT / 'python'}:{ROOT}"},
        capture_output=True,
        text=True,
    )
    assert result.stdout == lines_of(read(bulk, count=3))
    assert result.stderr.count("No space left") == 1


def test_only_datasets_that_nobody_is_reading_are_evicted(tmp_path, bulk, folder):
    other, cache = write_bulk(tmp_path, COUNT, SIZE + 1), Cache(0, folder, int(1.1 * BULK))
    stranger = write_file(folder / "notes.slab", b"")
    with loader_of(bulk, cache=cache, **NEAR) as loader:
        epochs(loader)
        assert run(other, cache, count=2)[1]["disk"] < 0.1 * BULK
        epochs(loader)
        assert loader.stats()["bytes_from"]["disk"] == BULK
    assert run(other, cache, count=2)[1]["disk"] >= BULK
    assert held(folder) <= 1.1 * BULK
    assert stranger.exists()


def test_a_lower_limit_takes_effect(bulk, folder):
    run(bulk, Cache(0, folder, 2 * BULK))
    assert run(bulk, Cache(0, folder, BULK // 2))[0] == read(bulk)
    assert held(folder) <= BULK // 2


def test_a_disk_limit_alone_uses_the_cache_folder(bulk, index_dir):
    run(bulk, Cache(None, disk="16M"))
    assert slabs(index_dir / "samples")


def test_abandoned_passes_and_loaders_leave_nothing_behind(bulk, folder, serve):
    url = serve(bulk).url
    threads, descriptors = thread_count(), descriptor_count()
    for seed in range(10):
        with loader_of(url, cache=Cache(BULK // 3, folder, BULK // 3), seed=seed) as loader:
            for _ in range(3):
                next(iter(loader))
            assert epochs(loader) == read(bulk, count=4, seed=seed)[-len(loader) :]
    wait_until(lambda: thread_count() <= threads and descriptor_count() <= descriptors)


def test_a_dead_origin_is_still_an_error_but_a_full_cache_needs_none(bulk, serve):
    daemon = serve(bulk)
    options = {"timeout": 0.3, **NEAR}
    with (
        loader_of(daemon.url, cache=Cache(), **options) as full,
        loader_of(daemon.url, cache=Cache(BULK // 2), **options) as half,
    ):
        first = epochs(full)
        epochs(half)
        daemon.kill()
        assert first + epochs(full) == read(bulk, count=2)
        with pytest.raises(emlio.SourceError, match=daemon.address):
            epochs(half)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cache": "8G"}, "emlio.Cache"),
        ({"cache": Cache("lots")}, "cache_ram must be a size"),
        ({"cache": Cache(-1)}, "cache_ram must be a size"),
        ({"cache": Cache(disk="1X")}, "cache_disk must be a size"),
        ({"cache": Cache(epochs=0)}, "cache_epochs"),
        ({"cache": Cache(dir="/proc/none")}, "/proc/none"),
        ({"cache": Cache(dir="")}, "needs a folder"),
        ({"cache": Cache(peers=["a:b"])}, "'a:b'"),
        ({"cache": Cache(peers=["127.0.0.1:0"])}, "other than 0"),
        ({"cache": Cache(peers=["node.invalid:1"])}, "secret"),
        ({"partition": "locality"}, "needs a cache"),
        ({"partition": "odd", "cache": Cache()}, "even, locality|even or locality"),
    ],
)
def test_wrong_settings_are_refused_when_the_loader_is_made(bulk, options, message):
    with pytest.raises(ValueError, match=message):
        loader_of(bulk, **options)


def test_a_cache_may_not_become_a_class_of_its_dataset(tmp_path):
    write_corpus(tmp_path, "folder")
    with pytest.raises(ValueError, match="inside the dataset"):
        loader_of(tmp_path, "folder", cache=Cache(dir=tmp_path / "cache/deep"))
    assert not (tmp_path / "cache").exists()


def test_the_command_takes_a_cache(bulk, folder):
    run_emlio("read", bulk, "--cache-dir", folder)
    output = run_emlio("read", bulk, "--cache-dir", folder, "--cache-ram", "1M").stdout
    assert "from disk" in output
    assert "from origin" not in output
