"""docs/internals/protocol.md, checked from both sides with code that follows only that page."""

import io
import socket
import struct

import pytest

import emlio
from tests.support.corpus import SAMPLES, content, read, write_bulk, write_corpus
from tests.support.network import Peer
from tests.support.processes import wait_until
from tests.support.protocol import (
    DATA,
    ERROR,
    HELLO,
    OPEN,
    OPENED,
    READ,
    VERIFY,
    WHOLE,
    Client,
    Refused,
    crc32c,
    framed,
    read_varint,
    request,
)
from tests.support.writers import example, write_file


def all_items(manifest):
    return [(s, record) for s, row in enumerate(manifest["shards"]) for record in range(row[2])]


def members(payload):
    """The key, and each member's bytes or None."""
    rest = io.BytesIO(payload)
    table = io.BytesIO(rest.read(read_varint(rest)))
    key, count = table.read(read_varint(table)), read_varint(table)
    rows = [
        (table.read(read_varint(table)), read_varint(table), read_varint(table))
        for _ in range(count)
    ]
    pairs = zip(rows, rest.read(count), strict=True)
    return key, {name: rest.read(size) if here else None for (name, _, size), here in pairs}


def test_whole_records_with_a_token(serve, tmp_path):
    tokens = write_file(tmp_path / "tokens", b"a-token\n")
    daemon = serve(f"train={write_corpus(tmp_path / 'data', 'large')}", "--token-file", tokens)
    with Client(daemon.port) as client:
        assert (client.hello["oldest"], client.hello["needs_token"]) == (1, 1)
        manifest = client.open(b"train", b"a-token", unknown_key=[b"is", {"ignored": 1}])
        assert manifest["datasets"] == [b"train"]
        assert manifest["shards"][1][:3] == [b"001.tfrecord", 0, 16]
        assert client.read(all_items(manifest)) == [content("large", i) for i in range(SAMPLES)]
    with emlio.open(tmp_path / "data") as local:
        assert sum(row[2] for row in manifest["shards"]) == len(local)


def test_an_example_is_cut_down_to_the_fields_asked_for(serve, tmp_path):
    with Client(serve(write_corpus(tmp_path, "small")).port) as client:
        assert client.open()["fields"] == [b"extra", b"image", b"label"]
        assert client.read([(1, 2)], [b"label"], flags=0) == [example({"label": 18})]
        assert client.read([(1, 2)], [b"absent"], flags=0) == client.read([(1, 2)])
        assert client.read([(1, 2)], flags=0) == [b""]


@pytest.mark.parametrize(
    ("kind", "format", "key", "name", "others"),
    [("tar", 1, b"018", b"jpg", {b"cls": None}), ("folder", 2, b"001/018.jpg", b"image", {})],
)
def test_members(serve, tmp_path, kind, format, key, name, others):
    with Client(serve(write_corpus(tmp_path, kind)).port) as client:
        assert client.open()["shards"][1][1] == format
        [payload] = client.read([(1, 2)], [b"image"], flags=0)
        assert members(payload) == (key, {name: content(kind, 18)} | others)


def test_a_known_edition_gets_a_brief_answer(serve, tmp_path):
    daemon = serve(write_corpus(tmp_path, "small"))
    with Client(daemon.port) as first, Client(daemon.port) as second, Client(daemon.port) as third:
        brief = {"edition": first.open()["edition"]}
        assert second.open(**brief) == brief | {"crops": 1}
        assert third.open(edition=1) == brief | {"crops": 1}


def test_replies_come_in_order_and_may_be_partial(serve, tmp_path):
    with Client(serve(write_bulk(tmp_path, 7)).port) as client:
        client.open()
        client.send(request([(0, 1)] * 100, id=9) + request([(0, 2)], id=4))
        (first, many), (second, one) = client.reply(), client.reply()
        assert (first, second, len(one)) == (9, 4, 1)
        assert 1 <= len(many) < 100
        assert one[0][0] == 2 * 100_016


