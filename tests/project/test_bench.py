"""The benchmarks' own machinery: a wrong ruler would make every figure wrong."""

import itertools
import os
import signal
import socket
import statistics
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest

from bench import data, pagecache, report, runner
from bench.__main__ import select
from bench.benchmarks import BENCHMARKS
from bench.meter import Run, Stopwatch, Window, measure
from bench.model import IMAGE_RATE, Case, Check, Settings
from bench.process import calling, in_fresh_process
from bench.stats import Spread, Target, paired_ratio
from tests.support import link
from tests.support.children import ROOT, RunError, started
from tests.support.processes import EMLIO


def test_a_ratio_is_the_median_of_pairs_not_a_ratio_of_medians():
    assert paired_ratio([2, 30, 8], [1, 10, 16]) == Spread(median=2, low=0.5, high=3, count=3)


def test_a_target_includes_its_limit():
    assert [Target(least=2).met(value) for value in (1.99, 2)] == [False, True]
    assert [Target(most=1).met(value) for value in (1, 1.01)] == [True, False]
    assert Target().met(5) is None


def race(pairs, **rates):
    """Runs contenders with fixed rates against "a at least twice b". A rate of None fails."""
    order = []

    def contender(name):
        def run():
            order.append(name)
            if rates[name] is None:
                raise RunError("it broke")
            return Run(1, rates[name], 0, {})

        return run

    check = Check(IMAGE_RATE, "a", "b", Target(least=2))
    case = Case("race", "", {name: contender(name) for name in rates}, [IMAGE_RATE], [check])
    return runner.run_case(case, pairs), "".join(order)


def test_contenders_take_turns_at_going_first():
    outcome, order = race(3, a=30, b=10)
    assert order == "abbaab"
    assert report.case_text(outcome).endswith("met")


def test_only_a_tight_margin_earns_ten_pairs():
    _, order = race(None, a=30, b=10, c=1)
    assert [order.count(name) for name in "abc"] == [3, 3, 3]
    outcome, order = race(None, a=19, b=10, c=1)
    assert [order.count(name) for name in "abc"] == [10, 10, 3]
    assert report.case_text(outcome).endswith("MISSED")
    assert report.case_json(outcome)["checks"][0]["met"] is False


def test_a_failed_contender_is_reported_and_gets_no_verdict():
    outcome, order = race(2, a=30, b=None)
    assert order == "aba"
    assert outcome.verdicts() == []
    assert "b FAILED: it broke" in report.case_text(outcome)


def test_cases_are_chosen_by_name_and_prepare_nothing_until_they_run(tmp_path):
    cases = [case for benchmark in BENCHMARKS for case in benchmark(Settings(tmp_path))]
    assert all(check.contenders <= set(case.contenders) for case in cases for check in case.checks)
    chosen = select(cases, ["wan", "cold/4KB"], "emlio")
    assert [case.name for case in chosen] == ["wan/cubic", "wan/bbr", "cold/4KB"]
    assert all(list(case.contenders) == ["emlio"] for case in chosen)
    with pytest.raises(ValueError, match="cold/5KB"):
        select(cases, ["cold/5KB"], None)
    assert not any(tmp_path.iterdir())


def test_a_window_leaves_out_the_warm_up_and_ends_on_a_whole_stride():
    batches = itertools.chain([1000], itertools.repeat(1))
    run = measure(batches, 10, Window(60, 60, warmup_bytes=1, most_bytes=45), stride=4)
    assert (run.samples, run.bytes) == (8, 80)


def test_a_window_outlasts_the_prefetch_budget():
    window = Window(0, 1, budgets=5, rtt_ms=100)
    assert not window.is_over(size=200e6, batches=200, seconds=2)
    assert window.is_over(size=480e6, batches=480, seconds=4.8)


def spin_in_a_child():
    code = "import time; print(flush=True); input()\nwhile time.process_time() < 0.3: pass"
    command = [sys.executable, "-c", f"{code}\nprint(flush=True); input()"]
    with started(command) as child:
        child.read_line()
        watch = Stopwatch({"trainer": os.getpid()})
        child.write(b"\n")
        child.read_line()
        return watch.cpu()["trainer"]


