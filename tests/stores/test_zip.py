"""A zip archive gives what the folder that it unpacks to gives. Python's zipfile and Info-ZIP make
the archives, and unpack them."""

import gzip
import io
import json
import os
import random
import stat
import struct
import warnings
import zipfile
import zlib

import numpy as np
import pytest

import emlio
from emlio import Bytes, Key, Label
from tests.support.corpus import KINDS, read, write_corpus
from tests.support.detections import objects_of, plain, png, write_coco
from tests.support.faulty_http import faulty_server
from tests.support.processes import mounted, run, run_emlio
from tests.support.reading import info, read_all
from tests.support.texts import ROWS, everything, tokens_of, windows_of, write_megatron, write_rows
from tests.support.writers import write_file, write_folder, write_tar

STORED, DEFLATED = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED
METHODS = [pytest.param(STORED, id="stored"), pytest.param(DEFLATED, id="deflated")]
PETS = {"cat/1.jpg": b"one" * 50, "cat/2.jpg": b"two" * 50, "dog/3.jpg": b"three" * 50}
EXPECTED = [(name, content, int(name[0] == "d")) for name, content in PETS.items()]


def member(name, method=DEFLATED, **attributes):
    entry = zipfile.ZipInfo()
    entry.filename, entry.compress_type = name, method
    for key, value in attributes.items():
        setattr(entry, key, value)
    return entry


def link(name):
    return member(name, STORED, external_attr=(stat.S_IFLNK | 0o777) << 16)


def zipped(members, method=DEFLATED, comment=b""):
    """`members` is a dict or pairs, whose keys are names or ZipInfos."""
    with warnings.catch_warnings(), zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        warnings.simplefilter("ignore")  # of duplicate names
        archive.comment = comment
        for name, content in members.items() if isinstance(members, dict) else members:
            archive.writestr(member(name, method) if isinstance(name, str) else name, content)
    return file.getvalue()


def zip_of(folder, method=DEFLATED):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    members = {str(path.relative_to(folder)): path.read_bytes() for path in files}
    return write_file(folder.with_suffix(".zip"), zipped(members, method))


def info_zip(folder, *flags):
    run("zip", "-qr", *flags, folder.with_suffix(".zip"), ".", cwd=folder)
    return folder.with_suffix(".zip")


def unzipped(archive):
    run("unzip", "-qo", archive, "-d", folder := archive.parent / "unzipped", status=None)
    return folder


def samples(source):
    return read_all(source, Key(), Bytes(), Label())


def patched(content, magic, offset, format, value, number=0):
    """With a field changed in the record of that number."""
    at = -1
    for _ in range(number + 1):
        at = content.index(magic, at + 1)
    struct.pack_into(format, changed := bytearray(content), at + offset, value)
    return bytes(changed)


def flipped(content, within):
    at = content.index(within) + len(within) // 2
    return content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :]


def noise(size, seed=0):
    """Bytes that deflate to about half."""
    return np.random.default_rng(seed).integers(0, 16, size, np.uint8).tobytes()


# ---- The same as the folder


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", KINDS)
def test_it_gives_the_folders_batches(tmp_path, route, kind, method):
    folder = write_corpus(tmp_path / "data", kind)
    archive = zip_of(folder, method)
    expected = read(folder, kind, count=2)
    for _ in "indexed", "from the stored index":
        assert read(route(archive), kind, count=2) == expected
    states = [emlio.Loader(source, 1, emlio.Index()).state_dict() for source in (archive, folder)]
    assert states[0] == states[1]


@pytest.mark.daemon
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", ["tar", "folder"])
def test_so_it_does_through_caches(tmp_path, cluster, kind, method):
    folder = write_corpus(tmp_path / "data", kind)
    archive, expected = zip_of(folder, method), read(folder, kind, count=2)
    assert read(archive, kind, count=2, cache=emlio.Cache(ram="64M")) == expected
    assert read(cluster(archive, count=2).url, kind, count=2) == expected


