"""Sending only the crop changes nothing but the number of bytes."""

import io
import json
import random

import numpy as np
import pytest
from PIL import Image as Pillow

import emlio
from emlio import Bytes, Image, Index
from tests.support.children import proc_number
from tests.support.detections import plain, png
from tests.support.photographs import FIELDS, IMAGES, RANDOM, photograph, write
from tests.support.processes import run_emlio, wait_until
from tests.support.writers import example, frame, picture, write_file, write_tfrecord


def index(source):
    return json.loads(run_emlio("index", source, "--crops", "--json").stdout)


def read(source, fields=FIELDS, epochs=3, **options):
    """The batches, and the share of the bytes that was saved."""
    with emlio.Loader(source, 5, fields, **options) as loader:
        batches = [
            [[np.asarray(x).tobytes() for x in column] for column in batch]
            for _ in range(epochs)
            for batch in loader
        ]
        stats = loader.stats()
    return batches, stats["bytes_saved"] / (stats["bytes_saved"] + stats["bytes_received"])


@pytest.mark.parametrize("kind", ["tfrecord", "tar", "folder"])
def test_batches_are_the_same_on_off_and_half_built(tmp_path, route, index_dir, kind):
    expected, saved = read(write(tmp_path, kind))
    assert saved == 0
    built = index(tmp_path)
    assert built["crop_images"] == len(IMAGES)
    assert built["crop_bytes"] == sum(path.stat().st_size for path in index_dir.glob("*.crops"))
    assert built["crop_bytes"] <= 0.04 * sum(map(len, IMAGES))
    source = route(tmp_path)
    batches, saved = read(source)
    assert batches == expected and saved > 0.3
    assert read(source, crops=False) == (expected, 0)
    min(index_dir.glob("*.crops")).unlink()
    batches, half = read(source)
    assert batches == expected and 0 < half < saved


@pytest.mark.parametrize(
    "fields",
    [
        (Image(size=24, resize=60),),
        (Image(size=(8, 90), resize=40, interpolation="bicubic", flip=True, mode="L"),),
        (Image(size=100, crop="random", scale=(0.001, 0.01), mean=0.5, std=0.2),),
        (
            Image(size=9, crop="random", scale=(0.01, 0.1), interpolation="nearest"),
            Image(size=9, resize=90),
            Bytes("id"),
        ),
    ],
    ids=["centre", "padded", "tiny", "several views"],
)
def test_every_kind_of_view(tmp_path, route, fields):
    index(write(tmp_path, "tar"))
    batches, saved = read(route(tmp_path), fields)
    assert batches == read(tmp_path, fields, crops=False)[0] and saved > 0.15


@pytest.mark.parametrize(
    "other",
    [
        Bytes(),
        Bytes("image/encoded"),
        emlio.Record(),
        Image(),
        Image(size=8, crop=None),
        Image(size=8, exif=True),
    ],
    ids=repr,
)
def test_a_field_that_needs_the_whole_file_gets_it(tmp_path, other):
    index(write(tmp_path))
    assert read(tmp_path, (RANDOM, other), 1) == read(tmp_path, (RANDOM, other), 1, crops=False)


def test_masks_boxes_subsets_and_several_daemons(tmp_path, serve):
    records = []
    for file in IMAGES:
        width, height = Pillow.open(io.BytesIO(file)).size
        mask = png(np.random.default_rng(0).integers(0, 9, (height, width), np.uint8))
        records.append(
            {
                "image": file,
                "mask": mask,
                "objects/bbox": [0.1, 0.2, 0.7, 0.9],
                "objects/label": [3],
            }
        )
    shards = [write_tfrecord(tmp_path / f"{i}.tfrecord", records[i::2]) for i in (0, 1)]
    index(tmp_path)
    url = "emlio://" + ",".join(f"127.0.0.1:{serve(shard).port}" for shard in shards)
    fields = emlio.Mask(like=RANDOM), RANDOM, emlio.Objects(like=RANDOM)
    results = []
    for crops in True, False:
        with emlio.Loader(emlio.open(url).subset([3, 3, 12, 9]), 4, fields, crops=crops) as loader:
            [(masks, images, objects)] = loader
            assert (loader.stats()["bytes_saved"] > 0) == crops
        results.append((masks.tobytes(), images.tobytes(), plain(objects)))
    assert results[0] == results[1]


