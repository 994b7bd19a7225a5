"""Streams training data from near or distant storage into NumPy arrays.

fields = emlio.Image(size=224, crop="random", flip=True), emlio.Label()
for images, labels in emlio.Loader("emlio://host/train", 256, fields):
    ...
"""

from . import _native
from ._dataset import Dataset, open
from ._fields import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Bytes,
    Crop,
    Field,
    Image,
    Index,
    Key,
    Label,
    Record,
    Size,
    Valid,
)
from ._loader import Loader
from ._native import AuthError, DataError, Error, ResourceError, SourceError

__version__ = _native.VERSION

__all__ = [
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "AuthError",
    "Bytes",
    "Crop",
    "DataError",
    "Dataset",
    "Error",
    "Field",
    "Image",
    "Index",
    "Key",
    "Label",
    "Loader",
    "Record",
    "ResourceError",
    "Size",
    "SourceError",
    "Valid",
    "open",
]
