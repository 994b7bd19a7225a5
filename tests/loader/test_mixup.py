"""MixUp and CutMix, replayed with NumPy. tests/frameworks has the comparison with timm itself."""

import itertools
import json
import pickle

import numpy as np
import pytest

import emlio
from emlio import Image, Index, Label
from emlio import augment as A
from emlio.augment import MixUpCutMix, MixUpDraws
from tests.support.processes import ROOT
from tests.support.writers import picture, write_numbered, write_pictures, write_tfrecord

IMAGE = Image(size=(10, 14), crop="random", flip=True, mean=0.5, std=0.25)
MIXUP = MixUpCutMix(5)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("pictures"), classes=5, each=5)


def read(source, batch_size, fields, epochs=1, **options):
    with emlio.Loader(source, batch_size, fields, **options) as loader:
        return [batch for _ in range(epochs) for batch in loader]


def blend(own, other, share):
    if own.dtype == np.float64:
        return own * share + other * (1 - share)
    mixed = own.astype("f") * np.float32(share) + other.astype("f") * np.float32(1 - share)
    return (np.rint(mixed) if own.dtype == np.uint8 else mixed).astype(own.dtype)


def replay(images, labels, draws, mixup=MIXUP, layout="CHW"):
    off = mixup.smoothing / mixup.classes
    rows = np.where(np.eye(mixup.classes)[labels], 1 - mixup.smoothing + off, off).astype("f")
    mixed, soft = images.copy(), rows.copy()
    for i, (partner, share, *box) in enumerate(draws.tolist()):
        j, (top, left, height, width) = int(partner), map(int, box)
        assert j == len(images) - 1 - i or (j, share, height) == (i, 1, 0)
        soft[i] = blend(rows[i], rows[j], share)
        if height == 0:
            mixed[i] = blend(images[i], images[j], share)
            continue
        box = np.s_[top : top + height, left : left + width]
        box = (slice(None), *box) if layout == "CHW" else box
        mixed[i][box] = images[j][box]
        assert share == pytest.approx(1 - images[j][box].size / images[j].size)
    return mixed, soft


def check_against_unmixed(source, batch_size, image=IMAGE, mixup=MIXUP, **options):
    """Gives the draws of each batch."""
    fields = image, Label(), Index()
    plain = read(source, batch_size, fields, **options)
    mixed = read(source, batch_size, (*fields, MixUpDraws()), batch_augment=mixup, **options)
    for (images, labels, index), (ours, soft, same, draws) in zip(plain, mixed, strict=True):
        expected, targets = replay(images, labels, draws, mixup, image.layout)
        assert (ours.dtype, ours.tobytes()) == (expected.dtype, expected.tobytes())
        np.testing.assert_array_equal(soft, targets, strict=True)
        np.testing.assert_array_equal(same, index)
    return [batch[-1] for batch in mixed]


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("layout", ["CHW", "HWC"])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "bfloat16", "float32", "float64"])
def test_every_type_and_layout(pictures, dtype, layout, mode):
    normalised = {} if dtype == "uint8" else {"mean": 0.4, "std": 0.3}
    image = Image(size=(10, 14), dtype=dtype, layout=layout, mode=mode, **normalised)
    draws = check_against_unmixed(pictures, 6, image, epochs=3)
    assert {bool(batch[0, 4]) for batch in draws if batch[0, 1] < 1} == {False, True}


@pytest.mark.racing
@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize("batch_size", [1, 2, 7, 25])
def test_odd_and_short_batches(pictures, batch_size, repeats):
    mixup = MixUpCutMix(9, cutmix=0, smoothing=0)
    for draws in check_against_unmixed(
        pictures, batch_size, mixup=mixup, threads=3, repeats=repeats
    ):
        assert draws[:, 0].tolist() == list(range(len(draws)))[::-1]
        assert (draws[:, 1] == 1).sum() == len(draws) % 2


def test_a_substitute_is_mixed_in_its_place(tmp_path):
    records = [{"image": picture(i) if i % 4 else b"bad", "label": i % 6} for i in range(24)]
    path = write_tfrecord(tmp_path / "a.tfrecord", records)
    mixup = MixUpCutMix(6)
    for repeats in 1, 2:
        check_against_unmixed(path, 7, mixup=mixup, on_error="replace", repeats=repeats, threads=3)


