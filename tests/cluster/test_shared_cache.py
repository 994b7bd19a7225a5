"""Daemons that share a cache: the same batches, and the origin read once."""

import ctypes
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import emlio
from tests.support.cluster import BULK, MIB, READER
from tests.support.corpus import KINDS, digest, epochs, loader_of, read, write_corpus
from tests.support.detections import objects_of, write_coco
from tests.support.processes import descriptor_count, run_emlio, wait_until
from tests.support.servers import free_ports
from tests.support.texts import ROWS, everything, tokens_of, write_megatron, write_rows
from tests.support.writers import write_tar

NEAR = {"prefetch_bytes": 0}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("tier", ["ram", "disk"])
def test_batches_are_those_of_the_path_through_any_daemon(tmp_path, cluster, kind, tier):
    daemons = cluster(write_corpus(tmp_path, kind), tier=tier)
    expected = read(tmp_path, kind, 2)
    for url in daemons.url, *(daemon.url for daemon in daemons.daemons):
        assert read(url, kind, 2) == expected
    size = sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file())
    assert daemons.fetched() == sum(daemons.held()) == size
    with loader_of(tmp_path, kind) as local, loader_of(daemons.url, kind) as remote:
        assert local.state_dict() == remote.state_dict()


def test_several_stores_and_every_format_under_one_namespace(tmp_path, cluster, origin, shards):
    write_rows(tmp_path / "lines/a.jsonl", ROWS)
    write_megatron(tmp_path / "tokens/a.bin", tokens_of(200))
    sources = {
        "lines": tmp_path / "lines",
        "tokens": f"{tmp_path}/tokens/a#length=9",
        "coco": write_coco(tmp_path),
        "web": origin.source,
        "pattern": f"{shards}/0*",
    }
    host = cluster(*(f"{name}={source}" for name, source in sources.items())).daemons[0].url
    ways = {
        "lines": lambda source: everything(source, emlio.Record()),
        "tokens": lambda source: everything(source, emlio.Tokens()).tolist(),
        "coco": objects_of,
    }
    for name, source in sources.items():
        way = ways.get(name, read)
        assert repr(way(f"{host}/{name}")) == repr(way(source)), name


@pytest.mark.racing
def test_jobs_at_once_make_one_read_of_the_origin(shards, origin, cluster):
    daemons = cluster(origin.source, flags=["--cache-ram", int(0.6 * BULK)])
    with ThreadPoolExecutor() as pool:
        got = list(pool.map(lambda seed: read(daemons.url, count=2, seed=seed), range(4)))
    assert got == [read(shards, count=2, seed=seed) for seed in range(4)]
    assert BULK <= origin.bytes_sent < 1.001 * BULK
    assert all(0.02 * BULK < held < 0.6 * BULK for held in daemons.held())


def settle(daemons, loader):
    """Reads until every daemon has indexed the data, and the loader knows it."""
    for daemon in daemons.daemons:
        emlio.open(daemon.url).close()
    wait_until(lambda: epochs(loader) and loader.stats()["streams"] >= len(daemons.daemons))


@pytest.mark.parametrize("listed", [1, 3])
def test_clients_go_straight_to_the_owner(shards, cluster, listed):
    daemons = cluster(shards)
    with loader_of(daemons.url if listed == 3 else daemons.daemons[1].url, **NEAR) as loader:
        settle(daemons, loader)

        def is_direct():
            before = daemons.fetched("peer")
            epochs(loader)
            return daemons.fetched("peer") - before < 0.05 * BULK

        wait_until(is_direct)


