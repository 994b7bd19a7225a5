"""Geometry and pixels, against Pillow and torchvision."""

import io
import json
import platform

import numpy as np
import pytest
from PIL import Image, ImageOps

import emlio
from emlio._fields import ResolvedField
from tests.support.writers import picture, write_folder

FILTERS = {"bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC, "nearest": Image.NEAREST}
KERNELS = ["neon", "plain"] if platform.machine() == "aarch64" else ["avx512", "avx2", "plain"]
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# Ordinary, far smaller, far larger and far thinner than the outputs.
SHAPES = [(48, 64), (97, 61), (1, 1), (2, 3), (700, 900), (3, 800), (900, 4), (1, 70), (70, 1)]


def noise(height, width):
    """Only 0 and 255, which is where rounding and bicubic's overshoot show most."""
    bits = np.random.default_rng([height, width]).integers(0, 2, (height, width, 3), dtype=np.uint8)
    encoded = io.BytesIO()
    Image.fromarray(bits * 255).save(encoded, "PNG", compress_level=1)
    return encoded.getvalue()


def folder_of(root, files):
    return write_folder(root, {f"class/{i:03}.jpg": file for i, file in enumerate(files)})


def load(root, *fields, **options):
    """Every sample, as one batch."""
    with emlio.Loader(root, 1000, fields, shuffle=False, **options) as loader:
        return next(iter(loader))


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A class folder, and Pillow's reading of each of its images."""
    files = [noise(*shape) for shape in SHAPES]
    files += [picture(1, 120, 90), picture(2, 75, 130, subsampling=0), picture(3, format="WEBP")]
    images = [Image.open(io.BytesIO(file)).convert("RGB") for file in files]
    return folder_of(tmp_path_factory.mktemp("images"), files), images


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("interpolation", FILTERS)
def test_a_random_crop_is_pillows_crop_resize_and_flip(
    sources, monkeypatch, interpolation, mode, kernels
):
    monkeypatch.setenv("EMLIO_KERNELS", kernels)
    root, images = sources
    field = emlio.Image(
        size=(30, 43), crop="random", flip=True, interpolation=interpolation, mode=mode
    )
    outputs, crops, sizes = load(root, field, emlio.Crop(field), emlio.Size(field))
    assert sizes.tolist() == [[image.height, image.width] for image in images]
    assert set(crops[:, 4]) == {0, 1}
    for image, output, (top, left, height, width, flipped) in zip(
        images, outputs, crops.astype(int).tolist(), strict=True
    ):
        crop = image.convert(mode).crop((left, top, left + width, top + height))
        expected = crop.resize((43, 30), FILTERS[interpolation])
        expected = ImageOps.mirror(expected) if flipped else expected
        np.testing.assert_array_equal(output.transpose(1, 2, 0), np.atleast_3d(expected))


@pytest.mark.parametrize("size", [(1, 1), (48, 21), (150, 64)])
@pytest.mark.parametrize("interpolation", FILTERS)
def test_without_a_crop_the_whole_image_is_resized(sources, interpolation, size):
    root, images = sources
    field = emlio.Image(size=size, crop=None, interpolation=interpolation, layout="HWC")
    expected = [image.resize(size[::-1], FILTERS[interpolation]) for image in images]
    np.testing.assert_array_equal(load(root, field)[0], np.stack(expected))


@pytest.mark.parametrize("interpolation", FILTERS)
def test_a_centre_crop_is_the_middle_of_the_resized_image(sources, interpolation):
    root, images = sources
    field = emlio.Image(size=(20, 24), resize=(30, 40), interpolation=interpolation, layout="HWC")
    resized = np.stack([image.resize((40, 30), FILTERS[interpolation]) for image in images])
    np.testing.assert_array_equal(load(root, field)[0], resized[:, 5:25, 8:32])


def test_without_a_size_images_keep_their_proportions(tmp_path):
    folder_of(tmp_path, [picture(0, 48, 64), picture(1, 100, 30)])
    fields = emlio.Image(), emlio.Image(resize=20), emlio.Image(resize=20, max_size=40, mode="L")
    assert [[image.shape for image in column] for column in load(tmp_path, *fields)] == [
        [(3, 48, 64), (3, 100, 30)],
        [(3, 20, 26), (3, 66, 20)],
        [(1, 20, 26), (1, 40, 12)],
    ]


def test_padding_is_black_and_flips_with_the_image(tmp_path):
    file = noise(4, 5)
    folder_of(tmp_path, [file] * 16)
    field = emlio.Image(size=(7, 8), resize=4, flip=True, mean=0.5, std=0.5, layout="HWC")
    padded = np.pad(Image.open(io.BytesIO(file)), ((1, 2), (1, 2), (0, 0))) / 127.5 - 1
    outputs, crops = load(tmp_path, field, emlio.Crop(field))
    assert {tuple(crop) for crop in crops} == {(-1, -1, 7, 8, 0), (-1, -1, 7, 8, 1)}
    for output, flipped in zip(outputs, crops[:, 4], strict=True):
        np.testing.assert_allclose(output, padded[:, ::-1] if flipped else padded, atol=1e-6)


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float16", 1e-3), ("float32", 1e-6), ("float64", 1e-14)]
)
def test_floats_are_scaled_and_normalised(sources, dtype, tolerance, layout):
    common = {"size": (9, 21), "layout": layout}
    levels, scaled, normalised = load(
        sources[0],
        emlio.Image(size=(9, 21), layout="HWC"),
        emlio.Image(dtype=dtype, **common),
        emlio.Image(dtype=dtype, mean=MEAN, std=STD, **common),
    )
    axes = (0, 2, 3, 1) if layout == "CHW" else (0, 1, 2, 3)
    assert scaled.dtype == normalised.dtype == dtype
    assert (scaled.min(), scaled.max()) == (0, 1)
    for output, expected in (scaled, levels / 255), (normalised, (levels / 255 - MEAN) / STD):
        np.testing.assert_allclose(output.transpose(axes), expected, rtol=0, atol=tolerance)


