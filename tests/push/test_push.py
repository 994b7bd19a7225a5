"""One sender and its receivers: the batches are a loader's, and every failure is told."""

import json
import random
import re
import signal
import socket
import subprocess
import threading
import time

import pytest

import emlio
from tests.support.corpus import (
    FIELDS,
    KINDS,
    RECORD_FIELDS,
    digest,
    epochs,
    read,
    spoil,
    write_bulk,
    write_corpus,
)
from tests.support.network import Fault, Peer, Proxy
from tests.support.processes import (
    descriptor_count,
    resident_bytes,
    run_emlio,
    run_python,
    thread_count,
    wait_until,
)
from tests.support.pushing import ANY_PORT, address_of, assert_same
from tests.support.writers import (
    picture,
    write_folder,
    write_numbered,
    write_pictures,
    write_tar,
    write_tfrecord,
)

INDEX = emlio.Index()
ENDLESS = "--epochs=1000000"


@pytest.fixture(scope="module")
def bulk(tmp_path_factory):
    """64 records of 100 KB."""
    return write_bulk(tmp_path_factory.mktemp("bulk"), 64)


@pytest.mark.parametrize("kind", KINDS)
def test_each_receiver_gets_its_ranks_batches(push, route, tmp_path, kind):
    write_corpus(tmp_path, kind)
    receivers = [push.receiver(RECORD_FIELDS if kind == "large" else FIELDS) for _ in range(5)]
    sender = push.sender(route(tmp_path), receivers, "--epochs=2", "--threads=2", "--json")
    for rank, receiver in enumerate(receivers):
        assert (len(receiver), receiver.epochs, receiver.batch_size) == (3, 2, 4)
        assert epochs(receiver, 2) == read(tmp_path, kind, 2, rank=rank, world_size=5)
    sender.finish()
    totals = json.loads(sender.output)
    assert (totals["batches"], totals["samples"], totals["bad_samples"]) == (30, 100, 0)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--threads=1", {}),
        ("--threads=3 --seed=-7", {"seed": -7}),
        ("--threads=64 --shuffle=block", {"shuffle": "block"}),
        ("--shuffle=false --drop-last", {"shuffle": False, "drop_last": True}),
    ],
)
def test_crops_and_all_other_fields_are_the_loaders(push, tmp_path, flags, options):
    write_pictures(tmp_path, classes=3, each=7)
    view = emlio.Image(size=16, crop="random", flip=True, mean=0.5, std=0.2)
    fields = {
        "view": view,
        "other": emlio.Image(size=16, crop="random"),
        "whole": emlio.Image(),
        "crop": emlio.Crop(view),
        "size": emlio.Size(view),
        "label": emlio.Label(classes=["class02", "class00", "class01"]),
        "rest": emlio.Key(),
        "seed": emlio.Seed(),
        "valid": emlio.Valid(),
    }
    receivers = [push.receiver(fields, threads=threads) for threads in (1, 3)]
    sender = push.sender(tmp_path, receivers, "--epochs=2", *flags.split())
    for rank, receiver in enumerate(receivers):
        with emlio.Loader(tmp_path, 4, fields, rank=rank, world_size=2, **options) as loader:
            assert_same([*receiver, *receiver], [*loader, *loader])
    sender.finish()
    assert "samples/s" in sender.output


def test_samples_with_many_large_fields_arrive_as_stored(push, tmp_path):
    some = random.Random(0).randbytes
    records = [
        {"a": some(500), "box": [0.5, 1.5], "image": some(n), "b": some(64), "c": [some(99)] * 2}
        for n in (0, 1, 63, 64, 5000)
    ]
    write_tfrecord(tmp_path / "records/0.tfrecord", [*records, b"", b"no example"])
    members = {f"{i}\udcff.{ext}": some(40 * i) for i in range(5) for ext in ("a", "png", "\udcfe")}
    write_tar(tmp_path / "tar/0.tar", members)
    by_name = [emlio.Key(), *map(emlio.Bytes, ("a", "image", "\udcfe"))]
    for name, fields in (("records", [emlio.Record()]), ("tar", by_name)):
        receiver = push.receiver(fields)
        push.sender(tmp_path / name, receiver)
        with emlio.Loader(tmp_path / name, 4, fields) as loader:
            assert_same(receiver, loader)


def test_listed_sources_keep_their_order(push, tmp_path):
    sources = [write_corpus(tmp_path / kind, kind) for kind in ("tar", "small", "folder")]
    receiver = push.receiver(FIELDS)
    push.sender(sources, receiver)
    assert epochs(receiver) == read(sources, "small")


