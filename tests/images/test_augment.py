"""What a recipe promises. tests/frameworks/test_augment_oracles.py has its pixels and draws."""

import dataclasses
import enum
import hashlib
import io
import json
import pickle
import statistics

import numpy as np
import pytest
from PIL import Image as Pillow
from PIL import ImageOps

import emlio
from emlio import Applied, Crop, Image
from emlio import augment as A
from emlio._fields import ResolvedField
from tests.support.photographs import write
from tests.support.pictures import encode, noise
from tests.support.processes import ROOT, run_emlio
from tests.support.writers import write_folder, write_pictures

NORMALISED = {"mean": emlio.IMAGENET_MEAN, "std": emlio.IMAGENET_STD}
EVERYTHING = (
    A.RandomCrop((30, 37), padding=3, padding_mode="reflect"),
    A.RandAugment(interpolation="bilinear"),
    A.RandomChoice([A.TrivialAugmentWide(), A.AutoAugment("cifar10", "bicubic", 99)], [1, 2]),
    A.timm("rand-m9-mstd0.5-inc1", interpolation="random"),
    A.RandomApply([A.ColorJitter(0.4, 0.4, 0.2, 0.1), A.GaussianBlur(9)], 0.8),
    A.RandomAffine(10, (0.1, 0.2), (0.8, 1.2), (-5, 5, -9, 9)),
    A.RandomRotation(20, "bilinear"),
    *(A.RandomGrayscale(), A.RandomSolarize(128, 0.2), A.RandomPosterize(5), A.RandomEqualize()),
    *(A.RandomAutocontrast(), A.RandomAdjustSharpness(2), A.RandomInvert(), A.RandomVerticalFlip()),
    A.RandomErasing(value="random"),
    A.timm_erasing(mode="rand", max_count=3),
)
FULL = Image(size=32, crop="random", flip=True, augment=EVERYTHING, **NORMALISED)


def load(source, *fields, **options):
    """Every sample, as one batch."""
    with emlio.Loader(source, 1000, fields, shuffle=False, **options) as loader:
        return next(iter(loader))


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("pictures"))


def nested(depth):
    return A.RandomApply([nested(depth - 1)]) if depth > 1 else A.RandomInvert()


def foreign(module, name):
    return type(name, (), {"__module__": module})()