@pytest.mark.daemon
@pytest.mark.parametrize("kind", ["tar", "folder"])
def test_and_through_a_daemon_in_front_of_a_daemon(tmp_path, serve, kind):
    folder = write_corpus(tmp_path / "data", kind)
    near = serve(serve(zip_of(folder)).url, "--cache-ram", "64M")
    assert read(near.url, kind) == read(folder, kind)


@pytest.mark.daemon
@pytest.mark.parametrize("method", METHODS)
def test_a_mount_shows_its_files_in_any_order(tmp_path, cluster, method):
    big = noise(9 << 20)
    folder = write_folder(tmp_path / "data", PETS | {"big.npy": big})
    archive = zip_of(folder, method)
    (point := tmp_path / "point").mkdir()
    for source in f"{archive}/", cluster(f"{archive}#format=files", count=1).url:
        with mounted(source, point), open(point / "big.npy", "rb") as file:
            for offset in 8 << 20, 3 << 20, 5, 6 << 20:
                assert os.pread(file.fileno(), 1000, offset) == big[offset : offset + 1000]
            run("diff", "-r", folder, point)


@pytest.mark.parametrize("name", ["a.zip", "*.zip", "{a,b}.zip", "{a.zip,in/a.zip}", ""])
def test_a_mount_shows_the_archive_itself_unless_a_slash_follows(tmp_path, name):
    folder = write_folder(tmp_path / "data", dict.fromkeys(["a.zip", "b.zip", "in/a.zip"], GOOD))
    (point := tmp_path / "point").mkdir()
    with mounted(f"{folder}/{name}", point):
        assert (point / "a.zip").read_bytes() == GOOD
    with mounted(f"{folder}/{name or '{a.zip,b.zip}'}/", point):
        assert next(point.rglob("1.jpg")).read_bytes() == PETS["cat/1.jpg"]


@pytest.mark.parametrize("method", METHODS)
def test_every_format_and_a_folder_within(tmp_path, route, method):
    root = tmp_path / "data"
    write_rows(root / "lines/a.jsonl", ROWS)
    write_file(root / "lines/b.jsonl.gz", gzip.compress(json.dumps(ROWS[0]).encode()))
    write_file(root / "lines/empty.jsonl", b"")
    tokens = tokens_of(200)
    write_megatron(root / "tokens/a.bin", tokens)
    # These begin as zlib does, which must not get them decoded.
    write_file(root / "bare.bin", (bare := np.append(np.uint16(0x9C78), tokens)).tobytes())
    coco = write_coco(root)
    write_file(root / "masks/7.png", png(tokens_of(90 * 120, "uint8").reshape(90, 120)))
    archive = zip_of(root, method)
    assert everything(route(f"{archive}/lines"), emlio.Json()) == [*ROWS, ROWS[0]]
    for name, ids in ("tokens", tokens), ("tokens/a", tokens), ("bare.bin", bare):
        source = route(f"{archive}/{name}#length=9&dtype=uint16")
        assert everything(source, emlio.Tokens()).tolist() == windows_of(ids, 9)
    assert plain(objects_of(route(coco.replace(str(root), str(archive))))) == plain(
        objects_of(coco)
    )
    fields = (image := emlio.Image()), emlio.Mask(like=image)
    for masks in root, archive:
        with emlio.open(route(f"{archive}/images#masks={masks}/masks&unmasked=skip")) as dataset:
            assert (dataset.read(0, fields)[1].ravel() == tokens_of(90 * 120, "uint8")).all()


