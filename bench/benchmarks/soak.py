"""Do a trainer and a daemon hold as much after thousands of loaders as they did at the start?"""

import contextlib
import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench import data
from bench.baselines.churn import COMPARED, READINGS, churn
from bench.meter import Run
from bench.model import Case, Check, Figure, Settings, extra
from bench.process import calling
from bench.stats import Target
from tests.support.certificates import certificates, secure
from tests.support.children import started
from tests.support.drafts import making

SECONDS = 20 * 60
PARTIES = ("trainer", "daemon")
MOST_GROWTH = {"MB": 2.0, "threads": 0.0, "descriptors": 0.0}


def small_images(work: Path) -> Path:
    from PIL import Image

    path = work / "soak-images"
    if not path.exists():
        with making(path) as draft:
            for number in range(96):
                coarse = np.random.default_rng(number).integers(0, 256, (12, 16, 3), np.uint8)
                (folder := draft / str(number % 4)).mkdir(exist_ok=True)
                Image.fromarray(coarse).resize((256, 192)).save(folder / f"{number}.jpg")
    return path


def soak(settings: Settings, tls: bool) -> Run:
    records = data.records(settings.work, 40_000, 256)
    command = ["emlio", "serve", f"records={records.path}", f"images={small_images(settings.work)}"]
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        issued = certificates(folder / "authority")
        environment = {"EMLIO_INDEX_DIR": str(folder / "index"), "EMLIO_CA_FILE": str(issued.ca)}
        flags = ["--listen", "127.0.0.1:0", *(issued.flags if tls else ())]
        daemon = stack.enter_context(started([*command, *flags], environment))
        url = f"emlio://{daemon.read_line().removeprefix('listening on ')}"
        job = secure(url) if tls else url, daemon.pid, settings.seconds or SECONDS, folder / "cache"
        trainer = stack.enter_context(calling(churn, *job, env=environment))
        for _ in range(READINGS):
            trainer.read_line()
        run: Run = trainer.result()
    return run


def growth(key: str) -> Figure:
    return Figure(f"{key} gained", lambda run: run.extra[f"{key} end"] - run.extra[f"{key} start"])


def cases(settings: Settings) -> Iterator[Case]:
    limits = {f"{party} {what}": most for party in PARTIES for what, most in MOST_GROWTH.items()}
    for name in "plain", "tls":
        yield Case(
            f"soak/{name}",
            "loaders made and abandoned against one daemon; what is held at the end",
            {"emlio": functools.partial(soak, settings, name == "tls")},
            [
                extra("loaders", "loaders"),
                extra("killed", "killed"),
                Figure("cores", lambda run: sum(run.cpu.values()) / run.seconds),
                *(extra(f"{key} {when}", f"{key} {when}") for key in limits for when in COMPARED),
            ],
            [Check(growth(key), "emlio", target=Target(most=most)) for key, most in limits.items()],
            lengthy=True,
        )
