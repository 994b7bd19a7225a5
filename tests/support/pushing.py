"""Running `emlio push` against receivers on loopback."""

import subprocess
from types import SimpleNamespace

import numpy as np

import emlio
from tests.support.processes import EMLIO, HANG_TIMEOUT

ANY_PORT = "tcp://127.0.0.1:0"


class Sender(subprocess.Popen):
    def finish(self, status=0):
        """Waits for its end, checks its exit status, and gives what it logged."""
        self.output, log = self.communicate(timeout=HANG_TIMEOUT)
        assert self.returncode == status, log
        return log


class Pushing:
    """Makes receivers and senders, and ends them with the test."""

    def __init__(self, stack):
        self._stack = stack

    def receiver(self, fields, endpoint=ANY_PORT, **options):
        return self._stack.enter_context(emlio.Receiver(endpoint, fields, **options))

    def sender(self, source, to, *flags, batch_size=4):
        """`to` is a receiver or an endpoint, or a list of those."""
        endpoints = [getattr(one, "endpoint", one) for one in (to if type(to) is list else [to])]
        sources = source if type(source) is list else [source]
        words = [*sources, "--to", ",".join(endpoints), "--batch-size", batch_size, *flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        sender = Sender([EMLIO, "push", *map(str, words)], text=True, errors="replace", **pipes)
        self._stack.enter_context(sender)
        self._stack.callback(sender.kill)
        return sender


def address_of(receiver):
    """As network.Proxy takes a daemon."""
    return SimpleNamespace(port=int(receiver.endpoint.rpartition(":")[2]))


def assert_same(batches, expected):
    for batch, wanted in zip(batches, expected, strict=True):
        np.testing.assert_equal(batch, wanted)
