"""What one client may cost a daemon, and what it can reach."""

import contextlib
import json
import resource
import select
import socket
import struct
import time

import pytest

import emlio
from tests.support.certificates import certificates, secure
from tests.support.corpus import read, write_bulk, write_corpus
from tests.support.faulty_http import faulty_server
from tests.support.processes import ROOT, resident_bytes, run, run_emlio, wait_until
from tests.support.protocol import (
    CALL,
    FETCH,
    READ,
    Client,
    Refused,
    call,
    framed,
    listing,
    request,
)
from tests.support.writers import crc32c, frame, picture, varint, write_file, write_tar

MIB = 1 << 20


@pytest.fixture
def data(tmp_path):
    return write_corpus(tmp_path / "data", "small")


def capped():
    """A gibibyte of written memory, stacks included, and ten seconds of CPU."""
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


def header_of(kind, size):
    head = b"EMLI" + struct.pack("<III", kind, size, 0)
    return head + struct.pack("<I", crc32c(head))


@pytest.mark.unsanitized
def test_a_request_past_the_limit_is_refused_by_its_header(serve, data):
    daemon = serve(data, preexec_fn=capped)
    for kind, calls, size in [(READ, 0, 128 * 1024 + 1), (READ, 0, 2**32 - 1), (CALL, 1, 2**31)]:
        with Client(daemon.port) as client, pytest.raises(Refused, match=r"--max-request.*131072"):
            client.open(calls=calls)
            client.send(header_of(kind, size))
            client.reply()


def test_the_limit_on_requests_moves_both_ways(serve, data):
    items = [(0, 0)] * 600
    with Client(serve(data, "--max-request", "4K").port) as client:
        client.open()
        assert len(client.read(items[:500])) == 500
        with pytest.raises(Refused, match="--max-request"):
            client.read(items)
    with Client(serve(data, "--max-request", "1M").port) as client:
        client.open()
        name = varint(200_000) + b"x" * 200_000
        client.send(framed(READ, struct.pack("<IIIII", 0, 1, 0, 0, 0) + name))
        assert len(client.reply()[1]) == 1
    assert "4K to 64M" in run_emlio("serve", data, "--max-request", "1", status=2).stderr


def crowd(stack, daemon, source, **options):
    """Connects until it is refused. Returns the clients, and the refusal."""
    clients = []
    with pytest.raises(Refused) as refusal:
        for _ in range(100):
            clients.append(stack.enter_context(Client(daemon.port, source=source, **options)))
    return clients, refusal.value.args[1]


def test_one_address_cannot_take_every_connection(serve, data):
    daemon = serve(data, "--max-connections", "64")
    with contextlib.ExitStack() as stack:
        greedy, message = crowd(stack, daemon, "127.0.0.2")
        assert len(greedy) == 48 and "kept for others" in message
        other = stack.enter_context(Client(daemon.port))
        other.open()
        assert len(other.read([(0, 0)])) == 1

        while "has all the 64" not in message:
            message = crowd(stack, daemon, f"127.0.0.{len(greedy)}")[1]
            greedy.append(None)
        with pytest.raises(emlio.SourceError, match="--max-connections"):
            emlio.open(daemon.url, timeout=3)
    assert read(daemon.url, "small") == read(data, "small")


def test_a_client_with_tls_learns_of_the_limit_too(serve, data, tmp_path):
    issued = certificates(tmp_path / "keys")
    daemon = serve(data, "--max-connections", "1", *issued.flags)
    with Client(daemon.port, issued.context):
        with pytest.raises(emlio.SourceError, match="--max-connections"):
            emlio.open(secure(daemon.url), ca_file=issued.ca, timeout=3)
        said = run_emlio("top", secure(daemon.url), "--ca-file", issued.ca, status=1).stderr
        assert "--max-connections" in said


@pytest.mark.unsanitized
def test_connections_leave_descriptors_for_the_data(serve, data):
    few = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))}
    daemon = serve(data, "--threads", "1", **few)
    with contextlib.ExitStack() as stack:
        clients, message = crowd(stack, daemon, "127.0.0.2")
        assert "of the 40 connections" in message
        clients[0].open()
        assert len(clients[0].read([(shard, 0) for shard in range(3)])) == 3


def test_a_flood_of_refusals_is_counted_but_not_all_logged(serve, data):
    daemon = serve(data, "--max-connections", "1")
    with Client(daemon.port):
        for _ in range(300):
            with pytest.raises(Refused):
                Client(daemon.port)
    assert "only counted" in daemon.stderr
    assert daemon.stderr.count("\n") < 150


