"""Images, masks and boxes move as torchvision moves them, for the operations that were drawn."""

import numpy as np
import PIL.Image
import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as F

import emlio
from emlio import augment as A
from tests.support.detections import HEIGHT, WIDTH, png, write_coco
from tests.support.writers import write_folder

FILL = (200, 10, 99)
VIEW = {"size": (70, 90), "resize": 60, "layout": "HWC"}  # which pads
OPERATIONS = [
    A.RandomAffine(180, (0.5, 0.5), (0.3, 2), (-30, 30, -30, 30), "bicubic", FILL),
    A.RandomAffine(0, (0.9, 0.9), (0.5, 2), fill=FILL),
    A.RandomAffine(20, center=(5, 60), interpolation="bilinear"),
    A.RandomAffine(0, shear=(0, 0, -40, 40), interpolation="bicubic"),
    A.RandomAffine(0, shear=40, interpolation="bilinear"),
    A.RandomRotation(180, fill=FILL),
    A.RandomCrop((30, 100), padding=(9, 20), fill=FILL),
    A.RandomVerticalFlip(),
]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    root = tmp_path_factory.mktemp("followers")
    classes = np.random.default_rng(0).integers(0, 20, (HEIGHT // 5, WIDTH // 5), np.uint8)
    mask = png(classes.repeat(5, 0).repeat(5, 1))
    write_folder(root / "masks", {f"{n}.png": mask for n in (42, 7, 900)})
    return f"{write_coco(root)}&masks={root}/masks"


def samples(source, operations):
    """What was drawn, and the image, mask and objects before it and after it."""
    images = emlio.Image(**VIEW), emlio.Image(**VIEW, augment=operations)
    fields = [emlio.Applied(images[1])]
    for image in images:
        fields += image, emlio.Mask(like=image, fill=250), emlio.Objects(like=image)
    with emlio.Loader(source, 3, tuple(fields)) as loader:
        rows = [row for _ in range(6) for batch in loader for row in zip(*batch, strict=True)]
    return [(row[0], row[1:4], row[4:]) for row in rows]


def replay(name, parameters, value, **own):
    parameters = {key: own.get(key, given) for key, given in parameters.items()}
    if "interpolation" in parameters:
        parameters["interpolation"] = InterpolationMode(parameters["interpolation"])
    return getattr(F, name)(value, **parameters)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_images_are_within_a_level(source, operation):
    for drawn, (before, _, _), (after, _, _) in samples(source, [operation]):
        image = PIL.Image.fromarray(before)
        for step in drawn:
            image = replay(*step, image)
        filtered = any(given.get("interpolation", "nearest") != "nearest" for _, given in drawn)
        assert np.abs(np.array(image, int) - after).max() <= filtered


@pytest.mark.parametrize("operations", [*([one] for one in OPERATIONS), OPERATIONS[2:]])
def test_masks_take_nearest_neighbours_and_their_own_fill(source, operations):
    unlike = []
    for drawn, (_, before, _), (_, after, _) in samples(source, operations):
        image, tensor = (
            PIL.Image.fromarray(before.astype(np.uint8)),
            tv_tensors.Mask(before.astype(np.uint8)),
        )
        for step in drawn:
            image = replay(*step, image, fill=250, interpolation="nearest")
            tensor = replay(*step, tensor, fill=250)
        np.testing.assert_array_equal(after, np.array(image))
        unlike.append(after != tensor.numpy())
    assert np.mean(unlike) < 0.002  # tensors have a float32 grid, where Pillow has fixed point


@pytest.mark.parametrize("operations", [*([one] for one in OPERATIONS), OPERATIONS])
def test_boxes_are_moved_clipped_and_dropped(source, operations):
    for drawn, (_, _, before), (_, _, after) in samples(source, operations):
        boxes = tv_tensors.BoundingBoxes(
            before["boxes"].astype(float), format="XYXY", canvas_size=VIEW["size"]
        )
        kept = torch.ones(len(boxes), dtype=bool)
        for step in drawn:
            boxes = replay(*step, boxes)
            kept &= (boxes[:, :2] < boxes[:, 2:]).all(1)
        np.testing.assert_allclose(after["boxes"], boxes[kept].numpy(), atol=1e-3)
        for key in "labels", "iscrowd", "area":
            np.testing.assert_array_equal(after[key], before[key][kept.numpy()])


def test_boxes_refuse_padding_that_repeats_objects(source):
    with pytest.raises(ValueError, match="padding_mode='constant'"):
        samples(source, [A.RandomCrop(32, padding=4, padding_mode="reflect")])


@pytest.mark.parametrize("memory_format", [None, torch.channels_last])
def test_a_paired_image_in_the_torch_loader(source, memory_format):
    image = emlio.Image(size=32, crop="random", mean=0.5, augment=OPERATIONS[:1])
    fields = emlio.Image(like=image, mean=0.5), image
    with emlio.torch.Loader(source, 3, fields, memory_format=memory_format) as loader:
        paired, leading = next(iter(loader))
    assert torch.equal(paired, leading)
    assert paired.stride() == leading.stride()


def test_a_paired_image_beside_a_transform_or_dali(source):
    image = emlio.Image(size=32, crop="random", flip=True)
    fields = emlio.Image(like=image), image
    with emlio.Loader(source, 3, fields) as loader:
        _, expected = next(iter(loader))
    with emlio.torch.Loader(source, 3, fields, transform=lambda s: F.pil_to_tensor(s[0])) as loader:
        np.testing.assert_array_equal(next(iter(loader)), expected)
    with emlio.dali.Loader(source, 3, fields, device="cpu") as loader:
        np.testing.assert_array_equal(next(iter(loader))[0], expected)
