"""emlios://: the same batches, nothing to see on the wire, and nobody trusted unchecked."""

import contextlib
import json
import select
import shutil
import signal
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import emlio
from tests.support.certificates import certificates, secure
from tests.support.cluster import BULK, READER
from tests.support.corpus import KINDS, epochs, loader_of, read, write_bulk, write_corpus
from tests.support.network import Fault, Proxy
from tests.support.processes import again, descriptor_count, mounted, run, run_emlio, wait_until
from tests.support.protocol import Client
from tests.support.servers import free_ports
from tests.support.writers import write_file, write_tfrecord

PRIVATE = b"a record that is nobody else's business"


@pytest.fixture(scope="module")
def issued(tmp_path_factory):
    return certificates(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def stranger(tmp_path_factory):
    return certificates(tmp_path_factory.mktemp("stranger"))


@pytest.fixture
def trusted(issued, monkeypatch):
    monkeypatch.setenv("EMLIO_CA_FILE", str(issued.ca))
    return issued


@pytest.fixture
def data(tmp_path):
    return write_tfrecord(tmp_path / "data/confidential.tfrecord", [PRIVATE] * 20)


def test_every_kind_gives_the_same_batches(serve, tmp_path, trusted):
    paths = {kind: write_corpus(tmp_path / kind, kind) for kind in KINDS}
    daemon = serve(*(f"{kind}={path}" for kind, path in paths.items()), *trusted.flags)
    for kind, path in paths.items():
        assert read(secure(f"{daemon.url}/{kind}"), kind, count=2) == read(path, kind, count=2)
    assert "warning" not in daemon.stderr


def test_an_independent_client_is_served_when_it_reads_late(serve, tmp_path, issued):
    daemon = serve(write_bulk(tmp_path, 200), *issued.flags)
    with Client(daemon.port, issued.context) as client, emlio.open(tmp_path) as local:
        client.open()
        assert client.socket.version() == "TLSv1.3"
        assert client.read([(0, 7)]) == [local.read(7, emlio.Record()).tobytes()]
    through = read(secure(daemon.url), batch_size=50, ca_file=issued.ca)
    assert through == read(tmp_path, batch_size=50)


def test_the_wire_shows_neither_samples_nor_names(serve, data, trusted):
    with Proxy(serve(f"diary={data}", *trusted.flags)) as proxy:
        assert read(secure(f"{proxy.url}/diary")) == read(data)
    seen = b"".join([*proxy.sent.values(), *proxy.received.values()])
    assert len(seen) > 20 * len(PRIVATE)
    assert not any(word in seen for word in (PRIVATE, b"confidential", b"diary", b"EMLI"))


@pytest.mark.parametrize("kind", ["flip", "cut"])
def test_damage_anywhere_in_tls_is_retried(serve, tmp_path, trusted, kind):
    daemon = serve(write_corpus(tmp_path, "small"), *trusted.flags)
    expected = read(tmp_path, "small")

    def survive(side, at):
        fault = {side: lambda number: Fault(kind, at) if number < 2 else None}
        with Proxy(daemon, **fault) as proxy:
            assert read(secure(proxy.url), "small", timeout=1.2) == expected, (side, at)
            assert proxy.struck

    for side, at in [("up", n) for n in (0, 4, 90, 330)] + [
        ("down", n) for n in (0, 1, 4, 50, 130, 400, 900, 1200, 3000)
    ]:
        again(partial(survive, side, at), emlio.SourceError, times=3)


def test_only_a_certificate_for_this_host_from_a_trusted_authority_will_do(
    serve, data, tmp_path, issued, stranger
):
    misnamed = certificates(tmp_path / "misnamed", "DNS:elsewhere.example,IP:127.0.0.9")
    expired = certificates(tmp_path / "expired", days=-1)
    for shown, ca_file, host, message in [
        (issued, None, "127.0.0.1", "not trusted.*EMLIO_CA_FILE"),
        (issued, stranger.ca, "127.0.0.1", "not trusted"),
        (misnamed, misnamed.ca, "127.0.0.1", "not for 127.0.0.1"),
        (misnamed, misnamed.ca, "localhost", "not for localhost"),
        (expired, expired.ca, "127.0.0.1", "has expired"),
    ]:
        daemon = serve(data, *shown.flags)
        with pytest.raises(emlio.AuthError, match=f"{host}.*{message}"):
            emlio.open(f"emlios://{host}:{daemon.port}", ca_file=ca_file)
        wait_until(lambda daemon=daemon: "TLS failed" in daemon.stderr)
    assert "has expired, so clients will refuse it" in daemon.stderr


def test_the_ways_to_say_whom_to_trust(serve, data, issued, stranger, monkeypatch, caplog):
    daemon = serve(data, *issued.flags)
    url = f"emlios://localhost:{daemon.port}"
    assert "20" in run_emlio("info", url, "--ca-file", issued.ca).stdout
    run_emlio("info", url, env={"SSL_CERT_FILE": str(issued.ca), "CURL_CA_BUNDLE": ""})
    with emlio.open(url, ca_file=issued.cert) as pinned:
        assert len(emlio.open(emlio.Mix([(pinned, 1), (pinned.subset([1]), 1)]))) > 0
    with pytest.raises(emlio.SourceError, match=r"CA file .*absent: No such file"):
        emlio.open(url, ca_file=data.with_name("absent"))
    with pytest.raises(ValueError, match="expected certificates in PEM"):
        emlio.open(url, ca_file=data)

    monkeypatch.setenv("EMLIO_TLS_INSECURE", "1")
    assert read(url) == read(data)
    assert "anyone can pose as a daemon" in caplog.text
    with pytest.raises(emlio.AuthError):
        emlio.open(url, ca_file=stranger.ca)


def test_neither_end_falls_back_to_plain_text(serve, data, trusted):
    plain, encrypting = serve(data), serve(data, *trusted.flags)
    with pytest.raises(emlio.AuthError, match="does not use TLS"):
        emlio.open(secure(plain.url))
    with pytest.raises(emlio.AuthError, match="write emlios://"):
        emlio.open(encrypting.url)
    assert "does not use TLS" in run_emlio("top", secure(plain.url), status=1).stderr
    assert "write emlios://" in run_emlio("top", encrypting.url, status=1).stderr
    old = trusted.context
    old.maximum_version = ssl.TLSVersion.TLSv1_2
    with pytest.raises(ssl.SSLError):
        Client(encrypting.port, old)


def client_hello(issued):
    hello = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        issued.context.wrap_bio(ssl.MemoryBIO(), hello, server_hostname="localhost").do_handshake()
    return hello.read()


def test_a_plain_daemon_greets_those_who_have_spoken_first(serve, data, issued):
    daemon = serve(data)
    for words in client_hello(issued), b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", bytes(99):
        daemon.pause()
        with socket.create_connection(("127.0.0.1", daemon.port), 60) as hasty:
            hasty.sendall(words)
            daemon.resume()
            assert hasty.recv(4) == b"EMLI"


def test_a_daemon_that_is_late_to_look_mistakes_nobody_for_plain(serve, data, issued):
    daemon = serve(data, *issued.flags, "--threads", "1")
    hello, before = client_hello(issued), descriptor_count(daemon.pid)
    with contextlib.ExitStack() as stack:
        address = "127.0.0.1", daemon.port
        crowd = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(150)]
        wait_until(lambda: descriptor_count(daemon.pid) >= before + 150 or "TLS" in daemon.stderr)
        daemon.pause()
        in_time = [one for one in crowd if not select.select([one], [], [], 0)[0]]
        for one in in_time:
            one.sendall(hello)
        time.sleep(1)
        daemon.resume()
        assert [one.recv(1) for one in in_time].count(b"E") <= 1  # one that it was busy with