def test_resize_and_centre_crop_are_torchvisions(sources, peers, tmp_path):
    root, images = sources
    geometries = [
        {"size": 24},
        {"size": 21, "resize": 32},
        {"size": (20, 31)},
        {"size": (33, 20), "resize": 26},
        {"size": 24, "resize": 11},
        {"resize": 9},
        {"resize": 9, "max_size": 500},
    ]
    tolerances = {"nearest": 0, "bilinear": 1}  # torchvision may come with an older Pillow
    cases = [geometry | {"interpolation": name} for geometry in geometries for name in tolerances]
    code = """
        import json, sys
        import numpy as np
        from torchvision import datasets, transforms as T

        images, outputs = [image for image, _ in datasets.ImageFolder(sys.argv[1])], []
        for case in json.loads(sys.argv[2]):
            size, mode = case.get("size"), T.InterpolationMode(case["interpolation"])
            steps = [T.Resize(case.get("resize", size), mode, case.get("max_size"))]
            steps += [T.CenterCrop(size)] if size else []
            outputs += [np.asarray(T.Compose(steps)(image)) for image in images]
        np.savez(sys.argv[3], *outputs)
    """
    peers(code, root, json.dumps(cases), tmp_path / "expected.npz")
    columns = load(root, *(emlio.Image(layout="HWC", **case) for case in cases))
    with np.load(tmp_path / "expected.npz") as expected:
        for c, column in enumerate(columns):
            for i, output in enumerate(column):
                wanted = expected[f"arr_{c * len(images) + i}"]
                tolerance, where = tolerances[cases[c]["interpolation"]], f"{cases[c]}, image {i}"
                np.testing.assert_allclose(output, wanted, rtol=0, atol=tolerance, err_msg=where)


def test_the_signatures_scale_and_ratio_are_the_librarys(sources):
    """Image leaves out an argument that has its default, so the two must agree."""
    field = emlio.Image(size=16, crop="random")
    kind, name, options = field._spec(())
    stated = (kind, name, options + emlio._options.encode(scale=field.scale, ratio=field.ratio))
    np.testing.assert_array_equal(load(sources[0], field), load(sources[0], ResolvedField(stated)))


@pytest.mark.parametrize("value", ["AVX2", "fastest", "plain "])
def test_an_unknown_level_of_kernels_is_refused(sources, monkeypatch, value):
    monkeypatch.setenv("EMLIO_KERNELS", value)
    with pytest.raises(ValueError, match=rf"\$EMLIO_KERNELS must be plain.* not '{value}'"):
        load(sources[0], emlio.Image(size=8))
