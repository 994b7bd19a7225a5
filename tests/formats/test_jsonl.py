"""JSON Lines, against Python's json module."""

import codecs
import gzip
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emlio
from tests.support.processes import run_emlio
from tests.support.texts import ROWS, everything, write_rows
from tests.support.writers import write_file, write_folder, write_numbered, write_pictures

CLEAN = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
SAVED = {
    "clean": CLEAN.encode(),
    "no last newline": CLEAN[:-1].encode(),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "CRCRLF": CLEAN.replace("\n", "\r\r\n").encode(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "joined files": CLEAN[:-1].replace("\n", "\n\ufeff").encode("utf-8-sig"),
    "blank lines": ("\n \n" + CLEAN.replace("\n", "\n\t\r\n\n")).encode(),
    "Ctrl-Z": CLEAN.encode() + b"\x1a",
    "UTF-16 LE": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 BE": codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    "gzip": gzip.compress(CLEAN.encode()),
}
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
    max_leaves=10,
)


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a"])
@pytest.mark.parametrize("form", SAVED)
def test_however_it_was_saved(tmp_path, form, name):
    write_file(tmp_path / name, SAVED[form])
    for source in tmp_path, tmp_path / name:
        whole, lines = everything(source, (emlio.Json(), emlio.Record()))
        assert whole == ROWS
        assert [bytes(line).decode() for line in lines] == CLEAN[:-1].split("\n")


def test_fields_by_key(tmp_path, route):
    source = route(write_rows(tmp_path / "a.jsonl", ROWS))
    assert emlio.open(source).fields == ["extra", "ids", "label", "text"]
    fields = emlio.Text("text"), emlio.Bytes("text"), emlio.Label(), emlio.Array("ids")
    text, raw, labels, ids, extra = everything(source, (*fields, emlio.Json("extra", default={})))
    assert text == [bytes(b).decode() for b in raw] == [row["text"] for row in ROWS]
    assert labels.tolist() == [1, 0, 2]
    assert [a.tolist() for a in ids] == [row["ids"] for row in ROWS]
    assert extra == [{}, {"a": [None]}, {}] and extra[0] is not extra[2]
    with pytest.raises(emlio.DataError, match=r"line 1: no field 'extra'.*ids, label, text"):
        everything(source, emlio.Json("extra"))


@settings(max_examples=40)
@given(rows=st.lists(st.tuples(VALUES, st.text(st.characters())), min_size=1), ascii=st.booleans())
def test_any_value_is_what_python_parses(tmp_path_factory, rows, ascii):
    rows = [{"v": value, 'té"xt': text} for value, text in rows]
    lines = [json.dumps(row, ensure_ascii=ascii).encode(errors="surrogatepass") for row in rows]
    path = write_file(tmp_path_factory.mktemp("lines") / "a.jsonl", b"\n".join(lines))
    whole, values, texts = everything(path, (emlio.Json(), emlio.Json("v"), emlio.Text('té"xt')))
    assert whole == [json.loads(line) for line in lines]
    assert whole == [{"v": v, 'té"xt': t} for v, t in zip(values, texts, strict=True)]


@pytest.mark.parametrize(
    "bad",
    [
        b'{"text": "cut',
        b"{'text': 1}",
        b'{"text": "a"} x',
        b'{"text": "a",}',
        b'{"text": "\\x"}',
        b'{"text": 01}',
        b'{"text": "\xff"}',
        b'{"text": "\t"}',
        b"[" * 5000,
    ],
)
@pytest.mark.parametrize("field", [emlio.Json(), emlio.Text("text")], ids=repr)
def test_bad_json_names_its_line(tmp_path, bad, field):
    path = write_file(tmp_path / "a.jsonl", b'{"text": "a"}\n\n\n{"text": "b"}\r\n\r\n%s\n' % bad)
    with pytest.raises(emlio.DataError, match=r"a\.jsonl: sample 2 at line 6"):
        everything(path, field)
    assert everything(path, (field, emlio.Valid()), on_error="replace")[1].tolist() == [1, 1, 0]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_lines_of_every_length_across_reads(tmp_path, ending):
    lengths = [3_000_000, *np.random.default_rng(0).integers(0, 300, 8000), 700_000, 1]
    text = ending.join(json.dumps({"text": "x" * int(n)}) for n in lengths)
    path = write_file(tmp_path / "a.json", f"{text}{ending}{{".encode())
    dataset = emlio.open(path)
    assert [
        len(x) for x in everything(dataset.subset(range(len(lengths))), emlio.Text("text"))
    ] == lengths
    with pytest.raises(emlio.DataError, match=f"at line {len(lengths) + 1}:"):
        dataset.read(-1, emlio.Json())


