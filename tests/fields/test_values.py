"""Array, Text, Json and defaults, against NumPy and TensorFlow."""

import gzip
import io
import json

import numpy as np
import pytest

import emlio
from tests.support.writers import write_tar, write_tfrecord

TYPES = [
    "bool",
    "uint8",
    "int8",
    "uint16",
    "int16",
    "uint32",
    "int32",
    "uint64",
    "int64",
    "float16",
    "float32",
    "float64",
]


def npy(array, **options):
    np.lib.format.write_array(file := io.BytesIO(), np.asanyarray(array), **options)
    return file.getvalue()


def batch(source, fields):
    with emlio.Loader(source, 10_000, fields, shuffle=False) as loader:
        return next(iter(loader))


def members(tmp_path, extension, contents):
    return write_tar(tmp_path / "a.tar", {f"{i:03}.{extension}": c for i, c in enumerate(contents)})


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("dtype", TYPES)
def test_npy_members_in_every_layout(tmp_path, dtype):
    array = (np.random.default_rng(0).random((2, 3, 4)) * 100 % 3 // 0.5).astype(dtype)
    swapped = array.astype(array.dtype.newbyteorder(">"))
    stored = [
        npy(array),
        npy(array, version=(2, 0)),
        npy(array, version=(3, 0)),
        npy(swapped),
        npy(np.asfortranarray(array)),
        npy(np.asfortranarray(swapped)),
    ]
    shard = members(tmp_path, "npy", stored)
    listed, stacked = batch(shard, (emlio.Array("npy"), emlio.Array("npy", shape=(2, 3, 4))))
    assert_same(np.stack(listed), np.stack([array] * len(stored)))
    assert_same(stacked, np.stack(listed))
    for other in TYPES[1:]:
        assert_same(batch(shard, emlio.Array("npy", dtype=other))[0], array.astype(other))


@pytest.mark.parametrize("shape", [(2**61, 0), (0, 2**40, 2**40), (2**31, 0, 2**31), (2**50, 0)])
def test_an_empty_array_of_absurd_sides_is_a_bad_sample(tmp_path, shape):
    header = io.BytesIO()
    fields = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    with pytest.raises(emlio.DataError, match="shape is damaged"):
        batch(members(tmp_path, "npy", [header.getvalue()]), emlio.Array("npy"))


def test_scalars_empty_arrays_and_open_shapes(tmp_path):
    arrays = [np.float32(3), np.zeros((0, 4), np.int16), np.arange(8)]
    dataset = emlio.open(members(tmp_path, "npy", map(npy, arrays)))
    for i, array in enumerate(arrays):
        assert_same(dataset.read(i, emlio.Array("npy")), array)
    assert [dataset.read(i, emlio.Array("npy", shape=(-1, 4))).shape for i in (1, 2)] == [
        (0, 4),
        (2, 4),
    ]


def test_float16_is_rounded_as_by_numpy(tmp_path):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    wide = halves[np.isfinite(halves)].astype(np.float64)
    doubles = np.concatenate([wide, (wide[1:] + wide[:-1]) / 2, wide * 1.0003, [np.inf, np.nan]])
    dataset = emlio.open(members(tmp_path, "npy", [npy(halves), npy(doubles)]))
    with np.errstate(all="ignore"):
        assert_same(dataset.read(0, emlio.Array("npy", dtype="float32")), halves.astype(np.float32))
        assert_same(
            dataset.read(1, emlio.Array("npy", dtype="float16")), doubles.astype(np.float16)
        )


@pytest.mark.parametrize(
    ("stored", "options", "message"),
    [
        (npy([300]), {"dtype": "uint8"}, "300 does not fit uint8"),
        (npy([-1]), {"dtype": "uint64"}, "-1 does not fit"),
        (npy([1.5]), {"dtype": "int64"}, "1.5 does not fit"),
        (npy([np.nan]), {"dtype": "int32"}, "nan does not fit"),
        (npy([2]), {"dtype": "bool"}, "2 does not fit"),
        (npy(np.array([2**63], np.uint64)), {"dtype": "int64"}, "does not fit"),
        (npy(np.arange(5)), {"shape": (2, 3)}, r"\(5,\), not \(2, 3\)"),
        (npy(np.zeros((4, 5, 3))), {"shape": (3, 4, 5)}, r"\(4, 5, 3\), not \(3, 4, 5\)"),
        (npy(np.zeros((4, 5, 3))), {"shape": (3, -1)}, r"not \(3, -1\)"),
        (npy(np.arange(5))[:-1], {}, "cut short"),
        (npy(np.arange(5))[:30], {}, "cut short"),
        (npy(np.array([{}]), allow_pickle=True), {}, "only plain numbers"),
        (npy(["text"]), {}, "only plain numbers"),
        (b"bare", {}, "give the dtype"),
        (b"odd", {"dtype": "int16"}, "no whole number of int16"),
        (b"PK\x03\x04", {"dtype": "uint8"}, "zip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_array_is_never_bent_to_fit(tmp_path, stored, options, message):
    with pytest.raises(emlio.DataError, match=f"a.tar: sample 0.*{message}"):
        batch(members(tmp_path, "npy", [stored]), emlio.Array("npy", **options))


def test_numbers_in_json_and_text_members(tmp_path):
    dataset = emlio.open(
        members(tmp_path, "json", [b"[[1, 2], [3, 4]]", b"[[1, 2.5], [3, 4e2]]", b"[[1], [2, 3]]"])
    )
    assert_same(dataset.read(0, emlio.Array("json")), np.array([[1, 2], [3, 4]]))
    stacked = batch(dataset.subset([0, 1]), emlio.Array("json", shape=(2, 2)))
    assert_same(stacked, np.array([[[1, 2], [3, 4]], [[1, 2.5], [3, 400]]]))
    assert [a.tolist() for a in dataset.read(2, emlio.Array("json", many=True))] == [[1], [2, 3]]
    with pytest.raises(emlio.DataError, match="regular list"):
        dataset.read(2, emlio.Array("json"))


BIG = 2**53 + 1


@pytest.mark.parametrize("text", [f"[{BIG}, 2.0]", f"[[-1e18], [{-BIG}]]", f"[1.0, {2**63 - 1}]"])
def test_whole_numbers_beside_floats_keep_their_digits(tmp_path, text):
    dataset = emlio.open(members(tmp_path, "json", [text.encode(), f"[{text}]".encode()]))
    expected = np.array(json.loads(text, parse_float=lambda number: int(float(number))))
    assert_same(dataset.read(0, emlio.Array("json", dtype="int64")), expected)
    assert_same(dataset.read(1, emlio.Array("json", dtype="int64", many=True))[0], expected)
    assert_same(dataset.read(0, emlio.Array("json", dtype="float64")), expected.astype(float))
    with pytest.raises(emlio.DataError, match="float64 would change"):
        dataset.read(0, emlio.Array("json"))


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ([f"[{BIG}.0]"], {"dtype": "int64"}, "within int64"),
        ([f"[{BIG}, 0.5]"], {"dtype": "int64"}, "0.5 does not fit"),
        ([f"[{BIG}]", "[0.5]"], {"shape": 1}, f"{BIG} does not fit float64"),
        (["[70000]"], {"dtype": "float16"}, "70000 does not fit float16"),
    ],
)
def test_a_number_that_would_change_is_refused(tmp_path, texts, options, message):
    with pytest.raises(emlio.DataError, match=message):
        batch(members(tmp_path, "json", map(str.encode, texts)), emlio.Array("json", **options))


@pytest.mark.parametrize(("dtype", "default"), [("int64", -BIG), ("uint64", 2**64 - 1)])
def test_a_default_keeps_its_digits(tmp_path, dtype, default):
    field = emlio.Array("json", dtype=dtype, shape=2, default=default)
    shard = write_tar(tmp_path / "a.tar", {"a.json": b"[1, 2]", "b.txt": b""})
    assert batch(shard, field).tolist() == [[1, 2], [default, default]]


def test_a_whole_number_never_loses_digits(tmp_path):
    with pytest.raises(emlio.DataError, match="within int64"):
        batch(members(tmp_path, "json", [b"12345678901234567891"]), emlio.Array("json"))


def test_text_json_and_compressed_members(tmp_path, route):
    files = {
        "a.txt": "é\r\n".encode(),
        "a.json": b'\xef\xbb\xbf {"k": [NaN]}\n',
        "a.wav": b"RIFF",
        "a.txt.gz": gzip.compress(b"long"),
        "a.npy.gz": gzip.compress(npy([4])),
    }
    dataset = emlio.open(route(write_tar(tmp_path / "a.tar", files)))
    assert dataset.read(0, (emlio.Text("txt"), emlio.Text("txt.gz"))) == ("é\r\n", "long")
    assert json.dumps(dataset.read(0, emlio.Json())) == '{"k": [NaN]}'
    assert dataset.read(0, emlio.Text("txt.gz", many=True)) == ["long"]
    assert dataset.read(0, emlio.Array("npy.gz")).tolist() == [4]
    assert bytes(dataset.read(0, emlio.Bytes("txt.gz"))) == files["a.txt.gz"]
    assert bytes(dataset.read(0, emlio.Bytes("audio"))) == b"RIFF"


@pytest.mark.parametrize(
    "stored", [b"\xe9", b"a\xc3", b"\xc0\x80", b"\xf4\x90\x80\x80", b"12345678\x80"]
)
def test_text_must_be_utf8(tmp_path, stored):
    with pytest.raises(emlio.DataError, match="not UTF-8"):
        batch(members(tmp_path, "txt", [stored]), emlio.Text("txt"))


def test_only_the_members_asked_for_cross_the_network(tmp_path, serve):
    files = {
        f"{i}.{name}": bytes(size) for i in range(8) for name, size in [("mp4", 10**6), ("txt", 9)]
    }
    with emlio.Loader(
        serve(write_tar(tmp_path / "a.tar", files)).url, 4, emlio.Text("txt")
    ) as loader:
        assert len(list(loader)) == 2
        assert loader.stats()["bytes_received"] < 10_000


@pytest.mark.parametrize("kind", ["tar", "tfrecord"])
def test_fields_that_only_some_samples_have(tmp_path, route, kind):
    full = {"txt": b"hi", "json": b"[1]", "cls": b"3", "npy": npy([1.0, 2.0])}
    samples = [{"id": b"0"}, full, {"id": b"2"}]
    if kind == "tar":
        write_tar(
            tmp_path / "a.tar", {f"{i}.{k}": v for i, s in enumerate(samples) for k, v in s.items()}
        )
    else:
        write_tfrecord(tmp_path / "a.tfrecord", samples)
    fields = (
        emlio.Text("txt", default=None),
        emlio.Json(default=[0]),
        emlio.Label(default=-100),
        emlio.Array("npy", dtype="float32", shape=2, default=np.nan),
        emlio.Array("npy", default=np.zeros(3)),
        emlio.Bytes("txt", default=b""),
    )
    text, parsed, labels, stacked, listed, raw = batch(source := route(tmp_path), fields)
    assert (text, parsed, labels.tolist()) == ([None, "hi", None], [[0], [1], [0]], [-100, 3, -100])
    assert_same(stacked, np.array([[np.nan] * 2, [1, 2], [np.nan] * 2], np.float32))
    assert [len(a) for a in listed] == [3, 2, 3]
    assert list(map(bytes, raw)) == [b"", b"hi", b""]
    with pytest.raises(emlio.DataError, match="no field 'txt'; its fields are: id"):
        batch(source, emlio.Text("txt"))


def test_a_rare_feature_can_be_read_with_a_default(tmp_path):
    records = [{"a": i} | ({"rare": "x"} if i == 2001 else {}) for i in range(2100)]
    text = batch(write_tfrecord(tmp_path / "a.tfrecord", records), emlio.Text("rare", default=""))
    assert text.index("x") == 2001


@pytest.mark.parametrize(
    "make",
    [
        lambda: emlio.Array("a", dtype="complex64"),
        lambda: emlio.Array("a", dtype="bfloat16"),
        lambda: emlio.Array("a", shape=(-1, -1)),
        lambda: emlio.Array("a", shape=(2.5,)),
        lambda: emlio.Array("a", shape=(2**20, 2**20)),
        lambda: emlio.Array("a", shape=2, default=0),
        lambda: emlio.Array("a", shape=2, dtype="uint8", default=-1),
        lambda: emlio.Array("a", shape=2, dtype="uint8", default=None),
        lambda: emlio.Text(3),
        lambda: emlio.Label(default="x"),
    ],
)
def test_arguments_that_cannot_apply(make):
    with pytest.raises(ValueError):
        make()


def test_examples_as_tensorflow_parses_them(tmp_path, tensorflow):
    tf = tensorflow
    tensor = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
    features = {
        "ints": [-(2**63), 0, 2**63 - 1],
        "floats": [0.1, -2.0],
        "words": ["a", "", "é"],
        "raw": tensor.tobytes(),
        "tensor": tf.io.serialize_tensor(tensor).numpy(),
    }
    dataset = emlio.open(write_tfrecord(tmp_path / "a.tfrecord", [features]))
    kinds = {"ints": tf.int64, "floats": tf.float32, "words": tf.string}
    spec = {name: tf.io.RaggedFeature(kind) for name, kind in kinds.items()}
    parsed = tf.io.parse_single_example(bytes(dataset.read(0, emlio.Record())), spec)
    for name in "ints", "floats":
        assert_same(dataset.read(0, emlio.Array(name)), parsed[name].numpy())
    assert dataset.read(0, emlio.Text("words", many=True)) == [
        w.decode() for w in parsed["words"].numpy()
    ]
    assert_same(dataset.read(0, emlio.Array("raw", dtype="int16", shape=(2, 3, 4))), tensor)
    assert_same(dataset.read(0, emlio.Array("tensor")), tensor)
    with pytest.raises(emlio.DataError, match=r"3 byte strings.*many=True"):
        dataset.read(0, emlio.Text("words"))


def test_sequence_examples(tmp_path, tensorflow, route):
    message = tensorflow.train.SequenceExample()
    message.context.feature["label"].int64_list.value.append(7)
    lists = message.feature_lists.feature_list
    for step in range(3):
        lists["audio"].feature.add().float_list.value.extend([step, 0.5])
        lists["ragged"].feature.add().int64_list.value.extend(range(step))
        lists["frames"].feature.add().bytes_list.value.append(bytes([step] * 4))
    lists["none"].SetInParent()
    dataset = emlio.open(
        route(write_tfrecord(tmp_path / "a.tfrecord", [message.SerializeToString()]))
    )
    assert dataset.fields == ["audio", "frames", "label", "none", "ragged"]
    spec = {"audio": tensorflow.io.FixedLenSequenceFeature([2], tensorflow.float32)}
    _, parsed = tensorflow.io.parse_single_sequence_example(message.SerializeToString(), None, spec)
    assert_same(dataset.read(0, emlio.Array("audio")), parsed["audio"].numpy())
    assert dataset.read(0, emlio.Label()) == 7
    assert dataset.read(0, emlio.Array("none")).size == 0
    assert dataset.read(0, emlio.Array("frames", dtype="uint8")).tolist() == [
        [i] * 4 for i in range(3)
    ]
    assert list(map(bytes, dataset.read(0, emlio.Bytes("frames", many=True)))) == [
        bytes([i] * 4) for i in range(3)
    ]
    assert [a.tolist() for a in dataset.read(0, emlio.Array("ragged", many=True))] == [
        [],
        [0],
        [0, 1],
    ]
    assert dataset.read(0, emlio.Array("ragged", shape=-1)).tolist() == [0, 0, 1]
    with pytest.raises(emlio.DataError, match="steps differ in length"):
        dataset.read(0, emlio.Array("ragged"))
