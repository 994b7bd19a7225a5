"""From a source as typed to its shards: patterns, braces, lists and settings."""

import os

import pytest

import emlio
from emlio import Index, Key, Label
from tests.support.processes import run_python
from tests.support.reading import ODD_NAMES, info, read_all
from tests.support.writers import write_file, write_folder, write_shards, write_tar


def test_shards_stand_in_byte_order_of_their_relative_names(tmp_path, route):
    names = ["b", "a/z", "a.x", "a-b/c", "B", "10", "9", "a/b/c", *ODD_NAMES]
    write_shards(tmp_path, *names)
    expected = [(f"{name}:0", names.index(name)) for name in sorted(names, key=os.fsencode)]
    assert read_all(route(tmp_path), Key(), Label()) == expected


@pytest.mark.parametrize(
    ("pattern", "labels"),
    [
        ("s-*", [0, 1, 2, 3]),
        ("s-0?", [0, 1]),
        ("s-1[!0]", [3]),
        ("s-{08..11}", [0, 1, 2, 3]),
        ("s-{8..011..3}", None),
        ("s-{08..11..2}", [0, 2]),
        ("s-{11..09}", [1, 2, 3]),
        ("t-{9..10}", [5, 4]),
        ("{t-9,s-{08,1*}}", [0, 2, 3, 4]),
        ("{d,e}/x", [6, 7]),
        ("*/x", [6, 7]),
        ("d/../s-0*", [0, 1]),
        ("[d]/../s-0*", [0, 1]),
        ("*/./x", [6, 7]),
        ("*//x", [6, 7]),
        ("*/", [6, 7]),
        ("s-*/", None),
        (".*", None),
        ("s-{08..12}", None),
        ("{s,u}-*", None),
        ("u*", None),
        ("s-{08", None),
        ("absent", None),
    ],
)
def test_a_pattern_takes_all_that_it_names_or_fails(tmp_path, pattern, labels):
    write_shards(tmp_path, "s-08", "s-09", "s-10", "s-11", "t-9", "t-10", "d/x", "e/x")
    if labels is None:
        with pytest.raises(emlio.SourceError, match=str(tmp_path)):
            emlio.open(f"{tmp_path}/{pattern}")
    else:
        assert read_all(f"{tmp_path}/{pattern}", Label()) == labels


def test_a_daemon_expands_patterns_and_settings(tmp_path, serve):
    write_shards(tmp_path, "s-0", "s-1", "s-2")
    assert read_all(serve(f"{tmp_path}/s-{{0,2}}#format=tfrecord").url, Label()) == [0, 2]


def test_a_path_that_exists_as_typed_is_a_path(tmp_path):
    write_shards(tmp_path, "axb?c", "a", "b", "x")
    for i, path in enumerate(write_shards(tmp_path, *ODD_NAMES)):
        assert read_all(path, Label()) == [i]
        assert read_all(f"{path}#format=tfrecord", Label()) == [i]


@pytest.mark.parametrize("folder", ["set[1]", "set?", "set{1,2}", "se\\t1", "set1#a=b", "\udcff"])
def test_an_existing_folder_in_a_pattern_is_taken_literally(tmp_path, folder):
    write_shards(tmp_path, f"{folder}/s0", f"{folder}/s1", f"{folder}/s\udce9", "set1/s0")
    assert read_all(tmp_path / folder / "s*", Label()) == [0, 1, 2]
    assert read_all(tmp_path / folder / "s{0,1}", Label()) == [0, 1]


def test_a_pattern_does_not_pass_over_a_folder_that_it_cannot_list(tmp_path):
    write_shards(tmp_path, "open/s0", "shut/s0")
    tmp_path.chmod(0o755)
    (tmp_path / "shut").chmod(0)
    code = """
        import os, emlio
        if os.getuid() == 0:
            os.setuid(65534)  # root may list anything
        emlio.open("*/s*")
    """
    try:
        assert "cannot be listed" in run_python(code, cwd=tmp_path, status=1).stderr
    finally:
        (tmp_path / "shut").chmod(0o755)


@pytest.mark.parametrize("pattern", ["*/train/s*", "*/train/s0", "*/train/", "*/*/s0"])
def test_a_pattern_goes_through_a_folder_that_it_need_not_list(tmp_path, pattern):
    write_shards(tmp_path, "a/train/s0", "b/train/s0")
    tmp_path.chmod(0o755)
    closed = tmp_path / ("b/train" if pattern == "*/*/s0" else "b")
    closed.chmod(0o111)
    code = f"""
        import os, emlio
        if os.getuid() == 0:
            os.chroot(".")  # the folders above are root's alone
            os.setuid(65534)  # root may list anything
        print(len(emlio.open("{pattern}")))
    """
    try:
        assert run_python(code, cwd=tmp_path).stdout.strip() == "2"
    finally:
        closed.chmod(0o755)


