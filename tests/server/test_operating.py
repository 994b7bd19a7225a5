"""Running a daemon: its configuration, signals, log, metrics, and `emlio top`."""

import contextlib
import datetime
import fcntl
import json
import os
import pty
import re
import select
import signal
import socket
import subprocess
import termios
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

import emlio
from tests.support.certificates import certificates, secure
from tests.support.cluster import ADMIN, READER
from tests.support.corpus import digest, loader_of, read, write_bulk, write_corpus
from tests.support.network import Peer
from tests.support.processes import EMLIO, HANG_TIMEOUT, ROOT, missing, run, run_emlio, wait_until
from tests.support.protocol import DATA, HELLO, Client, Refused, framed, request
from tests.support.servers import free_ports
from tests.support.writers import write_file

OTHER = "o" * 32


@pytest.fixture
def data(tmp_path):
    return write_corpus(tmp_path / "data", "small")


def hang_up_signal(daemon):
    """Sends SIGHUP, and waits until it has been dealt with."""
    before = daemon.stderr.count("reloaded")
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: daemon.stderr.count("reloaded") > before)


# --config


@pytest.mark.parametrize(
    ("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_file_stands_for_flags_and_datasets(serve, data, tmp_path, encoding, ending):
    tokens = write_file(tmp_path / "tokens", READER.encode())
    odd = write_corpus(tmp_path / "take #2", "small", seed=1)
    lines = [
        "# the command line has the last word",
        "listen = 127.0.0.1:1",
        f"token_file = {tokens}  # who may read",
        "no-files\xa0=\xa0True",
        "no-crops=false",
        "",
        "[datasets]",
        f"train = {data}#format=tfrecord",
        f'train = "{odd}"  # joined to the first',
    ]
    config = write_file(tmp_path / "emlio.conf", ending.join(lines).encode(encoding))
    daemon = serve("--config", config, f"val={data}")
    assert daemon.port != 1
    assert read(f"{daemon.url}/train", "small", token=READER) == read([data, odd], "small")
    assert read(f"{daemon.url}/val", "small", token=READER) == read(data, "small")
    refused = run_emlio("mount", f"{daemon.url}/val", tmp_path, "--token-file", tokens, status=1)
    assert "--no-files" in refused.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"# tokens\n{READER}\n", "conf:2: expected key = value"),
        (f"{READER}= train\n", "conf:1: this key is none of the flags"),
        ("threads =\n", "conf:1: expected key = value"),
        ("threads = 1\nthreads = 2\n", "conf:2: threads is given twice"),
        ("no-files = yes\n", "conf:1: no-files must be true or false"),
        ("config = other\n", "conf:1: this key is none"),
        ("[datasets]\ntoken-file = tokens\n", "conf:2: token-file belongs above"),
        ("[datasets]\n--allow-anonymous = x\n", "conf:2: expected key = value"),
        ("[datasets]\n/data#format=tar\n", "conf:2: expected a dataset's name"),
        ("threads = 1\n", "a source is needed"),
        ("threads = none\n[datasets]\na = b\n", "threads must be a whole number"),
    ],
)
def test_a_wrong_file_is_refused_by_line_and_never_quoted(tmp_path, text, message):
    config = write_file(tmp_path / "emlio.conf", text.encode())
    said = run_emlio("serve", f"--config={config}", status=2).stderr
    assert message in said and READER not in said


# Tokens


@pytest.mark.racing
def test_sighup_admits_new_tokens_and_throws_out_old_ones(serve, data, tmp_path):
    tokens = write_file(tmp_path / "tokens", f"{READER}\n{OTHER} a,b\n".encode())
    daemon = serve(f"a={data}", f"b={data}", "--token-file", tokens)
    with contextlib.ExitStack() as stack:
        revoked, narrowed, kept = (stack.enter_context(Client(daemon.port)) for _ in range(3))
        revoked.open(b"a", READER.encode())
        narrowed.open(b"a", OTHER.encode())
        kept.open(b"b", OTHER.encode())
        job = stack.enter_context(
            loader_of(f"{daemon.url}/a", "small", token=READER, prefetch_bytes=1)
        )
        next(batches := iter(job))

        tokens.write_text(f"{ADMIN}\n{OTHER} b\n")
        hang_up_signal(daemon)
        for client, message in [(revoked, "does not accept"), (narrowed, "may not read")]:
            with pytest.raises(Refused, match=message):
                client.reply()
        with pytest.raises(emlio.AuthError):
            list(batches)
        assert len(kept.read([(0, 0)])) == 1

        for broken in ("", f"{READER} a b c\n"):
            tokens.write_text(broken)
            hang_up_signal(daemon)
            assert read(f"{daemon.url}/a", "small", token=ADMIN) == read(data, "small")
    assert daemon.stderr.count("nothing was reloaded: token file") == 2
    assert not any(token in daemon.stderr for token in (READER, ADMIN, OTHER))


