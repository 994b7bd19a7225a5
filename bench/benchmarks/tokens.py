"""How many tokens a second does one client get, in shuffled windows of 2,048?"""

from collections.abc import Iterator, Mapping

import numpy as np

from bench import data, pagecache
from bench.baselines import native
from bench.meter import Run, Window, measure
from bench.model import BYTE_FIGURES, Case, Check, Figure, Settings
from bench.process import in_fresh_process
from bench.stats import Target
from tests.support.drafts import making

LENGTH = 2048
BATCH = 64
TOKEN_RATE = Figure("million tokens/s", lambda run: run.samples * LENGTH / run.seconds / 1e6)


def cases(settings: Settings) -> Iterator[Case]:
    def run() -> Run:
        dataset = corpus(settings)
        with native.serving(dataset, suffix=f"#dtype=uint16&length={LENGTH}") as daemon:
            pagecache.warm(dataset)
            return in_fresh_process(_train, daemon.url, settings.window(), daemon.pids)

    yield Case(
        "tokens",
        f"2 GiB of uint16 tokens through the daemon, as int64 batches of {BATCH} windows",
        {"emlio": run},
        (TOKEN_RATE, *BYTE_FIGURES),
        [Check(TOKEN_RATE, "emlio", target=Target(least=100))],
    )


def corpus(settings: Settings, files: int = 8) -> data.Dataset:
    windows = max(BATCH, round((2 << 30) // (2 * LENGTH) * settings.scale) // files)
    path = settings.work / f"tokens-{files}x{windows}"
    if not path.exists():
        rng = np.random.default_rng(0)
        with making(path) as draft:
            for number in range(files):
                rng.integers(0, 50257, windows * LENGTH, np.uint16).tofile(draft / f"{number}.bin")
    return data.Dataset(path, files * windows, 2 * LENGTH)


def _train(url: str, window: Window, pids: Mapping[str, int]) -> Run:
    import emlio

    with emlio.Loader(url, BATCH, (emlio.Tokens(),), rank=0, world_size=1) as loader:
        return measure(
            native.batch_sizes(loader),
            2 * LENGTH,
            window,
            pids,
            fetched=lambda: int(loader.stats()["bytes_received"]),
        )
