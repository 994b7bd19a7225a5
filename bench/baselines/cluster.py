"""Three caching daemons on the trainer's side of a link, and a real S3 server on the other."""

import atexit
import contextlib
import functools
import json
import os
import secrets
import signal
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from bench.data import Dataset
from bench.process import calling
from tests.support import servers
from tests.support.children import Command, output_of, started
from tests.support.link import Link, Network, connect

RTT_MS, DAEMONS, FIRST_PORT = 30, 3, 7421
RCLONE = servers.SERVERS / "bin/rclone"


@dataclass(frozen=True)
class Origin:
    network: Network
    pid: int
    env: dict[str, str]
    uploaded: set[Path] = field(default_factory=set)

    def rclone(self, *words: object) -> Command:
        """Its remote `origin:` is this server."""
        settings = {
            "TYPE": "s3",
            "PROVIDER": "SeaweedFS",
            "ENDPOINT": self.env["AWS_ENDPOINT_URL"],
            "ACCESS_KEY_ID": servers.KEY,
            "SECRET_ACCESS_KEY": servers.SECRET,
        }
        variables = [f"RCLONE_CONFIG_ORIGIN_{key}={value}" for key, value in settings.items()]
        return ["env", *variables, RCLONE, "--config", os.devnull, *words]

    def publish(self, folder: Path) -> str:
        """Gives its place, as bucket and prefix."""
        place = f"data/{folder.name}"
        if folder not in self.uploaded:
            print(f"uploading {folder}", file=sys.stderr)
            flags = ["--transfers=16", "--no-check-dest", "--s3-no-head", "--s3-no-check-bucket"]
            # One folder at a time, so that no command takes too long.
            parts = [p for p in folder.iterdir() if p.is_dir()] or [folder]
            for part in parts:
                copy = self.rclone("copy", part, f"origin:{place / part.relative_to(folder)}")
                output_of([*self.network.storage, *copy, *flags], env=self.env)
            self.uploaded.add(folder)
        return place

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        os.kill(self.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.pid, signal.SIGCONT)


@functools.cache
def origin(work: Path) -> Origin:
    """One for all runs, since filling it takes minutes."""
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    network = stack.enter_context(connect(Link(RTT_MS)))
    work.mkdir(parents=True, exist_ok=True)
    folder = stack.enter_context(tempfile.TemporaryDirectory(dir=work))
    server = stack.enter_context(calling(_serve, folder, network.address, prefix=network.storage))
    pid, env = json.loads(server.read_line())
    return Origin(network, pid, env | {"no_proxy": "*", "AWS_EC2_METADATA_DISABLED": "true"})


def _serve(folder: str, address: str) -> Iterator[str]:
    with servers.seaweedfs(folder, address) as s3:
        yield json.dumps([s3.process.pid, s3.environment])
        sys.stdin.read()


@dataclass(frozen=True)
class Cluster:
    origin: Origin
    url: str
    env: dict[str, str]  # with the admin's token
    pids: list[int]

    def admin(self, action: str, pattern: str = "", *value: object) -> None:
        command = ["emlio", "cache", action, f"{self.url}/{pattern}", *value]
        output_of([*self.origin.network.trainer, *command], env=self.env)


@contextlib.contextmanager
def running(dataset: Dataset, each: float, *flags: object) -> Iterator[Cluster]:
    """New daemons with no indexes, and empty disk caches that can each hold this share of it."""
    bucket = origin(dataset.path.parent)
    source = f"train=s3://{bucket.publish(dataset.path)}"
    peers = [f"127.0.0.1:{FIRST_PORT + i}" for i in range(DAEMONS)]
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=dataset.path.parent)))
        token = secrets.token_hex(16)
        (folder / "tokens").write_text(f"{token} admin\n")
        common = [source, "--peers", ",".join(peers), "--token-file", folder / "tokens", *flags]
        command = [*bucket.network.trainer, "emlio", "serve", *common]
        daemons = []
        for i, peer in enumerate(peers):
            own = ["--listen", peer, "--index-dir", folder / f"index{i}"]
            own += ["--cache-dir", folder / f"cache{i}", "--cache-disk", int(each * dataset.bytes)]
            daemons.append(stack.enter_context(started([*command, *own], bucket.env)))
        for daemon in daemons:
            daemon.read_line()
        url = f"emlio://{','.join(peers)}/train"
        yield Cluster(bucket, url, {"EMLIO_TOKEN": token}, [daemon.pid for daemon in daemons])
