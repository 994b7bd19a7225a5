"""`emlio show`, whose sheets Pillow reads back."""

import io

import numpy as np
import pytest
from PIL import Image

import emlio
from tests.support.detections import BOXES, HEIGHT, WIDTH, png, write_coco
from tests.support.processes import run_emlio
from tests.support.sheets import GAP, captions_of, changed, pixels_of
from tests.support.writers import picture, write_folder, write_pictures, write_tar

pytestmark = pytest.mark.sanitized


@pytest.fixture
def show(tmp_path):
    def sheet_of(source, *flags):
        run_emlio("show", source, "--out", tmp_path / "sheet.png", *flags)
        return (tmp_path / "sheet.png").read_bytes()

    return sheet_of


def test_the_sheet_is_of_the_first_batch_by_any_route(tmp_path, show, serve):
    source = write_pictures(tmp_path / "data")
    sheet = show(source, "--count", 5, "--seed", 3)
    with emlio.Loader(source, 5, (emlio.Index(), emlio.Key()), seed=3) as loader:
        assert captions_of(sheet) == [
            [f"class{i // 4:02} ({i // 4})", f"#{i} 64x48", key]
            for i, key in zip(*loader.peek(), strict=True)
        ]
    assert show(serve(source).url, "--count", 5, "--seed", 3) == sheet


def test_an_image_keeps_its_proportions_and_its_colours(tmp_path, show):
    source = write_folder(tmp_path / "data", {"a.jpg": (file := picture(1, 300, 400))})
    sheet = pixels_of(show(source, "--size", 200))
    expected = Image.open(io.BytesIO(file)).resize((200, 150), Image.BILINEAR)
    assert np.abs(sheet[GAP : GAP + 150, GAP:-GAP] - expected).mean() < 3
    assert (sheet[GAP + 150] == sheet[0, 0]).all()


@pytest.mark.parametrize("size", [1, 50, 450])
def test_images_of_any_shape_are_shown(tmp_path, show, size):
    shapes = [(1, 1), (1, 3000), (3000, 1), (700, 900)]
    files = {f"{i}.png": png(np.full(shape, 200, np.uint8)) for i, shape in enumerate(shapes)}
    sheet = show(write_folder(tmp_path / "data", files), "--size", size, "--shuffle", "false")
    assert [caption[0] for caption in captions_of(sheet)] == [
        f"#{i} {width}x{height}" for i, (height, width) in enumerate(shapes)
    ]
    assert (pixels_of(sheet) == 200).all(2).sum() == size * (size + 2 + max(round(size * 7 / 9), 1))


def test_a_box_is_drawn_where_it_was_annotated(tmp_path, show):
    source, flags = write_coco(tmp_path), ("--size", WIDTH, "--shuffle", "false", "--columns", 3)
    drawn = changed(show(source, *flags), show(source, *flags, "--no-boxes"))
    crowd, two, none = (
        drawn[GAP : GAP + HEIGHT, GAP + i * (WIDTH + GAP) :][:, :WIDTH] for i in range(3)
    )
    left, top, width, height = BOXES[0]
    outline = np.ones((height, width), bool)
    outline[2:-2, 2:-2] = False
    assert (two[top : top + height, left : left + width] == outline).all()
    assert two[20:70, 70:72].any(1).all() and 0.3 < crowd[20:70, 70:72].any(1).mean() < 0.7
    assert not none.any()


def test_a_mask_tints_its_classes_and_leaves_the_background(tmp_path, show):
    mask = np.zeros((100, 100), np.uint8)
    mask[10:50, 20:60], mask[50:90, 20:60], mask[:, 95:] = 1, 2, 255
    grey = png(np.full((100, 100), 30, np.uint8))
    source = write_tar(tmp_path / "a.tar", {"a.png": grey, "a.mask.png": png(mask)})
    sheet = show(source, "--size", 100)
    drawn = changed(sheet, show(source, "--size", 100, "--no-masks"))
    assert (drawn[GAP : GAP + 100, GAP:-GAP] == (mask > 0)).all()
    assert (pixels_of(sheet)[GAP + 15, GAP + 25] != pixels_of(sheet)[GAP + 55, GAP + 25]).any()


def test_damage_costs_only_the_part_that_has_it(tmp_path):
    good = {
        "jpg": picture(0),
        "cls": b"7",
        "txt": b"a cat\n",
        "mask.png": png(np.ones((48, 64), np.uint8)),
    }
    faults = [
        {},
        {"jpg": picture(0)[:400]},
        {"cls": b"cat"},
        {"mask.png": picture(1, format="PNG")},
    ]
    members = {f"{i}.{k}": v for i, fault in enumerate(faults) for k, v in (good | fault).items()}
    source, out = write_tar(tmp_path / "a.tar", members), tmp_path / "sheet.png"
    result = run_emlio("show", source, "--out", out, "--shuffle", "false")

    captions = captions_of(out.read_bytes())
    assert captions[0] == ["label 7", "a cat", "#0 64x48", "0"]
    assert [caption[:-1] for caption in captions[1:]] == [
        ["label 7", "a cat", "#1", "1"],
        ["a cat", "#2 64x48", "2"],
        ["label 7", "a cat", "#3 64x48", "3"],
    ]
    assert all(caption[-1] in result.stderr for caption in captions[1:])
    assert "3 of 4 samples are not shown in full" in result.stderr
    assert pixels_of(out.read_bytes()).shape[1] > 2 * 224  # the coloured mask is beside its image


def test_odd_names_are_shown_and_look_different(tmp_path, show):
    names = {
        "猫": "猫",
        "犬": "犬",
        "😀": "😀",
        "a\nb": "a\\x0ab",
        "\udcff": "\\xff",
        "w" * 250: "w" * 250,
    }
    sheets = set()
    for i, (name, shown) in enumerate(names.items()):
        source = write_folder(tmp_path / f"data{i}", {f"{name}/a.jpg": picture(0)})
        sheet = show(f"{source}#format=folder", "--size", 20)
        assert captions_of(sheet)[0][0] == f"{shown} (0)"
        sheets.add(pixels_of(sheet).tobytes())
    assert len(sheets) == len(names)


@pytest.mark.parametrize("content", [b"x", picture(0), picture(0, format="PNG")], ids=len)
def test_no_file_but_a_sheet_is_replaced(tmp_path, show, content):
    source, out = write_pictures(tmp_path / "data"), tmp_path / "sheet.png"
    assert show(source, "--count", 1) != show(source, "--count", 2)
    out.write_bytes(content)
    assert "left as it is" in run_emlio("show", source, "--out", out, status=2).stderr
    assert out.read_bytes() == content


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("data", 2, "with --out"),
        ("data --out data/sheet.png", 2, "outside the source"),
        ("data --out nowhere/sheet.png", 1, "cannot write"),
        ("data --out sheet.png --count 0", 2, "--count"),
        ("data --out sheet.png --size 4096", 2, "million pixels"),
        ("data --out sheet.png --field depth", 2, "no field 'depth'"),
        ("data --out sheet.png --text caption", 2, "no field 'caption'"),
        ("texts.tar --out sheet.png", 2, "no field 'image'"),
        ("texts.tar --out sheet.png --field txt", 1, "no image could be read"),
    ],
)
def test_a_sheet_that_cannot_be_made_leaves_no_file(tmp_path, words, status, message):
    write_pictures(tmp_path / "data")
    write_tar(tmp_path / "texts.tar", {"a.txt": b"words"})
    assert message in run_emlio("show", *words.split(), status=status, cwd=tmp_path).stderr
    assert not list(tmp_path.rglob("sheet*"))