REFUSED = [
    ([A.RandAugment(magnitude=31)], "RandAugment: magnitude must be below num_magnitude_bins"),
    ([A.RandAugment(-1)], "num_ops must be a whole number"),
    ([A.RandAugment(2, 9.5)], "magnitude must be a whole number"),
    ([A.RandAugment(interpolation="lanczos")], "interpolation must be one of"),
    ([A.RandAugment(fill=256)], "fill must be from 0 to 255"),
    ([A.RandAugment(fill=(1, 0.5, 1))], "fill is a level from 0 to 255"),
    ([A.RandAugment(fill=(1, 2))], "fill must be 1 or 3 numbers"),
    ([A.RandAugment(fill={"others": 0})], "fill cannot be"),
    ([A.TrivialAugmentWide(1)], "num_magnitude_bins"),
    ([A.AutoAugment("mnist")], "imagenet, cifar10, svhn"),
    ([A.AutoAugment("svhn) RandomInvert(")], "policy cannot be"),
    ([A.timm("augmix-m5")], "policy 'augmix' is not supported"),
    ([A.timm("rand-m9-tweights")], "section 'tweights' is not supported"),
    ([A.timm("rand-m9-inc0")], "takes 'inc0' to mean 'inc1'"),
    ([A.timm("rand-inc0.0")], "takes 'inc0.0' to mean 'inc1'"),
    ([A.timm("rand-mstd1-m9-mstd2")], "'mstd' is given twice"),
    ([A.timm("rand-m9-mmax12-m5")], "'m' is given twice"),
    ([A.timm("rand-m9.5")], "m must be in whole numbers"),
    ([A.timm("rand-p2")], "p must be from 0 to 1"),
    ([A.ColorJitter(-0.1)], "brightness must be from 0"),
    ([A.ColorJitter(hue=0.6)], "hue must be from 0 to 0.5"),
    ([A.ColorJitter(contrast=(2, 1))], "contrast must have the lower end first"),
    ([A.ColorJitter(saturation=float("nan"))], "saturation must be .* finite"),
    ([A.GaussianBlur(4)], "must be odd"),
    ([A.GaussianBlur(65)], "less than twice the image's side"),
    ([A.GaussianBlur(3, 0)], "sigma must be from"),
    ([A.RandomSolarize(0.5)], "write 127.5"),
    ([A.RandomPosterize(9)], "bits must be from 0 to 8"),
    ([A.RandomAdjustSharpness(-1)], "sharpness_factor must be from 0"),
    ([A.RandomInvert(1.5)], "p must be a number from 0 to 1"),
    ([A.RandomInvert(None)], "p must be a number from 0 to 1"),
    ([A.RandomAffine(-5)], "degrees must be from 0"),
    ([A.RandomAffine(0, translate=(0, 2))], "translate must be from 0 to 1"),
    ([A.RandomAffine(0, scale=(0, 1))], "scale must be from"),
    ([A.RandomAffine(0, shear=(1, 2, 3))], "shear must be 1, 2 or 4"),
    ([A.RandomAffine(0, shear=90)], "shear must be from"),
    ([A.RandomRotation(5, expand=True)], "would differ in size"),
    ([A.RandomApply([A.RandomCrop(8)])], "would differ in size"),
    ([A.RandomChoice([A.RandomCrop(8), A.RandomCrop(9)])], "would differ in size"),
    ([A.RandomCrop(35, padding=1)], "pad_if_needed=True"),
    ([A.RandomCrop(8, padding=-1)], "padding must be from 0"),
    ([A.RandomCrop(10**6, pad_if_needed=True)], "size is"),
    ([A.RandomErasing(), A.RandomInvert()], "RandomInvert: it cannot follow erasing"),
    ([A.RandomChoice([A.timm_erasing(), A.RandomInvert()]), A.RandAugment()], "erasing last"),
    ([A.RandomErasing(value="random")], "they need floats"),
    ([A.timm_erasing(mode="rand")], "they need floats"),
    ([A.RandomErasing(value=0.5)], "for uint8 pixels"),
    ([A.RandomErasing(value="noise")], "or 'random'"),
    ([A.RandomErasing(scale=(0.5, 2))], "scale must be from 0 to 1"),
    ([A.timm_erasing(min_count=3, max_count=2)], "max_count must be at least"),
    ([A.timm_erasing(min_aspect=2)], "min_aspect and max_aspect must have the lower"),
    ([A.RandomApply([])], "needs at least one transform"),
    ([A.RandomChoice([A.RandomInvert()], [1, 2])], "a weight for each of the 1"),
    ([A.RandomChoice([A.RandomInvert()] * 2, [1])], "a weight for each of the 2"),
    ([A.RandomChoice([A.RandomInvert()], [0])], "not all 0"),
    ([A.RandomChoice([A.RandomInvert()], 0.5)], "for a chance, use RandomApply"),
    ([nested(9)], "at most 8 deep"),
    ([A.RandomChoice([A.RandomInvert()] * 128)], "at most 128 transforms"),
    ([A.RandAugment(33)] * 2, "could get 66 operations"),
    (A.RandAugment(), r"write \[RandAugment\(\)\]"),
    ([A.RandomApply(A.RandomInvert())], "RandomApply takes a list"),
    ([A.RandAugment], r"not class RandAugment: write emlio.augment.RandAugment\(...\)"),
    ([[A.RandAugment()]], "in one flat list"),
    ({A.RandAugment()}, "in one flat list"),
    ([A.MixUpCutMix(10)], "not MixUpCutMix: .* batch_augment="),
    ("rand-m9", r"emlio.augment.timm\('rand-m9'\)"),
    ([A.RandomApply([foreign("torchvision.transforms", "ColorJitter")])], "augment.ColorJitter"),
    ([foreign("torchvision.transforms.v2", "RandomHorizontalFlip")], "flip=True"),
    ([foreign("timm.data", "RandomErasing")], "emlio.augment.timm_erasing"),
    ([A.RandomApply(foreign("torch.nn", "ModuleList"))], "in a plain list"),
    ([None], "leave it out"),
    ([A.RandAugment(interpolation=Pillow.Resampling.LANCZOS)], "interpolation must be one of"),
    ([lambda image: image], "transform="),
]


