"""WebDataset tar shards, against webdataset and tarfile."""

import io
import tarfile

import numpy as np
import pytest
import webdataset

import emlio
from emlio import Bytes, Key, Label, Record
from tests.support.reading import ODD_NAMES, info, read_all, warnings_of
from tests.support.writers import write_file, write_tar

DIALECTS = {"ustar": tarfile.USTAR_FORMAT, "gnu": tarfile.GNU_FORMAT, "pax": tarfile.PAX_FORMAT}
dialects = pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)


def read_with_webdataset(path, *fields):
    with path.open("rb") as stream:
        files = webdataset.tariterators.tar_file_expander([{"url": str(path), "stream": stream}])
        samples = webdataset.tariterators.group_by_keys(files)
        return [tuple(sample[field] for field in fields) for sample in samples]


def headers_of(path):
    with tarfile.open(path) as tar:
        return tar.getmembers()


def numbered(count, start=0):
    return {f"{i:03}.cls": b"%d" % i for i in range(start, start + count)}


def test_shards_written_by_webdataset_are_read(tmp_path, route):
    rng = np.random.default_rng(0)
    with webdataset.ShardWriter(str(tmp_path / "%02d.tar"), maxcount=12, verbose=0) as writer:
        for i in range(30):
            image = rng.bytes(rng.choice([0, 1, 511, 512, 513, 70_000]))
            writer.write({"__key__": f"d/{i % 13}", "jpg": image, "cls": i, "txt": f"text {i}"})
    expected = [
        (key, image, int(label), text)
        for shard in sorted(tmp_path.iterdir())
        for key, image, label, text in read_with_webdataset(shard, "__key__", "jpg", "cls", "txt")
    ]
    assert len(expected) == 30
    assert read_all(route(tmp_path), Key(), Bytes(), Label(), Bytes("txt")) == expected


@dialects
def test_names_are_split_as_webdataset_splits_them(tmp_path, route, dialect):
    keys = ["./v1.0/a", "/root/.cache/b", "x" * 91, "d" * 150 + "/e", "d" * 150 + "/f"]
    keys += ODD_NAMES[:-1]
    if dialect != tarfile.USTAR_FORMAT:
        keys += ["long" * 300 + "1", "long" * 300 + "2"]
    members = {f"{key}.Seg.PNG": b"%d" % i for i, key in enumerate(keys)}
    path = write_tar(tmp_path / "a.tar", members, dialect)
    found = read_all(route(path), Key(), Bytes("seg.png"))
    assert found == read_with_webdataset(path, "__key__", "seg.png")
    assert [key for key, _ in found] == keys


def rewrite_header(path, changes):
    """Changes the first header at the given offsets, and mends its checksum."""
    data = bytearray(path.read_bytes())
    for offset, content in {**changes, 148: b" " * 8}.items():
        data[offset : offset + len(content)] = content
    data[148:155] = b"%06o\0" % sum(data[:512])
    path.write_bytes(data)


@pytest.mark.parametrize(
    "changes",
    [
        {156: b"\0", 257: bytes(8)},
        {156: b"7"},
        {124: b"\x80" + (1).to_bytes(11, "big")},
        {124: b"          1 "},
    ],
    ids=["v7", "contiguous", "binary size", "spaces"],
)
def test_rarer_headers_are_read(tmp_path, changes):
    path = write_tar(tmp_path / "a.tar", numbered(2), tarfile.USTAR_FORMAT)
    rewrite_header(path, changes)
    assert [header.size for header in headers_of(path)] == [1, 1]
    assert read_all(path, Label()) == [0, 1]


def test_pax_headers_override_unless_they_are_empty(tmp_path):
    first, second = tarfile.TarInfo("wrong.txt"), tarfile.TarInfo("b.cls")
    first.pax_headers, second.pax_headers, second.size = {"path": "a.cls", "size": "2"}, {}, 1
    second.pax_headers["path"] = ""
    blocks = [tarfile.TarInfo.create_pax_global_header({"comment": "x"})]
    blocks += [first.tobuf(), b"12".ljust(512, b"\0"), second.tobuf(), b"3".ljust(1536, b"\0")]
    path = write_file(tmp_path / "a.tar", b"".join(blocks))
    assert read_all(path, Key(), Label()) == [("a", 12), ("b", 3)]


