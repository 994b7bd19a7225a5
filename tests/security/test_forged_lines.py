"""A name from a dataset, a daemon or a log cannot start a line, or steer a terminal."""

import contextlib
import json
import logging
import unicodedata

import pytest

import emlio
from tests.support.network import Peer
from tests.support.processes import run_emlio
from tests.support.protocol import ANSWER, CALL, ERROR, HELLO, OPEN, OPENED, framed
from tests.support.wire_recordings import frames_of
from tests.support.writers import (
    frame,
    picture,
    write_file,
    write_folder,
    write_tar,
    write_tfrecord,
)

# Line breaks of every kind, a terminal's escapes, and changes of direction.
TRICKS = "\n\r\v\f\b\x1b\x1c\x7f\x85\x9b\u2028\u2029\u202a\u202e\u2066\u2069\u200f\u061c"
NAME = f"evil{TRICKS}\nFORGED"


def assert_honest(text):
    """Also that the name is there, lest the test show nothing."""
    assert "evil" in text
    for line in text.split("\n"):
        assert not line.startswith("FORGED")
        kinds = {unicodedata.category(character) for character in line}
        assert not kinds & {"Cc", "Cf", "Cs", "Zl", "Zp"}, ascii(line)


def output_of(*args):
    """Of the command as text and as JSON."""
    results = [run_emlio(*args, *flag, status=None) for flag in ([], ["--json"])]
    assert all(result.returncode in (0, 1, 2) for result in results), results
    return "".join(result.stdout + result.stderr for result in results)


def python_says(caplog, source, field, **options):
    caplog.clear()
    caplog.set_level(logging.DEBUG, "emlio")
    said = []
    try:
        with emlio.Loader(source, 2, field, on_error="replace", max_errors=1, **options) as loader:
            said.append(repr(loader))
            list(loader)
    except (emlio.Error, ValueError) as error:
        said.append(str(error))
    return "\n".join(said + caplog.messages)


DATASETS = {
    "shard": lambda root: write_file(root / f"{NAME}.tfrecord", frame(b"no Example") * 2),
    "broken shard": lambda root: write_file(root / f"{NAME}.tfrecord", frame(b"a") + b"torn"),
    "feature": lambda root: write_tfrecord(root / "a.tfrecord", [{NAME: 1, "image": NAME}] * 2),
    "member": lambda root: write_tar(root / "a.tar", {f"{NAME}.jpg": b"?", f"b.{NAME}": b"?"}),
    "label": lambda root: write_tar(root / f"{NAME}.tar", {"a.cls": NAME.encode(), "a.jpg": b""}),
    "class": lambda root: write_folder(root, {f"{NAME}/{NAME}.jpg": b"?", "b/a.jpg": picture(0)}),
    "key": lambda root: write_file(root / "a.jsonl", f"{json.dumps({NAME: 1})}\n{NAME}".encode()),
}


@pytest.mark.parametrize("kind", DATASETS)
def test_names_in_a_dataset(kind, tmp_path, serve, caplog):
    root = tmp_path / "data"
    DATASETS[kind](root)
    text = output_of("index", root) + output_of("verify", root, "--decode")
    text += output_of("pack", root, "--out", tmp_path / "packed")
    log_format = "json" if kind in ("member", "class") else "text"
    daemon = None if kind == "broken shard" else serve(root, "--log-format", log_format)
    for source in [root, daemon.url] if daemon else [root]:
        text += output_of("info", source) + output_of("read", source, "--decode", 8)
        for field in emlio.Image(size=8), emlio.Label(), emlio.Bytes("absent"):
            assert_honest(python_says(caplog, source, field) + text)
    assert_honest(text + (daemon.stderr if daemon else ""))


def test_names_from_a_sender(tmp_path, push):
    write_tar(tmp_path / f"{NAME}.tar", {f"{NAME}.jpg": b"?", f"{NAME}.{NAME}": b"?"})
    for field in emlio.Image(size=8), emlio.Bytes("absent"):
        receiver = push.receiver(field)
        sender = push.sender(tmp_path, receiver)
        with pytest.raises((emlio.Error, ValueError)) as raised:
            list(receiver)
        assert_honest(str(raised.value))
        assert_honest(sender.finish())


def forger(refuses=False):
    """A daemon that puts the name into every text that the protocol has."""
    name = NAME.encode()
    lists = {key: [name] for key in ("fields", "warnings", "datasets")}
    opened = {"edition": 1, "ignored": 0, "shards": [[name, 2, 4, 4, 1]]} | lists
    policy = {"kind": "pin", "part": NAME, "value": 1, "time": 1}
    status = {"members": [f"{NAME}:1"], "member": 0, "listing": NAME, "policies": [policy]}
    status |= {"work": {"trouble": NAME}, "bytes_from": {NAME: 1}}
    answers = {5: b"\0" + json.dumps(status).encode(), 6: b"\0\1\4"}
    dataset = {"name": NAME, "state": NAME, "clients": {NAME: {"connections": 1}}}
    stats = {"state": NAME, "version": NAME, "energy": {"kind": NAME}, "datasets": [dataset]}
    answers[8] = b"\0" + json.dumps(stats).encode()

    def talk(connection):
        hello = {"oldest": 1, "newest": 1, "needs_token": 0, "nonce": bytes(32), "calls": 1}
        connection.sendall(framed(HELLO, hello | {"stats": 1}))
        with connection.makefile("rb") as stream:
            for asked in frames_of(stream):
                if asked.kind == OPEN and not refuses:
                    connection.sendall(framed(OPENED, opened))
                elif asked.kind == CALL:
                    connection.sendall(framed(ANSWER, answers.get(asked.body[0], b"\3" + name)))
                else:
                    connection.sendall(framed(ERROR, {"status": 3, "message": name}))

    return Peer(talk)


def heard(say, *args, **options):
    """On a busy machine, the timeout can come before the forger's words."""
    texts = (say(*args, **options) for _ in range(20))
    return next(text for text in texts if "evil" in text)


@pytest.mark.parametrize("refuses", [False, True])
@pytest.mark.sanitized
def test_texts_from_a_daemon(refuses, caplog):
    with forger(refuses) as daemon:
        named = f"{daemon.url}/a"
        for args in ("info", daemon.url), ("info", named), ("read", named), ("verify", named):
            assert_honest(heard(output_of, *args, "--timeout", "200ms"))
        for args in ("ls", daemon.url), ("ls", named), ("pin", named):
            assert_honest(output_of("cache", *args))
        assert_honest(output_of("top", daemon.url, "--count", 1, "--interval", "10ms"))
        assert_honest(heard(python_says, caplog, named, emlio.Label(), timeout=0.2))


def test_names_in_an_energy_log(tmp_path):
    log = tmp_path / "energy.lp"
    source = write_file(tmp_path / f"{NAME}.tfrecord", frame(b""))
    with contextlib.ExitStack() as stack:
        monitor = stack.enter_context(emlio.energy.Monitor(log, node=NAME))
        stack.enter_context(monitor.window(NAME))
        list(stack.enter_context(emlio.Loader(source, 1, emlio.Index(), energy=monitor)))
    assert_honest(log.read_text())

    # Another program may have written the log, without such care.
    tricks = TRICKS.lstrip("\n\r").encode()
    raw = write_file(tmp_path / "raw.lp", log.read_bytes().replace(b"evil", b"evil" + tricks))
    for path in log, raw:
        assert_honest(output_of("energy", "report", path))
        for flags in ["--csv"], ["--html", "-"]:
            assert_honest(run_emlio("energy", "report", path, *flags).stdout)
