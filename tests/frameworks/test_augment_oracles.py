"""The pixels and the draws of emlio.augment, against torchvision's and timm's own."""

import collections
import dataclasses
import inspect
import math
import random

import numpy as np
import pytest
import torch
from PIL import Image as Pillow
from timm.data import auto_augment, create_transform, random_erasing
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as F

import emlio
from emlio import augment as A
from tests.support.photographs import write
from tests.support.pictures import encode, noise
from tests.support.writers import example, frame, picture, write_file, write_folder

HEIGHT, WIDTH, DRAWS = 37, 50, 2000
TRANSFORMS = [
    A.RandAugment(),
    A.RandAugment(1, 17, 20, "bilinear", 77),
    A.TrivialAugmentWide(interpolation="bicubic"),
    *map(A.AutoAugment, ["imagenet", "cifar10", "svhn"]),
    A.ColorJitter(0.4, 1.5, (0.5, 0.9), 0.2),
    A.ColorJitter(0, hue=(-0.5, 0.1)),
    A.RandomApply([A.RandomGrayscale(0.4), A.RandomInvert(), A.GaussianBlur((9, 5))], 0.8),
    A.RandomChoice([A.RandomSolarize(99), A.RandomPosterize(3), A.RandomEqualize()], [1, 0.5, 3]),
    A.RandomChoice([A.RandomAutocontrast(), A.RandomAdjustSharpness(2), A.RandomVerticalFlip()]),
    A.RandomAffine(30, (0.1, 0.3), (0.7, 1.2), (-5, 9, 10, 20), "bilinear", 9, (3, 8)),
    A.RandomAffine((5, 6), shear=10),
    A.RandomRotation(180, "bicubic", fill=200),
    A.RandomRotation((0, 50), center=(4, 30)),
    A.RandomCrop(30, padding=(1, 2, 3, 4), fill=50),
    A.RandomCrop((45, 20), (5, 1), pad_if_needed=True, padding_mode="reflect"),
    A.RandomCrop(40, 4, padding_mode="symmetric"),
    A.RandomErasing(),
    A.RandomErasing(0.9, (0.5, 0.9), (1, 5), 3),
]
CONFIGS = ["rand-m9-mstd0.5-inc1", "rand-m7-n3-mstd101-p0.8", "rand-m14-mmax15-mstd2-inc1"]
TIMM = [A.timm(config, interpolation="nearest") for config in CONFIGS] + [A.timm("rand-n1-p1")]


def load(source, *fields, **options):
    with emlio.Loader(source, DRAWS, fields, shuffle=False, **options) as loader:
        return next(iter(loader))


def field(*recipe, **options):
    return emlio.Image(size=(HEIGHT, WIDTH), layout="HWC", augment=recipe, **options)


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    return write(tmp_path_factory.mktemp("photographs"))


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    record = frame(example({"image": picture(0, HEIGHT, WIDTH)}))
    return write_file(tmp_path_factory.mktemp("copies") / "a.tfrecord", record * DRAWS)


def original(transform):
    """torchvision's object with the same arguments."""
    arguments = {a.name: getattr(transform, a.name) for a in dataclasses.fields(transform)}
    for key, convert in [
        ("interpolation", InterpolationMode),
        ("policy", v2.AutoAugmentPolicy),
        ("transforms", lambda children: list(map(original, children))),
    ]:
        if key in arguments:
            arguments[key] = convert(arguments[key])
    return getattr(v2, type(transform).__name__)(**arguments)


def test_signatures_are_torchvisions():
    shared = [name for name in A.__all__ if hasattr(v2, name) and name != "Transform"]
    assert len(shared) == 19
    for name in shared:
        ours, theirs = (inspect.signature(getattr(m, name)).parameters.values() for m in (A, v2))
        assert [(p.name, p.default) for p in ours] == [
            (p.name, getattr(p.default, "value", p.default)) for p in theirs
        ]


