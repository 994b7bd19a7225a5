"""Worker processes: how they fail, and that they leave nothing behind."""

import concurrent.futures
import gc
import os
import signal
import threading
import time
from pathlib import Path

import pytest
import torch

import emlio
from tests.support.processes import descriptor_count, run_python, wait_until
from tests.support.writers import write_numbered, write_pictures


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("numbers"), 24)


def open_loader(source, transform, workers=2, **options):
    options = {"transform": transform, "workers": workers, "shuffle": False} | options
    return emlio.torch.Loader(source, 4, emlio.Index(), **options)


def state_of(pid):
    """R, S, Z and so on, or None once it has been reaped."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return None


def pid_of_worker(_):
    return os.getpid()


def worker_pids(loader, count):
    """For a loader whose transform is pid_of_worker."""
    pids = set()
    wait_until(lambda: pids.update(torch.cat(list(loader)).tolist()) or len(pids) == count)
    return pids


def fail(error):
    raise error


class Unpicklable(Exception):
    def __reduce__(self):
        raise TypeError


FAULTS = {
    "error": (lambda: 1 / 0, "transform on sample 9 raised ZeroDivisionError: division by zero"),
    "stop": (lambda: next(iter(())), "transform on sample 9 raised StopIteration"),
    "odd error": (lambda: fail(Unpicklable("odd")), "sample 9 raised .*Unpicklable: odd"),
    "sys.exit": (lambda: fail(SystemExit(4)), "sample 9 raised SystemExit: 4"),
    "exit": (lambda: os._exit(3), "exited with status 3 during transform on sample 9"),
    "exit 0": (lambda: os._exit(0), "exited with status 0 during transform on sample 9"),
    "kill": (lambda: signal.raise_signal(signal.SIGKILL), "killed by SIGKILL.* on sample 9"),
    "hang": (lambda: time.sleep(600), "no progress for timeout=1 s during transform on sample 9"),
    "unpicklable": (lambda: lambda: 0, "pickling the batch raised .*pickle"),
}


@pytest.mark.parametrize(
    ("fault", "workers"), [*((f, 2) for f in FAULTS), ("kill", 1), ("error", 0), ("stop", 0)]
)
def test_a_fault_is_named_and_then_retried(numbers, tmp_path, fault, workers):
    misbehave, message = FAULTS[fault]
    cured = tmp_path / "cured"

    def transform(index):
        return misbehave() if index == 9 and not cured.exists() else index

    options = {"timeout": 1} if fault == "hang" else {}
    with open_loader(numbers, transform, workers, collate=list, **options) as loader:
        batches = iter(loader)
        seen = next(batches) + next(batches)
        for _ in range(2):
            with pytest.raises(emlio.Error, match=message):
                next(batches)
            assert loader.state_dict()["position"] == 8
        cured.touch()
        assert seen + [index for batch in batches for index in batch] == list(range(24))


@pytest.mark.parametrize("workers", [0, 1])
def test_an_error_shows_the_users_line(numbers, workers):
    def collate(samples):
        return samples["no such key"]

    loader = open_loader(numbers, None, workers, collate=collate)
    with (
        loader,
        pytest.raises(emlio.Error, match=r"collate .* sample 0 raised TypeError") as caught,
    ):
        loader.peek()
    assert 'samples["no such key"]' in str(caught.getrepr(style="native"))


def test_a_death_is_seen_though_a_grandchild_holds_the_socket(numbers):
    read_end, write_end = os.pipe()

    def transform(_):
        if os.fork() == 0:
            os.close(write_end)
            os.read(read_end, 1)
        os._exit(3)

    try:
        with (
            open_loader(numbers, transform, 1) as loader,
            pytest.raises(emlio.Error, match="status 3"),
        ):
            next(iter(loader))
    finally:
        os.close(read_end), os.close(write_end)


def test_a_worker_that_is_killed_while_idle_is_reported_and_replaced(numbers):
    with open_loader(numbers, pid_of_worker, 1) as loader:
        batches = iter(loader)
        pid = next(batches)[0].item()
        wait_until(lambda: all(work.job.done() for work in loader._with_workers))
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(emlio.Error, match=f"process {pid} was killed by SIGKILL"):
            list(batches)
        assert next(batches)[0].item() != pid
        assert state_of(pid) is None


def test_a_retry_gets_the_sample_as_it_was(numbers):
    def transform(content):
        seen.append(bytes(content))
        content[:] = 0
        return content if len(seen) > 1 else fail(OSError())

    seen = []
    with emlio.torch.Loader(numbers, 1, emlio.Bytes(), transform=transform, workers=0) as loader:
        batches = iter(loader)
        with pytest.raises(emlio.Error):
            next(batches)
        next(batches)
    assert seen[0] == seen[1]


@pytest.mark.parametrize("end", ["close", "drop", "cycle", "error"])
def test_workers_are_reaped(numbers, end):
    class Trainer:
        def transform(self, _):
            return fail(OSError()) if end == "error" and _ == 23 else os.getpid()

    gc.collect()
    before = threading.active_count(), descriptor_count()
    trainer = Trainer()
    loader = open_loader(numbers, trainer.transform)
    pids = set(next(iter(loader)).tolist())
    if end == "close":
        loader.close()
    elif end == "cycle":
        trainer.loader = loader
    elif end == "error":
        with pytest.raises(emlio.Error):
            list(loader)
    if end != "close":
        del loader, trainer
    if end in ("cycle", "error"):
        gc.collect()
    assert {state_of(pid) for pid in pids} == {None}
    assert (threading.active_count(), descriptor_count()) <= before


def test_kept_batches_hold_no_descriptor_or_shared_memory(numbers):
    def shared_files():
        return {
            line for line in Path("/proc/self/maps").read_text().splitlines() if "/dev/shm" in line
        }

    earlier = shared_files()
    with open_loader(numbers, lambda index: torch.full((999,), index)) as loader:
        kept = list(loader)
        before = descriptor_count()
        kept += [batch for _ in range(30) for batch in loader]
        assert descriptor_count() <= before
        assert shared_files() <= earlier
    assert torch.cat(kept)[:, -1].tolist() == list(range(24)) * 31


def test_large_batches_pass_both_ways(tmp_path):
    image = emlio.Image(size=1000)  # 12 MB a batch, where a socket holds 0.2
    with (
        emlio.torch.Loader(
            write_pictures(tmp_path), 4, image, collate=torch.stack, workers=2
        ) as loader,
        emlio.torch.Loader(tmp_path, 4, image) as witness,
    ):
        assert all(torch.equal(a, b) for a, b in zip(loader, witness, strict=True))


def test_a_worker_can_use_operators_that_the_trainer_ran_on_threads(numbers):
    def transform(index):
        return (torch.ones(300, 300) @ torch.ones(300, 300)).sum() * 0 + index

    transform(0)
    with open_loader(numbers, transform) as loader:
        assert torch.cat(list(loader)).tolist() == list(range(24))


def test_workers_outlive_the_thread_that_started_them(numbers):
    with open_loader(numbers, pid_of_worker) as loader:
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            pids = thread.submit(worker_pids, loader, 2).result()
        assert worker_pids(loader, 2) == pids


def test_signals_that_the_trainer_handles_do_not_touch_workers(numbers):
    before = signal.signal(signal.SIGTERM, lambda *_: os._exit(9))
    try:
        with open_loader(numbers, pid_of_worker) as loader:
            pids = worker_pids(loader, 2)
            for pid in pids:
                os.kill(pid, signal.SIGINT), os.kill(pid, signal.SIGTERM)
            assert worker_pids(loader, 2) == worker_pids(loader, 2) == pids
    finally:
        signal.signal(signal.SIGTERM, before)


@pytest.mark.parametrize("how", ["ctrl-c", "close", "close in a handler"])
def test_a_wait_for_a_worker_can_be_ended(numbers, tmp_path, how):
    def transform(index):
        (tmp_path / "begun").touch()
        wait_until((tmp_path / "go").exists)
        return index

    def interrupt():
        wait_until((tmp_path / "begun").exists)
        if how == "close":
            loader.close()
        else:
            os.kill(os.getpid(), signal.SIGINT if how == "ctrl-c" else signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, lambda *_: loader.close())
    try:
        with open_loader(numbers, transform, 1) as loader:
            batches = iter(loader)
            thread = threading.Thread(target=interrupt)
            with pytest.raises(KeyboardInterrupt if how == "ctrl-c" else emlio.Error) as caught:
                thread.start()
                next(batches)
            thread.join()
            assert loader.state_dict()["position"] == 0
            if how == "ctrl-c":
                (tmp_path / "go").touch()
                assert torch.cat(list(batches)).tolist() == list(range(24))
            else:
                caught.match("closed")
    finally:
        signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize(("end", "status"), [("exit", 0), ("kill", -signal.SIGKILL)])
def test_busy_workers_end_with_the_trainer(numbers, end, status):
    code = """
        import os, signal, sys, time, emlio

        def transform(index):
            if index >= 4:
                time.sleep(600)
            elif index == 0:
                print("from a worker")
            return os.getpid()

        print("before the fork")
        loader = emlio.torch.Loader(
            sys.argv[1], 4, emlio.Index(), shuffle=False, transform=transform, workers=2
        )
        print(next(iter(loader))[0].item(), flush=True)
        if sys.argv[2] == "kill":
            signal.raise_signal(signal.SIGKILL)
    """
    # Every worker holds the output open, so this returns only when all have ended.
    result = run_python(code, numbers, end, status=status)
    *lines, pid = result.stdout.splitlines()
    assert (lines, result.stderr) == (["before the fork", "from a worker"], "")
    wait_until(lambda: state_of(pid) in (None, "Z"))
