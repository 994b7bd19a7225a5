"""Puts a workload at a distance, behind whatever a loader reads it through."""

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from bench.baselines import native
from bench.data import Dataset
from bench.evaluation.workloads import Workload
from bench.mounts import mounted
from bench.process import calling
from tests.support import servers
from tests.support.children import started
from tests.support.link import TRAINER_ADDRESS, Network

BATCH = 8  # small, so that a loader that takes half a second a file gives batches in good time
SFTP_SERVER = "/usr/lib/openssh/sftp-server"
SFTP_PORT = 2222


@dataclass(frozen=True)
class Site:
    """What the trainer is to read."""

    inputs: list[str]
    env: dict[str, str] = field(default_factory=dict)


def shards(work: Workload) -> Dataset:
    return Dataset(work.tfrecords, work.tree.samples, work.tree.sample_bytes, work.tree.photographs)


@contextlib.contextmanager
def daemon(work: Workload, network: Network, sharded: bool) -> Iterator[Site]:
    dataset, paths = shards(work), sorted(work.tfrecords.glob("*.tfrecord"))
    own = paths if network.wire is None else paths[::2] if sharded else []
    inputs, env = list(map(str, own)), native.index(dataset)
    if own == paths:
        yield Site(inputs, env=env)
        return
    with native.serving_on(network, dataset, [p for p in paths if p not in own]) as served:
        yield Site([*inputs, served.url], env)


@contextlib.contextmanager
def pusher(work: Workload, network: Network, threads: int) -> Iterator[Site]:
    address = TRAINER_ADDRESS.format(0) if network.wire else "127.0.0.1"
    endpoint = f"tcp://{address}:{servers.free_ports(1)[0]}"
    flags = ["--to", endpoint, "--batch-size", BATCH, "--epochs", 1000, "--threads", threads]
    command = [*network.storage, "emlio", "push", work.tfrecords, *flags]
    # With no token, and so unencrypted like the other routes.
    with started(command, native.index(shards(work)) | {"EMLIO_TOKEN": ""}):
        yield Site([endpoint])


@contextlib.contextmanager
def mount(files: list[Path], network: Network, sharded: bool) -> Iterator[Site]:
    """sshfs over plain TCP with eight connections, so that it pays for no encryption."""
    if network.wire is None:
        yield Site(list(map(str, files)))
        return
    root = Path(os.path.commonpath(files))
    listen = f"TCP-LISTEN:{SFTP_PORT},bind={network.address},fork,reuseaddr,nodelay"
    options = f"ro,directport={SFTP_PORT},max_conns=8,reconnect,dcache_timeout=3600"
    sshfs = ["sshfs", "-f", "-o", options, f"{network.address}:{root}"]
    with started(
        [*network.storage, "socat", "-d", "-d", listen, f"EXEC:{SFTP_SERVER} -R,nofork"]
    ) as server:
        server.wait_until(lambda: "listening on" in server.log())
        with mounted(lambda point: [*network.trainer, *sshfs, point]) as point:
            remote = [point / file.relative_to(root) for file in files]
            yield Site(
                [str(files[i] if sharded and i % 2 else path) for i, path in enumerate(remote)]
            )


@contextlib.contextmanager
def web(work: Workload, network: Network) -> Iterator[Site]:
    tars = sorted(work.tars.glob("*.tar"))
    if network.wire is None:
        yield Site(list(map(str, tars)))
        return
    with calling(_nginx, work.tars, network.address, prefix=network.storage) as server:
        port = json.loads(server.read_line())
        yield Site(
            [f"http://{network.address}:{port}/{tar.name}" for tar in tars], env={"no_proxy": "*"}
        )
        server.finish()


def _nginx(root: Path, address: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder, servers.nginx(folder, root, "", address) as port:
        yield json.dumps(port)
        sys.stdin.read()