@pytest.mark.parametrize(("augment", "message"), REFUSED, ids=[row[1] for row in REFUSED])
def test_a_wrong_recipe_is_refused_when_the_field_is_made(augment, message):
    with pytest.raises(ValueError, match=message):
        Image(size=32, augment=augment)


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("image", "RandomInvert", "not of the form"),
        ("image", "RandomInvert(p=1", "brackets do not match"),
        ("image", "RandomInvert())", "brackets do not match"),
        ("image", "Invert()", "no transform named 'Invert'"),
        ("image", "RandomInvert(q=1)", "RandomInvert: unknown option 'q'"),
        ("image", "RandomInvert(RandomInvert())", "takes no transforms"),
        ("image", "RandomPosterize()", "bits must be given"),
        ("image", "timm()", "policy '' is not supported"),
        pytest.param("image", " " * 16385, "at most 16384 bytes", id="long"),
        ("encoded", "RandomInvert()", "no pixels to augment"),
    ],
)
def test_the_text_of_a_recipe_is_checked(pictures, kind, text, message):
    with pytest.raises(ValueError, match=message):
        load(pictures, ResolvedField((kind, b"image", (f"augment={text}".encode(),))))


def test_the_library_has_the_defaults_that_the_signatures_show(pictures):
    """Python sends only the arguments that differ from them."""

    def spelled_out(transform):
        arguments = ((a.name, getattr(transform, a.name)) for a in dataclasses.fields(transform))
        given = {key: value for key, value in arguments if value is not None}
        children = [spelled_out(child) for child in given.pop("transforms", ())]
        words = [word.decode() for word in emlio._options.encode(**given)]
        return f"{type(transform).__name__}({' '.join(words + children)})"

    recipe = [A.RandomCrop(30), A.RandAugment(), A.AutoAugment(), A.RandomApply([A.RandomInvert()])]
    recipe += [A.RandomAffine(9), A.RandomRotation(9), A.RandomSolarize(9), *EVERYTHING[1:]]
    image = Image(size=32, dtype="float32", augment=[*recipe, A.RandomErasing(), A.timm_erasing()])
    text = "augment=" + " ".join(map(spelled_out, image.augment))
    full = ResolvedField(("image", b"image", (b"size=32", b"dtype=float32", text.encode())))
    for seed in range(8):
        assert np.array_equal(load(pictures, full, seed=seed), load(pictures, image, seed=seed))


def test_a_name_of_torchvisions_that_is_an_argument_here_says_so():
    with pytest.raises(AttributeError, match=r"write Image\(flip=True\)"):
        A.RandomHorizontalFlip()
    with pytest.raises(AttributeError, match="transform="):
        A.AugMix()


@pytest.mark.parametrize("name", ["nearest", "bilinear", "bicubic"])
def test_constants_of_interpolation_are_taken(name):
    pillows = Pillow.Resampling[name.upper()]
    for given in pillows, int(pillows), enum.Enum("InterpolationMode", {"MODE": name}).MODE:
        assert Image(size=9, interpolation=given) == Image(size=9, interpolation=name)
        assert A.RandAugment(interpolation=given) == A.RandAugment(interpolation=name)


def test_fields_with_recipes_are_values():
    again = Image(size=32, crop="random", flip=True, augment=list(EVERYTHING), **NORMALISED)
    assert again == FULL and hash(again) == hash(FULL)
    assert pickle.loads(pickle.dumps(Applied(FULL))) == Applied(FULL)
    assert eval(repr(FULL), vars(A) | {"Image": Image}) == FULL
    assert Image(augment=[]) == Image(augment=None) == Image()
    assert A.RandomCrop(np.array([3, 4])) == A.RandomCrop((3, 4))
    with pytest.raises(dataclasses.FrozenInstanceError):
        FULL.augment[0].size = 5


def test_a_recipe_changes_no_crop_flip_or_other_field(pictures):
    bare = dataclasses.replace(FULL, augment=())
    idle = dataclasses.replace(FULL, augment=[A.RandomInvert(0), A.RandomErasing(0)])
    second = Image(size=9, crop="random")
    expected = load(pictures, bare, Crop(bare), second, emlio.Seed())
    for got, wanted in zip(
        load(pictures, FULL, Crop(FULL), second, emlio.Seed())[1:], expected[1:], strict=True
    ):
        np.testing.assert_array_equal(got, wanted)
    pixels, applied = load(pictures, idle, Applied(idle))
    assert np.array_equal(pixels, expected[0]) and applied == [[]] * 12


