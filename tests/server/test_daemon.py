"""A daemon at work: many clients, awkward datasets, and clients that misbehave."""

import contextlib
import os
import random
import resource
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

import emlio
from tests.support.corpus import KINDS, digest, epochs, loader_of, read, write_bulk, write_corpus
from tests.support.network import Peer
from tests.support.processes import EMLIO, descriptor_count, resident_bytes, run, wait_until
from tests.support.protocol import DATA, HELLO, OPEN, READ, Client, Refused, framed, request
from tests.support.writers import frame, write_file, write_tar, write_tfrecord

MIB = 1 << 20


def test_many_clients_read_several_datasets_at_once(serve, tmp_path):
    paths = {kind: write_corpus(tmp_path / kind, kind) for kind in KINDS}
    daemon = serve(*(f"{kind}={path}" for kind, path in paths.items()))

    def compare(seed):
        kind = KINDS[seed % 4]
        options = {"count": 2, "seed": seed, "batch_size": 1 + seed, "rank": 1, "world_size": 2}
        assert read(f"{daemon.url}/{kind}", kind, **options) == read(paths[kind], kind, **options)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(compare, range(16)))


def test_daemons_and_paths_join_in_the_order_given(serve, tmp_path):
    a, b, c = (write_corpus(tmp_path / kind, kind) for kind in ("small", "tar", "folder"))
    daemon = serve(f"a={a}", f"c={c}")
    mixed = [f"{daemon.url}/c", b, f"{daemon.url}/a", f"{daemon.url}/c"]
    assert read(mixed, "mixed") == read([c, b, a, c], "mixed")


@pytest.mark.parametrize("shuffle", [False, True])
def test_sizes_so_skewed_that_replies_are_partial(serve, tmp_path, shuffle):
    huge = frame(random.Random(0).randbytes(MIB))
    write_file(tmp_path / "0.tfrecord", huge * 14 + (frame(b"") + frame(b"tiny")) * 8000)
    options = {"shuffle": shuffle, "batch_size": 500}
    assert read(serve(tmp_path).url, **options) == read(tmp_path, **options)


def test_a_sample_larger_than_every_window(serve, tmp_path):
    images = [b"a", random.Random(0).randbytes(MIB) * 50, b""]
    members = [((f"{i}.jpg", image), (f"{i}.cls", b"1")) for i, image in enumerate(images)]
    write_tar(tmp_path / "0.tar", [member for pair in members for member in pair])
    assert read(serve(tmp_path).url, "tar", prefetch_bytes="1M") == read(tmp_path, "tar")


def few_descriptors(count):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (count, count))}


@pytest.mark.unsanitized
@pytest.mark.parametrize("kind", ["large", "tar"])
def test_more_shards_than_descriptors(serve, tmp_path, kind):
    originals = sorted(write_corpus(tmp_path / "few", kind, shards=24).iterdir())
    many = tmp_path / "many"
    many.mkdir()
    for number in range(400):
        os.link(originals[number % 24], many / f"{number:03}{originals[0].suffix}")
    daemon = serve(many, "--threads", "2", **few_descriptors(128))
    assert read(daemon.url, kind, batch_size=64) == read(many, kind, batch_size=64)


@pytest.mark.unsanitized
def test_clients_wait_while_no_descriptor_is_left(serve, tmp_path):
    flags = "--threads", "2", "--max-connections", "1000"
    daemon = serve(write_corpus(tmp_path, "small"), *flags, **few_descriptors(64))
    with contextlib.ExitStack() as crowd:
        for _ in range(80):
            crowd.enter_context(socket.create_connection(("127.0.0.1", daemon.port)))
        wait_until(lambda: "new clients have to wait" in daemon.stderr)
    wait_until(lambda: descriptor_count(daemon.pid) < 32)
    assert read(daemon.url, "small") == read(tmp_path, "small")


