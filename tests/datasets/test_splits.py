"""Training and held-out data are never mixed unasked, and neither are images and their masks."""

import re

import pytest

import emlio
from emlio import Key, Label, Text
from tests.support.reading import read_all
from tests.support.writers import (
    write_file,
    write_folder,
    write_names,
    write_numbered,
    write_shards,
    write_tar,
)

TWINS = [
    ("train", "val"),
    ("Train2017", "test2017"),
    ("seg_train", "seg_test"),
    ("training_set", "test_set"),
    ("WIDER_train", "WIDER_val"),
    ("trainA", "testA"),
    ("images/train", "images/val"),
    ("trainset", "validation"),
    ("Training", "PublicTest"),
    ("train-clean-100", "dev-clean"),
    ("v1/data/train", "v1/data/test1"),
]


def refused(source, naming):
    with pytest.raises(ValueError, match=naming) as caught:
        emlio.open(source)
    return str(caught.value)


@pytest.mark.parametrize(("train", "held_out"), TWINS)
def test_splits_of_classes(tmp_path, train, held_out):
    write_names(tmp_path, f"{train}/cat/0.jpg", f"{train}/dog/1.jpg", f"{held_out}/dog/2.jpg")
    message = refused(tmp_path, "#split=train, or take them all with #split=all")
    assert train in message and held_out in message
    chosen = read_all(f"{tmp_path}#split=train", Key(), Label())
    assert (
        chosen == read_all(tmp_path / train, Key(), Label()) == [("cat/0.jpg", 0), ("dog/1.jpg", 1)]
    )
    assert sorted(read_all(f"{tmp_path}#split=all", Key(), Label())) == [*chosen, ("dog/2.jpg", 1)]


@pytest.mark.parametrize(("train", "held_out"), TWINS)
@pytest.mark.parametrize("end", ["jpg", "wav", "txt"])
def test_splits_without_classes(tmp_path, train, held_out, end):
    write_names(tmp_path, f"{train}/0.{end}", f"{train}/1.{end}", f"{held_out}/2.{end}")
    refused(tmp_path, "#split=")
    assert read_all(f"{tmp_path}#split=train", Text(end)) == [f"{train}/{i}.{end}" for i in (0, 1)]
    assert len(emlio.open(f"{tmp_path}#split=all")) == 3
    with pytest.raises(ValueError, match="no field 'label'"):
        read_all(f"{tmp_path}#split=all", Label())


@pytest.mark.parametrize(
    "names",
    [
        ("train-0", "validation-0"),
        ("train/0", "test/0"),
        ("strain_train", "interval_val"),
        ("c4-train.0.tfrecord", "c4-validation.0.tfrecord"),
        ("en/train/0", "en/dev/0"),
    ],
)
@pytest.mark.parametrize("pattern", ["", "*"])
def test_splits_of_shards(tmp_path, names, pattern):
    paths = write_shards(tmp_path, *names)
    refused(tmp_path / pattern, "#split=train")
    assert read_all(f"{tmp_path / pattern}#split=train", Label()) == [0]
    assert sorted(read_all(f"{tmp_path / pattern}#split=all", Label())) == [0, 1]
    assert read_all(paths, Label()) == [0, 1]


def test_a_split_has_its_usual_names_or_any_of_its_own(tmp_path):
    write_shards(tmp_path, "train-0", "validation-0", "test-0", "extra-0", "extra-1", "extras")
    for name, labels in {"val": [1], "Valid": [1], "testing": [2], "extra": [3, 4]}.items():
        assert read_all(f"{tmp_path}#split={name}", Label()) == labels
    for source in tmp_path, tmp_path / "*":
        refused(f"{source}#split=dev", "no split named dev; it holds: .*train-0")
    assert ("test-0", "not in the split val") in emlio.open(f"{tmp_path}#split=val").ignored


@pytest.mark.parametrize(
    "names",
    [("corpus", "val"), ("wiki.0", "wiki_test.0"), ("data-0", "data-val-0"), ("0", "val/0")],
)
def test_the_part_that_is_trained_on_need_not_say_so(tmp_path, names):
    write_shards(tmp_path, *names)
    refused(tmp_path, "#split=train")
    for source in tmp_path, tmp_path / "*":
        assert read_all(f"{source}#split=train", Label()) == [0]


