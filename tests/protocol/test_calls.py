"""Calls on the wire, from a client that follows docs/internals/protocol.md."""

import json
import os
import random
import struct

import pytest

from tests.support.cluster import MIB
from tests.support.protocol import (
    ANSWER,
    CALL,
    FETCH,
    FETCH_HELD,
    FETCH_OWN,
    ORDER,
    READ,
    STATUS,
    Client,
    Refused,
    call,
    framed,
    listing,
)
from tests.support.writers import varint, write_folder

FILES = {"a/big": random.Random(0).randbytes(MIB + 500), "a/small": b"12345"}


@pytest.fixture(params=[[], ["--cache-ram", "8M"]], ids=["plain", "caching"])
def client(request, tmp_path, serve):
    write_folder(tmp_path, {"secret": b"secret"})
    daemon = serve(f"{write_folder(tmp_path / 'data', FILES)}#format=files", *request.param)
    with Client(daemon.port) as client:
        assert client.hello["calls"] == 1
        client.open(calls=1)
        yield client


def wish(name, stamp, offset, size):
    return varint(len(name)) + name + struct.pack("<Q", stamp) + varint(offset) + varint(size)


def test_files_are_listed_and_fetched(tmp_path, client):
    entries = listing(client)
    assert {name: entry[:2] for name, entry in entries.items()} == {
        b"": (1, 0),
        b"a": (1, 0),
        b"a/big": (0, MIB + 500),
        b"a/small": (0, 5),
    }
    assert entries[b"a/small"][2] == int(os.stat(tmp_path / "data/a/small").st_mtime)
    big, small = entries[b"a/big"][3], entries[b"a/small"][3]
    wishes = (
        wish(b"a/big", big, MIB + 10, 90) + wish(b"a/big", 7, 0, 9) + wish(b"a/small", small, 1, 3)
    )
    assert call(client, FETCH_HELD, wishes) == (0, bytes(3))
    for op in FETCH, FETCH_OWN:
        assert call(client, op, wishes) == (
            0,
            b"\1\2\1" + FILES["a/big"][MIB + 10 : MIB + 100] + b"234",
        )
    assert json.loads(call(client, STATUS)[1])["members"] == []


def test_only_what_is_listed_can_be_fetched(tmp_path, client):
    entries = listing(client)
    outside = b"../secret", bytes(tmp_path / "secret"), b"a/../../secret", b"a/./small", b"a", b""
    for name in outside:
        for entry in entries.values():
            assert call(client, FETCH, wish(name, entry[3], 0, 5)) == (0, b"\2")
    assert call(client, FETCH, wish(b"a/small", entries[b"a/small"][3], 0, 6)) == (0, b"\2")


def test_a_wrong_call_gets_a_failure_and_the_connection_goes_on(client):
    stamp = listing(client)[b"a/big"][3]
    good = wish(b"a/big", stamp, 0, 10)
    wrong = [good[:size] for size in range(1, len(good))] + [17 * good, wish(b"a\0", stamp, 0, 1)]
    wrong += [
        wish(b"a/big", stamp, *r) for r in [(0, 0), (1, MIB), (0, 1 << 32), ((1 << 64) - 1, 1)]
    ]
    for argument in wrong:
        assert call(client, FETCH, argument)[0] != 0
    for op in 0, 99, 1 << 40, ORDER:
        assert call(client, op, b"{")[0] != 0
    rng = random.Random(0)
    for _ in range(200):
        call(client, rng.randrange(1, 8), rng.randbytes(rng.randrange(40)))
    assert call(client, FETCH, good) == (0, b"\1" + FILES["a/big"][:10])


def test_calls_may_be_sent_ahead_and_samples_may_not_be_asked_for(client):
    client.send(framed(CALL, varint(STATUS)) * 20)
    assert all(client.receive(ANSWER)[0] == 0 for _ in range(20))
    client.send(framed(READ, bytes(20)))
    with pytest.raises(Refused, match="out of turn"):
        client.receive(ANSWER)
