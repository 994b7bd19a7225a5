"""Folders without classes, and classes of audio and video."""

import pytest

import emlio
from tests.support.writers import picture, write_folder, write_numbered


def samples(source, *names):
    fields = emlio.Key(), *(emlio.Text(name, default=None) for name in names)
    with emlio.Loader(source, 1000, fields, shuffle=False) as loader:
        return list(zip(*next(iter(loader)), strict=True))


def named(*names):
    """Files that hold their own names."""
    return {name: name.encode() for name in names}


def test_images_with_no_classes(tmp_path, route):
    files = {
        "b.jpg": picture(1),
        "a.PNG": picture(0, format="PNG"),
        "README.md": b"",
        ".DS_Store": b"",
    }
    dataset = emlio.open(route(write_folder(tmp_path, files)))
    assert (dataset.format, len(dataset), dataset.classes) == ("files", 2, [])
    assert dataset.read(0, emlio.Image()).shape == (3, 48, 64)
    assert bytes(dataset.read(1, emlio.Bytes())) == files["b.jpg"]
    with pytest.raises(ValueError, match="no field 'label'"):
        dataset.labels()


def test_files_of_one_stem_are_one_sample(tmp_path, route):
    write_folder(
        tmp_path, named("x.v1.jpg", "x.v1.txt", "x.v2.jpg", "y.jpg", "y.png", "y.txt", "z.txt")
    )
    assert samples(route(tmp_path), "image", "txt") == [
        ("x.v1.jpg", "x.v1.jpg", "x.v1.txt"),
        ("x.v2.jpg", "x.v2.jpg", None),
        ("y.jpg", "y.jpg", "y.txt"),
        ("y.png", "y.png", "y.txt"),
    ]


@pytest.mark.parametrize("extension", ["wav", "flac", "mp4", "npy", "txt"])
def test_other_kinds_of_file(tmp_path, extension):
    names = [f"{stem}.{extension}" for stem in ("a", "sub/b", "z")]
    write_folder(tmp_path, named(*names, "LICENSE.txt"))
    assert samples(tmp_path, extension) == [(name, name) for name in names]


def test_recordings_in_folders_have_classes(tmp_path, route):
    dataset = emlio.open(route(write_folder(tmp_path, named("yes/1.wav", "no/1.flac", "no/2.wav"))))
    assert (dataset.classes, dataset.labels().tolist()) == (["no", "yes"], [0, 0, 1])
    assert [dataset.read(i, emlio.Text("audio")) for i in range(3)] == [
        "no/1.flac",
        "no/2.wav",
        "yes/1.wav",
    ]


def test_any_files_when_asked(tmp_path):
    write_folder(tmp_path, named("a/1.dcm", "a/1.csv", "b/2.dcm", "c"))
    with pytest.raises(emlio.SourceError):
        emlio.open(tmp_path)
    assert samples(f"{tmp_path}#format=files", "dcm", "csv", "data") == [
        ("a/1.csv", "a/1.dcm", "a/1.csv", None),
        ("b/2.dcm", "b/2.dcm", None, None),
        ("c", None, None, "c"),
    ]


def test_a_picture_beside_shards_or_lines_is_not_the_dataset(tmp_path):
    write_numbered(tmp_path / "a", 3).joinpath("000.tfrecord").rename(tmp_path / "a/oddly named")
    write_folder(tmp_path, {"a/logo.png": b"x", "b/logo.png": b"x", "b/train.jsonl": b"{}\n" * 3})
    assert [len(emlio.open(tmp_path / name)) for name in "ab"] == [3, 3]


@pytest.mark.parametrize(
    "harm", [lambda path: path.unlink(), lambda path: path.write_text("other")]
)
def test_a_changed_sidecar_is_damage(tmp_path, harm):
    dataset = emlio.open(write_folder(tmp_path, named("a.jpg", "a.txt")))
    harm(tmp_path / "a.txt")
    assert dataset.read(0, emlio.Text("jpg")) == "a.jpg"
    with pytest.raises(emlio.DataError, match=r"a\.jpg: sample 0"):
        dataset.read(0, (emlio.Text("jpg"), emlio.Text("txt")))


@pytest.mark.parametrize("extension", ["txt", "jpg"])
def test_names_that_only_begin_like_a_notice(tmp_path, extension):
    names = [f"{stem}.{extension}" for stem in ("license_plate", "readme_story")]
    assert samples(write_folder(tmp_path, named(*names, "README.txt"))) == [(n,) for n in names]
