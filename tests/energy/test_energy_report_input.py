"""Where a report's lines come from: files as people leave them, pipes and databases."""

import collections
import gzip
import http.server
import os
import random
import re
import threading
import urllib.parse

import pytest

from tests.support.energy_logs import (
    NOON,
    SECOND,
    Logger,
    at,
    job,
    joules,
    report_of,
    report_on,
    run_report,
    text_of,
)
from tests.support.influx import Influx
from tests.support.processes import run_emlio

LOG = text_of(*job())
FILE = 600 * SECOND
FOREIGN = (
    'cpu,host=a,cpu=cpu0 seconds="a \\" b",uptime=1.5,ok=T,n=18446744073709551615u 1772366400\n'
    "emlio_bytes_total,node=alder counter=3\n"
)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text + "\ufeff" + text,
        lambda text: text.rstrip("\n"),
        lambda text: "# a comment\n\n" + text.replace("\n", "  \n \t\n  "),
        lambda text: text.replace("\n", "\n" + FOREIGN),
        lambda text: text.replace(",monitor=", ",rack=7,monitor=").replace(" sec", " new=1i,sec"),
        lambda text: text + Logger().event(1, "cache", "a_later_kind", "x").lines[1] + "\n",
        lambda text: "".join(reversed(text.splitlines(keepends=True))),
        lambda text: text * 80,
    ],
    ids=[
        "crlf",
        "cr",
        "bom",
        "unended",
        "blanks",
        "foreign",
        "new keys",
        "new kind",
        "reversed",
        "long",
    ],
)
def test_a_file_may_be_written_in_many_ways(change):
    assert report_of(change(LOG)) == report_of(LOG)


def test_files_and_pipes_are_joined_and_a_repeat_counts_once(tmp_path):
    lines = LOG.splitlines(keepends=True)
    (tmp_path / "a").write_text("".join(lines[:90]))
    os.mkfifo(tmp_path / "b")
    writer = threading.Thread(target=(tmp_path / "b").write_text, args=("".join(lines[50:]),))
    writer.start()
    assert report_on(tmp_path / "a", tmp_path / "b", tmp_path / "a") == report_of(LOG)
    writer.join()


def test_a_line_that_a_crash_cut_anywhere_is_warned_of():
    *sound, last = Logger().run(0, 3).lines
    before, restart = "\n".join(sound) + "\n", text_of(Logger(id="m2").run(5, 6))
    cuts = [last[:kept] for kept in range(1, len(last))]
    for cut in cuts[::-20]:
        report = report_of(before + cut)
        assert (joules(report), report["damaged_lines"]) == (220, 1)
        assert "line 4 is cut short" in report["warnings"][0]
    for joint in ("", "\n", " (unfinished)\n"):
        report = report_of(before + "".join(cut + joint + restart for cut in cuts))
        assert (joules(report), report["uncovered_seconds"]) == (330, 3)
        assert report["damaged_lines"] == len(cuts)


@pytest.mark.parametrize(
    ("sound", "damaged", "why"),
    [
        ("cpu_j=100.0", "cpu_j=100,0", "line 3 is damaged"),
        ("cpu_j=100.0", "cpu_j=-100.0", "its cpu_j is missing or wrong"),
        ("cpu_j=100.0", "cpu_j=1e999", "its cpu_j is missing or wrong"),
        ("cpu_j=100.0", 'cpu_j="100"', "its cpu_j is missing or wrong"),
        ("cpu_j=100.0", "cpu_j=NaN", "not a number"),
        ("cpu_j=100.0", "cpu_j=0x10", "not a number"),
        ("cpu_j=100.0", "cpu_k=100.0", "1 s of its ticks have no figure for cpu"),
        ("cpu=measured", "cpu=meesured", "its cpu is missing or wrong"),
        ("cpu=measured", "cpu=unavailable", "its cpu is missing or wrong"),
        ("seconds=1.0", "seconds=-1.0", "its seconds is missing or wrong"),
        ("uptime=", "uptime=99999999999", "not a number"),
        ("node=", "mode=", "its node is missing or wrong"),
        ("emlio_energy", "emlio_enemy", "is not a measurement"),
        ("emlio_energy", "weather", "1 s of the ticks of monitor m1 are missing"),
        ("seconds", "sec\0nds", "a zero byte"),
        ("seconds", "x" * 3_000_000, "too long"),
        ("2000000000", "2", "not in nanoseconds"),
    ],
    ids=lambda text: text[:20].replace("\0", ""),
)
def test_a_damaged_line_is_never_silently_a_smaller_total(sound, damaged, why):
    logger = Logger().run(0, 4)
    logger.lines[2] = damaged.join(logger.lines[2].rsplit(sound, 1))
    result = run_report(text_of(logger))
    assert why in result.stderr
    assert why in " ".join(report_of([logger])["warnings"])


def test_copies_of_a_line_that_disagree_are_warned_of():
    text = text_of(Logger().run(0, 4))
    report = report_of(text + text.replace("cpu_j=100.0", "cpu_j=10.0", 1))
    assert "copies of a line disagree" in report["warnings"][0]


