"""Rot in formats that store no checksums is caught by those that EMLIO builds."""

import contextlib
import gzip
import json
import os
import random
import shutil
import struct

import pytest

import emlio
from tests.support.faulty_http import faulty_server
from tests.support.processes import run_emlio, wait_until
from tests.support.reading import info, read_all
from tests.support.unchecked import FORMATS, LARGE, SAMPLES, flip, rest_of, write_data
from tests.support.writers import crc32c, write_file, write_tar

each_format = pytest.mark.parametrize("format", FORMATS)


def build(source):
    run_emlio("index", source, "--checksums")


def verify(source, status=0):
    return json.loads(run_emlio("verify", source, "--json", status=status).stdout)


def assert_only_damage(data, sample, source=None):
    got = data.read(source, on_error="replace")
    assert [i for i, content in enumerate(data.contents) if got[i] != content] == [sample]
    assert got[sample] in data.contents


@each_format
def test_a_flipped_bit_is_caught_and_stays_caught(format, route, tmp_path):
    data = write_data(tmp_path, format)
    build(data.source)
    path = data.rot(21)
    source = route(data.source)
    with pytest.raises(emlio.DataError, match=rf"{path.name}.*fails its checksum"):
        data.read(source)
    path.chmod(0o600)
    build(data.source)
    assert_only_damage(data, 21, source)
    result = verify(source, status=1)
    assert (len(result["damaged"]), result["unchecked"]) == (1, 0)


@each_format
def test_a_daemon_builds_them_in_the_background_for_all_to_use(format, serve, tmp_path):
    data = write_data(tmp_path, format, LARGE)
    daemon = serve(data.source)
    wait_until(lambda: "built the checksums" in daemon.stderr)
    with data.loader(daemon.url) as running:
        data.rot(21)
        with pytest.raises(emlio.DataError, match="fails its checksum"):
            rest_of(running)
    daemon.restart()
    assert_only_damage(data, 21, daemon.url)
    assert_only_damage(data, 21)


def test_a_rotten_label_is_not_read_and_leaves_the_dataset_the_same(serve, tmp_path):
    data = write_data(tmp_path / "a", "tar")
    copy = data.copy(tmp_path / "b")
    daemons = serve(data.source), serve(copy.source)
    flip(data.file_of(0), 512)
    assert data.file_of(0).read_bytes()[512:513] == b"5"
    with pytest.raises(emlio.DataError, match=r"0\.tar.*fails its checksum"):
        read_all(daemons[0].url, emlio.Label())
    assert read_all(f"{daemons[0].url},{daemons[1].address}", emlio.Label()) == [4] * SAMPLES


@each_format
def test_a_rotten_copy_is_served_from_the_other_replica(format, serve, tmp_path):
    data = write_data(tmp_path / "a", format)
    copy = data.copy(tmp_path / "b")
    daemons = serve(data.source), serve(copy.source)
    for sample in 4, 21, 40:
        data.rot(sample)
        copy.rot(sample + 1)
    assert data.read(f"{daemons[0].url},{daemons[1].address}") == data.contents


@each_format
@pytest.mark.parametrize("copy", [shutil.copy, shutil.copy2], ids=["cp", "cp -p"])
def test_a_rewritten_file_is_not_rot(format, copy, tmp_path):
    data, other = (write_data(tmp_path / str(seed), format, seed=seed) for seed in range(2))
    build(data.source)
    shutil.copytree(other.root, data.root, copy_function=copy, dirs_exist_ok=True)
    assert data.read() == other.contents
    assert verify(data.source)["unchecked"] == SAMPLES
    build(data.source)
    assert verify(data.source)["unchecked"] == 0


@each_format
def test_touch_declares_a_small_change_to_be_meant(format, tmp_path):
    data = write_data(tmp_path, format)
    build(data.source)
    path = data.rot(21)
    with pytest.raises(emlio.DataError, match="`touch` it"):
        data.read()
    path.touch()
    assert data.read()[21] != data.content(21)
    assert verify(data.source)["damaged"] == []


def write_lines(path, word):
    texts = [f"{word} * {i}" for i in range(9)]
    content = "".join(json.dumps({"text": text}) + "\n" for text in texts)
    os.utime(write_file(path, content.encode()), (1, 1))
    return texts


@pytest.mark.parametrize(
    ("place", "bit", "damaged"),
    [(b"4", 1, 1), (b"* 4", 0x20, 1), (b'\n{"text": "old * 4', 1, 0)],
    ids=["a digit", "a new line end", "a lost line end"],
)
def test_rot_in_json_lines_outlasts_a_new_ctime(place, bit, damaged, route, tmp_path):
    texts = write_lines(path := tmp_path / "a.jsonl", "old")
    source = route(path)
    assert read_all(source, emlio.Text("text")) == texts
    flip(path, path.read_bytes().index(place), bit)
    for mode in 0o600, 0o644:
        path.chmod(mode)
        result = verify(source, status=damaged)
        assert (result["samples"], len(result["damaged"])) == (len(texts), damaged)
        assert all("`touch` it" in str(entry) for entry in result["damaged"])
    path.touch()
    assert "`touch`" not in run_emlio("verify", source, status=None).stdout
    assert info(source)["samples"] == len(path.read_bytes().splitlines())


def test_json_lines_that_are_rewritten_with_their_old_mtime_are_new_data(route, tmp_path):
    texts = write_lines(path := tmp_path / "a.jsonl", "old")
    source = route(path)
    assert read_all(source, emlio.Text("text")) == texts
    texts = write_lines(path, "new")
    assert read_all(source, emlio.Text("text")) == texts


