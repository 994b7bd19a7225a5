"""Class-folder trees, against torchvision's ImageFolder."""

import json
import os

import pytest

import emlio
from emlio import Bytes, Key, Label
from tests.support.processes import run_emlio
from tests.support.reading import ODD_NAMES, info, read_all, warnings_of
from tests.support.writers import write_names, write_tar


def test_order_and_labels_are_those_of_image_folder(tmp_path, peers, serve):
    inner = ["z.jpg", "a/b.jpg", "a-b/c.PNG", "a/b/c.JpEg", "a.b/x.webp", "a b/y.bmp", "Z.tif"]
    inner += ["10.ppm", "9.pgm", "d.jpg/e.tiff", "no.gif", "no.txt", "jpg"]
    names = [f"{folder}/{name}" for folder in ("a", "a-b", "B", "10", "9") for name in inner]
    names += [f"{folder}/{name}.jpg" for folder in ODD_NAMES for name in ODD_NAMES]
    root = write_names(tmp_path / "root", *names, "loose.jpg")
    outside = write_names(tmp_path / "outside", "p.jpg", "q/r.jpg")
    (root / "empty").mkdir()
    (root / "linked").symlink_to(outside)
    (root / "a/linked").symlink_to(outside)
    (root / "a/sibling").symlink_to("../B")
    (root / "a/link.jpg").symlink_to(outside / "p.jpg")
    code = """
        import json, sys
        from torchvision.datasets import ImageFolder
        folder = ImageFolder(sys.argv[1], allow_empty=True)
        print(json.dumps([folder.classes, folder.samples]))
    """
    classes, samples = json.loads(peers(code, root).stdout)
    keys = [(os.path.relpath(path, root), label) for path, label in samples]
    for source in f"{root}#format=folder", serve(f"{root}#format=folder").url:
        with emlio.open(source) as dataset:
            assert list(dataset.classes) == classes
            assert dataset.labels().tolist() == [label for _, label in samples]
        found = read_all(source, Key(), Label(), Bytes())
        assert found == [(key, label, (root / key).read_bytes()) for key, label in keys]


def test_any_legal_name_is_read(tmp_path, route):
    classes = sorted(ODD_NAMES, key=os.fsencode)
    keys = [f"{name}/{name}.jpg" for name in classes]
    source = route(write_names(tmp_path, *keys))
    expected = [(key, os.fsencode(key), i) for i, key in enumerate(keys)]
    assert read_all(source, Key(), Bytes(), Label(classes=classes)) == expected


def test_litter_is_counted_and_shifts_no_label(tmp_path, route):
    litter = [".ipynb_checkpoints/a.jpg", ".DS_Store", "__MACOSX/cat/._a.jpg", "README", "SUMS"]
    litter += ["cat/._a.jpg", "cat/Thumbs.db", "cat/.ipynb_checkpoints/a.jpg", "cat/a.xml"]
    source = route(write_names(tmp_path, "cat/a.jpg", "dog/a.jpg", *litter))
    assert read_all(source, Key(), Label()) == [("cat/a.jpg", 0), ("dog/a.jpg", 1)]
    assert (info(source)["ignored"], warnings_of(source)) == (len(litter), "")


def test_empty_classes_keep_their_numbers(tmp_path, route):
    write_names(tmp_path, "b/x.jpg", "d/x.jpg")
    for name in "ace":
        (tmp_path / name).mkdir()
    assert read_all(route(tmp_path), Label(classes=5)) == [1, 3]


def test_classes_are_numbered_over_the_union_of_sources(tmp_path, serve):
    first = write_names(tmp_path / "1", "b/x.jpg", "c/x.jpg")
    second = write_names(tmp_path / "2", "a/x.jpg", "c/y.jpg")
    for source in [first, second], [serve(first).url, second], f"{tmp_path}/{{1,2}}":
        assert read_all(source, Label()) == [1, 2, 0, 2]


def test_loops_of_links_are_named_and_not_followed(tmp_path, route):
    write_names(tmp_path, "a/x.jpg", "b/x.jpg")
    links = {"a/self": ".", "a/up": "..", "again": "."}
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    source = route(tmp_path)
    assert read_all(source, Key(), Label()) == [("a/x.jpg", 0), ("b/x.jpg", 1)]
    assert [warning.split(" is a loop")[0] for warning in info(source)["warnings"]] == list(links)


@pytest.mark.parametrize("depth", [128, 129])
def test_loading_and_listing_have_one_limit_on_depth(tmp_path, depth):
    write_names(tmp_path, "a/" * depth + "x.jpg", "b/x.jpg")
    source = f"{tmp_path}#format=folder"
    # A mount lists every file, and only then refuses to cover some of them.
    listed = run_emlio("mount", source, tmp_path / "a", status=None).stderr
    if depth == 128:
        assert read_all(source, Label()) == [0, 1] and "hide its own source" in listed
    else:
        assert "more than 128 deep" in listed
        with pytest.raises(emlio.SourceError, match="more than 128 deep"):
            emlio.open(source)


def test_an_image_that_is_no_file_is_a_bad_sample(tmp_path, route):
    write_names(tmp_path, "a/0.jpg")
    (tmp_path / "a/1.jpg").symlink_to("nowhere")
    os.mkfifo(tmp_path / "a/2.jpg")
    with emlio.open(route(tmp_path)) as dataset:
        assert len(dataset) == 3
        for i in 1, 2:
            with pytest.raises(emlio.DataError, match=rf"a/{i}\.jpg: sample {i}"):
                dataset.read(i, (Bytes(),))


@pytest.mark.parametrize("name", ["a.tar", "part0", "data/a.tar", "data/deep/part0", "art/a.tar"])
def test_a_stray_image_does_not_hide_shards(tmp_path, name):
    write_names(tmp_path, "art/preview.png", "data/README", "data/deep/notes.txt")
    write_tar(tmp_path / name, {"x.cls": b"7"})
    with pytest.raises(ValueError, match=f"both folders of images and shards such as {name}"):
        emlio.open(tmp_path)
    assert read_all(f"{tmp_path}#format=tar", Label()) == [7]
    assert read_all(f"{tmp_path}#format=folder", Key()) == ["art/preview.png"]


def test_folders_have_only_an_image_and_a_label(tmp_path):
    write_names(tmp_path, "a/x.jpg")
    for field in Bytes("jpg"), Bytes("label"), Label("image"):
        with pytest.raises(ValueError, match="image, label"):
            read_all(tmp_path, field)