def test_a_held_out_folder_among_classes(tmp_path):
    write_names(tmp_path, "cat/0.jpg", "test_tube/0.jpg", "val/cat/1.jpg", "val/test_tube/1.jpg")
    refused(tmp_path, "again in val.*#split=train")
    for split in "train", "val":
        assert read_all(f"{tmp_path}#split={split}", Label()) == [0, 1]


def test_train_is_not_trainval(tmp_path):
    write_shards(tmp_path, "train-0", "trainval-0", "x_train_val", "val-0")
    assert read_all(f"{tmp_path}#split=train", Label()) == [0]
    assert read_all(f"{tmp_path}#split=trainval", Label()) == [1, 2]


def test_a_folder_may_be_named_as_a_split_and_hold_several(tmp_path):
    names = "train/cat/0.jpg", "train/dog/1.jpg", "val/cat/2.jpg", "val/dog/3.jpg"
    root = write_names(tmp_path / "training_data", *names)
    for source in tmp_path, root:
        assert read_all(f"{source}#split=train", Key()) == ["cat/0.jpg", "dog/1.jpg"]
        assert read_all(f"{source}#split=val", Key()) == ["cat/2.jpg", "dog/3.jpg"]
    assert read_all(f"{root}/val#split=val", Label()) == [0, 1]


def test_a_split_that_lacks_a_class_keeps_the_numbers(tmp_path, route):
    write_names(
        tmp_path, *(f"train/{name}/0.jpg" for name in ("ant", "cat", "dog")), "val/dog/0.jpg"
    )
    assert read_all(route(f"{tmp_path}#split=val"), Label(classes=3)) == [2]


def test_the_way_on_keeps_the_other_settings(tmp_path):
    write_folder(tmp_path, {"train.bin": bytes(16), "val.bin": bytes(8)})
    message = refused(f"{tmp_path}#dtype=uint16&length=4", "#split=")
    assert len(emlio.open(f"{tmp_path}{re.search('#split=train[^,]*', message)[0]}")) == 2


def test_splits_within_classes(tmp_path):
    write_names(tmp_path, "cat/test/0.jpg", "cat/train/1.jpg", "dog/train/2.jpg", "eel/test/3.jpg")
    refused(tmp_path, "#split=")
    assert read_all(f"{tmp_path}#split=test", Label()) == [0, 2]
    assert read_all(f"{tmp_path}#split=all", Label()) == [0, 0, 1, 2]


def test_splits_in_the_names_of_files(tmp_path):
    write_names(tmp_path / "raf", "train_01.jpg", "train_02.jpg", "test_01.jpg")
    refused(tmp_path / "raf", "#split=")
    assert read_all(f"{tmp_path}/raf#split=test", Key()) == ["test_01.jpg"]
    assert len(emlio.open(write_names(tmp_path / "web", "train.jpg", "test.jpg", "bus.jpg"))) == 3


def test_a_class_is_not_taken_for_a_split(tmp_path):
    names = [
        f"{split}/{name}/0.jpg" for split in ("test", "train") for name in ("test_tube", "train")
    ]
    write_names(tmp_path / "images", *names)
    for split in "train", "test":
        assert read_all(f"{tmp_path}/images#split={split}", Label()) == [0, 1]
    write_shards(tmp_path / "shards", "bus.tfrecord", "test_tube.tfrecord", "train.tfrecord")
    assert len(emlio.open(tmp_path / "shards")) == 3


def test_yolo_s_root(tmp_path):
    write_names(
        tmp_path, "images/train/0.jpg", "images/val/1.jpg", "labels/train/0.txt", "data.yaml"
    )
    assert read_all(f"{tmp_path}#split=train", Key()) == ["0.jpg"]


def test_splits_within_an_archive(tmp_path):
    path = write_tar(tmp_path / "d.tar", {"d/train/cat/0.jpg": b"0", "d/val/cat/0.jpg": b"1"})
    refused(path, "d/train and d/val.*#split=all")
    assert len(emlio.open(f"{path}#split=all")) == 2