def flood(client):
    """Sends requests, and reads nothing, until the daemon takes no more."""
    client.open()
    client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 16)
    client.socket.settimeout(0.2)
    asking = request([(0, 15)] * 1000, [b"image"], flags=0)
    with pytest.raises(TimeoutError):
        for _ in range(20_000):
            client.send(asking)


@pytest.mark.unsanitized
def test_clients_that_stop_reading_cost_bounded_memory_and_block_no_one(serve, tmp_path):
    daemon = serve(write_corpus(tmp_path, "tar"), "--threads", "1")
    expected = read(tmp_path, "tar")
    assert read(daemon.url, "tar") == expected
    memory, descriptors = resident_bytes(daemon.pid), descriptor_count(daemon.pid)
    with contextlib.ExitStack() as stalled:
        for _ in range(8):
            flood(stalled.enter_context(Client(daemon.port)))
        assert read(daemon.url, "tar") == expected
        assert resident_bytes(daemon.pid) - memory < (48 + 16 + 8 * 4) * MIB
    wait_until(lambda: descriptor_count(daemon.pid) <= descriptors)


def test_sigterm_with_clients_in_every_state(serve, tmp_path):
    daemon = serve(write_corpus(tmp_path, "tar"))
    with contextlib.ExitStack() as clients:
        greeted, idle, refused, stalled = (
            clients.enter_context(Client(daemon.port)) for _ in range(4)
        )
        idle.open()
        with pytest.raises(Refused):
            refused.open(b"absent")
        flood(stalled)
        next(iter(clients.enter_context(loader_of(daemon.url, "tar"))))
        daemon.stop()
        with pytest.raises(EOFError):
            greeted.take(1)
        with pytest.raises(Refused, match="is stopping"):
            idle.reply()


WRONG_REQUESTS = [
    (request([(3, 0)]), "no record 0 in shard 3"),
    (request([(0, 0), (2, 16)]), "no record 16 in shard 2"),
    (request([(2**32 - 1, 2**32 - 1)]), "no record"),
    (request([]), "malformed"),
    (request([(0, 0)] * 4097), "over 4096"),
    (request([(0, 0)], flags=4), "malformed"),
    (request([(0, 0)], [b"a"] * 257), "fields"),
    (framed(READ, struct.pack("<III", 0, 2, 0) + bytes(8)), "malformed"),
    (framed(READ, b""), "malformed"),
    (framed(OPEN, {"protocol": 1, "dataset": b"default"}), "out of turn"),
    (framed(DATA, b"x"), "out of turn"),
    (framed(99, b"x"), "out of turn"),
]
WRONG_OPENINGS = [
    (framed(OPEN, b""), "malformed"),
    (framed(OPEN, b"\xdf\xff\xff\xff\xff"), "malformed"),
    (framed(OPEN, {"protocol": 1}), "malformed"),
    (framed(OPEN, {"protocol": 1, "dataset": b"a" * 256}), "malformed"),
    (framed(OPEN, {"protocol": 1, "dataset": b"default\0"}), "malformed"),
    (framed(OPEN, {"protocol": 1, "dataset": b"\x1b[2J\n"}), "no dataset"),
    (framed(HELLO, b"x"), "out of turn"),
    (framed(OPEN, bytes(5000)), "opening is too large"),
]
GARBAGE = [b"GET / HTTP/1.1\r\n\r\n", b"EMLI" + bytes(40)]


def test_wrong_messages_are_refused_while_others_carry_on(serve, tmp_path):
    daemon = serve(write_corpus(tmp_path, "small"), "--threads", "1")
    with loader_of(daemon.url, "small", batch_size=1, prefetch_bytes=1) as loader:
        batches, got = iter(loader), []
        for sent, message in WRONG_REQUESTS + WRONG_OPENINGS:
            with Client(daemon.port) as client, pytest.raises(Refused, match=message):
                if (sent, message) in WRONG_REQUESTS:
                    client.open()
                client.send(sent)
                client.reply()
            got.append(digest(next(batches)))
        for sent in GARBAGE:
            with Client(daemon.port) as client, pytest.raises((EOFError, ConnectionError)):
                client.send(sent)
                client.take(1)
        assert [*got, *map(digest, batches)] == read(tmp_path, "small", batch_size=1)
        assert loader.stats()["reconnects"] == 0
    assert "\x1b" not in daemon.stderr


