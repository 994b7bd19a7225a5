"""`emlio cache`."""

import contextlib
import json
import random
import shutil

import pytest

import emlio
from tests.support.cluster import ADMIN, BULK, EACH, MIB, READER, SHARDS
from tests.support.corpus import digest, loader_of, read
from tests.support.processes import ROOT, run_emlio, wait_until
from tests.support.protocol import ORDER, Client, call, request
from tests.support.writers import write_folder

SHARD = BULK // SHARDS


def policies(daemons, **options):
    return {(p["kind"], p["part"], p["value"]) for p in daemons.ls(**options)["policies"]}


def alone(daemons, i):
    """Stops the others, so that what is seen is this daemon's own."""
    for other in daemons.daemons[:i] + daemons.daemons[i + 1 :]:
        if other.process:
            other.kill()


@pytest.mark.parametrize("action", ["load", "pin"])
@pytest.mark.parametrize("tier", ["ram", "disk"])
def test_what_is_loaded_is_served_with_the_origin_down(shards, origin, cluster, action, tier):
    daemons = cluster(origin.source, tier=tier)
    assert daemons.ls()["cached"] == 0
    assert "(100%)" in daemons.order(action).stdout
    listing = daemons.ls()
    assert listing["cached"] == listing["bytes"] == BULK == sum(d[tier] for d in listing["daemons"])
    origin.always, asked = 503, len(origin.requests)
    assert read(daemons.url) == read(daemons.url) == read(shards)
    assert len(origin.requests) == asked


@pytest.mark.racing
def test_training_can_start_while_it_loads(shards, origin, cluster):
    daemons = cluster(origin.source)
    daemons.order("load", "--no-wait")
    assert read(daemons.url) == read(shards)
    wait_until(lambda: daemons.ls()["cached"] == BULK)
    assert origin.bytes_sent < 1.001 * BULK


@pytest.mark.parametrize(
    ("part", "files"),
    [("a", 4), ("a/", 4), ("a/b", 2), ("ab", 1), ("a/1", 1), ("*/2", 1), ("[1]", 1)],
)
def test_a_part_is_a_file_a_folder_or_a_pattern(tmp_path, cluster, part, files):
    names = "a/1", "a/2", "a/b/1", "a/b/2", "ab", "[1]"
    daemons = cluster(write_folder(tmp_path, dict.fromkeys(names, bytes(1000))), count=2)
    daemons.order("load", part=part)
    assert daemons.ls()["cached"] == daemons.ls(part)["bytes"] == 1000 * files
    assert "nothing named c" in daemons.order("pin", part="c", status=1).stderr


@pytest.mark.parametrize("eviction", ["steady", "lru"])
@pytest.mark.parametrize("tier", ["ram", "disk"])
def test_what_is_pinned_stays_and_what_cannot_fit_is_refused(shards, cluster, eviction, tier):
    flags = [f"--cache-{tier}", BULK // 2, "--eviction", eviction]
    daemons = cluster(shards, flags=flags, count=1, tier=tier)
    read(daemons.url, samples_per_epoch=40)
    assert "does not fit" in daemons.order("pin", status=1).stderr
    assert policies(daemons) == set()
    daemons.order("pin", part="1*")
    assert "does not fit" in daemons.order("pin", part="0[0-4]*", status=1).stderr
    assert "no room for" in daemons.order("load", status=1).stderr
    assert read(daemons.url, samples_per_epoch=80) == read(shards, samples_per_epoch=80)
    assert daemons.ls("1*")["cached"] == 2 * SHARD
    assert "unpin it first" in daemons.order("free", status=1).stderr
    daemons.order("unpin", part="1*")
    daemons.order("pin", part="0[0-4]*")
    assert daemons.ls("0[0-4]*")["cached"] == 5 * SHARD


@pytest.mark.parametrize("harm", ["delete", "flip"])
def test_what_is_pinned_and_lost_is_loaded_again(shards, origin, cluster, harm):
    daemons = cluster(origin.source, count=1, tier="disk")
    daemons.order("pin")
    for slab in daemons.folder.rglob("*.slab"):
        with slab.open("r+b") as file:
            slab.unlink() if harm == "delete" else file.write(bytes(100))
    if harm == "flip":
        emlio.open(daemons.url).close()
    wait_until(lambda: daemons.fetched() > BULK and daemons.ls()["cached"] == BULK)
    origin.always = 503
    assert read(daemons.url) == read(shards)


@pytest.mark.racing
def test_what_is_pinned_survives_the_rewriting_of_its_slabs(shards, origin, cluster):
    flags = ["--cache-disk", "40M", "--eviction", "lru"]
    daemons = cluster(origin.source, flags=flags, count=1, tier="disk")
    daemons.order("load", "--no-wait")
    daemons.order("pin", part="0[02468]*")
    with emlio.open(daemons.url) as dataset:
        assert read(dataset) == read(shards)
        origin.always = 503
        pinned = [i for i in range(10 * EACH) if i // EACH % 2 == 0]
        assert len(read(dataset.subset(pinned))) == len(pinned) // 4


@pytest.mark.slow
def test_what_is_pinned_does_not_wait_behind_misses_on_a_dead_origin(shards, origin, cluster):
    daemons = cluster(origin.source, f"kept={shards}", count=1)
    kept = f"{daemons.daemons[0].url}/kept"
    daemons.order("pin", url=kept)
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Client(daemons.daemons[0].port)) for _ in range(100)]
        for client in clients:
            client.open(token=READER.encode())
        daemons.order("free")
        origin.always = "stall"
        for i, client in enumerate(clients):
            client.send(request([(i % SHARDS, i % EACH)]))
        assert read(kept, timeout=25) == read(shards)