@pytest.mark.racing
@pytest.mark.parametrize("ordered", [True, False])
def test_abandoned_passes_leave_no_half_mixed_batch(tmp_path, ordered):
    records = [{"image": picture(i) if i % 4 else b"bad", "label": i % 5} for i in range(48)]
    path = write_tfrecord(tmp_path / "a.tfrecord", records)
    fields = IMAGE, Label(), MixUpDraws()
    options = {"batch_augment": MIXUP, "on_error": "replace", "repeats": 3}

    def contents(batches):
        return [b"".join(column.tobytes() for column in batch) for batch in batches]

    expected = contents(read(path, 7, fields, threads=1, **options))
    with emlio.Loader(path, 7, fields, threads=4, ordered=ordered, **options) as loader:
        for taken in range(len(expected)):
            loader.set_epoch(1 + taken)
            list(itertools.islice(loader, taken))
            loader.set_epoch(0)
            ours = contents(loader)
            assert ours == expected if ordered else sorted(ours) == sorted(expected)


def test_images_are_mixed_after_their_own_augmentation(pictures):
    augment = [A.RandomCrop((8, 12), padding=2), A.RandAugment(2, 9), A.RandomErasing(1)]
    image = Image(size=16, mean=0.5, std=0.25, augment=augment)
    check_against_unmixed(pictures, 6, image, epochs=2, repeats=2)


def test_several_images_and_labels_share_the_draw(pictures):
    fields = IMAGE, Image(size=4), Label(), Label(offset=1)
    mixup = MixUpCutMix(6, cutmix=0)
    [plain] = read(pictures, 25, fields)
    [mixed] = read(pictures, 25, (*fields, MixUpDraws()), batch_augment=mixup)
    for i in 0, 1:
        expected = replay(plain[i], plain[i + 2], mixed[-1], mixup)
        np.testing.assert_equal((mixed[i], mixed[i + 2]), expected)


def test_the_same_bytes_on_every_route_and_after_a_resume(pictures, route, monkeypatch):
    fields = {"image": IMAGE, "label": Label()}
    options = {"batch_augment": MIXUP, "rank": 1, "world_size": 2}
    expected = read(pictures, 4, fields, epochs=2, threads=1, **options)
    assert list(expected[0]) == ["image", "label"]
    source = route(pictures)
    unordered = read(source, 4, fields, epochs=2, threads=4, ordered=False, **options)
    assert sorted(b["image"].tobytes() for b in unordered) == sorted(
        b["image"].tobytes() for b in expected
    )
    with emlio.Loader(source, 4, fields, **options) as loader:
        batches = list(itertools.islice(loader, 2))
        state = loader.state_dict()
    monkeypatch.setenv("EMLIO_KERNELS", "plain")
    with emlio.Loader(source, 4, fields, threads=4, **options) as loader:
        loader.load_state_dict(state)
        np.testing.assert_equal([*batches, *loader, *loader], expected)


def test_a_receiver_mixes_as_a_loader_does(pictures, push):
    fields = IMAGE, Label()
    receivers = [push.receiver(fields, batch_augment=MIXUP) for _ in range(2)]
    sender = push.sender(pictures, receivers)
    for rank, receiver in enumerate(receivers):
        expected = read(pictures, 4, fields, batch_augment=MIXUP, rank=rank, world_size=2)
        np.testing.assert_equal(list(receiver), expected)
    sender.finish()


@pytest.fixture(scope="module")
def draws_of(tmp_path_factory):
    """draws_of(count, ...) has a row for each of so many batches."""
    record = {"image": picture(0, 1, 1, "PPM"), "label": 0}
    path = write_tfrecord(tmp_path_factory.mktemp("draws") / "a.tfrecord", [record])
    fields = Image(size=(10, 14), crop=None), Label(), MixUpDraws()

    def draw(count, mixup, **options):
        options |= {"samples_per_epoch": 2 * count, "batch_augment": mixup, "threads": 1}
        return np.array([batch[-1][0] for batch in read(path, 2, fields, **options)])

    return draw


@pytest.mark.parametrize("alpha", [0.05, 0.2, 0.8, 1, 30])
def test_lambda_has_the_beta_distribution(draws_of, alpha):
    ours = draws_of(2000, MixUpCutMix(1, mixup=alpha, cutmix=0))[:, 1]
    theirs = np.random.default_rng(0).beta(alpha, alpha, 100_000)
    for share in 0.1, 0.25, 0.5, 0.75, 0.85:
        assert (ours < np.quantile(theirs, share)).mean() == pytest.approx(share, abs=0.035)


@pytest.mark.parametrize(
    ("options", "mixups", "cutmixes"),
    [
        ({}, 0.5, 0.5),
        ({"prob": 0.6, "switch_prob": 0.25}, 0.45, 0.15),
        ({"mixup": 0}, 0, 1),
        ({"cutmix": 0, "switch_prob": 1}, 1, 0),
        ({"mixup": 0, "cutmix": 0}, 0, 0),
        ({"prob": 0}, 0, 0),
    ],
)
def test_how_often_each_is_drawn(draws_of, options, mixups, cutmixes):
    draws = draws_of(1000, MixUpCutMix(1, **({"mixup": 9, "cutmix": 9} | options)))
    cut = draws[:, 4] > 0
    assert cut.mean() == pytest.approx(cutmixes, abs=0.05 * (cutmixes % 1 > 0))
    assert (draws[~cut, 1] < 1).sum() / 1000 == pytest.approx(mixups, abs=0.05 * (mixups % 1 > 0))