def test_each_transform_view_and_epoch_has_draws_of_its_own(pictures):
    def angles(*recipe):
        first, second = Image(augment=recipe), Image(augment=recipe)
        fields = first, second, Applied(first), Applied(second)
        with emlio.Loader(pictures, 12, fields) as loader:
            columns = [column for _ in range(2) for batch in loader for column in batch[2:]]
        return [[p["angle"] for _, p in drawn if "angle" in p] for c in columns for drawn in c]

    twice = angles(A.RandomRotation(9), A.RandomRotation(9))
    assert len({angle for pair in twice for angle in pair}) == 2 * 2 * 2 * 12
    assert angles(A.ColorJitter(1, 1), A.RandomRotation(9)) == [pair[1:] for pair in twice]


def test_views_and_repeats_that_share_a_decode_are_augmented_apart(pictures):
    other = dataclasses.replace(FULL, size=40)
    (alone,) = load(pictures, FULL, repeats=2)
    fields = FULL, other, Applied(FULL), Applied(other)
    pixels, _, first, second = load(pictures, *fields, repeats=2)
    np.testing.assert_array_equal(pixels, alone)
    assert len({json.dumps(drawn) for drawn in first + second}) == 24


def batches(loader):
    return [(images.tobytes(), applied) for images, applied in loader]


def test_batches_are_the_same_however_they_are_made(tmp_path, route, monkeypatch):
    def make(source, **options):
        return emlio.Loader(source, 4, (FULL, Applied(FULL)), seed=3, **options)

    with make(write(tmp_path), threads=1, crops=False) as loader:
        expected = batches(loader)
    run_emlio("index", tmp_path, "--crops")
    source = route(tmp_path)
    for level in "plain", "avx2", "":
        monkeypatch.setenv("EMLIO_KERNELS", level)
        with make(source, threads=3) as loader:
            assert batches(loader) == expected
            stats = loader.stats()
        assert stats["bytes_saved"] > 0.3 * stats["bytes_received"]
    with make(source) as loader:
        next(iter(loader))
        state = loader.state_dict()
    with make(source) as loader:
        loader.load_state_dict(state)
        assert batches(loader) == expected[1:]


def test_a_state_goes_on_with_the_recipe_of_the_loader_that_takes_it(pictures):
    def make(*recipe):
        image = Image(size=16, crop="random", augment=recipe)
        return emlio.Loader(pictures, 4, (image, Applied(image)), seed=3)

    with make(A.RandAugment()) as loader:
        next(iter(loader))
        state = loader.state_dict()
    for recipe in (), (A.RandomRotation(9), A.RandomErasing()):
        with make(*recipe) as whole, make(*recipe) as resumed:
            resumed.load_state_dict(state)
            assert batches(resumed) == batches(whole)[1:]


def pinned(root):
    """PNGs of noise, since a JPEG's bytes would depend on the library that wrote it."""
    write_folder(root, {f"a/{i}.png": encode(noise("RGB", 40, 50, i), "PNG") for i in range(8)})
    erased = Image(dtype="float32", augment=[A.RandomErasing(1, value="random")])
    _, applied, images = load(root, FULL, Applied(FULL), erased, seed=5)
    return [
        {"erased": hashlib.sha256(image.tobytes()).hexdigest(), "applied": drawn}
        for image, drawn in zip(images, json.loads(json.dumps(applied)), strict=True)
    ]


def test_the_stored_draws_and_noise_are_made_again(tmp_path):
    assert pinned(tmp_path) == json.loads((ROOT / "tests/fixtures/augment-v1.json").read_text())


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("layout", ["CHW", "HWC"])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "bfloat16", "float32", "float64"])
def test_every_output_is_converted_and_then_erased(pictures, tmp_path, dtype, layout, mode):
    """The oracle is the plain field, reading what Pillow has augmented. The padding takes part."""
    value = (7, 8, 9) if mode == "RGB" else 7
    output = {"dtype": dtype, "layout": layout, "mode": mode}
    output |= {} if dtype == "uint8" else {"mean": 0.4, "std": 0.2}
    geometry = {"size": (20, 45), "resize": 24}
    recipe = [A.RandomVerticalFlip(1), A.RandomInvert(1), A.RandomErasing(1, value=value)]
    image = Image(augment=recipe, **geometry, **output)
    got, applied = load(pictures, image, Applied(image))
    (bare,) = load(pictures, Image(layout="HWC", mode=mode, **geometry))
    flipped = (ImageOps.flip(ImageOps.invert(Pillow.fromarray(x.squeeze()))) for x in bare)
    write_folder(tmp_path, {f"a/{i:02}.png": encode(x, "PNG") for i, x in enumerate(flipped)})
    expected = np.stack(load(tmp_path, Image(**output))[0])
    for pixels, drawn in zip(expected, applied, strict=True):
        i, j, h, w, v = drawn[2][1].values()
        (pixels if layout == "HWC" else pixels.transpose(1, 2, 0))[i : i + h, j : j + w] = v
    assert got.dtype == expected.dtype and got.tobytes() == expected.tobytes()


