"""Every file of a source is taken once, is known litter or metadata, or is a reason to stop."""

import gzip
import io
import json
import lzma
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emlio
from emlio import Key, Label
from tests.support.processes import run_emlio, url_of
from tests.support.reading import info, read_all
from tests.support.writers import (
    write_file,
    write_folder,
    write_names,
    write_numbered,
    write_shards,
    write_tar,
    write_tfrecord,
)

LINES = b'{"label": 0}\n{"label": 1}\n'
ROWS = [{"label": 2}, {"label": 3}]
BINARY = bytes(range(256))
UNREAD = {
    "b.parquet": b"PAR1" + BINARY,
    "b.arrow": b"ARROW1\0\0" + BINARY,
    "b.json": json.dumps(ROWS).encode(),
    "deep/b.json": json.dumps(ROWS, indent=2).encode(),
    "b.jsonl.zst": b"\x28\xb5\x2f\xfd" + BINARY,
    "b.jsonl.lzma": lzma.compress(LINES, lzma.FORMAT_ALONE),
    "b.csv": b"label\n2\n",
    "b.zip": b"PK\x03\x04" + BINARY,
    "b.h5": b"\x89HDF\r\n\x1a\n" + BINARY,
    "b.wav": b"RIFF",
    "b.dat": BINARY,
}


@pytest.mark.parametrize("name", UNREAD)
def test_a_part_in_another_format_is_never_dropped(tmp_path, name):
    write_folder(tmp_path, {"a.jsonl": LINES * 9, name: UNREAD[name]})
    for source in tmp_path, tmp_path / "*", [tmp_path / "a.jsonl", tmp_path / name]:
        with pytest.raises(emlio.DataError, match=name.split("/")[-1]):
            emlio.open(source)
    assert len(emlio.open(tmp_path / "*.jsonl")) == 18
    if ".jsonl" not in name:
        assert len(emlio.open(f"{tmp_path}#format=jsonl")) == 18