def test_a_broken_off_pass_uses_up_its_epoch(push, bulk):
    receiver = push.receiver(RECORD_FIELDS, prefetch_bytes="1M")
    sender = push.sender(bulk, receiver, "--epochs=4", "--threads=2")
    expected = read(bulk, count=4)
    iter(receiver)  # never begun
    first = iter(receiver)
    assert digest(next(first)) == expected[0]
    second = iter(receiver)
    assert [digest(next(second)) for _ in range(16)] == expected[16:32]
    assert (next(first, None), receiver.epoch, receiver.step) == (None, 1, 16)
    assert epochs(receiver, 2) == expected[32:]
    for _ in range(2):
        with pytest.raises(emlio.Error, match=r"no epoch 4.*--epochs 4"):
            next(iter(receiver))
    sender.finish()


def test_a_slow_trainer_holds_the_sender_back_and_is_no_timeout(push, bulk):
    before = resident_bytes()
    receiver = push.receiver(emlio.Record(), prefetch_bytes="2M", timeout=10)
    sender = push.sender(bulk, receiver, "--epochs=60", "--timeout=1s")  # 384 MB
    assert len(receiver) == 16
    time.sleep(2)
    assert sender.poll() is None
    assert resident_bytes() - before < 40e6
    assert sum(len(batch) for _ in range(60) for batch in receiver) == 60 * 64
    sender.finish()


def test_either_end_may_start_first(push, tmp_path):
    with emlio.Receiver("tcp://localhost:*", INDEX) as placeholder:
        endpoint = placeholder.endpoint
    sender = push.sender(write_numbered(tmp_path, 6), endpoint, "--shuffle=false")
    wait_until(lambda: thread_count(sender.pid) > 18)
    receiver = push.receiver(INDEX, endpoint)
    sender.finish()  # all of it fits in the receiver
    assert [batch.tolist() for batch in receiver] == [[0, 1, 2, 3], [4, 5]]


def test_a_timeout_loses_nothing(push, tmp_path):
    receiver = push.receiver(INDEX, timeout=0.5)
    with pytest.raises(emlio.SourceError, match=f"{receiver.endpoint}: nothing.* 0 of senders=1"):
        next(iter(receiver))
    push.sender(write_numbered(tmp_path, 6), receiver).finish()
    assert sorted(i for batch in receiver for i in batch) == list(range(6))


def test_an_absent_or_wrong_receiver_is_named(push, bulk, refusing_url):
    absent = refusing_url.replace("emlio", "tcp")
    present = push.receiver(INDEX)
    log = push.sender(bulk, [absent, present], "--timeout=500ms", ENDLESS).finish(1)
    assert f"{absent}: no receiver after 0.5 s: nothing there" in log
    with pytest.raises(emlio.SourceError, match=r"went away|no receiver after"):
        while True:
            list(present)
    with Peer(lambda connection: connection.sendall(b"HTTP/1.0 400 Bad\r\n\r\n")) as web:
        log = push.sender(bulk, f"tcp://{web.address}", "--timeout=500ms").finish(1)
    assert "does not answer as a PULL socket" in log


def test_a_receiver_that_leaves_fails_the_sender(push, bulk):
    receiver = push.receiver(INDEX)
    sender = push.sender(bulk, receiver, ENDLESS)
    next(iter(receiver))
    receiver.close()
    assert f"{receiver.endpoint}: the connection closed" in sender.finish(1)


def test_success_needs_the_last_bytes_to_be_acknowledged(push, tmp_path):
    """They fit in the sender's socket buffer, where ZeroMQ takes them for sent."""
    receiver = push.receiver(INDEX)
    with Proxy(address_of(receiver), up=lambda n: Fault("stall", 1000)) as proxy:
        proxy._listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        sender = push.sender(write_bulk(tmp_path, 4, size=10_000), f"tcp://{proxy.address}")
        wait_until(lambda: proxy.struck)
        time.sleep(0.5)
    assert "before the receiver had all" in sender.finish(1)


