"""What emlio.dali.Loader makes of images and of files, against emlio.Loader."""

import contextlib
import io
from unittest import mock

import numpy as np
import pytest
import torch
from nvidia.dali import Pipeline, fn
from PIL import Image

import emlio
from tests.support.pictures import KINDS, ORIENTATION, OTHERS, UNTIDY, encode, noise, patch, png
from tests.support.writers import picture, write_folder

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
SIZES = [(48, 64), (131, 77), (240, 320), (33, 200), (20, 25), (64, 64), (97, 101), (1, 1)]
NORM = {"mean": emlio.IMAGENET_MEAN, "std": emlio.IMAGENET_STD}


def photograph(seed, height, width, **options):
    """Smooth colours under a grain, which shows a shift of a fraction of a pixel."""
    smooth = Image.open(io.BytesIO(picture(seed, height, width, "PNG")))
    grainy = Image.blend(smooth, noise("L", height, width, seed).convert("RGB"), 0.25)
    return encode(grainy, "JPEG", quality=90, subsampling=seed % 3, **options)


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    files = {f"a/{i:02}.jpg": photograph(i, *size) for i, size in enumerate(SIZES * 2)}
    return write_folder(tmp_path_factory.mktemp("photographs"), files)


def samples(source, fields, device, epochs=1, **options):
    """For each sample, its columns from DALI and from the plain loader."""
    with (
        emlio.dali.Loader(source, 6, fields, device=device, **options) as loader,
        emlio.Loader(source, 6, fields, **options) as oracle,
    ):
        for _ in range(epochs):
            for batch, expected in zip(loader, oracle, strict=True):
                assert [type(c) is list for c in batch] == [type(c) is list for c in expected]
                rows = zip(*batch, strict=True), zip(*expected, strict=True)
                for ours, theirs in zip(*rows, strict=True):
                    yield [x if isinstance(x, str) else x.cpu().numpy() for x in ours], theirs


def distance(image, ours, theirs):
    """Of each element, in 8-bit levels."""
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    difference = np.abs(ours.astype(float) - theirs)
    if image.layout == "CHW":
        difference = difference.transpose(1, 2, 0)
    return difference if ours.dtype == np.uint8 else difference * 255 * np.array(image.std or 1)