def test_splits_and_patterns(tmp_path, monkeypatch):
    files = {f"{split}/{name}": split.encode() for split in ("train", "val") for name in PETS}
    folder = write_folder(tmp_path / "data", files)
    zip_of(folder).rename(tmp_path / "DATA.ZIP")
    zip_of(folder)
    monkeypatch.chdir(tmp_path)
    for rest in (
        "#split=val",
        "/train",
        "/train/",
        "//val/../train",
        "/t*",
        "/{train,val}#split=val",
        "/v*/",
    ):
        for archive in "data.zip", "DATA.ZIP", tmp_path / "data.zip", "d*.zip":
            assert samples(f"{archive}{rest}") == samples(f"data{rest}")
    with pytest.raises(ValueError, match=r"data\.zip holds different splits"):
        emlio.open("data.zip")
    for absent in "data.zip/test", "data.zip/x*", "data.zip/train/cat/1.jpg/a", "no.zip/train":
        with pytest.raises(emlio.SourceError, match=r"no such|nothing matches|No such"):
            emlio.open(absent)


def test_several_archives_are_as_several_folders(tmp_path):
    for name, content in PETS.items():
        zip_of(write_folder(tmp_path / f"part{name[4]}", {name: content}))
    assert samples(tmp_path / "part*.zip") == samples(tmp_path / "part{1..3}.zip") == EXPECTED


def test_a_top_folder_and_what_macos_adds(tmp_path):
    junk = {"__MACOSX/pets/cat/._1.jpg": b"x", "pets/.DS_Store": b"x", "pets/dog/._3.jpg": b"x"}
    members = {"pets/": b""} | {f"pets/{name}": content for name, content in PETS.items()} | junk
    archive = write_file(tmp_path / "a.zip", zipped(members))
    assert samples(archive / "pets") == EXPECTED
    assert info(archive)["ignored"] == info(unzipped(archive))["ignored"] == 3
    with pytest.raises(ValueError, match=f"name the folder {archive}/pets"):
        samples(archive)


@pytest.mark.parametrize("flags", [[], ["-0"], ["-9", "-D"], ["-fz"], ["-fd"], ["-0", "-fd", "-X"]])
def test_what_info_zip_writes(tmp_path, flags):
    """Without folders' entries, with ZIP64 records, and with data descriptors."""
    files = PETS | {"dog/é 漢.jpg": b"", "dog/\udce9.jpg": noise(300_000), "eel/a\\b.jpg": b"x"}
    folder = write_folder(tmp_path / "data", files)
    if "-D" not in flags:
        (folder / "an empty class").mkdir()
    assert samples(info_zip(folder, *flags)) == samples(folder)


def test_an_archive_that_was_streamed(tmp_path):
    folder = write_folder(tmp_path / "data", PETS)
    run("sh", "-c", "zip -qr - . | cat >../a.zip", cwd=folder)
    assert samples(tmp_path / "a.zip") == EXPECTED


@pytest.mark.parametrize(
    ("before", "comment", "after"),
    [
        (b"", b"c" * 65535, b""),
        (b"", b"PK\5\6" + bytes(30), b""),
        (b"#!/bin/sh\n" * 1000, b"comment", b""),
        (b"", b"", bytes(512)),
    ],
    ids=["longest comment", "comment like the end", "self-extracting", "padded"],
)
def test_bytes_around_it(tmp_path, before, comment, after):
    content = before + zipped(PETS, comment=comment) + after
    assert samples(write_file(tmp_path / "a.zip", content)) == EXPECTED


def test_bytes_before_one_with_zip64_records(tmp_path):
    archive = info_zip(write_folder(tmp_path / "data", PETS), "-fz")
    assert samples(write_file(archive, b"MZ" * 99 + archive.read_bytes())) == EXPECTED


@pytest.mark.slow
def test_more_members_than_16_bits_count(tmp_path):
    """Their directory is also larger than one read of it."""
    names = [f"{i % 2}/{'n' * 90}{i:05}.jpg" for i in range(66_000)]
    content = zipped({name: name[-9:] for name in names}, STORED)
    zip64 = content.rindex(b"PK\6\6")
    without = content[:zip64] + patched(content[-22:], b"PK\5\6", 10, "<H", 66_000 % 65536)
    for number, archive in enumerate([content, without]):
        found = read_all(write_file(tmp_path / f"{number}.zip", archive), Key(), Bytes())
        assert found == [(name, name[-9:].encode()) for name in sorted(names)]