def test_wrong_files_are_named_and_keys_never_quoted(data, tmp_path, issued, stranger):
    locked = tmp_path / "locked.pem"
    run("openssl", "pkey", "-in", issued.key, "-aes128", "-passout", "pass:word", "-out", locked)
    for cert, key, status, message in [
        (issued.cert, stranger.key, 2, f"key {stranger.key}: expected the certificate's key"),
        (issued.cert, locked, 2, "no passphrase"),
        (issued.key, issued.key, 2, f"certificate {issued.key}: expected a chain"),
        (issued.cert, tmp_path / "absent", 1, "absent: No such file"),
    ]:
        flags = "--listen", "127.0.0.1:0", "--tls-cert", cert, "--tls-key", key
        said = run_emlio("serve", data, *flags, status=status).stderr
        assert message in said
        assert issued.key.read_text().splitlines()[1] not in said
    assert "both" in run_emlio("serve", data, "--tls-cert", issued.cert, status=2).stderr


def test_sighup_takes_a_new_certificate_and_disturbs_nobody(serve, data, tmp_path, stranger):
    own = certificates(tmp_path / "own")
    daemon = serve(data, *own.flags)
    with Client(daemon.port, own.context) as earlier:
        earlier.open()
        shutil.copy(stranger.cert, own.cert)
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "nothing was reloaded: key" in daemon.stderr)
        assert read(secure(daemon.url), ca_file=own.ca) == read(data)

        shutil.copy(stranger.key, own.key)
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "reloaded the" in daemon.stderr)
        assert read(secure(daemon.url), ca_file=stranger.ca) == read(data)
        assert earlier.read([(0, 0)]) == [PRIVATE]


