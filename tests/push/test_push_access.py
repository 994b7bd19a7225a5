"""Who may send to a receiver, who is given a sender's samples, and what the network sees."""

import contextlib
import logging
import os
import socket
import subprocess

import pytest

import emlio
from tests.support.corpus import RECORD_FIELDS, epochs, read, write_bulk
from tests.support.network import Fault, Proxy
from tests.support.processes import descriptor_count, run_python, wait_until
from tests.support.pushing import ANY_PORT, address_of
from tests.support.writers import write_file, write_numbered

INDEX = emlio.Index()
TOKEN = "5c1f0e7ab2d94c38a6e1f7d04b92c3aa"
NOBODY = 65534


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("data"), 8)


@pytest.fixture
def token_file(tmp_path):
    return lambda token: f"--token-file={write_file(tmp_path / 'tokens', token.encode())}"


def assert_whole(receiver):
    assert sorted(i for batch in receiver for i in batch) == list(range(8))


@pytest.mark.parametrize("host", ["*", "0.0.0.0", "[::]", "192.0.2.1"])
@pytest.mark.parametrize("options", [{}, {"token": " \n"}, {"plaintext": True}], ids=str)
def test_beyond_loopback_a_receiver_needs_a_token_or_leave(host, options):
    with pytest.raises(ValueError, match=r"token=.*allow_anonymous=True"):
        emlio.Receiver(f"tcp://{host}:0", INDEX, **options)


def test_a_token_and_leave_for_anyone_are_not_both_given():
    with pytest.raises(ValueError, match="not both") as refusal:
        emlio.Receiver(ANY_PORT, INDEX, token=TOKEN, allow_anonymous=True)
    assert TOKEN not in str(refusal.value)


@pytest.mark.parametrize("size", [1, 100_000])
def test_holders_of_the_token_give_a_loaders_batches(push, tmp_path, monkeypatch, size):
    monkeypatch.setenv("EMLIO_TOKEN", f"\ufeff{TOKEN}\r\n")
    source = write_bulk(tmp_path, 40, size=size)
    receivers = [push.receiver(RECORD_FIELDS), push.receiver(RECORD_FIELDS, token=TOKEN)]
    sender = push.sender(source, receivers, "--epochs=2", "--threads=3")
    for rank, receiver in enumerate(receivers):
        assert epochs(receiver, 2) == read(source, count=2, rank=rank, world_size=2)
    sender.finish()


@pytest.mark.parametrize("plaintext", [False, True])
@pytest.mark.parametrize(
    ("token", "told", "noted"),
    [
        (None, "the receiver needs a token", "it has no token"),
        (TOKEN[:-1], "the receiver refused the token", "it has another token"),
    ],
)
def test_others_are_told_and_do_not_end_the_run(
    push, data, token_file, caplog, plaintext, token, told, noted
):
    receiver = push.receiver(INDEX, token=TOKEN, plaintext=plaintext, timeout=0.2)
    flags = ["--timeout=1h", "--allow-anonymous", *["--plaintext"] * plaintext]
    log = push.sender(data, receiver, *flags, *[token_file(token or "")] * bool(token)).finish(1)
    assert f"{receiver.endpoint}: {told}" in log
    with pytest.raises(emlio.SourceError, match=rf"refused the sender at [\d.:]+: {noted}"):
        len(receiver)
    [warning] = [record for record in caplog.records if record.levelno == logging.WARNING]
    assert noted in warning.getMessage()
    assert TOKEN[:8] not in log + caplog.text
    push.sender(data, receiver, token_file(f"# comment\n{TOKEN} admin\n")).finish()
    assert_whole(receiver)


@pytest.mark.parametrize("by_variable", [False, True])
@pytest.mark.parametrize("sender_allows", [False, True])
@pytest.mark.parametrize("receiver_allows", [False, True])
def test_samples_are_encrypted_unless_both_ends_allow_plain_text(
    push, data, monkeypatch, receiver_allows, sender_allows, by_variable
):
    monkeypatch.setenv("EMLIO_TOKEN", TOKEN)
    monkeypatch.setenv("EMLIO_PLAINTEXT", str(int(by_variable and receiver_allows)))
    receiver = push.receiver(INDEX, plaintext=None if by_variable else receiver_allows)
    monkeypatch.setenv("EMLIO_PLAINTEXT", str(int(by_variable and sender_allows)))
    flags = ["--plaintext"] * (sender_allows and not by_variable)
    with Proxy(address_of(receiver)) as proxy:
        push.sender(data, f"tcp://{proxy.address}", *flags).finish()
        assert_whole(receiver)
    seen = b"".join(proxy.sent.values())
    assert (b"sample 5" in seen) == (receiver_allows and sender_allows)
    assert TOKEN.encode() not in seen


@pytest.mark.parametrize("flags", [(), ("--plaintext",)])
def test_success_needs_the_last_byte_under_a_token_too(push, tmp_path, monkeypatch, flags):
    monkeypatch.setenv("EMLIO_TOKEN", TOKEN)
    receiver = push.receiver(INDEX, plaintext=True)
    with Proxy(address_of(receiver), up=lambda n: Fault("stall", 1000)) as proxy:
        proxy._listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        source = write_bulk(tmp_path, 4, size=10_000)
        sender = push.sender(source, f"tcp://{proxy.address}", *flags)
        wait_until(lambda: proxy.struck)
    assert "before the receiver had all" in sender.finish(1)


