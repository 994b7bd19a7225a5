"""The limits on data: refusals under caps on memory and CPU time, and raising."""

import gzip
import json
import os
import re
import resource
import struct
import tarfile
import zlib

import numpy as np
import pytest

import emlio
from tests.support.codecs import COMPRESS
from tests.support.image_files import RGB, bmp, tiff
from tests.support.processes import run_emlio
from tests.support.writers import (
    example,
    frame,
    masked_crc,
    picture,
    write_file,
    write_folder,
    write_tar,
    write_tfrecord,
)

pytestmark = pytest.mark.unsanitized  # a sanitizer cannot start under a cap on address space

GIB = 1 << 30
PIXELS = 178_956_970
SIDE = 16_000  # within what every format can state
TYPES = ("JPEG", "PNG", "WEBP", "BMP", "PPM", "TIFF")


def cap():
    """A quarter of the least that holding any of these inputs would take."""
    resource.setrlimit(resource.RLIMIT_AS, (GIB // 4,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
    resource.setrlimit(resource.RLIMIT_STACK, (1 << 20,) * 2)  # each thread reserves one


def names(variable, value):
    return rf"over the limit of {value} [a-z 1]+; \${variable} raises it"


def refusals(text, variable, value):
    return [line for line in text.splitlines() if re.search(names(variable, value), line)]


@pytest.fixture(params=["local", pytest.param("daemon", marks=pytest.mark.daemon)])
def verify(request, monkeypatch):
    """verify(source) gives what a failing `emlio verify --decode` says. Both ends are capped."""
    monkeypatch.setenv("MALLOC_ARENA_MAX", "1")

    def check(source):
        if request.param == "daemon":
            source = request.getfixturevalue("serve")(source, preexec_fn=cap).url
        result = run_emlio("verify", "--decode", source, status=1, preexec_fn=cap)
        return result.stdout + result.stderr

    return check


def with_hole(path, before, size, after=b""):
    """A sparse file, which has `size` zeros between the two."""
    write_file(path, before)
    os.truncate(path, len(before) + size)
    with path.open("ab") as file:
        file.write(after)
    return path


def write_huge(root, format, size):
    if format == "tfrecord":
        length = struct.pack("<Q", size)
        head = length + struct.pack("<I", masked_crc(length))
        return with_hole(root / "a.tfrecord", head, size + 4)
    if format == "tar":
        header = tarfile.TarInfo("a.bin")
        header.size = size
        return with_hole(root / "a.tar", header.tobuf(), size + -size % 512 + 1024)
    if format == "jsonl":
        return with_hole(root / "a.jsonl", b'{"a": "', size)
    with_hole(root / "cat/a.jpg", b"", size)
    return loose_source(root, format)


def loose_source(root, format):
    if format != "coco":
        return f"{root}#format={format}"
    images = [{"id": 1, "file_name": "cat/a.jpg"}]
    return (
        f"{root}#annotations={write_file(root / 'a.json', json.dumps({'images': images}).encode())}"
    )


def write_sample(root, format, content):
    """One sample whose "image" is `content`, and how large it counts as."""
    if format == "tfrecord":
        payload = example({"image": content})
        return write_tfrecord(root / "a.tfrecord", [payload]), len(payload)
    if format == "tar":
        return write_tar(root / "a.tar", {"a.jpg": content, "a.cls": b"1"}), len(content) + 1
    if format == "jsonl":
        line = b'{"image": "%s"}' % content
        return write_file(root / "a.jsonl", line + b"\r\n"), len(line)
    write_file(root / "cat/a.jpg", content)
    return loose_source(root, format), len(content) + (24 if format == "coco" else 0)


def first(source, field):
    with emlio.open(source) as dataset:
        return dataset.read(0, field)


FORMATS = ("tfrecord", "tar", "jsonl", "folder", "files", "coco")


@pytest.mark.parametrize("format", FORMATS)
def test_a_huge_sample_is_refused_by_commands_and_daemons(tmp_path, format):
    source = write_huge(tmp_path, format, GIB + 8)
    # A line's length is known only once it is read, so it is tried once.
    for command in [("serve", "--listen", "127.0.0.1:0"), ("info",)][: 1 + (format != "jsonl")]:
        result = run_emlio(
            *command, source, status=1, preexec_fn=cap, env={"MALLOC_ARENA_MAX": "1"}
        )
        assert refusals(result.stderr, "EMLIO_MAX_RECORD", GIB), result.stderr


@pytest.mark.parametrize("format", ["tar", "folder", "files", "coco"])
def test_the_record_limit_can_be_raised_above_its_default(tmp_path, serve, monkeypatch, format):
    monkeypatch.setenv("EMLIO_MAX_RECORD", "1.5G")
    source = write_huge(tmp_path, format, GIB + 8)
    for way in (source, serve(source, "--no-crops").url):
        with emlio.open(way) as dataset:
            assert len(dataset) == 1


@pytest.mark.parametrize("format", FORMATS)
def test_the_record_limit_is_exact_and_outranks_a_stored_index(
    tmp_path, route, monkeypatch, format
):
    source, size = write_sample(tmp_path, format, b"x" * 5000)
    monkeypatch.setenv("EMLIO_MAX_RECORD", str(size))
    assert bytes(first(route(source), emlio.Bytes())) == b"x" * 5000
    monkeypatch.setenv("EMLIO_MAX_RECORD", str(size - 1))
    with pytest.raises(emlio.DataError, match=names("EMLIO_MAX_RECORD", size - 1)):
        emlio.open(source)


def test_a_daemon_tells_its_client_of_a_sample_that_has_grown(tmp_path, serve):
    daemon = serve(write_tar(tmp_path / "a.tar", {"a.bin": b""}))
    write_huge(tmp_path, "tar", GIB + 8)
    with pytest.raises(emlio.DataError, match=names("EMLIO_MAX_RECORD", GIB)):
        emlio.open(daemon.url)


@pytest.mark.parametrize("ending", [b"", b"\r\n[1]\n"])
def test_a_line_long_enough_to_be_measured_is_read_whole(tmp_path, monkeypatch, ending):
    line = b'"%s"' % (b"x" * (17 << 20))
    path = write_file(tmp_path / "a.jsonl", b"[0]\n" + line + ending)
    monkeypatch.setenv("EMLIO_MAX_RECORD", str(len(line)))
    with emlio.open(path) as dataset:
        assert len(dataset) == 2 + bool(ending)
        assert bytes(dataset.read(1, emlio.Record())) == line


def png(width, height, data, extra=()):
    """Grey, with `data` as its compressed rows."""
    head = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    chunks = [b"IHDR" + head, *extra, b"IDAT" + data, b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
    )


def claiming(side):
    """A few bytes in each format, which claim to be a square."""
    jpegs = {}
    for name, marker in [("jpg", b"\xff\xc0"), ("progressive.jpg", b"\xff\xc2")]:
        jpeg = picture(0, 8, 8, progressive=name != "jpg")
        at = jpeg.index(marker) + 5
        jpegs[name] = jpeg[:at] + struct.pack(">HH", side, side) + jpeg[at + 4 :]
    webp = picture(0, 8, 8, "WEBP", lossless=True)
    return jpegs | {
        "png": png(side, side, zlib.compress(b"")),
        "webp": webp[:21] + struct.pack("<I", side - 1 | side - 1 << 14) + webp[25:],
        "bmp": bmp(8, b"\0\1", 1, bytes(1024), side, side),
        "ppm": b"P6 %d %d 255 " % (side, side),
        "tif": tiff(RGB | {256: side, 257: side, 259: 8, 273: None, 279: 8}, [bytes(8)]),
    }


def write_images(root, format, files):
    if format == "tfrecord":
        return write_tfrecord(root / "a.tfrecord", [{"image": file} for file in files.values()])
    named = {f"cat/{i}.{name.rpartition('.')[2]}": f for i, (name, f) in enumerate(files.items())}
    return write_tar(root / "a.tar", named) if format == "tar" else write_folder(root, named)


@pytest.mark.parametrize("format", ["tfrecord", "tar", "folder"])
def test_images_that_claim_too_many_pixels_are_refused(tmp_path, verify, format):
    files = claiming(SIDE)
    said = verify(write_images(tmp_path, format, files))
    assert len(refusals(said, "EMLIO_MAX_PIXELS", PIXELS)) == len(files), said


def test_the_pixel_limit_can_be_raised_above_its_default(tmp_path, route, monkeypatch):
    write_images(tmp_path, "folder", claiming(SIDE))
    with_hole(tmp_path / "cat/9.pgm", b"P4 %d %d " % (SIDE, SIDE), SIDE * SIDE // 8)
    with emlio.open(route(tmp_path)) as dataset:
        monkeypatch.setenv("EMLIO_MAX_PIXELS", "256M")
        for i in range(len(dataset)):
            assert list(dataset.read(i, emlio.Size(emlio.Image()))) == [SIDE, SIDE]
        assert (dataset.read(len(dataset) - 1, emlio.Image(size=8, resize=SIDE)) == 255).all()


def test_the_pixel_limit_is_exact_for_images_masks_and_outputs(tmp_path, route, monkeypatch):
    files = [picture(0, 40, 50, type) for type in TYPES]
    mask = b"P5 50 40 255 " + bytes(2000)
    path = write_tfrecord(tmp_path / "a.tfrecord", [{"image": f, "mask": mask} for f in files])
    image, larger = emlio.Image(size=8), emlio.Image(resize=41)
    with emlio.open(route(path)) as dataset:
        for i in range(len(files)):
            monkeypatch.setenv("EMLIO_MAX_PIXELS", "2000")
            assert dataset.read(i, (image, emlio.Mask(like=image)))[0].shape == (3, 8, 8)
            with pytest.raises(emlio.DataError, match=names("EMLIO_MAX_PIXELS", 2000)):
                dataset.read(i, larger)
            monkeypatch.setenv("EMLIO_MAX_PIXELS", "1999")
            with pytest.raises(emlio.DataError, match=names("EMLIO_MAX_PIXELS", 1999)):
                dataset.read(i, image)


def test_a_huge_mask_is_refused(tmp_path, verify):
    files = claiming(SIDE)
    for i, (name, file) in enumerate(files.items()):
        write_file(tmp_path / f"images/{i}.jpg", picture(0))
        write_file(tmp_path / f"masks/{i}.{name.rpartition('.')[2]}", file)
    said = verify(f"{tmp_path / 'images'}#masks={tmp_path / 'masks'}")
    assert len(refusals(said, "EMLIO_MAX_PIXELS", PIXELS)) == len(files), said


def deflated(head, mebibytes, wbits):
    """`head` and then zeros, compressed. It lacks its end, for nothing is to get that far."""
    coder = zlib.compressobj(9, wbits=wbits)
    start = coder.compress(head) + coder.flush(zlib.Z_FULL_FLUSH)
    return start + mebibytes * (coder.compress(bytes(1 << 20)) + coder.flush(zlib.Z_FULL_FLUSH))


def test_what_inflates_too_far_within_a_sample_is_refused(tmp_path, verify):
    block = [zlib.compress(bytes(1000))]
    deflate = RGB | {259: 8}
    files = {
        "a.json.gz": deflated(b"[", 1025, 31),
        "tile.tif": tiff(deflate | {322: 32768, 323: 32768, 324: None, 325: 17}, block),
        "tiles.tif": tiff(
            deflate | {257: 60000, 322: 65520, 323: 16, 324: [8] * 3750, 325: [17] * 3750}, block
        ),
        "bands.tif": tiff(
            deflate | {256: 200, 257: 200, 258: 8, 277: 60000, 273: None, 279: 17}, block
        ),
    }
    said = verify(write_tar(tmp_path / "a.tar", files))
    assert len(refusals(said, "EMLIO_MAX_INFLATED", GIB)) == len(files), said


def test_a_png_is_not_inflated_far_past_its_pixels(tmp_path, verify, monkeypatch):
    monkeypatch.setenv("EMLIO_MAX_INFLATED", "1M")  # since libpng takes seconds to reach 1G
    bomb = deflated(b"", 1025, 15)
    notes = [b"zTXta\0\0" + bomb, b"iTXta\0\1\0\0\0" + bomb, b"iCCPa\0\0" + bomb]
    files = {"notes.png": png(1, 1, zlib.compress(b"\0\7"), notes), "data.png": png(1, 1, bomb)}
    said = verify(write_tar(tmp_path / "a.tar", files))
    assert len(refusals(said, "EMLIO_MAX_INFLATED", 1 << 20)) == 1 and "(notes)" not in said, said


@pytest.mark.parametrize("size", [5000, 33 << 20])
def test_the_inflated_limit_is_exact(tmp_path, route, monkeypatch, size):
    content = b"%d" % size + b"x" * (size - len(str(size)))
    path = write_tar(tmp_path / "a.tar", {"a.txt.gz": gzip.compress(content, 1)})
    with emlio.open(route(path)) as dataset:
        monkeypatch.setenv("EMLIO_MAX_INFLATED", str(size - 1))
        for field in (emlio.Text, emlio.Json, emlio.Array):
            with pytest.raises(emlio.DataError, match=names("EMLIO_MAX_INFLATED", size - 1)):
                dataset.read(0, field("txt.gz"))
        monkeypatch.setenv("EMLIO_MAX_INFLATED", str(size))
        assert dataset.read(0, emlio.Text("txt.gz")) == content.decode()


def test_raising_the_inflated_limit_admits_tiffs_and_pngs(tmp_path, route, monkeypatch):
    tile = zlib.compress(b"\7" * (3 << 20))
    files = {
        "tif": tiff(RGB | {259: 8, 322: 1024, 323: 1024, 324: None, 325: len(tile)}, [tile]),
        "png": png(1, 1, zlib.compress(b"\0\7" + bytes(100_000), 0)),
    }
    with emlio.open(route(write_images(tmp_path, "tar", files))) as dataset:
        for i in range(len(files)):
            monkeypatch.setenv("EMLIO_MAX_INFLATED", "1M")
            with pytest.raises(emlio.DataError, match=names("EMLIO_MAX_INFLATED", 1 << 20)):
                dataset.read(i, emlio.Image())
            monkeypatch.delenv("EMLIO_MAX_INFLATED")
            assert (dataset.read(i, emlio.Image()) == 7).all()


def shard_heads():
    header = tarfile.TarInfo("a.bin")
    header.size = 2 * GIB
    return {
        "a.tfrecord.gz": (frame(b""), 31, ""),
        "a.tfrecord.zlib": (frame(b""), 15, ""),
        "a.tar.gz": (header.tobuf(), 31, ""),
        "a.jsonl.gz": (b"[1]\n", 31, ""),
        "a.bin.gz": (b"", 31, "#dtype=uint16&length=8"),
        "coco.json.gz": (b'{"images": [', 31, None),
    }


@pytest.mark.parametrize("name", shard_heads())
def test_a_shard_that_is_a_bomb_leaves_no_copy(tmp_path, index_dir, name):
    head, wbits, settings = shard_heads()[name]
    path = write_file(tmp_path / name, deflated(head, 1025, wbits))
    write_file(tmp_path / "images/a.jpg", picture(0))
    source = f"{tmp_path}/images#annotations={path}" if settings is None else f"{path}{settings}"
    # The ratio is judged once this much has been written.
    env = {"EMLIO_MAX_INFLATED": "4M", "MALLOC_ARENA_MAX": "1"}
    for command in [("serve", "--listen", "127.0.0.1:0"), ("info",)]:
        result = run_emlio(*command, source, status=1, preexec_fn=cap, env=env)
        assert refusals(result.stderr, "EMLIO_MAX_INFLATION_RATIO", 500), result.stderr
    assert not [*index_dir.glob("*.plain"), *index_dir.glob("*.draft")]


@pytest.mark.parametrize("extension", COMPRESS)
def test_every_codec_is_held_to_the_ratio(tmp_path, index_dir, monkeypatch, extension):
    path = write_file(tmp_path / f"a.bin{extension}", COMPRESS[extension](bytes(8 << 20)))
    monkeypatch.setenv("EMLIO_MAX_INFLATED", "1M")
    with pytest.raises(emlio.DataError, match=names("EMLIO_MAX_INFLATION_RATIO", 500)):
        emlio.open(f"{path}#dtype=uint16&length=8")
    assert not [*index_dir.glob("*.plain"), *index_dir.glob("*.draft")]


@pytest.mark.parametrize("sparse", [False, True])
def test_a_shard_may_inflate_to_any_size_within_the_ratio(tmp_path, route, monkeypatch, sparse):
    tokens = np.zeros(4 << 20, np.uint8)
    tokens[:: 1 << 20 if sparse else 1000] = 1
    path = write_file(tmp_path / "a.bin.gz", gzip.compress(tokens.tobytes()))
    source = f"{path}#dtype=uint8&length=1048576"
    monkeypatch.setenv("EMLIO_MAX_INFLATED", "1M")
    if sparse:
        with pytest.raises(emlio.DataError, match=names("EMLIO_MAX_INFLATION_RATIO", 500)):
            emlio.open(source)
        monkeypatch.setenv("EMLIO_MAX_INFLATION_RATIO", "1100")
    assert np.array_equal(first(route(source), emlio.Tokens()), tokens[: 1 << 20])


def nested(depth):
    return b"[" * depth + b"]" * depth


@pytest.mark.parametrize("format", ["jsonl", "tar"])
def test_json_that_is_too_deep_is_refused(tmp_path, verify, format):
    texts = [nested(200), nested(201), b'{"a":' * 1_000_000, nested(1_000_000)]
    if format == "tar":
        path = write_tar(tmp_path / "a.tar", {f"{i}.json": text for i, text in enumerate(texts)})
    else:
        path = write_file(tmp_path / "a.jsonl", b"\n".join(texts))
    said = verify(path)
    assert len(refusals(said, "EMLIO_MAX_JSON_DEPTH", 200)) == len(texts) - 1, said


@pytest.mark.parametrize("format", ["jsonl", "tar", "tfrecord"])
def test_raising_the_depth_admits_json_that_was_indexed_before(
    tmp_path, route, monkeypatch, format
):
    text = b'{"label": 3, "deep": %s}' % nested(299)
    path = {
        "jsonl": lambda: write_file(tmp_path / "a.jsonl", text),
        "tar": lambda: write_tar(tmp_path / "a.tar", {"a.json": text}),
        "tfrecord": lambda: write_tfrecord(tmp_path / "a.tfrecord", [{"json": text}]),
    }[format]()
    with emlio.open(route(path)) as dataset:
        monkeypatch.setenv("EMLIO_MAX_JSON_DEPTH", "299")
        for field in (emlio.Json(), emlio.Label() if format == "jsonl" else emlio.Array("json")):
            with pytest.raises(emlio.DataError, match=names("EMLIO_MAX_JSON_DEPTH", 299)):
                dataset.read(0, field)
        monkeypatch.setenv("EMLIO_MAX_JSON_DEPTH", "300")
        assert dataset.read(0, emlio.Json()) == json.loads(text)


def test_the_depth_of_coco_annotations(tmp_path, route, monkeypatch):
    write_file(tmp_path / "images/a.jpg", picture(0))
    text = b'{"info": {"a": %s}, "images": [{"id": 1, "file_name": "a.jpg"}]}' % nested(1999)
    source = f"{tmp_path}/images#annotations={write_file(tmp_path / 'a.json', text)}"
    result = run_emlio("info", source, status=1, preexec_fn=cap, env={"MALLOC_ARENA_MAX": "1"})
    assert refusals(result.stderr, "EMLIO_MAX_JSON_DEPTH", 200), result.stderr
    monkeypatch.setenv("EMLIO_MAX_JSON_DEPTH", "2000")
    assert bytes(first(route(source), emlio.Bytes())) == picture(0)


def test_pack_writes_no_record_that_could_not_be_read(tmp_path):
    source = write_folder(tmp_path / "in", {"cat/a.jpg": bytes(5000)})
    env = {"EMLIO_MAX_RECORD": "5000"}
    result = run_emlio("pack", source, "--out", tmp_path / "out", status=1, env=env)
    assert refusals(result.stderr, "EMLIO_MAX_RECORD", 5000), result.stderr


@pytest.mark.parametrize("name", ["RECORD", "PIXELS", "INFLATED", "INFLATION_RATIO", "JSON_DEPTH"])
def test_a_wrong_limit_is_named(tmp_path, monkeypatch, name):
    path = write_tfrecord(tmp_path / "a.tfrecord", [b""])
    for value in ["0", "-1", "many", "9T"]:
        monkeypatch.setenv(f"EMLIO_MAX_{name}", value)
        with pytest.raises(ValueError, match=rf"\$EMLIO_MAX_{name} must be .* not '{value}'"):
            emlio.open(path)