VIEWS = [
    {},
    {"flip": True, "layout": "HWC"},
    {"resize": 40},
    {"resize": 40, "max_size": 50},
    {"size": 32},
    {"size": 32, "resize": 37, "flip": True},
    {"size": 47, "resize": 40, "flip": True, **NORM},
    {"size": (20, 45)},
    {"size": (20, 45), "resize": 50},
    {"size": 32, "crop": None},
    {"size": 32, "crop": "random", "flip": True, **NORM},
    {"size": (40, 24), "crop": "random", "scale": (0.5, 0.9), "ratio": (0.5, 2)},
    {"size": 32, "crop": "random", "interpolation": "bicubic"},
    {"size": 32, "resize": 37, "interpolation": "bicubic"},
    {"size": 32, "crop": "random", "flip": True, "interpolation": "nearest"},
    {"size": 32, "resize": 37, "interpolation": "nearest"},
    {"size": 32, "mode": "L"},
    {"size": 32, "mode": "L", "layout": "HWC", "mean": 0.4, "std": 0.2},
    {"size": 32, "dtype": "float32"},
    {"size": 32, "std": 0.5, "layout": "HWC"},
    {"size": 32, "dtype": "float16", **NORM},
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("options", VIEWS, ids=str)
def test_a_view_is_the_plain_loaders_to_within_rounding(photographs, options, device):
    image = emlio.Image(**options)
    fields = image, emlio.Crop(image), emlio.Size(image)
    for ours, theirs in samples(photographs, fields, device, epochs=2):
        np.testing.assert_array_equal(ours[1], theirs[1])
        np.testing.assert_array_equal(ours[2], theirs[2])
        levels = distance(image, ours[0], theirs[0])
        if image.interpolation == "nearest":
            assert (levels > 8).mean() < 0.15  # a tie between two pixels may go the other way
        elif device == "cuda":
            assert levels.mean() < 3
        else:
            assert levels.mean() < 1
            # At the border DALI repeats the last pixel, where Pillow leaves its weight out.
            assert levels[2:-2, 2:-2].max(initial=0) < 2.5


@pytest.mark.parametrize("device", DEVICES)
def test_each_image_field_is_the_view_that_it_is_for_the_plain_loader(photographs, device):
    first, second = (emlio.Image(size=32, crop="random", flip=True) for _ in range(2))
    fields = emlio.Crop(second), first, emlio.Bytes(), second, emlio.Crop(first), first
    for ours, theirs in samples(photographs, fields, device):
        for i in 0, 2, 4:
            np.testing.assert_array_equal(ours[i], theirs[i])
        for i in 1, 3, 5:
            assert distance(first, ours[i], theirs[i]).mean() < 3


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_dali_accepts_the_operators_and_arguments_of_the_gpu_graph(mode):
    with Pipeline(4, 1, 0):
        inputs = fn.external_source(name="file"), fn.external_source(name="geometry")
        output = emlio.dali._graph.render(emlio.Image(size=8, mode=mode, mean=0.5), *inputs, True)
    assert output.device == "gpu"


@pytest.mark.parametrize(
    "options", [{}, {"size": 32, "resize": 37}, {"size": 32, "crop": "random"}]
)
def test_the_gpus_way_of_cropping_after_decoding_gives_the_same_pixels(
    route, photographs, monkeypatch, options
):
    graph, source, fields = emlio.dali._graph, route(photographs), (emlio.Image(**options),)
    expected = [ours[0] for ours, _ in samples(source, fields, "cpu")]
    render, decoder_options = graph.render, graph._decoder_options
    monkeypatch.setattr(graph, "render", lambda *arguments: render(*arguments[:3], True))
    monkeypatch.setattr(graph, "_decoder_options", lambda _: decoder_options(False))
    monkeypatch.setattr(fn.decoders, "image_slice", None)
    for (ours, _), region in zip(samples(source, fields, "cpu"), expected, strict=True):
        assert distance(fields[0], ours[0], region).mean() < 0.1


@pytest.mark.parametrize("size", [None, 16])
def test_the_gpus_copy_out_of_dali_gives_the_same_tensors(photographs, monkeypatch, size):
    def of_images(self, images, dense):
        copies = self._copy([images.as_tensor()] if dense else list(images))
        return copies[0] if dense else copies

    fields = (emlio.Image(size=size, dtype="float16"),)
    expected = [ours[0] for ours, _ in samples(photographs, fields, "cpu")]
    monkeypatch.setattr(emlio.dali._tensors.Tensors, "of_images", of_images)
    monkeypatch.setattr(torch.Tensor, "record_stream", mock.Mock())
    monkeypatch.setattr(
        torch.cuda, "Stream", lambda _: mock.Mock(cuda_stream=0, spec=["synchronize"])
    )
    monkeypatch.setattr(torch.cuda, "current_stream", mock.Mock())
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    for (ours, _), shared in zip(samples(photographs, fields, "cpu"), expected, strict=True):
        np.testing.assert_array_equal(ours[0], shared)


@pytest.mark.parametrize(("gpu", "given", "used"), [(0, None, 8), (0, 224, 224), (None, None, 224)])
def test_a_gpu_gets_few_threads_unless_more_are_asked_for(
    photographs, monkeypatch, gpu, given, used
):
    counts, make = [], emlio.dali._loader.Decoder

    def decoder(images, batch_size, threads, _):
        counts.append(threads)
        return make(images, batch_size, 1, None)

    monkeypatch.setattr(emlio.dali._loader, "Decoder", decoder)
    with emlio.dali.Loader(photographs, 2, emlio.Image(), device="cpu", threads=given) as loader:
        monkeypatch.setattr(loader, "stats", lambda: {"threads": 224})
        monkeypatch.setattr(loader._tensors, "choose_gpu", lambda: gpu)
        loader.peek()
    assert counts == [used]


def turned(orientation, format):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    return picture(orientation, format=format, exif=exif.tobytes())


def without_segment(file, marker):
    start = file.index(marker)
    return file[:start] + file[start + 2 + int.from_bytes(file[start + 2 : start + 4]) :]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "options",
    [{}, {"exif": True}, {"size": 20, "crop": "random", "flip": True, "exif": True, "mode": "L"}],
    ids=str,
)
def test_every_kind_of_file_is_read(tmp_path, options, device):
    files = {name: make() for name, make in KINDS.items()}
    files |= {name: spoil(picture(0)) for name, spoil in UNTIDY.items()}
    files |= {f"{f} {i}": turned(i, f) for f in ("JPEG", "PNG", "WEBP") for i in range(9)}
    files |= {f: picture(0, format=f) for f in ("BMP", "PPM", "TIFF")}
    files["CMYK, not Adobe's"] = without_segment(KINDS["CMYK"](), b"\xff\xee")
    files["16 bits"] = png(9, 11, 16, 0, False, (np.arange(99).reshape(9, 11) * 600).astype(">u2"))
    write_folder(tmp_path, {f"a/{name}.jpg": file for name, file in files.items()})
    image = emlio.Image(**options)
    read = list(samples(tmp_path, (image, emlio.Key()), device))
    assert len(read) == len(files)
    for ours, theirs in read:
        # Not every GPU interpolates chroma as libjpeg does, and these images are noise.
        bound = 1 if device == "cpu" or ":" not in ours[1] else 32
        assert distance(image, ours[0], theirs[0]).mean() < bound, ours[1]


