"""A batch as a contact sheet. This finds the pixels and the captions, and src/show/ draws them."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from . import _native, _options
from ._dataset import Dataset, Path
from ._fields import Field, Image, Label, place_of
from ._targets import Mask, Objects

_SMALLEST_SIDE, _LARGEST_SIDE = 128, 512  # of the largest view, unless the user says otherwise
_SIDE_OF_WHOLE_IMAGES = 256


class Sheet:
    """A contact sheet, which a notebook draws. `png` holds its file."""

    def __init__(self, png: bytes, _sources: Sequence[bytes] = ()) -> None:
        self.png = png
        self._sources = tuple(map(os.path.expanduser, _sources))

    def __repr__(self) -> str:
        width, height = np.frombuffer(self.png, ">u4", count=2, offset=16)
        return f"<emlio.Sheet of {width}x{height} pixels: save(path) writes it as a PNG>"

    def _repr_png_(self) -> bytes:
        return self.png

    def save(self, path: Path) -> None:
        """Writes the PNG file, which must lie outside the dataset and may replace only a sheet."""
        _native.write_sheet(os.fsencode(os.path.expanduser(path)), self.png, self._sources)


class Preview(NamedTuple):
    """The next batch, taken apart: a column of arrays or tensors for each field."""

    fields: Sequence[Field]
    columns: Sequence[Any]
    note: str = ""  # for every caption


def check_arguments(fields: Sequence[Field], path: object, **numbers: int | None) -> None:
    """Before a batch is waited for."""
    if not any(isinstance(field, Image) for field in fields):
        raise ValueError(
            f"show() needs an Image among the loader's fields, which are {fields!r:.200}"
        )
    if not isinstance(path, str | bytes | os.PathLike | None):
        raise ValueError(f"path must be the name of a PNG file, not {path!r:.80}")
    for name, number in numbers.items():
        if number is not None:
            _options.whole_number(name, number, 1)


def draw(
    preview: Preview,
    dataset: Dataset,
    count: int | None,
    size: int | None,
    columns: int | None,
) -> Sheet:
    views = _plan_views(preview, size)
    samples = range(len(preview.columns[views[0].place]))[:count]
    cells = (
        (
            tuple(picture for view in views for picture in _pictures(preview, view, i)),
            tuple(map(_encode, _caption(preview, dataset.classes, i))),
        )
        for i in samples
    )
    return Sheet(_native.draw_sheet(cells, columns or 0), dataset._sources)


class _View(NamedTuple):
    """An Image field, by its place and those of its followers."""

    image: Image
    place: int
    side: int
    masks: list[int]
    objects: list[int]


def _plan_views(preview: Preview, size: int | None) -> list[_View]:
    """Views of a fixed size are all scaled alike, and not at all if that suits a screen."""
    fields = preview.fields
    images = {i: field for i, field in enumerate(fields) if isinstance(field, Image)}
    sides = {
        i: max(_pixels(image, preview.columns[i][0]).shape[:2])
        for i, image in images.items()
        if not isinstance(preview.columns[i], list)
    }
    largest = max(sides.values(), default=_SIDE_OF_WHOLE_IMAGES)
    if size is None:
        size = min(largest * -(-_SMALLEST_SIDE // largest), _LARGEST_SIDE)

    leaders = {
        i: place_of(field, field.like, fields)
        for i, field in enumerate(fields)
        if isinstance(field, Mask | Objects)
    }
    views = []
    for place, image in images.items():
        side = max(size * sides.get(place, largest) // largest, 1)
        followers = [i for i, leader in leaders.items() if leader == place]
        masks = [i for i in followers if isinstance(fields[i], Mask)]
        objects = [i for i in followers if isinstance(fields[i], Objects)]
        views.append(_View(image, place, side, masks, objects))
    return views


def _array(value: Any) -> npt.NDArray[Any]:
    """Also of a tensor on any device, in a type that NumPy may lack."""
    if hasattr(value, "cpu"):
        value = value.cpu()
        value = value.float() if value.is_floating_point() else value
    return np.asarray(value)


def _pixels(image: Image, value: Any) -> npt.NDArray[np.uint8]:
    """[H, W, 3] levels. What lies beyond black or white, as erasing's noise may, is clipped."""
    pixels = _array(value)
    if image.layout == "CHW":
        pixels = pixels.transpose(1, 2, 0)
    if pixels.dtype != np.uint8:
        mean = np.array(0 if image.mean is None else image.mean, np.float32).ravel()
        std = np.array(1 if image.std is None else image.std, np.float32).ravel()
        fractions = np.nan_to_num(pixels.astype(np.float32) * std + mean)
        pixels = np.rint(255 * fractions.clip(0, 1)).astype(np.uint8)
    return np.broadcast_to(pixels, (*pixels.shape[:2], 3))


def _pictures(preview: Preview, view: _View, sample: int) -> Iterator[tuple[Any, ...]]:
    """The view once for each of its masks, as python/native/sheet.c takes it."""
    fields: Sequence[Any] = preview.fields
    pixels = _pixels(view.image, preview.columns[view.place][sample])
    masks = [(_array(preview.columns[i][sample]).tobytes(), fields[i].fill) for i in view.masks]
    boxes: tuple[Any, ...] = b"", b"", b"", ()
    for i in view.objects[:1]:  # any others have the same boxes
        found = preview.columns[i][sample]
        arrays = (_array(found[key]).tobytes() for key in ("boxes", "labels", "iscrowd"))
        boxes = *arrays, tuple(map(_encode, fields[i].classes or ()))
    for mask in masks or [(b"", 0)]:
        yield view.side, *pixels.shape[:2], pixels.tobytes(), *mask, *boxes


def _caption(preview: Preview, classes: Sequence[str], sample: int) -> Iterator[str]:
    for field, column in zip(preview.fields, preview.columns, strict=True):
        if isinstance(field, Label):
            yield from _label_lines(field, classes, _array(column[sample]))
        elif field._kind == "index":
            yield f"#{int(column[sample])}"
        elif field._kind == "valid" and not column[sample]:
            yield "padding or a replacement"
        elif field._kind in ("key", "text"):
            yield str(column[sample]).rstrip("\r\n")
        elif field._kind == "applied":
            yield ", ".join(name for name, _ in column[sample]) or "no operation"
    if preview.note:
        yield preview.note


def _label_lines(field: Label, classes: Sequence[str], label: npt.NDArray[Any]) -> list[str]:
    if label.ndim == 0:
        return [_class_name(field, classes, int(label))]
    # Smoothing gives all other classes one small share.
    floor = label.min() if len(label) > 2 else 0
    largest = [int(i) for i in np.argsort(-label, kind="stable")[:2] if label[i] > floor]
    return [f"{label[i]:.2f} {_class_name(field, classes, i)}" for i in largest]


def _class_name(field: Label, classes: Sequence[str], label: int) -> str:
    has_folders = field.name == "label" and classes
    if isinstance(field.classes, Sequence):
        # Without folders, an offset may apply to the names or to stored numbers.
        names = field.classes if has_folders or not field.offset else ()
    else:
        names = classes if has_folders else ()
    if 0 <= label - field.offset < len(names):
        return f"{names[label - field.offset]} ({label})"
    return f"{field.name} {label}"


def _encode(text: str) -> bytes:
    text = text.replace("\0", "\\x00")
    try:
        return text.encode(errors="surrogateescape")  # gives a file's name its own bytes back
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace")
