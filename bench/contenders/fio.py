"""fio: random reads of a dataset's files at its record size, 32 at a time, from a cold cache."""

import json
import mmap

from bench import pagecache, tfrecord
from bench.data import Dataset
from bench.meter import Run, Window
from bench.process import output_of

QUEUE_DEPTH = 32


def direct(dataset: Dataset, window: Window) -> Run:
    """Past the page cache. O_DIRECT needs alignment, so a read is the nearest whole pages."""
    pages = max(1, round(dataset.sample_bytes / mmap.PAGESIZE))
    return _read(dataset, window, pages * mmap.PAGESIZE, direct=True)


def buffered(dataset: Dataset, window: Window) -> Run:
    """Through the page cache, at the records' own offsets, as the daemon reads."""
    stored = tfrecord.HEADER_BYTES + int(dataset.sample_bytes) + tfrecord.FOOTER_BYTES
    return _read(dataset, window, stored, direct=False)


def _read(dataset: Dataset, window: Window, block: int, direct: bool) -> Run:
    options = {
        "name": "cold",
        "filename": ":".join(str(file).replace(":", r"\:") for file in dataset.files()),
        "file_service_type": "random",
        "rw": "randread",  # fio's map of the blocks it has read keeps it from reading one twice
        "bs": block,
        "direct": int(direct),
        # Without O_DIRECT, libaio would read one block at a time whatever the depth.
        "ioengine": "io_uring",
        "iodepth": QUEUE_DEPTH,
        "io_size": int(window.warmup_bytes + window.most_bytes),
        "runtime": f"{round((window.warmup + window.seconds) * 1e3)}ms",
        "invalidate": 0,
        "gtod_reduce": 1,
        "output-format": "json",
    }
    pagecache.evict(dataset)
    command = ["fio", "--readonly", *(f"--{name}={value}" for name, value in options.items())]
    (job,) = json.loads(output_of(command))["jobs"]
    read = job["read"]
    cpu = (job["usr_cpu"] + job["sys_cpu"]) / 100 * job["job_runtime"] / 1e3
    return Run(read["runtime"] / 1e3, read["total_ios"], read["io_bytes"], {"storage": cpu})
