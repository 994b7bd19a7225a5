"""Streams training data from near or distant storage into NumPy arrays.

fields = emlio.Image(size=224, crop="random", flip=True), emlio.Label()
for images, labels in emlio.Loader("emlio://host/train", 256, fields):
    ...
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from . import _native, augment, energy
from ._cache import Cache
from ._dataset import Dataset, open
from ._fields import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Applied,
    Crop,
    Field,
    Image,
    Index,
    Key,
    Label,
    Record,
    Seed,
    Size,
    Valid,
)
from ._loader import Loader
from ._mix import Mix
from ._native import AuthError, DataError, Error, ResourceError, SourceError
from ._receiver import Receiver
from ._show import Sheet
from ._targets import Mask, Objects
from ._values import Array, Bytes, Json, Text, Tokens

if TYPE_CHECKING:
    from . import dali as dali
    from . import torch as torch

__version__ = _native.VERSION

__all__ = [
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "Applied",
    "Array",
    "AuthError",
    "Bytes",
    "Cache",
    "Crop",
    "DataError",
    "Dataset",
    "Error",
    "Field",
    "Image",
    "Index",
    "Json",
    "Key",
    "Label",
    "Loader",
    "Mask",
    "Mix",
    "Objects",
    "Receiver",
    "Record",
    "ResourceError",
    "Seed",
    "Sheet",
    "Size",
    "SourceError",
    "Text",
    "Tokens",
    "Valid",
    "augment",
    "energy",
    "open",
]


def __getattr__(name: str) -> ModuleType:
    """The adapters import large libraries, so each waits for its first use."""
    if name in ("dali", "torch"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
