"""The benchmarks' own machinery: a wrong ruler would make every figure wrong."""

import dataclasses
import itertools
import json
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

from bench import builds, data, pagecache, report, results, runner, tables
from bench.__main__ import select
from bench.baselines import ffcv, native, task
from bench.benchmarks import BENCHMARKS
from bench.meter import Run, Stopwatch, Window, measure
from bench.model import IMAGE_RATE, Case, Check, Settings
from bench.process import calling, in_fresh_process
from bench.stats import Spread, Target, paired_ratio
from tests.support import link
from tests.support.children import ROOT, RunError, output_of, started
from tests.support.processes import EMLIO, run
from tests.support.writers import write_pictures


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


def test_a_missed_target_fails_only_a_strict_case():
    missed, met = race(1, a=19, b=10)[0], race(1, a=20, b=10)[0]
    strict = dataclasses.replace(missed.case, strict=True)
    assert not missed.failed
    assert [dataclasses.replace(each, case=strict).failed for each in (missed, met)] == [
        True,
        False,
    ]


def test_two_builds_take_turns_with_their_own_command_and_package(tmp_path):
    for name, rate in ("new", 30), ("old", 20):
        (tmp_path / name / "build/release").mkdir(parents=True)
        (tmp_path / name / "build/release/emlio").write_text(f"#!/bin/sh\necho {rate}\n")
        (tmp_path / name / "build/release/emlio").chmod(0o755)
        (tmp_path / name / "python").mkdir()
        (tmp_path / name / "python/emlio.py").write_text(f"SECONDS = {rate} // 10 - 1\n")

    def ours():
        seconds = in_fresh_process(eval, "__import__('emlio').SECONDS")
        return Run(seconds, int(output_of(["emlio"])), 0, {})

    case = Case("race", "", {"emlio": ours, "dali-files": None}, [IMAGE_RATE], [])
    order = []
    with builds.using(tmp_path / "new"):
        paired = builds.against(case, tmp_path / "old")
        outcome = runner.run_case(paired, 2, lambda name, run: order.append(name))
    assert order == ["emlio", "emlio@base", "emlio@base", "emlio"]
    row = report.builds_table([outcome]).splitlines()[1]
    assert " ".join(row.split()).endswith(
        "15.0 (15.0-15.0) 20.0 (20.0-20.0) 0.750 0.750 (0.750-0.750) 2"
    )


def test_the_entry_point_runs_a_case_against_a_build_and_resumes(tmp_path):
    command = sys.executable, "-m", "bench", "--within", "indexing", "folders", "--pairs", 1
    command += "--scale", 0.002, "--work", tmp_path, "--json", tmp_path / "runs.json", "--resume"
    assert "of medians" in run(*command, "--against", ROOT, cwd=ROOT).stdout
    (record,) = json.loads((tmp_path / "runs.json").read_text())
    assert list(record["contenders"]) == ["emlio", "emlio@base"]
    run(*command, cwd=ROOT)
    assert json.loads((tmp_path / "runs.json").read_text()) == [record]
    assert "full scale" in run(*command, "--save", cwd=ROOT, status=2).stderr


def test_a_saved_result_replaces_only_what_it_repeats(tmp_path):
    def save(cpu, **rates):
        outcome, _ = race(2, **rates)
        results.save(report.case_json(outcome) | {"machine": {"cpu": cpu}}, tmp_path)

    save("slow", a=10, b=10)
    save("fast", a=30, b=10, c=1)
    save("fast", a=40, b=10)
    save("fast", a=50, b=10)
    stored = results.Results(tmp_path)
    assert len(stored.records) == 3
    assert [stored.figure("race", name, "images/s").median for name in "ac"] == [50, 1]
    ratios = stored.checks("race", "images/s", "a", "b")
    assert [f"{ratio:.0f} {ratio.target()}" for ratio in ratios] == ["5 2", "**1** **2, missed**"]


def test_stored_results_are_of_cases_that_can_be_run_again(tmp_path, monkeypatch):
    monkeypatch.setattr(ffcv, "INSTALLED", True)
    cases = {case.name: case for benchmark in BENCHMARKS for case in benchmark(Settings(tmp_path))}
    for record in results.Results().records:
        case = cases[record["case"]]
        for name, contender in record["contenders"].items():
            assert name in case.contenders
            assert set(contender["figures"]) <= {figure.name for figure in case.figures}
        for stored in record["checks"]:
            assert any(
                (check.figure.name, check.baseline) == (stored["figure"], stored["baseline"])
                and stored["contender"] in (check.contender, None)
                and check.target == Target(**stored["target"])
                for check in case.checks
            ), (case.name, stored)


def test_the_documented_tables_are_those_of_the_stored_results():
    stored, shown = results.Results(), set()
    for page in tables.pages():
        text = page.read_text()
        shown |= {name for name, _ in tables.MARKED.findall(text)}
        assert text == tables.filled(text, stored), f"run `python -m bench --tables` for {page}"
    assert shown == set(tables.TABLES)


@pytest.mark.parametrize("name", ["RANDAUGMENT", "DEIT", "DEIT_REPEATS", "DINO"])
def test_a_recipe_gives_augmented_batches_of_the_size_that_it_states(tmp_path, name):
    def first_batch(recipe):
        with native.open_loader(write_pictures(tmp_path), native.decoding(recipe)) as loader:
            return loader.peek()

    recipe = dataclasses.replace(getattr(task, name), batch_size=6)
    (*views, labels), (*plain, _) = first_batch(recipe), first_batch(recipe.unaugmented())
    assert sum(view.nbytes for view in views) == recipe.batch_bytes
    assert labels.shape == ((6, task.CLASSES) if recipe.mixes else (6,))
    assert all((view != other).any() for view, other in zip(views, plain, strict=True))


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
