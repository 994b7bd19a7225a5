"""Arguments, the shapes of results, datasets, errors and logging."""

import collections
import io
import logging
import os
import pickle
import sys

import numpy as np
import PIL.Image
import pytest

import emlio
from emlio import _events, _native
from tests.support.processes import run_python
from tests.support.writers import (
    content_of,
    picture,
    write_file,
    write_folder,
    write_numbered,
    write_pictures,
    write_tfrecord,
)


def first_batch(source, fields, batch_size=5, **options):
    with emlio.Loader(source, batch_size, fields, shuffle=False, **options) as loader:
        return next(iter(loader))


@pytest.fixture
def pictures(tmp_path):
    return write_pictures(tmp_path / "pictures")


def test_a_batch_has_the_shape_of_its_fields(pictures):
    index, label = emlio.Index(), emlio.Label()
    pair = collections.namedtuple("pair", "index label")
    expected = [[0, 1, 2, 3, 4], [0, 0, 0, 0, 1]]
    for fields in ((index, label), [index, label], pair(index, label)):
        batch = first_batch(pictures, fields)
        assert type(batch) is type(fields) and [a.tolist() for a in batch] == expected
    batch = first_batch(pictures, {"y": index, "x": label})
    assert list(batch) == ["y", "x"] and [a.tolist() for a in batch.values()] == expected
    assert first_batch(pictures, label).tolist() == expected[1]
    assert len(first_batch(pictures, (label,))) == 1


def test_every_field_has_its_type_and_shape(route, pictures):
    image = emlio.Image(size=(20, 30), crop="random")
    dense = [
        (image, "uint8", (5, 3, 20, 30)),
        (emlio.Image(size=8, layout="HWC", dtype=np.float16), "float16", (5, 8, 8, 3)),
        (emlio.Image(size=[8, 9], crop=None, mode="L", dtype=float), "float64", (5, 1, 8, 9)),
        (emlio.Image(size=8, mean=np.full(3, 0.5), std=[1, 2, 3]), "float32", (5, 3, 8, 8)),
        (emlio.Crop(image), "float32", (5, 5)),
        (emlio.Size(image), "int64", (5, 2)),
        (emlio.Label(), "int64", (5,)),
        (emlio.Index(), "int64", (5,)),
        (emlio.Valid(), "bool", (5,)),
    ]
    lists = emlio.Image(resize=24), emlio.Bytes(), emlio.Key()
    *arrays, resized, stored, keys = first_batch(
        route(pictures), [f for f, _, _ in dense] + [*lists]
    )
    assert [(a.dtype, a.shape) for a in arrays] == [(dtype, shape) for _, dtype, shape in dense]
    assert [a.shape for a in resized] == [(3, 24, 32)] * 5
    assert [(a.dtype, a.ndim, bytes(a)) for a in stored] == [
        ("uint8", 1, picture(i)) for i in range(5)
    ]
    assert keys[4] == "class01/00004.jpg"
    for array in (*arrays, *resized, *stored):
        flags = array.flags
        assert flags.writeable and flags.c_contiguous and flags.aligned and not flags.owndata


def test_normalised_pixels_are_pillows(pictures):
    image = emlio.Image(mean=emlio.IMAGENET_MEAN, std=emlio.IMAGENET_STD, layout="HWC")
    pixels = np.asarray(PIL.Image.open(io.BytesIO(picture(0)))) / 255
    expected = (pixels - emlio.IMAGENET_MEAN) / emlio.IMAGENET_STD
    np.testing.assert_allclose(first_batch(pictures, image)[0], expected, atol=0.02)


def test_crop_describes_its_own_view(pictures):
    one, other = emlio.Image(size=8, crop="random"), emlio.Image(size=8, crop="random")
    *_, of_other, of_one = first_batch(pictures, (one, other, emlio.Crop(other), emlio.Crop(one)))
    assert not np.array_equal(of_one, of_other)
    assert np.array_equal(first_batch(pictures, (emlio.Crop(other), one))[0], of_one)
    assert not np.array_equal(*first_batch(pictures, (one, one)))
    with pytest.raises(ValueError, match="among the fields"):
        first_batch(pictures, (emlio.Image(size=9), emlio.Crop(one)))


def test_size_needs_no_image_among_the_fields_and_follows_exif(tmp_path):
    rotated = PIL.Image.Exif()
    rotated[0x0112] = 6
    write_tfrecord(tmp_path / "a.tfrecord", [{"photo": picture(0, exif=rotated)}])
    sizes = [emlio.Size(emlio.Image("photo", exif=exif)) for exif in (False, True)]
    assert [size.tolist() for size in first_batch(tmp_path, sizes)] == [[[48, 64]], [[64, 48]]]


def test_label_options(pictures):
    names = {"class02": 0, "with, comma": 1, "class01": 2, "class00": 3}
    fields = emlio.Label(offset=-1), emlio.Label(classes=names), emlio.Label(classes=np.int64(3))
    assert [labels[3:].tolist() for labels in first_batch(pictures, fields)] == [
        [-1, 0],
        [3, 2],
        [0, 1],
    ]


