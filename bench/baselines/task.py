"""The work that the decoding contenders do: training recipes for ImageNet, each written once.

An operation is a name and arguments, which emlio.augment shares with torchvision v2 or with timm.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

BATCH = 64
SIZE = 224
SCALE = (0.08, 1.0)
RATIO = (3 / 4, 4 / 3)
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)

CLASSES = 1000
OPERATIONS, MAGNITUDE = 2, 9  # of RandAugment
TIMM_POLICY = "rand-m9-mstd0.5-inc1"
ERASING = 0.25
MIXUP, CUTMIX, SMOOTHING = 0.8, 1.0, 0.1


@dataclass(frozen=True)
class Operation:
    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    chance: float = 1

    def build(self, library: Any, **changes: Any) -> Any:
        operation = getattr(library, self.name)(**{**self.arguments, **changes})
        return operation if self.chance == 1 else library.RandomApply([operation], self.chance)


@dataclass(frozen=True)
class View:
    """A random crop and a flip, then operations on 8 bits, then normalising, then erasing."""

    size: int = SIZE
    scale: tuple[float, float] = SCALE
    interpolation: str = "bilinear"
    operations: tuple[Operation, ...] = ()
    erasing: Operation | None = None


@dataclass(frozen=True)
class Recipe:
    views: tuple[View, ...]
    batch_size: int = BATCH
    mixes: bool = False
    repeats: int = 1

    @property
    def batch_bytes(self) -> int:
        return self.batch_size * sum(3 * view.size**2 * 4 for view in self.views)

    def unaugmented(self) -> "Recipe":
        """The same crops and flips, and nothing else."""
        views = (View(view.size, view.scale, view.interpolation) for view in self.views)
        return Recipe(tuple(views), self.batch_size)


def _dino_view(size: int, scale: tuple[float, float], blur: float, *last: Operation) -> View:
    jitter = {"brightness": 0.4, "contrast": 0.4, "saturation": 0.2, "hue": 0.1}
    operations = (
        Operation("ColorJitter", jitter, 0.8),
        Operation("RandomGrayscale", {"p": 0.2}),
        Operation("GaussianBlur", {"kernel_size": 9, "sigma": (0.1, 2.0)}, blur),
    )
    return View(size, scale, "bicubic", operations + last)


_RANDAUGMENT = {"num_ops": OPERATIONS, "magnitude": MAGNITUDE, "interpolation": "bilinear"}

CROP_FLIP = Recipe((View(),))
RANDAUGMENT = Recipe(
    (
        View(
            operations=(Operation("RandAugment", _RANDAUGMENT),),
            erasing=Operation("RandomErasing", {"p": ERASING}),
        ),
    )
)
DEIT = Recipe(
    (
        View(
            interpolation="bicubic",
            operations=(Operation("timm", {"config": TIMM_POLICY}),),
            erasing=Operation("timm_erasing", {"probability": ERASING, "mode": "pixel"}),
        ),
    ),
    mixes=True,
)
DEIT_REPEATS = dataclasses.replace(DEIT, repeats=3)
DINO = Recipe(
    (
        _dino_view(SIZE, (0.32, 1.0), 1),
        _dino_view(
            SIZE, (0.32, 1.0), 0.1, Operation("RandomSolarize", {"threshold": 128, "p": 0.2})
        ),
        *[_dino_view(96, (0.05, 0.32), 0.5)] * 8,
    ),
    batch_size=32,
)
