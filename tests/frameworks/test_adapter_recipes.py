"""Augmentation, repeats and MixUp through the loaders for PyTorch and DALI."""

import numpy as np
import pytest
import torch
from nvidia.dali import pipeline_def
from timm.data.mixup import mixup_target
from torchvision.transforms import v2

import emlio
from emlio import augment as A
from emlio.torch import _device
from tests.support.pictures import png
from tests.support.writers import picture, write_folder, write_pictures

NORM = {"mean": emlio.IMAGENET_MEAN, "std": emlio.IMAGENET_STD}
CROP = {"size": (30, 40), "crop": "random", "flip": True}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
TO_FLOATS = v2.Compose([v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True)])


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("pictures"))


def epoch(source, fields, kind=emlio.torch.Loader, **options):
    with kind(source, 6, fields, **options) as loader:
        return list(loader)


def assert_same(actual, expected, **options):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_device=False, **options)


@pytest.fixture(params=DEVICES)
def on_device(request):
    """Checks an epoch on a GPU, or on the CPU treated as one, and gives what crossed the bus."""

    def run(source, fields, **options):
        expected, crossed = epoch(source, fields, **options), []

        def watch(send):
            return lambda self, batch, finish: crossed.append(batch) or send(self, batch, finish)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(_device.Device, "overlaps", True)
            for kind in _device.Device, _device.Cuda:
                patch.setattr(kind, "send", watch(kind.send))
            actual = epoch(source, fields, device=request.param, **options)
        assert_same(actual, expected, check_stride=True)
        return crossed

    return run


@pytest.mark.parametrize("memory_format", [None, torch.channels_last])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_device_gets_uint8_and_gives_the_cpus_recipe(pictures, on_device, memory_format, dtype):
    twice = [A.RandomErasing(1, value=(1, 2, 3)), A.RandomErasing(0.7, value="random")]
    recipes = [
        CROP | {"augment": [A.RandAugment(), A.RandomErasing(0.1)]},
        CROP | {"augment": [A.timm("rand-m9-n4"), A.timm_erasing(1, mode="pixel", max_count=3)]},
        CROP | {"augment": twice, "layout": "HWC"},
        {"augment": [A.RandomCrop(20, 4), A.RandomRotation(40, expand=True), *twice]},
        {"augment": [A.RandomCrop(20, 4), A.RandomApply([A.RandomErasing(1)])]},
        {"augment": twice},
    ]
    fields = [emlio.Image(dtype=dtype, **NORM, **recipe) for recipe in recipes]
    fields.append(emlio.Image(dtype=dtype, mode="L", augment=[A.RandomErasing(value=3)], **CROP))
    for batch in on_device(pictures, fields, memory_format=memory_format, repeats=2):
        assert {column[0].dtype for column in batch[: len(fields)]} == {torch.uint8}


def test_a_device_erases_deeper_images_too(tmp_path, on_device):
    deep = png(64, 64, 16, 0, False, np.arange(4096, dtype=">u2").reshape(64, 64))
    write_folder(tmp_path, {"cat/0.png": deep, "dog/1.png": picture(1)})
    image = emlio.Image(augment=[A.RandomErasing(1, value="random")], **CROP, **NORM)
    levels, deeper, erased = on_device(tmp_path, [image])[0]
    assert (levels.dtype, len(deeper), len(erased[0])) == (torch.uint8, 1, 2)


@pytest.mark.parametrize("memory_format", [None, torch.channels_last])
def test_paired_images_cross_as_floats(pictures, on_device, memory_format):
    image = emlio.Image(augment=[A.RandomRotation(30)], **CROP, **NORM)
    fields = image, emlio.Image(like=image, **NORM)
    crossed = on_device(pictures, fields, memory_format=memory_format)
    assert [column.dtype for column in crossed[0][:2]] == [torch.uint8, torch.float32]
    assert_same(*epoch(pictures, fields, memory_format=memory_format)[0], check_stride=True)


@pytest.mark.parametrize("memory_format", [None, torch.channels_last])
def test_mixed_images_cross_as_floats(pictures, on_device, memory_format):
    fields = emlio.Image(augment=[A.RandomErasing()], **CROP, **NORM), emlio.Label(), A.MixUpDraws()
    options = {"batch_augment": A.MixUpCutMix(3), "repeats": 3}
    crossed = on_device(pictures, fields, memory_format=memory_format, **options)
    expected = [
        tuple(map(torch.tensor, b)) for b in epoch(pictures, fields, emlio.Loader, **options)
    ]
    assert crossed[0][0].dtype == torch.float32
    assert_same(epoch(pictures, fields, memory_format=memory_format, **options), expected)
    assert_same(
        epoch(pictures, fields, collate=torch.utils.data.default_collate, **options), expected
    )


def to_floats(sample):
    return TO_FLOATS(sample[0]), *sample[1:]


@pytest.mark.parametrize("options", [{}, {"transform": to_floats, "workers": 1}])
def test_applied_and_repeats_are_the_numpy_loaders(pictures, options):
    image = emlio.Image(augment=[A.RandomApply([A.RandAugment()]), A.RandomErasing()], **CROP)
    fields = image, emlio.Applied(image), emlio.Index()
    expected = epoch(pictures, fields, emlio.Loader, repeats=3)
    assert len({len(operations) for operations in expected[0][1]}) > 1
    for actual, wanted in zip(epoch(pictures, fields, repeats=3, **options), expected, strict=True):
        levels = (255 * actual[0]).round() if options else actual[0]
        np.testing.assert_array_equal(levels, wanted[0])
        assert (actual[1], actual[2].tolist()) == (wanted[1], wanted[2].tolist())


