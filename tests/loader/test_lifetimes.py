"""Who keeps what alive, and what happens under signals, threads, fork and exit."""

import concurrent.futures
import gc
import itertools
import os
import signal
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

import emlio
from tests.support.processes import (
    descriptor_count,
    resident_bytes,
    run_python,
    thread_count,
    wait_until,
)
from tests.support.writers import (
    content_of,
    picture,
    write_numbered,
    write_pictures,
    write_tar,
    write_tfrecord,
)

MIB = 2**20


def held(pid="self"):
    return np.array([thread_count(pid), descriptor_count(pid)])


@pytest.fixture(autouse=True)
def no_garbage():
    """Loaders that earlier tests left in reference cycles would hide a leak when collected."""
    gc.collect()


def test_kept_batches_outlive_their_loader(route, tmp_path):
    source = route(write_pictures(tmp_path, each=10))
    fields = emlio.Image(size=32, crop="random"), emlio.Image(), emlio.Bytes(), emlio.Index()
    kept, copies = [], []
    with emlio.Loader(source, 4, fields) as loader:
        for batch in itertools.chain(loader, loader, loader):
            kept.append(batch)
            copies.append([np.array(batch[0]), np.array(batch[1])])
    del loader
    with emlio.Loader(source, 4, fields, seed=1) as another:
        assert sum(1 for _ in another) == 8
    for (crops, whole, stored, index), copy in zip(kept, copies, strict=True):
        assert np.array_equal(crops, copy[0]) and np.array_equal(whole, copy[1])
        assert list(map(bytes, stored)) == [picture(i) for i in index]


def test_writing_to_one_array_changes_no_other(route, tmp_path):
    fields = emlio.Bytes(), emlio.Bytes(), emlio.Record(), emlio.Index()
    with emlio.Loader(route(write_numbered(tmp_path, 9)), 4, fields) as loader:
        for scribbled, contents, records, index in itertools.chain(loader, loader):
            for array in scribbled:
                array[:] = 0
            assert list(map(bytes, contents)) == list(map(content_of, index))
            assert all(bytes(c) in bytes(r) for c, r in zip(contents, records, strict=True))


def test_kept_labels_do_not_keep_their_images(route, tmp_path):
    source = route(write_pictures(tmp_path, each=40))
    fields = emlio.Image(size=512, dtype="float32"), emlio.Label()
    with emlio.Loader(source, 1, fields, threads=2) as loader:
        kept = [labels for _, labels in loader]
        before = resident_bytes()
        kept += [labels for _, labels in loader]
        assert resident_bytes() - before < 120 * 3 * MIB / 4
    assert np.concatenate(kept).sum() == 2 * 120


@pytest.mark.unsanitized
@pytest.mark.parametrize("ordered", [True, False])
def test_abandoned_iterators_leave_both_ends_level(serve, tmp_path, ordered):
    shard = write_tfrecord(tmp_path / "a.tfrecord", [bytes(4000)])
    shard.write_bytes(shard.read_bytes() * 200)
    daemon = serve(shard)

    def counts(loader):
        """The client may open more streams as it measures the link."""
        return held() + held(daemon.pid) - 2 * np.array([0, loader.stats()["streams"]])

    for source in (shard, daemon.url):
        with emlio.Loader(
            source, 8, emlio.Record(), ordered=ordered, prefetch_bytes="1M"
        ) as loader:
            marks = []
            for count in (100, 1000):
                for _ in range(count):
                    assert len(next(iter(loader))) == 8
                marks.append((counts(loader), resident_bytes() + resident_bytes(daemon.pid)))
            (earlier, memory), (_, later_memory) = marks
            # Replies that are under way hold pipes.
            wait_until(lambda most=earlier + 2: (counts(loader) <= most).all())
        assert later_memory - memory < 16 * MIB


@pytest.mark.parametrize("closed", [True, False], ids=["closed", "dropped"])
def test_finished_loaders_leave_nothing_at_either_end(serve, tmp_path, closed):
    daemon = serve(write_numbered(tmp_path, 40, 40))

    def use_loaders(count):
        for source in (tmp_path, daemon.url) * count:
            loader = emlio.Loader(source, 8, emlio.Bytes())
            next(iter(loader))
            if closed:
                loader.close()

    before, idle = held(), held(daemon.pid)
    use_loaders(15)
    wait_until(lambda: (held() <= before).all())
    # The daemon may keep the two shards open.
    wait_until(lambda: (held(daemon.pid) <= idle + np.array([0, 2])).all())


