"""Users' own transforms: what they are given, and that any number of workers gives the same."""

import random

import albumentations
import numpy as np
import PIL.Image
import pytest
import torch
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

import emlio
from emlio.torch import _device
from tests.support.writers import write_numbered, write_pictures

FIELDS = (emlio.Image(size=32, crop="random", flip=True), emlio.Label())


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("pictures"))


def epochs(source, fields, count=1, batch_size=5, **options):
    with emlio.torch.Loader(source, batch_size, fields, **options) as loader:
        return [batch for _ in range(count) for batch in loader]


def assert_same(actual, expected, **options):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, **options)


def rand_augment():
    steps = transforms.Compose([transforms.RandAugment(), transforms.ToTensor()])
    return {"transform": lambda sample: (steps(sample[0]), sample[1])}


def albument():
    choice = albumentations.OneOf([albumentations.GaussNoise(), albumentations.Blur()], p=1)
    steps = albumentations.Compose(
        [albumentations.Rotate(p=1), choice, albumentations.CoarseDropout()]
    )
    return {"transform": lambda sample: (steps(image=np.asarray(sample[0]))["image"], sample[1])}


def albument_made_late():
    def transform(sample):
        return albumentations.Rotate(p=1)(image=np.asarray(sample[0]))["image"], sample[1]

    return {"transform": transform}


def large_sums():
    def transform(sample):
        return torch.rand(300_000).sum(), sample[1]

    return {"transform": transform}


def mix_up():
    mix = v2.MixUp(num_classes=3)

    def collate(samples):
        images, labels = torch.utils.data.default_collate(samples)
        return mix(images.float(), labels)

    return {"collate": collate}


@pytest.mark.parametrize("make", [rand_augment, albument, albument_made_late, large_sums, mix_up])
def test_any_number_of_workers_gives_the_same_batches(pictures, make):
    fields = (emlio.Image(size=32), emlio.Label())
    runs = [
        epochs(pictures, fields, 2, shuffle=False, workers=n, **make()) for n in (0, 1, 3, None)
    ]
    for run in runs[1:]:
        assert_same(run, runs[0])
    assert not torch.equal(runs[0][0][0], runs[0][3][0]), "the epochs have the same draws"


def draw(index):
    return index, (random.random(), np.random.rand(), torch.rand(1, dtype=torch.float64).item())


def test_draws_depend_on_seed_epoch_and_sample_alone(tmp_path):
    def draws(count=1, **options):
        batches = epochs(tmp_path, emlio.Index(), count, transform=draw, collate=list, **options)
        return [sample for batch in batches for sample in batch]

    write_numbered(tmp_path, 24)
    halves = [draws(batch_size=3, rank=r, world_size=2, workers=1) for r in (0, 1)]
    assert dict(halves[0] + halves[1]) == dict(draws(workers=0))
    numbers = [n for _, three in draws(2, workers=0) + draws(seed=1, workers=0) for n in three]
    assert len(set(numbers)) == 3 * 72


@pytest.mark.parametrize("workers", [0, 1])
def test_the_trainers_own_random_state_is_left_alone(pictures, workers):
    def next_draws(loads):
        random.seed(1), np.random.seed(2), torch.manual_seed(3)
        np.random.randn()  # leaves a second number waiting
        steps = albumentations.Compose([albumentations.GaussNoise(p=1)])
        if hasattr(steps, "set_random_seed"):  # older releases draw from `random`
            steps.set_random_seed(4)
        image = np.full((4, 4, 3), 128, np.uint8)
        if loads:
            epochs(
                pictures,
                emlio.Index(),
                workers=workers,
                transform=lambda i: (draw(i), steps(image=image)),
            )
        own = steps(image=image)["image"].tolist()
        return draw(0), np.random.randn(), own, torch.initial_seed(), torch.get_num_threads()

    assert next_draws(loads=False) == next_draws(loads=True)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_sample_is_shaped_like_fields(route, pictures, workers):
    image = emlio.Image(size=(9, 14), crop="random", flip=True, layout="HWC")
    fields = {
        "image": image,
        "grey": emlio.Image(mode="L", layout="HWC"),
        "crop": emlio.Crop(image),
    }
    fields |= {
        "bytes": emlio.Bytes(),
        "label": emlio.Label(),
        "valid": emlio.Valid(),
        "key": emlio.Key(),
    }
    source = route(pictures)
    (samples,) = epochs(source, fields, 1, 12, transform=lambda s: s, collate=list, workers=workers)
    with emlio.Loader(source, 12, fields) as plain:
        expected = plain.peek()
    kinds = [PIL.Image.Image, PIL.Image.Image, np.ndarray, np.ndarray, int, bool, str]
    assert len(samples) == 12
    for i, sample in enumerate(samples):
        assert [type(sample[name]) for name in fields] == kinds
        assert (sample["image"].mode, sample["grey"].mode) == ("RGB", "L")
        for name, value in sample.items():
            np.testing.assert_array_equal(np.asarray(value), np.squeeze(expected[name][i]))


@pytest.mark.parametrize("workers", [0, 2])
def test_collate_alone_takes_tensors(pictures, workers):
    fields = [emlio.Image(size=8, mean=0.5, dtype="bfloat16"), emlio.Label(), emlio.Valid()]
    options = {"memory_format": torch.channels_last}
    actual = epochs(
        pictures, fields, collate=torch.utils.data.default_collate, workers=workers, **options
    )
    assert_same(actual, epochs(pictures, fields, **options), check_stride=True)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("workers", [0, 2])
def test_transformed_batches_reach_the_device(pictures, monkeypatch, device, workers):
    expected = epochs(pictures, FIELDS, 4, workers=0, **rand_augment())
    monkeypatch.setattr(_device.Device, "overlaps", True)
    actual = epochs(pictures, FIELDS, 4, workers=workers, device=device, **rand_augment())
    assert_same(actual, expected, check_device=False)
    assert {tensor.device.type for batch in actual for tensor in batch} == {device}


def test_any_kind_of_tensor_comes_back(pictures):
    grid = torch.arange(120.0).reshape(2, 3, 4, 5)
    values = [
        grid[1],
        grid.mT,
        grid[..., ::2],
        grid[0, 0, 0, 1],
        grid[:0],
        grid[:1].expand(3, -1, -1, -1),
    ]
    values += [
        grid.to(memory_format=torch.channels_last),
        grid[0, 0, :1, 0],
        grid > 5,
        grid.bfloat16(),
    ]
    values += [(grid * 1j).conj(), grid.to_sparse(), grid.clone().requires_grad_(), grid.numpy().T]
    values += [tv_tensors.BoundingBoxes(grid[0, :, :, 0], format="XYXY", canvas_size=(9, 9))]
    values += [torch.ones(3) * i for i in range(1500)]  # more than one system call takes
    (batch,) = epochs(pictures, emlio.Index(), 1, 12, collate=lambda _: values, workers=1)
    assert_same(batch, values)
    assert list(map(type, batch)) == list(map(type, values))
    assert batch[6].stride() == values[6].stride() and batch[12].requires_grad
    assert batch[14].canvas_size == (9, 9)


@pytest.mark.parametrize("options", [{"mean": 0.5}, {"std": 2}, {"dtype": torch.bfloat16}], ids=str)
def test_pillow_images_cannot_be_normalised(pictures, options):
    with pytest.raises(ValueError, match="Pillow"):
        emlio.torch.Loader(pictures, 4, emlio.Image(size=8, **options), transform=np.asarray)
