"""A shard or sample that is truncated, rewritten, replaced or deleted while it is read."""

import os
import re

import emlio
from trial import SAME, STOPPED


def truncate(path, draw):
    os.truncate(path, draw.randrange(path.stat().st_size))


def rewrite(path, draw):
    """In place and to the same size, so that only its mtime or a checksum can tell."""
    size = path.stat().st_size
    start = draw.randrange(size)
    with path.open("r+b") as file:
        file.seek(start)
        file.write(draw.randbytes(draw.randint(1, size - start)))


def replace(path, draw):
    new = path.with_name(".new")
    new.write_bytes(draw.randbytes(path.stat().st_size))
    new.rename(path)


def delete(path, draw):
    path.unlink()


def harm(trial, change):
    """A file that is open outlives its name, and not every byte is read: both give the batches."""
    data = trial.copy_data("copy")
    job = trial.job(trial.source(data), on_error="raise").open().take(trial.moment())
    victim = trial.choose("victim", data.files)
    change(victim, trial.draw)
    if job.meets(emlio.DataError, re.escape(victim.name)):
        return STOPPED
    job.finish()
    return SAME


def file_truncated(trial):
    return harm(trial, truncate)


def file_rewritten(trial):
    return harm(trial, rewrite)


def file_replaced(trial):
    return harm(trial, replace)


def file_deleted(trial):
    return harm(trial, delete)


def file_harmed_on_one_replica(trial):
    data = trial.copy_data("copy")
    daemons = trial.draw.sample([trial.serve(data=data), trial.serve()], 2)
    job = trial.job(trial.url(*daemons)).take(1 + trial.moment())
    for victim in trial.draw.sample(data.files, 2):
        trial.choose(victim.name, [truncate, rewrite, replace, delete])(victim, trial.draw)
    job.finish()
    return SAME


def cache_harmed(trial):
    """The same for EMLIO's indexes, seek indexes, decompressed copies and cached samples."""
    cache = emlio.Cache(ram=0, dir=trial.index_dir / "samples", disk="8M")
    trial.prepare(trial.data)
    trial.job(trial.data.source, cache=cache).take(trial.steps).close()
    for victim in sorted(path for path in trial.index_dir.rglob("*") if path.is_file()):
        if victim.stat().st_size > 0:
            trial.choose(victim.suffix, [truncate, rewrite, replace, delete])(victim, trial.draw)
    trial.job(trial.data.source, cache=cache).finish()
    return SAME


FAULTS = [
    file_truncated,
    file_rewritten,
    file_replaced,
    file_deleted,
    file_harmed_on_one_replica,
    cache_harmed,
]
