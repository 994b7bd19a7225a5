"""TFRecord shards and tf.train.Examples, against TensorFlow."""

import bz2
import gzip
import lzma
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emlio
from emlio import Bytes, Index, Key, Label, Record
from tests.support.reading import read_all, warnings_of
from tests.support.writers import delimited, example, frame, varint, write_file, write_tfrecord

RECORDS = [example({"image": b"picture %d" % i, "label": i}) for i in range(3)]
SHARD = b"".join(map(frame, RECORDS))
STRIDE = len(SHARD) // 3


def test_shards_written_by_tensorflow_are_read(tensorflow, tmp_path, route):
    train, rng = tensorflow.train, np.random.default_rng(0)
    expected = []
    for shard, count in enumerate([40, 0, 1, 9]):
        name = f"train-{shard:05}-of-00004"
        with tensorflow.io.TFRecordWriter(str(tmp_path / name)) as writer:
            for record in range(count):
                image = rng.bytes(rng.choice([0, 1, 127, 128, 5000, 70_000, 600_000]))
                label = int(rng.integers(-(2**63), 2**63))
                features = {
                    "image/encoded": train.Feature(bytes_list={"value": [image]}),
                    "image/class/label": train.Feature(int64_list={"value": [label]}),
                    "boxes": train.Feature(float_list={"value": rng.random(record)}),
                    "untyped": train.Feature(),
                }
                payload = train.Example(features={"feature": features}).SerializeToString()
                writer.write(payload)
                expected.append((payload, image, label, f"{name}:{record}", len(expected)))
    source = route(tmp_path)
    with pytest.raises(emlio.DataError, match="only 3 of them"):  # an empty one may be a lost one
        emlio.open(source)
    source = f"{source}#partial=true"
    assert read_all(source, Record(), Bytes(), Label(), Key(), Index()) == expected
    with emlio.open(source) as dataset:
        assert dataset.labels().tolist() == [row[2] for row in expected]
        assert list(dataset.fields) == sorted(features)


def test_the_context_of_a_sequence_example_is_read(tensorflow, tmp_path):
    message = tensorflow.train.SequenceExample()
    message.context.feature["label"].int64_list.value.append(7)
    message.feature_lists.feature_list["label"].feature.add().int64_list.value.append(8)
    path = write_tfrecord(tmp_path / "a", [message.SerializeToString()])
    assert read_all(path, Label()) == [7]


@st.composite
def varints(draw, number):
    """`number`, perhaps in more bytes than it needs."""
    short = varint(number)
    if len(short) > 3 or not draw(st.booleans()):
        return short
    return short[:-1] + bytes([short[-1] | 0x80, 0])


def sized(number, contents):
    return contents.flatmap(
        lambda content: st.tuples(
            varints(number << 3 | 2), varints(len(content)), st.just(content)
        ).map(b"".join)
    )


def joined(*parts, max_size=2):
    return st.lists(st.one_of(parts), min_size=1, max_size=max_size).map(b"".join)


def group(number, content):
    return varint(number << 3 | 3) + content + varint(number << 3 | 4)


UNKNOWN = st.sampled_from(
    [
        b"",
        varint(9 << 3) + varint(-1),
        varint(9 << 3 | 1) + bytes(8),
        varint(9 << 3 | 5) + bytes(4),
        delimited(2**29 - 1, b"\xff\xff"),
        group(9, delimited(1, b"hidden") + group(10, b"\x08\x01")),
    ]
)
INTS = st.integers(-(2**63), 2**63 - 1).flatmap(varints)
FLOATS = st.just(struct.pack("<f", 1.5))
FEATURES = joined(
    sized(3, joined(INTS.map(b"\x08".__add__), sized(1, joined(INTS, st.just(b""))), UNKNOWN)),
    sized(1, joined(sized(1, st.binary(max_size=4)), UNKNOWN)),
    sized(2, joined(FLOATS.map(b"\x0d".__add__), sized(1, FLOATS), UNKNOWN)),
    UNKNOWN,
)
ENTRIES = (
    st.tuples(sized(1, st.sampled_from([b"a", b"b"])), joined(sized(2, FEATURES)))
    .flatmap(st.permutations)
    .map(b"".join)
)
EXAMPLES = joined(sized(1, joined(sized(1, ENTRIES), UNKNOWN, max_size=3)), UNKNOWN, max_size=3)


def test_any_protobuf_encoding_gives_the_values_of_tensorflow(tensorflow, tmp_path):
    @settings(max_examples=120)
    @given(EXAMPLES)
    def check(payload):
        parsed = tensorflow.train.Example.FromString(payload).features.feature
        with emlio.open(write_tfrecord(tmp_path / "a", [payload])) as dataset:
            assert list(dataset.fields) == sorted(parsed)
            for name, feature in parsed.items():
                if len(feature.int64_list.value) == 1:
                    assert dataset.read(0, (Label(name),)) == (feature.int64_list.value[0],)
                if len(feature.bytes_list.value) == 1:
                    assert bytes(dataset.read(0, (Bytes(name),))[0]) == feature.bytes_list.value[0]
                    continue
                kind = feature.WhichOneof("kind")
                count = len(getattr(feature, kind).value) if kind else 0
                noun = {"bytes_list": "byte", "float_list": "floats", "int64_list": "integers"}
                with pytest.raises(emlio.DataError, match=f"holds {count} {noun.get(kind, '')}"):
                    dataset.read(0, (Bytes(name),))

    check()