@pytest.mark.parametrize("alpha", [5e-324, 1e-9, 1e6])
def test_extreme_alphas(draws_of, alpha):
    shares = draws_of(50, MixUpCutMix(1, mixup=alpha, cutmix=0))[:, 1]
    assert set(shares.round(1)) == ({0.5} if alpha > 1 else {0, 1})


def test_ranks_and_seeds_draw_apart(draws_of):
    mixup = MixUpCutMix(1, cutmix=0)
    runs = [{"rank": 0, "world_size": 2}, {"rank": 1, "world_size": 2}, {"seed": 1}]
    shares = np.concatenate([draws_of(20, mixup, **run)[:, 1] for run in runs])
    assert len(set(shares)) == len(shares) == 40


def test_the_stored_draws_still_hold(draws_of):
    stored = json.loads((ROOT / "tests/fixtures/mixup-v1.json").read_text())
    assert draws_of(len(stored), MixUpCutMix(1, prob=0.9), seed=3).tolist() == stored


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": 0}, "classes"),
        ({"classes": 2.5}, "classes"),
        ({"classes": None}, "classes"),
        ({"mixup": -1}, "mixup must be a number from 0"),
        ({"cutmix": float("nan")}, "cutmix must be"),
        ({"prob": 1.5}, "prob must be a number from 0 to 1,"),
        ({"switch_prob": "often"}, "switch_prob"),
        ({"smoothing": (0.1, 0.2)}, "smoothing"),
    ],
)
def test_a_wrong_argument_is_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        MixUpCutMix(**({"classes": 10} | options))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ((IMAGE,), "needs a Label"),
        ((Label(),), "needs an Image"),
        ((Image(), Label()), "images of one size"),
        ((IMAGE, Image(size=4), Label()), "need the same size"),
        ((IMAGE, Label(), emlio.Mask(like=IMAGE)), "cannot mix masks"),
        ((IMAGE, Label(), emlio.Objects(like=IMAGE)), "cannot mix boxes"),
        ((IMAGE, Label(), Image("mask", like=IMAGE)), "like another"),
        ((IMAGE, Label(classes=6)), "Label has 6 classes, but MixUpCutMix has only 5"),
        ((IMAGE, Label(default=-1)), "default: the label -1 is outside"),
        ((IMAGE, Label(), MixUpDraws(), MixUpDraws()), "mixed once"),
    ],
)
def test_fields_that_cannot_be_mixed(tmp_path, fields, message):
    record = {"image": b"", "mask": b"", "label": 0, "objects/bbox": [0.5], "objects/label": 0}
    path = write_tfrecord(tmp_path / "a.tfrecord", [record])
    with pytest.raises(ValueError, match=message):
        emlio.Loader(path, 2, fields, batch_augment=MIXUP)


def test_a_label_outside_the_classes(tmp_path, pictures):
    for classes in 3, 4:
        with pytest.raises(ValueError, match=f"up to 4, .* only {classes} .*: pass classes=5$"):
            emlio.Loader(pictures, 2, (IMAGE, Label()), batch_augment=MixUpCutMix(classes))
    with pytest.raises(ValueError, match="'class00': the label -1 is outside the 5 classes"):
        emlio.Loader(pictures, 2, (IMAGE, Label(offset=-1)), batch_augment=MIXUP)
    for label in -1, 5:
        path = write_tfrecord(tmp_path / f"{label}", [{"image": picture(0), "label": label}])
        with pytest.raises(emlio.DataError, match=f"sample 0.*label {label} is outside the 5"):
            read(path, 2, (IMAGE, Label()), batch_augment=MIXUP)


def test_it_is_a_plain_value_for_one_argument(tmp_path):
    assert pickle.loads(pickle.dumps(MIXUP)) == MixUpCutMix(np.int64(5), mixup=np.float64(0.8))
    source = write_numbered(tmp_path, 2)
    with pytest.raises(ValueError, match="needs a loader with batch_augment"):
        emlio.Loader(source, 2, MixUpDraws())
    for wrong, named in ([MIXUP], "a list"), (MixUpCutMix, "the class MixUpCutMix"):
        with pytest.raises(ValueError, match=f"batch_augment must be .*, not {named}$"):
            emlio.Loader(source, 2, Index(), batch_augment=wrong)
