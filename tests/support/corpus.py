"""Datasets of random bytes in every layout that takes its own path through a daemon."""

import random
import zlib

import emlio
from tests.support.writers import frame, write_file, write_folder, write_tar, write_tfrecord

FIELDS = (emlio.Index(), emlio.Bytes(), emlio.Label(), emlio.Key(), emlio.Valid())
RECORD_FIELDS = (emlio.Index(), emlio.Record(), emlio.Valid())
KINDS = ("small", "medium", "large", "tar", "folder")
SAMPLES = 48


def content(kind, number, seed=0):
    """A sample's "image", or for "large" its whole record.

    A daemon copies small records, pipes medium ones and sends large ones by sendfile.
    """
    size = {"large": 32768 + number, "medium": 3000 + 97 * number}.get(kind, 200 + 37 * number)
    return random.Random(f"{seed} {number}").randbytes(size)


def write_corpus(root, kind, shards=3, seed=0):
    each = SAMPLES // shards
    for shard in range(shards):
        data = {i: content(kind, i, seed) for i in range(shard * each, (shard + 1) * each)}
        if kind in ("small", "medium"):
            records = ({"image": image, "label": i, "extra": "x"} for i, image in data.items())
            write_tfrecord(root / f"{shard:03}.tfrecord", records)
        elif kind == "large":
            write_tfrecord(root / f"{shard:03}.tfrecord", data.values())
        elif kind == "tar":
            members = {f"{i:03}.jpg": image for i, image in data.items()}
            members |= {f"{i:03}.cls": b"%d" % i for i in data}
            write_tar(root / f"{shard:03}.tar", sorted(members.items()))
        else:
            write_folder(root, {f"{shard:03}/{i:03}.jpg": image for i, image in data.items()})
    return root


def write_bulk(root, count, size=100_000):
    """One shard of `count` records, of which only seven differ, since framing is slow."""
    frames = [frame(random.Random(i).randbytes(size)) for i in range(7)]
    write_file(root / "0.tfrecord", b"".join(frames[i % 7] for i in range(count)))
    return root


def loader_of(source, kind="large", batch_size=4, **options):
    return emlio.Loader(source, batch_size, RECORD_FIELDS if kind == "large" else FIELDS, **options)


def digest(batch):
    """A batch as lists that can be compared, with a checksum in place of each sample's bytes."""
    index, data, *rest = batch
    return [index.tolist(), [zlib.crc32(sample) for sample in data], *map(list, rest)]


def as_lists(batch):
    return [column if isinstance(column, list) else column.tolist() for column in batch]


def epochs(loader, count=1):
    return [digest(batch) for _ in range(count) for batch in loader]


def read(source, kind="large", count=1, **options):
    with loader_of(source, kind, **options) as loader:
        return epochs(loader, count)


def spoil(root, kind, samples):
    """Flips one payload bit of each sample, and returns the last one's shard and offset."""
    for sample in samples:
        shard = root / f"{sample // 16:03}.tfrecord"
        stored = bytearray(shard.read_bytes())
        offset = 0
        for _ in range(sample % 16):
            offset += int.from_bytes(stored[offset : offset + 8], "little") + 16
        stored[stored.index(content(kind, sample)) + 100] ^= 4
        shard.write_bytes(stored)
    return shard, offset
