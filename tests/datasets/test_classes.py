"""Folders are classes only if they look like classes. Otherwise Label() is refused."""

import json

import pytest

import emlio
from emlio import Key, Label
from tests.support.processes import run_emlio, url_of
from tests.support.reading import info, read_all
from tests.support.writers import write_file, write_folder, write_names


def files(*folders, count=4, extension="jpg"):
    """Each has a name of its own."""
    return [f"{f}/im{i}{n}.{extension}" for i, f in enumerate(folders) for n in range(count)]


def table(names, row, separator="\n"):
    """Gives labels that the folders do not."""
    return separator.join(row(name, "xy"[i % 2]) for i, name in enumerate(names)).encode()


TWO = files("north", "south")
NOT_CLASSES = {
    "kaggle": (files("images"), {"labels.csv": b"id,label\nim00,3\n"}),
    "tiny imagenet's val": (files("images"), {"val_annotations.txt": b"im00.jpg\tn01\t0"}),
    "yolo": (files("pics"), dict.fromkeys(files("labels", extension="txt"), b"0 .5 .5 .1 .1")),
    "a wrapping folder": (files("Pets/cat", "Pets/dog"), {}),
    "a wrapping folder and a stray": ([*files("Pets/cat", "Pets/dog"), "misc/a.jpg"], {}),
    "two wrapping folders": (files("a1/cat", "a1/dog", "b1/cat", "b1/dog"), {}),
    "classes under their letters": (files("a/abbey", "a/alley", "b/bar"), {}),
    "domains": (
        files("dslr/images/bike", "dslr/images/mug", "web/images/bike", "web/images/mug"),
        {},
    ),
    "hash prefixes": (["0a/0a1f3c.jpg", "ff/ff0012.jpg"], {}),
    "stylegan": (["00000/img00000000.png", "00001/img00001000.png"], {}),
    "an empty folder of checkpoints": (TWO, {"checkpoints/.keep": b""}),
    "celeba": (files("img_align_celeba"), {"list_attr_celeba.txt": b"202599"}),
    "common voice": (files("clips", extension="mp3"), {"validated.tsv": b"path\tsentence"}),
    "one split": (files("train/cat", "train/dog"), {}),
    "a folder of annotations": (TWO, {"annotations/all.json": b"{}"}),
    "a folder of logs": (TWO, {"logs/run.log": b"ok"}),
    "images and thumbnails": (files("full", "thumbnails"), {}),
    "parts": (files("HAM10000_images_part_1", "HAM10000_images_part_2"), {}),
    "folds": (files("fold1", "fold2", extension="wav"), {}),
    "ffhq": (["00000/00000.png", "00000/00001.png", "01000/01000.png"], {}),
    "labels beside each": (TWO, {name[:-3] + "cls": b"7" for name in TWO}),
    "csv": (TWO, {"labels.csv": table(TWO, lambda n, y: f"{n},{y}")}),
    "csv of stems": (TWO, {"Data.CSV": table(TWO, lambda n, y: f"{n[6:-4]};{y}", "\r\n")}),
    "utf-16": (TWO, {"t.tsv": table(TWO, lambda n, y: f"{n}\t{y}").decode().encode("utf-16")}),
    "windows paths": (TWO, {"t.csv": table(TWO, lambda n, y: n.replace("/", "\\") + "," + y)}),
    "jsonl": (TWO, {"metadata.jsonl": table(TWO, lambda n, y: json.dumps({"file": n, "y": y}))}),
    "json": (TWO, {"labels.json": json.dumps(dict.fromkeys(TWO, "x")).encode()}),
    "parquet": (TWO, {"metadata.parquet": b"PAR1"}),
}
CLASSES = {
    "cifar-100": (files("test_tube", "train"), {}),
    "masks worn": (["mask/0.jpg", "no_mask/0.jpg"], {}),
    "masks worn, as png": (["with_mask/0.png", "without_mask/0.jpg"], {}),
    "imagenet by name": (files("bullet_train", "gas_mask", "mask", "test_tube", "web_site"), {}),
    "digits": (files(*"0123456789"), {}),
    "padded numbers": (files(*(f"{n:03}" for n in range(102)), count=1), {}),
    "numbers from 1": (files(*"12345"), {}),
    "ids": (["0000045/001.jpg", "0000099/001.jpg"], {}),
    "numbered names": (files(*sorted(f"class{n}" for n in range(12))), {}),
    "the same file names": (["Cat/0.jpg", "Cat/1.jpg", "Dog/0.jpg", "Dog/1.jpg"], {}),
    "named after images": (files("cat_images", "dog_images"), {}),
    "tiny imagenet's train": (files("n01/images", "n02/images"), {"n01/n01_boxes.txt": b"0 0"}),
    "frames": (files("run/v1", "run/v2", "swim/v3", "swim/v4"), {}),
    "gtsrb": (["00000/00000_00000.ppm", "00001/00000_00000.ppm"], {"00000/GT-00000.csv": b"a"}),
    "boxes beside each": (TWO, {name[:-3] + "xml": b"<a/>" for name in TWO}),
    "a table that agrees": (TWO, {"t.csv": table(TWO, lambda n, _: f"{n},{n[:5].title()}")}),
    "a list with numbers": (TWO, {"train.txt": table(TWO, lambda n, _: f"{n} {n[8]}")}),
    "numbers from 1 in a list": (TWO, {"t.csv": table(TWO, lambda n, _: f"{n},{int(n[8]) + 1}")}),
    "videos and thumbnails": (files("run", "swim", extension="mp4"), {"run/im00.jpg": b"x"}),
    "a list of files": (TWO, {"train.csv": table(TWO, lambda n, _: n)}),
    "a table of classes": (["cat/0.jpg", "dog/1.jpg"], {"classes.csv": b"0,cat\n1,dog"}),
    "clutter": (TWO, {"cover.png": b"x", "north/RENAME2": b"#!/bin/sh\n", "get.py": b"pass"}),
    "speech": (files("no", "yes", extension="wav"), {"cover.jpg": b"x", "no/cover.jpg": b"x"}),
}


