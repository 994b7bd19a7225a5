"""What does encryption cost?"""

import functools
import secrets
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from bench import pagecache
from bench.baselines import native
from bench.benchmarks.shapes import PHOTO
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
    extra,
)
from bench.process import in_fresh_process
from bench.stats import Target
from tests.support.certificates import certificates, secure
from tests.support.children import RunError, started
from tests.support.link import Link, capture, connect

RTT_MS = 30
CAPTURED_SAMPLES = 64
SEEN = extra("samples seen in a capture", "seen")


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
    link, window = settings.link(RTT_MS), settings.window(RTT_MS)
    yield Case(
        f"tls/{RTT_MS}ms",
        f"the decode work with a token at {RTT_MS} ms: by default, and with plain text allowed",
        {
            "tls": lambda: _with_token(settings.images, link, window, plaintext=False),
            "plain": lambda: _with_token(settings.images, link, window, plaintext=True),
        },
        (*IMAGE_FIGURES, SEEN),
        [
            Check(IMAGE_RATE, "tls", "plain", Target(least=0.9)),
            Check(IMAGE_CPU, "tls", "plain"),
            Check(SEEN, "tls", target=Target(most=0)),
        ],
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


def _with_token(dataset: Dataset, link: Link, window: Window, plaintext: bool) -> Run:
    """The README's first example. The capture comes afterwards, so it costs the run nothing."""
    env = {"EMLIO_TOKEN": secrets.token_hex(32), "EMLIO_PLAINTEXT": str(int(plaintext))}
    with tempfile.TemporaryDirectory() as folder, connect(link) as network:
        tokens = Path(folder, "tokens")
        tokens.write_text(env["EMLIO_TOKEN"])
        command = [*network.storage, "emlio", "serve", dataset.path, "--token-file", tokens]
        command += ["--listen", f"{network.address}:0", *["--plaintext"] * plaintext]
        with started(command, native.index(dataset)) as daemon:
            url = f"emlio://{daemon.read_line().removeprefix('listening on ')}"
            pagecache.warm(dataset)
            work = url, dataset, native.DECODE, window, {"storage": daemon.pid, **network.pids}
            run = in_fresh_process(native.train, *work, prefix=network.trainer, env=env)
            run.extra["seen"] = in_fresh_process(
                _samples_seen, url, prefix=network.trainer, env=env
            )
    if plaintext and not run.extra["seen"]:
        raise RunError("the capture misses even the samples that are sent in plain text")
    return run


def _samples_seen(url: str) -> int:
    import emlio

    with capture() as packets, emlio.open(url) as dataset:
        numbers = range(min(len(dataset), CAPTURED_SAMPLES))
        samples = [bytes(dataset.read(number, emlio.Bytes())) for number in numbers]
    # A piece may be cut between two packets, so several are looked for.
    return sum(
        any(sample[at : at + 16] in packets for at in range(0, len(sample) - 16, len(sample) // 4))
        for sample in samples
    )
