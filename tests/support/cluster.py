"""Daemons that share a cache, and mounts."""

import json
import random

from tests.support.processes import run_emlio
from tests.support.servers import free_ports
from tests.support.writers import frame

READER, ADMIN = "r" * 32, "a" * 32
MIB = 1 << 20
SHARDS, EACH, FRAME = 12, 40, 100_016
BULK = SHARDS * EACH * FRAME


def write_shards(root):
    """TFRecord shards of four blocks each, no two of them alike."""
    frames = [frame(random.Random(i).randbytes(FRAME - 16)) for i in range(5)]
    for shard in range(SHARDS):
        content = b"".join(random.Random(shard).choices(frames, k=EACH))
        (root / f"{shard:02}.tfrecord").write_bytes(content)
    return root


class Cluster:
    """`$EMLIO_TOKEN` is the reader's. Each daemon has its own folders."""

    def __init__(self, serve, folder, sources, flags, count, tier):
        self._serve, self.folder, self._tier = serve, folder, tier
        self._args = [*sources, *flags]
        self.tokens = folder / "tokens"
        self.tokens.write_text(f"{READER}\n{ADMIN} admin\n")
        self.addresses = [f"127.0.0.1:{port}" for port in free_ports(count + 1)]
        self.spare = self.addresses.pop()
        self.daemons = [serve(*self.arguments(i)) for i in range(count)]

    def arguments(self, i):
        own = ["--listen", self.addresses[i], "--index-dir", self.folder / f"index{i}"]
        own += ["--cache-dir", self.folder / f"cache{i}"] if self._tier == "disk" else []
        own += (
            ["--cache-ram", "1G"] if self._tier == "ram" and "--cache-ram" not in self._args else []
        )
        own += ["--peers", ",".join(self.addresses)] if len(self.addresses) > 1 else []
        return [*self._args, *own, "--token-file", self.tokens]

    def grow(self):
        self.addresses.append(self.spare)
        for i, daemon in enumerate(self.daemons):
            daemon.restart(*self.arguments(i))
        self.daemons.append(self._serve(*self.arguments(len(self.daemons))))

    @property
    def url(self):
        return f"emlio://{','.join(self.addresses)}/default"

    def order(self, action, *values, part="", status=0, url=None):
        words = [action, f"{url or self.url}/{part}", *values, "--token-file", self.tokens]
        return run_emlio("cache", *words, status=status)

    def ls(self, part="", url=None):
        return json.loads(self.order("ls", "--json", part=part, url=url).stdout)["datasets"][0]

    def held(self, part=""):
        rows = {one["address"]: one for one in self.ls(part)["daemons"]}
        return [rows[one].get("ram", 0) + rows[one].get("disk", 0) for one in self.addresses]

    def fetched(self, place="origin"):
        return sum(one["bytes_from"][place] for one in self.ls()["daemons"] if one["up"])