def write_layout(root, layout):
    samples, others = layout
    return write_folder(write_names(root, *samples), others), samples


@pytest.mark.parametrize("layout", NOT_CLASSES.values(), ids=NOT_CLASSES)
def test_labels_are_never_guessed(tmp_path, layout):
    root, samples = write_layout(tmp_path, layout)
    assert sorted(read_all(root, Key())) == sorted(samples)
    for label in Label(), Label(default=0), Label(classes=2):
        with pytest.raises(ValueError, match=r"no labels.*classes=\[.*#format=folder"):
            read_all(root, label)
    folders = sorted(path.name for path in root.iterdir() if path.is_dir())
    expected = sorted(folders.index(name.split("/")[0]) for name in samples)
    assert read_all(f"{root}#format=folder", Label()) == expected
    assert read_all(root, Label(classes=folders)) == expected


@pytest.mark.parametrize("layout", CLASSES.values(), ids=CLASSES)
def test_ordinary_classes_need_no_setting(tmp_path, layout):
    root, samples = write_layout(tmp_path, layout)
    folders = sorted({name.split("/")[0] for name in samples})
    expected = [(name, folders.index(name.split("/")[0])) for name in samples]
    assert read_all(root, Key(), Label()) == expected


@pytest.mark.parametrize("name", ["kaggle", "csv"])
def test_doubts_reach_every_route(tmp_path, serve, push, name):
    root, samples = write_layout(tmp_path / "d", NOT_CLASSES[name])
    url = serve(root).url
    assert "no labels" in info(url)["label_refusal"]
    for source in url, [url, root]:
        with pytest.raises(ValueError, match="no labels"):
            read_all(source, Label())
    assert len(read_all(serve(f"{root}#format=folder").url, Label())) == len(samples)
    receiver = push.receiver(Label())
    push.sender(root, receiver)
    with pytest.raises(ValueError, match="no labels"):
        list(receiver)


def test_each_daemon_may_hold_one_class(tmp_path, serve):
    daemons = [serve(write_names(tmp_path / name, f"{name}/0.jpg")) for name in ("dog", "cat")]
    assert read_all(url_of(*daemons), Key(), Label()) == [("cat/0.jpg", 0), ("dog/0.jpg", 1)]


@pytest.mark.parametrize("numbers", [range(12), range(1, 11), [0, 1, 3], [-2, -1, 0], [0, 90, 180]])
def test_numbered_classes_name_both_readings(tmp_path, numbers):
    names = [str(number) for number in numbers]
    write_names(tmp_path, *(f"{name}/a.jpg" for name in names))
    with pytest.raises(ValueError, match=r"Label\(classes=\[.*#format=folder"):
        read_all(tmp_path, Label())
    assert read_all(tmp_path, Label(classes=names)) == [names.index(n) for n in sorted(names)]
    assert read_all(f"{tmp_path}#format=folder", Label()) == list(range(len(names)))