def test_a_relative_source_survives_a_change_of_folder(tmp_path, monkeypatch):
    write_shards(tmp_path, "s0")
    monkeypatch.chdir(tmp_path)
    with emlio.open("s*") as dataset:
        monkeypatch.chdir("/")
        assert dataset.labels().tolist() == [0]


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    write_shards(tmp_path, "d/s0", "d/s1")
    write_folder(tmp_path, {"images/a.jpg": b"a", "masks/a.png": b"m"})
    monkeypatch.setenv("HOME", str(tmp_path))
    for source in "~/d", "~/d/s*", "~/d#format=tfrecord":
        assert read_all(source, Label()) == [0, 1]
    assert read_all("~/images#masks=~/masks", emlio.Bytes("mask")) == [b"m"]


def test_a_list_is_joined_in_order_and_keeps_repeats(tmp_path, serve):
    a, b, c = write_shards(tmp_path, "a", "b", "c")
    tar = write_tar(tmp_path / "d.tar", {"x.cls": b"3", "y.cls": b"4"})
    url = serve(c, a).url
    source = [b, url, tar, b, b, url]
    assert read_all(source, Index(), Label()) == list(enumerate([1, 2, 0, 3, 4, 1, 1, 2, 0]))
    assert info(*source)["format"] == "mixed"


def test_companions_and_litter_are_ignored_and_counted(tmp_path):
    write_shards(tmp_path, "a.tfrecord")
    names = ["README", "LICENSE.txt", "SHA256SUMS", "_SUCCESS", "info.json", "Thumbs.db"]
    names += [f"a.tfrecord.{end}" for end in ("idx", "md5", "sha256sum", "lock")]
    write_folder(tmp_path, dict.fromkeys(names, b"text"))
    for source in [tmp_path], [tmp_path / "*"], sorted(tmp_path.iterdir()):
        found = info(*source)
        assert (found["samples"], found["ignored"], found["warnings"]) == (1, len(names), [])


def test_wildcards_do_not_find_shards_in_litter(tmp_path):
    write_shards(tmp_path, "d/s0", "@eaDir/s0", "lost+found/s0")
    for pattern in "*", "*/s*":
        assert read_all(tmp_path / pattern, Label()) == [0]


@pytest.mark.parametrize(
    ("sound", "broken"),
    [
        ("a", "b.tar"),
        ("a", "train-00001-of-00002"),
        ("part9", "part10"),
        ("license_plates-0.tar", "license_plates-1.tar"),
        ("a", "readmes.tfrecord"),
        ("events.0.log", "events.1.log"),
    ],
)
def test_a_file_that_should_be_a_shard_is_never_ignored(tmp_path, sound, broken):
    write_shards(tmp_path, sound)
    write_file(tmp_path / broken, b"not a shard at all")
    for source in tmp_path, tmp_path / "*":
        with pytest.raises(emlio.DataError, match=f"{broken} is not a TFRecord or tar shard"):
            emlio.open(source)


def test_format_chooses_among_shards_without_indexing_the_others(tmp_path, index_dir):
    write_shards(tmp_path, "a.tfrecord")
    tar = write_tar(tmp_path / "b.tar", {"x.cls": b"5"})
    assert read_all(f"{tmp_path}#format=tar", Label()) == [5]
    assert len(list(index_dir.iterdir())) == 1
    with pytest.raises(emlio.DataError, match=r"b\.tar"):
        emlio.open(f"{tar}#format=tfrecord")
    tar.write_bytes(tar.read_bytes()[:600])
    assert read_all(f"{tmp_path}#format=tfrecord", Label()) == [0]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "empty"),
        ("{}#format=zip", "zip"),
        ("{}#type=uint16", "type"),
        ("{}#format=coco", "annotations"),
        ("{}/a#format=folder", "not a folder"),
        ("gs://bucket/prefix", "gs://"),
    ],
)
def test_a_source_that_cannot_be_meant_is_a_wrong_argument(tmp_path, source, message):
    write_shards(tmp_path, "a")
    with pytest.raises(ValueError, match=message):
        emlio.open(source.format(tmp_path))
