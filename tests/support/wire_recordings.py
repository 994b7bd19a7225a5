"""What clients do in the recordings of the wire, and how to take a recording apart.

`python -m tests.support.wire_recordings FILE` records them anew, for a new version's fixture.
"""

import base64
import contextlib
import io
import json
import os
import shutil
import struct
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import emlio
from tests.support import processes
from tests.support.faulty_http import faulty_server
from tests.support.network import Proxy
from tests.support.processes import mounted
from tests.support.protocol import DATA, PROGRESS, unpack
from tests.support.writers import write_file

FIXTURES = processes.ROOT / "tests/fixtures"
DATASETS = FIXTURES / "datasets-v1"
TOKEN = "the-token-of-the-recordings"

CROP = emlio.Image(size=16, crop="random", flip=True)
WHOLE = emlio.Image()
# A dataset's name: what follows its path, and the fields that are read.
READINGS = {
    "records": ("", (emlio.Record(),)),
    "features": ("", (emlio.Bytes(), emlio.Label())),
    "tar": ("", (emlio.Bytes("txt"), emlio.Label(), emlio.Key())),
    "classes": ("", (emlio.Bytes(), emlio.Label(), emlio.Key())),
    "files": ("#format=files", (emlio.Bytes("txt"), emlio.Key())),
    "lines": ("", (emlio.Json(), emlio.Text("text"))),
    "tokens": ("#dtype=uint16&length=5&stride=4", (emlio.Tokens(),)),
    "coco": ("/images#annotations={}/instances.json", (WHOLE, emlio.Objects(like=WHOLE))),
    "crops": ("", (CROP, emlio.Crop(CROP), emlio.Size(CROP), emlio.Label())),
    "damaged": ("", (emlio.Record(), emlio.Valid())),
}


def source_of(name, root=DATASETS):
    return f"{root / name}{READINGS[name][0].format(root / name)}"


def loader_of(source, name, **options):
    fields = (emlio.Index(), *READINGS[name][1])
    return emlio.Loader(source, 2, fields, seed=7, on_error="replace", **options)


def reading(name):
    def scenario(url, _):
        windows = "#length=5&stride=4" * (name == "tokens")
        with loader_of(f"{url}/{name}{windows}", name, prefetch_bytes=0, timeout=5) as loader:
            got = list(loader)
            assert (loader.stats()["bytes_saved"] > 0) == (name == "crops")
        with loader_of(source_of(name), name) as local:
            np.testing.assert_equal(got, list(local))

    return scenario


def listing(url, _):
    assert sorted(result_of("info", url)["datasets"]) == sorted(READINGS)


def unknown_dataset(url, _):
    with pytest.raises(emlio.SourceError, match="there is no dataset 'absent'"):
        emlio.open(f"{url}/absent")


def wrong_token(url, _):
    with pytest.raises(emlio.AuthError):
        emlio.open(f"{url}/records", token="another")


def result_of(*args):
    return json.loads(processes.run_emlio(*args, "--json").stdout)


def cache_ls(url, _):
    (dataset,) = result_of("cache", "ls", url)["datasets"]
    assert (dataset["bytes"], dataset["cached"]) == (len(far_file()), 0)


def cache_ttl(url, _):
    (dataset,) = result_of("cache", "ttl", f"{url}/default", "1h")["datasets"]
    assert [(policy["kind"], policy["value"]) for policy in dataset["policies"]] == [("ttl", 3600)]


def mount(url, folder):
    with mounted(url, folder):
        assert (folder / "0.tfrecord").read_bytes() == far_file()


def far_file():
    return (DATASETS / "records/0.tfrecord").read_bytes()


# A scenario is a function of a daemon's URL and an empty folder. It checks what it gets.
SAMPLE_SCENARIOS = {name: reading(name) for name in READINGS}
SAMPLE_SCENARIOS |= {
    scenario.__name__: scenario for scenario in (listing, unknown_dataset, wrong_token)
}
CALL_SCENARIOS = {scenario.__name__: scenario for scenario in (cache_ls, cache_ttl, mount)}


@contextlib.contextmanager
def stage(folder):
    """Gives the daemon for each scenario, by name, over the same data as in the recordings."""
    root = shutil.copytree(DATASETS, folder / "data")
    for path in root.rglob("*"):
        os.utime(path, (1e9, 1e9))  # the snapshot depends on it
    flags = ["--token-file", write_file(folder / "tokens", f"{TOKEN} admin".encode())]
    flags += ["--index-dir", folder / "index"]
    processes.run_emlio("index", root / "crops", "--crops", *flags[2:])
    sources = [f"{name}={source_of(name, root).partition('&length')[0]}" for name in READINGS]
    with contextlib.ExitStack() as stack:
        # A web server's file has the same stamp every time, which a local copy has not.
        origin = stack.enter_context(faulty_server(root / "records"))
        cached = [f"{origin.url}/0.tfrecord", "--cache-dir", folder / "cache", "--cache-disk=64M"]
        daemons = {}
        for scenarios, args in (SAMPLE_SCENARIOS, sources), (CALL_SCENARIOS, cached):
            daemon = processes.Daemon([*args, *flags], folder / "log")
            stack.callback(daemon.stop)
            daemon.start()
            daemons |= dict.fromkeys(scenarios, daemon)
        yield daemons


class Frame(NamedTuple):
    kind: int
    body: bytes
    payloads: bytes
    raw: bytes  # all of it

    @property
    def message(self):
        return unpack(io.BytesIO(self.body))

    @property
    def rows(self):
        """Of a DATA: each sample's offset, size, CRC and flags."""
        count = int.from_bytes(self.body[4:8], "little")
        return list(struct.iter_unpack("<QIII", self.body[12 : 12 + 20 * count]))


def frames_of(stream):
    """All but PROGRESS, which depends on timing."""
    while len(head := stream.read(20)) == 20:
        kind, size = struct.unpack_from("<II", head, 4)
        frame = Frame(kind, stream.read(size), b"", b"")
        payloads = stream.read(sum(row[1] for row in frame.rows)) if kind == DATA else b""
        if kind != PROGRESS:
            yield frame._replace(payloads=payloads, raw=head + frame.body + payloads)


class Conversation(NamedTuple):
    hello: Frame
    turns: list[tuple[Frame, Frame]]  # what was asked, and the answer; the first is the OPEN


def conversations_of(recording):
    """One for each connection that got as far as an answer."""
    for connection in recording:
        sent, received = (
            list(frames_of(io.BytesIO(base64.b64decode(connection[end]))))
            for end in ("client", "daemon")
        )
        if len(received) > 1:
            yield Conversation(received[0], list(zip(sent, received[1:], strict=False)))


def record(folder):
    os.environ |= {"EMLIO_TOKEN": TOKEN, "EMLIO_INDEX_DIR": str(folder / "own")}
    recordings = {}
    with stage(folder) as daemons:
        for name, scenario in (SAMPLE_SCENARIOS | CALL_SCENARIOS).items():
            with Proxy(daemons[name]) as proxy:
                scenario(proxy.url, Path(tempfile.mkdtemp(dir=folder)))
            recordings[name] = [
                {
                    "client": base64.b64encode(sent).decode(),
                    "daemon": base64.b64encode(got).decode(),
                }
                for sent, got in zip(proxy.sent.values(), proxy.received.values(), strict=True)
            ]
    return recordings


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        Path(sys.argv[1]).write_text(json.dumps(record(Path(scratch)), indent=1) + "\n")
