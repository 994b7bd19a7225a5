"""Loader.show(), whose sheets Pillow reads back."""

import numpy as np
import pytest

import emlio
from emlio import augment as A
from tests.support.detections import png, write_coco
from tests.support.processes import run_python
from tests.support.sheets import GAP, captions_of, changed, pixels_of
from tests.support.writers import picture, write_folder, write_pictures, write_tar

NORMALISED = {"mean": emlio.IMAGENET_MEAN, "std": emlio.IMAGENET_STD}


@pytest.fixture
def source(tmp_path):
    return write_pictures(tmp_path / "data")


def sheet_of(source, fields, batch_size=2, show=None, **options):
    with emlio.Loader(source, batch_size, fields, **options) as loader:
        return loader.show(**show or {}).png


def test_the_sheet_is_of_the_next_batch_and_consumes_nothing(source):
    image = emlio.Image(size=128, crop="random", layout="HWC", augment=[A.RandAugment()])
    fields = {"image": image, "index": emlio.Index(), "label": emlio.Label()}
    with emlio.Loader(source, 4, fields) as loader:
        batches = iter(loader)
        for _ in range(3):
            state, sheet = loader.state_dict(), loader.show(columns=4).png
            assert loader.state_dict() == state
            batch = next(batches)
            for i, pixels in enumerate(batch["image"]):
                assert (pixels_of(sheet)[GAP:, GAP + i * (128 + GAP) :][:128, :128] == pixels).all()
            assert captions_of(sheet) == [
                [f"#{i}", f"class{i // 4:02} ({i // 4})"] for i in batch["index"]
            ]


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("layout", ["CHW", "HWC"])
@pytest.mark.parametrize("size", [128, None])
def test_every_type_and_normalising_gives_the_same_sheet(source, mode, layout, size):
    def shown(**pixels):
        return pixels_of(sheet_of(source, emlio.Image(size=size, mode=mode, **pixels)))

    normalised = NORMALISED if mode == "RGB" else {"mean": 0.4, "std": 0.2}
    for dtype in "float16", "bfloat16", "float32", "float64":
        for scale in {}, normalised:
            error = np.abs(shown(layout=layout, dtype=dtype, **scale) - shown())
            assert error.max() <= (dtype == "bfloat16")


@pytest.mark.parametrize("shape", [(3,), (3, 1, 1), (1, 3, 1, 1)])
def test_normalising_is_undone_whatever_the_shape_of_the_mean(source, shape):
    arrays = {name: np.reshape(numbers, shape) for name, numbers in NORMALISED.items()}
    assert sheet_of(source, emlio.Image(size=3, **arrays)) == sheet_of(source, emlio.Image(size=3))


def test_views_stand_side_by_side_at_one_scale(source):
    views = [emlio.Image(size=size, crop="random", layout="HWC") for size in (64, (16, 32))]
    with emlio.Loader(source, 1, views) as loader:
        sheet = pixels_of(loader.show().png)[GAP:-GAP, GAP:-GAP]
        large, small = (view[0].repeat(2, 0).repeat(2, 1) for view in loader.peek())
    assert (sheet[:, :128] == large).all() and (sheet[-32:, -64:] == small).all()


def test_images_of_varying_size_keep_their_proportions(tmp_path):
    shapes = (10, 40), (900, 300), (1, 999)
    files = {f"{i}.png": png(np.full(shape, 200 + i, np.uint8)) for i, shape in enumerate(shapes)}
    sheet = pixels_of(sheet_of(write_folder(tmp_path, files), emlio.Image(), 3, {"size": 120}))
    assert [(sheet == 200 + i).all(2).sum() for i in range(3)] == [30 * 120, 120 * 40, 120]


def test_boxes_are_drawn_on_their_own_view(tmp_path):
    source = write_coco(tmp_path)
    views = emlio.Image(size=128), emlio.Image(size=128, crop="random", scale=(0.8, 1), flip=True)
    with emlio.Loader(source, 2, (*views, emlio.Objects(like=views[1])), shuffle=False) as loader:
        sheet, boxes = loader.show(columns=2).png, loader.peek()[2][1]["boxes"]
    drawn = changed(sheet, sheet_of(source, views, 2, {"columns": 2}, shuffle=False))[GAP:-GAP]
    first, second = drawn[:, -GAP - 258 : -GAP - 128], drawn[:, -GAP - 128 : -GAP]
    assert len(boxes) == 2 and not first.any()
    for left, top, right, bottom in np.rint(boxes).astype(int):
        assert second[top:bottom, [left, right - 1]].all()
        assert second[[top, bottom - 1], left:right].all()