def test_the_time_to_authenticate_is_not_extended_by_dribbling(serve, data, tmp_path):
    daemon = serve(data, "--auth-timeout", "1s")
    with Client(daemon.port) as good:
        good.open()
        with Client(daemon.port) as silent, Client(daemon.port) as slow:
            slow.send(header_of(2, 4000))
            with contextlib.suppress(ConnectionError):
                while not select.select([slow.socket], [], [], 0.1)[0]:
                    slow.send(b"x")
            with pytest.raises(Refused, match="--auth-timeout of 1 s"):
                silent.reply()
        assert daemon.stderr.count("--auth-timeout") == 2
        assert len(good.read([(0, 0)])) == 1

    daemon = serve(data, "--auth-timeout", "300ms", *certificates(tmp_path / "keys").flags)
    with socket.create_connection(("127.0.0.1", daemon.port), 60) as half:
        half.sendall(b"\x16\x03\x01")
        assert half.recv(1) == b""
    assert "--auth-timeout" in daemon.stderr


def test_a_refused_client_keeps_its_place_no_longer_than_a_silent_one(serve, data, tmp_path):
    tokens = write_file(tmp_path / "tokens", b"t" * 32)
    flags = "--token-file", tokens, "--max-connections", "1", "--auth-timeout", "1s"
    daemon = serve(data, *flags)
    with Client(daemon.port) as intruder:
        with pytest.raises(Refused):
            intruder.open(token=b"guess")
        emlio.open(daemon.url, token="t" * 32, timeout=15).close()


@pytest.fixture
def heavy(tmp_path):
    """Samples that the daemon has to hold in memory."""
    members = [(f"{i}.{kind}", bytes([i]) * size) for i in range(8) for kind, size in FIELDS]
    return write_tar(tmp_path / "heavy/0.tar", members)


FIELDS = ("jpg", 100_000), ("cls", 0)


def stall(stack, daemon):
    client = stack.enter_context(Client(daemon.port, receive_buffer=4096))
    client.open()
    client.send(request([(0, i % 8) for i in range(64)], [b"image"], flags=0) * 4)
    return client


def test_a_client_that_reads_nothing_is_dropped_and_an_idle_one_is_not(serve, heavy):
    daemon = serve(heavy, "--stall-timeout", "300ms")
    with contextlib.ExitStack() as stack:
        idle = stack.enter_context(Client(daemon.port))
        idle.open()
        stall(stack, daemon)
        wait_until(lambda: "having read nothing for 0.3 s (--stall-timeout)" in daemon.stderr)
        assert len(idle.read([(0, 0)], [b"cls"], flags=0)) == 1
    assert daemon.stderr.count("dropped") == 1


@pytest.mark.slow
@pytest.mark.unsanitized
def test_hundreds_of_stalled_clients_fit_in_memory_and_starve_no_one(serve, heavy):
    daemon = serve(heavy, "--threads", "1", preexec_fn=capped)
    with contextlib.ExitStack() as stack:
        for _ in range(200):
            stall(stack, daemon)
        with emlio.Loader(daemon.url, 4, emlio.Bytes(), shuffle=False) as loader:
            assert [image[-1] for batch in loader for image in batch] == list(range(8))
        assert resident_bytes(daemon.pid) < 450 * MIB


@pytest.mark.parametrize("how", [[], ["verify"]])
def test_a_hundred_clients_at_once_all_finish(serve, tmp_path, how):
    daemon = serve(write_bulk(tmp_path, 8, 600_000))
    crowd = ROOT / "build/release/emlio-crowd"
    result = json.loads(run(crowd, daemon.url, 100, 0, 0.2, *how).stdout.splitlines()[-1])
    assert result["finished"] == 100
    assert result["bytes"] == result["samples"] * 600_000
    assert "warning" not in daemon.stderr


def test_a_store_that_hangs_starves_nobody_who_reads_another(serve, data):
    with faulty_server(data) as store, contextlib.ExitStack() as stack:
        shard = min(data.iterdir()).name
        daemon = serve(f"far={store.url}/{shard}", f"near={data}")
        clients = [stack.enter_context(Client(daemon.port)) for _ in range(3)]
        for client in clients:
            client.open(b"far")
        store.always = "stall"
        for client in clients:
            client.send(request([(0, 0)]) * 30)
        wait_until(lambda: getattr(store.requests[-1], "close_connection", False))
        assert read(f"{daemon.url}/near", "small", timeout=30) == read(data, "small")