def test_unknown_groups_are_passed_over(tmp_path, route):
    payload = example({"label": 1}) + group(5, group(6, b"") + example({"label": 2}))
    assert read_all(route(write_tfrecord(tmp_path / "a", [payload])), Label()) == [1]


def test_records_that_are_not_examples_have_only_their_bytes(tmp_path, route):
    records = [b"plain text", b"", b"\xff" * 9]
    source = route(write_tfrecord(tmp_path / "a", records))
    assert read_all(source, Record()) == records
    with pytest.raises(ValueError, match=r"not tf\.train\.Examples.*Record\(\)"):
        read_all(source, Label())


def test_a_length_that_looks_like_gzip_is_a_length(tmp_path):
    path = write_tfrecord(tmp_path / "a", [bytes(0x8B1F)])
    assert path.read_bytes().startswith(b"\x1f\x8b")
    assert read_all(path, Record()) == [bytes(0x8B1F)]


@pytest.mark.parametrize("field", [Label(), Bytes()], ids=["label", "bytes"])
def test_a_sample_that_lacks_a_field_is_named_with_those_it_has(tmp_path, route, field):
    source = route(write_tfrecord(tmp_path / "shard", [RECORDS[0], {"x": 1, "y": b""}, b"\xff"]))
    with emlio.open(source) as dataset:
        with pytest.raises(emlio.DataError, match=rf"shard: sample 1 .*offset {STRIDE}: .*: x, y"):
            dataset.read(1, (field,))
        with pytest.raises(emlio.DataError, match=r"sample 2 .*not a tf\.train\.Example"):
            dataset.read(2, (field,))
    with pytest.raises(ValueError, match=r"no field 'z'.*image, label, x, y"):
        read_all(source, Bytes("z"))


def test_a_cut_anywhere_within_a_record_is_refused(tmp_path):
    write_file(tmp_path / "part0", SHARD)
    for size in range(1, len(SHARD)):
        if size % STRIDE:
            write_file(tmp_path / "part1", SHARD[:size])
            with pytest.raises(emlio.DataError, match=rf"part1.*offset {size - size % STRIDE}\b"):
                emlio.open(tmp_path)


def test_a_damaged_length_is_refused(tmp_path):
    for start in range(0, len(SHARD), STRIDE):
        for place in range(start, start + 12):
            damaged = bytearray(SHARD)
            damaged[place] ^= 0x10
            write_file(tmp_path / "a.tfrecord", damaged)
            with pytest.raises(emlio.DataError, match=rf"a\.tfrecord.*offset {start}\b"):
                emlio.open(tmp_path)


@pytest.mark.parametrize("tail", [bytes(16), bytes(4096), b"\n"], ids=len)
def test_bytes_after_the_last_record_are_refused(tmp_path, tail):
    with pytest.raises(emlio.DataError, match=f"offset {len(SHARD)}"):
        emlio.open(write_file(tmp_path / "a", SHARD + tail))


@pytest.mark.parametrize("place", [12, STRIDE - 5, STRIDE - 1])
def test_a_flipped_bit_in_a_payload_or_its_crc_is_a_bad_sample(tmp_path, route, place):
    damaged = bytearray(SHARD)
    damaged[STRIDE + place] ^= 1
    with emlio.open(route(write_file(tmp_path / "shard", damaged))) as dataset:
        for field in Record(), Label():
            with pytest.raises(emlio.DataError, match=f"shard: sample 1 .*offset {STRIDE}.*CRC"):
                dataset.read(1, (field,))
        assert dataset.read(2, (Label(),)) == (2,)


@pytest.mark.parametrize(
    ("content", "what"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
        (b"<html>403</html>", "HTML"),
        (gzip.compress(b"text"), "no shard inside"),
        (bz2.compress(SHARD)[:50], "cut short"),
        (lzma.compress(SHARD, lzma.FORMAT_ALONE), "LZMA"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_something_else_in_place_of_a_shard_is_named(tmp_path, content, what):
    write_file(tmp_path / "a.tfrecord", SHARD)
    write_file(tmp_path / "b.tfrecord", content)
    with pytest.raises(emlio.DataError, match=rf"b\.tfrecord.*{what}"):
        emlio.open(tmp_path)


def test_an_empty_shard_is_left_out_with_a_warning(tmp_path):
    write_file(tmp_path / "a.tfrecord", SHARD)
    write_file(tmp_path / "b.tfrecord", b"")
    assert read_all(tmp_path, Record()) == RECORDS
    assert warnings_of(tmp_path) == "b.tfrecord is ignored: it is empty"
