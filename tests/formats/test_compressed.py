"""Compressed shards, which are decoded once into the index folder."""

import gzip
import lzma
import os
import struct
import subprocess
import zlib

import pytest

import emlio
from tests.support.codecs import COMPRESS, zstd
from tests.support.corpus import read, write_corpus
from tests.support.processes import EMLIO, run_emlio
from tests.support.writers import write_file, write_folder, write_numbered

LINES = b"".join(b'{"n": %d}\n' % n for n in range(10))
SKIPPED_FRAME = struct.pack("<2I", 0x184D2A5E, 3) + b"abc"


def in_streams(compress, size, padding=b""):
    return lambda data: b"".join(
        compress(data[i : i + size]) + padding for i in range(0, len(data), size)
    )


CODINGS = {
    **COMPRESS,
    "zlib, fastest": lambda data: zlib.compress(data, 1),
    "gzip members": in_streams(gzip.compress, 1000),
    "xz streams": in_streams(COMPRESS[".xz"], 200_000, bytes(4)),
    "bzip2 streams": in_streams(COMPRESS[".bz2"], 200_000),
    "zstd frames": in_streams(zstd, 200_000, SKIPPED_FRAME),
    "pzstd": lambda data: zstd(data, command="pzstd"),
}


def numbers(source):
    with emlio.Loader(source, 100, emlio.Label("n"), shuffle=False) as loader:
        return next(iter(loader)).tolist()


def copies(index_dir):
    return sorted(index_dir.glob("*.plain"))


def compress(root, coding=gzip.compress, suffix=""):
    for path in list(root.iterdir()):
        data = path.read_bytes()
        path.unlink()
        write_file(f"{path}{suffix}", coding(data))
    return root


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize("kind", ["small", "large", "tar"])
def test_the_same_batches_as_plain(tmp_path, route, kind, coding):
    expected = read(write_corpus(tmp_path / "plain", kind), kind)
    assert (
        read(route(compress(write_corpus(tmp_path / "coded", kind), CODINGS[coding])), kind)
        == expected
    )


@pytest.mark.parametrize("name", ["a", "a.gz", "a.tfrecord.gz", "a.zz", "a.bin", "a.txt"])
def test_any_suffix(tmp_path, name):
    plain = write_numbered(tmp_path / "plain", 5) / "000.tfrecord"
    write_file(tmp_path / "coded" / name, gzip.compress(plain.read_bytes()))
    assert emlio.open(tmp_path / "coded").labels().tolist() == [0, 1, 2, 3, 4]


def test_a_copy_is_made_once_and_again_when_needed(tmp_path, index_dir):
    root = compress(write_numbered(tmp_path, 5))
    emlio.open(root)
    [copy] = copies(index_dir)
    inode = copy.stat().st_ino
    assert len(emlio.open(root)) == 5
    assert copy.stat().st_ino == inode
    copy.unlink()
    assert emlio.open(root).read(4, emlio.Label()) == 4
    compress(write_numbered(tmp_path, 7))
    assert len(emlio.open(root)) == 7
    assert len(copies(index_dir)) == 1
    assert os.listdir(root) == ["000.tfrecord"]


def test_a_daemon_makes_a_lost_copy_again(tmp_path, index_dir, serve):
    daemon = serve(compress(write_numbered(tmp_path, 5)))
    assert len(emlio.open(daemon.url)) == 5
    copies(index_dir)[0].unlink()
    assert emlio.open(daemon.url).read(3, emlio.Label()) == 3


@pytest.mark.parametrize("harm", [os.unlink, lambda copy: os.truncate(copy, 10)])
@pytest.mark.parametrize("kind", ["small", "large", "tar"])
def test_a_copy_that_is_lost_under_a_job_damages_no_sample(tmp_path, index_dir, route, kind, harm):
    expected = read(write_corpus(tmp_path, kind), kind)
    with emlio.open(source := route(compress(tmp_path))) as dataset:
        for copy in copies(index_dir):
            harm(copy)
        if source == tmp_path:
            with pytest.raises(emlio.SourceError, match="decoded copy"):
                read(dataset, kind, on_error="replace")
        else:
            assert read(dataset, kind, on_error="replace") == expected


def test_many_ranks_at_once_share_one_copy(tmp_path, index_dir):
    root = compress(write_corpus(tmp_path, "large"))
    ranks = [subprocess.Popen([EMLIO, "verify", root], stdout=subprocess.DEVNULL) for _ in range(6)]
    assert [rank.wait() for rank in ranks] == [0] * 6
    assert sorted(path.suffix for path in index_dir.iterdir()) == sorted(
        [".index", ".plain", ".seal"] * 3
    )