def stamps_of(client):
    """Each file's, as a fetch names it."""
    files = listing(client).items()
    return {name: struct.pack("<Q", stamp) for name, (kind, *_, stamp) in files if kind == 0}


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.parametrize("addresses", [1, 3, 48])
def test_fetches_that_nobody_reads_fit_in_memory(serve, tmp_path, addresses):
    daemon = serve(write_bulk(tmp_path, 2, MIB), preexec_fn=capped)
    with contextlib.ExitStack() as stack:
        sources = [f"127.0.0.{1 + i % addresses}" for i in range(48)] + [
            "127.0.0.99" if addresses > 1 else "127.0.0.1"
        ]
        *greedy, good = (stack.enter_context(Client(daemon.port, source=s)) for s in sources)
        for client in (*greedy, good):
            client.open(calls=1)
        ((name, stamp),) = stamps_of(good).items()
        wish = varint(len(name)) + name + stamp + varint(0) + varint(MIB)
        for client in greedy:
            client.send(framed(CALL, varint(FETCH) + wish * 16))
        if addresses < 48:
            assert call(good, FETCH, wish)[1][1:] == (tmp_path / "0.tfrecord").read_bytes()[:MIB]
            assert daemon.stderr.count("dropped") <= 16  # it did not wait for all that came first
        wait_until(lambda: "memory for replies is short" in daemon.stderr)
        assert resident_bytes(daemon.pid) < 250 * MIB
        for client in greedy:
            client.__exit__()
        assert call(good, FETCH, wish)[0] == 0


@pytest.mark.slow
@pytest.mark.racing
def test_a_peer_that_is_busy_with_the_origin_has_the_whole_stall_timeout(serve, tmp_path):
    daemon = serve(write_bulk(tmp_path, 2, MIB), "--cache-ram", "8M")
    with contextlib.ExitStack() as stack:
        lines = [stack.enter_context(Client(daemon.port)) for _ in range(4)]
        for line in lines:
            line.open(calls=1)
        ((name, stamp),) = stamps_of(lines[0]).items()
        wish = varint(len(name)) + name + stamp + varint(0) + varint(MIB)
        for line in lines:
            line.send(framed(CALL, varint(3) + wish * 16))
        time.sleep(4)
    assert "dropped" not in daemon.stderr


@pytest.mark.parametrize("flags", [(), ("--cache-ram", "8M")], ids=["plain", "caching"])
def test_no_name_reaches_a_file_outside_the_sources(serve, tmp_path, flags):
    content = frame(b"a record")
    for name in ("served/a-1.rec", "served/a-2.rec", "served/b.rec", "other/c.rec"):
        write_file(tmp_path / name, content)
    sources = f"some={tmp_path}/served/a-*.rec", f"all={tmp_path}/served", f"other={tmp_path}/other"
    daemon = serve(*sources, *flags)

    def fetch(client, name, stamp):
        status, answer = call(
            client, FETCH, varint(len(name)) + name + stamp + varint(0) + varint(9)
        )
        return answer if status == 0 else b"refused"

    stamps = {}
    for dataset in (b"all", b"other"):
        with Client(daemon.port) as client:
            client.open(dataset, calls=1)
            stamps |= (listed := stamps_of(client))
            for name in listed:
                assert fetch(client, name, stamps[name]) == b"\1" + content[:9]
    with Client(daemon.port) as client:
        client.open(b"some", calls=1)
        assert sorted(stamps_of(client)) == [b"a-1.rec", b"a-2.rec"]
        outside = b"b.rec", b"./b.rec", b"a-1.rec/../b.rec", b"../other/c.rec", b"..//other/c.rec"
        for name in (*outside, bytes(tmp_path / "other/c.rec"), b"b.rec\0a-1.rec", b"", b".."):
            for stamp in stamps.values():
                assert content[:9] not in fetch(client, name, stamp), name
    for name in (b"../other", bytes(tmp_path / "other"), b"all#format=tar"):
        with Client(daemon.port) as client, pytest.raises(Refused, match="no dataset"):
            client.open(name)


@pytest.mark.parametrize("name", ["../private.jpg", "{root}/private.jpg", "a/../../private.jpg"])
@pytest.mark.sanitized
def test_annotations_cannot_name_an_image_outside_their_folder(tmp_path, name):
    write_file(tmp_path / "private.jpg", picture(0))
    write_file(tmp_path / "images/a/public.jpg", picture(1))
    images = [{"id": 1, "file_name": name.format(root=tmp_path)}]
    notes = {"images": images, "annotations": [], "categories": []}
    path = write_file(tmp_path / "notes.json", json.dumps(notes).encode())
    source = f"{tmp_path}/images#annotations={path}"
    assert "private.jpg" in run_emlio("serve", source, "--listen", "127.0.0.1:0", status=1).stderr