@pytest.mark.parametrize(
    ("name", "content"),
    [("001.parquet", b"PAR1"), ("001.jsonl", LINES), ("big.jsonl", LINES * 999), ("a.bin", BINARY)],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_nor_beside_binary_shards(tmp_path, name, content):
    write_file(write_tar(tmp_path / "000.tar", {"a.cls": b"1"}).with_name(name), content)
    with pytest.raises(emlio.DataError, match=f"{name}.*#format=tar"):
        emlio.open(tmp_path)
    assert len(emlio.open(f"{tmp_path}#format=tar")) == 1


def test_metadata_beside_shards_needs_no_setting(tmp_path):
    for shard in "00000", "00001":
        write_tar(tmp_path / f"tars/{shard}.tar", {"a.cls": b"1"})
        others = {".parquet": b"PAR1", "_stats.json": b"{}", ".jsonl": LINES}
        write_folder(tmp_path / "tars", {shard + end: content for end, content in others.items()})
    metadata = {"README.md": b"#", "Makefile": b"all:\n", "labels.json": b'["a"]', "logo.png": b"x"}
    metadata |= {"dataset_info.json": b"{}", "notes.txt": b"a", "assets/plot.png": b"x"}
    write_folder(tmp_path / "tars", metadata | {"index.csv": b"a", "captions.csv": b"a"})
    write_folder(tmp_path / "lines", metadata | {"data/a.jsonl": LINES})
    assert [len(emlio.open(tmp_path / name)) for name in ("tars", "lines")] == [2, 2]
    assert sorted(dict(emlio.open(tmp_path / "lines").ignored)) == sorted(metadata)


@pytest.mark.parametrize("end", ["jfif", "JPE", "gif", "avif", "heic", "jxl", "jp2"])
def test_every_image_is_a_sample(tmp_path, end):
    write_names(tmp_path, "cat/0.jpg", f"dog/0.{end}")
    assert read_all(tmp_path, Key(), Label()) == [("cat/0.jpg", 0), (f"dog/0.{end}", 1)]
    assert read_all(f"{tmp_path}#format=folder", Key()) == ["cat/0.jpg"]


@pytest.mark.parametrize(
    "name",
    ["stray.jpg", "dog/1.dcm", "dog/1", "dog/1.mp4", "dog/1.npy", "eel.zip", "a.tfrecord.gz"],
)
def test_an_unexplained_file_among_classes_stops_it(tmp_path, name):
    write_file(write_names(tmp_path, "cat/0.jpg", "dog/0.jpg") / name, BINARY)
    with pytest.raises(ValueError, match=f"{name}.*#others=skip"):
        emlio.open(tmp_path)
    dataset = emlio.open(f"{tmp_path}#others=skip")
    assert (len(dataset), list(dict(dataset.ignored))) == (2, [name])


@pytest.mark.parametrize("name", ["gone", "a/gone", "a/deep/gone"])
def test_a_link_that_may_have_been_a_folder_stops_it(tmp_path, name):
    write_names(tmp_path, "a/deep/x.jpg", "b/x.jpg")
    (tmp_path / name).symlink_to("nowhere")
    with pytest.raises(ValueError, match=name):
        emlio.open(tmp_path)
    assert "leads nowhere" in dict(emlio.open(f"{tmp_path}#format=folder").ignored)[name]


def test_files_of_two_kinds_need_a_choice(tmp_path):
    write_names(tmp_path, "a.jpg", "b.jpg", "c.mp4")
    with pytest.raises(ValueError, match=r"c\.mp4.*#others=skip"):
        emlio.open(tmp_path)
    assert read_all(f"{tmp_path}#others=skip", Key()) == ["a.jpg", "b.jpg"]


@pytest.mark.parametrize("folder", ["", "pics/"])
def test_images_and_larger_lines_need_a_choice(tmp_path, folder):
    write_file(
        write_names(tmp_path, *(f"{folder}{i}.jpg" for i in range(4))) / "a.jsonl", LINES * 9
    )
    with pytest.raises(ValueError, match=r"4 images.*a\.jsonl.*#format=jsonl"):
        emlio.open(tmp_path)
    (tmp_path / "a.jsonl").rename(tmp_path / "metadata.jsonl")
    assert len(emlio.open(tmp_path)) == 4


@pytest.mark.parametrize("files", [[], ["README"], ["inner/.keep"], ["a.parquet"]], ids=str)
def test_a_folder_that_adds_nothing_to_a_list_stops_it(tmp_path, files):
    (shard,) = write_shards(tmp_path, "a")
    (tmp_path / "unmounted").mkdir()
    empty = write_folder(tmp_path / "unmounted", dict.fromkeys(files, b"text"))
    for source in empty, [shard, empty]:
        with pytest.raises(emlio.SourceError, match="unmounted: no samples"):
            emlio.open(source)


def npy(*shape, dtype="f4"):
    np.save(out := io.BytesIO(), np.zeros(shape, dtype))
    return out.getvalue()


@pytest.mark.parametrize(
    "arrays",
    [
        {"x.npy": npy(9, 3), "y.npy": npy(9, 3)},
        {"pixels.npy": npy(9, 3, 3), "kinds.npy": npy(9, dtype="i8")},
        {f"emb_{i}.npy": npy(2000, 2) for i in range(3)},
        {"everything.npy": npy(9, 3)},
        {f"{name}_{i:03}.npy": npy(9) for name in ("features", "labels") for i in range(20)},
    ],
    ids=["named", "shaped", "long", "one", "sharded"],
)
def test_arrays_of_rows_are_not_samples(tmp_path, arrays):
    with pytest.raises(ValueError, match=r"rows.*#format=files"):
        emlio.open(write_folder(tmp_path, arrays))
    assert len(emlio.open(f"{tmp_path}#format=files")) == len(arrays)


def test_an_array_for_each_sample_needs_no_setting(tmp_path):
    assert len(emlio.open(write_folder(tmp_path, {f"{c}.npy": npy(9, 3) for c in "abcxyz"}))) == 6


COPIES = [f"a.tfrecord{end}" for end in (".bak", ".tmp", "~", ".1", ".orig", " (1)")]
COPIES += ["a (1).tfrecord", "a - Copy.tfrecord", "Copy of a.tfrecord", "backup/a.tfrecord"]
COPIES += ["a 2.tfrecord", "a_old.tfrecord"]


def test_copies_of_a_shard_are_left_out(tmp_path):
    (shard,) = write_shards(tmp_path, "a.tfrecord")
    write_folder(tmp_path, dict.fromkeys(COPIES, shard.read_bytes()))
    write_file(tmp_path / "a.tfrecord.gz", gzip.compress(shard.read_bytes()))
    dataset = emlio.open(tmp_path)
    assert len(dataset) == 1
    assert dict(dataset.ignored) == dict.fromkeys(
        [*COPIES, "a.tfrecord.gz"], "a copy of a.tfrecord"
    )
    for source in tmp_path / "a*", sorted(tmp_path.glob("a*")):
        assert len(emlio.open(source)) == 1


@pytest.mark.parametrize("name", ["a.tfrecord.bak", "a (1).tfrecord", "b.tfrecord.part"])
def test_a_copy_that_equals_no_shard_stops_it(tmp_path, name):
    paths = write_shards(tmp_path, "a.tfrecord", name)
    with pytest.raises(emlio.DataError, match="is named as a"):
        emlio.open(tmp_path)
    assert read_all(paths, Label()) == [0, 1]


def test_shards_under_ordinary_names_are_all_taken(tmp_path):
    for name in "a.tfrecord", "b.tfrecord", "x/a.tfrecord", "p.1", "p.2", "copyright":
        write_tfrecord(tmp_path / name, [b"equal"])
    write_shards(tmp_path, "data (1)", "data (2)", "log", "log.1")
    assert len(emlio.open(tmp_path)) == 10


def test_shards_that_a_link_shows_again_are_taken_once(tmp_path):
    write_shards(tmp_path, "v1/a", "v1/b")
    (tmp_path / "latest").symlink_to("v1")
    assert read_all(tmp_path, Label()) == [0, 1]


def test_what_only_reads_as_a_shard_is_left_out(tmp_path):
    write_shards(tmp_path / "tf", "a.tfrecord", "logs/events.out.tfevents.1.h", "_temporary/b")
    write_folder(tmp_path / "lines", {"data.jsonl": LINES * 2, "metadata.jsonl": LINES})
    write_folder(tmp_path / "tokens", {"a.bin": bytes(16), "tokenizer.bin": bytes(8)})
    sources = "tf", "lines", "tokens#dtype=uint16&length=4"
    assert [len(emlio.open(f"{tmp_path}/{name}")) for name in sources] == [1, 4, 2]


def test_leaving_out_other_files_trusts_no_more_labels(tmp_path):
    write_file(write_names(tmp_path, "images/0.jpg", "images/1.jfif") / "x.dat", BINARY)
    assert len(emlio.open(f"{tmp_path}#others=skip")) == 2
    with pytest.raises(ValueError, match="no labels"):
        read_all(f"{tmp_path}#others=skip", Label())


def test_versions_of_a_dataset_need_a_choice(tmp_path):
    write_shards(tmp_path, "3.0.0/a", "3.0.1/a")
    with pytest.raises(ValueError, match="several versions"):
        emlio.open(tmp_path)


def test_a_hub_cache_is_read_through_its_snapshot(tmp_path):
    write_shards(tmp_path, "blobs/0a", "blobs/1b")
    (snapshot := tmp_path / "snapshots/c0ffee").mkdir(parents=True)
    for i, blob in enumerate(["0a", "1b"]):
        (snapshot / f"train-{i:05}-of-00002.tfrecord").symlink_to(f"../../blobs/{blob}")
    with pytest.raises(ValueError, match="snapshots"):
        emlio.open(tmp_path)
    assert read_all(snapshot, Label()) == [0, 1]


@pytest.mark.parametrize("folder", ["", "index", "cache/emlio"])
def test_a_cache_folder_within_the_source_adds_nothing(tmp_path, folder):
    shard = write_tar(tmp_path / "a.tar", {"0.cls": b"7"})
    write_file(tmp_path / "shards/a.tar.gz", gzip.compress(shard.read_bytes()))
    write_names(tmp_path / "tree", "dog/0.jpg", "zebra/0.jpg")
    for name, labels in ("shards", [7]), ("tree", [0, 1]):
        (index_dir := tmp_path / name / folder).mkdir(parents=True, exist_ok=True)
        for _ in range(2):
            assert emlio.open(tmp_path / name, index_dir=index_dir).labels().tolist() == labels
            run_emlio("index", "--checksums", "--crops", tmp_path / name, "--index-dir", index_dir)
        assert read_all(tmp_path / name, Label()) == labels


def lose(path, how):
    """Cuts between two records, or within one."""
    content = path.read_bytes()
    first = 16 + int.from_bytes(content[:8], "little")
    path.write_bytes(content[: {"empty": 0, "between": first, "within": first + 20}.get(how, 0)])
    if how == "missing":
        path.unlink()


@pytest.mark.parametrize("name", ["x-{:05}-of-00003", "d/x.tfrecord-{}-of-3", "{}_of_3.tfrecord"])
@pytest.mark.parametrize("how", ["missing", "empty", "within"])
@pytest.mark.parametrize("absent", [0, 2])
def test_a_series_has_all_its_shards(tmp_path, name, how, absent):
    paths = [write_tfrecord(tmp_path / name.format(i), [{"label": i}] * 2) for i in range(3)]
    write_folder(tmp_path, {f"{name.format(i)}.idx": b"0 1" for i in range(3)})
    assert len(emlio.open(tmp_path)) == 6
    lose(paths.pop(absent), how)
    for source in tmp_path, tmp_path / "*":
        with pytest.raises(emlio.DataError, match="#partial=true"):
            emlio.open(source)
        assert len(emlio.open(f"{source}#partial=true")) == 4
    assert [len(emlio.open(named)) for named in (paths, paths[0])] == [4, 2]


def test_a_series_of_lines_is_not_cut(tmp_path):
    write_folder(tmp_path, {"p-0-of-2.jsonl": LINES, "p-1-of-2.jsonl": LINES[:-4]})
    with pytest.raises(emlio.DataError, match=r"cut short.*#partial=true"):
        emlio.open(tmp_path)
    assert len(emlio.open(f"{tmp_path}#partial=true")) == 2


def test_two_series_of_one_name_stop_it(tmp_path):
    write_shards(tmp_path, "s-0-of-1", "s-0-of-2", "s-1-of-2")
    with pytest.raises(emlio.DataError, match=r"two series.*\*-of-2"):
        emlio.open(tmp_path)


def test_tfds_states_the_length_of_each_shard(tmp_path):
    paths = [write_tfrecord(tmp_path / f"d-train.tfrecord-{i}-of-2", [b"x"] * 2) for i in range(2)]
    description = {"name": "d", "splits": [{"name": "train", "shardLengths": ["2", "2"]}]}
    write_file(tmp_path / "dataset_info.json", json.dumps(description).encode())
    assert len(emlio.open(tmp_path)) == 4
    lose(paths[0], "between")
    with pytest.raises(emlio.DataError, match=r"dataset_info\.json states 4 samples"):
        emlio.open(tmp_path)


@pytest.fixture
def packed(tmp_path):
    source = write_numbered(tmp_path / "source", 14)
    run_emlio("pack", source, "--out", tmp_path / "packed", "--shard-size", "300")
    return sorted((tmp_path / "packed").glob("*.tfrecord"))


@pytest.mark.parametrize("how", ["missing", "empty", "between", "within"])
@pytest.mark.parametrize("which", [0, -1])
def test_a_packed_folder_has_all_its_samples(packed, how, which):
    folder = packed[0].parent
    lose(packed[which], how)
    for source in folder, folder / "*.tfrecord", folder.parent / "pack*":
        with pytest.raises(emlio.DataError, match="#partial=true"):
            emlio.open(source)
    assert 0 < len(emlio.open(f"{folder}#partial=true")) < 14
    assert "emlio-pack.json states 14" in run_emlio("verify", folder, status=1).stdout


def test_counts_are_judged_over_all_the_daemons(tmp_path, packed, serve, push):
    series = write_shards(tmp_path / "series", *(f"s-{i}-of-3" for i in range(3)))
    for name, shards in ("pack", packed), ("part", series):
        parts = [tmp_path / f"{name}{i}" for i in range(2)]
        for i, shard in enumerate(shards):
            write_file(parts[i % 2] / shard.name, shard.read_bytes())
        if name == "pack":
            shutil.copy(shards[0].with_name("emlio-pack.json"), parts[0])
        whole = len(emlio.open(shards))
        first, second, replica = map(serve, [*parts, shards[0].parent])
        for source in url_of(first, second), url_of(first, replica), [first.url, parts[1]], parts:
            assert len(emlio.open(source)) == whole
        for source in first.url, url_of(first, first), [first.url, replica.url]:
            with pytest.raises(emlio.DataError, match="#partial=true"):
                emlio.open(source)
        assert 0 < len(emlio.open(f"{first.url}#partial=true")) < whole
        run_emlio("index", parts[0])

        together, alone = push.receiver(Key(), senders=2), push.receiver(Key())
        for part, receiver in (parts[0], together), (parts[1], together), (parts[0], alone):
            push.sender(part, receiver)
        assert sum(map(len, together)) == whole
        with pytest.raises(emlio.DataError, match="#partial=true"):
            list(alone)


FOLDERS = ["", "cat/", "dog/", "dog/deep/", "images/", "train/", "val/", "backup/", "00000/"]
STEMS = ["a", "b", "a (1)", "part-0", "part-1", "cover", "metadata", ".hidden", "README"]
ENDS = ["", ".jpg", ".gif", ".wav", ".txt", ".jsonl", ".csv", ".tfrecord", ".dat"]


@settings(max_examples=300)
@given(st.sets(st.tuples(*map(st.sampled_from, (FOLDERS, STEMS, ENDS))), min_size=1, max_size=6))
def test_any_folder_is_refused_or_has_every_file_accounted_for(tmp_path_factory, parts):
    root, names = tmp_path_factory.mktemp("any"), {"".join(name) for name in parts}
    for name in names:
        if name.endswith(".tfrecord"):
            write_tfrecord(root / name, [{"name": name}])
        else:
            write_file(root / name, json.dumps({"name": name}).encode())
    try:
        dataset = emlio.open(root)
    except (emlio.Error, ValueError) as error:
        assert "#" in str(error) or "pattern" in str(error) or " is " in str(error)
        return
    if dataset.format in ("folder", "files"):
        fields = [emlio.Text(field, default="{}") for field in dataset.fields if field != "label"]
        texts = [text for field in fields for text in read_all(root, field)]
        taken = {json.loads(text)["name"] for text in texts if text != "{}"}
    else:
        taken = set(read_all(root, emlio.Text("name")))
    assert sorted([*taken, *(name for name, _ in dataset.ignored)]) == sorted(names)


def test_info_explains_all_that_a_loader_would_refuse(tmp_path):
    write_shards(tmp_path, "train-0-of-2", "val-0-of-1")
    write_file(tmp_path / "x.parquet", b"PAR1")
    result = run_emlio("info", "--ignored", tmp_path, status=None)
    assert result.returncode != 0
    for part in "samples      2", "#split=train", "#partial=true", "x.parquet: a Parquet file":
        assert part in result.stdout
    found = json.loads(run_emlio("info", "--json", tmp_path, status=None).stdout)
    assert len(found["refusals"]) == 3


def test_ignored_files_are_named_with_their_reasons(tmp_path, serve):
    write_names(tmp_path, "a/0.jpg", "a/0.xml", "b/0.jpg", "README", ".env", "new\nline.md")
    with emlio.open(tmp_path) as dataset:
        pass
    ignored = dict(dataset.ignored)
    assert sorted(ignored) == [".env", "README", "a/0.xml", "new\nline.md"]
    assert ignored["README"] == "metadata" and "hidden" in ignored.pop(".env")
    assert "new\\x0aline.md: metadata" in run_emlio("info", "--ignored", tmp_path).stdout
    url = serve(tmp_path).url
    assert dict(emlio.open(url).ignored) == ignored
    assert info("--ignored", url)["left_out"]["reasons"] == list(ignored.values())
