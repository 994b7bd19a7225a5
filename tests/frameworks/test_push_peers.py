"""Push mode against pyzmq and msgpack at either end, and feeding PyTorch."""

import hmac
import random
import re
import subprocess
import sys
from types import SimpleNamespace

import msgpack
import numpy as np
import pytest
import zmq
import zmq.utils.z85

import emlio
from tests.support.corpus import SAMPLES, content, write_corpus
from tests.support.processes import HANG_TIMEOUT, ROOT
from tests.support.pushing import ANY_PORT
from tests.support.writers import (
    crc32c,
    example,
    picture,
    write_folder,
    write_numbered,
    write_tfrecord,
)

MANUAL = (ROOT / "docs/reference/push.md").read_text()
TOKEN = "5c1f0e7ab2d94c38a6e1f7d04b92c3aa"


def seal(message):
    covered = msgpack.packb({**message, "crc": bytes(4)})[:-4]
    return covered + crc32c(covered).to_bytes(4, "little")


@pytest.fixture
def open_socket():
    context = zmq.Context()
    context.setsockopt(zmq.RCVTIMEO, HANG_TIMEOUT * 1000)
    sockets = []
    yield lambda kind: sockets.append(context.socket(kind)) or sockets[-1]
    context.destroy(linger=0)


@pytest.fixture
def capture(push, open_socket):
    """capture(source, count, *flags) gives a sender's messages."""

    def messages(source, count, *flags, status=0):
        pull = open_socket(zmq.PULL)
        pull.bind(ANY_PORT)
        sender = push.sender(source, pull.last_endpoint.decode(), "--shuffle=false", *flags)
        raw = [pull.recv() for _ in range(count)]
        sender.finish(status)
        assert [seal(msgpack.unpackb(one)) for one in raw] == raw
        return list(map(msgpack.unpackb, raw))

    return messages


@pytest.fixture
def replay(push, open_socket):
    """replay(messages) gives a receiver to which pyzmq has sent them."""

    def receiver_of(messages, **options):
        fields = emlio.Index(), emlio.Bytes(), emlio.Label()
        receiver = push.receiver(fields, threads=1, **options)
        out = open_socket(zmq.PUSH)
        out.connect(receiver.endpoint)
        for message in messages:
            out.send(seal(message) if isinstance(message, dict) else message)
        return receiver

    return receiver_of


