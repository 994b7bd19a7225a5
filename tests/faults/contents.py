"""Bytes that change behind their size and mtime, in the formats that store no checksums."""

import os
import re
import tarfile

import emlio
from tests.support.processes import run_emlio
from tests.support.unchecked import flip
from trial import RESUMED, SAME, STOPPED, UNCLEAR, UNFELT, require

LAYOUTS = ("tar", "classes", "files", "coco", "tokens", "encodings")


def spans_of(path):
    """Where a file's samples lie: (offset, size)."""
    if path.suffix != ".tar":
        return [(0, path.stat().st_size)]
    with tarfile.open(path) as tar:
        return [(member.offset_data, member.size) for member in tar]


def files_of(data):
    return data.files + sorted(data.root.glob("masks/*"))


def choose_bit(trial, data):
    """The arguments of `flip`."""
    path = trial.choose("victim", files_of(data))
    offset, size = trial.draw.choice(spans_of(path))
    return path, offset + trial.draw.randrange(size), 1 << trial.draw.randrange(8)


def overwrite(path, draw):
    """As `cp -p` of a file with the same names and sizes in it would."""
    spans, before = spans_of(path), path.stat()
    with path.open("r+b") as file:
        for offset, size in spans:
            old = os.pread(file.fileno(), size, offset)
            os.pwrite(file.fileno(), bytes(byte ^ draw.randrange(1, 256) for byte in old), offset)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def own_copy(trial):
    trial.use_one_of(LAYOUTS)
    return trial.copy_data("copy")


def rot(trial):
    """Before the job or under it. Once the bit is mended, the job goes on."""
    data = own_copy(trial)
    run_emlio("index", data.source, "--checksums")
    job = trial.job(trial.source(data), on_error="raise")
    if trial.choose("when", ["before", "during"]) == "during":
        job.open().take(trial.moment())
    bit = choose_bit(trial, data)
    flip(*bit)
    felt = job.meets(emlio.DataError, rf"{re.escape(bit[0].name)}.*fails its checksum")
    flip(*bit)
    job.finish()
    return RESUMED if felt else UNFELT


def rot_on_one_replica(trial):
    data = own_copy(trial)
    daemons = trial.draw.sample([trial.serve(data=data), trial.serve()], 2)
    job = trial.job(trial.url(*daemons))
    if trial.choose("when", ["before", "during"]) == "during":
        job.take(1 + trial.moment())
    flip(*choose_bit(trial, data))
    job.finish()
    return SAME


def make_different(trial, data):
    """Returns the daemons' flags. One bit needs checksums, but a sample shows other bytes."""
    if trial.choose("difference", ["one bit", "all bytes"]) == "one bit":
        flip(*choose_bit(trial, data))
        return []
    for path in files_of(data):
        overwrite(path, trial.draw)
    return ["--no-checksums"]


def replicas_differ(trial):
    data = own_copy(trial)
    flags = make_different(trial, data)
    daemons = trial.draw.sample([trial.serve(*flags, data=data), trial.serve(*flags)], 2)
    job = trial.job(trial.url(*daemons))
    named = "".join(f"(?=.*{re.escape(daemon.address)})" for daemon in daemons)
    refused = job.meets(emlio.DataError, f"{named}.*different contents")
    require(refused and job.taken == 0, UNCLEAR, "they were taken for replicas")
    return STOPPED


def replica_comes_back_different(trial):
    data = own_copy(trial)
    flags = make_different(trial, data)
    victim, other = trial.serve(*flags), trial.serve(*flags)
    job = trial.job(trial.url(*trial.draw.sample([victim, other], 2))).take(1 + trial.moment())
    victim.restart(data.source, *victim.args[1:])
    job.finish()
    return SAME


def file_copied_over(trial):
    data = own_copy(trial)
    job = trial.job(trial.source(data), on_error="raise").open().take(trial.moment())
    victim = trial.choose("victim", files_of(data))
    overwrite(victim, trial.draw)
    if job.meets(emlio.DataError, re.escape(victim.name)):
        return STOPPED
    job.finish()
    return UNFELT


FAULTS = [rot, rot_on_one_replica, replicas_differ, replica_comes_back_different, file_copied_over]
