"""Beyond loopback a token brings TLS, unless both ends allow plain text."""

import contextlib
import hmac
import io
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import emlio
from tests.support.certificates import certificates
from tests.support.corpus import KINDS, content, epochs, loader_of, read, write_corpus
from tests.support.link import capture
from tests.support.namespace import FAR, FAR6, own_network
from tests.support.network import Fault, Peer, Proxy
from tests.support.processes import again, mounted, program, run_emlio, wait_until
from tests.support.protocol import ERROR, HELLO, OPEN, OPENED, Client, Refused, framed, unpack
from tests.support.writers import crc32c, write_file, write_tfrecord

EVERYTHING, TRAIN_ONLY = "e3b0c44298fc1c149afbf4c8", "996fb92427ae41e4649b934c"
PRIVATE = b"a record that is nobody else's business"


@pytest.fixture(autouse=True)
def network():
    with own_network():
        yield


@pytest.fixture
def data(tmp_path):
    return write_tfrecord(tmp_path / "data/confidential.tfrecord", [PRIVATE] * 20)


@pytest.fixture
def tokens(tmp_path):
    return write_file(tmp_path / "tokens", f"{EVERYTHING} admin\n{TRAIN_ONLY} train\n".encode())


@pytest.fixture
def start(serve, tokens):
    def start(*args, listen="0.0.0.0:0"):
        daemon = serve(*args, "--listen", listen, "--token-file", tokens)
        daemon.far = f"emlio://{FAR}:{daemon.port}"
        return daemon

    return start


def far_off(peer):
    """Moves a Peer that has not started from loopback to the far address."""
    peer._listener.close()
    peer._listener = socket.create_server((FAR, 0))
    peer.url = f"emlio://{FAR}:{peer._listener.getsockname()[1]}"
    return peer


def test_every_kind_arrives_and_none_shows_on_the_wire(start, tmp_path):
    paths = {kind: write_corpus(tmp_path / kind, kind) for kind in KINDS}
    daemon = start(*(f"diary-{kind}={path}" for kind, path in paths.items()))
    with capture() as seen:
        for kind, path in paths.items():
            assert read(f"{daemon.far}/diary-{kind}", kind, token=EVERYTHING) == read(path, kind)
    samples = [content(kind, number) for kind in KINDS for number in range(0, 48, 8)]
    assert len(seen) > sum(map(len, samples))
    words = b"diary", b".tfrecord", EVERYTHING.encode(), *(sample[50:66] for sample in samples)
    assert not any(word in seen for word in words)
    assert "warning" not in daemon.stderr


@pytest.mark.parametrize("daemon_allows", [False, True])
@pytest.mark.parametrize("client_allows", [None, True, "variable", "overruled"])
def test_plain_text_takes_both_ends(start, data, monkeypatch, daemon_allows, client_allows):
    if client_allows in ("variable", "overruled"):
        monkeypatch.setenv("EMLIO_PLAINTEXT", "1")
    plaintext = {True: True, "overruled": False}.get(client_allows)
    daemon = start(data, *["--plaintext"] * daemon_allows)
    with capture() as seen, emlio.open(daemon.far, token=EVERYTHING, plaintext=plaintext) as far:
        assert read(far) == read(data)
    assert (PRIVATE in seen) == (daemon_allows and client_allows in (True, "variable"))


@pytest.mark.parametrize(
    ("listen", "host", "plain"),
    [
        ("0.0.0.0:0", "127.0.0.1", True),
        ("0.0.0.0:0", "127.8.8.8", True),
        ("[::]:0", "127.0.0.1", True),
        ("[::]:0", "[::1]", True),
        ("[::]:0", FAR, False),
        ("[::]:0", f"[{FAR6}]", False),
    ],
)
def test_only_loopback_stays_plain(start, data, listen, host, plain):
    daemon = start(data, listen=listen)
    with capture() as seen:
        assert read(f"emlio://{host}:{daemon.port}", token=EVERYTHING) == read(data)
    assert (PRIVATE in seen) == plain


@pytest.mark.parametrize("far_end", ["client", "daemon"])
def test_through_a_forwarded_port_either_end_insists(start, data, monkeypatch, far_end):
    monkeypatch.setenv("EMLIO_TOKEN", EVERYTHING)
    daemon = start(data)
    proxy = Proxy(daemon)
    if far_end == "client":
        far_off(proxy)
    else:
        proxy._target = FAR, daemon.port
    with capture() as seen, proxy:
        assert read(proxy.url) == read(data)
        assert "default" in run_emlio("top", proxy.url, "--count=1").stdout
    assert PRIVATE not in seen and b"default" not in seen


def test_every_command_encrypts(start, data, tokens, tmp_path):
    daemon = start(f"diary={data}", "--cache-ram", "8M")
    url, flags = f"{daemon.far}/diary", ("--token-file", tokens)
    (point := tmp_path / "point").mkdir()
    with capture() as seen:
        for words in ["info"], ["read"], ["verify"], ["top", "--count=1"], ["cache", "pin"]:
            run_emlio(*words, url, *flags)
        assert "diary" in run_emlio("info", daemon.far, *flags).stdout
        with mounted(url, point, *flags):
            assert (point / data.name).read_bytes() == data.read_bytes()
    assert not any(word in seen for word in (PRIVATE, b"diary", b"confidential"))