def test_a_damaged_or_odd_image_gets_the_same_verdict(tmp_path, route):
    chance, images = (
        random.Random(0),
        [photograph(1, progressive=True), picture(2, format="PNG"), IMAGES[0] + b"tail"],
    )
    for file in IMAGES * 3:
        at = chance.randrange(2, len(file))
        harms = [
            file[:at],
            file[:at] + b"\xff\xd9" + file[at:],
            file[:at] + chance.randbytes(3) + file[at + 3 :],
        ]
        images.append(chance.choice(harms))
    assert 0 < index(write(tmp_path, "tar", images))["crop_images"] < len(images)
    source, fields = route(tmp_path), (RANDOM, Index(), emlio.Valid())
    assert (
        read(source, fields, on_error="replace")[0]
        == read(source, fields, on_error="replace", crops=False)[0]
    )


def test_a_records_crc_is_still_honoured(tmp_path, route):
    index(write(tmp_path))
    dataset = emlio.open(route(tmp_path))
    shard = tmp_path / "0.tfrecord"
    shard.write_bytes(shard.read_bytes().replace(b"label", b"lbael", 1))
    with pytest.raises(emlio.DataError, match=r"sample 0.*CRC"):
        read(dataset)


def test_stale_or_damaged_entry_points_are_never_used(tmp_path, index_dir):
    index(write(tmp_path, "folder"))
    write(tmp_path, "folder", IMAGES[::-1])
    expected = read(tmp_path, crops=False)
    assert read(tmp_path) == expected
    assert index(tmp_path)["crop_images"] == len(IMAGES)
    assert index(tmp_path)["crop_images"] == 0
    chance = random.Random(0)
    for path in index_dir.glob("*.crops"):
        content = bytearray(path.read_bytes())
        for _ in range(6):
            content[chance.randrange(len(content))] ^= 1 << chance.randrange(8)
        content[20] ^= 0x40
        path.write_bytes(content[:-9])
    assert read(tmp_path)[0] == expected[0]


def test_a_run_of_records_after_the_first(tmp_path):
    write_tfrecord(tmp_path / "a.tfrecord", [{"image": b""}] * 1030 + [{"image": IMAGES[2]}])
    assert index(tmp_path)["crop_images"] == 1
    assert read(emlio.open(tmp_path).subset([1030]), (RANDOM,))[1] > 0


def test_a_daemon_builds_them_by_itself(tmp_path, serve):
    expected, _ = read(write(tmp_path))
    daemon = serve(tmp_path)
    wait_until(lambda: f"built the seek indexes of {len(IMAGES)} images" in daemon.stderr)
    batches, saved = read(daemon.url)
    assert batches == expected and saved > 0.3
    assert read(serve(tmp_path, "--no-crops").url) == (expected, 0)


def test_a_daemon_hardly_reads_shards_without_jpegs(tmp_path, serve):
    blob = bytes(100_000)
    shard = frame(example({"image/encoded": blob})) * 16
    for number in range(20):
        write_file(tmp_path / f"a{number:02}.tfrecord", shard)
    write_tfrecord(tmp_path / "b.tfrecord", ({"image/encoded": x} for x in IMAGES))
    write_tfrecord(tmp_path / "c.tfrecord", ({"image/encoded": x} for x in [b"x"] * 15 + IMAGES))
    run_emlio("index", tmp_path)
    daemon = serve(tmp_path)
    wait_until(lambda: f"built the seek indexes of {2 * len(IMAGES)} images" in daemon.stderr)
    assert proc_number(daemon.pid, "io", "rchar") < 80 * len(blob)


def test_a_daemons_datasets_share_the_limit(tmp_path, serve, index_dir):
    limit = int(0.025 * sum(map(len, IMAGES)))
    daemon = serve(*(f"{name}={write(tmp_path / name)}" for name in "abc"), "--crops-limit", limit)
    wait_until(lambda: daemon.stderr.count("reached their limit") == 3)
    assert 0 < sum(path.stat().st_size for path in index_dir.glob("*.crops")) <= limit


def test_a_daemon_keeps_within_its_limit(tmp_path, serve, index_dir):
    limit = int(0.025 * sum(map(len, IMAGES)))
    daemon = serve(write(tmp_path), "--crops-limit", limit)
    wait_until(lambda: "reached their limit" in daemon.stderr)
    assert 0 < sum(path.stat().st_size for path in index_dir.glob("*.crops")) <= limit
    assert read(daemon.url)[0] == read(tmp_path, crops=False)[0]
