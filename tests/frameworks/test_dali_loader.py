"""emlio.dali.Loader gives emlio.Loader's batches, epochs and state, through the real DALI."""

import collections
import gc
import itertools
import random
import signal
import threading

import numpy as np
import pytest
import torch
from nvidia.dali import Pipeline

import emlio
from tests.support.processes import (
    descriptor_count,
    run_emlio,
    run_python,
    thread_count,
    wait_until,
)
from tests.support.writers import picture, write_file, write_pictures, write_tar, write_tfrecord

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
IMAGE = emlio.Image(size=24, crop="random", flip=True)
FIELDS = (IMAGE, emlio.Crop(IMAGE), emlio.Index(), emlio.Label(), emlio.Valid())


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("tree"), classes=3, each=7)


def pair(source, batch_size=4, fields=FIELDS, device="cpu", **options):
    loader = emlio.dali.Loader(source, batch_size, fields, device=device, **options)
    return loader, emlio.Loader(source, batch_size, fields, **options)


def expect_same(batch, expected):
    """Another picture, crop or flip would be tens of levels away."""
    images, *rest = (column.cpu().numpy() for column in batch)
    assert images.shape == expected[0].shape
    assert np.abs(images - expected[0].astype(int)).mean(axis=(1, 2, 3)).max() < 2
    for column, wanted in zip(rest, expected[1:], strict=True):
        np.testing.assert_array_equal(column, wanted, strict=True)


def expect_same_pass(loader, oracle):
    batches = list(loader)
    for batch, expected in zip(batches, oracle, strict=True):
        expect_same(batch, expected)
    return batches


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "options",
    [{}, {"drop_last": True}, {"rank": 1, "world_size": 2}, {"shuffle": False, "threads": 1}],
    ids=str,
)
def test_epochs_and_last_batches_are_those_of_the_plain_loader(tree, route, options, device):
    loader, oracle = pair(route(tree), device=device, **options)
    with loader, oracle:
        for _ in range(3):
            batches = expect_same_pass(loader, oracle)
            assert len(batches) == len(loader) == len(oracle)
            assert {column.device.type for batch in batches for column in batch} == {device}
        assert len(loader.sampler) == len(oracle.sampler)
        assert loader.stats()["samples"] == oracle.stats()["samples"]


@pytest.mark.parametrize("form", ["tfrecord", "tar"])
def test_shards_are_read(tmp_path, form):
    if form == "tar":
        parts = (((f"{i}.jpg", picture(i)), (f"{i}.cls", b"%d" % i)) for i in range(9))
        write_tar(tmp_path / "0.tar", list(itertools.chain(*parts)))
    else:
        write_tfrecord(tmp_path / "0", ({"image": picture(i), "label": i} for i in range(9)))
    expect_same_pass(*pair(tmp_path))


def test_unordered_batches_make_the_same_epoch(tree):
    loader, oracle = pair(tree, ordered=False)
    for _ in range(2):
        ours, theirs = (sorted(each, key=lambda b: b[2].tolist()) for each in (loader, oracle))
        expect_same_pass(ours, theirs)


@pytest.mark.parametrize("world_size", [1, 3])
def test_state_resumes_exactly_on_any_world_size(tree, world_size):
    loader, oracle = pair(tree, 2, rank=0, world_size=2)
    for each in loader, oracle:
        each.set_epoch(3)
        list(itertools.islice(each, 2))
    assert loader.state_dict() == oracle.state_dict()
    for rank in range(world_size):
        resumed = pair(tree, 3, rank=rank, world_size=world_size)
        for each in resumed:
            each.load_state_dict(loader.state_dict())
        expect_same_pass(*resumed)
        expect_same_pass(*resumed)


def outcome(call, *args):
    try:
        return call(*args)
    except (StopIteration, emlio.DataError) as error:
        return type(error), str(error)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(6))
