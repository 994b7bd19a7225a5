"""show() on the loaders that give tensors."""

import pytest
import torch

import emlio
from tests.support.detections import write_coco
from tests.support.sheets import GAP, captions_of, pixels_of
from tests.support.writers import write_pictures

NORMALISED = {"mean": emlio.IMAGENET_MEAN, "std": emlio.IMAGENET_STD}


def sheet_of(kind, source, fields, **options):
    with kind(source, 3, fields, **options) as loader:
        sheet = loader.show().png
        assert (loader.epoch, loader.step) == (0, 0)
        return sheet


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("memory_format", [None, torch.channels_last])
def test_tensors_give_the_sheet_that_arrays_do(tmp_path, device, memory_format):
    image = emlio.Image(size=64, crop="random", **NORMALISED)
    fields = {"a": image, "b": emlio.Objects(like=image), "c": emlio.Image(), "d": emlio.Index()}
    source, options = write_coco(tmp_path), {"device": device, "memory_format": memory_format}
    expected = sheet_of(emlio.Loader, source, fields)
    assert sheet_of(emlio.torch.Loader, source, fields, **options) == expected


def test_bfloat16_tensors_are_shown(tmp_path):
    source = write_pictures(tmp_path)
    sheet = sheet_of(emlio.torch.Loader, source, emlio.Image(size=64, dtype=torch.bfloat16))
    expected = sheet_of(emlio.Loader, source, emlio.Image(size=64))
    assert abs(pixels_of(sheet) - pixels_of(expected)).max() <= 1


@pytest.mark.parametrize("code", ["transform", "collate"])
@pytest.mark.parametrize("image", [emlio.Image(size=128), emlio.Image(layout="HWC")], ids=repr)
def test_the_sheet_shows_what_the_users_code_is_given(tmp_path, code, image):
    source = write_pictures(tmp_path)
    sheet = sheet_of(emlio.torch.Loader, source, image, workers=0, **{code: str})
    expected = sheet_of(emlio.Loader, source, image)
    assert (pixels_of(sheet)[: GAP + 128] == pixels_of(expected)[: GAP + 128]).all()
    assert captions_of(sheet) == [[f"before {code}"]] * 3


def test_mixing_that_follows_a_transform_is_not_shown(tmp_path):
    fields = emlio.Image(size=32), emlio.Label()
    options = {"transform": tuple, "batch_augment": emlio.augment.MixUpCutMix(3), "shuffle": False}
    sheet = sheet_of(emlio.torch.Loader, write_pictures(tmp_path), fields, workers=0, **options)
    assert captions_of(sheet) == [["class00 (0)", "before transform"]] * 3


def test_dali_shows_its_own_pixels(tmp_path):
    source, fields = write_pictures(tmp_path), (emlio.Image(size=64, **NORMALISED), emlio.Label())
    sheet = sheet_of(emlio.dali.Loader, source, fields, device="cpu")
    expected = sheet_of(emlio.Loader, source, fields)
    assert captions_of(sheet) == captions_of(expected)
    assert abs(pixels_of(sheet) - pixels_of(expected)).mean() < 3
