"""Reading a whole source, and what EMLIO says of it."""

import json

import numpy as np

import emlio
from tests.support.processes import run_emlio

ODD_NAMES = [
    "with space",
    " padded ",
    "new\nline",
    "tab\tand\\slash",
    "quote\"'`",
    "100%s%n",
    "-dash",
    "a*b?[c]",
    "{a,b}",
    "x#format=tar",
    "a=b:c",
    "caf\u00e9",
    "cafe\u0301",
    "\u732b\U0001f408",
    "latin\udce9\udcff",
    "n" * 240,
]


def read_all(source, *fields):
    """Every sample in stored order: a value each for one field, and a tuple each for several."""
    rows = []
    with emlio.Loader(source, 64, fields, shuffle=False, threads=1) as loader:
        for batch in loader:
            rows += zip(*map(_plain, batch), strict=True)
    return rows if len(fields) > 1 else [row[0] for row in rows]


def _plain(column):
    if isinstance(column, np.ndarray):
        return column.tolist()
    return [value if isinstance(value, str) else value.tobytes() for value in column]


def info(*sources):
    """What `emlio info` says."""
    return json.loads(run_emlio("info", "--json", *sources).stdout)


def warnings_of(*sources):
    return "\n".join(info(*sources)["warnings"])