def test_fields_are_values():
    image = emlio.Image(size=[3, 4], dtype=np.float32, flip=1)
    assert repr(image) == "Image(size=(3, 4), flip=True, dtype='float32')"
    assert {image, pickle.loads(pickle.dumps(image))} == {eval(repr(image), vars(emlio))}
    assert emlio.Image(scale=[0.08, 1.0], crop="center") == emlio.Image()
    with pytest.raises(AttributeError):
        image.size = 5


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        (emlio.Image, {"name": 224}, "name"),
        (emlio.Image, {"name": "a\0b"}, "null"),
        (emlio.Image, {"size": 0}, "size"),
        (emlio.Image, {"size": 22.5}, "size"),
        (emlio.Image, {"size": (1, 2, 3)}, "size"),
        (emlio.Image, {"crop": "random"}, "size"),
        (emlio.Image, {"size": 8, "crop": "centre"}, "center"),
        (emlio.Image, {"size": 8, "scale": (0.5, 1)}, "scale"),
        (emlio.Image, {"flip": "yes"}, "flip"),
        (emlio.Image, {"dtype": "int16"}, "dtype"),
        (emlio.Image, {"dtype": np.uint8, "mean": 0.5, "std": 0.5}, "mean"),
        (emlio.Image, {"layout": None}, "layout"),
        (emlio.Label, {"offset": 0.5}, "offset"),
        (emlio.Label, {"classes": 0}, "classes"),
        (emlio.Label, {"classes": []}, "classes"),
        (emlio.Label, {"classes": "cat"}, "classes"),
        (emlio.Label, {"classes": {"cat", "dog"}}, "classes"),
        (emlio.Crop, {"image_field": "image"}, "Image"),
        (emlio.Size, {"image_field": emlio.Label()}, "Image"),
    ],
    ids=lambda value: getattr(value, "__name__", None),
)
def test_a_wrong_field_is_refused_when_it_is_made(kind, arguments, message):
    with pytest.raises(ValueError, match=message):
        kind(**arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"source": None}, "source"),
        ({"source": []}, "empty"),
        ({"source": "a\0b"}, "null"),
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": 2.5}, "batch_size"),
        ({"batch_size": 2**32 + 1}, "batch_size"),
        ({"batch_size": 2**80}, "batch_size"),
        ({"fields": ()}, "empty"),
        ({"fields": "label"}, "expected a field"),
        ({"fields": (emlio.Label,)}, "expected a field"),
        ({"fields": emlio.Bytes("jpeg")}, "jpeg.*image, label"),
        ({"shuffle": "blocks"}, "shuffle"),
        ({"shuffle": None}, "shuffle"),
        ({"seed": 1.5}, "seed"),
        ({"seed": None}, "seed"),
        ({"rank": 0}, "both"),
        ({"world_size": 2}, "both"),
        ({"rank": 2, "world_size": 2}, "rank"),
        ({"threads": -1}, "threads"),
        ({"prefetch_bytes": "lots"}, "prefetch_bytes"),
        ({"on_error": "skip"}, "on_error"),
        ({"timeout": 0}, "timeout"),
    ],
    ids=str,
)
def test_a_wrong_argument_is_refused_when_the_loader_is_made(tmp_path, arguments, message):
    sound = {"source": write_numbered(tmp_path, 4), "batch_size": 2, "fields": emlio.Label()}
    with pytest.raises(ValueError, match=message):
        emlio.Loader(**sound | arguments)


def test_numpy_scalars_are_arguments_too(pictures):
    options = {"rank": np.int8(1), "world_size": np.int64(2), "drop_last": np.True_}
    assert first_batch(pictures, emlio.Index(), np.int32(2), **options).tolist() == [2, 3]


def test_a_dataset_describes_itself_and_reads_single_samples(route, pictures):
    with emlio.open(route(pictures)) as dataset:
        assert (len(dataset), dataset.format) == (12, "folder")
        assert dataset.classes == ["class00", "class01", "class02"]
        assert dataset.labels().dtype == np.int64
        assert dataset.labels().tolist() == [0] * 4 + [1] * 4 + [2] * 4
        fields = {"x": emlio.Image(size=8), "y": emlio.Label(), "z": emlio.Bytes()}
        sample = dataset.read(np.int64(5), fields)
        assert (sample["x"].shape, sample["y"], bytes(sample["z"])) == ((3, 8, 8), 1, picture(5))
        assert dataset.read(-1, (emlio.Index(), emlio.Key())) == (11, "class02/00011.jpg")
        with pytest.raises(IndexError, match="has 12"):
            dataset.read(12, emlio.Index())


