"""Epochs and state are emlio.Loader's, however far the adapter has worked ahead."""

import random

import pytest
import torch

import emlio
from emlio.torch import _device
from tests.support.writers import write_numbered, write_tfrecord

FIELDS = (emlio.Index(), emlio.Seed(), emlio.Valid(), emlio.Label())
CALLS = ["next"] * 8 + ["next on the older", "iter", "break", "finish", "peek", "set_epoch"]
CALLS += ["save", "load", "start afresh"]
MODES = {
    "plain": {},
    "one ahead": {"device": "cpu"},
    "no workers": {"transform": tuple, "workers": 0},
    "workers": {"transform": tuple, "workers": 2, "device": "cpu"},
}
OPTIONS = {
    "default": {},
    "drop_last": {"drop_last": True, "rank": 1, "world_size": 2},
    "padded": {"rank": 2, "world_size": 3, "shuffle": "block"},
    "short epochs": {"samples_per_epoch": 7},
    "weights": {"weights": [i % 3 for i in range(25)]},
    "cached": {"cache": emlio.Cache(), "partition": "locality", "rank": 1, "world_size": 2},
    "no prefetch": {"prefetch_bytes": 0},
    "unordered": {"ordered": False},
    "errors": {},
    "replacements": {"on_error": "replace"},
    "too many errors": {"on_error": "replace", "max_errors": 1},
}


@pytest.fixture(params=MODES)
def mode(request, monkeypatch):
    monkeypatch.setattr(_device.Device, "overlaps", "device" in MODES[request.param])
    return MODES[request.param]


class Script:
    """Makes calls on a loader, and tells what came of each."""

    def __init__(self, loader, ordered):
        self.loader, self.ordered = loader, ordered
        self.saved = loader.state_dict()
        self.older, self.batches = iter(loader), iter(loader)

    def show(self, batch):
        return [column.tolist() for column in batch] if self.ordered else len(batch[0])

    def call(self, name, number):
        loader = self.loader
        if name in ("next", "next on the older"):
            return self.show(next(self.batches if name == "next" else self.older))
        if name == "finish":
            return [self.show(batch) for batch in self.batches]
        if name == "peek":
            return self.show(loader.peek())
        if name == "iter":
            self.older, self.batches = self.batches, iter(loader)
        elif name == "break":
            self.batches = iter(loader)
        elif name == "set_epoch":
            loader.set_epoch(max(loader.epoch + number, 0))
        elif name == "save":
            self.saved = loader.state_dict()
        else:
            loader.load_state_dict(self.saved if name == "load" else {})

    def outcome(self, name, number):
        result = attempt(lambda: self.call(name, number))
        if result == (StopIteration, "") and name == "next":
            self.batches = iter(self.loader)
        loader = self.loader
        return (
            result,
            attempt(loader.state_dict),
            loader.epoch,
            loader.step,
            loader.stats()["samples"],
        )


def attempt(call):
    try:
        return call()
    except (StopIteration, emlio.Error) as error:
        return type(error), str(error)


@pytest.mark.parametrize("case", OPTIONS)
def test_any_sequence_of_calls_is_as_for_the_numpy_loader(tmp_path, mode, case):
    damaged = (5, 17) if "errors" in case or case == "replacements" else ()
    size = 24 if case == "unordered" else 25  # a short batch could come at any step
    write_tfrecord(tmp_path / "a", [{"other" if i in damaged else "label": i} for i in range(size)])
    options, draws = OPTIONS[case], random.Random(f"{case} {list(mode)}")
    # Only the adapter's peek applies max_errors.
    calls = [call for call in CALLS if call != "peek" or "max_errors" not in options]
    with (
        emlio.Loader(tmp_path, 3, FIELDS, **options) as plain,
        emlio.torch.Loader(tmp_path, 3, FIELDS, **options, **mode) as loader,
    ):
        scripts = [Script(each, case != "unordered") for each in (plain, loader)]
        history = []
        for _ in range(250):
            history.append((draws.choice(calls), draws.randint(-1, 1)))
            expected, actual = (script.outcome(*history[-1]) for script in scripts)
            assert actual == expected, history[-12:]


def test_a_new_loader_resumes_at_any_step(route, tmp_path, mode):
    source = route(write_numbered(tmp_path, 7, 3))
    with emlio.torch.Loader(source, 3, FIELDS, **mode) as loader:
        unbroken = [(batch, loader.state_dict()) for _ in range(2) for batch in loader]
    for step in range(4):
        with emlio.torch.Loader(source, 3, FIELDS, **mode) as loader:
            loader.load_state_dict(unbroken[step][1])
            rest = [batch for _ in range(loader.epoch, 2) for batch in loader]
        torch.testing.assert_close(rest, [batch for batch, _ in unbroken[step + 1 :]])


def test_an_unordered_pass_has_each_sample_once_whatever_came_before(tmp_path, mode):
    # Large and small records, so that batches overtake each other.
    write_tfrecord(tmp_path / "a", [bytes(200_000 * (i % 8 == 0)) for i in range(16)])
    fields, draws = (emlio.Index(), emlio.Record()), random.Random(0)
    with emlio.torch.Loader(tmp_path, 1, fields, shuffle=False, ordered=False, **mode) as loader:
        script = Script(loader, ordered=False)
        for _ in range(20):
            for _ in range(draws.randrange(12)):
                script.outcome(draws.choice(CALLS), draws.randint(-1, 1))
            script.batches = script.older = iter(loader)
            peeked = loader.peek()[0]
            indexes = [index for index, _ in loader]
            assert sorted(map(int, indexes)) == list(range(16))
            assert indexes[0] == peeked


def test_writing_to_a_peeked_batch_changes_nothing(tmp_path, mode):
    with emlio.torch.Loader(
        write_numbered(tmp_path, 6), 3, FIELDS, shuffle=False, **mode
    ) as loader:
        loader.peek()[0].fill_(-1)
        assert [batch[0].tolist() for batch in loader] == [[0, 1, 2], [3, 4, 5]]


def test_a_loader_outlives_its_dataset(tmp_path, mode):
    with emlio.open(write_numbered(tmp_path, 6)) as dataset:
        loader = emlio.torch.Loader(dataset, 3, FIELDS, **mode)
    with loader:
        assert len(list(loader)) == 2
