"""`emlio pack`, `emlio verify`, and handing indexes to another machine."""

import json
import os
import resource
import shutil
import signal

import numpy as np
import pytest

import emlio
from tests.support.corpus import SAMPLES, content, read, write_corpus
from tests.support.detections import objects_of, plain, write_coco
from tests.support.processes import ROOT, run_emlio
from tests.support.texts import ROWS, everything, tokens_of, write_llmc, write_rows
from tests.support.writers import picture, write_file, write_folder, write_pictures, write_tar


def pack(source, out, *flags, **options):
    result = run_emlio("pack", source, "--out", out, "--json", *flags, **options)
    return result if result.returncode else json.loads(result.stdout)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def damaged(source, *flags, status=1):
    return json.loads(run_emlio("verify", source, "--json", *flags, status=status).stdout)[
        "damaged"
    ]


def flip(path, needle):
    data = bytearray(path.read_bytes())
    data[data.index(needle)] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("kind", ["tar", "folder"])
def test_packed_samples_give_the_same_batches(tmp_path, route, kind):
    source = write_corpus(tmp_path / "in", kind)
    result = pack(route(source), tmp_path / "out", "--shard-size", "10K")
    shards = list((tmp_path / "out").glob("*.tfrecord"))
    assert (result["samples"], result["shards"]) == (SAMPLES, len(shards))
    assert len(shards) > 4 and max(shard.stat().st_size for shard in shards) <= 10 * 1024
    assert read(tmp_path / "out", kind) == read(source, kind)


def test_records_stay_as_they_are_and_may_be_larger_than_a_shard(tmp_path):
    source = write_corpus(tmp_path / "in", "large")
    assert pack(source, tmp_path / "out", "--shard-size", "1K")["shards"] == SAMPLES
    assert read(tmp_path / "out") == read(source)


@pytest.mark.parametrize("numbers", [[2**24 + 1, 0.5], [2**53 + 1, 0.5], [1e300]], ids=str)
def test_numbers_that_float32_would_change_are_packed_as_text(tmp_path, numbers):
    pack(write_rows(tmp_path / "a.jsonl", [{"n": numbers}]), tmp_path / "out")
    packed = emlio.open(tmp_path / "out")
    assert packed.read(0, emlio.Json("n")) == numbers
    assert bytes(packed.read(0, emlio.Record())).count(json.dumps(numbers).encode()) == 2


def test_lines_tokens_boxes_and_class_names_survive(tmp_path):
    rows = [*ROWS, {"text": "x", "label": 5, "ids": [[0.1, 2], [3, 4]], "extra": None}]
    pack(write_rows(tmp_path / "a.jsonl", rows), tmp_path / "lines")
    whole, text, ids = everything(
        tmp_path / "lines", (emlio.Json(), emlio.Text("text"), emlio.Array("ids"))
    )
    assert (whole, text, [a.tolist() for a in ids]) == (
        rows,
        [r["text"] for r in rows],
        [r["ids"] for r in rows],
    )
    assert emlio.open(tmp_path / "lines").labels().tolist() == [1, 0, 2, 5]

    pack(
        tokens := f"{write_llmc(tmp_path / 'a.bin', tokens_of(500))}#length=33", tmp_path / "tokens"
    )
    np.testing.assert_array_equal(
        everything(tmp_path / "tokens", emlio.Tokens()), everything(tokens, emlio.Tokens())
    )

    pack(coco := write_coco(tmp_path), tmp_path / "boxes")
    assert plain(objects_of(tmp_path / "boxes")) == plain(objects_of(coco))

    pack(write_pictures(tmp_path / "tree", 2, 1), tmp_path / "classes")
    assert emlio.open(tmp_path / "classes").labels(
        emlio.Label(classes=["x", "class01", "class00"])
    ).tolist() == [2, 1]


def test_labels_that_are_names_and_keys_survive(tmp_path):
    tar = write_tar(
        tmp_path / "a.tar", {"a.cls": b"2", "a.kind": b"3", "b.cls": b"1", "b.kind": b"1"}
    )
    lines = write_rows(
        tmp_path / "a.jsonl", [{"label": "2", "kind": "3"}, {"label": "1", "kind": "1"}]
    )
    fields = (
        emlio.Key(),
        *(emlio.Label(name, classes=["1", "2", "3"]) for name in ("label", "kind")),
    )
    for source in tar, lines:
        pack(source, out := tmp_path / source.suffix[1:])
        assert list(map(list, everything(out, fields))) == list(
            map(list, everything(source, fields))
        )


