"""Seeds the random generators that transforms draw from."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

_ABSENT = object()


@contextlib.contextmanager
def borrowed_generators() -> Iterator[Callable[[int], None]]:
    """Gives a function that seeds them all. Their states are put back afterwards."""
    with contextlib.ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state(legacy=False))
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        generators = _take_over_albumentations(undo)

        def seed_all(seed: int) -> None:
            # The first three are one algorithm, so equal keys would give them equal draws.
            random.seed(seed)
            np.random.seed([seed & 0xFFFFFFFF, seed >> 32, 1])
            torch.default_generator.manual_seed(seed)  # torch.manual_seed visits every GPU too
            if generators:
                generators["py_random"] = random.Random(seed | 2 << 64)
                generators["random_generator"] = np.random.default_rng(seed)

        yield seed_all


def _take_over_albumentations(undo: contextlib.ExitStack) -> dict[str, Any]:
    """Each of its transforms has generators of its own, and may hide anywhere behind the user's
    function. A property on their base classes outranks those, and gives the returned dict's."""
    library = sys.modules.get("albumentations")
    if library is None:
        return {}
    generators = {"py_random": random.Random(0), "random_generator": np.random.default_rng(0)}
    for base in (library.BasicTransform, library.BaseCompose):
        for name in generators:
            before = vars(base).get(name, _ABSENT)
            setattr(base, name, _shared_attribute(generators, name))
            if before is _ABSENT:
                undo.callback(delattr, base, name)
            else:
                undo.callback(setattr, base, name, before)
    return generators


def _shared_attribute(values: dict[str, Any], name: str) -> property:
    return property(lambda _: values[name], lambda self, own: vars(self).update({name: own}))
