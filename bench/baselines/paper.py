"""The pipeline of the EMLIO paper (arXiv 2508.11035, section 4), in Python.

A sender maps TFRecord shards, packs runs of adjacent records with msgpack, and pushes them over
ZeroMQ with a high-water mark of 16. The receiver pulls and unpacks them. Nothing checks a CRC,
and only the order of whole batches is shuffled.
"""

import contextlib
import mmap
import random
import struct
from collections.abc import Iterator
from pathlib import Path

from bench import machine, pagecache
from bench.data import Dataset
from bench.meter import Run, Window, measure
from bench.process import calling, in_fresh_process
from bench.tfrecord import FOOTER_BYTES, HEADER_BYTES

HIGH_WATER_MARK = 16
MOST_SENDERS = 8

# By default glibc gives each large buffer back to the kernel, and the next batch pays a page fault
# for every page.
KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(8 << 30),
    "MALLOC_ARENA_MAX": "1",
}


def on_loopback(dataset: Dataset, batch_size: int, window: Window, tuned: bool) -> Run:
    """Tuned, it has a sending process for each core, free of each other's GIL, and keeps memory."""
    count = min(machine.cores(), MOST_SENDERS) if tuned else 1
    env = KEEP_FREED_MEMORY if tuned else {}
    pagecache.warm(dataset)
    shards = dataset.files()
    with contextlib.ExitStack() as running:
        senders = [
            running.enter_context(calling(_send, shards[i::count], batch_size, env=env))
            for i in range(count)
        ]
        endpoints = [sender.read_line() for sender in senders]
        pids = {f"sender {i}": sender.pid for i, sender in enumerate(senders)}
        run = in_fresh_process(_receive, endpoints, dataset, window, pids, env=env)
    run.cpu["storage"] = sum(run.cpu.pop(party) for party in pids)
    return run


def _send(shards: list[Path], batch_size: int) -> Iterator[str]:
    import msgpack
    import zmq

    # The plan is made before the clock starts, as the paper's comes from index files.
    plan = []
    for shard in shards:
        records = list(_records(shard))
        plan += [records[i : i + batch_size] for i in range(0, len(records), batch_size)]
    capacity = max(sum(len(record) + 16 for record in batch) for batch in plan)

    socket = zmq.Context().socket(zmq.PUSH)
    socket.sndhwm = HIGH_WATER_MARK
    socket.bind("tcp://127.0.0.1:*")
    yield socket.last_endpoint.decode()
    while True:
        random.shuffle(plan)
        for batch in plan:
            # One copy, from the mapping into a buffer that never grows and that ZeroMQ borrows.
            packer = msgpack.Packer(autoreset=False, buf_size=capacity)
            packer.pack(batch)
            socket.send(packer.getbuffer(), copy=False)


def _records(shard: Path) -> Iterator[memoryview]:
    with shard.open("rb") as file:
        flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
        view = memoryview(mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ))
    offset = 0
    while offset < len(view):
        (size,) = struct.unpack_from("<Q", view, offset)
        yield view[offset + HEADER_BYTES : offset + HEADER_BYTES + size]
        offset += HEADER_BYTES + size + FOOTER_BYTES


def _receive(endpoints: list[str], dataset: Dataset, window: Window, pids: dict[str, int]) -> Run:
    import msgpack
    import zmq

    def batches() -> Iterator[int]:
        while True:
            yield len(msgpack.unpackb(socket.recv(copy=False).buffer))

    with zmq.Context(len(endpoints)) as context, context.socket(zmq.PULL) as socket:
        socket.rcvhwm = HIGH_WATER_MARK
        socket.rcvtimeo = 30_000
        for endpoint in endpoints:
            socket.connect(endpoint)
        return measure(batches(), dataset.sample_bytes, window, pids)