@pytest.mark.parametrize("zip64", [True, False], ids=["ZIP64", "wrapped, as by macOS"])
def test_members_past_4_gib(tmp_path, monkeypatch, zip64):
    """Holes stand for what lies between them."""
    path = tmp_path / "a.zip"
    with open(path, "wb") as file, zipfile.ZipFile(file, "w") as archive:
        for number, (name, content) in enumerate(PETS.items()):
            archive.start_dir = number * (3 << 30)
            archive.writestr(member(name), content)
        if not zip64:
            monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1 << 40)
            for entry in archive.filelist:
                entry.header_offset %= 1 << 32
            pack = struct.pack
            monkeypatch.setattr(
                struct,
                "pack",
                lambda f, *a: pack(f, *(v % 2**32 if type(v) is int else v for v in a)),
            )
    monkeypatch.undo()
    assert samples(path) == EXPECTED


# ---- Names


def test_names_are_made_safe_as_unzip_makes_them(tmp_path):
    names = ["/cat/1.jpg", "../../cat/./2.jpg", "./dog//3.jpg"]
    members = {"/": b"", "./": b""} | dict(zip(names, PETS.values(), strict=True))
    archive = write_file(tmp_path / "a/b/a.zip", zipped(members))
    assert samples(archive) == samples(unzipped(archive)) == EXPECTED


def test_backslashes_from_windows_are_slashes(tmp_path):
    members = {"cat/": b""} | PETS
    members = [(member(k.replace("/", "\\"), create_system=0), v) for k, v in members.items()]
    archive = write_file(tmp_path / "a.zip", zipped(members))
    assert samples(archive) == samples(unzipped(archive)) == EXPECTED


def keys_of_names(tmp_path, raw, **attributes):
    stand_in = "x" * len(raw)
    content = zipped({member(stand_in, **attributes): b"1"}).replace(stand_in.encode(), raw)
    archive = write_file(tmp_path / "a.zip", content)
    with zipfile.ZipFile(archive) as oracle:
        return read_all(f"{archive}#format=files", Key()), oracle.namelist()


def test_names_in_cp437(tmp_path):
    found, expected = keys_of_names(tmp_path, bytes(range(128, 256)) + b".jpg", create_system=0)
    assert found == expected


def test_names_in_utf8_with_or_without_the_flag(tmp_path):
    name = "é漢😀.jpg"
    archive = write_file(tmp_path / "b.zip", zipped({member(name, create_system=0): b"1"}))
    assert read_all(f"{archive}#format=files", Key()) == [name]
    assert keys_of_names(tmp_path, name.encode(), create_system=0)[0] == [name]


@pytest.mark.parametrize("stale", [False, True])
def test_a_unicode_path_field_counts_unless_the_name_has_changed_since(tmp_path, stale):
    raw, name = "狗.jpg".encode("gbk"), "狗.jpg".encode()
    field = struct.pack("<HHBI", 0x7075, 5 + len(name), 1, zlib.crc32(raw) + stale) + name
    found, _ = keys_of_names(tmp_path, raw, create_system=0, extra=field)
    assert found == [raw.decode("cp437") if stale else name.decode()]


def test_a_member_that_is_there_twice_counts_once(tmp_path):
    assert samples(write_file(tmp_path / "a.zip", zipped([*PETS.items()] * 2))) == EXPECTED


def test_links_within_it_are_followed(tmp_path):
    folder = write_folder(tmp_path / "data", PETS)
    links = {"dog/4.jpg": "../cat/1.jpg", "dog/5.jpg": "4.jpg", "eel": "cat", "cat/up": ".."}
    links |= {"dog/gone": "nothing", "dog/self": "self", ".venv/python": "/usr/bin/python3"}
    (folder / ".venv").mkdir()
    for name, target in (links | {".hidden": "../../outside"}).items():
        (folder / name).symlink_to(target)
    archive = info_zip(folder, "-y")
    assert samples(f"{archive}#others=skip") == samples(f"{folder}#others=skip")
    (point := tmp_path / "point").mkdir()
    with mounted(f"{archive}/", point):
        assert (point / "eel/1.jpg").read_bytes() == PETS["cat/1.jpg"]
    assert info(f"{archive}#others=skip")["warnings"] == info(f"{folder}#others=skip")["warnings"]