def test_a_load_that_arrives_after_a_later_order_is_still_carried_out(shards, cluster):
    daemons = cluster(shards, count=1)
    daemons.order("load", part="00*")
    with Client(daemons.daemons[0].port) as client:
        client.open(token=ADMIN.encode(), calls=1)
        late = {"kind": "load", "part": "01*", "value": 0, "time": 5}
        assert call(client, ORDER, json.dumps(late).encode())[0] == 0
    wait_until(lambda: daemons.ls()["cached"] == 2 * SHARD)


def test_a_pin_that_one_daemon_refuses_is_set_on_none(shards, cluster):
    daemons = cluster(shards)
    daemons.daemons[2].restart(*daemons.arguments(2), "--cache-ram", "1M")
    assert daemons.addresses[2] in daemons.order("pin", status=1).stderr
    assert policies(daemons) == set()
    assert daemons.ls()["cached"] == 0


def test_the_latest_order_that_covers_a_file_applies(shards, cluster):
    daemons = cluster(shards, count=2)
    daemons.order("pin")
    daemons.order("unpin", part="00.tfrecord")
    assert policies(daemons) == {("pin", "", True), ("pin", "00.tfrecord", False)}
    daemons.order("free", part="00.tfrecord")
    assert daemons.ls()["cached"] == BULK - SHARD
    daemons.order("unpin")
    assert policies(daemons) == set()


@pytest.mark.parametrize("tier", ["ram", "disk"])
def test_free_empties_the_cache_and_leaves_the_source(shards, cluster, tier):
    before = {file: file.stat()[6:10:2] for file in shards.iterdir()}
    daemons = cluster(shards, tier=tier)
    daemons.order("replicate", 2)
    daemons.order("free")
    assert daemons.held() == [0, 0, 0]
    assert not list(daemons.folder.rglob("*.slab"))
    assert read(daemons.url) == read(shards)
    assert daemons.ls()["cached"] == BULK
    assert {file: file.stat()[6:10:2] for file in shards.iterdir()} == before


def test_what_outlives_its_ttl_is_dropped_unless_it_is_pinned(shards, cluster):
    daemons = cluster(shards, count=2)
    daemons.order("load")
    daemons.order("ttl", "1h")
    assert daemons.ls()["cached"] == BULK
    daemons.order("pin", part="00*")
    daemons.order("ttl", "300ms")
    assert policies(daemons) == {("ttl", "", 0.3), ("pin", "00*", True)}
    wait_until(lambda: daemons.ls()["cached"] == SHARD)
    assert read(daemons.url) == read(shards)
    daemons.order("ttl", "none")
    assert policies(daemons) == {("pin", "00*", True)}


