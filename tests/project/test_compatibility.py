"""What earlier releases sent and stored still means the same (docs/internals/stored-formats.md)."""

import base64
import collections
import hmac
import itertools
import json
import pickle
import socket

import numpy as np
import pytest

import emlio
from tests.support.network import Peer
from tests.support.protocol import ANSWER, DATA, ERROR, OPEN, OPENED, READ, Client, framed
from tests.support.pushing import address_of
from tests.support.wire_recordings import (
    CALL_SCENARIOS,
    DATASETS,
    FIXTURES,
    READINGS,
    SAMPLE_SCENARIOS,
    TOKEN,
    conversations_of,
    frames_of,
    loader_of,
    source_of,
    stage,
)
from tests.support.writers import picture, write_numbered, write_tfrecord

SCENARIOS = SAMPLE_SCENARIOS | CALL_SCENARIOS
DAMAGED = 1
HANDSHAKE = 92  # bytes of ZeroMQ's greeting and READY, each way


def fixture(name):
    return json.loads((FIXTURES / name).read_text())


WIRE, STATES, ORDERS = map(fixture, ("wire-v1.json", "states-v1.json", "orders-v1.json"))


def proof(hello, dataset):
    return hmac.digest(TOKEN.encode(), b"emlio open\0" + hello["nonce"] + dataset, "sha256")


def crop_request(options):
    """For one view of the field `image`."""
    request = b"\5image\0" + bytes([len(options)]) + options
    return bytes([len(request)]) + request


# The recorded client sent all of a field's options, although a flip needs no other pixels.
RECORDED_CROPS = crop_request(b"size=16\0crop=random\0flip=true\0")
GEOMETRY_ALONE = crop_request(b"size=16\0crop=random\0")


def gist(frame, hello):
    """All that the recorded daemon's answer depended on."""
    if frame.kind != OPEN:
        return frame.kind, frame.body[4 * (frame.kind == READ) :]
    message = frame.message
    admitted = message.get("proof") == proof(hello, message["dataset"])
    return OPEN, admitted, *map(message.get, ("protocol", "dataset", "edition", "calls"))


def recorded_daemon(recording):
    """Gives the recorded answers in their order, and the last one again if need be."""
    conversations = list(conversations_of(recording))
    answers = collections.defaultdict(list)
    for hello, turns in conversations:
        for asked, answer in turns:
            asked = asked._replace(body=asked.body.replace(RECORDED_CROPS, GEOMETRY_ALONE))
            answers[gist(asked, hello.message)].append(answer)
    hello = conversations[0].hello

    def talk(connection):
        connection.sendall(hello.raw)
        with connection.makefile("rb") as stream:
            for asked in frames_of(stream):
                known = answers[gist(asked, hello.message)]
                if not known:  # such as a further stream, which the recording ended too soon for
                    return
                answer = known.pop(0) if len(known) > 1 else known[0]
                if answer.kind == DATA:
                    renumbered = framed(DATA, asked.body[:4] + answer.body[4:])
                    answer = answer._replace(raw=renumbered + answer.payloads)
                connection.sendall(answer.raw)

    return Peer(talk)


@pytest.mark.parametrize("name", WIRE)
def test_this_client_understands_the_recorded_daemon(name, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("EMLIO_TOKEN", TOKEN)
    with recorded_daemon(WIRE[name]) as daemon:
        SCENARIOS[name](daemon.url, tmp_path_factory.mktemp("scenario"))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"flip": True, "mode": "L"},
        {"mean": 0.5, "std": 0.2, "dtype": "float16", "layout": "HWC"},
    ],
)
def test_only_geometry_travels_so_the_recorded_daemon_crops_for_any_output(options, monkeypatch):
    monkeypatch.setenv("EMLIO_TOKEN", TOKEN)
    fields = emlio.Image(size=16, crop="random", **options), emlio.Label()
    with (
        recorded_daemon(WIRE["crops"]) as daemon,
        emlio.Loader(
            f"{daemon.url}/crops", 2, fields, seed=7, prefetch_bytes=0, timeout=5
        ) as remote,
        emlio.Loader(DATASETS / "crops", 2, fields, seed=7, crops=False) as whole,
    ):
        np.testing.assert_equal(list(remote), list(whole))
        assert remote.stats()["bytes_saved"] > 0


