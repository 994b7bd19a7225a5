"""A real InfluxDB 1.x on loopback, which reports nothing about its use."""

import base64
import http.client
import json
import os
import signal
import socket
import subprocess
import tempfile
import urllib.parse
from pathlib import Path

from tests.support.processes import HANG_TIMEOUT, ROOT, missing, wait_until

INFLUXD = ROOT / "build/influxdb/usr/bin/influxd"

CONFIGURATION = """
reporting-disabled = true
bind-address = "127.0.0.1:0"
[meta]
dir = "{folder}/meta"
[data]
dir = "{folder}/data"
wal-dir = "{folder}/wal"
query-log-enabled = false
[monitor]
store-enabled = false
[subscriber]
enabled = false
[continuous_queries]
enabled = false
[http]
bind-address = "127.0.0.1:{port}"
log-enabled = false
"""


class Influx:
    """`with Influx() as influx:` gives a running server. It keeps its port and data over a stop.

    Keywords are settings of its [http] section, with _ for -. With auth_enabled=True, query() logs
    in as ADMIN.
    """

    ADMIN = ("admin", "admin-password")

    def __init__(self, **http_settings):
        self._settings = http_settings
        self._process = None

    def __enter__(self):
        if not INFLUXD.exists():
            missing("needs InfluxDB, which `make test` unpacks into build/influxdb")
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._temporary = tempfile.TemporaryDirectory(prefix="influx-")
        self._folder = Path(self._temporary.name)
        text = CONFIGURATION.format(folder=self._folder, port=self.port)
        for key, value in self._settings.items():
            text += f"{key.replace('_', '-')} = {json.dumps(value)}\n"
        (self._folder / "influxdb.conf").write_text(text)
        try:
            self.start()
            if self._settings.get("auth_enabled"):
                user, password = self.ADMIN
                self.query("", f"CREATE USER {user} WITH PASSWORD '{password}' WITH ALL PRIVILEGES")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)
        self._temporary.cleanup()

    def start(self):
        """Returns once it answers."""
        # Its INFLUXDB_ variables would override the configuration.
        plain = {key: value for key, value in os.environ.items() if not key.startswith("INFLUXDB_")}
        with (self._folder / "log").open("ab") as log:
            command = [INFLUXD, "run", "-config", self._folder / "influxdb.conf"]
            self._process = subprocess.Popen(command, stdout=log, stderr=log, env=plain)
        wait_until(self._answers)

    def stop(self, signum=signal.SIGTERM):
        if self._process is not None:
            self._process.send_signal(signum)
            self.resume()
            self._process.wait(HANG_TIMEOUT)
            self._process = None

    def pause(self):
        """Freezes it: connections are accepted, and nothing is answered."""
        self._process.send_signal(signal.SIGSTOP)
        os.waitpid(self._process.pid, os.WUNTRACED)

    def resume(self):
        self._process.send_signal(signal.SIGCONT)

    def sink(self, db):
        return f"{self.url}/write?db={urllib.parse.quote(db, safe='')}"

    def query(self, db, q):
        """One statement's rows, each a dict of its columns and tags. Times are nanoseconds."""
        status, body = self._request("POST", "/query", db=db, q=q, epoch="ns")
        assert status == 200, body
        (result,) = json.loads(body)["results"]
        assert "error" not in result, result
        return [
            dict(zip(series["columns"], values, strict=True)) | series.get("tags", {})
            for series in result.get("series", [])
            for values in series.get("values", [])
        ]

    def write(self, db, lines):
        """Stores line protocol as it is, in a database that is created if need be."""
        self.query("", f'CREATE DATABASE "{db}"')
        status, body = self._request("POST", "/write", lines, db=db)
        assert status == 204, body

    def _answers(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        try:
            return self._request("GET", "/ping")[0] == 204
        except OSError:
            return False

    def _request(self, method, path, body=b"", **parameters):
        login = base64.b64encode(":".join(self.ADMIN).encode()).decode()
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=HANG_TIMEOUT)
        try:
            connection.request(
                method,
                f"{path}?{urllib.parse.urlencode(parameters)}",
                body.encode() if isinstance(body, str) else body,
                {"Authorization": f"Basic {login}"},
            )
            reply = connection.getresponse()
            return reply.status, reply.read()
        finally:
            connection.close()
