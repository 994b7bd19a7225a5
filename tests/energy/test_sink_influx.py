"""Energy logs in a real InfluxDB 1.x."""

import contextlib
import itertools
import json
import os
import re
import subprocess
import time

import pytest

import emlio
from emlio.energy import Monitor
from tests.support.influx import Influx
from tests.support.network import Fault, Proxy
from tests.support.processes import (
    EMLIO,
    HANG_TIMEOUT,
    descriptor_count,
    run_emlio,
    thread_count,
    wait_until,
)

OUTAGE = float(os.environ.get("EMLIO_TEST_OUTAGE", 2))


@pytest.fixture(scope="module")
def influx():
    with Influx() as server:
        yield server


@pytest.fixture
def record():
    """record(sink, node, *flags) starts `emlio energy record`."""
    with contextlib.ExitStack() as running:

        def start(sink, node, *flags):
            command = [EMLIO, "energy", "record", "--json", "--to", sink, "--node", node, *flags]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            process = running.enter_context(subprocess.Popen(command, **pipes))
            running.callback(process.kill)
            assert process.stderr.readline().startswith("recording")
            return process

        yield start


def summary_of(recorder):
    recorder.terminate()
    output, errors = recorder.communicate(timeout=HANG_TIMEOUT)
    assert recorder.returncode == 0, errors
    return json.loads(output)


def spooled(folder):
    """The whole lines in a spool, which its sinks may be changing."""
    while True:
        with contextlib.suppress(FileNotFoundError):
            texts = [path.read_text() for path in folder.rglob("*.lp")]
            return [line for text in texts for line in text.split("\n")[:-1]]


def ticks_of(influx, db, node):
    if {"name": db} not in influx.query("", "SHOW DATABASES"):
        return []
    return influx.query(db, f"SELECT * FROM emlio_energy WHERE \"node\" = '{node}'")


def check_series(influx, db, summary):
    """Returns the joules that the database holds for the summary's node."""
    ticks = ticks_of(influx, db, summary["node"])
    assert len(ticks) == summary["ticks"]
    for before, tick in itertools.pairwise(ticks):
        assert tick["uptime"] - before["uptime"] == pytest.approx(tick["seconds"] * 1e9, abs=1)
    assert sum(tick["seconds"] for tick in ticks) == pytest.approx(summary["seconds"], rel=1e-9)
    query = f"SELECT sum(cpu_j) FROM emlio_energy WHERE \"node\" = '{summary['node']}'"
    joules = influx.query(db, query)[0]["sum"]
    assert joules == pytest.approx(summary["cpu"]["joules"], rel=1e-9)
    assert summary["sink"]["dropped"] == 0
    return joules


def test_two_nodes_sum_to_their_own_totals_though_one_has_an_outage(influx, record, tmp_path):
    with Proxy(influx) as link:
        recorders = [
            record(influx.sink("nodes"), "steady", "--spool-dir", tmp_path),
            record(f"http://{link.address}/nodes", "cut-off", "--spool-dir", tmp_path),
        ]
        wait_until(lambda: ticks_of(influx, "nodes", "cut-off"))
        link.up = lambda _: Fault("cut", 0)
        link.cut_all()
        time.sleep(OUTAGE)
        wait_until(lambda: spooled(tmp_path))
        most, back = len(spooled(tmp_path)), time.monotonic()
        link.up = lambda _: None
        wait_until(lambda: not spooled(tmp_path))
        print(f"\n{most} lines spooled in {OUTAGE:g} s, sent {time.monotonic() - back:.1f} s later")
        summaries = list(map(summary_of, recorders))
    for summary in summaries:
        stored, own = check_series(influx, "nodes", summary), summary["cpu"]["joules"]
        print(f"{summary['node']}: {summary['ticks']} ticks, {own} J logged, {stored} J stored")
        assert summary["sink"]["waiting"] == 0


def test_a_restart_of_the_database_loses_nothing(influx, record, index_dir):
    recorder = record(influx.sink("restart"), "a")
    wait_until(lambda: ticks_of(influx, "restart", "a"))
    influx.stop()
    try:
        wait_until(lambda: spooled(index_dir))
    finally:
        influx.start()
    check_series(influx, "restart", summary_of(recorder))


def test_a_spool_outlives_a_hanging_database_and_kill_9(influx, record, tmp_path):
    flags = ("--spool-dir", tmp_path)
    influx.pause()
    try:
        victims = [record(influx.sink("killed"), f"victim{i}", *flags) for i in range(2)]
        wait_until(lambda: len(spooled(tmp_path)) > 50)
        for victim in victims:
            victim.kill()
            victim.wait()
        left = spooled(tmp_path)
    finally:
        influx.resume()

    run_emlio("energy", "record", "--to", influx.sink("other"), "--duration", "0.01", *flags)
    assert spooled(tmp_path) == left
    heirs = [record(f"{influx.url}/killed", f"heir{i}", *flags) for i in range(3)]
    wait_until(lambda: not spooled(tmp_path))
    for heir in heirs:
        check_series(influx, "killed", summary_of(heir))
    for node in ("victim0", "victim1"):
        ticks = [line for line in left if line.startswith(f"emlio_energy,node={node},")]
        stored = {tick["time"] for tick in ticks_of(influx, "killed", node)}
        assert stored >= {int(line.split()[-1]) for line in ticks} != set()