def assert_covers(now, then, varying):
    """Keys may have been added. Those in `varying` need only keep their type."""
    for key, value in then.items():
        assert type(now[key]) is type(value), key
        if isinstance(value, dict):
            assert_covers(now[key], value, value if key in varying else varying)
        elif key not in varying:
            assert now[key] == value, key


def assert_same_answer(now, then):
    assert now.kind == then.kind
    if then.kind == OPENED and then.message.get("shards"):
        columns = len(then.message["shards"][0])
        shards = [shard[:columns] for shard in now.message["shards"]]
        assert_covers(now.message | {"shards": shards}, then.message, ["stamp", "warnings"])
    elif then.kind in (OPENED, ERROR):
        assert_covers(now.message, then.message, ["message"])
    elif then.kind == DATA and any(flags & DAMAGED for *_, flags in then.rows):
        assert [row[3] for row in now.rows] == [row[3] for row in then.rows]
    elif then.kind == DATA:
        assert (now.body[:8], now.rows, now.payloads) == (then.body[:8], then.rows, then.payloads)
    elif then.kind == ANSWER and then.body.startswith(b'\0{"'):
        varying = ["synced", "time", "capacity", "work", "bytes_from"]
        assert_covers(json.loads(now.body[1:]), json.loads(then.body[1:]), varying)
    else:
        assert now.body == then.body


def replay(conversation, port):
    with Client(port) as client, client.socket.makefile("rb") as stream:
        then = conversation.hello.message
        assert client.hello["oldest"] <= then["newest"] <= client.hello["newest"]
        assert_covers(client.hello, then, ["nonce", "clock", "newest"])
        answers = frames_of(stream)
        for asked, answer in conversation.turns:
            body = asked.body
            if asked.kind == OPEN:  # a proof is good for one connection
                dataset = asked.message["dataset"]
                body = body.replace(proof(then, dataset), proof(client.hello, dataset))
            client.send(framed(asked.kind, body))
            assert_same_answer(next(answers), answer)


@pytest.mark.daemon
def test_this_daemon_answers_the_recorded_client_as_the_recorded_one_did(tmp_path):
    with stage(tmp_path) as daemons:
        for name, recording in WIRE.items():
            conversations = list(conversations_of(recording))
            assert conversations, name
            for conversation in conversations:
                replay(conversation, daemons[name].port)


def test_a_receiver_understands_the_recorded_sender(push):
    fields = (emlio.Index(), *READINGS["tar"][1])
    receiver = push.receiver(fields)
    with socket.create_connection(("127.0.0.1", address_of(receiver).port)) as sender:
        sent = base64.b64decode(fixture("push-v1.json")["sender"])
        sender.sendall(sent[:HANDSHAKE])
        sender.recv(HANDSHAKE, socket.MSG_WAITALL)
        sender.sendall(sent[HANDSHAKE:])
        got = [list(receiver) for _ in range(receiver.epochs)]
    with loader_of(DATASETS / "tar", "tar") as loader:
        np.testing.assert_equal(got, [list(loader), list(loader)])


# How the loader of each stored state was made, from a dataset of 60 samples.
JOBS = {
    "plain": lambda data: (data, {}),
    "block": lambda data: (data, {"shuffle": "block"}),
    "stored order": lambda data: (data, {"shuffle": False, "drop_last": True}),
    "largest seed": lambda data: (data, {"seed": 2**64 - 1}),
    "weighted": lambda data: (data, {"weights": np.arange(60) % 4, "samples_per_epoch": 45}),
    "subset": lambda data: (data.subset(range(59, 10, -1)), {}),
    "mixed": lambda data: (emlio.Mix([(data.subset(range(9)), 1), (data, 2.5)]), {}),
    "locality": lambda data: (data, {"partition": "locality", "cache": emlio.Cache("1M")}),
}