def test_much_damage_is_counted_and_not_listed():
    report = report_of(LOG + "rubbish\n" * 1000)
    assert (report["damaged_lines"], len(report["warnings"])) == (1000, 4)


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (LOG.replace("version=1i", "version=2i").encode(), "is of version 2"),
        (gzip.compress(LOG.encode()), "pipe it through zcat"),
        (LOG.encode("utf-16"), "is in UTF-16"),
        (random.Random(0).randbytes(5000), "is not an energy log"),
        (b"time,joules\n1,2\n", "is not an energy log"),
        (b"", "holds no energy log"),
        (FOREIGN.encode(), "holds no energy log"),
        (None, "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_log_is_refused_by_name(tmp_path, content, why):
    if content is not None:
        (tmp_path / "run.lp").write_bytes(content)
    result = run_emlio("energy", "report", tmp_path / "run.lp", status=1)
    assert why in result.stderr and "run.lp" in result.stderr and result.stdout == ""


def test_a_folder_is_refused(tmp_path):
    assert "Is a directory" in run_emlio("energy", "report", tmp_path, status=1).stderr


@pytest.fixture(scope="module")
def influx():
    with Influx() as server:
        yield server


@pytest.mark.parametrize(
    "limits", [(), ("--start", at(5.25), "--end", at(6.5)), ("--start", at(1000.5))]
)
def test_a_database_gives_the_report_that_the_file_does(influx, tmp_path, limits):
    """It takes two pages, and the first ends among points that share a time."""
    others = [Logger(f"elm{i}").run(0, 1500).step(-30).run(1500, 1520) for i in range(7)]
    text = text_of(*job('a "b", c=d\\e é', 'x\\"y', "a b"), *others)
    (tmp_path / "log").write_text(text)
    influx.write("same", text + "cpu,node=alder seconds=1\n")
    expected = report_of(text, *limits)
    assert report_on(influx.sink("same"), *limits) == expected
    assert report_on(influx.sink("same"), tmp_path / "log", *limits) == expected


def test_a_databases_faults_are_told(influx):
    def refusal(database, *args):
        return run_emlio("energy", "report", influx.sink(database), *args, status=1).stderr

    assert "database not found" in refusal("absent")
    influx.write("newer", LOG.replace("version=1i", "version=2i"))
    assert "is of version 2" in refusal("newer", "--start", at(5))
    influx.write("damaged", LOG.replace("cpu_j=100.0", "cpu_j=-1.0", 1))
    assert "no energy was logged" in refusal("damaged", "--start", at(100))
    assert "its cpu_j is missing or wrong" in report_on(influx.sink("damaged"))["warnings"][0]


def test_a_server_that_limits_its_answers_loses_nothing():
    with Influx(max_row_limit=7) as server:
        server.write("energy", LOG)
        assert report_on(server.sink("energy")) == report_of(LOG)
        server.write("crowd", text_of(*(Logger(f"n{i}").run(0, 1) for i in range(9))))
        result = run_emlio("energy", "report", server.sink("crowd"), status=1)
        assert "max-row-limit" in result.stderr


class FileLimit(http.server.BaseHTTPRequestHandler):
    """Passes queries on, but as InfluxDB 3 Core refuses one whose time touches over 432 files, each
    of ten minutes of a measurement."""

    def do_GET(self):
        server = self.server
        query = urllib.parse.parse_qs(urllib.parse.urlsplit(self.path).query)["q"][0]
        start, end = map(int, re.search(r"time >= (\d+) AND time < (\d+)", query).groups())
        files = server.files[re.search(r"FROM (\w+)", query)[1]]
        server.starts.append(start)
        status, body = server.refusal
        if sum(start // FILE <= file <= end // FILE for file in files) <= 432:
            status, body = server.influx._request("GET", "/query", db="days", q=query, epoch="ns")
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    "refusal",
    [
        (500, b"External error: Query would exceed file limit of 432 parquet files. Please"),
        (
            200,
            b'{"results":[{"error":"would scan 432 Parquet files, exceeding the file limit"}]}',
        ),
    ],
    ids=["status", "result"],
)
def test_a_server_that_reads_only_a_few_days_at_once_gives_the_same_reports(influx, refusal):
    day = 86400
    long = Logger(interval=600).run(0, 10 * day).window("all", 1, 10 * day - 1)
    for number in range(1400):
        long.window("short", 600 * number + 10, 600 * number + 20)
    long.epoch(0, day, 9 * day)
    stepped = Logger("birch", interval=60).step(20 * day).run(0, 120)
    late = Logger("cedar", booted=30 * day - 50).run(30 * day, 30 * day + 9)
    late.lines[0] = late.lines[0].replace(str(NOON), str(NOON + 30 * day * SECOND))
    text = text_of(long, stepped, late)
    influx.write("days", text)

    with http.server.HTTPServer(("127.0.0.1", 0), FileLimit) as server:
        server.influx, server.refusal, server.starts = influx, refusal, []
        server.files = collections.defaultdict(set)
        for line in text.splitlines():
            server.files[line.partition(",")[0]].add(int(line.rpartition(" ")[2]) // FILE)
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            for times in (), (5 * day, 5 * day + 1800), (20 * day, 21 * day), (30 * day, 31 * day):
                limits = ("--start", at(times[0]), "--end", at(times[1])) if times else ()
                server.starts.clear()
                url = f"http://127.0.0.1:{server.server_port}/days"
                assert report_on(url, *limits) == report_of(text, *limits)
            assert min(server.starts) > NOON + 29 * day * SECOND
        finally:
            server.shutdown()
            thread.join()