def test_a_key_of_one_line_in_many_is_a_field(tmp_path):
    rows = [{"a": i} | ({"rare": 1} if i == 4321 else {}) for i in range(5000)]
    labels = everything(write_rows(tmp_path / "a.jsonl", rows), emlio.Label("rare", default=-1))
    assert np.flatnonzero(labels == 1).tolist() == [4321]


def test_a_changed_line_is_noticed(tmp_path):
    dataset = emlio.open(write_rows(tmp_path / "a.jsonl", [{"a": 1}, {"a": 2}]))
    write_rows(tmp_path / "a.jsonl", [{"a": 1}, {"a": 3}])
    with pytest.raises(emlio.DataError, match="has changed"):
        dataset.read(1, emlio.Json())


@pytest.mark.parametrize("write", [lambda root: write_numbered(root, 12), write_pictures])
def test_metadata_beside_other_data_is_no_shard(tmp_path, write):
    write(tmp_path)
    write_rows(tmp_path / "metadata.jsonl", ROWS)
    write_rows(tmp_path / "stats.json", ROWS)
    assert len(emlio.open(tmp_path)) == 12
    assert len(emlio.open(tmp_path / "metadata.jsonl")) == len(ROWS)


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_document_is_not_lines(tmp_path, indent):
    document = write_file(tmp_path / "info.json", json.dumps(ROWS, indent=indent).encode())
    with pytest.raises(emlio.DataError, match=r"not JSON Lines|not one value on each line"):
        emlio.open(document)
    write_folder(tmp_path, {"0.json": CLEAN.encode(), "1.json": b'{"text": "alone"}'})
    assert len(emlio.open(tmp_path)) == len(ROWS) + 1


def test_a_failed_download_among_lines_is_refused(tmp_path):
    write_folder(tmp_path, {"a.jsonl": CLEAN.encode(), "b.jsonl": b"<html>403</html>"})
    with pytest.raises(emlio.DataError, match=r"b\.jsonl.*HTML"):
        emlio.open(tmp_path)


def test_json_files_that_may_be_shards_never_vanish(tmp_path):
    write_folder(tmp_path, {"en.json": CLEAN.encode(), "x.jsonl": CLEAN.encode()})
    assert len(emlio.open([tmp_path / "x.jsonl", tmp_path / "en.json"])) == 6
    shards = write_numbered(tmp_path.with_name(f"{tmp_path.name}-shards"), 2)
    with pytest.raises(emlio.DataError, match=r"en\.json"):
        emlio.open([shards, tmp_path / "en.json"])
    write_file(tmp_path / "fr.json", b"{oops\n" + CLEAN.encode())
    with pytest.raises(emlio.DataError, match=r"fr\.json"):
        emlio.open(tmp_path)
    write_file(tmp_path / "de.json", b"version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(emlio.DataError, match=r"de\.json.*Git LFS"):
        emlio.open(tmp_path)


def test_the_command_line_reads_them(tmp_path):
    result = run_emlio("read", write_rows(tmp_path / "a.jsonl", ROWS), "--json")
    assert json.loads(result.stdout)["samples"] == len(ROWS)


def test_labels_however_they_are_written(tmp_path):
    rows = [{"label": label} for label in (12, 12.0, "12", True, 1.5)]
    dataset = emlio.open(write_rows(tmp_path / "a.jsonl", rows))
    assert dataset.subset(range(4)).labels().tolist() == [12, 12, 12, 1]
    with pytest.raises(emlio.DataError, match="not a whole number"):
        dataset.read(4, emlio.Label())