def test_a_count_of_classes_must_be_that_of_the_folders(tmp_path):
    root = write_names(tmp_path / "d", "ant/a.jpg", "dog/a.jpg")
    for source in root, f"{root}#format=folder", pack(root):
        with pytest.raises(ValueError, match=r"classes=3.*ant, dog"):
            read_all(source, Label(classes=3))
        assert read_all(source, Label(classes=3, offset=1)) == [1, 2]
        assert read_all(source, Label(classes=["ant", "cat", "dog"])) == [0, 2]
    assert read_all(write_names(tmp_path / "n", "0/a.jpg", "1/a.jpg"), Label(classes=3)) == [0, 1]


def test_img2dataset_folders_are_files_with_sidecars(tmp_path):
    keys = ["00000/000000000", "00000/000000001", "00001/000010000"]
    write_names(tmp_path, *(f"{key}.{end}" for key in keys for end in ("jpg", "txt", "json")))
    write_names(tmp_path, "00000.parquet", "00000_stats.json", "00001.parquet")
    assert read_all(tmp_path, Key(), emlio.Text("txt")) == [(f"{k}.jpg", f"{k}.txt") for k in keys]
    with pytest.raises(ValueError, match=r"no field 'label'.*#format=folder"):
        read_all(tmp_path, Label())


def pack(source):
    run_emlio("pack", source, "--out", out := f"{source}-packed".replace("#format=", "-"))
    return out


def test_packed_trees_are_numbered_as_before_packing(tmp_path, serve, push):
    first = write_names(tmp_path / "a", "ant/0.jpg", "cat/0.jpg", "caf\udce9/0.jpg")
    second = write_names(tmp_path / "b", "cat/0.jpg", "dog/0.jpg")
    a, b = pack(first), pack(second)
    assert emlio.open(a).classes == ["ant", "caf\udce9", "cat"]
    assert read_all(b, Label()) == [0, 1]
    expected = read_all([first, second], Label())
    assert expected == [0, 1, 2, 2, 3]
    sources = [a, b], [a, second], [serve(a).url, b], serve(a, b).url, f"{tmp_path}/*-packed/*d"
    for source in *sources, [f"{a}/shard-000000.tfrecord", f"{b}/shard-000000.tfrecord"]:
        assert read_all(source, Label()) == expected
    receiver = push.receiver(Label())
    push.sender([a, b], receiver, batch_size=5)
    assert sorted(next(iter(receiver)).tolist()) == expected


def test_a_packed_tree_may_have_one_class(tmp_path):
    both, one = write_names(tmp_path / "a", "cat/0.jpg", "dog/0.jpg"), tmp_path / "b"
    write_names(one, "dog/1.jpg")
    assert read_all([pack(both), pack(one)], Label()) == read_all([both, one], Label()) == [0, 1, 1]
    with pytest.raises(ValueError, match="dog is the only folder"):
        read_all(pack(one), Label())
    with pytest.raises(ValueError, match="no labels"):
        read_all(pack(write_layout(tmp_path / "c", NOT_CLASSES["csv"])[0]), Label())


def test_a_tree_that_was_unpacked_within_itself_is_refused(tmp_path):
    write_names(tmp_path, *files("cat", "dog", "pets/cat", "pets/dog"))
    with pytest.raises(ValueError, match="the same classes again in pets"):
        emlio.open(tmp_path)


def test_packing_makes_no_guess_into_a_label(tmp_path):
    root = write_names(tmp_path / "d", *(f"{n}/a.jpg" for n in range(11)))
    packed = pack(root)
    with pytest.raises(ValueError, match=r"are numbers.*classes=\["):
        read_all(packed, Label())
    by_number = Label(classes=[str(n) for n in range(11)])
    assert read_all(packed, by_number) == read_all(root, by_number)
    assert read_all(pack(f"{root}#format=folder"), Label()) == list(range(11))


@pytest.mark.parametrize("copy", ["cat (1)", "cat - Copy", "cat copy 2", "cat.bak"])
def test_a_copy_of_a_class_is_refused(tmp_path, copy):
    write_names(tmp_path, "cat/0.jpg", "dog/0.jpg", f"{copy}/0.jpg")
    with pytest.raises(ValueError, match="seems to be a copy of cat"):
        emlio.open(tmp_path)


def test_a_daemon_notices_a_new_table(tmp_path, serve):
    url = serve(write_names(tmp_path, *TWO)).url
    assert len(read_all(url, Label())) == len(TWO)
    write_file(tmp_path / "labels.csv", NOT_CLASSES["csv"][1]["labels.csv"])
    with pytest.raises(ValueError, match=r"labels\.csv"):
        read_all(url, Label())