def test_a_host_that_vanishes_is_named(bulk):
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode != 0:
        pytest.skip("needs a network namespace")
    script = """
        import ctypes, subprocess, sys, emlio
        from tests.support import processes
        assert ctypes.CDLL(None).unshare(0x40000000) == 0  # CLONE_NEWNET
        processes.run("ip", "link", "set", "lo", "up")
        receiver = emlio.Receiver("tcp://127.0.0.1:0", emlio.Index())
        flags = "--batch-size=1 --epochs=100000 --timeout=1s --to".split()
        command = [processes.EMLIO, "push", sys.argv[1], *flags, receiver.endpoint]
        with subprocess.Popen(command) as sender:
            next(iter(receiver))
            processes.run("ip", "link", "set", "lo", "down")
        sys.exit(sender.returncode)
    """
    assert "host has not answered for 1 s" in run_python(script, bulk, status=1).stderr


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_sender_is_an_error_and_no_short_epoch(push, bulk, signum):
    receiver = push.receiver(RECORD_FIELDS, prefetch_bytes=0, timeout=30)
    sender = push.sender(bulk, receiver, ENDLESS, "--threads=2")
    assert len(list(receiver)) == 16
    sender.send_signal(signum)
    sender.finish(-signum)
    with pytest.raises(emlio.SourceError, match=r"^the sender at 127.0.0.1:\d+ went away before"):
        while True:
            assert len(list(receiver)) == 16


@pytest.mark.parametrize("kind", ["cut", "flip"])
@pytest.mark.parametrize("at", [500_000, 1_234_567])
def test_a_network_fault_is_never_silent(push, bulk, kind, at):
    receiver = push.receiver(RECORD_FIELDS, timeout=30)
    got = []
    with Proxy(address_of(receiver), up=lambda n: None if n else Fault(kind, at)) as proxy:
        sender = push.sender(bulk, f"tcp://{proxy.address}", ENDLESS)
        with pytest.raises(emlio.Error, match="CRC" if kind == "flip" else "went away|was lost"):
            got.extend(map(digest, receiver))
        sender.finish(1)
    assert got == read(bulk)[: len(got)]


@pytest.mark.parametrize("threads", [1, 3])
def test_a_damaged_sample_is_named_at_both_ends(push, route, tmp_path, threads):
    sound = read(write_corpus(tmp_path, "small"), "small", shuffle=False)
    shard, offset = spoil(tmp_path, "small", [21])
    named = rf"{shard.name}: sample 21 .* offset {offset}.* CRC"
    receiver = push.receiver(FIELDS)
    sender = push.sender(route(tmp_path), receiver, "--shuffle=false", f"--threads={threads}")
    got = []
    with pytest.raises(emlio.DataError, match=named):
        got.extend(map(digest, receiver))
    assert got == sound[:5]
    assert re.search(named, sender.finish(1))


def test_substitutes_are_the_loaders_and_are_logged(push, tmp_path):
    spoil(write_corpus(tmp_path, "small"), "small", [3, 21])
    fields = (*FIELDS, emlio.Seed())
    flags = "--on-error=replace", "--epochs=2", "--threads=2"
    receiver = push.receiver(fields)
    log = push.sender(tmp_path, receiver, *flags, "--max-errors=2").finish()
    assert log.count("warning: replaced a damaged sample") == 4
    with emlio.Loader(tmp_path, 4, fields, on_error="replace") as loader:
        assert epochs(receiver, 2) == epochs(loader, 2)
    log = push.sender(tmp_path, push.receiver(fields), *flags, "--max-errors=1").finish(1)
    assert "more than max_errors=1" in log


def test_an_undecodable_image_stops_its_pass_only(push, tmp_path):
    write_folder(tmp_path, {"a/0.jpg": b"<html>", "a/1.jpg": picture(1)})
    receiver = push.receiver(emlio.Image(size=8))
    push.sender(tmp_path, receiver, "--shuffle=false", "--epochs=2", batch_size=1)
    for epoch in range(2):
        batches = iter(receiver)
        for _ in range(2):
            with pytest.raises(emlio.DataError, match=f"{tmp_path}/a/0.jpg: sample 0"):
                next(batches)
        assert receiver.epoch == epoch


def test_a_wrong_field_name_lists_the_senders_fields(push, tmp_path):
    receiver = push.receiver(emlio.Bytes("caption"))
    push.sender(write_numbered(tmp_path, 4), receiver)
    with pytest.raises(ValueError, match=r"no field 'caption'.*image, label"):
        next(iter(receiver))