def test_shards_that_an_earlier_release_packed():
    fields = emlio.Key(), emlio.Label(classes=["dog", "cat"]), emlio.Text("image")
    keys, labels, text = everything(ROOT / "tests/fixtures/packed-v1/classes", fields)
    assert (keys, labels.tolist(), text) == (["cat/a.jpg", "dog/b.jpg"], [1, 0], ["A", "B"])
    assert everything(ROOT / "tests/fixtures/packed-v1/lines", emlio.Json()) == ROWS
    assert everything(ROOT / "tests/fixtures/packed-v1/tokens", emlio.Tokens()).tolist() == [
        [0, 1, 2],
        [3, 4, 5],
    ]
    assert objects_of(ROOT / "tests/fixtures/packed-v1/boxes")[0]["boxes"].tolist() == [
        [0, 1, 2, 2]
    ]


def test_tensorflow_reads_them(tmp_path, tensorflow):
    tf = tensorflow
    pack(write_corpus(tmp_path / "in", "folder"), tmp_path / "out", "--shard-size", "20K")
    spec = {
        "image/encoded": tf.io.FixedLenFeature([], tf.string),
        "image/class/label": tf.io.FixedLenFeature([], tf.int64),
    }
    records = tf.data.TFRecordDataset(sorted(map(str, (tmp_path / "out").glob("*.tfrecord"))))
    parsed = [tf.io.parse_single_example(record, spec) for record in records]
    assert [p["image/encoded"].numpy() for p in parsed] == [
        content("folder", i) for i in range(SAMPLES)
    ]
    assert [int(p["image/class/label"]) for p in parsed] == [i // 16 for i in range(SAMPLES)]

    pack(write_rows(tmp_path / "a.jsonl", ROWS), tmp_path / "lines")
    records = tf.data.TFRecordDataset(str(tmp_path / "lines/shard-000000.tfrecord"))
    features = [tf.train.Example.FromString(record.numpy()).features.feature for record in records]
    assert [
        (f["text"].bytes_list.value[0].decode(), list(f["ids"].int64_list.value)) for f in features
    ] == [(r["text"], r["ids"]) for r in ROWS]


def test_dali_reads_them_by_their_idx_files(tmp_path, peers):
    pack(write_pictures(tmp_path / "in"), tmp_path / "out", "--shard-size", "4K")
    code = """
        import glob, sys
        from nvidia.dali import fn, pipeline_def, tfrecord as tfr
        @pipeline_def(batch_size=12, num_threads=1, device_id=None)
        def pipe():
            features = {"image/encoded": tfr.FixedLenFeature((), tfr.string, ""),
                        "image/class/label": tfr.FixedLenFeature([], tfr.int64, -1)}
            paths, indexes = (sorted(glob.glob(f"{sys.argv[1]}/*.{x}"))
                              for x in ("tfrecord", "idx"))
            record = fn.readers.tfrecord(path=paths, index_path=indexes, features=features)
            return fn.decoders.image(record["image/encoded"]), record["image/class/label"]
        images, labels = pipe().run()
        print(images.as_array().shape, labels.as_array().tolist())
    """
    assert (
        peers(code, tmp_path / "out").stdout.strip()
        == f"(12, 48, 64, 3) {[i // 4 for i in range(12)]}"
    )


def test_shuffled_by_its_seed(tmp_path):
    source = write_corpus(tmp_path / "in", "small")
    for out, seed in ("a", 1), ("b", 1), ("c", 2):
        pack(source, tmp_path / out, "--shuffle", "--seed", seed)
    a, b, c = (emlio.open(tmp_path / out).labels().tolist() for out in "abc")
    assert a == b != c and a != sorted(a) == list(range(SAMPLES))


@pytest.mark.parametrize("flags", [[], ["--shuffle"]])
@pytest.mark.parametrize("killed", [True, False], ids=["killed", "disk full"])
def test_cut_off_halfway_it_leaves_nothing_that_looks_whole_and_goes_on(tmp_path, flags, killed):
    files = {f"{i:02}.jpg": bytes([i]) * (300_000 if i == 13 else 9000) for i in range(30)}
    source, out = write_tar(tmp_path / "in.tar", files), tmp_path / "out"
    flags = [*flags, "--shard-size", "20K"]
    pack(source, tmp_path / "unbroken", *flags)

    def limit():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if killed else signal.SIG_IGN)

    pack(source, out, *flags, preexec_fn=limit, status=-signal.SIGXFSZ if killed else 1)
    whole = {path: path.stat().st_ino for path in out.glob("*.tfrecord")}
    assert whole and all(
        path.read_bytes() == (tmp_path / "unbroken" / path.name).read_bytes() for path in whole
    )
    for unfinished in out, out / "*.tfrecord", out / "shard-00000{0,1}.tfrecord":
        with pytest.raises(emlio.SourceError, match="has not finished"):
            emlio.open(unfinished)
    assert pack(source, out, *flags)["shards_kept"] == len(whole)
    assert contents(out) == contents(tmp_path / "unbroken")
    assert whole == {path: path.stat().st_ino for path in whole}