def test_torchvisions_enums_are_taken_but_not_its_transforms():
    given = A.AutoAugment(v2.AutoAugmentPolicy.SVHN, InterpolationMode.BICUBIC)
    assert given == A.AutoAugment("svhn", "bicubic")
    with pytest.raises(ValueError, match=r"write emlio.augment.RandAugment\("):
        field(v2.RandAugment())
    with pytest.raises(ValueError, match="put its transforms in a plain list"):
        emlio.Image(augment=v2.Compose([v2.RandAugment()]))


def replay(image, name, parameters):
    if name == "solarize_add":
        return auto_augment.solarize_add(image, **parameters)
    if name == "erase":
        parameters = parameters | {"v": torch.tensor(parameters["v"])[:, None, None]}
    if "interpolation" in parameters:
        parameters = parameters | {"interpolation": InterpolationMode(parameters["interpolation"])}
    return getattr(F, name)(image, **parameters)


def assert_replays(image, drawn, pixels):
    """Only the filters may be a level off."""
    allowed = 0
    for name, parameters in drawn:
        image = replay(image, name, parameters)
        allowed |= (
            name == "gaussian_blur" or parameters.get("interpolation", "nearest") != "nearest"
        )
    expected = np.atleast_3d(image)
    assert pixels.shape == expected.shape, drawn
    assert np.abs(pixels.astype(int) - expected).max() <= allowed, drawn


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("transform", TRANSFORMS + TIMM, ids=repr)
def test_what_was_applied_replays_to_the_same_pixels(photographs, transform, mode):
    """What interpolates comes last in each list, since equalising would magnify its one level."""
    options = {"crop": "random", "flip": True, "mode": mode}
    image = field(transform, **options)
    for seed in range(2):
        got, applied = load(photographs, image, emlio.Applied(image), seed=seed)
        (bare,) = load(photographs, field(**options), seed=seed)
        assert any(applied)
        for pixels, before, drawn in zip(got, bare, applied, strict=True):
            assert_replays(Pillow.fromarray(before.squeeze()), drawn, pixels)


@pytest.mark.parametrize("kind", ["nearest", "bilinear", "bicubic"])
def test_warps_at_their_limits_replay_on_small_and_thin_images(tmp_path, kind):
    sizes = (1, 1), (1, 40), (40, 1), (2, 3), (17, 12), (13, 13), (33, 29), (3, 700)
    images = [noise("RGB", *size) for size in sizes]
    write_folder(tmp_path, {f"a/{i}.png": encode(x, "PNG") for i, x in enumerate(images)})
    for transform in [
        A.RandomAffine(1e6, (1, 1), (1e-6, 1e-3), (-89.9, 89.9, -89.9, 89.9), kind, 7),
        A.RandomAffine(180, (0.2, 0.2), (1e3, 1e6), None, kind, 7),
        A.RandomAffine(0, (0.5, 0.5), None, 89.9, kind, 7),
        A.RandomAffine(0, (0.5, 0.5), None, (0, 0, -89.9, 89.9), kind, 7),
        A.RandomAffine(0, None, None, (0, 0, 45, 45), kind, 7, (0, 0)),
        A.RandomAffine(1, None, None, None, kind, 7, (1e6, -1e6)),
        A.RandomRotation(180, kind, True, (1e5, 3), 7),
        A.RandomRotation((-90, -90), kind, True),
        A.RandomRotation((90, 90), kind),
    ]:
        image = emlio.Image(layout="HWC", augment=[transform])
        got, applied = load(tmp_path, image, emlio.Applied(image))
        for before, drawn, pixels in zip(images, applied, got, strict=True):
            assert_replays(before, drawn, pixels)


