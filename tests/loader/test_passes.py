"""Any sequence of calls on a loader, against a model of its epochs and state."""

import logging
import os
import signal
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emlio
from tests.support.processes import resident_bytes
from tests.support.writers import (
    example,
    frame,
    write_file,
    write_numbered,
    write_tar,
    write_tfrecord,
)

STEPS, BATCH = 4, 3
CALLS = st.one_of(
    st.sampled_from(["next", "next", "next", "peek", "leave", "save", "load"]), st.integers(0, 2)
)


class Model:
    """Positions are (epoch, step)."""

    def __init__(self, start=(0, 0)):
        self.running, self.coming, self.state, self.loaded = None, start, start, start

    def upcoming(self):
        return self.running or self.coming

    def deliver(self):
        epoch, step = self.upcoming()
        if not self.running:
            self.coming = (epoch + 1, 0)
        self.running = (epoch, step + 1) if step + 1 < STEPS else None
        self.state, self.loaded = self.upcoming(), None
        return epoch, step

    def set_epoch(self, epoch):
        self.coming = self.loaded if self.loaded and self.loaded[0] == epoch else (epoch, 0)
        self.state = self.upcoming()


@settings(max_examples=150)
@given(calls=st.lists(CALLS, max_size=30), prefetch=st.sampled_from([None, 0, 2000]))
def test_any_sequence_of_calls(tmp_path, calls, prefetch):
    if not any(tmp_path.iterdir()):
        write_numbered(tmp_path, STEPS * BATCH)
    with (
        emlio.Loader(tmp_path, BATCH, emlio.Index(), prefetch_bytes=prefetch) as loader,
        emlio.Loader(loader.dataset, BATCH, emlio.Index()) as witness,
    ):

        def planned(epoch, step):
            witness.set_epoch(epoch)
            return list(witness)[step].tolist()

        model, batches = Model(), None
        saved = loader.state_dict(), model.state
        for call in calls:
            if call == "next":
                batches = batches if model.running else iter(loader)
                assert next(batches).tolist() == planned(*model.deliver())
            elif call == "peek":
                assert loader.peek().tolist() == planned(*model.upcoming())
            elif call == "leave":
                batches = model.running = None
            elif call == "save":
                saved = loader.state_dict(), model.state
            elif call == "load":
                loader.load_state_dict(saved[0])
                model = Model(saved[1])
            else:
                loader.set_epoch(call)
                model.set_epoch(call)
            state = loader.state_dict()
            assert (state["epoch"], state["position"] // BATCH) == model.state


@settings(max_examples=60)
@given(taken=st.integers(0, 15), peek=st.booleans(), epoch=st.integers(0, 1))
def test_an_unordered_pass_leaves_no_gaps_in_the_next(tmp_path, taken, peek, epoch):
    if not any(tmp_path.iterdir()):  # large and small records, so that batches overtake each other
        write_tfrecord(tmp_path / "a", [bytes(400_000 * (i % 8 == 0)) for i in range(16)])
    fields = (emlio.Index(), emlio.Record())
    with emlio.Loader(tmp_path, 1, fields, shuffle=False, ordered=False) as loader:
        batches = iter(loader)
        for _ in range(taken):
            next(batches)
        if peek:
            loader.peek()
        loader.set_epoch(epoch)
        assert sorted(int(index[0]) for index, _ in loader) == list(range(16))


def test_step_after_a_load_counts_all_ranks(tmp_path, monkeypatch):
    with emlio.Loader(write_numbered(tmp_path, 64), 16, emlio.Index()) as first:
        next(iter(first))
        state = first.state_dict()
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "4")
    with emlio.Loader(tmp_path, 2, emlio.Index()) as second:
        second.load_state_dict(state)
        assert second.step == 2


def test_a_signal_just_before_a_batch_arrives_does_not_consume_it(serve, tmp_path):
    daemon = serve(write_numbered(tmp_path, 8))
    with emlio.Loader(daemon.url, 2, emlio.Index(), shuffle=False, prefetch_bytes=0) as loader:
        batches, got = iter(loader), []
        for _ in range(4):
            daemon.pause()

            def interrupt(daemon=daemon):
                os.kill(os.getpid(), signal.SIGINT)
                daemon.resume()

            timer = threading.Timer(0.03, interrupt)
            with pytest.raises(KeyboardInterrupt):
                timer.start()
                next(batches)
            timer.join()
            assert loader.state_dict()["position"] == len(got)
            got += next(batches).tolist()
        assert got == list(range(8))


def test_a_log_handler_that_raises_does_not_consume_a_batch(tmp_path, monkeypatch):
    def fail(*_):
        raise RuntimeError("the log is full")

    write_tfrecord(tmp_path / "a", [{"label": 0}, {"other": 1}, {"label": 2}, {"label": 3}])
    options = {"shuffle": False, "on_error": "replace", "max_errors": 1}
    with emlio.Loader(tmp_path, 2, (emlio.Label(), emlio.Valid()), **options) as loader:
        batches = iter(loader)
        with monkeypatch.context() as patch:
            patch.setattr(logging.getLogger("emlio"), "handle", fail)
            with pytest.raises(RuntimeError, match="full"):
                next(batches)
        assert [valid.tolist() for _, valid in batches] == [[True, False], [True, True]]


def test_labels_alone_are_fetched_within_the_budget(tmp_path):
    write_file(tmp_path / "a", frame(example({"image": bytes(100_000), "label": 1})) * 300)
    with emlio.Loader(tmp_path, 1, emlio.Label(), prefetch_bytes=500_000) as loader:
        for delivered, _ in enumerate(loader, 1):
            label_bytes = len(example({"label": 1}))
            assert loader.stats()["bytes_received"] <= (delivered + 6) * label_bytes


@pytest.mark.parametrize("kind", ["tar", "tfrecord"])
def test_a_small_field_does_not_keep_a_large_one_in_memory(tmp_path, kind):
    image = bytes(200_000)
    if kind == "tar":
        parts = {"jpg": image, "txt": b"a cat"}
        write_tar(tmp_path / "a", {f"{i}.{k}": v for i in range(20) for k, v in parts.items()})
    else:
        write_file(tmp_path / "a", frame(example({"image": image, "txt": b"a cat"})) * 20)
    with emlio.Loader(tmp_path, 10, (emlio.Bytes(), emlio.Bytes("txt"))) as loader:
        before = resident_bytes()
        captions = [text for _ in range(100) for _, texts in loader for text in texts]
        assert resident_bytes() - before < len(captions) * len(image) / 4
    assert {bytes(text) for text in captions} == {b"a cat"}