def test_scattered_members_make_whole_samples(tmp_path, route):
    members = [("b.jpg", b"B"), ("a.png", b"A"), ("a.cls", b"1"), ("c.cls", b"2"), ("b.cls", b"0")]
    members += [("c.jpeg", b"C"), ("a.png", b"again"), ("a.cls", b"3")]
    found = read_all(route(write_tar(tmp_path / "a.tar", members)), Key(), Bytes(), Label())
    assert found == [("b", b"B", 0), ("a", b"A", 1), ("c", b"C", 2), ("a", b"again", 3)]


def write_members(path, names):
    """Each holds its place. A name may come twice."""
    return write_tar(path, [(name, b"%d" % place) for place, name in enumerate(names)])


@pytest.mark.parametrize("fields", [["cls"], ["jpg", "cls"], ["cls", "jpg", "json"]])
@pytest.mark.parametrize("times", [2, 3])
def test_a_sample_written_again_at_once_is_another_sample(tmp_path, fields, times):
    path = write_members(tmp_path / "a.tar", [f"a.{field}" for field in fields] * times)
    first = fields.index("cls")
    assert read_all(path, Label()) == list(range(first, len(fields) * times, len(fields)))


@pytest.mark.parametrize(
    "names", ["a.jpg a.jpg a.cls a.cls", "a.jpg a.cls a.jpg", "a.cls a.jpg a.jpg"]
)
def test_repeats_that_make_no_whole_samples_are_refused(tmp_path, names):
    with pytest.raises(emlio.DataError, match="has the field 'jpg' twice"):
        emlio.open(write_members(tmp_path / "a.tar", names.split()))


@pytest.mark.parametrize("name", ["cat.{}.jpg", "d/2021.03.{}.png", "1.2.840.{}.dcm"])
@pytest.mark.parametrize("others", [[], ["labels.csv"]])
def test_names_with_dots_are_not_folded_into_one_sample(tmp_path, name, others):
    path = write_tar(
        tmp_path / "a.tar", dict.fromkeys([*map(name.format, range(50)), *others], b"x")
    )
    with pytest.raises(ValueError, match=r"several dots.*#format=tar"):
        emlio.open(path)
    assert len(emlio.open(f"{path}#format=tar")) == 1 + len(others)


@pytest.mark.parametrize("others", [[], ["cls"]])
def test_numbered_views_are_fields(tmp_path, others):
    fields = [*(f"{view}.jpg" for view in range(4)), *others]
    members = {f"{key}.{field}": b"1" for key in "abcdef" for field in fields}
    assert len(emlio.open(write_tar(tmp_path / "a.tar", members))) == 6


def test_a_field_twice_in_one_sample_is_refused(tmp_path):
    with pytest.raises(emlio.DataError, match=r"a\.tar.*sample x has the field 'jpg' twice"):
        emlio.open(write_tar(tmp_path / "a.tar", {"x.jpg": b"1", "x.JPG": b"2"}))


def test_litter_is_counted_and_neither_splits_nor_adds_samples(tmp_path):
    litter = ["d/._a.jpg", ".DS_Store", "d/Thumbs.db", "README", "__meta__/x.json"]
    litter += [f"d/{folder}/a.jpg" for folder in (".ipynb_checkpoints", "__MACOSX", "@eaDir/x")]
    members = {"d/a.jpg": b"A", **dict.fromkeys(litter, b"x"), "d/a.cls": b"1"}
    path = write_tar(tmp_path / "a.tar", members)
    assert read_all(path, Key(), Bytes(), Label()) == [("d/a", b"A", 1)]
    assert info(path)["ignored"] == len(litter)


@pytest.mark.parametrize("kind", [tarfile.LNKTYPE, tarfile.SYMTYPE], ids=["hard", "symbolic"])
def test_links_are_left_out_only_on_request(tmp_path, kind):
    link = tarfile.TarInfo("copy.cls")
    link.type, link.linkname = kind, "000.cls"
    path = write_tar(tmp_path / "a.tar", numbered(1))
    with tarfile.open(path, "a") as tar:
        tar.addfile(link)
    with pytest.raises(emlio.DataError, match=r"a\.tar: 1 members are links.*#partial=true"):
        emlio.open(path)
    assert read_all(f"{path}#partial=true", Key()) == ["000"]


def test_a_shard_with_members_but_no_samples_is_warned_of(tmp_path):
    write_tar(tmp_path / "a.tar", numbered(1))
    write_tar(tmp_path / "b.tar", {"no_extension": b"1"})
    write_tar(tmp_path / "c.tar", {})
    assert [warning[:22] for warning in info(tmp_path)["warnings"]] == ["b.tar holds no samples"]


