"""The Label field and Dataset.labels()."""

import pytest

import emlio
from emlio import Label
from tests.support.reading import read_all
from tests.support.writers import write_folder, write_numbered, write_tar, write_tfrecord


def in_tfrecord(root, labels):
    return write_tfrecord(root / "a", [{"image/class/label": label} for label in labels])


def in_tar(root, labels):
    return write_tar(root / "a", {f"{i}.cls": str(x).encode() for i, x in enumerate(labels)})


formats = pytest.mark.parametrize("write", [in_tfrecord, in_tar])


@formats
def test_labels_are_as_stored_plus_the_offset(tmp_path, route, write):
    stored = [1, 1000, -1, 2**63 - 1, -(2**63) + 1]
    source = route(write(tmp_path, stored))
    assert read_all(source, Label(), Label(offset=-1)) == [(x, x - 1) for x in stored]
    with pytest.raises(emlio.DataError, match=r"sample 3.*overflows"):
        read_all(source, Label(offset=1))


@formats
def test_a_count_of_classes_is_checked_after_the_offset(tmp_path, write):
    path = write(tmp_path, [1, 2, 3])
    assert read_all(path, Label(offset=-1, classes=3)) == [0, 1, 2]
    with pytest.raises(emlio.DataError, match=r"sample 2.*outside the 3 classes.*offset=-1"):
        read_all(path, Label(classes=3))
    with pytest.raises(emlio.DataError, match=r"sample 0.*outside the 3 classes"):
        read_all(path, Label(offset=-2, classes=3))


@formats
def test_text_may_have_blanks_and_a_byte_order_mark(tmp_path, write):
    assert read_all(write(tmp_path, ["7\n", " 7\r\n", "\ufeff7", "007", "+7"]), Label()) == [7] * 5


@formats
@pytest.mark.parametrize("text", ["", "cat", "1.5", "1 2", "0x1", "1\x002", "9" * 20, "0" * 300])
def test_text_that_is_no_whole_number_is_a_bad_sample(tmp_path, write, text):
    with pytest.raises(emlio.DataError, match=r"sample 0.*not a whole number"):
        read_all(write(tmp_path, [text]), Label())


@pytest.mark.parametrize(("value", "why"), [(1.0, "float"), ([1, 2], "2 values"), ([], "0 values")])
def test_a_label_is_one_whole_number(tmp_path, value, why):
    with pytest.raises(emlio.DataError, match=why):
        read_all(in_tfrecord(tmp_path, [value]), Label())


@formats
def test_names_number_stored_names_and_bound_stored_numbers(tmp_path, write):
    label = Label(classes=["dog", "cat"])
    assert read_all(write(tmp_path, ["cat", "dog\n", 1]), label) == [1, 0, 1]
    for stored, why in ("cow", "'cow' is not among"), (2, "outside the 2 classes"):
        with pytest.raises(emlio.DataError, match=why):
            read_all(write(tmp_path, [stored]), label)


@formats
def test_a_number_that_is_not_among_numeric_names_is_not_taken_for_a_place(tmp_path, write):
    with emlio.open(write(tmp_path, ["1", "3", "0"])) as dataset:
        label = (Label(classes=["1", "2", "3"]),)
        assert [dataset.read(i, label) for i in (0, 1)] == [(0,), (2,)]
        with pytest.raises(emlio.DataError, match="'0' is not among the classes"):
            dataset.read(2, label)


def test_names_number_a_split_that_lacks_a_class(tmp_path, route):
    source = route(write_folder(tmp_path, {"ant/x.jpg": b"", "cat/x.jpg": b""}))
    fields = Label(), Label(offset=1), Label(classes=["cat", "bee", "ant"])
    assert read_all(source, *fields) == [(0, 1, 2), (1, 2, 0)]
    for classes in ["ant", "bee"], 1:
        with pytest.raises(ValueError, match="class folder 'cat'"):
            read_all(source, Label(classes=classes))
    with pytest.raises(ValueError, match="'ant' twice"):
        read_all(source, Label(classes=["ant", "cat", "ant"]))


def test_the_exact_name_is_preferred_to_a_usual_spelling(tmp_path, route):
    records = [{"cls": 1, "label": 2, "class": 3}, {"class": 4, "cls": 5}]
    source = route(write_tfrecord(tmp_path / "a", records))
    assert read_all(source, Label(), Label("class")) == [(2, 3), (5, 4)]


def test_labels_gives_every_label_in_stored_order_on_any_rank(tmp_path, route, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with emlio.open(route(write_numbered(tmp_path, 1500, 1, 700))) as dataset:
        assert dataset.labels().tolist() == list(range(2201))
        assert dataset.labels(Label(offset=5)).tolist() == list(range(5, 2206))