def test_only_a_verdict_marks_a_record_damaged(serve, tmp_path):
    shard = write_bulk(tmp_path, 2) / "0.tfrecord"
    stored = bytearray(shard.read_bytes())
    stored[500] ^= 1
    shard.write_bytes(stored)
    with Client(serve(tmp_path).port) as client:
        client.open()
        client.send(request([(0, 0)]) + request([(0, 0)], flags=WHOLE | VERIFY))
        [(_, crc, damaged, payload)] = client.reply()[1]
        assert not damaged and crc != crc32c(payload)
        [(_, crc, damaged, payload)] = client.reply()[1]
        assert damaged and crc == crc32c(payload)
        assert payload.startswith(b"\0the record is damaged")


def test_a_daemon_refuses_an_unknown_version(serve, tmp_path):
    with Client(serve(write_corpus(tmp_path, "small")).port) as client:
        with pytest.raises(Refused, match="protocol version 1, not 2"):
            client.open(protocol=2)
        with pytest.raises(EOFError):
            client.take(1)


def test_an_error_survives_the_requests_sent_after_its_cause(serve, tmp_path):
    daemon = serve(write_bulk(tmp_path, 7))
    with Client(daemon.port) as client:
        client.open()
        # A reply that the client's socket cannot hold, so that the error has to queue behind it.
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        client.send(request([(0, 0)] * 3))
        client.receive(DATA)
        client.send(request([(0, 7)]) + request([(0, 0)]))
        wait_until(lambda: "no record 7" in daemon.stderr)
        client.take(300_000)
        with pytest.raises(Refused, match="no record 7"):
            client.reply()


def hello(version=1):
    message = {"oldest": version, "newest": version, "needs_token": 0, "nonce": bytes(32)}
    return framed(HELLO, message)


def test_a_client_refuses_an_unknown_version():
    with (
        Peer(lambda connection: connection.sendall(hello(7))) as peer,
        pytest.raises(emlio.SourceError, match="versions 7 to 7 and this client 1"),
    ):
        emlio.open(peer.url)


def imitation(answer):
    """A daemon of four records, which gives answer(id) to each READ. None hangs up sooner."""
    lists = {"datasets": [], "fields": [], "warnings": []}
    opened = {"edition": 1, "ignored": 0, "shards": [[b"a", 0, 4, 4, 1]]} | lists

    def talk(connection):
        connection.sendall(hello())
        with connection.makefile("rb") as stream:
            while head := stream.read(20):
                kind, size = struct.unpack_from("<II", head, 4)
                body = stream.read(size)
                if kind == READ:
                    connection.sendall(answer(int.from_bytes(body[:4], "little")))
                elif kind == OPEN and answer:
                    connection.sendall(framed(OPENED, opened))
                else:
                    # Held back, so that it arrives together with the end of the stream.
                    connection.sendall(framed(OPENED, opened), socket.MSG_MORE)
                    connection.shutdown(socket.SHUT_WR)

    return Peer(talk)


def data(id, count=1, size=1, crc=0):
    row = struct.pack("<QIII", 0, size, crc, 0)
    return framed(DATA, struct.pack("<III", id, count, 0) + row * count) + b"x" * count


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (None, "connection"),
        (lambda id: data(id + 1), "not asked for"),
        (lambda id: data(id, count=5), "not asked for"),
        (lambda id: data(id, count=0), "malformed"),
        (lambda id: data(id, size=2**32 - 1), "2 GiB"),
        (data, "damaged in transit"),
        (lambda id: hello(), "out of turn"),
        (lambda id: framed(ERROR, {"status": 4, "message": b"the disk is gone"}), "disk is gone"),
    ],
    ids=["hangs-up", "id", "too-many", "none", "too-large", "crc", "hello", "error"],
)
@pytest.mark.timeout(30)
def test_a_daemon_that_opens_but_never_delivers_is_given_up(answer, cause):
    with imitation(answer) as peer:
        with emlio.open(peer.url) as dataset, pytest.raises(emlio.SourceError) as caught:
            read(dataset, timeout=0.4 if answer else 1.5)
        assert peer.address in str(caught.value)
        assert cause in str(caught.value)
