"""MixUpCutMix beside timm's Mixup."""

from unittest import mock

import numpy as np
import torch
from timm.data import mixup as timm_mixup

import emlio
from emlio.augment import MixUpCutMix, MixUpDraws
from tests.support.writers import write_pictures

IMAGE = emlio.Image(size=(20, 28), mean=emlio.IMAGENET_MEAN, std=emlio.IMAGENET_STD)


def test_timm_gives_the_same_bytes_for_the_same_draws(tmp_path):
    source, fields = write_pictures(tmp_path), (IMAGE, emlio.Label())
    plain = emlio.Loader(source, 6, fields, samples_per_epoch=120)
    mixed = emlio.Loader(
        source, 6, (*fields, MixUpDraws()), samples_per_epoch=120, batch_augment=MixUpCutMix(7)
    )
    oracle = timm_mixup.Mixup(0.8, 1.0, label_smoothing=0.1, num_classes=7)
    for (images, labels), (ours, soft, draws) in zip(plain, mixed, strict=True):
        top, left, height, width = draws[0, 2:].astype(int).tolist()
        box = top, top + height, left, left + width
        with (
            mock.patch.object(oracle, "_params_per_batch", return_value=(draws[0, 1], height > 0)),
            mock.patch.object(timm_mixup, "rand_bbox", return_value=box),
        ):
            expected, targets = oracle(torch.from_numpy(images), torch.from_numpy(labels))
        np.testing.assert_array_equal(ours, expected.numpy(), strict=True)
        np.testing.assert_array_equal(soft, targets.numpy(), strict=True)


def test_the_boxes_have_timms_distribution(tmp_path):
    fields = IMAGE, emlio.Label(), MixUpDraws()
    options = {"samples_per_epoch": 4000, "batch_augment": MixUpCutMix(3, mixup=0)}
    ours = np.array([b[2][0] for b in emlio.Loader(write_pictures(tmp_path), 2, fields, **options)])
    np.random.seed(0)
    theirs = []
    for share in np.random.beta(1, 1, 4000):
        (top, bottom, left, right), share = timm_mixup.cutmix_bbox_and_lam(IMAGE.size, share)
        theirs.append(
            [share, top, left, bottom - top, right - left] if share < 1 else [1, 0, 0, 0, 0]
        )
    for a, b in zip(ours[:, 1:].T, np.array(theirs).T, strict=True):
        gap = max(abs((a <= x).mean() - (b <= x).mean()) for x in np.unique(b))
        assert gap < 0.055  # Kolmogorov and Smirnov's, at a level of 0.001