def features(samples):
    """Lists of values that two sets of samples should have alike. Each operation is counted at
    each place in a sample's list; the numbers of each of its parameters are pooled, zeros apart."""
    found = collections.defaultdict(list)
    for drawn in samples:
        found["count"].append(len(drawn))
        for place, (name, parameters) in enumerate(drawn):
            found[name, place].append(0)
            for key in sorted(parameters.keys() - {"fill", "inplace", "expand", "v"}):
                value = getattr(parameters[key], "value", parameters[key])
                if isinstance(value, str | None):
                    found[name, key, value].append(0)
                    continue
                for i, number in enumerate(np.ravel(value).tolist()):
                    found[name, key, i, number == 0].append(round(number, 4))
    return found


def assert_alike(ours, theirs):
    """Counts within 4.5 deviations, and Kolmogorov and Smirnov's test at 1 in 100,000."""
    ours, theirs = features(ours), features(theirs)
    for key in ours.keys() | theirs.keys():
        a, b = np.sort(ours[key]), np.sort(theirs[key])
        assert abs(len(a) - len(b)) <= 4.5 * math.sqrt(len(a) + len(b)), key
        if not (len(a) and len(b)):
            continue
        points = np.concatenate([a, b])
        gap = np.searchsorted(a, points, "right") / len(a) - np.searchsorted(
            b, points, "right"
        ) / len(b)
        assert np.abs(gap).max() <= 2.47 * math.sqrt(1 / len(a) + 1 / len(b)), key


def drawn_by_us(source, *recipe, **options):
    image = field(*recipe, **options)
    return load(source, image, emlio.Applied(image))[1]


def drawn_by_torchvision(transform, monkeypatch, count=DRAWS):
    """Runs it with functions that only note their arguments."""
    samples = []

    def note(function, image, *values, **parameters):
        names = list(inspect.signature(function).parameters)[1:] if values else []
        parameters |= dict(zip(names, values, strict=False))
        if function in (F.affine, F.rotate):
            parameters.setdefault("center", None)
        samples[-1].append((function.__name__, parameters))
        return image

    class Noting:
        def __getattr__(self, name):
            return lambda image, **parameters: note(getattr(F, name), image, **parameters)

    monkeypatch.setattr(v2.Transform, "_call_kernel", staticmethod(note))
    monkeypatch.setattr(v2.RandomErasing, "_call_kernel", staticmethod(note))
    monkeypatch.setattr(v2._auto_augment, "F", Noting())
    torch.manual_seed(0)
    theirs, image = original(transform), Pillow.new("RGB", (WIDTH, HEIGHT))
    for _ in range(count):
        samples.append([])
        theirs(image)
    return samples


@pytest.mark.parametrize("transform", TRANSFORMS, ids=repr)
def test_draws_have_torchvisions_distribution(copies, monkeypatch, transform):
    assert_alike(drawn_by_us(copies, transform), drawn_by_torchvision(transform, monkeypatch))


def test_a_slightly_different_distribution_would_be_noticed(copies, monkeypatch):
    theirs = drawn_by_torchvision(A.RandomRotation(10), monkeypatch)
    with pytest.raises(AssertionError, match="angle"):
        assert_alike(drawn_by_us(copies, A.RandomRotation(13)), theirs)


def test_the_bins_of_the_policies_are_torchvisions(copies, monkeypatch):
    def magnitudes(samples):
        return {(key, abs(x)) for key, xs in features(samples).items() if len(key) == 4 for x in xs}

    for transform in A.RandAugment(8, 6), A.RandAugment(8, 25), A.RandAugment(8, 3, 7):
        theirs = drawn_by_torchvision(transform, monkeypatch, 100)
        assert magnitudes(drawn_by_us(copies, transform)[:100]) == magnitudes(theirs)


def timm_policy(config, **options):
    random.seed(0)
    np.random.seed(0)
    steps = create_transform((3, HEIGHT, WIDTH), is_training=True, auto_augment=config, **options)
    return next(step for step in steps.transforms if isinstance(step, auto_augment.RandAugment))


