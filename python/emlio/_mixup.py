"""MixUp and CutMix, which emlio.augment exports. The library takes them as one more field."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass, fields

from . import _native, _options
from ._fields import Field, Spec

_KIND = "mixup"


@dataclass(frozen=True)
class MixUpCutMix:
    """For a loader's `batch_augment`: timm's Mixup, with one draw for each batch.

    Each sample is mixed with the one as far from the batch's other end, and `Label()` becomes
    float32 [B, classes].

    Args:
        classes: how many there are.
        mixup, cutmix: the alpha of each one's Beta distribution. 0 turns it off.
        prob: the chance that a batch is mixed.
        switch_prob: the chance of CutMix, when both are on.
        smoothing: the share of each label that is spread over all classes.
    """

    classes: int
    _: KW_ONLY
    mixup: float = 0.8
    cutmix: float = 1.0
    prob: float = 1.0
    switch_prob: float = 0.5
    smoothing: float = 0.1

    def __post_init__(self) -> None:
        for attribute in fields(self):
            object.__setattr__(self, attribute.name, _options.plain(getattr(self, attribute.name)))
        _native.check_fields((self._spec(),))

    def _spec(self) -> Spec:
        return _KIND, None, _options.encode(**asdict(self))


@dataclass(frozen=True, repr=False)
class MixUpDraws(Field):
    """float64 [B, 6]: what the loader's `batch_augment` drew.

    The numbers are the partner's place in the batch, lambda, and the top, left, height and width
    of CutMix's box, which are zeros for MixUp.
    """

    _kind = _KIND
    _sample = "float64", 1

    def _check(self) -> None:
        pass  # its options come from the loader


def with_batch_augment(specs: Sequence[Spec], batch_augment: object) -> tuple[Spec, ...]:
    """The specs with the batch augmentation in the place of MixUpDraws, or else after them."""
    is_shown = any(spec[0] == _KIND for spec in specs)
    if batch_augment is None:
        if is_shown:
            raise ValueError("MixUpDraws() needs a loader with batch_augment=MixUpCutMix(...)")
        return tuple(specs)
    if not isinstance(batch_augment, MixUpCutMix):
        kind = batch_augment if isinstance(batch_augment, type) else type(batch_augment)
        given = f"the class {kind.__name__}" if kind is batch_augment else f"a {kind.__name__}"
        raise ValueError(f"batch_augment must be an emlio.augment.MixUpCutMix(...), not {given}")
    mixup = batch_augment._spec()
    if is_shown:
        return tuple(mixup if spec[0] == _KIND else spec for spec in specs)
    return (*specs, mixup)