# ---- Refusals

CENTRAL, END = b"PK\1\2", b"PK\5\6"
GOOD = zipped(PETS)
WITH_A_ZIP = zipped(PETS | {"dog/a.zip": zipped({"x/1.jpg": b"1"}), "z": bytes(99)}, STORED)
REFUSED = {
    "cut short": (GOOD[:-30], "cut short"),
    "cut at a zip within": (WITH_A_ZIP[: WITH_A_ZIP.index(END) + 22], "cut short"),
    "joined": (GOOD + GOOD, "joined"),
    "start missing": (GOOD[10:], "shorter than its directory"),
    "count": (patched(GOOD, END, 10, "<H", 4), "lacks members"),
    "record": (patched(GOOD, CENTRAL, 2, "<H", 0, 1), "directory is malformed"),
    "overlap": (patched(GOOD, CENTRAL, 42, "<I", 0, 1), "overlap"),
    "beyond the end": (patched(GOOD, CENTRAL, 20, "<I", 1 << 31, 2), "overlap"),
    "size": (patched(GOOD, CENTRAL, 24, "<I", 1 << 29), r"cat/1\.jpg.*two sizes"),
    "NUL": (GOOD.replace(b"cat/1", b"cat\0001"), "holds a NUL"),
    "long name": (zipped({"a/" * 2100 + "b": b""}), "limit of 4096"),
    "two contents": (zipped([*PETS.items(), ("cat/1.jpg", b"new")]), r"1\.jpg.*different members"),
    "file and folder": (zipped(PETS | {"dog": b"x"}), "dog: .*different members"),
    "bzip2": (zipped(PETS, zipfile.ZIP_BZIP2), r"\.jpg: it is compressed by bzip2"),
    "LZMA": (zipped(PETS, zipfile.ZIP_LZMA), "compressed by LZMA"),
    "Deflate64": (patched(GOOD, CENTRAL, 10, "<H", 9), "compressed by Deflate64"),
    "link up": (zipped(PETS | {link("cat/4.jpg"): "../../a.jpg"}), r"4\.jpg.*out of the archive"),
    "absolute link": (zipped(PETS | {link("eel"): "/etc"}), "eel.*out of the archive"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, case):
    content, cause = REFUSED[case]
    with pytest.raises(emlio.DataError, match=rf"a\.zip.*{cause}"):
        emlio.open(write_file(tmp_path / "a.zip", content))


def test_encrypted_and_split_archives_are_refused(tmp_path):
    folder = write_folder(tmp_path / "data", PETS | {"dog/4.jpg": random.randbytes(200_000)})
    for flags, cause in (["-P", "word"], "encrypted"), (["-s", "64k"], "zip -s 0"):
        with pytest.raises(emlio.DataError, match=cause):
            emlio.open(archive := info_zip(folder, *flags))
        archive.unlink()


def test_a_member_that_is_not_asked_for_need_not_be_readable(tmp_path):
    members = {f"train/{name}": content for name, content in PETS.items()}
    members[member("docs/a.pdf", zipfile.ZIP_LZMA)] = b"text"
    assert samples(write_file(tmp_path / "a.zip", zipped(members)) / "train") == EXPECTED


@pytest.mark.parametrize("sizes", [[8 << 20], [1 << 19] * 16], ids=["one member", "many"])
def test_a_bomb_is_refused_by_the_limits_on_inflation(tmp_path, monkeypatch, sizes):
    members = {f"a/{i}.jpg": bytes(size) for i, size in enumerate(sizes)}
    if len(sizes) == 1:
        members["a/ballast.jpg"] = random.randbytes(1 << 17)
    archive = write_file(tmp_path / "a.zip", zipped(members))
    monkeypatch.setenv("EMLIO_MAX_INFLATED", "1M")
    with pytest.raises(emlio.DataError, match=r"limit of 500 to 1; \$EMLIO_MAX_INFLATION_RATIO"):
        emlio.open(archive)
    monkeypatch.setenv("EMLIO_MAX_INFLATION_RATIO", "1100")
    assert len(emlio.open(archive)) == len(members)


def test_what_is_only_named_or_only_made_as_a_zip_keeps_its_treatment(tmp_path):
    folder = write_folder(tmp_path / "folder.zip", PETS)
    assert samples(folder) == EXPECTED
    assert samples(write_file(folder / "in.zip", GOOD)) == EXPECTED
    np.savez(tmp_path / "a.npz", x=np.zeros(3))
    tar = write_tar(tmp_path / "tar.zip", {"a.npz": (tmp_path / "a.npz").read_bytes()})
    assert info(tar)["format"] == "tar"
    write_folder(tmp_path, {"a.docx": GOOD, "page.zip": b"<html>\n</html>\n", "in/a.zip": GOOD})
    causes = {
        "a.npz": "NumPy",
        "a.docx": r"ends in \.zip",
        "page.zip": "HTML",
        "in": r"ends in \.zip",
    }
    for name, cause in causes.items():
        with pytest.raises(emlio.Error, match=cause):
            emlio.open(tmp_path / name)


# ---- Damage and change


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", [1000, 17 << 20], ids=["small", "larger than one read"])
def test_a_damaged_member_is_one_bad_sample(tmp_path, route, method, size):
    victim = random.Random(0).randbytes(size)
    content = flipped(zipped(PETS | {"cat/2.jpg": victim}, method), victim[500:520])
    with emlio.open(route(write_file(tmp_path / "a.zip", content))) as dataset:
        with pytest.raises(emlio.DataError, match=r"cat/2\.jpg.*fails its CRC"):
            dataset.read(1, Bytes())
        assert [bytes(dataset.read(i, Bytes())) for i in (0, 2)] == [b"one" * 50, b"three" * 50]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (patched(GOOD, b"PK\3\4", 2, "<H", 0, 1), "not where its directory says"),
        (patched(GOOD, b"PK\3\4", 39, "<B", 7, 1), "cannot be inflated"),
        (patched(GOOD, CENTRAL, 24, "<I", 151, 1), "cannot be inflated"),
        (patched(GOOD, CENTRAL, 24, "<I", 149, 1), "fails its CRC"),
    ],
    ids=["header", "stream", "shorter than stated", "longer than stated"],
)
def test_so_is_one_that_belies_the_directory(tmp_path, content, cause):
    with pytest.raises(emlio.DataError, match=rf"cat/2\.jpg.*{cause}"):
        samples(write_file(tmp_path / "a.zip", content))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["a.tar", "a.jsonl"])