def test_any_sequence_of_operations_goes_as_with_the_plain_loader(tmp_path, seed, device):
    write_pictures(tmp_path, classes=2, each=9)
    if seed % 3:
        write_file(tmp_path / "class00/cut.jpg", picture(0)[:-60])
    on_error = "replace" if seed % 3 == 2 else "raise"
    both = pair(tmp_path, device=device, seed=seed, on_error=on_error, drop_last=seed > 2)
    rng = random.Random(seed)
    iterators, states, seen = [iter(each) for each in both], [{}], collections.Counter()
    for _ in range(250):
        action = rng.choice(["next"] * 8 + ["peek", "break", "set_epoch", "save", "load"])
        if action in ("next", "peek"):
            ours, theirs = (
                outcome(next, iterator) if action == "next" else outcome(each.peek)
                for each, iterator in zip(both, iterators, strict=True)
            )
            if isinstance(theirs[0], type):
                assert ours == theirs
                seen[theirs[0]] += 1
                action = rng.choice(["break", "break", "try again"])
            else:
                expect_same(ours, theirs)
                seen["batch"] += 1
                for column in ours:
                    column.zero_()
        if action == "break":
            iterators = [iter(each) for each in both]
        elif action == "save":
            states.append(both[0].state_dict())
        argument = rng.randrange(4) if action == "set_epoch" else rng.choice(states)
        for each in both:
            if action == "set_epoch":
                each.set_epoch(argument)
            elif action == "load":
                each.load_state_dict(argument)
        ours, theirs = ((each.epoch, each.step, each.state_dict()) for each in both)
        assert ours == theirs
    assert seen["batch"] > 50
    assert seen[StopIteration]
    assert bool(seen[emlio.DataError]) == (seed % 3 == 1)


@pytest.mark.parametrize("method", ["feed_input", "schedule_run", "outputs"])
@pytest.mark.parametrize("call", [2, 3, 4])
def test_ctrl_c_between_any_two_calls_to_dali_loses_nothing(tree, monkeypatch, method, call):
    real, calls = getattr(Pipeline, method), itertools.count(1)

    def then_signal(*args):
        result = real(*args)
        if next(calls) == call:
            signal.raise_signal(signal.SIGINT)
        return result

    monkeypatch.setattr(Pipeline, method, then_signal)
    loader, oracle = pair(tree)
    iterator, batches = iter(loader), []
    with pytest.raises(KeyboardInterrupt):
        for batch in iterator:
            batches.append(batch)
    expect_same_pass([*batches, *iterator], oracle)


def test_a_dead_daemon_is_a_source_error_and_a_restart_loses_nothing(tree, serve):
    daemon = serve(tree)
    with emlio.dali.Loader(
        daemon.url, 2, FIELDS, device="cpu", prefetch_bytes=1, timeout=0.5
    ) as it:
        iterator = iter(it)
        batches = [next(iterator)]
        daemon.kill()
        with pytest.raises(emlio.SourceError, match=daemon.address):
            for batch in iterator:
                batches.append(batch)
        daemon.start()
        expect_same_pass([*batches, *iterator], emlio.Loader(tree, 2, FIELDS))


Sample = collections.namedtuple("Sample", ["image", "label"])


def test_a_batch_is_shaped_like_fields(tree):
    def first(fields):
        with emlio.dali.Loader(tree, 4, fields, device="cpu") as loader:
            return loader.peek()

    assert first(IMAGE).shape == (4, 3, 24, 24)
    assert first(emlio.Label()).dtype == torch.int64
    assert first(Sample(IMAGE, emlio.Label())).label.shape == (4,)
    assert type(first([IMAGE])) is list
    fields = {"key": emlio.Key(), "file": emlio.Bytes(), "x": IMAGE, "size": emlio.Size(IMAGE)}
    batch = first(fields)
    assert list(batch) == list(fields)
    assert batch["size"].tolist() == [[48, 64]] * 4
    for key, file in zip(batch["key"], batch["file"], strict=True):
        assert file.numpy().tobytes() == (tree / key).read_bytes()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("image", [IMAGE, emlio.Image(resize=20)], ids=["dense", "list"])
def test_batches_outlive_later_ones_and_the_loader(tree, image, device):
    kept = []
    with emlio.dali.Loader(tree, 4, image, device=device) as loader:
        for _ in range(4):
            kept += [(sample, sample.clone()) for batch in loader for sample in batch]
    del loader
    gc.collect()
    with emlio.dali.Loader(tree, 4, image, device=device, seed=1) as other:
        list(other)
    assert len(kept) == 84
    assert all(torch.equal(sample, copy) for sample, copy in kept)


