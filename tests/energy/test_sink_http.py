"""The 2.x write API, and failures that no real server shows on demand, against a stand-in."""

import contextlib
import http.server
import json
import threading
import time

import pytest

from emlio.energy import Monitor
from tests.support.certificates import certificates
from tests.support.processes import wait_until

PARTIAL = "failure writing points to database: partial write: field type conflict dropped=2"


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        server = self.server
        lines = self.rfile.read(int(self.headers["Content-Length"])).decode().splitlines()
        server.requests.append((self.path, self.headers["Authorization"]))
        status, body, headers = server.decide(lines) or (204, "", {})
        if status == 204:
            server.stored += lines
        if status is None:
            self.close_connection = True
            return
        body = body if isinstance(body, str) else json.dumps(body)
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class StandIn(http.server.ThreadingHTTPServer):
    """decide(lines) gives status, body and headers, or None to store the lines."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}?org=o&bucket=b"
        self.requests, self.stored = [], []
        self.decide = lambda lines: None


@pytest.fixture
def server():
    with StandIn() as stand_in:
        thread = threading.Thread(target=stand_in.serve_forever, args=[0.01])
        thread.start()
        yield stand_in
        stand_in.shutdown()
        thread.join()


def log(url, labels=("a",) * 8, **options):
    """Returns the sink's state, with the number of lines that it was given as "lines"."""
    with Monitor(url, **options) as monitor:
        for label in labels:
            with monitor.window(label):
                pass
    summary = monitor.summary()
    return summary["sink"] | {"lines": 1 + summary["ticks"] + len(labels)}


def in_turn(*replies):
    replies = iter(replies)
    return lambda lines: next(replies, None)


def test_a_token_and_a_prefix(server, monkeypatch):
    monkeypatch.setenv("INFLUX_TOKEN", "from+env==")
    origin = server.url.partition("?")[0]
    for rest, token in [("", "from+env=="), ("&token=typed", "typed")]:
        server.requests.clear()
        sink = log(f"{origin}/a/b/api/v2/write?bucket=b/c&org=o+p&precision=s{rest}")
        path = "/a/b/api/v2/write?org=o%20p&bucket=b%2Fc"
        assert set(server.requests) == {(path, f"Token {token}")}
        assert (sink["name"], sink["written"]) == (origin + path, sink["lines"])


def test_https_needs_a_trusted_certificate(server, tmp_path, monkeypatch):
    issued = certificates(tmp_path)
    context = issued.server_context
    server.get_request = lambda: (context.wrap_socket(server.socket.accept()[0], True), None)
    url = server.url.replace("http", "https")
    first = log(url)
    assert "certificate" in first["problem"] and not server.requests
    monkeypatch.setenv("CURL_CA_BUNDLE", str(issued.ca))
    assert log(url)["lines"] + first["lines"] == len(server.stored)


@pytest.mark.parametrize("status", [500, 503, 429, None])
def test_a_passing_failure_is_tried_again(server, status):
    server.decide = in_turn((status, "", {}))
    sink = log(server.url)
    assert sink["written"] == sink["lines"] == len(server.stored)
    assert sink["problem"] is None


def test_retry_after_is_honoured_even_at_the_end(server):
    server.decide = in_turn((429, {"message": "slow down"}, {"Retry-After": "600"}))
    with Monitor(server.url) as monitor:
        wait_until(lambda: monitor.summary()["sink"]["problem"])
    assert len(server.requests) == 1
    assert monitor.summary()["sink"]["problem"] == "status 429: slow down"
    assert monitor.summary()["sink"]["dropped"] == 0


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        ((401, {"message": "hunter2 is no token"}, {}), "401: *** is no token"),
        ((403, {"message": "insufficient permissions"}, {}), "insufficient permissions"),
        ((404, {"message": 'bucket "b" not found'}, {}), 'bucket "b" not found'),
        ((400, "Client sent an HTTP request to an HTTPS server.\n", {}), "HTTPS server"),
        ((302, "", {"Location": "/login"}), "redirect"),
        ((200, "<html>Log in</html>", {}), "not how InfluxDB answers"),
    ],
)
def test_a_refusal_keeps_the_lines_and_says_why(server, reply, problem):
    server.decide = lambda lines: reply
    first = log(f"{server.url}&token=hunter2")
    assert problem in first["problem"]
    assert (first["waiting"], first["dropped"]) == (first["lines"], 0)
    server.decide = in_turn()
    assert log(server.url)["lines"] + first["lines"] == len(server.stored)


@pytest.mark.parametrize(
    ("status", "message", "lost"),
    [
        (400, "unable to parse 'x': missing fields", None),
        (422, PARTIAL, 2),
        (422, f"{PARTIAL} for database: 0a1b for retention policy: autogen", 2),
        (
            400,
            "partial write: unable to parse 'x l=\" dropped=7\"': bad dropped=1 for database: b",
            2,
        ),
        (422, "no", None),
    ],
)
def test_rejected_lines_are_counted_and_never_sent_again(server, status, message, lost):
    judged = []
    server.decide = lambda lines: judged.append(lines) or (status, {"message": message}, {})
    sink = log(server.url, interval=60)
    assert sum(map(len, judged)) == sink["lines"] == sink["written"] + sink["dropped"]
    assert sink["dropped"] == sum(min(lost or len(lines), len(lines)) for lines in judged)
    assert message in sink["problem"]


def test_a_body_that_is_too_large_is_split_down_to_single_lines(server):
    server.decide = lambda lines: (413, "<html>", {}) if len("".join(lines)) > 2000 else None
    sink = log(server.url, ["a"] * 50 + ["\\" * 1000] + ["b"] * 50)
    assert (sink["dropped"], sink["waiting"]) == (1, 0)
    assert sink["written"] == len(set(server.stored)) == len(server.stored) == sink["lines"] - 1


def test_a_spool_is_worked_off_by_a_server_that_takes_a_little_at_a_time(server):
    server.decide = lambda lines: (401, "", {})
    first = log(server.url, ["a"] * 30)
    quota = in_turn(None, None, None, (429, "", {}), None, (429, "", {}))
    server.decide = lambda lines: (413, "", {}) if len(lines) > 10 else quota(lines)
    second = log(server.url, [])
    assert second["written"] == len(server.stored) == first["lines"] + second["lines"]


@pytest.mark.parametrize("spool_bytes", ["1M", 0])
def test_a_slow_server_gets_every_line(server, spool_bytes):
    server.decide = lambda lines: time.sleep(1.3)
    with Monitor(server.url, spool_bytes=spool_bytes) as monitor:
        wait_until(lambda: monitor.summary()["sink"]["written"])
        server.decide = in_turn()
    summary = monitor.summary()
    assert summary["sink"]["written"] == len(set(server.stored)) == summary["ticks"] + 1


def test_without_a_spool_lines_wait_in_memory_and_their_loss_is_counted(server, monkeypatch):
    monkeypatch.setenv("EMLIO_INDEX_DIR", "/dev/null")
    server.decide = in_turn((503, "", {}))
    sink = log(server.url)
    assert (sink["written"], sink["problem"]) == (sink["lines"], None)
    server.decide = lambda lines: (401, "", {})
    sink = log(server.url)
    assert (sink["waiting"], sink["dropped"]) == (0, sink["lines"])
    assert "status 401" in sink["problem"] and "cannot spool to /dev/null" in sink["problem"]
