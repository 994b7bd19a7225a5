"""Transforms as the text of an image field's `augment` option, which the library checks."""

import enum
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from . import _options
from ._frozen import Frozen

# What to write in place of the objects that are most often tried in the list.
ELSEWHERE = {
    "Compose": "put its transforms in a plain list",
    "RandomHorizontalFlip": "write Image(flip=True)",
    "RandomResizedCrop": "write Image(size=..., crop='random')",
    "Resize": "write Image(resize=...)",
    "CenterCrop": "write Image(size=...)",
    "Normalize": "write Image(mean=..., std=...)",
    "ToTensor": "write Image(dtype='float32')",
    "ToDtype": "write Image(dtype=...)",
    "ModuleList": "put its transforms in a plain list",
    "NoneType": "leave it out of the list",
    "MixUpCutMix": "pass it to the loader as batch_augment=",
    "MixUp": "pass emlio.augment.MixUpCutMix(...) to the loader as batch_augment=",
    "CutMix": "pass emlio.augment.MixUpCutMix(...) to the loader as batch_augment=",
}
_IN_TIMM = {"RandAugment": "timm", "RandomErasing": "timm_erasing"}
_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}
OTHER_CODE = "pass other code to emlio.torch.Loader as transform="


def interpolation_name(value: object) -> object:
    """Takes torchvision's and Pillow's constants. Anything else is for the library to judge."""
    if isinstance(value, enum.Enum):
        value = value.value
    return _PILLOW_FILTERS.get(value, value) if type(value) is int else value


@dataclass(frozen=True, repr=False)
class Transform(Frozen):
    """One item of `Image(augment=[...])`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in self._given().items():
            if name == "interpolation":
                self._set(name, interpolation_name(value))
            elif isinstance(value, enum.Enum):  # torchvision's have our strings as their values
                self._set(name, value.value)

    def _text(self) -> str:
        name, arguments = type(self).__name__, self._given()
        if arguments.get("fill") is None:
            arguments.pop("fill", None)
        words = (
            [encode_list(name, arguments.pop("transforms"))] if "transforms" in arguments else []
        )
        for key, value in arguments.items():
            (word,) = map(os.fsdecode, _options.encode(**{key: value}))
            if re.search(r"[ ()\0]", word):
                raise ValueError(f"augment: {name}: {key} cannot be {value!r:.80}")
            words.append(word)
        return f"{name}({' '.join(words)})"


def encode_list(owner: str, transforms: object) -> str:
    if isinstance(transforms, Transform):
        raise ValueError(f"{owner} takes a list: write [{transforms!r}]")
    if not isinstance(transforms, tuple):
        raise ValueError(f"{owner} takes emlio.augment's transforms, {_way_on(transforms)}")
    for item in transforms:
        if not isinstance(item, Transform):
            raise ValueError(f"{owner} takes emlio.augment's transforms, {_way_on(item)}")
    return " ".join(item._text() for item in transforms)


def _way_on(item: object) -> str:
    kind = item if isinstance(item, type) else type(item)
    name, package = kind.__name__, kind.__module__.partition(".")[0]
    ours = _IN_TIMM.get(name) if package == "timm" else name
    if any(ours == transform.__name__ for transform in Transform.__subclasses__()):
        advice = f"write emlio.augment.{ours}(...)"
    elif isinstance(item, str):
        advice = f"write [emlio.augment.timm({item!r:.80})] if that is a policy of timm's"
    elif package == "builtins" and isinstance(item, Iterable):
        return "in one flat list"
    else:
        advice = ELSEWHERE.get(name, OTHER_CODE)
    whose = "" if package in ("builtins", "emlio") else f"{package}'s "
    return f"not {whose}{'class ' if item is kind else ''}{name}: {advice}"