def cut(kind):
    return KINDS[kind]()[:-40]


def stray_end_marker(file):
    return file[: len(file) // 2] + b"\xff\xd9" + file[len(file) // 2 + 2 :]


def test_over_8_bits_are_not_passed_off_as_floats(tmp_path):
    write_folder(tmp_path, {"a/0.png": png(2, 2, 16, 0, False, np.ones((2, 2), ">u2"))})
    with pytest.raises(emlio.DataError, match=r"over 8 bits.*emlio\.torch\.Loader"):
        list(emlio.dali.Loader(tmp_path, 1, emlio.Image(size=2, dtype="float32"), device="cpu"))


DAMAGED = {
    **{f"cut {kind}": cut(kind) for kind in ("4:2:0", "progressive", "PNG", "lossy WebP")},
    **{what: OTHERS[what] for what in ("empty", "HTML", "AVIF")},
    **{f"cut {f}": picture(0, format=f)[:-400] for f in ("BMP", "PPM", "TIFF")},
    "cut in its header": picture(0)[:100],
    "cut, and filled with zeros": cut("4:2:0") + bytes(40),
    **{
        f"cut {kind}, with a new end marker": cut(kind) + b"\xff\xd9"
        for kind in ("4:2:0", "4:4:4", "grey JPEG", "restarts", "progressive")
    },
    "a stray end marker": stray_end_marker(KINDS["4:2:0"]()),
    "a PNG with a bad checksum": stray_end_marker(KINDS["PNG"]()),
    "no quantisation table": without_segment(picture(0), b"\xff\xdb"),
    "a bad Huffman table": patch(picture(0), b"\xff\xc4", 5, b"\x03\x00\x03"),
    "a bomb": patch(picture(0), b"\xff\xc0", 5, b"\xea\x60\xea\x60"),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("what", DAMAGED)
def test_damage_is_the_plain_loaders_error_or_replacement(tmp_path, what, device):
    write_folder(tmp_path, {f"a/{i}.jpg": picture(i) for i in range(8)})
    write_folder(tmp_path, {"a/odd.jpg": DAMAGED[what]})
    image = emlio.Image(size=24, flip=True)
    with pytest.raises(emlio.DataError, match=r"odd\.jpg") as expected:
        list(emlio.Loader(tmp_path, 2, image))
    with pytest.raises(emlio.DataError) as raised:
        list(emlio.dali.Loader(tmp_path, 2, image, device=device))
    assert str(raised.value) == str(expected.value)

    read = list(samples(tmp_path, (image, emlio.Valid()), device, on_error="replace"))
    assert sum(ours[1] for ours, _ in read) == 8
    for ours, theirs in read:
        assert ours[1] == theirs[1]
        assert distance(image, ours[0], theirs[0]).mean() < 3


@pytest.mark.parametrize("kind", ["4:2:0", "restarts", "grey JPEG"])
def test_a_jpeg_cut_anywhere_is_damaged_whichever_crop_is_drawn(tmp_path, kind):
    file = KINDS[kind]()
    cuts = {f"a/cut{size}.jpg": file[:size] for size in range(1, len(file) - 8, 97)}
    write_folder(tmp_path, cuts | {f"a/whole{i}.jpg": file for i in range(len(cuts))})
    fields = emlio.Image(size=4, crop="random", scale=(0.01, 0.02)), emlio.Key()
    options = {"on_error": "replace", "max_errors": 1000, "device": "cpu"}
    with emlio.dali.Loader(tmp_path, 32, fields, **options) as loader:
        assert all("whole" in key for _, keys in loader for key in keys)


@pytest.mark.parametrize("kind", ["4:4:4", "4:2:2", "4:2:0", "grey JPEG", "restarts"])
def test_an_ordinary_jpeg_is_left_for_dali_to_decode(tmp_path, kind):
    file = KINDS[kind]()
    dataset = emlio.open(write_folder(tmp_path, {"a/0.jpg": file}))
    fields = emlio.dali._fields.without_decoding([emlio.Image(size=16, crop="random", exif=True)])
    assert dataset.read(0, fields)[0].tobytes() == file
