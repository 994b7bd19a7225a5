"""A real file system that fills up, under each thing that EMLIO writes."""

import errno
import os

import emlio
from packing import pack, require_rerun_completes, require_unreadable
from privileges import mount_small_disk
from trial import EPOCHS, RESUMED, SAME, UNCLEAR, UNFELT, WRONG, require

NO_SPACE = "No space left on device"
PAGE = os.sysconf("SC_PAGE_SIZE")


class Disk:
    def __init__(self, trial, folder):
        folder.mkdir()
        mount_small_disk(folder, 16 << 20)
        self._trial, self._ballast, self.folder = trial, folder / ".ballast", folder

    def fill(self, pages_left):
        left = PAGE * self._trial.choose("pages left", pages_left)
        with self._ballast.open("wb") as ballast:
            while (size := os.statvfs(self.folder).f_bavail * PAGE - left) > 0:
                try:
                    return os.posix_fallocate(ballast.fileno(), 0, size)
                except OSError as error:
                    if error.errno != errno.ENOSPC:  # the job has written meanwhile
                        raise

    def clear(self):
        self._ballast.unlink()


def disk_full_for_indexes(trial):
    """Indexes are only a cache, but a compressed shard cannot be read without its decoded copy."""
    disk = Disk(trial, trial.index_dir)
    copies = trial.data.name == "gzip"
    source = trial.data.source if copies or trial.draw.random() < 0.5 else None
    disk.fill(range(3))
    if not source:
        daemon = trial.daemon()
        daemon.start()
    job = trial.job(source or trial.url(daemon))
    stopped = copies and job.meets(emlio.SourceError, NO_SPACE)
    if not stopped:
        job.finish()
    disk.clear()
    trial.job(trial.data.source).finish()
    return RESUMED if stopped else SAME


def disk_full_for_cache(trial):
    disk = Disk(trial, trial.folder / "cache")
    at_start = trial.choose("full from the start", [True, False])
    if at_start:
        disk.fill([0, 1, 20, 230])
    if trial.choose("the cache of", ["trainer", "daemon"]) == "daemon":
        daemon = trial.serve("--cache-dir", disk.folder, "--cache-disk", "8M")
        source, cache = trial.url(daemon), None
    else:
        source, cache = trial.source(), emlio.Cache(ram=0, dir=disk.folder, disk="8M")
    job = trial.job(source, cache=cache).take(trial.moment())
    if not at_start:
        disk.fill([0, 1, 20])
    job.finish()
    disk.clear()
    trial.job(source, cache=cache).finish()
    return SAME


def disk_full_for_pack(trial):
    disk = Disk(trial, trial.folder / "disk")
    out = disk.folder / "packed"
    disk.fill(range(sum(path.stat().st_size for path in trial.data.files) // PAGE))
    result = pack(trial, out)
    if result.returncode != 0:
        named = NO_SPACE in result.stderr and str(out) in result.stderr
        require(named, UNCLEAR, "that should name the folder and the cause")
        require_unreadable(out)
    disk.clear()
    require_rerun_completes(trial, out)
    return RESUMED if result.returncode else UNFELT


def disk_full_for_energy_log(trial):
    """The job goes on. The log has whole lines only, and the summary accounts for the others."""
    disk = Disk(trial, trial.folder / "disk")
    log, source = disk.folder / "energy.lp", trial.source()
    disk.fill(range(2))
    with emlio.energy.Monitor(log, interval=0.01) as monitor:
        job = trial.job(source, energy=monitor)
        job.finish()
        job.close()
    sink, text = monitor.summary()["sink"], log.read_text()
    print(sink)
    whole = text.count("\n") == sink["written"] and text[-1:] in "\n"
    require(whole, WRONG, "the log does not hold the lines that were counted")
    if not sink["waiting"] + sink["dropped"]:
        require(sink["written"] >= EPOCHS * trial.steps, WRONG, "lines were lost uncounted")
        return UNFELT
    require(NO_SPACE in sink["problem"], UNCLEAR, "the summary should name the cause")
    return SAME


FAULTS = [disk_full_for_indexes, disk_full_for_cache, disk_full_for_pack, disk_full_for_energy_log]