@pytest.mark.parametrize("config", ["rand-m9-n1-p1-inc1", "rand-m3-n1-p1", "rand-m13-mmax20-n1-p1"])
def test_each_of_timms_operations_gives_its_pixels(copies, config):
    """Without noise on the magnitude, there are only the two signs of 15 operations."""
    options = {"interpolation": "bicubic", "mean": (0.1, 0.5, 0.9)}
    before = Pillow.fromarray(load(copies, field())[0][0])
    theirs = {op(before).tobytes() for op in timm_policy(config, **options).ops for _ in range(20)}
    pixels = load(copies, field(A.timm(config), **options))[0][:400]
    ours = {np.rint((x + options["mean"]) * 255).astype(np.uint8).tobytes() for x in pixels}
    ours, theirs = (np.array([list(x) for x in side]) for side in (ours, theirs))
    near = np.array([np.abs(theirs - x).max(axis=1) <= 1 for x in ours])
    assert near.any(axis=0).all() and near.any(axis=1).all()


def as_torchvision_calls_it(function, value, resample):
    """timm's warps map the output to the input, so its translations have the other sign."""
    warp = {"interpolation": resample.name.lower(), "center": None}
    affine = warp | {"angle": 0, "scale": 1, "translate": [0, 0], "shear": [0, 0]}
    shear = math.degrees(math.atan(value))
    return {
        "auto_contrast": ("autocontrast", {}),
        "equalize": ("equalize", {}),
        "invert": ("invert", {}),
        "posterize": ("posterize", {"bits": min(max(value, 0), 8)}),
        "solarize": ("solarize", {"threshold": value}),
        "solarize_add": ("solarize_add", {"add": value}),
        "color": ("adjust_saturation", {"saturation_factor": value}),
        "rotate": ("rotate", warp | {"angle": value}),
        "shear_x": ("affine", affine | {"shear": [shear, 0], "center": [0, 0]}),
        "shear_y": ("affine", affine | {"shear": [0, shear], "center": [0, 0]}),
        "translate_x_rel": ("affine", affine | {"translate": [-value * WIDTH, 0]}),
        "translate_y_rel": ("affine", affine | {"translate": [0, -value * HEIGHT]}),
    }.get(function, (f"adjust_{function}", {f"{function}_factor": value}))


@pytest.mark.parametrize("config", CONFIGS)
def test_draws_have_timms_distribution(copies, config):
    policy, samples = timm_policy(config, interpolation="random"), []
    for op in policy.ops:

        def note(image, value=0, name=op.aug_fn.__name__, **options):
            resample = auto_augment._interpolation(options)
            samples[-1].append(as_torchvision_calls_it(name, value, resample))

        op.aug_fn = note
    for _ in range(DRAWS):
        samples.append([])
        policy(None)
    assert_alike(drawn_by_us(copies, A.timm(config, interpolation="random")), samples)


@pytest.mark.parametrize(
    "arguments",
    [{"probability": 0.25, "mode": "pixel"}, {"mode": "rand", "max_count": 3, "min_aspect": 0.1}],
    ids=str,
)
def test_erasing_has_timms_distribution(copies, arguments):
    samples = []

    class Noting:
        def __setitem__(self, place, _):
            _, rows, columns = place
            box = {"i": rows.start, "h": rows.stop - rows.start}
            box |= {"j": columns.start, "w": columns.stop - columns.start}
            samples[-1].append(("erase", box))

    random.seed(0)
    theirs = random_erasing.RandomErasing(device="cpu", **arguments)
    for _ in range(DRAWS):
        samples.append([])
        theirs._erase(Noting(), 3, HEIGHT, WIDTH, torch.float32)
    ours = drawn_by_us(copies, A.timm_erasing(**arguments), dtype="float32")
    assert_alike(ours, samples)
    values = [box["v"] for drawn in ours for _, box in drawn]
    if arguments["mode"] == "pixel":
        assert set(values) == {"random"}
    else:
        assert np.abs(np.cov(np.transpose(values)) - np.eye(3)).max() < 0.12
