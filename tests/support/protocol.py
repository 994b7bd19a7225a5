"""A client that follows docs/internals/protocol.md and shares no code with EMLIO."""

import hmac
import io
import socket
import struct

from tests.support.writers import crc32c, varint

HELLO, OPEN, PROGRESS, OPENED, ERROR, READ, DATA, CALL, ANSWER = range(1, 10)
LIST, FETCH, FETCH_OWN, FETCH_HELD, STATUS, HOLDINGS, ORDER = range(1, 8)
WHOLE, VERIFY = 1, 2


def pack(value):
    """msgpack, always in its widest form, which EMLIO itself never writes."""
    if isinstance(value, int):
        return b"\xcf" + value.to_bytes(8)
    tag = {str: b"\xdb", bytes: b"\xc6", list: b"\xdd", dict: b"\xdf"}[type(value)]
    head = tag + len(value).to_bytes(4)
    if isinstance(value, str | bytes):
        return head + (value.encode("ascii") if isinstance(value, str) else value)
    parts = value if isinstance(value, list) else [x for pair in value.items() for x in pair]
    return head + b"".join(map(pack, parts))


def unpack(stream):
    tag = stream.read(1)[0]
    widths = {0xC4: 1, 0xC5: 2, 0xC6: 4, 0xCC: 1, 0xCD: 2, 0xCE: 4, 0xCF: 8, 0xDC: 2, 0xDD: 4}
    number = int.from_bytes(stream.read(widths[tag])) if tag in widths else tag & 0x0F
    if tag < 0x80:
        return tag
    if tag < 0x90:
        return {unpack(stream): unpack(stream) for _ in range(number)}
    if tag < 0xA0 or tag in (0xDC, 0xDD):
        return [unpack(stream) for _ in range(number)]
    if tag < 0xC0:
        return stream.read(tag & 0x1F).decode()
    return stream.read(number) if tag <= 0xC6 else number


def read_varint(stream):
    byte = stream.read(1)[0]
    return byte if byte < 0x80 else byte & 0x7F | read_varint(stream) << 7


def framed(kind, body):
    body = pack(body) if isinstance(body, dict) else body
    head = b"EMLI" + struct.pack("<III", kind, len(body), crc32c(body))
    return head + struct.pack("<I", crc32c(head)) + body


def request(items, fields=(), flags=WHOLE, id=0):
    rows = b"".join(struct.pack("<II", *item) for item in items)
    names = b"".join(bytes([len(name)]) + name for name in fields)
    return framed(READ, struct.pack("<III", id, len(items), flags) + rows + names)


class Refused(Exception):
    """An ERROR frame: its status and its message."""


class Client:
    def __init__(self, port, tls=None, source="127.0.0.1", receive_buffer=None):
        self.socket = socket.create_connection(("127.0.0.1", port), 60, (source, 0))
        if receive_buffer:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="127.0.0.1")
        self._stream = self.socket.makefile("rb")
        self.send = self.socket.sendall
        self.progress = []
        try:
            self.hello = self.receive(HELLO)
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stream.close()
        self.socket.close()

    def take(self, size):
        if len(data := self._stream.read(size)) < size:
            raise EOFError
        return data

    def receive(self, expected):
        while True:
            head = self.take(20)
            kind, size = struct.unpack_from("<II", head, 4)
            body = self.take(size)
            assert framed(kind, body) == head + body
            message = body if kind in (DATA, ANSWER) else unpack(io.BytesIO(body))
            if kind == ERROR:
                raise Refused(message["status"], message["message"].decode())
            if kind != PROGRESS:
                assert kind == expected
                return message
            self.progress.append(message)

    def open(self, dataset=b"default", token=None, **more):
        message = {"protocol": 1, "dataset": dataset} | more
        if token:
            signed = b"emlio open\0" + self.hello["nonce"] + dataset
            message["proof"] = hmac.digest(token, signed, "sha256")
        self.send(framed(OPEN, message))
        return self.receive(OPENED)

    def reply(self):
        """The id of the next reply, and (offset, crc, damaged, payload) for each of its rows."""
        body = self.receive(DATA)
        id, count, _ = struct.unpack_from("<III", body)
        rows = struct.iter_unpack("<QIII", body[12 : 12 + 20 * count])
        samples = [(at, crc, flags, self.take(size)) for at, size, crc, flags in rows]
        assert count == len(samples)
        return id, samples

    def read(self, items, fields=(), flags=WHOLE):
        payloads = []
        while len(payloads) < len(items):
            self.send(request(items[len(payloads) :], fields, flags))
            for _, crc, damaged, payload in self.reply()[1]:
                assert crc32c(payload) == crc and not damaged
                payloads.append(payload)
        return payloads


def call(client, op, argument=b""):
    client.send(framed(CALL, varint(op) + argument))
    body = client.receive(ANSWER)
    return body[0], body[1:]


def listing(client):
    """The kind, size, time and stamp of each entry, by name."""
    status, result = call(client, LIST)
    stream, name, entries = io.BytesIO(result), b"", {}
    while stream.tell() < len(result):
        name = name[: read_varint(stream)] + stream.read(read_varint(stream))
        kind, size, modified = (read_varint(stream) for _ in range(3))
        entries[name] = kind, size, modified, struct.unpack("<QQ", stream.read(16))[1]
    assert status == 0
    return entries