@pytest.mark.parametrize(("kind", "threads"), [("medium", 1), ("tar", 3), ("folder", 1)])
def test_the_manuals_ten_lines(push, tmp_path, kind, threads):
    (code,) = re.findall(r"## Reading with pyzmq.*?```python\n(.*?)```", MANUAL, re.S)
    assert len(code.splitlines()) == 10
    with emlio.Receiver(ANY_PORT, emlio.Index()) as placeholder:
        endpoint = placeholder.endpoint
    sender = push.sender(write_corpus(tmp_path, kind), endpoint, "--epochs=2", "--threads", threads)
    command = [sys.executable, "-c", code, endpoint]
    lines = subprocess.check_output(command, text=True, timeout=HANG_TIMEOUT).splitlines()
    sender.finish()
    assert sorted(tuple(map(int, line.split())) for line in lines) == [
        (epoch, i, i // 16 if kind == "folder" else i, len(content(kind, i)))
        for epoch in range(2)
        for i in range(SAMPLES)
    ]


@pytest.fixture
def with_token(monkeypatch):
    """The manual's sockets."""
    monkeypatch.setenv("EMLIO_TOKEN", TOKEN)
    (code,) = re.findall(r"### With a token.*?```python\n(.*?)```", MANUAL, re.S)
    names = {}
    exec(code, names)
    names["pull"].rcvtimeo = HANG_TIMEOUT * 1000
    yield SimpleNamespace(**names)
    names["zap"].stop()
    names["context"].destroy(linger=0)


@pytest.mark.parametrize("flags", [(), ("--plaintext",)])
def test_the_manuals_sockets_relay_between_holders_of_a_token(push, with_token, tmp_path, flags):
    with_token.pull.bind(ANY_PORT)
    endpoint = with_token.pull.last_endpoint.decode()
    sender = push.sender(write_numbered(tmp_path, 12), endpoint, "--shuffle=false", *flags)
    receiver = push.receiver(emlio.Index())
    with_token.push.connect(receiver.endpoint)
    for _ in range(3):
        with_token.push.send(with_token.pull.recv())
    sender.finish()
    assert [i for batch in receiver for i in batch] == list(range(12))


@pytest.mark.parametrize("token", ["", "another"])
def test_the_manuals_reader_gets_nothing_from_others(
    push, with_token, tmp_path, monkeypatch, token
):
    with_token.pull.bind(ANY_PORT)
    monkeypatch.setenv("EMLIO_TOKEN", token)
    endpoint = with_token.pull.last_endpoint.decode()
    assert "token" in push.sender(write_numbered(tmp_path, 4), endpoint, "--timeout=500ms").finish(
        1
    )
    assert not with_token.pull.poll(0)


def test_a_sender_with_a_token_feeds_its_users_plain_socket(capture, tmp_path, monkeypatch):
    monkeypatch.setenv("EMLIO_TOKEN", TOKEN)
    assert len(capture(write_numbered(tmp_path, 8), 2)) == 2


@pytest.mark.parametrize("credentials", ["password", "wrong password", "own keys"])
def test_credentials_must_come_from_the_token(push, open_socket, messages, credentials):
    def derived(purpose):
        return zmq.utils.z85.encode(hmac.digest(TOKEN.encode(), purpose, "sha256"))

    receiver = push.receiver(emlio.Index(), token=TOKEN, plaintext=True)
    out = open_socket(zmq.PUSH)
    if credentials == "own keys":
        out.curve_publickey, out.curve_secretkey = zmq.curve_keypair()
        out.curve_serverkey = zmq.curve_public(derived(b"emlio push key"))
    else:
        out.plain_username = b"emlio"
        out.plain_password = derived(b"emlio push password")[: 40 - (credentials != "password")]
    ends = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    with out.get_monitor_socket(ends) as news:
        out.connect(receiver.endpoint)
        event = int.from_bytes(news.recv_multipart()[0][:2], sys.byteorder)
        out.disable_monitor()
    assert (event == zmq.EVENT_HANDSHAKE_SUCCEEDED) == (credentials == "password")
    if credentials == "password":
        out.send(seal(messages[0]))
        assert len(receiver) == 3


def test_the_message_is_as_the_manual_says(capture, tmp_path):
    features = {
        "mask": b"m" * 100,
        "box": [0.5, 1.5],
        "image/encoded": picture(0),
        "image/class/label": -3,
        "name": b"short",
        "depth": b"d" * 200,
    }
    write_tfrecord(tmp_path / "0.tfrecord", [features] * 5)
    first, second = capture(tmp_path, 2, "--seed=9")
    assert [k for k in (*first, *first["samples"][0]) if f"`{k}`" not in MANUAL] == []
    assert "shards" not in second
    plan = {"emlio": 1, "rank": 0, "world_size": 1, "batch_size": 4, "seed": 9, "steps": 2}
    assert second.items() >= (plan | {"epoch": 0, "epochs": 1, "step": 1}).items()

    (sample,) = second["samples"]
    assert (sample["index"], sample["label"], sample["valid"]) == (4, -3, True)
    assert sample["image"] == features.pop("image/encoded") == picture(0)
    assert sample["fields"] == features | {"box": None}
    values = {None: sample["image"], **dict(enumerate(sample["fields"].values()))}
    stored = b"".join(values.get(part, part) for part in sample["parts"])
    assert stored in (tmp_path / "0.tfrecord").read_bytes()
    assert len(stored) == len(example(features | {"image/encoded": picture(0)}))
    assert sample["crc"] == crc32c(stored)
    assert len(msgpack.packb(sample)) < len(stored) + 200


def test_a_plain_reader_hears_of_damage(capture, tmp_path):
    shard = write_numbered(tmp_path, 8) / "000.tfrecord"
    shard.write_bytes(shard.read_bytes().replace(b"sample 6", b"simple 6"))
    _, last = capture(tmp_path, 2, status=1)
    assert "samples" not in last
    assert "sample 6" in last["error"]


@pytest.fixture
def messages(capture, tmp_path):
    """Two epochs of three steps."""
    return capture(write_numbered(tmp_path, 12), 6, "--epochs=2")


@pytest.mark.parametrize("order", ["1", "02", "013", "0124", "00", "0121"])
def test_a_gap_or_a_repeat_is_an_error(replay, messages, order):
    receiver = replay(messages[int(i)] for i in order)
    with pytest.raises(emlio.SourceError, match="lost or repeated"):
        list(receiver), list(receiver)


def test_keys_may_be_added(replay, messages):
    receiver = replay({"later": [1.5, None], **message} for message in messages)
    assert [i for batch in receiver for i in batch[0]] == list(range(12))


def test_foreign_and_malformed_messages_are_named(replay, messages):
    good = messages[0]
    sample = good["samples"][0]

    def with_sample(**changes):
        return good | {"samples": [sample | changes]}

    foreign = [b"", b"hello", msgpack.packb([b"x"]), b"\xdd\xff\xff\xff\xff", b"\x91" * 99 + b"\0"]
    cases = [
        *((message, "not from `emlio push`") for message in (*foreign, seal(good)[:-9])),
        (good | {"emlio": 2}, "version 2"),
        (seal(good).replace(b"sample 1", b"simple 1"), "fails its CRC"),
        (with_sample(parts=[b"other"]), "sample 0 was damaged"),
        (with_sample(index=12), "no sample 12"),
        (with_sample(parts=[7]), "'samples'"),
        (with_sample(image=bytes(999), parts=[None] * 999), "'samples'"),
        (good | {"samples": []}, "'samples'"),
        (good | {"samples": [sample] * 5}, "'samples'"),
        (good | {"shards": []}, "'shards'"),
        (good | {"step": 3}, "'step'"),
        (good | {"streams": 65}, "'streams'"),
        (good | {"seed": "0"}, "'seed'"),
    ]
    for message, named in cases:
        with replay([message]) as receiver, pytest.raises(emlio.DataError, match=named):
            next(iter(receiver))
    with pytest.raises(emlio.DataError, match="disagree"):
        list(replay([good, messages[1] | {"seed": 1}]))


def test_no_changed_value_crashes_a_receiver(replay, messages):
    draw = random.Random(0)
    values = [None, True, -1, 0, 1, 2, 2**32, 2**64 - 1, 0.5, "", b"", b"\xff" * 9, [], [[]], {}]

    def change(value):
        if not isinstance(value, dict | list) or not value or draw.random() < 0.1:
            return draw.choice(values)
        copy = value.copy()
        key = draw.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
        copy[key] = change(copy[key])
        return copy

    refused = 0
    for _ in range(150):
        key = draw.choice([draw.choice(list(messages[0])), "samples", "shards"])
        message = messages[0] | {key: change(messages[0][key])}
        with replay([message], timeout=0.5) as receiver:
            try:
                assert len(next(iter(receiver))[0]) == 4
            except (emlio.Error, ValueError):
                refused += 1
    assert 0 < refused < 150


def test_other_kinds_of_socket_are_ignored(replay, open_socket, messages):
    receiver = replay(messages)
    for kind in (zmq.PUB, zmq.DEALER, zmq.PULL):
        stranger = open_socket(kind)
        with stranger.get_monitor_socket(zmq.EVENT_DISCONNECTED) as news:
            stranger.connect(receiver.endpoint)
            news.recv_multipart()
            stranger.disable_monitor()
    assert len([*receiver, *receiver]) == 6


def test_a_huge_message_is_refused(push, open_socket):
    receiver = push.receiver(emlio.Index())
    out = open_socket(zmq.PUSH)
    out.connect(receiver.endpoint)
    out.send(np.zeros(2**30 + 1, np.uint8), copy=False)  # untouched pages
    with pytest.raises(emlio.DataError, match="over 1 GiB"):
        len(receiver)


def test_pytorch_trains_as_from_a_loader(push, tmp_path):
    import torch

    write_folder(tmp_path, {f"{i % 2}/{i}.jpg": picture(i % 2) for i in range(32)})
    fields = emlio.Image(size=16, crop="random", scale=(0.8, 1), mean=0.5, std=0.25), emlio.Label()

    def train(batches):
        torch.manual_seed(0)
        layers = torch.nn.Conv2d(3, 4, 3), torch.nn.Flatten(), torch.nn.Linear(4 * 14 * 14, 2)
        model = torch.nn.Sequential(*layers)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
        losses = []
        for _ in range(3):
            for batch in batches:
                images, labels = map(torch.from_numpy, batch)
                loss = torch.nn.functional.cross_entropy(model(images), labels)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                losses.append(loss.item())
        return losses

    receiver = push.receiver(fields)
    sender = push.sender(tmp_path, receiver, "--epochs=3", "--threads=2", batch_size=8)
    losses = train(receiver)
    sender.finish()
    assert losses[-1] < losses[0] / 4
    with emlio.Loader(tmp_path, 8, fields) as loader:
        assert losses == train(loader)