def test_probes_of_the_port_are_ignored(push, tmp_path):
    receiver = push.receiver(INDEX)
    address = "127.0.0.1", address_of(receiver).port
    for greeting in (b"", b"GET / HTTP/1.0\r\n\r\n" * 20, b"\xff\0"):
        with socket.create_connection(address) as probe:
            probe.sendall(greeting)
    with socket.create_connection(address):
        push.sender(write_numbered(tmp_path, 6), receiver).finish()
        assert len(list(receiver)) == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--batch-size 4", "--to and --batch-size"),
        ("--to tcp://127.0.0.1:1", "--to and --batch-size"),
        ("--batch-size 4 --to 127.0.0.1:1", "tcp://HOST:PORT"),
        ("--batch-size 4 --to tcp://127.0.0.1", "tcp://HOST:PORT"),
        ("--batch-size 4 --to tcp://127.0.0.1:1,", "tcp://HOST:PORT"),
        ("--batch-size 4 --to tcp://127.0.0.1:0", "a host and a port"),
        ("--batch-size 4 --to tcp://127.0.0.1:1 --to tcp://127.0.0.1:1", "twice"),
        ("--batch-size 4 --to tcp://127.0.0.1:1 --threads 0", "threads must be"),
        ("--batch-size 4 --to tcp://127.0.0.1:1 --epochs 0", "epochs must be"),
        ("--batch-size 9 --to tcp://127.0.0.1:1 --drop-last", "leaves no batch"),
    ],
)
def test_wrong_calls(tmp_path, flags, message):
    assert (
        message in run_emlio("push", write_numbered(tmp_path, 8), *flags.split(), status=2).stderr
    )


def test_wrong_receivers(push):
    for endpoint in ("", "tcp://", "ipc:///tmp/x", "tcp://127.0.0.1:70000", "tcp://[::1]", 5555):
        with pytest.raises(ValueError, match=r"HOST:PORT|port must"):
            emlio.Receiver(endpoint, INDEX)
    for name in ("senders", "threads", "timeout"):
        with pytest.raises(ValueError, match=name):
            emlio.Receiver(ANY_PORT, INDEX, **{name: 0})
    taken = push.receiver(INDEX).endpoint
    with pytest.raises(emlio.SourceError, match=f"{taken}.* in use"):
        emlio.Receiver(taken, INDEX)


def test_close_ends_a_wait_and_keeps_batches(push, tmp_path):
    waiting = push.receiver(INDEX)
    threading.Timer(0.2, waiting.close).start()
    with pytest.raises(emlio.Error, match="closed"):
        next(iter(waiting))
    with push.receiver(FIELDS) as receiver:
        push.sender(write_corpus(tmp_path, "medium"), receiver)
        batches = list(receiver)
    assert list(map(digest, batches)) == read(tmp_path, "medium")
    assert receiver.epoch == 1
    with pytest.raises(emlio.Error, match="closed"):
        next(iter(receiver))


def test_nothing_is_left_behind(push, bulk):
    def cycle():
        with emlio.Receiver(ANY_PORT, INDEX) as receiver:
            sender = push.sender(bulk, receiver, ENDLESS, "--threads=3")
            next(iter(receiver))
            sender.kill()
        sender.finish(-signal.SIGKILL)

    cycle()
    threads, descriptors = thread_count(), descriptor_count()
    for _ in range(5):
        cycle()
    wait_until(lambda: thread_count() <= threads)
    assert descriptor_count() <= descriptors


def test_ctrl_c_and_fork_disturb_nothing(tmp_path):
    script = """
        import os, signal, sys, threading, emlio, pytest
        from tests.support import processes
        receiver = emlio.Receiver("tcp://127.0.0.1:0", emlio.Index())
        batches = iter(receiver)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            next(batches)
        processes.run_emlio("push", sys.argv[1], "--to", receiver.endpoint, "--batch-size=2")
        seen = list(next(batches))
        if os.fork() == 0:
            with pytest.raises(emlio.Error, match="fork"):
                next(batches)
            receiver.close()
            sys.exit()
        assert os.wait()[1] == 0
        assert sorted(seen + [i for batch in batches for i in batch]) == list(range(6))
    """
    run_python(script, write_numbered(tmp_path, 6))


def test_running_out_of_descriptors_is_an_error():
    script = """
        import resource, emlio
        for spare in range(24):
            resource.setrlimit(resource.RLIMIT_NOFILE, (3 + spare, 1000))
            try:
                emlio.Receiver("tcp://127.0.0.1:0", emlio.Index(), threads=1).close()
            except emlio.ResourceError:
                refused = spare
        assert refused < 23
    """
    run_python(script)