@pytest.mark.racing
def test_a_cluster_and_its_mounts_use_tls_throughout(cluster, origin, shards, tmp_path, trusted):
    daemons = cluster(origin.source, flags=trusted.flags)
    one = secure(daemons.daemons[0].url)
    assert read(one, batch_size=32) == read(shards, batch_size=32)
    listed = daemons.ls(url=f"{one}/default")["daemons"]
    assert all(daemon["up"] for daemon in listed)
    assert sum(daemon["bytes_from"]["peer"] for daemon in listed) > 0
    assert sum(daemon["bytes_from"]["origin"] for daemon in listed) < 1.1 * BULK
    (point := tmp_path / "point").mkdir()
    with mounted(one, point):
        assert (point / "03.tfrecord").read_bytes() == (shards / "03.tfrecord").read_bytes()


def test_a_clusters_name_vouches_for_its_numeric_members(serve, shards, tmp_path, monkeypatch):
    named = certificates(tmp_path / "named", "DNS:localhost")
    ports = free_ports(2)
    peers = ",".join(f"127.0.0.1:{port}" for port in ports)
    monkeypatch.setenv("EMLIO_CA_FILE", str(named.ca))
    for port in ports:
        serve(shards, *named.flags, "--listen", f"127.0.0.1:{port}", "--peers", peers)
    listed = run_emlio("cache", "ls", f"emlios://localhost:{ports[0]}/default", "--json")
    assert [one["up"] for one in json.loads(listed.stdout)["datasets"][0]["daemons"]] == [True] * 2


@pytest.mark.parametrize("same", [True, False])
def test_a_peer_may_show_the_daemons_certificate_but_not_just_share_its_authority(
    serve, shards, tmp_path, stranger, monkeypatch, same
):
    own = certificates(tmp_path / "own", "DNS:elsewhere.example")
    other = own if same else certificates(tmp_path / "other", authority=own)
    own.cert.write_text(own.cert.read_text() + own.ca.read_text())
    ports = free_ports(2)
    flags = "--peers", ",".join(f"127.0.0.1:{port}" for port in ports), "--ca-file", stranger.ca
    first, _ = (
        serve(shards, *shown.flags, "--listen", f"127.0.0.1:{port}", *flags)
        for shown, port in zip((own, other), ports, strict=True)
    )
    monkeypatch.setenv("EMLIO_TLS_INSECURE", "1")
    assert read(secure(first.url), batch_size=32) == read(shards, batch_size=32)
    assert ("its certificate is not" in first.stderr) != same


class Rank:
    """What Proxy needs of a daemon."""

    def __init__(self, port):
        self.port = port


def read_with_peers(source, secrets, **settings):
    """Two ranks, of which the second reaches the first through a proxy."""
    ports = free_ports(2)
    with Proxy(Rank(ports[0])) as proxy:
        own = [f"127.0.0.1:{port}" for port in ports]
        lists = own, [proxy.address, own[1]]
        loaders = [
            loader_of(source, rank=rank, world_size=2, cache=cache)
            for rank in range(2)
            for cache in [emlio.Cache("8M", peers=lists[rank], secret=secrets[rank], **settings)]
        ]
        with loaders[0], loaders[1], ThreadPoolExecutor(2) as pool:
            batches = list(pool.map(lambda loader: epochs(loader, 3), loaders))
            from_peer = loaders[1].stats()["bytes_from"]["peer"]
    assert batches == [read(source, count=3, rank=rank, world_size=2) for rank in range(2)]
    return from_peer, b"".join(proxy.received.values())


def test_ranks_encrypt_when_their_source_does_or_when_told(serve, data, trusted):
    url, same = secure(serve(data, *trusted.flags).url), [READER] * 2
    for source, settings, hidden in [
        (url, {}, True),
        (url, {"tls": False}, False),
        (data, {}, False),
        (data, {"tls": True}, True),
    ]:
        from_peer, seen = read_with_peers(source, same, **settings)
        assert from_peer > 0
        assert (PRIVATE not in seen) == hidden


def test_a_rank_with_another_secret_gets_nothing(data, caplog):
    from_peer, seen = read_with_peers(data, [READER, "another"], tls=True)
    assert from_peer == 0 and "TLS failed" in caplog.text
    assert len(seen) > 0 and b"EMLI" not in seen


def test_tokens_are_still_needed(serve, data, tmp_path, trusted):
    tokens = write_file(tmp_path / "tokens", READER.encode())
    url = secure(serve(data, *trusted.flags, "--token-file", tokens).url)
    with pytest.raises(emlio.AuthError, match="needs a token"):
        emlio.open(url)
    assert read(url, token=READER) == read(data)