@pytest.mark.parametrize("format", ["classes", "files", "masks"])
def test_a_file_keeps_its_checksum_when_others_in_its_folder_change(format, tmp_path):
    data = write_data(tmp_path, format)
    build(data.source)
    data.rot(21)
    data.file_of(20).touch()
    assert_only_damage(data, 21)
    build(data.source)
    assert_only_damage(data, 21)


@each_format
def test_verify_calls_only_checked_bytes_valid(format, serve, tmp_path):
    data = write_data(tmp_path, format)
    sources = data.source, serve(data.source, "--no-checksums").url
    for source in sources:
        said = run_emlio("verify", source).stdout
        assert "valid" not in said and f"{SAMPLES} of {SAMPLES} samples can be read" in said
    build(data.source)
    for source in sources:
        assert (
            run_emlio("verify", source).stdout.split() == f"valid 48 of {SAMPLES} samples".split()
        )


def test_the_entries_are_the_crc32c_of_members_of_any_number_and_size(tmp_path, index_dir):
    draw = random.Random(0)
    members = {
        f"{i:04}.{field}": draw.randbytes(draw.choice([0, 1, 9]))
        for i in range(2100)
        for field in "abc"[: 1 + i % 3]
    }
    path = write_tar(tmp_path / "a.tar", members)
    build(path)
    (file,) = index_dir.glob("*.checksums")
    entries = struct.unpack(f"{len(members)}I", file.read_bytes()[-4 * len(members) :])
    assert list(entries) == [crc32c(content) or 1 for content in members.values()]
    assert verify(path) == {"samples": 2100, "unchecked": 0, "damaged": []}


def test_a_member_larger_than_any_buffer_is_checked_to_its_end(tmp_path):
    content = random.Random(0).randbytes(5_000_000)
    path = write_tar(tmp_path / "a.tar", {"0.bin": b"first", "1.bin": content})
    build(path)
    assert read_all(path, emlio.Bytes("bin")) == [b"first", content]
    flip(path, path.read_bytes().index(content) + len(content) - 1)
    assert len(verify(path, status=1)["damaged"]) == 1


@pytest.mark.parametrize(("length", "stride"), [(1, 997), (300, 77), (2048, 2048), (9000, 1234)])
def test_any_window_is_checked_by_the_blocks_that_it_touches(length, stride, tmp_path):
    content = random.Random(0).randbytes(2 * 20_001)
    path = write_file(tmp_path / "a.bin", content)
    source = f"{path}#dtype=uint16&length={length}&stride={stride}"
    before = read_all(source, emlio.Tokens())
    build(source)
    assert read_all(source, emlio.Tokens()) == before
    flip(path, 3 * 4096 + 7)
    starts = range(0, len(content) - 2 * length + 1, 2 * stride)
    touching = [start < 4 * 4096 and start + 2 * length > 3 * 4096 for start in starts]
    assert len(verify(source, status=1)["damaged"]) == sum(touching)


def test_checksums_of_tokens_that_outgrow_memory_are_read_from_their_file(tmp_path, index_dir):
    path = write_file(tmp_path / "a.bin", b"")
    os.truncate(path, 256 << 20)
    source = f"{path}#dtype=uint8&length=4096"
    build(source)
    flip(path, 4096)
    (file,) = index_dir.glob("*.checksums")
    with contextlib.ExitStack() as stack:
        *_, one, other = (stack.enter_context(emlio.open(source)) for _ in range(258))
        assert not one.read(0, emlio.Tokens()).any()
        with pytest.raises(emlio.DataError, match="fails its checksum"):
            one.read(1, emlio.Tokens())
        flip(file, file.stat().st_size - 1)
        assert not other.read(len(other) - 1, emlio.Tokens()).any()
        assert not file.exists()


@each_format
def test_damaged_checksums_are_never_taken_for_damaged_data(format, tmp_path, index_dir):
    data = write_data(tmp_path, format)
    build(data.source)
    file = min(index_dir.glob("*.checksums"))
    sound = file.read_bytes()
    for offset in range(0, len(sound), len(sound) // 13):
        file.write_bytes(sound)
        flip(file, offset)
        assert data.read(prefetch_bytes=None) == data.contents
        file.write_bytes(sound[:offset])
        assert data.read(prefetch_bytes=None) == data.contents


def test_a_decoded_copy_is_checked_too(tmp_path, index_dir):
    data = write_data(tmp_path, "tar")
    path = write_file(tmp_path / "a.tar.gz", gzip.compress(data.file_of(0).read_bytes()))
    build(path)
    (copy,) = index_dir.glob("*.plain")
    flip(copy, copy.read_bytes().index(data.content(3)))
    assert len(verify(path, status=1)["damaged"]) == 1


def test_a_far_store_gets_them_only_on_demand(serve, tmp_path):
    write_data(tmp_path, "tar")
    with faulty_server(tmp_path / "data") as origin:
        source = f"{origin.url}/{{0..2}}.tar"
        daemon = serve(source)
        assert verify(daemon.url)["unchecked"] == SAMPLES
        build(source)
        assert verify(daemon.url)["unchecked"] == verify(source)["unchecked"] == 0


def test_without_a_folder_a_daemon_keeps_them_in_memory(serve, tmp_path):
    data = write_data(tmp_path, "tar", LARGE)
    nowhere = "--index-dir", "/dev/null/index"
    refusal = run_emlio("index", data.source, "--checksums", *nowhere, status=1)
    assert "cannot write" in refusal.stderr
    daemon = serve(data.source, *nowhere)
    wait_until(lambda: "built the checksums" in daemon.stderr)
    assert "will not outlast the daemon" in daemon.stderr
    assert verify(daemon.url)["unchecked"] == 0
