"""Random transforms that run on the loader's own threads, for `Image(augment=[...])`.

They have the names, arguments, defaults and distributions of torchvision.transforms.v2, except that
`interpolation` is a string. Each is an immutable description, which the Image that takes it checks.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

from ._mixup import MixUpCutMix, MixUpDraws
from ._transform import ELSEWHERE, OTHER_CODE, Transform

__all__ = [
    "AutoAugment",
    "ColorJitter",
    "GaussianBlur",
    "MixUpCutMix",
    "MixUpDraws",
    "RandAugment",
    "RandomAdjustSharpness",
    "RandomAffine",
    "RandomApply",
    "RandomAutocontrast",
    "RandomChoice",
    "RandomCrop",
    "RandomEqualize",
    "RandomErasing",
    "RandomGrayscale",
    "RandomInvert",
    "RandomPosterize",
    "RandomRotation",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Transform",
    "TrivialAugmentWide",
    "timm",
    "timm_erasing",
]

_Interpolation: TypeAlias = Literal["nearest", "bilinear", "bicubic"]
_Numbers: TypeAlias = float | Sequence[float]


@dataclass(frozen=True, repr=False)
class RandAugment(Transform):
    """`num_ops` of 14 operations, each at bin `magnitude` of its range."""

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: _Interpolation = "nearest"
    fill: _Numbers | None = None


@dataclass(frozen=True, repr=False)
class TrivialAugmentWide(Transform):
    """One of 14 operations, at a random magnitude."""

    num_magnitude_bins: int = 31
    interpolation: _Interpolation = "nearest"
    fill: _Numbers | None = None


@dataclass(frozen=True, repr=False)
class AutoAugment(Transform):
    """One of the 25 pairs of operations that were learned on a dataset."""

    policy: Literal["imagenet", "cifar10", "svhn"] = "imagenet"
    interpolation: _Interpolation = "nearest"
    fill: _Numbers | None = None


@dataclass(frozen=True, repr=False)
class timm(Transform):
    """timm's RandAugment, by its `--aa` string, such as "rand-m9-mstd0.5-inc1".

    As in timm's create_transform, it takes the Image's interpolation and fills with the Image's
    mean. `interpolation="random"` draws bilinear or bicubic for each operation.
    """

    config: str
    _: KW_ONLY
    interpolation: _Interpolation | Literal["random"] | None = None
    fill: _Numbers | None = None


@dataclass(frozen=True, repr=False)
class ColorJitter(Transform):
    """Changes brightness, contrast, saturation and hue, in a random order."""

    brightness: _Numbers | None = None
    contrast: _Numbers | None = None
    saturation: _Numbers | None = None
    hue: _Numbers | None = None


@dataclass(frozen=True, repr=False)
class RandomGrayscale(Transform):
    """Gives every channel the pixel's luma."""

    p: float = 0.1


@dataclass(frozen=True, repr=False)
class GaussianBlur(Transform):
    """Blurs with a sigma drawn from a range. A pair as `kernel_size` is across and down."""

    kernel_size: int | Sequence[int]
    sigma: _Numbers = (0.1, 2.0)


@dataclass(frozen=True, repr=False)
class RandomSolarize(Transform):
    """Inverts the levels from `threshold` up, on a scale of 0 to 255."""

    threshold: float
    p: float = 0.5


@dataclass(frozen=True, repr=False)
class RandomPosterize(Transform):
    """Keeps the highest `bits` of each level."""

    bits: int
    p: float = 0.5


@dataclass(frozen=True, repr=False)
class RandomEqualize(Transform):
    """Flattens each channel's histogram."""

    p: float = 0.5


@dataclass(frozen=True, repr=False)
class RandomAutocontrast(Transform):
    """Stretches each channel from black to white."""

    p: float = 0.5


@dataclass(frozen=True, repr=False)
class RandomAdjustSharpness(Transform):
    """Blurs with a factor below 1, and sharpens with one above."""

    sharpness_factor: float
    p: float = 0.5


@dataclass(frozen=True, repr=False)
class RandomInvert(Transform):
    """Gives the negative."""

    p: float = 0.5


@dataclass(frozen=True, repr=False)
class RandomAffine(Transform):
    """Rotates, moves, scales and shears. `translate` is in fractions of the width and height."""

    degrees: _Numbers
    translate: Sequence[float] | None = None
    scale: Sequence[float] | None = None
    shear: _Numbers | None = None
    interpolation: _Interpolation = "nearest"
    fill: _Numbers | None = 0
    center: Sequence[float] | None = None


@dataclass(frozen=True, repr=False)
class RandomRotation(Transform):
    """Rotates anticlockwise. With `expand`, the image grows to hold all of the result."""

    degrees: _Numbers
    interpolation: _Interpolation = "nearest"
    expand: bool = False
    center: Sequence[float] | None = None
    fill: _Numbers | None = 0


@dataclass(frozen=True, repr=False)
class RandomCrop(Transform):
    """Pads, and then takes `size` pixels from a random place."""

    size: int | Sequence[int]
    padding: int | Sequence[int] | None = None
    pad_if_needed: bool = False
    fill: _Numbers | None = 0
    padding_mode: Literal["constant", "edge", "reflect", "symmetric"] = "constant"


@dataclass(frozen=True, repr=False)
class RandomVerticalFlip(Transform):
    """Swaps top and bottom. `Image(flip=True)` swaps left and right."""

    p: float = 0.5


@dataclass(frozen=True, repr=False)
class RandomErasing(Transform):
    """Overwrites a rectangle after normalising, with `value` or with normal noise.

    Only more erasing may follow it. `inplace` makes no difference.
    """

    p: float = 0.5
    scale: Sequence[float] = (0.02, 0.33)
    ratio: Sequence[float] = (0.3, 3.3)
    value: _Numbers | Literal["random"] = 0.0
    inplace: bool = False


@dataclass(frozen=True, repr=False)
class timm_erasing(Transform):
    """timm's RandomErasing: its `--reprob`, `--remode` and `--recount` are `probability`, `mode`
    and `max_count`. Only more erasing may follow it.
    """

    probability: float = 0.5
    min_area: float = 0.02
    max_area: float = 1 / 3
    min_aspect: float = 0.3
    max_aspect: float | None = None
    mode: Literal["const", "rand", "pixel"] = "const"
    min_count: int = 1
    max_count: int | None = None


@dataclass(frozen=True, repr=False)
class RandomApply(Transform):
    """Applies all of `transforms`, or none."""

    transforms: Sequence[Transform]
    p: float = 0.5


@dataclass(frozen=True, repr=False)
class RandomChoice(Transform):
    """Applies one of `transforms`. `p` has a weight for each."""

    transforms: Sequence[Transform]
    p: Sequence[float] | None = None

    def _text(self) -> str:
        # The library would take a lone number as the weight of a lone transform.
        if not isinstance(self.p, Sequence | None):
            raise ValueError(
                f"augment: RandomChoice: p must be a list of weights, not {self.p!r:.80}: for a "
                "chance, use RandomApply"
            )
        return super()._text()


if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        advice = f": {ELSEWHERE.get(name, OTHER_CODE)}" if name[:1].isupper() else ""
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}{advice}")
