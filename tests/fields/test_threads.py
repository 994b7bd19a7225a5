"""`threads` applies to whatever is worth sharing out, and not only to images."""

import contextlib
import gzip
import io
import json
from pathlib import Path

import numpy as np
import pytest

import emlio
from tests.support.processes import wait_until
from tests.support.writers import write_tar

NUMBERS = np.random.default_rng(0).integers(0, 1000, 100_000)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


WORK = {
    "json": (emlio.Json("json"), json.dumps(NUMBERS[:10_000].tolist()).encode()),
    "txt.gz": (emlio.Text("txt.gz"), gzip.compress(str(NUMBERS.tolist()).encode(), 1)),
    "npy": (emlio.Array("npy", dtype="float32"), npy(NUMBERS.astype(">i2"))),
}


def builders():
    """The clock ticks that each of the threads that build batches has used, by its id."""
    ticks = {}
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            name, rest = (task / "stat").read_text().rsplit(")", 1)
            if name.endswith("(emlio-build"):
                ticks[task.name] = sum(map(int, rest.split()[11:13]))
    return ticks


@pytest.mark.parametrize("name", WORK)
def test_every_thread_works_without_an_image_field(tmp_path, name):
    field, content = WORK[name]
    shard = write_tar(tmp_path / "a.tar", {f"{i}.{name}": content for i in range(32)})
    fields, others = (emlio.Index(), field), builders()
    with emlio.Loader(shard, 16, fields, threads=1) as alone:
        expected = list(alone)
    with emlio.Loader(shard, 16, fields, threads=5) as loader:
        np.testing.assert_equal(list(loader), expected)

        def all_have_worked():
            list(loader)
            own = [ticks for thread, ticks in builders().items() if thread not in others]
            return len(own) == loader.stats()["threads"] == 5 and all(own)

        wait_until(all_have_worked)