def test_changed_ciphertext_is_an_error_and_a_recording_is_of_no_use(push, tmp_path, monkeypatch):
    monkeypatch.setenv("EMLIO_TOKEN", TOKEN)
    receiver = push.receiver(INDEX)
    with Proxy(address_of(receiver), up=lambda n: Fault("flip", 500_000)) as proxy:
        push.sender(write_bulk(tmp_path, 16), f"tcp://{proxy.address}")
        with pytest.raises(emlio.DataError, match="encryption is damaged"):
            list(receiver)
    second = push.receiver(INDEX, timeout=0.3)
    with socket.create_connection(("127.0.0.1", address_of(second).port)) as replay:
        with contextlib.suppress(ConnectionError):
            replay.sendall(proxy.sent[0])
        with pytest.raises(emlio.SourceError, match="0 of senders=1"):
            len(second)


@pytest.mark.sanitized
def test_a_token_for_a_daemon_does_not_keep_a_sender_from_its_users_receiver(
    push, data, token_file
):
    receiver = push.receiver(INDEX)
    push.sender(data, receiver, token_file(TOKEN), "--threads=2").finish()
    assert_whole(receiver)


def test_idle_strangers_take_few_descriptors(push, data, monkeypatch):
    monkeypatch.setenv("EMLIO_TOKEN", TOKEN)
    receiver = push.receiver(INDEX)
    before, address = descriptor_count(), ("127.0.0.1", address_of(receiver).port)
    with contextlib.ExitStack() as stack:
        strangers = [stack.enter_context(socket.create_connection(address)) for _ in range(120)]
        assert strangers[63].recv(1) == b"\xff"
        sender = push.sender(data, receiver)
        assert descriptor_count() - before < 120 + 64 * 2 + 10
    sender.finish()
    assert_whole(receiver)


# Gives push(), which is the sender's error or None, and whole().
PRELUDE = """
    import ctypes, os, pathlib, shutil, subprocess, sys, tempfile, emlio, pytest
    from tests.support import processes, writers
    folder = tempfile.TemporaryDirectory()
    top = pathlib.Path(folder.name)
    data, program = writers.write_numbered(top / "data", 8), shutil.copy(processes.EMLIO, top)
    top.chmod(0o777)

    def push(endpoint, *flags, token="", user=0):
        words = [program, "push", data, "--batch-size=4", "--timeout=1h", "--to", endpoint, *flags]
        env = os.environ | {"EMLIO_TOKEN": token, "EMLIO_INDEX_DIR": f"{top}/{user}"}
        result = subprocess.run(words, env=env, user=user, capture_output=True, text=True)
        return result.stderr if result.returncode else None

    def whole(receiver):
        return sorted(i for batch in receiver for i in batch) == list(range(8))
"""


def test_beyond_loopback_both_ends_need_the_token_or_leave():
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode != 0:
        pytest.skip("needs a network namespace")
    script = """
    assert ctypes.CDLL(None).unshare(0x40000000) == 0  # CLONE_NEWNET
    processes.run("ip", "link", "set", "lo", "up")
    processes.run("ip", "address", "add", "192.0.2.1/32", "dev", "lo")
    there = "tcp://192.0.2.1:5555"
    with emlio.Receiver("tcp://*:5555", emlio.Index(), token="right") as receiver:
        assert "needs a token" in push(there)
        assert "needs a token" in push("tcp://127.0.0.1:5555")
        assert "refused the token" in push(there, token="wrong")
        assert push(there, token="right") is None and whole(receiver)
    for flags, token in ([], ""), (["--allow-anonymous"], "any"), (["--plaintext"], "any"):
        with emlio.Receiver("tcp://*:5555", emlio.Index(), allow_anonymous=True) as receiver:
            assert "has no token: give both" in push(there, token="any")
            assert push(there, *flags, token=token) is None and whole(receiver)
    """
    run_python(PRELUDE + script)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be another user")
def test_without_a_token_each_end_keeps_to_its_own_user_and_root():
    script = f"""
    with emlio.Receiver("{ANY_PORT}", emlio.Index(), timeout=0.2) as receiver:
        for token in "", "any":
            assert "only from its own user" in push(receiver.endpoint, token=token, user={NOBODY})
        with pytest.raises(emlio.SourceError, match="it is another user's"):
            len(receiver)
    for options, token in ({{"allow_anonymous": True}}, ""), ({{"token": "right"}}, "right"):
        with emlio.Receiver("{ANY_PORT}", emlio.Index(), **options) as receiver:
            assert push(receiver.endpoint, token=token, user={NOBODY}) is None and whole(receiver)

    def check_as_nobody(options, send):
        out, into = os.pipe()
        if (child := os.fork()) == 0:
            os.setuid({NOBODY})
            receiver = emlio.Receiver("{ANY_PORT}", emlio.Index(), **options)
            os.write(into, receiver.endpoint.encode())
            os._exit(not whole(receiver))
        send(os.read(out, 100).decode())
        assert os.waitpid(child, 0)[1] == 0

    def send_as_a_third_user(endpoint):
        assert "receiver is another user's" in push(endpoint, user=1234)
        assert "receiver is another user's" in push(endpoint, token="any")
        assert push(endpoint, "--allow-anonymous", user=1234) is None

    check_as_nobody({{}}, lambda endpoint: push(endpoint))
    check_as_nobody({{}}, lambda endpoint: push(endpoint, user={NOBODY}))
    check_as_nobody({{"allow_anonymous": True}}, send_as_a_third_user)
    """
    run_python(PRELUDE + script)