def test_a_transform_draws_anew_for_each_repeat(pictures):
    options = {"transform": lambda index: (index, torch.rand(())), "workers": 0, "repeats": 3}
    indices, draws = epoch(pictures, emlio.Index(), **options)[0]
    assert (len(indices.unique()), len(draws.unique())) == (2, 6)


@pytest.mark.parametrize("kind", ["mixup", "cutmix"])
def test_a_batch_is_mixed_after_its_transform(pictures, kind):
    def shrink(sample):
        image = TO_FLOATS(sample["image"])[:, :20, :24]
        return {"label": sample["label"], "image": image}

    fields = {"image": emlio.Image(**CROP), "label": emlio.Label()}
    mixing = A.MixUpCutMix(3, **{"mixup": 0, "cutmix": 0, kind: 5})
    options = {"transform": shrink, "batch_augment": mixing}
    batches = epoch(pictures, fields, workers=0, **options)
    assert_same(epoch(pictures, fields, workers=1, **options), batches)
    unmixed = epoch(pictures, fields, transform=shrink, workers=0)
    for mixed, plain in zip(batches, unmixed, strict=True):
        own, other = plain["image"], plain["image"].flip(0)
        if kind == "mixup":
            share = float(
                ((mixed["image"] - other) * (own - other)).sum() / (own - other).square().sum()
            )
        else:
            share = (mixed["image"] == own).all(0).all(0).float()
        torch.testing.assert_close(mixed["image"], share * own + (1 - share) * other)
        share = float(torch.as_tensor(share).mean())
        assert 0 < share < 1
        torch.testing.assert_close(mixed["label"], mixup_target(plain["label"], 3, share, 0.1))


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda sample: TO_FLOATS(sample[0]), "shape of fields"),
        (lambda sample: (np.array(sample[0]), sample[1]), "float tensors"),
        (lambda sample: (np.array(sample[0], np.float32), sample[1]), "float tensors"),
        (lambda sample: (TO_FLOATS(sample[0]), 0.5), "int64 tensors"),
        (lambda sample: (TO_FLOATS(sample[0]), 3), "label 3 is not one of 3"),
    ],
)
def test_what_cannot_be_mixed_after_a_transform_is_an_error(pictures, transform, message):
    options = {"transform": transform, "workers": 0, "batch_augment": A.MixUpCutMix(3)}
    with pytest.raises(emlio.Error, match=f"batch_augment.*{message}"):
        epoch(pictures, (emlio.Image(**CROP), emlio.Label()), **options)


def test_fields_that_cannot_be_mixed_are_refused_beside_a_transform(pictures):
    image, options = emlio.Image(**CROP), {"transform": list, "batch_augment": A.MixUpCutMix(3)}
    for other in emlio.Mask(like=image), emlio.Image(like=image), A.MixUpDraws():
        with pytest.raises(ValueError, match=f"cannot take {type(other).__name__}"):
            epoch(pictures, (image, emlio.Label(), other), **options)
    with pytest.raises(ValueError, match="a Label"):
        epoch(pictures, image, **options)
    with pytest.raises(ValueError, match="batch_augment must be an"):
        epoch(pictures, image, transform=list, batch_augment=v2.MixUp())


def test_dalis_loader_refuses_what_it_would_not_apply(pictures):
    image = emlio.Image(**CROP)
    for message, fields, options in (
        ("cannot apply augment", emlio.Image(augment=[A.RandomErasing()], **CROP), {}),
        ("not bfloat16", (image, emlio.Image(like=image, dtype="bfloat16")), {}),
        ("cannot apply batch_augment", (image, emlio.Label()), {"batch_augment": A.MixUpCutMix(3)}),
    ):
        with pytest.raises(ValueError, match=message):
            epoch(pictures, fields, emlio.dali.Loader, device="cpu", **options)


@pytest.mark.parametrize("device", DEVICES)
def test_dalis_loader_repeats(pictures, device):
    image = emlio.Image(**CROP)
    fields = image, emlio.Crop(image), emlio.Index()
    batches = epoch(pictures, fields, emlio.dali.Loader, device=device, repeats=3)
    for actual, expected in zip(batches, epoch(pictures, fields, repeats=3), strict=True):
        assert_same(actual[1:], expected[1:])
        assert (actual[0].cpu().float() - expected[0]).abs().mean((1, 2, 3)).max() < 2


def test_a_dali_pipeline_gets_augmented_and_mixed_batches(pictures):
    image = emlio.Image(augment=[A.RandAugment()], **CROP, **NORM)
    fields = image, emlio.Label(), A.MixUpDraws()
    options = {"batch_augment": A.MixUpCutMix(3), "repeats": 2}
    with emlio.Loader(pictures, 6, fields, **options) as loader:
        graph = pipeline_def(lambda: emlio.dali.external_source(loader))
        outputs = graph(batch_size=6, num_threads=1, device_id=None).run()
        for output, expected in zip(outputs, epoch(pictures, fields, **options)[0], strict=True):
            np.testing.assert_array_equal(output.as_array(), expected, strict=True)