def test_a_damaged_shard_does_not_open(tmp_path, name, method):
    """Neither format has a CRC of its own."""
    text = random.Random(0).randbytes(300_000).hex().encode()
    tar = write_tar(tmp_path / "a.tar", {"1.txt": text, "2.txt": b"2"}).read_bytes()
    shard = tar if name == "a.tar" else b'{"a": "%s"}\n{}\n' % text
    content = patched(zipped({name: shard}, method), CENTRAL, 16, "<I", 0)
    with pytest.raises(emlio.DataError, match=rf"{name}.*fails its CRC"):
        emlio.open(write_file(tmp_path / "a.zip", content))


@pytest.mark.parametrize("how", ["rewritten", "renamed over", "removed"])
def test_an_archive_that_changes_is_not_mixed_with_the_old(tmp_path, route, how):
    archive = write_file(tmp_path / "a.zip", zipped(PETS, STORED))
    new = {name: content.upper() for name, content in PETS.items()}
    source = route(archive)
    with emlio.open(source) as dataset:
        if how != "rewritten":
            archive.unlink()
        if how != "removed":
            os.utime(write_file(archive, zipped(new, STORED)), (1, 1))
        with pytest.raises(emlio.DataError, match=r"has changed|has gone"):
            dataset.read(0, Bytes())
    if how != "removed":
        assert read_all(source, Bytes()) == list(new.values())