def test_a_client_that_comes_during_indexing_waits_for_all_of_it(serve, tmp_path):
    daemon = serve(write_tfrecord(tmp_path / "first/0.tfrecord", [b"x"]))
    daemon.stop()
    shard = write_file(tmp_path / "slow/0.tfrecord", frame(b"x") * 100_000)
    for number in range(1, 30):
        os.link(shard, shard.with_stem(str(number)))
    with ThreadPoolExecutor(1) as pool:
        started = pool.submit(daemon.start, shard.parent)
        with emlio.open(daemon.url) as dataset:
            assert len(dataset) == 3_000_000
            assert dataset.read(2_999_999, emlio.Record()).tobytes() == b"x"
        started.result()


def test_new_files_reach_new_clients_only(serve, tmp_path):
    daemon = serve(write_corpus(tmp_path, "small"))
    before = read(tmp_path, "small", count=2)
    with loader_of(daemon.url, "small", prefetch_bytes=1) as old:
        write_tfrecord(tmp_path / "0.tfrecord", [{"image": b"new", "label": 0}])
        assert read(daemon.url, "small") == read(tmp_path, "small")
        assert epochs(old, 2) == before


def test_an_unknown_dataset_lists_those_served(serve, tmp_path):
    data = write_corpus(tmp_path, "small")
    with pytest.raises(emlio.SourceError, match=r"no dataset 'test'.*train, val"):
        emlio.open(serve(f"train={data}", f"val={data}").url + "/test")


@pytest.mark.parametrize(
    ("talk", "timeout", "message"),
    [
        (lambda c: c.sendall(b"SSH-2.0-OpenSSH_9.2\r\n"), 60, "does not speak EMLIO's protocol"),
        (lambda c: c.recv(1), 1, "no EMLIO daemon"),
        (lambda c: None, 0.5, "closed"),
    ],
    ids=["speaks-first", "listens-first", "hangs-up"],
)
def test_a_peer_that_is_no_daemon(talk, timeout, message):
    with Peer(talk) as peer, pytest.raises(emlio.SourceError, match=f"{peer.address}.*{message}"):
        emlio.open(peer.url, timeout=timeout)


def test_prefetch_fills_its_budget_and_crosses_the_epoch_boundary(serve, tmp_path):
    size, batch, budget = 100_000, 400_000, 2 * MIB
    daemon = serve(write_bulk(tmp_path, 60, size))
    with loader_of(daemon.url, prefetch_bytes=budget) as loader:

        def ahead():
            stats = loader.stats()
            return stats["bytes_received"] - stats["samples"] * size

        for _ in loader:
            wait_until(lambda: ahead() > budget - batch)
            assert ahead() <= budget + batch
        received = loader.stats()["bytes_received"]
        assert received > 60 * size + budget - batch
        daemon.pause()
        batches = iter(loader)
        assert [digest(next(batches)) for _ in range(4)] == read(tmp_path, count=2)[15:19]


@pytest.mark.sanitized
def test_a_look_up_that_hangs_ends_with_the_timeout(tmp_path):
    """/etc/hosts is a pipe that nobody writes to, in namespaces that have no network."""
    if os.system("unshare -mn true 2>/dev/null"):
        pytest.skip("needs the privilege to make namespaces")
    os.mkfifo(hosts := tmp_path / "hosts")
    script = 'mount --bind "$1" /etc/hosts && exec "$2" info emlio://storage1 --timeout 400ms'
    said = run(
        "unshare", "-mn", "sh", "-c", script, "sh", hosts, EMLIO, status=1, timeout=20
    ).stderr
    assert "cannot resolve storage1: the look-up takes too long" in said
