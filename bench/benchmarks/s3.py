"""Does the decoding rate hold when a loader reads straight from an object store 30 ms away?"""

import functools
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.baselines import streaming
from bench.meter import Run
from bench.model import IMAGE_FIGURES, IMAGE_RATE, Case, Check, Settings
from bench.process import calling, in_fresh_process
from bench.stats import Target
from tests.support import servers
from tests.support.link import connect

NEAR_MS, FAR_MS = 0.1, 30
# How each loader's copy of the images is written, and how it is trained on.
LOADERS = {
    "emlio": (streaming.write_tfrecord, streaming.train_emlio),
    "webdataset": (streaming.write_webdataset, streaming.train_webdataset),
    "litdata": (streaming.write_litdata, streaming.train_litdata),
}


def cases(settings: Settings) -> Iterator[Case]:
    def run(loader: str, rtt_ms: float) -> Run:
        write, train = LOADERS[loader]
        images, window = settings.images, settings.window(rtt_ms)
        shards = streaming.copy_of(images, loader, write)
        with (
            connect(settings.link(rtt_ms)) as network,
            tempfile.TemporaryDirectory() as cache,
            calling(_serve, shards, network.address, prefix=network.storage) as server,
        ):
            try:
                pid, env = json.loads(server.read_line())
                env |= {
                    "EMLIO_INDEX_DIR": cache,
                    "TMPDIR": cache,
                    "no_proxy": "*",
                    "AWS_EC2_METADATA_DISABLED": "true",
                }
                pids = {"storage": pid, **network.pids}
                return in_fresh_process(
                    train, images, window, pids, prefix=network.trainer, env=env
                )
            finally:
                server.finish()

    contenders: dict[str, Callable[[], Run]] = {
        f"{loader}-{rtt}ms": functools.partial(run, loader, rtt)
        for loader in LOADERS
        for rtt in (NEAR_MS, FAR_MS)
    }
    near, far = f"emlio-{NEAR_MS}ms", f"emlio-{FAR_MS}ms"
    yield Case(
        "s3",
        "the decode benchmark straight from SeaweedFS, over the delay link",
        contenders,
        IMAGE_FIGURES,
        [Check(IMAGE_RATE, far, near, Target(least=0.85))]
        + [Check(IMAGE_RATE, far, f"{other}-{FAR_MS}ms") for other in ("webdataset", "litdata")],
        needs_images=True,
    )


def _serve(shards: Path, address: str) -> Iterator[str]:
    """A new server that holds the shards, until its input ends."""
    with tempfile.TemporaryDirectory() as folder, servers.seaweedfs(folder, address) as s3:
        s3.upload(shards, "shards")
        yield json.dumps([s3.process.pid, s3.environment])
        sys.stdin.read()
