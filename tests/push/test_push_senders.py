"""Several senders, each with shards of its own."""

import signal
import time

import pytest

import emlio
from tests.support.corpus import write_bulk
from tests.support.processes import resident_bytes
from tests.support.writers import picture, write_folder, write_numbered, write_tar, write_tfrecord

INDEX = emlio.Index()


@pytest.fixture
def parts(tmp_path):
    """Three senders' shards of one dataset of 100 samples, in which a label is its index."""
    shards = sorted(write_numbered(tmp_path, 30, 1, 22, 47).iterdir())
    return [[shards[0], shards[3]], shards[1], shards[2]]


def test_epochs_are_whole_equal_and_the_same_in_every_run(push, parts, tmp_path):
    fields = INDEX, emlio.Label(), emlio.Valid(), emlio.Seed()
    runs = []
    for order, threads in ((parts, 1), (parts[::-1], 3)):
        receivers = [push.receiver(fields, senders=3) for _ in range(2)]
        senders = [push.sender(p, receivers, "--epochs=3", f"--threads={threads}") for p in order]
        assert [len(receiver) for receiver in receivers] == [10 + 1 + 3] * 2
        passes = [[list(receiver) for receiver in receivers] for _ in range(3)]
        runs.append([[column.tolist() for column in b] for p in passes for r in p for b in r])
        for sender in senders:
            sender.finish()
    assert runs[0] == runs[1]

    # A seed depends on the epoch, so this shows that no batch is of another.
    with emlio.Loader(tmp_path, 100, fields) as whole:
        for first, second in passes:
            assert [len(b[0]) for b in first] == [len(b[0]) for b in second]
            rows = [row for batch in first + second for row in zip(*batch, strict=True) if row[2]]
            assert sorted(rows) == sorted(zip(*next(iter(whole)), strict=True))


def test_each_senders_batches_are_spread_over_the_epoch(push, tmp_path):
    large, small = sorted(write_numbered(tmp_path, 36, 12).iterdir())
    receiver = push.receiver(INDEX, senders=2)
    push.sender(large, receiver), push.sender(small, receiver)
    from_small = [batch[0] >= 36 for batch in receiver]
    assert [sum(from_small[i : i + 4]) for i in (0, 4, 8)] == [1, 1, 1]


def test_a_sender_that_could_run_epochs_ahead_is_held_back(push, tmp_path):
    before = resident_bytes()
    receiver = push.receiver(INDEX, senders=2, prefetch_bytes="2M")
    fast = push.sender(write_bulk(tmp_path / "fast", 16), receiver, "--epochs=200")  # 320 MB
    time.sleep(1)
    slow = push.sender(write_numbered(tmp_path / "slow", 3), receiver, "--epochs=200")
    for epoch in range(200):
        assert sorted(i for batch in receiver for i in batch) == list(range(19))
        assert resident_bytes() - before < 60e6
        assert epoch > 0 or fast.poll() is None
    fast.finish(), slow.finish()


def test_classes_are_numbered_over_all_senders(push, tmp_path):
    names = {"one": ["ant/0.jpg", "dog/0.jpg"], "two": ["bee/0.jpg", "dog/1.jpg", "elk/0.jpg"]}
    receiver = push.receiver((emlio.Key(), emlio.Label(), INDEX), senders=2)
    for part, files in names.items():
        push.sender(write_folder(tmp_path / part, {name: picture(0) for name in files}), receiver)
    assert receiver.classes == ["ant", "bee", "dog", "elk"]
    keys, labels, indexes = zip(*(r for b in receiver for r in zip(*b, strict=True)), strict=True)
    assert [receiver.classes[label] for label in labels] == [key[:3] for key in keys]
    assert sorted(indexes) == list(range(5))


def test_a_broken_off_pass_skips_every_senders_rest(push, parts):
    receiver = push.receiver(INDEX, senders=3, prefetch_bytes=0)
    for part in parts:
        push.sender(part, receiver, "--epochs=4", "--threads=2")
    for _ in range(2):
        next(iter(receiver))
        assert sorted(i for batch in receiver for i in batch) == list(range(100))


@pytest.mark.parametrize("write", [write_tfrecord, write_tar])
def test_the_same_shard_twice_is_refused_but_not_one_that_only_looks_alike(push, tmp_path, write):
    def shard(folder, content):
        samples = [content] if write is write_tfrecord else {"0.bin": content}
        return write(tmp_path / folder / "shard", samples)

    first, other, copy = shard("a", b"1" * 999), shard("b", b"2" * 999), shard("c", b"1" * 999)
    receiver = push.receiver(INDEX, senders=2)
    push.sender(first, receiver), push.sender(other, receiver)
    assert sum(map(len, receiver)) == 2
    receiver = push.receiver(INDEX, senders=2)
    push.sender(first, receiver), push.sender(copy, receiver)
    with pytest.raises(emlio.DataError, match="two senders have the shard shard"):
        list(receiver)


def test_too_few_senders_are_an_error(push, parts):
    receiver = push.receiver(INDEX, senders=2, timeout=0.5)
    push.sender(parts[1], receiver).finish()
    with pytest.raises(emlio.SourceError, match="1 of senders=2"):
        next(iter(receiver))


def drain(receiver):
    while True:
        list(receiver)


def test_one_sender_too_many_is_an_error_for_good(push, parts):
    receiver = push.receiver(INDEX, senders=2)
    senders = [push.sender(part, receiver, "--epochs=1000000") for part in parts]
    for _ in range(2):
        with pytest.raises(emlio.SourceError, match="one more than senders=2"):
            drain(receiver)
    for sender in senders:
        sender.finish(1)


def test_senders_must_agree(push, parts):
    receiver = push.receiver(INDEX, senders=2)
    push.sender(parts[0], receiver, "--epochs=2"), push.sender(parts[1], receiver, "--epochs=3")
    with pytest.raises(emlio.SourceError, match=r"--epochs \d, but .* --epochs \d"):
        drain(receiver)
    for others in (lambda a, b: [b, a], lambda a, b: [a]):
        both = [push.receiver(INDEX, senders=2) for _ in range(2)]
        push.sender(parts[0], both), push.sender(parts[1], others(*both))
        with pytest.raises(emlio.SourceError, match="the same --to"):
            drain(both[0])


def test_a_receiver_under_two_names_is_an_error(push, parts):
    receiver = push.receiver(INDEX)
    names = [receiver.endpoint, receiver.endpoint.replace("127.0.0.1", "localhost")]
    push.sender(parts[0], names, "--epochs=1000000")
    with pytest.raises(emlio.SourceError, match="twice in --to"):
        drain(receiver)


def test_a_sender_that_dies_and_restarts_is_an_error(push, tmp_path):
    receiver = push.receiver(INDEX, senders=2, prefetch_bytes=0)
    sources = write_bulk(tmp_path / "a", 8), write_numbered(tmp_path / "b", 4)
    dying, _ = (push.sender(source, receiver, "--epochs=1000000") for source in sources)
    assert len(receiver) == 3
    dying.kill()
    dying.finish(-signal.SIGKILL)
    with pytest.raises(emlio.SourceError, match="went away"):
        drain(receiver)
    push.sender(sources[0], receiver, "--epochs=1000000").finish(1)
    with pytest.raises(emlio.SourceError, match="restarted"):
        drain(receiver)