def test_noise_is_normal_independent_and_the_same_in_every_output(pictures):
    def erased(**output):
        recipe = [A.RandomErasing(1, (0.5, 0.7), (0.9, 1.1), "random")]
        image = Image(size=96, augment=recipe, **output)
        pixels, applied = load(pictures, image, Applied(image))
        pixels = pixels.transpose(0, 3, 1, 2) if image.layout == "HWC" else pixels
        corners = [(box["i"], box["j"]) for ((_, box),) in applied]
        return np.stack(
            [x[:, i : i + 60, j : j + 60] for x, (i, j) in zip(pixels, corners, strict=True)]
        )

    values = erased(**NORMALISED)
    assert np.array_equal(erased(dtype="float64", layout="HWC").astype(np.float32), values)
    assert np.array_equal(erased(dtype="float16"), values.astype(np.float16))
    quantiles = [statistics.NormalDist().inv_cdf((i + 0.5) / 4096) for i in range(4096)]
    distinct, counts = np.unique(values, return_counts=True)
    np.testing.assert_allclose(distinct, quantiles, rtol=1e-6)
    assert abs(counts.var() / counts.mean() - 1) < 0.1
    for axis in range(4):
        for shift in 1, 5:
            assert abs((values * np.roll(values, shift, axis)).mean()) < 0.012


def test_a_crop_sets_the_size_of_images_that_had_none(tmp_path):
    shapes = (9, 30), (20, 12), (16, 16)
    write_folder(tmp_path, {f"a/{h:02}.png": encode(noise("RGB", h, w), "PNG") for h, w in shapes})

    def shapes_after(*recipe):
        (column,) = load(tmp_path, Image(augment=recipe))
        return [x.shape[1:] for x in column] if isinstance(column, list) else column.shape

    turn = A.RandomRotation((90, 90), expand=True)
    assert shapes_after(A.RandomErasing(1)) == [(9, 30), (16, 16), (20, 12)]
    assert shapes_after(turn, A.RandomErasing(1)) == [(30, 9), (16, 16), (12, 20)]
    assert shapes_after(turn, A.RandomCrop((14, 15), pad_if_needed=True)) == (3, 3, 14, 15)
    with pytest.raises(emlio.DataError, match=r"09.png.*RandomCrop: .* is \(9, 30\)"):
        shapes_after(A.RandomCrop(10))
    with pytest.raises(emlio.DataError, match=r"09.png.*GaussianBlur: .* 9 high"):
        shapes_after(A.GaussianBlur(19))


def test_deep_images_keep_their_bits_or_are_refused(tmp_path):
    levels = np.random.default_rng(0).integers(0, 65536, (20, 30), np.uint16)
    Pillow.fromarray(levels).save(file := io.BytesIO(), "PNG")
    write_folder(tmp_path, {"a/deep.png": file.getvalue()})
    with pytest.raises(emlio.DataError, match=r"deep.png.*over 8 bits"):
        load(tmp_path, Image(dtype="float32", augment=[A.RandomInvert(0.01)]))
    [[inverted]] = load(tmp_path, Image(mode="L", augment=[A.RandomInvert(1)]))
    np.testing.assert_array_equal(inverted[0], 255 - (levels >> 8))
    image = Image(mode="L", dtype="float64", augment=[A.RandomErasing(1, value=-1)])
    [pixels], [[(_, box)]] = load(tmp_path, image, Applied(image))
    expected = levels / 65535
    expected[box["i"] : box["i"] + box["h"], box["j"] : box["j"] + box["w"]] = -1
    np.testing.assert_allclose(pixels[0], expected, rtol=1e-12)


def test_levels_are_the_same_pixels_before_normalising_and_erasing(pictures):
    image = Image(size=32, mean=0.2, augment=[A.timm("rand-n4-p1"), A.RandomErasing(1)])
    kind, name, options = image._spec(())
    (levels,) = load(pictures, ResolvedField((kind, name, (*options, b"levels=true"))))
    (expected,) = load(pictures, Image(size=32, augment=[A.timm("rand-n4-p1", fill=51)]))
    assert levels.dtype == np.uint8 and np.array_equal(levels, expected)
