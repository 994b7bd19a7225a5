"""What does encryption cost?"""

import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from bench import pagecache
from bench.benchmarks.shapes import PHOTO
from bench.certificates import certificates, secure
from bench.contenders import native
from bench.data import Dataset
from bench.meter import Run, Window
from bench.model import (
    BYTE_CPU,
    BYTE_FIGURES,
    BYTE_RATE,
    IMAGE_CPU,
    IMAGE_FIGURES,
    IMAGE_RATE,
    Case,
    Check,
    Settings,
)
from bench.process import in_fresh_process
from bench.stats import Target


def cases(settings: Settings) -> Iterator[Case]:
    def both(dataset: Callable[[], Dataset], job: native.Job) -> dict[str, Callable[[], Run]]:
        return {
            "tls": functools.partial(_encrypted, dataset, job, settings.window()),
            "plain": lambda: native.through_daemon(dataset(), job, settings.window()),
        }

    yield Case(
        "tls/decode",
        "the decode work through a daemon, with and without TLS",
        both(lambda: settings.images, native.DECODE),
        IMAGE_FIGURES,
        [Check(IMAGE_RATE, "tls", "plain", Target(least=0.9)), Check(IMAGE_CPU, "tls", "plain")],
        needs_images=True,
    )
    yield Case(
        f"tls/{PHOTO.name}",
        "undecoded TFRecords on loopback, with and without TLS",
        both(lambda: settings.records(PHOTO.size), native.Job(PHOTO.batch_size)),
        BYTE_FIGURES,
        [Check(BYTE_RATE, "tls", "plain"), Check(BYTE_CPU, "tls", "plain")],
    )


def _encrypted(prepare: Callable[[], Dataset], job: native.Job, window: Window) -> Run:
    dataset = prepare()
    with tempfile.TemporaryDirectory() as folder:
        issued = certificates(Path(folder))
        with native.serving(dataset, flags=issued.flags) as daemon:
            pagecache.warm(dataset)
            work = secure(daemon.url), dataset, job, window, daemon.pids
            return in_fresh_process(native.train, *work, env={"EMLIO_CA_FILE": str(issued.ca)})