def test_a_finished_folder_is_left_alone_or_mended_but_never_mixed(tmp_path):
    source, out = write_corpus(tmp_path / "in", "tar"), tmp_path / "out"
    shards = pack(source, out, "--shard-size", "10K")["shards"]
    before = contents(out)
    assert pack(source, out, "--shard-size", "10K")["shards_kept"] == shards
    os.truncate(out / "shard-000002.tfrecord", 100)
    assert pack(source, out, "--shard-size", "10K")["shards_kept"] == 2
    assert "another shard-size" in pack(source, out, status=1).stderr
    assert "another source" in pack(source / "000.tar", out, "--shard-size", "10K", status=1).stderr
    assert "already holds" in pack(out, source, status=1).stderr
    assert "outside the source" in pack(source, source / "a/b", status=2).stderr
    assert contents(out) == before


def test_pack_stops_at_damage(tmp_path):
    source = write_corpus(tmp_path / "in", "small")
    flip(source / "001.tfrecord", content("small", 20))
    assert "sample 20" in pack(source, tmp_path / "out", status=1).stderr


@pytest.mark.parametrize(
    "flags", [["--name", "../x"], ["--shard-size", "0"], ["--out", "s3://bucket"], ["--out", ""]]
)
def test_wrong_calls(tmp_path, flags):
    pack(write_corpus(tmp_path / "in", "small"), tmp_path / "out", *flags, status=2)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("kind", ["small", "medium", "large"])
def test_verify_names_every_damaged_record(tmp_path, route, kind):
    source = write_corpus(tmp_path, kind)
    assert damaged(source, status=0) == []
    for sample in 0, 17, 18, 47:
        flip(source / f"{sample // 16:03}.tfrecord", content(kind, sample))
    assert [line.split(": sample ")[1].split()[0] for line in damaged(route(source))] == [
        "0",
        "17",
        "18",
        "47",
    ]


def test_verify_goes_on_past_shards_that_cannot_be_indexed(tmp_path):
    source = write_corpus(tmp_path, "small")
    os.truncate(source / "000.tfrecord", 1000)
    write_file(source / "001.tfrecord", b"<html>")
    flip(source / "002.tfrecord", content("small", 40))
    lines = run_emlio("verify", source, status=1).stdout.splitlines()
    for line, words in zip(lines, ["cut short", "HTML", "record 8", "15 of 16"], strict=True):
        assert words in line


def test_verify_with_decoding(tmp_path):
    files = {
        "a.jpg": picture(0),
        "a.json": b"{}",
        "b.jpg": picture(1)[:-200],
        "c.png": b"",
        "d.json": b"{",
        "e.txt": b"x",
        "f.jpg": picture(2),
        "f.depth.png": b"<html>",
    }
    shard = write_tar(tmp_path / "a.tar", files)
    assert damaged(shard, status=0) == []
    assert [line.split("(")[1][0] for line in damaged(shard, "--decode")] == list("bcdf")


def test_verify_names_every_bad_line_and_missing_image(tmp_path):
    lines = damaged(write_file(tmp_path / "a.jsonl", b"{}\n" + b"{\n" * 500))
    assert len(lines) == 500 and "at line 501" in lines[-1]
    source = write_coco(tmp_path)
    (tmp_path / "images/42.jpg").unlink()
    write_folder(tmp_path / "images", {"7.jpg": picture(0)})
    assert [
        ("not in the folder" in line, "drawn on" in line) for line in damaged(source, "--decode")
    ] == [(0, 1), (1, 0)]


def indexed(source, folder, *flags, **options):
    result = run_emlio("index", source, "--json", "--index-dir", folder, *flags, **options)
    return result.stderr if result.returncode else json.loads(result.stdout)["indexed"]


@pytest.mark.parametrize("kind", ["small", "tar"])
def test_exported_indexes_serve_another_machine(tmp_path, kind):
    source, bundle = write_corpus(tmp_path / "here", kind), tmp_path / "bundle"
    assert indexed(source, tmp_path / "first", "--export", bundle) == 3
    copy = shutil.copytree(source, tmp_path / "there")
    assert indexed(copy, tmp_path / "second", "--import", bundle) == 0
    assert read(copy, kind, index_dir=tmp_path / "second") == read(source, kind)
    os.utime(min(copy.iterdir()), (0, 0))
    assert indexed(copy, tmp_path / "third", "--import", bundle) == 1


@pytest.mark.parametrize(
    "harm", [lambda b: b[:-1], lambda b: b[:200] + b"?" + b[201:], lambda b: b""]
)
def test_a_damaged_export_is_refused(tmp_path, harm):
    source, bundle = write_corpus(tmp_path / "here", "tar"), tmp_path / "bundle"
    indexed(source, tmp_path / "first", "--export", bundle)
    bundle.write_bytes(harm(bundle.read_bytes()))
    assert "is damaged" in indexed(source, tmp_path / "second", "--import", bundle, status=1)