@pytest.mark.parametrize("victim", [0, 2])
def test_with_two_copies_a_killed_daemon_costs_the_origin_nothing(shards, origin, cluster, victim):
    daemons = cluster(origin.source)
    run_emlio("cache", "replicate", 2, daemons.url, env={"EMLIO_TOKEN": ADMIN})
    assert sum(daemons.held()) == 2 * BULK
    assert origin.bytes_sent < 1.001 * BULK
    asked, got = len(origin.requests), []
    with loader_of(daemons.url, prefetch_bytes="1M") as loader:
        for step, batch in enumerate(loader):
            got.append(digest(batch))
            if step == 20:
                daemons.daemons[victim].kill()
    assert got == read(shards)
    assert len(origin.requests) == asked

    daemons.daemons[victim].start()
    before = origin.bytes_sent
    wait_until(lambda: sum(daemons.held()) == 2 * BULK)
    assert origin.bytes_sent - before < MIB
    assert "need as many daemons" in daemons.order("replicate", 4, status=1).stderr


@pytest.mark.parametrize("tier", ["ram", "disk"])
def test_policies_survive_a_restart_of_all(shards, cluster, tier):
    daemons = cluster(shards, count=2, tier=tier)
    daemons.order("pin", part="0*")
    daemons.order("ttl", "2h")
    for daemon in daemons.daemons:
        daemon.kill()
    for daemon in daemons.daemons:
        daemon.start()
    assert policies(daemons) == {("pin", "0*", True), ("ttl", "", 7200)}
    wait_until(lambda: daemons.ls()["cached"] == 10 * SHARD)
    assert daemons.fetched() == (10 * SHARD if tier == "ram" else 0)


def test_orders_reach_a_daemon_that_was_down(shards, cluster):
    daemons = cluster(shards, tier="disk")
    daemons.order("load", part="00*")
    daemons.daemons[1].kill()
    assert "will learn of this" in daemons.order("free").stderr
    daemons.order("pin", part="1*")
    daemons.order("load", part="0[5-9]*")
    assert "Connection refused" in daemons.order("ls").stdout
    daemons.daemons[1].start()
    wait_until(lambda: daemons.ls("00*")["cached"] == 0 and daemons.ls()["cached"] == 7 * SHARD)
    alone(daemons, 1)
    daemons.daemons[1].restart()
    assert policies(daemons) == {("pin", "1*", True)}


def test_a_pin_follows_a_sync(tmp_path, cluster):
    daemons = cluster(write_folder(tmp_path, {"a": bytes(1000), "b": bytes(10)}), count=2)
    daemons.order("pin")
    write_folder(tmp_path, {"a": bytes(2000), "c": bytes(3 * MIB)})
    assert daemons.ls()["bytes"] == 1010
    daemons.order("sync")
    wait_until(lambda: daemons.ls()["cached"] == 2010 + 3 * MIB)


def test_a_load_says_why_it_cannot_finish(tmp_path, origin, cluster):
    daemons = cluster(origin.source, f"changed={write_folder(tmp_path, {'a': b'1'})}", count=1)
    write_folder(tmp_path, {"a": b"22"})
    url = f"{daemons.daemons[0].url}/changed"
    assert "emlio cache sync" in daemons.order("load", url=url, status=1).stderr
    origin.always = 503
    assert "503" in daemons.order("load", "--timeout", 1, status=1).stderr
    origin.always = None
    wait_until(lambda: daemons.ls()["cached"] == BULK)


CHANGES = [["load"], ["pin"], ["unpin"], ["free"], ["ttl", "1h"], ["replicate", 1], ["sync"]]


@pytest.mark.parametrize("words", CHANGES, ids=str)
def test_every_change_needs_an_admin_token_for_that_dataset(tmp_path, shards, serve, words):
    (tmp_path / "tokens").write_text(f"{READER}\n{'o' * 32} other admin\n{ADMIN} default admin")
    guarded = serve(
        shards, f"other={shards}", "--cache-ram", "1G", "--token-file", tmp_path / "tokens"
    )
    attempts = {
        READER: "admin token",
        "o" * 32: "may not read",
        "x": "not accept",
        "": "needs a token",
    }
    for token, message in attempts.items():
        failed = run_emlio(
            "cache", *words, f"{guarded.url}/default", env={"EMLIO_TOKEN": token}, status=1
        )
        assert message in failed.stderr
    assert "(0%)" in run_emlio("cache", "ls", guarded.url, env={"EMLIO_TOKEN": READER}).stdout
    run_emlio("cache", *words, guarded.url, env={"EMLIO_TOKEN": ADMIN})


