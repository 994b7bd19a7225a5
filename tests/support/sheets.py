"""Reads contact sheets back with Pillow."""

import io

import numpy as np
from PIL import Image

GAP = 8  # pixels around each cell


def pixels_of(png):
    return np.asarray(Image.open(io.BytesIO(png))).astype(int)


def captions_of(png):
    """For each sample, the lines of its caption."""
    lines = Image.open(io.BytesIO(png)).info["Description"].split("\n")[:-1]
    return [line.split("\t") for line in lines]


def changed(png, other):
    """Where two sheets differ."""
    return (pixels_of(png) != pixels_of(other)).any(2)