@pytest.mark.parametrize("coding", COMPRESS)
@pytest.mark.parametrize(
    "harm",
    [
        lambda b: b[:-1],
        lambda b: b[: len(b) // 2],
        lambda b: b[:20],
        lambda b: b[:-6] + b"\0" * 6,
        lambda b: b + b"junk",
    ],
)
def test_damage_is_never_a_smaller_dataset(tmp_path, index_dir, coding, harm):
    root = write_corpus(tmp_path, "medium")
    shard = root / "001.tfrecord"
    shard.write_bytes(harm(CODINGS[coding](shard.read_bytes())))
    with pytest.raises(emlio.DataError, match=r"001\.tfrecord"):
        emlio.open(root)
    assert not copies(index_dir) and not list(index_dir.glob("*.draft"))


def test_a_shard_with_no_records_and_other_compressed_files(tmp_path):
    write_numbered(tmp_path, 3)
    write_file(tmp_path / "001.tfrecord.gz", gzip.compress(b""))
    write_file(tmp_path / "labels.csv.gz", gzip.compress(b"a,b\n1,2\n"))
    dataset = emlio.open(tmp_path)
    assert len(dataset) == 3
    assert dataset.ignored == [("001.tfrecord.gz", "empty"), ("labels.csv.gz", "metadata")]


def test_a_cache_folder_that_cannot_be_written(tmp_path):
    root = compress(write_numbered(tmp_path / "data", 3))
    blocked = write_file(tmp_path / "file", b"") / "cache"
    assert "EMLIO_INDEX_DIR" in run_emlio("info", root, "--index-dir", blocked, status=1).stderr


@pytest.mark.parametrize("lost", ["", ".index", ".seal"])
@pytest.mark.parametrize("harm", [lambda old: old[:-8], lambda old: old.replace(b"7", b"8")])
def test_a_copy_that_was_changed_is_made_again(tmp_path, index_dir, harm, lost):
    path = write_file(tmp_path / "lines.jsonl.gz", gzip.compress(LINES))
    assert numbers(path) == list(range(10))
    (copy,) = index_dir.glob("*.plain")
    copy.write_bytes(harm(LINES))
    os.utime(copy, (1, 1))  # the kernel's clock may not have ticked
    for file in index_dir.iterdir():
        if file.suffix == lost:
            file.unlink()
    assert numbers(path) == list(range(10))


@pytest.mark.parametrize("extension", COMPRESS)
@pytest.mark.parametrize("name", ["{}.jsonl", "{}.json", "deep/part-{}.JSONL"])
def test_a_folder_of_compressed_lines(tmp_path, name, extension):
    files = {name.format(n) + extension: COMPRESS[extension](LINES) for n in range(2)}
    files[name.format(2) + extension] = COMPRESS[extension](b"")
    write_folder(tmp_path, files | {"README.md": b"#"})
    assert numbers(tmp_path) == 2 * list(range(10))


@pytest.mark.parametrize("extension", COMPRESS)
def test_a_shard_and_its_compressed_twin_are_not_both_read(tmp_path, extension):
    write_folder(tmp_path, {"a.jsonl": LINES, f"a.jsonl{extension}": COMPRESS[extension](LINES)})
    assert numbers(tmp_path) == list(range(10))


def xz_with_a_large_window(data):
    """Compressing with one would take gigabytes, so it is only stated in the block's header."""
    coded = bytearray(lzma.compress(data, preset=0))
    coded[16] = 38  # 2 GiB
    coded[20:24] = struct.pack("<I", zlib.crc32(coded[12:20]))
    assert lzma.decompress(coded) == data
    return coded


@pytest.mark.parametrize("compress", [lambda data: zstd(data, "--long=31"), xz_with_a_large_window])
def test_a_window_over_the_limit_is_refused_until_that_is_raised(tmp_path, monkeypatch, compress):
    write_folder(tmp_path, {"a.jsonl": LINES * 2, "b.json": compress(LINES)})
    for source in tmp_path, tmp_path / "b.json":
        with pytest.raises(emlio.DataError, match=r"b\.json.*window.*EMLIO_MAX_INFLATED"):
            emlio.open(source)
    monkeypatch.setenv("EMLIO_MAX_INFLATED", "3G")
    assert numbers(tmp_path) == 3 * list(range(10))
