"""One run of each fault in tests/faults, and a moment of the soak (docs/internals/testing.md)."""

import gc
import os
import random
import sys

import pytest

import emlio
from bench import data
from bench.baselines import churn
from bench.benchmarks.soak import small_images
from tests.support.processes import EMLIO, ROOT, descriptor_count, run, thread_count, wait_until


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_job_gets_its_samples_or_a_clear_error_under_each_fault():
    table = run(sys.executable, ROOT / "tests/faults", timeout=None).stdout
    assert "| same batches | error, then the rest | error |" in table
    if "no privilege" in table:
        pytest.skip("the others passed, but some faults need the privilege to make namespaces")


@pytest.mark.unsanitized
def test_abandoned_loaders_and_killed_clients_leave_nothing_behind(serve, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{EMLIO.parent}:{os.environ['PATH']}")
    records = data.records(tmp_path, 4000, 64)
    daemon = serve(f"records={records.path}", f"images={small_images(tmp_path)}", "--no-crops")

    def held():
        gc.collect()
        return [
            count(pid) for count in (thread_count, descriptor_count) for pid in ("self", daemon.pid)
        ]

    draw = random.Random(0)
    with emlio.open(f"{daemon.url}/records") as dataset:
        for sample in range(len(dataset)):
            dataset.read(sample, emlio.Record())  # the daemon keeps shards open from now on
    before = held()
    for _ in range(3):
        assert sum(churn.abandon_loader(daemon.url, draw, tmp_path / "cache") for _ in range(6))
        churn.kill_client(daemon.url, draw)
    wait_until(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))