def test_wrong_tokens_are_refused_at_once(start, data):
    daemon = start(f"train={data}", f"secret={data}")
    assert read(f"{daemon.far}/train", token=TRAIN_ONLY) == read(data)
    for token, name, message in [
        ("", "train", "needs a token"),
        (EVERYTHING[:-1], "train", "does not accept this token"),
        (TRAIN_ONLY, "secret", "may not read"),
    ]:
        with pytest.raises(emlio.AuthError, match=message):
            emlio.open(f"{daemon.far}/{name}", token=token)
    refused = run_emlio("top", daemon.far, env={"EMLIO_TOKEN": "another"}, status=1)
    assert "does not accept this token" in refused.stderr


def test_sighup_changes_the_keys(start, data, tokens):
    daemon = start(f"train={data}")
    url = f"{daemon.far}/train"
    with emlio.open(url, token=TRAIN_ONLY) as gone, emlio.open(url, token=EVERYTHING) as kept:
        tokens.write_text(f"{'n' * 32}\n{EVERYTHING}\n")
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "reloaded the" in daemon.stderr)
        assert read(kept) == read(url, token="n" * 32) == read(data)
        with pytest.raises(emlio.AuthError, match="does not accept"):
            read(gone)


def test_a_client_without_tls_is_told_the_way_on(start, data):
    with Client(start(data).port, source=FAR) as old, pytest.raises(Refused) as refusal:
        assert old.hello["tls"] == 2
        old.open(token=EVERYTHING.encode())
    assert refusal.value.args[0] == 5
    assert "upgrade this client, or start the daemon with --plaintext" in refusal.value.args[1]
    with Client(start(data, "--plaintext").port, source=FAR) as old:
        old.open(token=EVERYTHING.encode())
        assert old.read([(0, 0)]) == [PRIVATE]


@pytest.mark.parametrize(
    ("hello", "more", "message"),
    [
        ({"needs_token": 1}, b"", "too old.*plaintext=True or EMLIO_PLAINTEXT=1"),
        ({"needs_token": 0}, b"", "has none.*leave out the token.*plaintext=True"),
        ({"needs_token": 1, "tls": 1}, framed(OPENED, {"edition": 1}), "outside TLS"),
        ({"needs_token": 0, "tls": 1}, framed(OPENED, {"edition": 1}), "outside TLS"),
    ],
)
def test_no_greeting_talks_a_client_out_of_tls(hello, more, message):
    heard = []

    def talk(connection):
        heard.append(connection.recv(1 << 16))  # before the HELLO, so TLS adds no round trip
        greeting = {"oldest": 1, "newest": 1, "nonce": bytes(32), "calls": 1, "stats": 1}
        connection.sendall(framed(HELLO, greeting | hello) + more)
        heard.append(connection.recv(1 << 16))

    with far_off(Peer(talk)) as peer:
        with pytest.raises((emlio.AuthError, emlio.SourceError), match=message):
            emlio.open(peer.url, token=EVERYTHING, timeout=0.5)
        said = run_emlio("top", peer.url, env={"EMLIO_TOKEN": EVERYTHING}, status=1).stderr
    assert message.split(".*")[0] in said
    assert heard[0].startswith(b"\x16\x03") and not any(b"EMLI" in words for words in heard)


def test_an_anonymous_daemon_serves_those_who_expect_no_tls(serve, data):
    url = f"emlio://{FAR}:{serve(data, '--listen', '0.0.0.0:0', '--allow-anonymous').port}"
    assert read(url) == read(data)
    with pytest.raises(emlio.AuthError, match="leave out the token"):
        emlio.open(url, token=EVERYTHING)
    with emlio.open(url, token=EVERYTHING, plaintext=True) as dataset:
        assert len(dataset) == 20


def test_certificates_work_as_before(start, data, tmp_path):
    issued = certificates(tmp_path / "issued", f"IP:{FAR}")
    certified, keyed = start(data, *issued.flags), start(data)
    options = {"token": EVERYTHING, "ca_file": issued.ca}
    assert read(certified.far.replace("emlio:", "emlios:"), **options) == read(data)
    with pytest.raises(emlio.AuthError, match="write emlios://"):
        emlio.open(certified.far, **options)
    with pytest.raises(emlio.AuthError, match="write emlio://"):
        emlio.open(keyed.far.replace("emlio:", "emlios:"), **options)
    assert "not both" in run_emlio("serve", data, *issued.flags, "--plaintext", status=2).stderr