@pytest.fixture
def importable(monkeypatch):
    """Lets a fresh process find this module's functions."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))


def test_cpu_time_includes_worker_processes(importable):
    assert 0.15 < in_fresh_process(spin_in_a_child) < 0.6


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_unwinds_a_run_unless_the_caller_ignores_it(number):
    def status(inherited):
        program = (
            "import signal, bench.process\n"
            f"signal.signal({number:d}, signal.{inherited})\n"
            "bench.process.unwind_on_signals()\n"
            f"signal.raise_signal({number:d})"
        )
        return subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=False).returncode

    assert (status("SIG_DFL"), status("SIG_IGN")) == (128 + number, 0)


def test_a_failure_in_a_fresh_process_shows_its_cause():
    with pytest.raises(RunError, match="invalid literal"):
        in_fresh_process(int, "x")


def masked_crc32c(content):
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@pytest.mark.parametrize("size", [100, 4096])
def test_made_records_have_the_size_and_crcs_asked_for(tmp_path, size):
    content = b"".join(file.read_bytes() for file in data.records(tmp_path, size, 50).files())
    records = list(struct.iter_unpack(f"<8sI{size}sI", content))
    assert len(set(records)) == 50
    for length, length_crc, payload, payload_crc in records:
        assert int.from_bytes(length, "little") == size
        assert (length_crc, payload_crc) == (masked_crc32c(length), masked_crc32c(payload))


@pytest.mark.parametrize("size", [100, 110_000, 2 << 20])
def test_tensorflow_reads_made_records(tmp_path, tensorflow, size):
    files = [str(file) for file in data.records(tmp_path, size, 5).files()]
    labels = set()
    for record in tensorflow.data.TFRecordDataset(files):
        features = tensorflow.train.Example.FromString(record.numpy()).features.feature
        assert len(features["image"].bytes_list.value[0]) > size - 64
        labels.update(features["label"].int64_list.value)
    assert len(labels) > 1


@pytest.mark.parametrize(
    ("names", "classes"),
    [(["a.JPEG", "b.png", "c.jpg"], 2), (["cat/a.jpg", "dog/a.jpg", "emu/a.jpg"], 3)],
)
def test_any_image_folder_becomes_a_class_tree(tmp_path, monkeypatch, names, classes):
    monkeypatch.setattr(data, "FEWEST_IMAGES", 5)
    folder = tmp_path / "photos"
    for name in [*names, "README.md"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"1234")
    dataset = data.images(tmp_path / "work", folder)
    assert (dataset.samples, dataset.sample_bytes, len(dataset.files())) == (6, 4, 6)
    assert len(list(dataset.path.iterdir())) == classes
    assert data.images(tmp_path / "work", folder) == dataset
    (folder / names[0]).write_bytes(b"12")
    assert data.images(tmp_path / "work", folder).path != dataset.path


def test_eviction_empties_the_page_cache_or_says_that_it_cannot(tmp_path):
    dataset = data.records(tmp_path, 4096, 64)
    pagecache.warm(dataset)
    assert pagecache.resident(dataset.files()) == 1
    if subprocess.check_output(["stat", "-f", "-c", "%T", tmp_path]).strip() == b"tmpfs":
        with pytest.raises(RunError, match="stays in the page cache"):
            pagecache.evict(dataset)
    else:
        pagecache.evict(dataset)
        assert pagecache.resident(dataset.files()) == 0


def answer(address):
    """Answers each number that it is sent with that many bytes."""
    with socket.create_server((address, 0)) as server:
        yield server.getsockname()[1]
        connection, _ = server.accept()
        while request := connection.recv(4):
            connection.sendall(bytes(int.from_bytes(request)))


def ask(address, port, sizes):
    """The seconds that each answer takes, and how TCP was set up."""
    seconds = []
    with socket.create_connection((address, port), 30) as client, client.makefile("rb") as reader:
        for size in sizes:
            start = time.perf_counter()
            client.sendall(size.to_bytes(4))
            assert reader.read(size) == bytes(size)
            seconds.append(time.perf_counter() - start)
        congestion = client.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16)
    limit = Path("/proc/sys/net/ipv4/tcp_rmem").read_text().split()[2]
    return seconds, congestion.rstrip(b"\0").decode(), int(limit)


@pytest.fixture
def exchange(importable, monkeypatch):
    """exchange(link, sizes) is `ask` from one end of a link to the other."""
    if not link.privileged():
        pytest.skip("needs the privilege to make network namespaces and TUN devices")
    monkeypatch.setenv("PATH", str(EMLIO.parent), prepend=os.pathsep)

    def run(settings, sizes):
        with (
            link.connect(settings) as network,
            calling(answer, network.address, prefix=network.storage) as server,
        ):
            port = int(server.read_line())
            result = in_fresh_process(ask, network.address, port, sizes, prefix=network.trainer)
        assert not Path(f"/proc/{network.pids['link']}").exists()
        return result

    return run


@pytest.mark.parametrize(("rtt_ms", "congestion"), [(1, "reno"), (30, "cubic")])
def test_the_link_delays_every_packet(exchange, rtt_ms, congestion):
    seconds, *tcp = exchange(link.Link(rtt_ms, congestion, receive_limit=5 << 20), [1] * 11)
    assert min(seconds) * 1e3 >= rtt_ms
    assert statistics.median(seconds) * 1e3 < rtt_ms + 10
    assert tcp == [congestion, 5 << 20]


def test_the_link_caps_its_rate_when_asked(exchange):
    (seconds,), *_ = exchange(link.Link(2, megabytes_per_second=20), [5_000_000])
    assert 0.25 < seconds < 2