def rank_of(job, data, rank):
    source, options = JOBS[job](data)
    options = {"seed": 3, "rank": rank, "world_size": 2} | options
    return emlio.Loader(source, 4, (emlio.Index(), emlio.Valid()), **options)


def following(loader, count):
    """The next batches, into the next epoch."""
    batches = itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), count)
    return [[np.asarray(column).tolist() for column in batch] for batch in batches]


@pytest.mark.parametrize("job", STATES["jobs"])
def test_a_stored_state_is_followed_by_the_same_batches(job, tmp_path):
    stored = STATES["jobs"][job]
    with emlio.open(write_numbered(tmp_path, 25, 35)) as data:
        for rank, batches in enumerate(stored["batches"]):
            with rank_of(job, data, rank) as loader:
                loader.load_state_dict(stored["state"])
                assert following(loader, len(batches)) == batches


@pytest.mark.parametrize("name", STATES["datasets"])
def test_a_stored_state_still_knows_its_dataset_in_every_format(name):
    stored = STATES["datasets"][name]
    with loader_of(source_of(name), name) as loader:
        loader.load_state_dict(stored["state"])
        assert [batch[0].tolist() for batch in loader] == stored["batches"]


def test_a_later_state_is_refused_whatever_else_it_holds(tmp_path):
    loader = emlio.Loader(write_numbered(tmp_path, 5), 1, emlio.Index())
    with loader, pytest.raises(ValueError, match="has version 4 and needs a newer EMLIO"):
        loader.load_state_dict({"version": 4, "cursor": [1, 2]})


def drawn(folder, shuffle, seed, epoch):
    """The start of an epoch in which each seventh sample has to be replaced."""
    image = picture(0)
    records = ({"image": image, "label": i if i % 7 else "bad"} for i in range(300))
    first, second = (emlio.Image(size=4, crop="random", flip=True) for _ in range(2))
    fields = emlio.Index(), emlio.Seed(), emlio.Crop(first), emlio.Crop(second), emlio.Label()
    source = folder / "a.tfrecord"
    if not source.exists():
        write_tfrecord(source, records)
    options = {"shuffle": shuffle, "seed": seed, "on_error": "replace", "prefetch_bytes": 0}
    with emlio.Loader(source, 24, (*fields, first, second), **options) as loader:
        loader.set_epoch(epoch)
        index, seeds, *crops = next(iter(loader))[:4]
    return [index.tolist(), seeds.tolist(), *(crop.astype(int).tolist() for crop in crops)]


def test_the_stored_orders_crops_and_substitutes_are_drawn_again(tmp_path):
    for stored in ORDERS:
        assert drawn(tmp_path, *stored["shuffle, seed, epoch"]) == stored["index, seed, crops"]


def test_shards_of_a_later_version_are_refused(tmp_path):
    write_tfrecord(write_numbered(tmp_path, 3) / "1.tfrecord", [{"emlio/version/2": []}])
    with pytest.raises(emlio.DataError, match="packed in version 2 need a newer EMLIO"):
        emlio.open(tmp_path)


@pytest.mark.parametrize(("made", "stored"), fixture("pickles-v1.json").items())
def test_pickles_of_public_objects_open(made, stored):
    """Checkpoints hold these among their hyperparameters, and name each class by its module."""
    loaded, fresh = pickle.loads(base64.b64decode(stored)), eval(made, vars(emlio))
    assert type(loaded) is type(fresh)
    assert repr(loaded) == repr(fresh)
    # An attribute that is newer than the pickle takes its class's default.
    assert {name: getattr(loaded, name) for name in vars(loaded) | vars(fresh)} == vars(fresh)
