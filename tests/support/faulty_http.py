"""A web server that misbehaves on request. It also answers as S3 does for single objects."""

import collections
import contextlib
import http.server
import re
import threading
import time
import urllib.parse
import zlib


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        server = self.server
        with server.lock:
            server.requests.append(self)
            server.paths.add(self.path)
            fault = server.faults.popleft() if server.faults else server.always
        fault = fault(self) if callable(fault) else fault
        self.close_connection = fault in ("reset", "stall", "half", "stall halfway", "no length")
        path = server.root / urllib.parse.unquote(self.path.partition("?")[0]).lstrip("/")
        if fault == "stall":
            server.closing.wait()
        elif isinstance(fault, tuple):
            self.reply(*fault, None)
        elif isinstance(fault, int) or not path.is_file():
            self.reply(fault if isinstance(fault, int) else 404, {}, b"<Error></Error>", None)
        elif fault != "reset":
            self.reply(*self.answer(*server.load(path), fault), fault)

    def answer(self, content, version, fault):
        headers = {} if fault == "no version" else {"ETag": f'"{version:x}"'}
        headers |= fault if isinstance(fault, dict) else {}
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if fault == "login page":
            return 200, {"Content-Type": "text/html"}, b"<html>Sign in</html>"
        if not wanted or fault == "ignore range":
            return 200, headers, content
        first, last = int(wanted[1]), min(int(wanted[2]), len(content) - 1)
        if first > last:
            return 416, {"Content-Range": f"bytes */{len(content)}"}, b""
        if fault == "short range":
            last = (first + last) // 2
        if fault == "other range":
            first = min(first + 1, last)
        headers["Content-Range"] = f"bytes {first}-{last}/{len(content)}"
        return 200 if fault == "range as 200" else 206, headers, content[first : last + 1]

    def reply(self, status, headers, body, fault):
        self.send_response(status)
        if fault != "no length":
            headers["Content-Length"] = len(body)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        cut = fault in ("half", "stall halfway", "no length")
        body = body[: (len(body) + 1) // 2] if cut else body
        with self.server.lock:
            self.server.bytes_sent += len(body)
        self.wfile.write(body)
        if fault == "stall halfway":
            self.server.closing.wait()


class FaultyServer(http.server.ThreadingHTTPServer):
    """Each request takes the next of `faults`, or else `always`. A fault is a name, a status, a
    dict of headers to change, a reply's (status, headers, body), or a function that gives one."""

    request_queue_size = 256

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root, self.url = root, f"http://127.0.0.1:{self.server_port}"
        self.faults, self.always = collections.deque(), None
        self.requests, self.paths, self.bytes_sent = [], set(), 0
        self.lock, self.closing = threading.Lock(), threading.Event()
        self._loaded = {}

    def load(self, path):
        """A file's content and version. They are kept once a change would show in its times."""
        now, status = time.time(), path.stat()
        key = status.st_ino, status.st_ctime_ns
        if key in self._loaded:
            return self._loaded[key]
        content = path.read_bytes()
        loaded = content, zlib.crc32(content)
        if now - status.st_ctime > 0.1:
            self._loaded[key] = loaded
        return loaded

    def handle_error(self, *_):
        pass  # clients hang up on replies that they have had enough of


@contextlib.contextmanager
def faulty_server(root):
    with FaultyServer(root) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
            thread.join()