def test_sparse_members_are_refused(tmp_path):
    old = write_tar(tmp_path / "old.tar", numbered(1), tarfile.GNU_FORMAT)
    rewrite_header(old, {156: b"S"})
    header = tarfile.TarInfo("a.cls")
    header.pax_headers = {"GNU.sparse.major": "1"}
    for path in old, write_file(tmp_path / "new.tar", header.tobuf() + bytes(1024)):
        with pytest.raises(emlio.DataError, match="sparse"):
            emlio.open(path)


def test_missing_fields_are_named(tmp_path, route):
    source = route(write_tar(tmp_path / "a.tar", {"a.cls": b"1", "b.jpg": b"", "b.txt": b""}))
    with pytest.raises(emlio.DataError, match=r"a\.tar: sample 1 \(b\).*'label'.*: jpg, txt"):
        read_all(source, Label())
    with pytest.raises(ValueError, match=r"'json'.*: cls, jpg, txt"):
        read_all(source, Bytes("json"))
    with pytest.raises(ValueError, match=r"Record\(\) needs TFRecord"):
        read_all(source, Record())


@dialects
def test_a_cut_anywhere_before_the_end_marker_is_refused(tmp_path, dialect):
    members = {"a.jpg": bytes(1500), "d" * 120 + "/b.jpg": b"x" * 512, "c.jpg": b""}
    path = write_tar(tmp_path / "a.tar", members, dialect)
    whole, end = path.read_bytes(), headers_of(path)[-1].offset_data
    write_tar(tmp_path / "b.tar", members, dialect)
    for size in (block + more for block in range(0, end + 1, 512) for more in (0, 1, 300, 511)):
        path.write_bytes(whole[:size])
        for source in tmp_path, [f"{path}#format=tar", tmp_path / "b.tar"]:
            with pytest.raises(emlio.DataError, match=r"a\.tar.*(cut short|empty)"):
                emlio.open(source)


def test_a_damaged_header_is_refused(tmp_path):
    path = write_tar(tmp_path / "a.tar", numbered(3))
    whole = path.read_bytes()
    for place in 0, 124, 134, 150, 156, 511:
        damaged = bytearray(whole)
        damaged[1024 + place] ^= 1
        with pytest.raises(emlio.DataError, match=r"a\.tar: offset 1024: .*damaged"):
            emlio.open(write_file(path, damaged))


@pytest.mark.parametrize(("start", "size"), [(0, 4096), (4096, 4096), (8192, 2048), (0, 32768)])
def test_a_hole_of_zeros_over_whole_members_is_refused(tmp_path, start, size):
    data = bytearray(write_tar(tmp_path / "a.tar", numbered(60)).read_bytes())
    data[1024 + start : 1024 + start + size] = bytes(size)
    with pytest.raises(emlio.DataError, match=f"offset {1024 + start}: zeros"):
        emlio.open(write_file(tmp_path / "a.tar", data))


def test_a_file_that_was_allocated_but_not_filled_does_not_pass_silently(tmp_path):
    path = write_tar(tmp_path / "a.tar", numbered(3) | {"long" * 50 + ".cls": b"3"})
    whole = path.read_bytes()
    assert warnings_of(path) == ""
    for record in 126 * 512, 1 << 20:
        assert len(emlio.open(write_file(path, whole.ljust(record, b"\0")))) == 4
    for kept, zeros in (2048, 100_000), (2048, 100_352), (2048, 5 << 20), (4096, 1024):
        unfinished = whole[:kept] + bytes(zeros)
        with pytest.raises(emlio.DataError, match="unfinished"):
            emlio.open(write_file(path, unfinished))


@pytest.mark.parametrize("padded", [True, False])
@pytest.mark.parametrize("count", [1, 9, 10])
def test_concatenated_archives_are_read_to_the_end(tmp_path, padded, count):
    first = write_tar(tmp_path / "a.tar", numbered(count)).read_bytes()
    first = first if padded else first[: 1024 * (count + 1)]
    second = write_tar(tmp_path / "a.tar", numbered(2, count)).read_bytes()
    path = write_file(tmp_path / "a.tar", first + second + second)
    with tarfile.open(fileobj=io.BytesIO(path.read_bytes()), ignore_zeros=True) as tar:
        assert read_all(path, Label()) == [int(tar.extractfile(m).read()) for m in tar]
    with pytest.raises(emlio.DataError, match="cut short"):
        emlio.open(write_file(path, first + second[:100]))