def test_a_daemon_without_tokens_has_no_admin_and_one_without_a_cache_says_so(shards, serve):
    anonymous = serve(shards, "--cache-ram", "1M").url
    assert "admin token" in run_emlio("cache", "free", anonymous, status=1).stderr
    assert "no cache" in run_emlio("cache", "ls", serve(shards).url, status=1).stderr


def test_ls_covers_every_dataset_and_a_change_needs_a_name(tmp_path, shards, cluster):
    odd = write_folder(tmp_path, {"\x1b[2J\n": b"x"})
    daemons = cluster(f"a={shards}", f"b={odd}")
    daemons.order("pin", url=f"{daemons.daemons[0].url}/b", part="\x1b*")
    daemons.daemons[0].kill()
    hosts = daemons.url.removesuffix("/default")
    listed = json.loads(run_emlio("cache", "ls", hosts, "--json").stdout)["datasets"]
    assert [(one["name"], one["bytes"]) for one in listed] == [("a", BULK), ("b", 1)]
    assert "\x1b" not in run_emlio("cache", "ls", hosts).stdout + daemons.daemons[1].stderr
    assert "name a dataset" in run_emlio("cache", "free", hosts, status=2).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "an action is needed"),
        (["warm", "URL"], "unknown action"),
        (["load"], "needs an emlio:// URL"),
        (["load", "s3://bucket"], "not 's3://bucket'"),
        (["ttl", "URL"], "needs a time"),
        (["ttl", "URL", "soon"], "the ttl must be"),
        (["replicate", "URL", "0"], "from 1 to 8"),
        (["sync", "URL/a/b"], "whole dataset"),
    ],
)
def test_wrong_calls_are_refused(refusing_url, words, message):
    words = [word.replace("URL", refusing_url) for word in words]
    assert message in run_emlio("cache", *words, status=2).stderr


def policy_file(daemons):
    daemons.order("ttl", "1h")
    daemons.daemons[0].stop()
    [file] = daemons.folder.rglob("*.json")
    return file


def test_policies_of_version_1_still_apply(shards, cluster):
    daemons = cluster(shards, count=1, tier="disk")
    file = policy_file(daemons)
    assert file.name == "default-7f421f86802b6666.json"
    shutil.copy(ROOT / "tests/fixtures/policies-v1.json", file)
    daemons.daemons[0].start()
    assert policies(daemons) == {
        ("pin", "0[01]*", True),
        ("pin", "01.tfrecord", False),
        ("ttl", "1*", 90),
    }
    wait_until(lambda: daemons.ls()["cached"] == 2 * SHARD == daemons.ls("0[05]*")["cached"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1"),
        ('{"version": 2}', "a newer EMLIO"),
        ('{"policies": []}', "no version"),
        ('{"version": 1}', "no list"),
        ('{"version": 1, "policies": [{"kind": "pin"}]}', "malformed"),
    ],
)
def test_policies_that_cannot_be_read_are_never_dropped_silently(shards, cluster, content, message):
    daemons = cluster(shards, count=1, tier="disk")
    file = policy_file(daemons)
    file.write_text(content)
    stderr = run_emlio("serve", *daemons.arguments(0), status=1).stderr
    assert message in stderr and str(file) in stderr
    assert file.read_text() == content


def test_an_order_that_cannot_be_stored_is_refused(shards, cluster):
    daemons = cluster(shards, count=1, tier="disk")
    (daemons.folder / "cache0/policies").write_text("")
    assert "cannot store" in daemons.order("pin", status=1).stderr
    assert policies(daemons) == set()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.racing
def test_any_run_of_orders_leaves_the_batches_alone(shards, cluster, seed):
    rng = random.Random(seed)
    daemons = cluster(shards, tier="disk", flags=["--cache-disk", "20M", "--cache-ram", "3M"])
    choices = [*CHANGES, ["ttl", "1ms"], ["replicate", 2]]
    got = []
    with loader_of(daemons.url, prefetch_bytes="2M") as loader:
        for step, batch in enumerate(loader):
            got.append(digest(batch))
            if step % 5 == 0:
                action, *values = rng.choice(choices)
                part = "" if action == "sync" else f"0{rng.randrange(3)}*"
                if action == "free":
                    daemons.order("unpin", part=part)
                daemons.order(action, *values, "--no-wait", part=part)
    assert got == read(shards)