def test_labels_are_those_of_every_rank(route, tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with emlio.open(route(write_numbered(tmp_path, 1500, 600))) as dataset:
        assert dataset.labels().tolist() == list(range(2100))
        assert dataset.labels(emlio.Label(offset=1))[0] == 1


def test_a_list_joins_paths_urls_and_datasets_in_order(serve, tmp_path):
    one, two = write_numbered(tmp_path / "one", 1), write_numbered(tmp_path / "two", 2)
    with emlio.open(two) as opened:
        sources = [os.fsencode(two), serve(one).url, opened, (one, str(one))]
        assert first_batch(sources, emlio.Label(), 9).tolist() == [0, 1, 0, 0, 1, 0, 0]


def test_names_cross_as_file_system_bytes(route, tmp_path):
    odd = os.fsdecode(b"caf\xe9")
    root = write_folder(tmp_path / odd, {f"{odd}/{odd}.jpg": picture(0), "猫/1.jpg": picture(1)})
    with emlio.open(route(root)) as dataset:
        assert dataset.classes == [odd, "猫"]
        keys, labels = first_batch(dataset, (emlio.Key(), emlio.Label(classes=["猫", odd])))
    assert keys == [f"{odd}/{odd}.jpg", "猫/1.jpg"] and labels.tolist() == [1, 0]


def test_empty_values_are_empty_arrays(route, tmp_path):
    source = route(write_tfrecord(tmp_path / "a.tfrecord", [b"", b"x", b""]))
    assert [bytes(a) for a in first_batch(source, emlio.Record())] == [b"", b"x", b""]


def test_stats_count_from_the_start(route, tmp_path):
    with emlio.Loader(route(write_numbered(tmp_path, 10)), 4, emlio.Bytes()) as loader:
        assert loader.stats()["samples"] == 0
        assert len([*loader, *loader]) == 6
        stats = loader.stats()
    assert (stats["samples"], stats["reconnects"], stats["bad_samples"]) == (20, 0, 0)
    assert stats["bytes_received"] >= 2 * sum(len(content_of(i)) for i in range(10))
    assert stats["bottleneck"] in ("storage", "network", "decode", "trainer")
    assert min(stats["wait_seconds"], stats["streams"], stats["rtt_ms"]) >= 0


def test_a_source_that_cannot_be_reached_is_named(tmp_path, refusing_url):
    with pytest.raises(emlio.SourceError, match="nowhere"):
        emlio.open(tmp_path / "nowhere")
    with pytest.raises(emlio.SourceError, match=refusing_url.removeprefix("emlio://")):
        emlio.Loader(refusing_url, 1, emlio.Label(), timeout=0.2)


@pytest.mark.parametrize("kind", [emlio.DataError, emlio.SourceError, emlio.AuthError])
def test_errors_share_a_base_and_cross_processes(kind):
    error = pickle.loads(pickle.dumps(kind("why")))
    assert isinstance(error, emlio.Error) and (type(error), str(error)) == (kind, "why")


def test_tokens_are_used_and_never_shown(serve, tmp_path, caplog):
    token = "a-secret-of-some-length"
    tokens = write_file(tmp_path / "tokens", token.encode())
    daemon = serve(write_numbered(tmp_path / "data", 4), "--token-file", tokens)
    caplog.set_level(logging.DEBUG, "emlio")
    with pytest.raises(emlio.AuthError) as refusal:
        emlio.open(daemon.url, token=token + "!")
    with emlio.Loader(daemon.url, 4, emlio.Label(), token=token) as loader:
        assert len(emlio.open([loader.dataset] * 2)) == 8
        shown = [refusal.value, loader, loader.dataset, loader.state_dict(), loader.stats()]
    assert token not in repr(shown) + caplog.text


def test_a_replacement_is_logged_as_a_warning(route, pictures, caplog):
    write_file(pictures / "class00/00001.jpg", b"<html>")
    fields = emlio.Image(size=8), emlio.Valid()
    _, valid = first_batch(route(pictures), fields, on_error="replace")
    assert valid.tolist() == [True, False, True, True, True]
    warnings = [r for r in caplog.records if (r.name, r.levelname) == ("emlio", "WARNING")]
    assert len(warnings) == 1 and "00001.jpg" in warnings[0].getMessage()


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_is_a_bar_on_a_terminal_and_rare_lines_elsewhere(monkeypatch, caplog, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    caplog.set_level(logging.INFO, "emlio")
    with _events.Reporter() as report:
        for second in range(25):
            monkeypatch.setattr(_events, "monotonic", lambda now=second: now)
            report(_native.EMLIO_EVENT_PROGRESS, b"indexing", second, 48)
    if terminal:
        *_, bar, erased = filter(None, screen.getvalue().split("\r"))
        assert bar == f"indexing [{'#' * 12}{' ' * 12}] 24/48 shards"
        assert erased == " " * len(bar) and not caplog.messages
    else:
        assert caplog.messages == ["indexing: 10 of 48 shards", "indexing: 20 of 48 shards"]
        assert screen.getvalue() == ""


def test_reading_prints_nothing_and_imports_only_numpy(pictures):
    code = """
        import sys
        before = set(sys.modules)
        import emlio
        list(emlio.Loader(sys.argv[1], 4, emlio.Image(size=8)))
        packages = {name.split(".")[0] for name in set(sys.modules) - before}
        print(sorted(packages - sys.stdlib_module_names))
    """
    assert run_python(code, pictures).stdout == "['emlio', 'numpy']\n"
