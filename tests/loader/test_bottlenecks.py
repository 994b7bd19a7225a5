"""`emlio read` and `stats()` name the stage that was made slow, and their advice helps.

In each case that stage takes many times what the others do together, and mostly by sleeping.
"""

import contextlib
import itertools
import json
import os
import queue
import re
import threading
import time

import pytest

import emlio
from emlio._prefetch import PrefetchingLoader
from tests.support import link
from tests.support.children import started
from tests.support.corpus import write_bulk
from tests.support.faulty_http import faulty_server
from tests.support.network import Proxy, hang_up
from tests.support.processes import EMLIO, again, mounted, run, run_emlio
from tests.support.writers import example, frame, picture, write_file

STEPPING = ("--step", "100ms", "--batches", 12, "--epochs", 12)

pytestmark = pytest.mark.unsanitized


class SlowLink(Proxy):
    """Bytes from the daemon take turns at `rate` bytes a second, and then travel for `delay`."""

    def __init__(self, daemon, delay=0, rate=1e12):
        super().__init__(daemon, down=lambda _: "slow")
        self._delay, self._rate, self._wire = delay, rate, threading.Lock()

    def _pump(self, source, sink, fault, record):
        if not fault:
            return super()._pump(source, sink, fault, record)
        travelling = queue.SimpleQueue()
        deliverer = threading.Thread(target=self._deliver, args=[travelling, sink])
        deliverer.start()
        with contextlib.suppress(OSError):
            while not self.closing.is_set() and (chunk := source.recv(1 << 14)):
                with self._wire:
                    self.closing.wait(len(chunk) / self._rate)
                travelling.put((time.monotonic() + self._delay, chunk))
        travelling.put(None)
        return deliverer.join()

    def _deliver(self, travelling, sink):
        with contextlib.suppress(OSError):
            for due, chunk in iter(travelling.get, None):
                self.closing.wait(due - time.monotonic())
                sink.sendall(chunk)
        hang_up(sink)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    return write_bulk(tmp_path_factory.mktemp("records"), 32, size=20_000)


@pytest.fixture
def bucket(records):
    """A web server with one slow disk."""
    disk = threading.Lock()

    def seek(_):
        with disk:
            time.sleep(0.04)

    with faulty_server(records) as server:
        server.always, server.source = seek, f"{server.url}/0.tfrecord"
        yield server


def read(source, *flags):
    result = json.loads(run_emlio("read", source, "--batch-size", 2, *flags, "--json").stdout)
    assert result["time_shares"][result["bottleneck"]] == max(result["time_shares"].values())
    return result["bottleneck"], result["cause"], " ".join(result["advice"])


def bottleneck_in_python(source, field=None, step=0, **options):
    with emlio.Loader(source, 2, field or emlio.Record(), **options) as loader:
        for _ in itertools.islice(loader, 8):
            time.sleep(step)
        return loader.stats()["bottleneck"]


def assert_trainer_bound(source, *flags):
    """Time off the CPU can pass for waiting, so a busy machine gets a few tries."""
    assert any(read(source, *STEPPING, *flags)[0] == "trainer" for _ in range(4))


def test_slow_storage_behind_a_daemon_is_not_taken_for_the_network(serve, bucket):
    daemon = serve(bucket.source)
    bottleneck, cause, advice = read(daemon.url, "--batches", 8)
    assert (bottleneck, cause) == ("storage", "daemon_storage") and "daemon a cache" in advice
    assert bottleneck_in_python(daemon.url) == "storage"

    cached = serve(bucket.source, "--cache-ram", "64M")
    assert_trainer_bound(cached.url)


def test_a_slow_bucket_is_asked_less_often_in_blocks(bucket):
    run_emlio("index", bucket.source)
    one_epoch = ("--batch-size", 4, "--prefetch-bytes", 0)
    bucket.requests.clear()
    bottleneck, cause, advice = read(bucket.source, "--batches", 8)
    assert (bottleneck, cause) == ("storage", "bucket") and "--shuffle block" in advice

    def requests(*flags):
        bucket.always = None
        before = len(bucket.requests)
        run_emlio("read", bucket.source, *one_epoch, *flags)
        return len(bucket.requests) - before

    assert requests("--shuffle", "block") < requests()