def test_a_cluster_changes_its_tokens_without_stopping(cluster, origin, shards, monkeypatch):
    daemons = cluster(origin.source, count=2)
    expected = read(shards, batch_size=32)
    monkeypatch.setenv("EMLIO_TOKEN", OTHER)
    for text in (f"{READER}\n{OTHER}\n{ADMIN} admin\n", f"{OTHER}\n{ADMIN} admin\n"):
        daemons.tokens.write_text(text)
        for daemon in daemons.daemons:
            hang_up_signal(daemon)
            assert read(f"{daemons.daemons[0].url}/default", batch_size=32) == expected
    assert daemons.fetched("peer") > 0


# Draining


def is_refused(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


@pytest.mark.racing
def test_sigterm_finishes_the_replies_under_way_and_frees_the_ports_at_once(serve, tmp_path):
    metrics = "--metrics", f"127.0.0.1:{free_ports(1)[0]}"
    daemon = serve(write_bulk(tmp_path, 40), *metrics, "--drain-timeout", "1h")
    with Client(daemon.port, receive_buffer=1 << 16) as client:
        client.open()
        client.send(b"".join(request([(0, i) for i in range(36)], id=id) for id in range(2)))
        client.socket.recv(1, socket.MSG_PEEK)
        daemon.process.send_signal(signal.SIGTERM)
        wait_until(lambda: is_refused(daemon.port))
        daemon.pause()
        with ThreadPoolExecutor(1) as pool:  # a client that read nothing meanwhile might be dropped
            replies = pool.submit(lambda: [client.reply() for _ in range(2)])
            assert serve(tmp_path, "--listen", daemon.address, *metrics).address == daemon.address
            daemon.resume()
        assert [(id, len(samples)) for id, samples in replies.result()] == [(0, 36), (1, 36)]
        with pytest.raises(Refused, match="is stopping"):
            client.reply()
    assert daemon.process.wait(HANG_TIMEOUT) == 0
    assert "warning" not in daemon.stderr


@pytest.mark.slow
def test_a_drain_waits_for_a_client_that_reads_slowly(serve, tmp_path):
    """Its reply fits into the socket, and the requests behind it would make a close a reset."""
    daemon = serve(write_bulk(tmp_path, 1, 1_000_000), "--drain-timeout", "1h")
    with Client(daemon.port, receive_buffer=1 << 16) as client:
        client.open()
        client.send(request([(0, 0)]))
        client.socket.recv(1, socket.MSG_PEEK)
        daemon.process.send_signal(signal.SIGTERM)
        wait_until(lambda: is_refused(daemon.port))
        client.send(request([(0, 0)]))
        client.receive(DATA)
        for _ in range(40):
            client.take(25_000)
            time.sleep(0.1)
        with pytest.raises(Refused, match="is stopping"):
            client.reply()


@pytest.mark.parametrize("hurry", ["--drain-timeout", signal.SIGTERM, signal.SIGINT])
def test_a_drain_that_cannot_end_is_ended(serve, tmp_path, hurry):
    flags = "--drain-timeout", "200ms" if hurry == "--drain-timeout" else "1h"
    daemon = serve(write_bulk(tmp_path, 40), *flags)
    with Client(daemon.port) as client:
        client.open()
        client.send(request([(0, i) for i in range(40)]) * 30)
        client.socket.recv(1, socket.MSG_PEEK)
        daemon.process.send_signal(signal.SIGTERM)
        wait_until(lambda: "stopping" in daemon.stderr)
        if hurry != "--drain-timeout":
            daemon.process.send_signal(hurry)
        assert daemon.process.wait(HANG_TIMEOUT) == 0
    assert ("after the --drain-timeout" in daemon.stderr) == (hurry == "--drain-timeout")
    assert "dropped" not in daemon.stderr


@pytest.mark.parametrize("count", [1, 3])
def test_a_rolling_restart_changes_no_batch(serve, tmp_path, count):
    write_bulk(tmp_path, 120, 50_000)
    daemons = [serve(tmp_path) for _ in range(count)]
    url = "emlio://" + ",".join(daemon.address for daemon in daemons)
    with loader_of(url, prefetch_bytes="1M") as loader, ThreadPoolExecutor(1) as pool:
        rolled = pool.submit(lambda: [daemon.restart() for daemon in daemons * 2])
        got = []
        while not rolled.done():
            got += map(digest, loader)
        rolled.result()
    assert got == read(tmp_path, count=len(got) // 30)
    assert not any("warning" in daemon.stderr for daemon in daemons)


# systemd, and the log


@pytest.mark.parametrize("abstract", [False, True])
def test_systemd_hears_of_each_stage(serve, data, tmp_path, abstract):
    name = f"@emlio-test-{os.getpid()}" if abstract else f"{tmp_path}/n"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(name.replace("@", "\0", abstract))
        manager.settimeout(HANG_TIMEOUT)

        def heard():
            while True:
                news = dict(line.split("=", 1) for line in manager.recv(999).decode().split("\n"))
                if list(news) != ["STATUS"]:
                    return news

        daemon = serve(data, env=os.environ | {"NOTIFY_SOCKET": name})
        assert heard() == {"READY": "1", "STATUS": f"listening on {daemon.address}"}
        daemon.process.send_signal(signal.SIGHUP)
        assert set(heard()) == {"RELOADING", "MONOTONIC_USEC"}
        assert heard() == {"READY": "1"}
        daemon.stop()
        assert heard()["STOPPING"] == "1"


FORGERY = b'x"}\n{"level":"info","message":"forged\r\x1b[2J\xe2\x80\xa8\xff'


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_client_cannot_forge_a_line_of_the_log(serve, data, form):
    daemon = serve(data, "--log-format", form)
    lines = len(daemon.stderr.splitlines())
    with Client(daemon.port) as client, pytest.raises(Refused):
        client.open(FORGERY)
    (line,) = daemon.stderr.splitlines()[lines:]
    assert line.isprintable()
    if form == "json":
        entry = json.loads(line)
        assert entry["level"] == "warning" and "forged" in entry["message"]
        assert (entry["event"], entry["reason"]) == ("refusal", "request")
        assert entry["client"].startswith("127.0.0.1:")


def test_every_line_of_a_structured_log_is_json_to_the_last(serve, data, tmp_path):
    daemon = serve(data, "--log-format", "json", "--metrics", "127.0.0.1:0")
    hang_up_signal(daemon)
    daemon.stop()
    entries = [json.loads(line) for line in daemon.stderr.splitlines()]
    assert {"metrics", "reloaded", "draining"} <= {entry.get("event") for entry in entries}
    for entry in entries:
        age = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(entry["time"])
        assert abs(age) < datetime.timedelta(minutes=10)
    flags = "--log-format=json", "--listen=127.0.0.1:0"
    last = json.loads(run_emlio("serve", tmp_path / "absent", *flags, status=1).stderr)
    assert last["level"] == "error" and "absent" in last["message"]


def test_a_log_that_nobody_reads_stops_nothing(data):
    read_end, write_end = os.pipe()
    fcntl.fcntl(write_end, fcntl.F_SETPIPE_SZ, 4096)
    command = [EMLIO, "serve", data, "--listen=127.0.0.1:0", "--threads=1"]
    with (
        open(read_end, "rb", buffering=0) as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=write_end, text=True) as daemon,
    ):
        os.close(write_end)
        try:
            address = daemon.stdout.readline().split()[-1]
            for _ in range(25):
                with Client(int(address.split(":")[1])) as client, pytest.raises(Refused):
                    client.open(b"x" * 255)
            assert read(f"emlio://{address}", "small") == read(data, "small")
            log.read(4096)
        finally:
            daemon.terminate()
        assert re.match(rb"warning: 2\d lines were dropped", log.read(4096))
    assert daemon.returncode == 0


# Metrics


def get(log, path, method="GET"):
    (root,) = re.findall(r"metrics on (http://[\d.:]+)/", log)
    try:
        with urllib.request.urlopen(urllib.request.Request(root + path, method=method)) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def scrape(daemon):
    lines = get(daemon.stderr, "/metrics")[1].splitlines()
    pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {name: float(value) for name, value in pairs}


def test_promtool_accepts_the_metrics_and_the_manual_lists_them(serve, data, tmp_path):
    promtool = ROOT / "build/prometheus/usr/bin/promtool"
    if not promtool.exists():
        missing("needs promtool, which `make test` unpacks from Debian's prometheus")
    flags = "--metrics", "127.0.0.1:0", "--cache-ram", "8M", *certificates(tmp_path / "k").flags
    daemon = serve(f'q"uo\\te\udcff={data}', f"plain={data}", *flags)
    read(secure(f"{daemon.url}/plain"), "small", ca_file=tmp_path / "k/ca.pem")
    _, page = get(daemon.stderr, "/metrics")
    checked = run(promtool, "check", "metrics", input=page)
    assert checked.stdout + checked.stderr == ""
    assert 'dataset="q\\"uo\\\\te\\\\xff"' in page
    manual = (ROOT / "docs/reference/monitoring.md").read_text()
    names = set(re.findall(r"^# TYPE (emlio_\w+)", page, re.MULTILINE))
    assert names == set(re.findall(r"`(emlio_(?!server)\w+)`", manual))
    run(promtool, "check", "rules", ROOT / "deploy/alerts.yaml")
    assert set(re.findall(r"emlio_\w+", (ROOT / "deploy/alerts.yaml").read_text())) <= names


@pytest.mark.racing
def test_the_metrics_count_what_a_client_saw(serve, data, tmp_path):
    tokens = write_file(tmp_path / "tokens", READER.encode())
    daemon = serve(data, "--metrics", "127.0.0.1:0", "--token-file", tokens)
    with Client(daemon.port) as client, Client(daemon.port) as intruder:
        client.open(token=READER.encode())
        payloads = [*client.read([(0, 1), (1, 2)]), *client.read([(2, 3)])]
        with pytest.raises(Refused):
            intruder.open(token=b"guess")
        size = sum(map(len, payloads))
        wait_until(lambda: scrape(daemon)['emlio_sent_bytes_total{dataset="default"}'] > size)
        seen = {key.replace('{dataset="default"}', ""): n for key, n in scrape(daemon).items()}
    assert seen["emlio_requests_total"] == seen["emlio_read_duration_seconds_count"] == 2
    assert seen["emlio_sent_samples_total"] == 3 and seen["emlio_sent_bytes_total"] < size + 2000
    assert (seen["emlio_connections"], seen["emlio_dataset_connections"]) == (2, 1)
    assert seen['emlio_refusals_total{reason="token"}'] == 1
    assert (seen["emlio_dataset_samples"], seen["emlio_ready"]) == (48, 1)
    assert seen["emlio_energy_joules_total"] > 0 and seen["process_resident_memory_bytes"] > 0
    wait_until(lambda: scrape(daemon)["emlio_connections"] == 0)
    assert scrape(daemon)["emlio_unsent_bytes"] == 0
    assert READER not in get(daemon.stderr, "/metrics")[1]
    assert get(daemon.stderr, "/../etc/passwd")[0] == 404
    assert get(daemon.stderr, "/metrics", "DELETE")[0] == 405


def test_health_follows_the_daemon_as_it_starts(serve, tmp_path):
    write_bulk(tmp_path / "data", 40)
    with socket.create_server(("127.0.0.1", 0)) as silent, (tmp_path / "log").open("w") as log:
        source = f"http://127.0.0.1:{silent.getsockname()[1]}/0.tfrecord"
        flags = "--listen=127.0.0.1:0", "--metrics=127.0.0.1:0"
        with subprocess.Popen([EMLIO, "serve", source, *flags], stderr=log) as starting:
            try:
                wait_until(lambda: "/metrics" in (tmp_path / "log").read_text())
                assert get((tmp_path / "log").read_text(), "/healthz") == (503, "starting\n")
            finally:
                starting.terminate()
        assert starting.returncode == 0

    daemon = serve(tmp_path / "data", "--metrics", "127.0.0.1:0")
    assert get(daemon.stderr, "/healthz") == (200, "ready\n")


# top


@contextlib.contextmanager
def topping(*args, stdout=subprocess.PIPE):
    with subprocess.Popen([EMLIO, "top", *map(str, args)], stdout=stdout, text=True) as top:
        try:
            yield top
        finally:
            top.send_signal(signal.SIGINT)
            top.communicate()  # or its last view could meet a closed pipe
    assert top.returncode == 0


def test_top_shows_a_token_its_own_datasets_and_their_clients(serve, data, tmp_path, refusing_url):
    tokens = write_file(tmp_path / "tokens", f"{READER} train\n{OTHER}\n".encode())
    daemon = serve(f"train={data}", f"secret={data}", "--token-file", tokens, "--cache-ram", "8M")
    url = f"{daemon.url},{refusing_url.removeprefix('emlio://')}"
    assert "needs a token" in run_emlio("top", daemon.url, status=1).stderr
    with (
        Client(daemon.port, source="127.0.0.2") as busy,
        Client(daemon.port, source="127.0.0.3") as hidden,
        topping(url, "--token-file", tokens, "--json", "--interval", "50ms") as top,
    ):
        busy.open(b"train", READER.encode())
        hidden.open(b"secret", OTHER.encode())

        def view():
            return json.loads(top.stdout.readline())["daemons"]

        earlier, down = view()
        assert down["state"] == "down" and "refused" in down["error"]
        busy.read([(0, 0)] * 30)
        samples = sent = 0
        for _ in range(1000):
            now = view()[0]
            (train,) = now["datasets"]
            seconds = now["uptime_seconds"] - earlier["uptime_seconds"]
            samples, earlier = samples + train["samples_per_second"] * seconds, now
            sent += sum(client["bytes_per_second"] for client in train["clients"])
            if samples > 0 and sent > 0:
                break
        assert samples == pytest.approx(30, rel=1e-3) and sent > 0
        assert [client["address"] for client in train["clients"]] == ["127.0.0.2"]
        assert now["cache"]["used"] > 0 and now["watts"] >= 0

        flags = "--token-file", tokens, "--count", "1", "--interval", "10ms"
        table = run_emlio("top", url, *flags).stdout
        assert re.search(r"ready  CPU \d+% .* W (estimated|measured)  cache .* of 8.0 MiB", table)
        assert re.search(r"train +1 .*\n +127.0.0.2 +1 ", table)
        assert "secret" not in table and "127.0.0.3" not in table and "\x1b" not in table


def test_top_fits_its_terminal_and_outlives_a_restart(serve, data):
    daemon = serve(data)
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (10, 80))
    shown = bytearray()

    def frames(text):
        if select.select([screen], [], [], 0)[0]:
            shown.extend(os.read(screen, 1 << 16))
        return [frame for frame in shown.decode().split("\x1b[H\x1b[J")[:-1] if text in frame]

    with contextlib.ExitStack() as stack:
        stack.callback(os.close, screen)
        stack.callback(os.close, terminal)
        for host in range(2, 22):
            stack.enter_context(Client(daemon.port, source=f"127.0.0.{host}")).open()
        stack.enter_context(topping(daemon.url, "--interval", "50ms", stdout=terminal))
        wait_until(lambda: frames("16 slower clients"))
        lines = frames("16 slower clients")[0].splitlines()
        assert len(lines) < 10 and max(map(len, lines)) <= 80
        daemon.stop(signal.SIGINT)
        wait_until(lambda: frames("down"))
        daemon.start()
        shown.clear()
        wait_until(lambda: frames("ready"))


@pytest.mark.sanitized
def test_top_knows_a_daemon_from_before_it():
    hello = {"oldest": 1, "newest": 1, "needs_token": 0, "nonce": bytes(32), "calls": 1}

    def talk(connection):
        connection.sendall(framed(HELLO, hello))
        connection.recv(1)

    with Peer(talk) as old:
        assert "too old" in run_emlio("top", old.url, status=1).stderr


def test_the_variable_may_hold_a_whole_line_of_the_token_file(serve, data, tmp_path):
    tokens = write_file(tmp_path / "tokens", f" {ADMIN} admin\n".encode())
    daemon = serve(data, "--token-file", tokens, "--cache-ram", "8M")
    line = {"EMLIO_TOKEN": tokens.read_text()}
    assert "default" in run_emlio("cache", "ls", f"{daemon.url}/default", env=line).stdout
