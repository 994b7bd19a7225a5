"""Files that are no shards are called what they are, and are never read as tokens or lines."""

import gzip
import json

import numpy as np
import pytest

import emlio
from tests.support.codecs import COMPRESS
from tests.support.other_formats import COMPRESSED, OTHER_FORMATS, TOKENS, WITH_NO_SIGNATURE
from tests.support.texts import tokens_of, windows_of
from tests.support.writers import write_file, write_folder

SIGNED = sorted(OTHER_FORMATS.keys() - WITH_NO_SIGNATURE)
ROWS = [{"text": f"row {i}", "ids": [i, 2, 3]} for i in range(300)]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
TEXTS = {
    "JSON Lines": LINES.encode(),
    "one short line": b'{"a": 1}',
    "UTF-16": LINES.encode("utf-16"),
    "gzip": gzip.compress(LINES.encode()),
    "indented": json.dumps(ROWS, indent=1).encode(),
    "CSV": b"a,b\r\n1,2\r\n3,4\r\n",
    "prose": "Où es-tu ? ".encode() * 500,
    "HTML": b"<html>\n<title>403 Forbidden</title>\n</html>\n",
}


def read_tokens(source, length=4):
    [batch] = emlio.Loader(f"{source}&length={length}", 10**4, emlio.Tokens(), shuffle=False)
    return batch.tolist()


@pytest.mark.parametrize("name", [*OTHER_FORMATS, "a.csv", "A.TSV", "a.csv.gz"])
def test_a_valid_file_is_called_what_it_is(tmp_path, name):
    table = gzip.compress(TEXTS["CSV"]) if name.endswith("gz") else TEXTS["CSV"]
    content, what = OTHER_FORMATS.get(name, (table, "a [CT]SV file"))
    with pytest.raises(emlio.DataError, match=f"it is {what}"):
        emlio.open(write_file(tmp_path / name, content))


@pytest.mark.parametrize("name", OTHER_FORMATS)
def test_another_format_is_no_tokens(tmp_path, name):
    content, what = OTHER_FORMATS[name]
    for data in content, content[: len(content) // 4 * 2]:
        with pytest.raises(emlio.DataError, match=f"is ({what}|named as an image)"):
            read_tokens(f"{write_file(tmp_path / f'train.bin.{name}', data)}#dtype=uint8")


@pytest.mark.parametrize("name", SIGNED)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_nor_is_it_under_the_name_of_a_token_file(tmp_path, name, pack):
    content, what = OTHER_FORMATS[name]
    write_folder(tmp_path, {"good.bin": TOKENS.tobytes(), "other.bin": pack(content)})
    with pytest.raises(emlio.DataError, match=f"other.bin.*is {what}"):
        read_tokens(f"{tmp_path}#dtype=uint8")


@pytest.mark.parametrize("name", COMPRESSED)
def test_what_is_compressed_twice_is_no_tokens(tmp_path, name):
    content, what = COMPRESSED[name]
    with pytest.raises(emlio.DataError, match=f"is {what}"):
        read_tokens(f"{write_file(tmp_path / 'a.bin', gzip.compress(content))}#dtype=uint8")


@pytest.mark.parametrize("name", [*SIGNED, *COMPRESSED])
@pytest.mark.parametrize(
    "rest", [TOKENS, 0 * TOKENS, tokens_of(4000)], ids=["rising", "zeros", "random"]
)
def test_tokens_may_begin_as_any_of_them_does(tmp_path, name, rest):
    data = (OTHER_FORMATS | COMPRESSED)[name][0][:4] + rest.tobytes()
    found = read_tokens(f"{write_file(tmp_path / 'shard_0', data)}#dtype=uint16")
    assert found == windows_of(np.frombuffer(data, "<u2"), 4)


@pytest.mark.parametrize("name", ["a.jsonl", "a.bin", "data"])
@pytest.mark.parametrize("kind", TEXTS)
def test_text_is_no_tokens(tmp_path, kind, name):
    with pytest.raises(emlio.DataError, match=r"no bare tokens, but is (JSON|text)"):
        read_tokens(f"{write_file(tmp_path / name, TEXTS[kind])}#dtype=uint16")


@pytest.mark.parametrize(("kind", "name"), [("HTML", "enwik8"), ("JSON Lines", "a.bin")])
def test_except_to_a_model_of_bytes(tmp_path, kind, name):
    found = read_tokens(f"{write_file(tmp_path / name, TEXTS[kind])}#dtype=uint8")
    assert found == windows_of(np.frombuffer(TEXTS[kind], np.uint8), 4)


@pytest.mark.parametrize("name", ["a.bin", "a.bin.gz", "a.ds.GZ", "a.bin.zz", "a.bin.zst"])
@pytest.mark.parametrize("compress", COMPRESS.values(), ids=COMPRESS)
def test_compressed_tokens_are_decompressed_whatever_their_name(tmp_path, name, compress):
    path = write_file(tmp_path / name, compress(TOKENS.tobytes()))
    for source in path, tmp_path:
        assert read_tokens(f"{source}#dtype=uint16") == windows_of(TOKENS, 4)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(emlio.DataError, match=r"cut short|damaged"):
        read_tokens(f"{path}#dtype=uint16")


@pytest.mark.parametrize("rows", [ROWS[:2], ROWS], ids=len)
@pytest.mark.parametrize(
    "dump",
    [
        lambda rows: json.dumps(rows).encode(),
        lambda rows: json.dumps(rows, indent=2).encode("utf-8-sig"),
        lambda rows: json.dumps(rows).replace("}, ", "},\r\n").encode("utf-16"),
        lambda rows: gzip.compress(json.dumps(rows).encode() + b"\n"),
    ],
    ids=["one line", "indented", "a line for each", "gzip"],
)
def test_a_json_array_is_not_json_lines(tmp_path, rows, dump):
    write_folder(tmp_path, {"0.jsonl": LINES.encode(), "1.jsonl": dump(rows)})
    for source in tmp_path, tmp_path / "1.jsonl":
        with pytest.raises(emlio.DataError, match=r"1\.jsonl.*a JSON array"):
            emlio.open(source)


def test_indented_objects_are_not_json_lines(tmp_path):
    text = "\n".join(json.dumps(row, indent=2) for row in ROWS)
    with pytest.raises(emlio.DataError, match="not one value on each line"):
        emlio.open(write_file(tmp_path / "a.jsonl", text.encode()))


def test_lines_may_be_arrays(tmp_path):
    line = json.dumps(ROWS[:2]).encode() + b"\n"
    write_folder(tmp_path, {"0.jsonl": 3 * line, "1.jsonl": line})
    assert len(emlio.open(tmp_path)) == 4
    assert emlio.open(f"{tmp_path}/1.jsonl#format=jsonl").read(0, emlio.Json()) == ROWS[:2]
