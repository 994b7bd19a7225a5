"""Stored indexes, and noticing that files have changed."""

import json
import os
import shutil

import pytest

import emlio
from emlio import Bytes, Key, Label
from tests.support.processes import run_emlio
from tests.support.reading import info, read_all, warnings_of
from tests.support.writers import (
    write_file,
    write_folder,
    write_numbered,
    write_tar,
    write_tfrecord,
)


def tfrecord(path, images):
    return write_tfrecord(path, [{"image": image} for image in images])


def tar(path, images):
    return write_tar(path, {f"{i}.jpg": image for i, image in enumerate(images)})


def folder(path, images):
    return write_folder(path, {f"{i}.jpg": image for i, image in enumerate(images)})


def built(*args):
    """How many indexes `emlio index` had to build."""
    return json.loads(run_emlio("index", "--json", *args).stdout)["indexed"]


def rewrite_keeping_size_and_mtime(write, path, images):
    before = path.stat()
    write(path, images)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


@pytest.mark.parametrize("write", [tfrecord, tar])
def test_only_changed_shards_are_indexed_again(tmp_path, write):
    for name in "abc":
        write(tmp_path / name, [b"1", b"234"])
    assert [built(tmp_path), built(tmp_path), built(tmp_path / "*")] == [3, 0, 0]
    write(tmp_path / "d", [b"new"])
    (tmp_path / "a").unlink()
    assert built(tmp_path) == 1
    rewrite_keeping_size_and_mtime(write, tmp_path / "b", [b"567", b"8"])
    assert built(tmp_path) == 1
    assert read_all(tmp_path, Bytes()) == [b"567", b"8", b"1", b"234", b"new"]


def test_a_rewrite_straight_after_indexing_is_noticed(tmp_path):
    for i in range(30):
        with emlio.open(write_tar(tmp_path / "a", {f"{i}.jpg": b""})) as dataset:
            assert dataset.read(0, (Key(),)) == (str(i),)


def test_a_stored_index_says_all_that_a_fresh_one_does(tmp_path):
    write_numbered(tmp_path, 3)
    path = write_tar(tmp_path / "x.tar", {"a.jpg": b"A", "a.cls": b"9", "README": b""})
    path.write_bytes(path.read_bytes() + bytes(20_480))
    fresh = info(tmp_path)
    assert fresh["warnings"] and built(tmp_path) == 0
    assert info(tmp_path) == fresh
    assert read_all(tmp_path, Key(), Label())[2:] == [("000.tfrecord:2", 2), ("a", 9)]


@pytest.mark.parametrize("write", [tfrecord, tar])
def test_a_damaged_index_is_built_again(tmp_path, index_dir, write):
    images = [b"1", b"234"]
    built(write(tmp_path / "a", images))
    (stored,) = index_dir.iterdir()
    sound = stored.read_bytes()
    for place in range(0, len(sound), 5):
        flipped = sound[:place] + bytes([sound[place] ^ 0x81]) + sound[place + 1 :]
        for damaged in flipped, sound[:place]:
            stored.write_bytes(damaged)
            assert read_all(tmp_path, Bytes()) == images
            assert stored.read_bytes() == sound


def test_an_unwritable_index_folder_is_only_a_warning(tmp_path, monkeypatch):
    data = write_numbered(tmp_path / "data", 2)
    monkeypatch.setenv("EMLIO_INDEX_DIR", str(write_file(tmp_path / "file", b"") / "index"))
    assert read_all(data, Label()) == [0, 1]
    assert "cannot keep indexes in" in warnings_of(data)


def test_indexes_go_to_the_first_place_given_and_never_into_the_source(tmp_path, monkeypatch):
    data = write_numbered(tmp_path / "data", 1)
    places = {"EMLIO_INDEX_DIR": ".", "XDG_CACHE_HOME": "emlio", "HOME": ".cache/emlio"}
    for variable in places:
        monkeypatch.setenv(variable, str(tmp_path / variable))
    assert built(data, "--index-dir", tmp_path / "chosen") == 1
    assert len(os.listdir(tmp_path / "chosen")) == 1
    for variable, below in places.items():
        assert built(data) == 1
        assert len(os.listdir(tmp_path / variable / below)) == 1
        monkeypatch.delenv(variable)
    assert "no folder to keep indexes in" in warnings_of(data)
    assert os.listdir(data) == ["000.tfrecord"]