def test_a_daemon_s_operator_chooses_the_split(tmp_path, serve):
    write_shards(tmp_path, "train-0", "val-0")
    url = serve(f"{tmp_path}#split=val").url
    assert read_all(url, Label()) == [1]
    refused(f"{url}#split=train", "belong on the daemon's source")


@pytest.mark.parametrize("combine", [list, lambda parts: emlio.Mix([(p, 1) for p in parts])])
@pytest.mark.parametrize("change", ["renamed", "rewritten", "reopened"])
def test_chosen_samples_are_never_others_in_a_list(tmp_path, combine, change):
    root, more = write_numbered(tmp_path / "d", 50, 50), write_numbered(tmp_path / "more", 1)
    train, _ = emlio.open(root).split([0.9, 0.1])
    assert len(emlio.open(combine([train, more]))) == 91
    first, second = sorted(root.iterdir())
    if change == "renamed":
        first.rename(root / "002.tfrecord")
    else:
        write_file(first, second.read_bytes())
    with pytest.raises(emlio.DataError, match="has changed"):
        emlio.open(combine([emlio.open(root), train] if change == "reopened" else [train, more]))


MASKED = {
    "images and masks": ("images/0.jpg", "masks/0.png"),
    "both png": ("imgs/0.png", "gt/0.png"),
    "voc": ("JPEGImages/0.jpg", "SegmentationClass/0.png", "Annotations/0.xml"),
    "cityscapes": (
        "leftImg8bit/train/ulm/u_1_leftImg8bit.png",
        "gtFine/train/ulm/u_1_gtFine_labelIds.png",
        "gtFine/train/ulm/u_1_gtFine_color.png",
        "gtFine/train/ulm/u_1_gtFine_instanceIds.png",
    ),
    "ade20k": ("ADE_train_1.jpg", "ADE_train_1_seg.png", "ADE_train_1_parts_1.png"),
    "pets": ("images/0.jpg", "annotations/trimaps/0.png"),
    "carvana": ("train/0.jpg", "train_masks/0_mask.gif"),
    "camvid": ("train/0.png", "trainannot/0.png"),
    "isic": ("Task1_Input/I_1.jpg", "Task1_GroundTruth/I_1_segmentation.png"),
    "clinicdb": ("Original/1.tif", "Ground_Truth/1.tif"),
    "wrapped": ("Kvasir/images/0.jpg", "Kvasir/masks/0.jpg"),
    "suffixed": ("p1/a.tif", "p1/a_mask.tif"),
    "below the images": ("0.jpg", "masks/0.png"),
}


@pytest.mark.parametrize("names", MASKED.values(), ids=MASKED)
def test_masks_are_not_samples_and_the_way_on_pairs_them(tmp_path, names):
    message = refused(write_names(tmp_path, *names), "#masks=")
    source = re.search(r"as in (\S+),", message)[1]
    assert read_all(source, Text("image"), Text("mask")) == [names[:2]]


def test_masks_of_one_stem_in_the_images_folder(tmp_path):
    write_names(tmp_path, "a.jpg", "a.png", "b.jpg", "b.png")
    refused(tmp_path, "#masks=.*#format=files")
    assert len(emlio.open(f"{tmp_path}#format=files")) == 4


def test_masks_have_splits_too(tmp_path):
    names = [f"{kind}/{split}/0.png" for kind in ("images", "masks") for split in ("train", "val")]
    source = f"{write_names(tmp_path, *names)}/images#masks={tmp_path}/masks"
    refused(source, "#split=train&masks=")
    assert read_all(f"{source}&split=val", Text("mask")) == ["masks/val/0.png"]


def test_two_kinds_of_mask_need_a_choice(tmp_path):
    masks = "m/a_gtFine_labelIds.png", "m/a_gtFine_labelTrainIds.png", "m/a_gtFine_instanceIds.png"
    source = f"{write_names(tmp_path, 'i/a_leftImg8bit.png', *masks)}/i#masks={tmp_path}/m"
    refused(source, "#mask_suffix=_gtFine_labelTrainIds")
    for mask in masks:
        assert read_all(f"{source}&mask_suffix={mask[3:-4]}", Text("mask")) == [mask]