def test_an_iterator_keeps_its_loader_and_nothing_else_does(tmp_path):
    loader = emlio.Loader(write_numbered(tmp_path, 8), 4, emlio.Index())
    running, alive = iter(loader), weakref.ref(loader)
    del loader
    batches = list(running)
    del running
    assert len(batches) == 2 and alive() is None


def test_no_shared_memory_or_lock_is_left_by_a_killed_job(route, tmp_path):
    source = route(write_numbered(tmp_path, 40))
    code = """
        import os, sys, emlio
        loader = emlio.Loader(sys.argv[1], 4, emlio.Bytes())
        next(iter(loader))
        assert "/dev/shm" not in open("/proc/self/maps").read()
        os.kill(os.getpid(), 9)
    """
    run_python(code, source, status=-signal.SIGKILL)
    with emlio.Loader(source, 4, emlio.Bytes()) as loader:
        assert len(list(loader)) == 10


def test_a_loader_closes_only_a_dataset_of_its_own(route, tmp_path):
    source = route(write_numbered(tmp_path, 8))
    with emlio.Loader(source, 4, emlio.Label()) as loader:
        assert loader.dataset.read(3, emlio.Label()) == 3
    assert (len(loader.dataset), loader.dataset.fields) == (8, ["image", "label"])
    with pytest.raises(emlio.Error, match="closed"):
        loader.dataset.read(3, emlio.Label())

    with emlio.open(source) as dataset:
        emlio.Loader(dataset, 4, emlio.Label()).close()
        survivor = emlio.Loader(dataset, 4, emlio.Label())
    assert survivor.dataset is dataset and len(list(survivor)) == 2


def test_a_closed_loader_can_be_saved_but_not_read(tmp_path):
    with emlio.Loader(write_numbered(tmp_path, 8), 4, emlio.Label()) as loader:
        running = iter(loader)
        next(running)
        state = loader.state_dict()
    loader.close()
    assert (loader.state_dict(), loader.step, loader.stats()["samples"]) == (state, 1, 4)
    for use in (running.__next__, iter(loader).__next__, loader.peek, loader.__len__):
        with pytest.raises(emlio.Error, match="closed"):
            use()


