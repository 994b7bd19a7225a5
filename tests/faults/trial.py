"""What every run has: its draws, its data, its daemons, and a job that checks each batch."""

import contextlib
import os
import random
import re
import shutil
import subprocess
from typing import NamedTuple

import numpy as np

import emlio
from tests.support.certificates import Certificate
from tests.support.corpus import SAMPLES
from tests.support.processes import EMLIO, HANG_TIMEOUT, Daemon, run_emlio

SAME, RESUMED, STOPPED, UNFELT, SKIPPED = SUCCESSES = (
    "same batches",
    "error, then the rest",
    "error",
    "not felt",
    "no privilege",
)
WRONG, UNCLEAR, HANG, CRASH = FAILURES = ("WRONG DATA", "WRONG ERROR", "HANG", "CRASH")

EPOCHS = 3
SHARE_WITH_TLS = 1 / 3
LONG_TIMEOUT = 40  # for faults that pass
SHORT_TIMEOUT = 0.4  # for those that last


class Stock(NamedTuple):
    """What all runs share, and none changes."""

    layouts: list
    certificate: Certificate


class Verdict(Exception):
    """Ends a run with one of the outcomes."""

    def __init__(self, outcome, reason):
        super().__init__(reason)
        self.outcome = outcome


def require(condition, outcome, reason):
    if not condition:
        raise Verdict(outcome, reason)


def require_cause(error, kinds, pattern):
    print(f"{type(error).__name__}: {error}")
    named = isinstance(error, kinds) and re.search(pattern, str(error))
    require(named, UNCLEAR, f"that should be {kinds} and say {pattern!r}")


def is_timeout(error):
    return isinstance(error, emlio.SourceError) and "no progress" in str(error)


def frozen(value):
    """A batch as a value that can be compared, with every byte in it."""
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, dict):
        return {key: frozen(item) for key, item in value.items()}
    return [frozen(item) for item in value] if isinstance(value, list | tuple) else value


def command(*words, injector=None):
    """Runs `emlio`, which may fail but not crash."""
    environment = os.environ | (injector.environment if injector else {})
    result = subprocess.run(
        [EMLIO, *map(str, words)],
        env=environment,
        capture_output=True,
        text=True,
        timeout=HANG_TIMEOUT,
    )
    print(f"emlio {words[0]}: status {result.returncode}\n{result.stderr}", end="")
    require(result.returncode in (0, 1) or (injector and injector.has_killed), CRASH, "it crashed")
    return result