def test_a_full_link_is_not_taken_for_storage(serve, records):
    with SlowLink(serve(records), rate=1e6) as slow:
        bottleneck, cause, advice = read(slow.url)
        assert (bottleneck, cause) == ("network", "link") and "--cache-ram" in advice
        assert bottleneck_in_python(slow.url) == "network"


def test_a_long_link_is_held_back_by_prefetch_bytes(serve, records):
    with SlowLink(serve(records), delay=0.2) as slow:
        bottleneck, cause, advice = read(slow.url, "--prefetch-bytes", 0, "--batches", 4)
        assert (bottleneck, cause) == ("network", "prefetch")
        assert "Leave out --prefetch-bytes" in advice
        assert_trainer_bound(slow.url, "--batches", 20)


def test_decoding_lacks_threads_and_then_cores(tmp_path):
    record = frame(example({"image": picture(0, 1200, 1200, quality=20, progressive=True)}))
    source = write_file(tmp_path / "a.tfrecord", record * 32)
    assert bottleneck_in_python(source, emlio.Image(size=1024), threads=1) == "decode"
    bottleneck, cause, advice = read(source, "--decode", 1024, "--threads", 1)
    assert bottleneck == "decode"
    if cause == "threads":  # as it is wherever there is a second CPU
        threads = re.search(r"use --threads (\d+)", advice)[1]
        assert 1 < int(threads) <= len(os.sched_getaffinity(0))
        _, cause, _ = read(source, "--decode", 1024, "--threads", threads, "--batch-size", 16)
    assert cause in ("cores", "shared_cores")


def test_an_adapters_own_work_counts_as_decoding(records):
    class Transforming(PrefetchingLoader):
        def _start(self, columns):
            return columns

        def _finish(self, work):
            time.sleep(0.1)
            return work

    with Transforming(records, 4, emlio.Index()) as loader:
        list(loader)
        stats = loader.stats()
    shares = stats["time_shares"]
    assert stats["bottleneck"] == max(shares, key=shares.get) == "decode"


def test_a_slow_trainer_needs_no_change(route, records):
    source = route(records)

    def check():
        text = run_emlio("read", source, "--batch-size", 2, *STEPPING).stdout
        assert re.search(r"^samples +24 ", text, re.MULTILINE)
        assert re.search(r"busy +trainer (9\d|100)%.*\n.*\nbottleneck +trainer\n.*nothing to", text)
        assert bottleneck_in_python(source, step=0.1) == "trainer"

    again(check)


def test_small_tcp_buffers_hold_back_a_real_link(tmp_path, monkeypatch):
    if not link.privileged():
        pytest.skip("needs the privilege to make network namespaces and TUN devices")
    monkeypatch.setenv("PATH", str(EMLIO.parent), prepend=os.pathsep)
    with link.connect(link.Link(100, receive_limit=64 << 10)) as network:
        serve = [EMLIO, "serve", write_bulk(tmp_path, 70), "--allow-anonymous"]
        with started([*network.storage, *serve, "--listen", f"{network.address}:0"]) as daemon:
            url = "emlio://" + daemon.read_line().split()[-1]
            flags = ("--batch-size", 4, "--epochs", 3, "--json")
            result = json.loads(run(*network.trainer, EMLIO, "read", url, *flags).stdout)
    assert (result["bottleneck"], result["cause"]) == ("network", "tcp_buffers")


def test_a_slow_file_system(bucket, tmp_path_factory):
    point = tmp_path_factory.mktemp("point")
    with mounted(bucket.source, point, "--buffer", 0):
        run_emlio("index", point / "0.tfrecord")
        with open(point / "0.tfrecord") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        bucket.requests.clear()
        bottleneck, cause, advice = read(point / "0.tfrecord")
        assert bucket.requests
    assert (bottleneck, cause) == ("storage", "disk") and "emlio serve" in advice