def test_a_database_that_hangs_does_not_hold_up_the_end(influx, record, index_dir):
    influx.pause()
    try:
        summary = summary_of(record(influx.sink("hung"), "a"))
    finally:
        influx.resume()
    assert summary["sink"]["waiting"] == len(spooled(index_dir)) == summary["ticks"] + 1
    assert "does not answer" in summary["sink"]["problem"]
    Monitor(influx.sink("hung"), node="b").close()
    check_series(influx, "hung", summary)


def test_names_stay_text(influx):
    pieces = ["a", " ", ",", "=", '"', "\\", "\n", "\udcff", "é"]
    nodes = ["".join(name) for size in (1, 2) for name in itertools.product(pieces, repeat=size)]
    nodes += ["a\\\\", "\\\\ \\", 'x f="', "#", "a\r\nemlio_energy,node=forged cpu_j=1"]
    labels = ["".join(name) for name in itertools.product(pieces, repeat=3)] + [""]
    db = 'a "db",\'&='
    for node in nodes:
        with Monitor(influx.sink(db), node=node) as monitor:
            for label in labels if node == "a" else [node]:
                with monitor.window(label):
                    pass
        assert monitor.summary()["sink"]["problem"] is None

    def printable(text):
        return re.sub("[\r\n\udcff]", lambda found: f"\\x{ord(found[0]) & 255:02x}", text)

    def as_tag(text):
        return re.sub(r"\\(?=[ ,=]|$)", r"\\x5c", printable(text))

    stored = influx.query(db, 'SELECT "label", "node" FROM emlio_event')
    assert [(row["node"], row["label"]) for row in stored] == [
        (as_tag(node), printable(label))
        for node in nodes
        for label in (labels if node == "a" else [node])
    ]


@pytest.mark.parametrize("rest", ["?db=forms", "/forms", "/write?db=forms&precision=s"])
def test_short_urls_and_a_precision_keep_the_times(influx, rest):
    threads, descriptors, began = thread_count(), descriptor_count(), time.time_ns()
    with Monitor(influx.url + rest, node=rest) as monitor:
        pass
    summary = monitor.summary()
    assert summary["sink"]["name"] == influx.sink("forms")
    check_series(influx, "forms", summary)
    assert began < ticks_of(influx, "forms", rest)[-1]["time"] < time.time_ns()
    del monitor
    wait_until(lambda: thread_count() <= threads and descriptor_count() <= descriptors)


def test_rejected_lines_are_counted_and_the_others_stored(influx, index_dir):
    influx.write("conflict", 'emlio_event seconds="a text"')
    with Monitor(influx.sink("conflict"), node="a") as monitor:
        for _ in range(3):
            with monitor.window("w"):
                pass
    summary = monitor.summary()
    assert (summary["sink"]["dropped"], summary["sink"]["written"]) == (3, summary["ticks"] + 1)
    assert "field type conflict" in summary["sink"]["problem"]
    assert len(ticks_of(influx, "conflict", "a")) == summary["ticks"]
    assert not spooled(index_dir)


def test_logins_and_a_small_body_limit(index_dir):
    def log(login, rest="/private"):
        url = server.url.replace("//", f"//{login}") + rest
        result = run_emlio(
            *("energy", "record", "--json", "--to", url),
            *("--node", f"n{len(summaries)}", "--interval", "0.002", "--duration", "0.1"),
        )
        names = [str(path) for path in index_dir.rglob("*")]
        assert "s3cr" not in "".join([result.stdout, result.stderr, *spooled(index_dir), *names])
        summaries.append(json.loads(result.stdout))
        return summaries[-1]["sink"]["problem"]

    summaries = []
    with Influx(auth_enabled=True, max_body_size=4000) as server:
        server.query("", "CREATE USER me WITH PASSWORD 's3cr@t/&'")
        assert re.match(r"status 401: .*INFLUX_TOKEN", log(""))
        assert "status 401: authorization failed" in log("me:s3cr-wrong@")
        assert "could not be created: status 403" in log("me:s3cr%40t%2F&@")
        server.query("", "CREATE DATABASE private")
        assert "status 403" in log("me:s3cr%40t%2F&@")
        server.query("", "GRANT WRITE ON private TO me")
        assert log("", "/write?db=private&u=me&p=s3cr@t/%26") is None
        for summary in summaries:
            check_series(server, "private", summary)


def test_the_second_api_on_an_old_server_says_what_to_use(influx):
    with Monitor(f"{influx.url}?org=o&bucket=b") as monitor:
        pass
    assert re.match(r"status 404.*/write\?db=", monitor.summary()["sink"]["problem"])
    assert monitor.summary()["sink"]["dropped"] == 0


def test_a_wrong_url_or_spool_is_an_error_at_once(influx, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for url in ("udp://127.0.0.1:1/x", "127.0.0.1:1?db=x", influx.url):
        with pytest.raises(ValueError, match="InfluxDB URL"):
            Monitor(url)
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    with pytest.raises(emlio.SourceError, match="cannot spool to file"):
        Monitor(influx.sink("x"), spool_dir="file")