class Trial(contextlib.ExitStack):
    """Every choice comes from `draw`, and so from the seed."""

    def __init__(self, seed, stock, folder):
        super().__init__()
        self.draw, self.folder = random.Random(seed), folder
        self._layouts = stock.layouts
        self.data = self.draw.choice(stock.layouts)
        self._certificate = stock.certificate if self.draw.random() < SHARE_WITH_TLS else None
        self.index_dir = folder / "index"
        self._daemons = []
        world_size = self.draw.choice([1, 1, 2])
        self.batch_size = self.draw.choice([1, 3, 4, 7])
        self.options = {
            "seed": self.draw.randrange(1000),
            "shuffle": self.draw.choice([True, True, "block", False]),
            "rank": self.draw.randrange(world_size),
            "world_size": world_size,
            "threads": self.draw.randint(1, 3),
            "prefetch_bytes": self.draw.choice([1, 1, 10_000, 100_000, None]),
        }
        print(f"{self.data.name} in batches of {self.batch_size}, {self.options}")
        print(f"daemons use TLS: {bool(self._certificate)}")
        os.environ.update(
            EMLIO_INDEX_DIR=str(self.index_dir), EMLIO_CA_FILE=str(stock.certificate.ca)
        )
        self.expected = self._read_undisturbed()
        self.steps = len(self.expected) // EPOCHS

    def _read_undisturbed(self):
        """From the path, with whole images and an index folder of its own."""
        options = self.options | {"index_dir": self.folder / "undisturbed", "crops": False}
        with emlio.Loader(self.data.source, self.batch_size, self.data.fields, **options) as loader:
            batches = [batch for _ in range(EPOCHS) for batch in loader]
        numbers = np.concatenate([batch[0] for batch in batches]).reshape(EPOCHS, -1)
        share = SAMPLES // self.options["world_size"]
        require(all(len(set(row)) == len(row) == share for row in numbers), WRONG, numbers)
        return frozen(batches)

    def choose(self, what, choices):
        choice = self.draw.choice(choices)
        print(f"{what}: {getattr(choice, '__name__', choice)}")
        return choice

    def use_one_of(self, names):
        """For a fault that only some layouts can have."""
        name = self.choose("layout instead", names)
        (self.data,) = (layout for layout in self._layouts if layout.name == name)
        self.expected = self._read_undisturbed()

    def copy_data(self, name):
        """A copy that may be harmed. It has the same mtimes."""
        return self.data._replace(root=shutil.copytree(self.data.root, self.folder / name))

    def prepare(self, data):
        """Builds the seek indexes from which crops are spliced, if the layout is about those."""
        if data.name == "crops":
            run_emlio("index", data.source, "--crops")

    def daemon(self, *flags, data=None, **popen_options):
        """One that has not been started. At the end it must be alive, or have been killed."""
        log = self.folder / f"{len(self._daemons)}.log"
        flags += self._certificate.flags if self._certificate else ()
        daemon = Daemon([(data or self.data).source, *flags], log, **popen_options)
        self._daemons.append(daemon)
        self.callback(daemon.stop)
        return daemon

    def serve(self, *flags, data=None, **popen_options):
        self.prepare(data or self.data)
        daemon = self.daemon(*flags, data=data, **popen_options)
        daemon.start()
        return daemon

    def url(self, *daemons):
        """Of daemons, or of proxies to them."""
        scheme = "emlios" if self._certificate else "emlio"
        return f"{scheme}://{','.join(daemon.address for daemon in daemons)}"

    def source(self, data=None):
        """The path, or a daemon in front of it."""
        if self.choose("route", ["path", "daemon"]) == "daemon":
            return self.url(self.serve(data=data))
        self.prepare(data or self.data)
        return (data or self.data).source

    def job(self, source, **options):
        """Substitutes are allowed in half of the jobs, since no fault here is a reason for one."""
        usual = {"timeout": LONG_TIMEOUT, "on_error": self.choose("on_error", ["raise", "replace"])}
        job = Job(self, source, self.options | usual | options)
        self.callback(job.close)
        return job

    def impatient_job(self, source, **options):
        """For a fault that lasts. Only its loader has the short timeout."""
        dataset = self.enter_context(emlio.open(source, timeout=LONG_TIMEOUT))
        return self.job(dataset, timeout=SHORT_TIMEOUT, **options)

    def moment(self):
        """A count of batches after which not even an eager loader has fetched all the rest."""
        return self.choose("after batch", range(self.steps))


class Job:
    """A trainer. Its loader is made when the first batch is wanted."""

    def __init__(self, trial, source, options):
        self._trial, self._source, self._options = trial, source, options
        self._batches = None
        self.loader, self.taken = None, 0

    def open(self):
        trial = self._trial
        if not self.loader:
            self.loader = emlio.Loader(
                self._source, trial.batch_size, trial.data.fields, **self._options
            )
            self._batches = iter(self.loader)
        return self

    def close(self):
        if self.loader:
            self.loader.close()

    def _step(self):
        self.open()
        if self.taken and self.taken % self._trial.steps == 0 and self.loader.step:
            require(next(self._batches, None) is None, WRONG, "an epoch has a batch too many")
            self._batches = iter(self.loader)
        batch = next(self._batches, None)
        require(batch is not None, WRONG, f"an epoch ended early, after batch {self.taken}")
        require(frozen(batch) == self._trial.expected[self.taken], WRONG, f"batch {self.taken}")
        self.taken += 1

    def _advance(self, count, awaited=None):
        """A short timeout may strike on a busy machine. That is excused unless it is `awaited`."""
        end = min(self.taken + count, len(self._trial.expected))
        excuses = LONG_TIMEOUT / SHORT_TIMEOUT if self._options["timeout"] <= 1 else 0
        while self.taken < end:
            try:
                self._step()
            except emlio.SourceError as error:
                excuses -= 1
                if excuses < 0 or not is_timeout(error) or (awaited and awaited.search(str(error))):
                    raise

    def take(self, count):
        self._advance(count)
        return self

    def finish(self):
        """Takes the rest, and returns the loader's counters."""
        self.take(len(self._trial.expected))
        require(next(self._batches, None) is None, WRONG, "the last epoch has a batch too many")
        return self.loader.stats()

    def meets(self, kinds, pattern):
        """Goes on to the end, or to an error that must be this one. Returns whether it came."""
        try:
            self._advance(len(self._trial.expected), re.compile(pattern))
        except (emlio.Error, MemoryError) as error:
            require_cause(error, kinds, pattern)
            return True
        return False