@pytest.mark.parametrize("kind", ["flip", "cut"])
def test_damage_to_the_handshake_is_retried(start, data, kind):
    daemon, expected = start(data), read(data)

    def survive(side, at):
        fault = {side: lambda number: Fault(kind, at) if number == 0 else None}
        with far_off(Proxy(daemon, **fault)) as proxy:
            assert read(proxy.url, token=EVERYTHING, timeout=1.2) == expected, (side, at)
            assert proxy.struck

    for side in "up", "down":
        for at in range(0, 480, 43):
            again(lambda side=side, at=at: survive(side, at), emlio.SourceError, times=3)


def test_tls_adds_no_round_trip(start, data):
    """The OPEN follows the daemon's first answer, as it does without TLS."""
    daemon = start(data)
    with far_off(Proxy(daemon)) as proxy:
        emlio.open(proxy.url, token=EVERYTHING).close()
    sent, kinds = proxy.sent[0], []
    while sent:
        kinds.append(sent[0])
        del sent[: 5 + int.from_bytes(sent[3:5])]
    handshake, change_of_cipher, encrypted = 22, 20, 23
    assert kinds == [handshake, change_of_cipher, encrypted, encrypted]  # Finished, then the OPEN


def take_frame(stream):
    head = stream.read(20)
    body = stream.read(int.from_bytes(head[8:12], "little"))
    return head[4], unpack(io.BytesIO(body))


@pytest.mark.parametrize(("proved", "answer"), [(TRAIN_ONLY, OPENED), (EVERYTHING, ERROR)])
def test_openssl_gets_in_by_the_documented_key(start, data, proved, answer):
    """With forward secrecy, and only with a proof of the same token."""
    salt, key = b"0123456789abcdef" * 2, TRAIN_ONLY.encode()
    named = salt + hmac.digest(key, b"emlio identity\0" + salt, "sha256")[:16].hex().encode()
    with Client(start(f"train={data}").port, source=FAR) as greeted:

        def splice(connection):
            def pump(source, sink):
                with contextlib.suppress(OSError):
                    while chunk := source.recv(1 << 16):
                        sink.sendall(chunk)

            back = threading.Thread(target=pump, args=[greeted.socket, connection])
            back.start()
            pump(connection, greeted.socket)
            with contextlib.suppress(OSError):
                greeted.socket.shutdown(socket.SHUT_RDWR)
            back.join()

        signed = b"emlio open\0" + greeted.hello["nonce"]
        opening = {"protocol": 1, "dataset": b""}
        opening["proof"] = hmac.digest(proved.encode(), signed, "sha256")
        with Peer(splice) as relay:
            command = [program("openssl"), "s_client", "-connect", relay.address, "-brief"]
            command += ["-psk", hmac.digest(key, b"emlio key", "sha256").hex(), "-ign_eof"]
            command += ["-psk_identity", named + b"%08x" % crc32c(named), "-allow_no_dhe_kex"]
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
            with subprocess.Popen(command, **pipes) as client:
                client.stdin.write(framed(OPEN, opening))
                client.stdin.flush()
                kind, _ = take_frame(client.stdout)
                relay.cut_all()
                said = client.communicate(timeout=60)[1].decode()
    assert kind == answer
    assert "TLSv1.3" in said and "Server Temp Key" in said


@pytest.mark.parametrize("allowing", [0, 1, 2])
def test_a_clusters_daemons_encrypt_unless_both_allow_plain_text(start, tmp_path, allowing):
    for shard in range(8):
        write_tfrecord(tmp_path / f"data/{shard}.tfrecord", [PRIVATE + bytes([shard])] * 4)
    peers = [f"{FAR}:{port}" for port in (7420, 7421)]
    for number, peer in enumerate(peers):
        flags = ["--peers", ",".join(peers), "--index-dir", tmp_path / str(number)]
        start(tmp_path / "data", *flags, *["--plaintext"] * (number < allowing), listen=peer)
    with capture() as seen:
        assert read(f"emlio://{peers[0]}", token=EVERYTHING) == read(tmp_path / "data")
        listed = run_emlio("cache", "ls", f"emlio://{peers[0]}", env={"EMLIO_TOKEN": EVERYTHING})
    assert all(peer in listed.stdout for peer in peers)
    assert (PRIVATE in seen) == (allowing == 2)


@pytest.mark.parametrize(
    ("tls", "allowing", "plain"),
    [(None, 0, False), (None, 1, False), (None, 2, True), (False, 0, True), (True, 2, False)],
)
def test_ranks_caches_encrypt_unless_both_allow_plain_text(data, tls, allowing, plain):
    cache = emlio.Cache("8M", peers=[f"{FAR}:7420", f"{FAR}:7421"], secret=EVERYTHING, tls=tls)
    ranks = [
        loader_of(data, rank=rank, world_size=2, cache=cache, plaintext=rank < allowing)
        for rank in range(2)
    ]
    with capture() as seen, ranks[0], ranks[1], ThreadPoolExecutor(2) as pool:
        batches = list(pool.map(lambda loader: epochs(loader, 3), ranks))
        assert ranks[1].stats()["bytes_from"]["peer"] > 0
    assert batches == [read(data, count=3, rank=rank, world_size=2) for rank in range(2)]
    assert (PRIVATE in seen) == plain
