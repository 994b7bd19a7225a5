"""fio: random reads of a dataset's files at its record size, 32 at a time, from a cold cache."""

import dataclasses
import json
import mmap
from collections.abc import Sequence
from pathlib import Path

from bench import pagecache, tfrecord
from bench.data import Dataset
from bench.meter import Run, Window
from tests.support.children import output_of

QUEUE_DEPTH = 32


def direct(dataset: Dataset, window: Window) -> Run:
    """Past the page cache. O_DIRECT needs alignment, so a read is the nearest whole pages."""
    return _read_pages(dataset, window, max(1, round(dataset.sample_bytes / mmap.PAGESIZE)))


def spanning(dataset: Dataset, window: Window) -> Run:
    """The same for all the pages that a record touches, of which only the record counts."""
    run = _read_pages(dataset, window, 1 + round(dataset.sample_bytes / mmap.PAGESIZE))
    return dataclasses.replace(run, bytes=run.samples * dataset.sample_bytes)


def _read_pages(dataset: Dataset, window: Window, pages: int) -> Run:
    options = ["--direct=1", "--ioengine=libaio", f"--iodepth={QUEUE_DEPTH}"]
    return _read(dataset, window, [f"--bs={pages * mmap.PAGESIZE}", *options], [dataset.files()])


def buffered(dataset: Dataset, window: Window) -> Run:
    """Through the page cache, at the records' own offsets, as the daemon reads.

    The depth comes from threads: libaio has none without O_DIRECT, and io_uring is no faster.
    Each thread has files of its own, so that none reads what another has cached.
    """
    block = tfrecord.HEADER_BYTES + int(dataset.sample_bytes) + tfrecord.FOOTER_BYTES
    files = dataset.files()
    shares = [files[i::QUEUE_DEPTH] for i in range(QUEUE_DEPTH)]
    return _read(dataset, window, [f"--bs={block}", "--ioengine=psync"], shares)


def _read(
    dataset: Dataset, window: Window, options: list[str], jobs: Sequence[Sequence[Path]]
) -> Run:
    command = [
        "fio",
        "--readonly",
        "--output-format=json",
        "--group_reporting",
        "--thread",
        "--rw=randread",  # fio's map of the blocks it has read keeps it from reading one twice
        "--file_service_type=random",
        f"--io_size={int((window.warmup_bytes + window.most_bytes) / len(jobs))}",
        f"--runtime={round((window.warmup + window.seconds) * 1e3)}ms",
        "--exitall",  # the last threads would run at less than the full depth
        "--invalidate=0",
        "--gtod_reduce=1",
        *options,
    ]
    for files in jobs:
        names = ":".join(str(file).replace(":", r"\:") for file in files)
        command += ["--name=cold", f"--filename={names}"]
    pagecache.evict(dataset)
    (group,) = json.loads(output_of(command))["jobs"]
    read = group["read"]
    cpu = (group["usr_cpu"] + group["sys_cpu"]) / 100 * group["job_runtime"] / 1e3
    return Run(read["runtime"] / 1e3, read["total_ios"], read["io_bytes"], {"storage": cpu})