def test_a_chmod_of_the_archive_changes_nothing(tmp_path):
    for kind in "folder", "tar":
        folder = write_corpus(tmp_path / kind, kind)
        with emlio.open(archive := zip_of(folder, STORED)) as dataset:
            archive.chmod(0o755)
            assert read(dataset, kind) == read(folder, kind)


# ---- What it costs


def test_over_the_web_a_sample_is_one_request(tmp_path):
    folder = write_corpus(tmp_path / "data", "folder")
    zip_of(folder)
    with faulty_server(tmp_path) as server, emlio.open(f"{server.url}/data.zip") as dataset:
        assert len(server.requests) < len(dataset) / 4
        server.requests.clear()
        assert bytes(dataset.read(5, Bytes())) == (folder / "000/005.jpg").read_bytes()
        assert len(server.requests) == 1
        assert read(dataset, "folder") == read(folder, "folder")


def test_a_deflated_shard_is_inflated_once(tmp_path):
    members = {f"{i:03}.jpg": noise(40_000, i) for i in range(200)}
    archive = zip_of(write_tar(tmp_path / "data/a.tar", members).parent)
    with faulty_server(tmp_path) as server:
        for most in 1.2 * archive.stat().st_size, 70_000:
            server.bytes_sent = 0
            with emlio.Loader(f"{server.url}/data.zip", 200, (Key(), Bytes("jpg"))) as loader:
                [(keys, contents)] = loader
                assert {
                    f"{k}.jpg": bytes(c) for k, c in zip(keys, contents, strict=True)
                } == members
            assert server.bytes_sent < most


def test_a_server_need_not_admit_to_a_folder_that_is_named_as_a_zip(tmp_path):
    write_tar(tmp_path / "folder.zip/a.tar", {"1.jpg": b"1"})
    with faulty_server(tmp_path) as server:
        assert read_all(f"{server.url}/folder.zip/a.tar", Bytes("jpg")) == [b"1"]


def test_a_daemon_withholds_of_an_archive_what_it_would_of_the_folder(tmp_path, serve):
    members = {f"train/{name}": content for name, content in PETS.items()}
    members |= {"train/.env": b"key", "test/cat/9.jpg": b"held out"}
    daemon = serve(write_file(tmp_path / "a.zip", zipped(members)) / "train")
    (point := tmp_path / "point").mkdir()
    with mounted(daemon.url, point):
        assert {str(p.relative_to(point)) for p in point.rglob("*") if p.is_file()} == set(PETS)


@pytest.mark.parametrize("method", METHODS)
def test_and_its_own_secrets_under_any_name(tmp_path, serve, method, monkeypatch):
    secret = b"[default]\naws_secret_access_key = hush\n"
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(write_file(tmp_path / "keys", secret)))
    kept = PETS | {"cat/same-size.jpg": secret.upper(), "cat/empty.txt": b""}
    members = kept | {"notes.txt": secret, "cat/0.jpg": secret, link("dog/4.jpg"): "../notes.txt"}
    archive = write_file(tmp_path / "a.zip", zipped(members, method))
    daemon = serve(archive, "--all-files")
    assert sorted(read_all(daemon.url, Bytes())) == sorted(filter(None, kept.values()))
    (point := tmp_path / "point").mkdir()
    with mounted(daemon.url, point):
        assert {str(p.relative_to(point)) for p in point.rglob("*") if p.is_file()} == set(kept)


def test_the_commands_take_it(tmp_path):
    folder = write_corpus(tmp_path / "data", "folder")
    archive = zip_of(folder)
    run_emlio("verify", archive)
    run_emlio("pack", archive, "--out", tmp_path / "packed")
    assert read_all(tmp_path / "packed", Bytes(), Label()) == read_all(folder, Bytes(), Label())