@pytest.mark.parametrize("write", [tfrecord, tar, folder])
def test_a_fingerprint_follows_the_samples_and_not_the_place(tmp_path, write):
    write(tmp_path / "here/a", [b"1", b"234"])
    shutil.copytree(tmp_path / "here", tmp_path / "there", copy_function=shutil.copy)
    fingerprint = info(tmp_path / "here")["fingerprint"]
    assert info(tmp_path / "there")["fingerprint"] == fingerprint
    write(tmp_path / "there/a", [b"123", b"4"])
    (tmp_path / "here/a").rename(tmp_path / "here/b")
    assert len({fingerprint, *(info(path)["fingerprint"] for path in tmp_path.iterdir())}) == 3


@pytest.mark.parametrize("write", [tfrecord, tar, folder])
def test_a_new_client_gets_the_files_as_they_now_are(tmp_path, route, write):
    write(tmp_path / "a", [b"1", b"234"])
    source = route(tmp_path)
    assert read_all(source, Bytes()) == [b"1", b"234"]
    rewrite_keeping_size_and_mtime(write, tmp_path / "a", [b"567", b"8"])
    assert read_all(source, Bytes()) == [b"567", b"8"]
    write(tmp_path / "b", [b"9"])
    assert read_all(source, Bytes()) == [b"567", b"8", b"9"]
    (tmp_path / "a").rename(tmp_path / ".hidden")
    assert read_all(source, Bytes()) == [b"9"]


@pytest.mark.parametrize("write", [tfrecord, tar])
def test_a_daemon_notices_a_link_that_leads_to_a_twin(tmp_path, serve, write):
    """Files that are written in one tick agree in size and in both times."""
    old, new = write(tmp_path / "old", [b"1", b"234"]), write(tmp_path / "new", [b"567", b"8"])
    for path in old, new:
        os.utime(path, (1, 1))
    link = tmp_path / "latest"
    link.symlink_to(old)
    url = serve(link).url
    assert read_all(url, Bytes()) == [b"1", b"234"]
    link.unlink()
    link.symlink_to(new)
    assert read_all(url, Bytes()) == [b"567", b"8"]


def test_a_daemon_refuses_new_clients_only_while_a_shard_is_damaged(tmp_path, serve):
    path = write_numbered(tmp_path, 2, 2) / "001.tfrecord"
    url, whole = serve(tmp_path).url, path.read_bytes()
    assert read_all(url, Label()) == [0, 1, 2, 3]
    path.write_bytes(whole[:-1])
    with pytest.raises(emlio.DataError, match=r"001\.tfrecord.*cut short"):
        emlio.open(url)
    path.write_bytes(whole)
    assert read_all(url, Label()) == [0, 1, 2, 3]


@pytest.mark.parametrize("write", [tfrecord, tar, folder])
def test_an_open_dataset_keeps_its_samples_and_refuses_rewritten_ones(tmp_path, route, write):
    write(tmp_path / "b", [b"1"])
    write(tmp_path / "c", [b"2"])
    for path in tmp_path.rglob("*"):
        os.utime(path, (1, 1))
    source = route(tmp_path)
    with emlio.open(source) as dataset:
        write(tmp_path / "a", [b"0"])
        write(tmp_path / "c", [b"3"])
        assert read_all(source, Bytes()) == [b"0", b"1", b"3"]
        assert (len(dataset), bytes(dataset.read(0, (Bytes(),))[0])) == (2, b"1")
        with pytest.raises(emlio.DataError, match=r"changed|CRC"):
            dataset.read(1, (Bytes(),))