def tar_of_4_mib(folder):
    """Small enough that saving a state works out its checksums."""
    return write_tar(folder / "a.tar", {f"{i:02}.bin": bytes([i]) * (MIB // 4) for i in range(16)})


def test_a_loader_that_is_dropped_reads_nothing_more(tmp_path):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    loader = emlio.Loader(tar_of_4_mib(tmp_path), 4, emlio.Index())
    gone, before = weakref.ref(loader), bytes_read()
    del loader
    gc.collect()
    assert gone() is None and bytes_read() - before < MIB


def test_a_loader_may_be_saved_while_it_closes(tmp_path):
    source = tar_of_4_mib(tmp_path)
    expected = emlio.Loader(source, 4, emlio.Index()).state_dict()
    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        for calls in itertools.permutations(["close", "close", "state_dict"]):
            loader = emlio.Loader(source, 4, emlio.Index())
            futures = [threads.submit(getattr(loader, call)) for call in calls]
            assert [future.result() for future in futures].count(expected) == 1
            assert loader.state_dict() == expected


def test_threads_may_share_an_iterator_and_a_dataset(route, tmp_path):
    loader = emlio.Loader(route(write_numbered(tmp_path, 300)), 2, emlio.Label())
    running = iter(loader)

    def take_some(_):
        taken = []
        for labels in running:
            taken += labels.tolist()
            assert bytes(loader.dataset.read(labels[0], emlio.Bytes())) == content_of(labels[0])
            assert loader.state_dict() and loader.stats()
        return taken

    with loader, concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert sorted(itertools.chain(*pool.map(take_some, range(4)))) == list(range(300))


@pytest.fixture
def frozen(serve, tmp_path):
    """A daemon that has stopped answering, and a loader that was opened before it did."""
    daemon = serve(write_numbered(tmp_path, 8))
    with emlio.Loader(daemon.url, 4, emlio.Label(), shuffle=False, timeout=600) as loader:
        daemon.pause()
        yield daemon, loader


@pytest.fixture
def soon():
    """soon(handler) runs a signal handler in this thread once it has had time to block."""
    previous, timers = signal.getsignal(signal.SIGUSR1), []

    def schedule(handler):
        signal.signal(signal.SIGUSR1, handler)
        timers.append(threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGUSR1)))
        timers[-1].start()

    yield schedule
    for timer in timers:
        timer.cancel()
        timer.join()
    signal.signal(signal.SIGUSR1, previous)


def test_ctrl_c_interrupts_every_wait_and_loses_nothing(frozen, soon):
    daemon, loader = frozen
    running = iter(loader)
    for wait in (
        lambda: emlio.open(daemon.url, timeout=600),
        lambda: loader.dataset.read(0, emlio.Label()),
        loader.dataset.labels,
        loader.peek,
        running.__next__,
    ):
        soon(signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            wait()
    daemon.resume()
    assert np.concatenate(list(running)).tolist() == list(range(8))


def test_a_signal_handler_may_checkpoint_but_not_read_during_a_wait(frozen, soon):
    daemon, loader = frozen
    start, seen = loader.state_dict(), []

    def checkpoint(*_):
        seen.append((loader.state_dict(), loader.stats()["samples"], len(loader), loader.step))
        with pytest.raises(emlio.Error, match="already waiting"):
            loader.peek()
        daemon.resume()

    soon(checkpoint)
    assert len(list(loader)) == 2
    assert seen == [(start, 0, 2, 0)]


def test_close_from_a_signal_handler_ends_the_wait(frozen, soon):
    _, loader = frozen
    soon(lambda *_: loader.close())
    with pytest.raises(emlio.Error, match="closed"):
        next(iter(loader))


def test_close_from_another_thread_ends_every_wait(frozen):
    _, loader = frozen
    waits = iter(loader).__next__, loader.peek, lambda: loader.dataset.read(0, emlio.Label())
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        waiting = [pool.submit(wait) for wait in waits]
        done, _ = concurrent.futures.wait(waiting, timeout=0.2)
        samples = loader.stats()["samples"]
        loader.close()
    assert not done and samples == 0
    for future in waiting:
        with pytest.raises(emlio.Error, match="closed"):
            future.result()


def test_python_exits_quietly_with_loaders_in_use(serve, tmp_path):
    code = """
        import os, signal, sys, threading, time, emlio
        path, url, daemon = sys.argv[1:]
        begun = iter(emlio.Loader(path, 4, emlio.Image(size=8)))
        batch = next(begun)
        busy = emlio.Loader(path, 1, emlio.Image(size=8))
        stuck = emlio.Loader(url, 4, emlio.Bytes())
        os.kill(int(daemon), signal.SIGSTOP)

        def read(loader):
            while True:
                list(loader)

        for work, argument in (read, busy), (read, stuck), (emlio.open, url):
            threading.Thread(target=work, args=[argument], daemon=True).start()
        time.sleep(0.2)
    """
    daemon = serve(write_pictures(tmp_path))
    assert run_python(code, tmp_path, daemon.url, daemon.pid).stderr == ""


def test_a_forked_child_is_refused_and_does_no_harm(route, tmp_path):
    code = """
        import gc, os, sys, emlio
        loader = emlio.Loader(sys.argv[1], 4, emlio.Label(), shuffle=False)
        running = iter(loader)
        batch = next(running)
        if os.fork() == 0:
            read = lambda: loader.dataset.read(0, emlio.Label())
            for use in running.__next__, loader.peek, loader.state_dict, loader.stats, read:
                try:
                    use()
                    sys.exit(f"{use} was not refused")
                except emlio.Error as error:
                    assert "fork" in str(error), error
            assert batch.tolist() == [0, 1, 2, 3]
            loader.close()
            del loader, running, batch, use
            gc.collect()
            sys.exit(len(list(emlio.Loader(sys.argv[1], 4, emlio.Label()))) != 100)
        assert os.wait()[1] == 0
        print(sum(len(labels) for labels in running), loader.stats()["reconnects"])
    """
    assert run_python(code, route(write_numbered(tmp_path, 400))).stdout == "396 0\n"