def test_a_mask_is_drawn_as_it_was_moved(tmp_path):
    mask = np.zeros((64, 64), np.uint8)
    mask[10:50, 5:40] = 3
    members = {"a.png": png(np.full((64, 64), 30, np.uint8)), "a.mask.png": png(mask)}
    source = write_tar(tmp_path / "a.tar", members)
    image = emlio.Image(size=128, augment=[A.RandomRotation((30, 30), fill=30)])
    with emlio.Loader(source, 1, (image, emlio.Mask(like=image))) as loader:
        drawn = changed(loader.show().png, sheet_of(source, image))
        assert (drawn[GAP:-GAP, GAP:-GAP] == (loader.peek()[1][0] > 0)).all()


def test_mixed_labels_show_their_shares(source):
    fields = emlio.Image(size=32, **NORMALISED), emlio.Label()
    with emlio.Loader(source, 12, fields, batch_augment=A.MixUpCutMix(3, cutmix=0)) as loader:
        captions, targets = captions_of(loader.show().png), loader.peek()[1]
    assert {len(caption) for caption in captions} == {1, 2}
    for caption, shares in zip(captions, targets, strict=True):
        mixed = [i for i in np.argsort(-shares) if shares[i] > shares.min()]
        assert caption == [f"{shares[i]:.2f} class{i:02} ({i})" for i in mixed]


def test_the_caption_names_the_operations(source):
    image = emlio.Image(size=32, augment=[A.RandAugment(3)])
    with emlio.Loader(source, 4, (image, emlio.Applied(image))) as loader:
        names = [[", ".join(name for name, _ in drawn)] for drawn in loader.peek()[1]]
        assert captions_of(loader.show().png) == names


@pytest.mark.parametrize(
    ("label", "caption"),
    [
        (emlio.Label(), "label 1"),
        (emlio.Label(classes=["cat", "猫\t\udcff"]), "猫\\x09\\xff (1)"),
        (emlio.Label(classes=["cat", "dog"], offset=-1), "label 0"),
    ],
)
def test_stored_labels_and_odd_text_are_captions(tmp_path, label, caption):
    members = {"a.jpg": picture(0), "a.cls": b"1", "a.txt": b"a\0b\n"}
    fields = emlio.Image(), label, emlio.Text("txt")
    sheet = sheet_of(write_tar(tmp_path / "a.tar", members), fields)
    assert captions_of(sheet) == [[caption, "a\\x00b"]]


def test_a_sheet_draws_itself_and_replaces_only_a_sheet(source, tmp_path):
    (other := tmp_path / "other.png").write_bytes(content := picture(0, format="PNG"))
    with emlio.Loader(source, 12, emlio.Image(size=32)) as loader:
        loader.show(path := tmp_path / "sheet.png", count=None)
        sheet = loader.show(path, count=5)
        with pytest.raises(ValueError, match="left as it is"):
            loader.show(other)
    assert sheet._repr_png_() == path.read_bytes() and other.read_bytes() == content
    assert len(captions_of(sheet.png)) == 5
    assert "{1}x{0}".format(*pixels_of(sheet.png).shape) in repr(sheet)


@pytest.mark.parametrize("options", ["", "#others=skip"])
@pytest.mark.parametrize("name", ["data/a.png", "data/class00/a.png", "link/a.png"])
def test_a_sheet_never_becomes_a_part_of_its_dataset(source, tmp_path, options, name):
    (tmp_path / "link").symlink_to(source)
    with emlio.Loader(f"{source}{options}", 2, emlio.Image(size=8)) as loader:
        for write in loader.show, loader.show().save:
            with pytest.raises(ValueError, match="must lie outside the source"):
                write(tmp_path / name)
    assert not (tmp_path / name).exists()


def test_it_needs_no_pillow(source):
    code = "import sys; sys.modules['PIL'] = None; import emlio\n"
    code += "assert emlio.Loader(sys.argv[1], 2, emlio.Image()).show().png[1:4] == b'PNG'"
    run_python(code, source)


@pytest.mark.parametrize(
    ("field", "arguments", "message"),
    [
        (emlio.Label(), {}, "needs an Image"),
        (emlio.Bytes(), {}, "needs an Image"),
        (emlio.Image(), {"path": 8}, "path must be"),
        (emlio.Image(), {"count": 0}, "count must be"),
        (emlio.Image(), {"columns": 1.5}, "columns must be"),
        (emlio.Image(), {"size": 5000}, "size must be"),
        (emlio.Image(), {"size": 2**40}, "size must be"),
    ],
)
def test_what_cannot_be_shown_is_refused(source, field, arguments, message):
    with pytest.raises(ValueError, match=message):
        sheet_of(source, field, show=arguments)