@pytest.mark.parametrize("tier", ["ram", "disk"])
@pytest.mark.slow
def test_half_the_data_keeps_its_hits_and_lru_does_not(shards, origin, cluster, tier):
    def later_epochs(count, *flags):
        daemons = cluster(
            origin.source, flags=[f"--cache-{tier}", BULK // 2, *flags], count=1, tier=tier
        )
        with loader_of(daemons.url, **NEAR) as loader:
            got, before = epochs(loader), origin.bytes_sent
            assert got + epochs(loader, count) == read(shards, count=1 + count)
        assert sum(daemons.held()) <= BULK // 2
        stored = sum(file.stat().st_size for file in daemons.folder.rglob("*.slab"))
        assert stored <= BULK // 2
        return (origin.bytes_sent - before) / count / BULK

    assert later_epochs(2) < 0.6
    assert later_epochs(1, "--eviction", "lru") > 1


def test_a_new_dataset_gets_room_in_a_full_cache(tmp_path, shards, cluster):
    other = shutil.copytree(shards, tmp_path / "other")
    daemons = cluster(shards, f"other={other}", flags=["--cache-ram", BULK // 2], count=1)
    url = f"{daemons.daemons[0].url}/other"
    assert read(daemons.url) == read(url) == read(shards)
    assert daemons.ls(url=url)["cached"] > 0.2 * BULK


@pytest.mark.parametrize("fate", ["kill", pytest.param("pause", marks=pytest.mark.slow)])
def test_readers_carry_on_without_a_daemon_and_only_its_share_moves(shards, origin, cluster, fate):
    daemons = cluster(origin.source)
    with loader_of(daemons.url, prefetch_bytes="1M") as loader:
        settle(daemons, loader)
        loader.set_epoch(0)
        share, before, got = daemons.held()[0], origin.bytes_sent, []
        for step, batch in enumerate(loader):
            got.append(digest(batch))
            if step == 5:
                getattr(daemons.daemons[0], fate)()
        assert got + epochs(loader) == read(shards, count=2)
    assert origin.bytes_sent - before == share


def test_a_job_starts_while_a_listed_daemon_is_down_and_uses_it_once_it_is_back(shards, cluster):
    daemons = cluster(shards)
    daemons.daemons[0].kill()
    with loader_of(daemons.url, timeout=20) as loader:
        assert epochs(loader) == read(shards)
        daemons.daemons[0].start()
        wait_until(lambda: epochs(loader) and daemons.held()[0] > 0.02 * BULK)


def test_a_daemon_that_is_not_known_to_be_a_member_is_not_excused(shards, cluster, refusing_url):
    daemons = cluster(shards, count=2)
    with pytest.raises(emlio.SourceError, match="refused"):
        emlio.open(f"{refusing_url},{daemons.addresses[0]}", timeout=1)


def test_a_daemon_that_is_added_takes_its_share_from_the_others(shards, origin, cluster):
    daemons = cluster(origin.source, tier="disk")
    daemons.order("load")
    held = daemons.held()
    daemons.grow()
    before = origin.bytes_sent
    daemons.order("load")
    assert origin.bytes_sent == before
    *former, newcomer = daemons.held()
    assert former == held
    assert 0 < newcomer < 0.6 * BULK


def with_hosts(path):
    libc = ctypes.CDLL(None)
    new_mounts, bind, private = 0x20000, 0x1000, 0x44000

    def enter():
        if libc.unshare(new_mounts) or libc.mount(None, b"/", None, private, None):
            os._exit(1)
        if libc.mount(bytes(path), b"/etc/hosts", None, bind, None):
            os._exit(1)

    return enter


@pytest.mark.slow
def test_peers_come_from_a_name_which_may_change(tmp_path, shards, serve):
    hosts, [port] = tmp_path / "hosts", free_ports(1)
    if os.system("unshare -m true 2>/dev/null"):
        pytest.skip("needs the privilege to mount")

    def resolve_to(*numbers):
        with hosts.open("a") as file:  # in place, and never without the name
            file.write("".join(f"127.0.0.{i} cache.test\n" for i in numbers))

    def start(i):
        flags = ["--listen", f"127.0.0.{i}:{port}", "--peers", f"cache.test:{port}"]
        return serve(
            shards, *flags, preexec_fn=with_hosts(hosts), env=os.environ | {"RESOLV_MULTI": "on"}
        )

    def members():
        return run_emlio("cache", "ls", first.url).stdout.count("in memory")

    resolve_to(2, 3)
    first, _, late = start(2), start(3), start(4)
    assert "without this daemon" in late.stderr
    with loader_of(first.url) as loader:
        got = epochs(loader)
        assert members() == 2
        resolve_to(4)
        wait_until(lambda: members() == 3)
        assert got + epochs(loader) == read(shards, count=2) == read(late.url, count=2)


@pytest.mark.parametrize("harm", ["none", "flip", "cut", "delete"])
def test_the_disk_outlives_a_kill_and_its_damage_is_fetched_again(shards, origin, cluster, harm):
    daemons = cluster(origin.source, count=1, tier="disk", flags=["--cache-disk", "100M"])
    daemons.order("load")
    daemons.daemons[0].kill()
    slab = min(daemons.folder.rglob("*.slab"))
    if harm == "flip":
        with slab.open("r+b") as file:
            file.seek(50_000)
            file.write(bytes(100))
    elif harm != "none":
        os.truncate(slab, MIB) if harm == "cut" else slab.unlink()
    daemons.daemons[0].start()
    assert read(daemons.url, count=2) == read(shards, count=2)
    fetched = daemons.fetched()
    assert fetched == 0 if harm == "none" else 0 < fetched <= (MIB if harm == "flip" else 17 * MIB)


def test_the_cache_folder_may_be_deleted_while_it_is_served(shards, cluster):
    daemons = cluster(shards, count=1, tier="disk")
    with loader_of(daemons.url) as loader:
        got = epochs(loader)
        shutil.rmtree(daemons.folder / "cache0")
        assert got + epochs(loader, 2) == read(shards, count=3)


@pytest.mark.parametrize("kind", ["large", "tar", "folder"])
def test_listings_are_kept_until_a_sync_and_a_job_keeps_its_version(tmp_path, cluster, kind):
    daemons = cluster(write_corpus(tmp_path, kind))
    old = read(tmp_path, kind, 2)
    daemons.order("load")
    with loader_of(daemons.url, kind, **NEAR) as running:
        first = epochs(running)
        write_corpus(tmp_path, kind, seed=1)
        assert read(daemons.url, kind, 2) == old
        daemons.order("sync")
        assert read(daemons.url, kind, 2) == read(tmp_path, kind, 2) != old
        assert first + epochs(running) == old


@pytest.mark.parametrize("sync", [False, True])
def test_a_version_that_is_partly_cached_is_an_error_and_never_a_mixture(tmp_path, cluster, sync):
    def write(seed):
        members = {f"{i:02}.jpg": random.Random(seed + i).randbytes(300_000) for i in range(40)}
        write_tar(tmp_path / "a.tar", members)
        return list(members.values())

    old = write(0)
    daemons = cluster(tmp_path, flags=["--cache-ram", "3M"], count=2)
    with emlio.open(daemons.url) as dataset:
        emlio.open(daemons.daemons[1].url).close()
        write(100)
        if sync:
            daemons.order("sync")
        outcomes = set()
        for i in range(40):
            try:
                [got] = emlio.Loader(dataset.subset([i]), 1, emlio.Bytes())
                assert bytes(got[0]) == old[i]
                outcomes.add("old")
            except emlio.DataError as error:
                assert "changed" in str(error)
                outcomes.add("error")
    assert outcomes == {"old", "error"}


def test_changes_are_found_on_an_interval(tmp_path, cluster):
    daemons = cluster(write_corpus(tmp_path, "tar", shards=2), flags=["--sync-interval", "200ms"])
    (tmp_path / "000.tar").unlink()
    wait_until(lambda: all("listing has changed" in daemon.stderr for daemon in daemons.daemons))
    assert read(daemons.url, "tar") == read(tmp_path, "tar")


def test_a_daemon_that_starts_with_a_newer_listing_brings_the_others_along(tmp_path, cluster):
    daemons = cluster(write_corpus(tmp_path, "tar"))
    write_corpus(tmp_path, "tar", seed=1)
    daemons.daemons[0].restart()
    wait_until(lambda: all("has changed" in daemon.stderr for daemon in daemons.daemons[1:]))
    assert read(daemons.url, "tar") == read(tmp_path, "tar")


def test_an_origin_that_fails_for_a_while_costs_only_time(shards, origin, cluster):
    daemons = cluster(origin.source)
    origin.faults.extend(["reset", 503, "half", "short range", 500] * 4)
    assert read(daemons.url) == read(shards)


def test_a_daemon_stops_promptly_while_its_origin_hangs(origin, cluster):
    daemons = cluster(origin.source, flags=["--drain-timeout", "200ms"])
    origin.always = "stall"
    asked = len(origin.requests)
    daemons.order("load", "--no-wait")
    with pytest.raises(emlio.SourceError):
        emlio.open(daemons.url, timeout=0.5)
    wait_until(lambda: len(origin.requests) > asked)


def test_clients_that_come_and_go_leave_nothing_open(shards, cluster):
    daemons = cluster(shards, count=1)
    before = descriptor_count(daemons.daemons[0].pid)
    for _ in range(5):
        with loader_of(daemons.url) as loader:
            loader.peek()
        daemons.ls()
    wait_until(lambda: descriptor_count(daemons.daemons[0].pid) <= before)


def test_a_peer_that_refuses_the_token_is_passed_over_and_named(tmp_path, shards, cluster):
    daemons = cluster(shards, count=2)
    (tmp_path / "other").write_text("x" * 32)
    daemons.daemons[1].restart(*daemons.arguments(1), "--token-file", tmp_path / "other")
    assert read(daemons.daemons[0].url) == read(shards)
    wait_until(lambda: "does not accept this token" in daemons.daemons[1].stderr)
    assert READER not in daemons.daemons[0].stderr + daemons.daemons[1].stderr


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--peers", "127.0.0.1:1,127.0.0.1:2"], 2, "none is this daemon"),
        (["--peers", "127.0.0.1:1,"], 2, "needs a host"),
        (["--peers", "127.0.0.1:x"], 2, "--peers: the port"),
        (["--peers", "127.0.0.1", "--no-files"], 2, "--no-files"),
        (["--cache-ram", "lots"], 2, "--cache-ram"),
        (["--cache-ram", "1M", "--eviction", "fifo"], 2, "steady or lru"),
        (["--sync-interval", "1m"], 2, "need --cache-ram"),
        (["--cache-dir", "/dev/null/x"], 1, "cannot keep a cache in"),
    ],
)
@pytest.mark.sanitized
def test_wrong_flags_are_refused(shards, flags, status, message):
    assert (
        message
        in run_emlio("serve", shards, "--listen", "127.0.0.1:0", *flags, status=status).stderr
    )


def test_a_missing_source_and_a_folder_in_use_are_refused(tmp_path, shards, serve):
    flags = ["--listen", "127.0.0.1:0", "--cache-dir", tmp_path / "cache"]
    assert "nowhere" in run_emlio("serve", tmp_path / "nowhere", *flags, status=1).stderr
    serve(shards, *flags)
    assert "another daemon" in run_emlio("serve", shards, *flags, status=1).stderr


def test_litter_that_cannot_be_listed_is_no_obstacle_but_a_class_is(tmp_path, cluster):
    def unprivileged():
        for capability in 1, 2:  # CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH
            ctypes.CDLL(None).prctl(24, capability)  # PR_CAPBSET_DROP

    expected = read(write_corpus(tmp_path, "folder"), "folder")
    [daemon] = (daemons := cluster(tmp_path, count=1)).daemons
    daemon.stop()
    daemon._popen_options = {"preexec_fn": unprivileged}
    (tmp_path / "lost+found").mkdir(0)
    daemon.start()
    assert read(daemon.url, "folder") == expected
    (tmp_path / "001").chmod(0)
    assert "Permission denied" in daemons.order("sync", status=1).stderr
    (tmp_path / "001").chmod(0o755)


def test_the_cache_may_not_lie_in_its_source(tmp_path):
    flags = ["--listen", "127.0.0.1:0", "--cache-dir", tmp_path / "cache"]
    write_corpus(tmp_path, "folder")
    assert "inside" in run_emlio("serve", tmp_path, *flags, status=2).stderr
    assert not (tmp_path / "cache").exists()