@pytest.mark.parametrize("ending", ["close", "drop"])
def test_a_loader_that_ends_in_mid_epoch_leaves_nothing_behind(tree, ending):
    def use():
        loader = emlio.dali.Loader(tree, 2, FIELDS, device="cpu")
        list(itertools.islice(loader, 3))
        if ending == "close":
            loader.close()
            return loader
        return None

    use()
    gc.collect()
    threads, descriptors = thread_count(), descriptor_count()
    closed = [use() for _ in range(10)]
    wait_until(lambda: thread_count() <= threads and descriptor_count() <= descriptors)
    for loader in filter(None, closed):
        assert loader.step == 3
        with pytest.raises(emlio.Error, match="closed"):
            loader.peek()


def test_another_thread_may_close_it(tree):
    for _ in range(10):
        loader = emlio.dali.Loader(tree, 2, FIELDS, device="cpu")
        loader.peek()
        closer = threading.Thread(target=loader.close)
        closer.start()
        with pytest.raises(emlio.Error):
            while True:
                list(loader)
        closer.join()


def test_a_forked_child_is_refused_and_both_processes_exit_in_mid_epoch(tree):
    code = """
        import os, sys, emlio
        loader = emlio.dali.Loader(sys.argv[1], 2, emlio.Image(size=8), device="cpu")
        iterator = iter(loader)
        next(iterator)
        if os.fork() == 0:
            try:
                next(iterator)
            except emlio.Error as error:
                print(error)
            sys.exit()
        print(os.wait()[1], 1 + len(list(iterator)))
        next(iter(loader))
    """
    refusal, counts = run_python(code, tree).stdout.splitlines()
    assert "after fork" in refusal
    assert counts == "0 11"


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        (emlio.Image(size=8, dtype="float64"), {}, "not float64"),
        (emlio.Image(size=8, dtype=torch.bfloat16), {}, "not bfloat16"),
        (emlio.Image("photo", size=8), {}, "no field 'photo'"),
        (emlio.Crop(IMAGE), {}, "among the fields"),
        (IMAGE, {"device": "meta"}, "device must be"),
        (IMAGE, {"device": "gpu"}, "device must be"),
        (IMAGE, {"device": "cuda:99"}, "there is no cuda:99"),
        (IMAGE, {"shuffle": "often"}, "shuffle"),
    ],
)
def test_what_cannot_work_is_refused_when_the_loader_is_made(tree, fields, options, message):
    with pytest.raises(ValueError, match=message):
        emlio.dali.Loader(tree, 4, fields, **options)


def test_the_default_device_is_a_gpu_where_there_is_one(tree):
    with emlio.dali.Loader(tree, 4, IMAGE) as loader:
        assert loader.peek().is_cuda == torch.cuda.is_available()


def test_a_missing_library_is_named(tree):
    code = """
        import sys, emlio
        for hidden in "nvidia.dali", "torch":
            sys.modules[hidden] = None
            try:
                emlio.dali.Loader(sys.argv[1], 2, emlio.Label())
            except ImportError as error:
                print(error)
            del sys.modules[hidden]
    """
    dali, pytorch = run_python(code, tree).stdout.splitlines()
    assert "needs NVIDIA DALI" in dali
    assert "install torch" in pytorch


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "image", [IMAGE, emlio.Image(size=24, resize=60)], ids=["random", "centre"]
)
def test_spliced_files_give_the_same_bytes(tmp_path, route, device, image):
    files = [
        picture(i, 200, 300, quality=98, subsampling=i % 3) + b"tail" * (i == 0) for i in range(12)
    ]
    run_emlio(
        "index",
        write_tar(tmp_path / "a.tar", {f"{i}.jpg": f for i, f in enumerate(files)}),
        "--crops",
    )
    source, results = route(tmp_path / "a.tar"), []
    for crops in True, False:
        with emlio.dali.Loader(source, 6, image, device=device, crops=crops) as loader:
            results.append(torch.cat([batch for _ in range(4) for batch in loader]))
            assert (loader.stats()["bytes_saved"] > 0) == crops
    assert torch.equal(*results)
