"""emlio.dali.external_source in pipelines of the user's own."""

import gc
import itertools
import os

import numpy as np
import pytest
from nvidia.dali import fn, pipeline_def
from nvidia.dali.plugin.pytorch import DALIGenericIterator

import emlio
from tests.support.writers import picture, write_file, write_numbered, write_pictures

FIELDS = (emlio.Bytes(), emlio.Index())


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("tree"), classes=3, each=7)


def pipeline_of(graph, batch_size=4, **options):
    return pipeline_def(graph, batch_size=batch_size, num_threads=2, **options)()


def decoding(loader, device="cpu", **options):
    def graph():
        files, numbers = emlio.dali.external_source(loader)
        return fn.decoders.image(files, device=device), numbers

    return pipeline_of(graph, **options)


def run_epoch(pipeline):
    """Keeps every output, so that any that does not own its memory shows."""
    batches = []
    with pytest.raises(StopIteration):
        for _ in range(100):
            batches.append(pipeline.run())
    pipeline.reset()
    return batches


def numbers_of(batches):
    return [batch[-1].as_array().tolist() for batch in batches]


def order(source, epochs, batch_size=4):
    with emlio.Loader(source, batch_size, emlio.Index()) as loader:
        return [[batch.tolist() for batch in loader] for _ in range(epochs)]


@pytest.mark.parametrize("batch_size", [4, 7, 11, 32])
@pytest.mark.parametrize(
    "options",
    [{}, {"prefetch_queue_depth": 1}, {"prefetch_queue_depth": 5}, {"enable_conditionals": True}],
    ids=str,
)
def test_each_reset_starts_the_next_whole_epoch(tree, batch_size, options):
    with emlio.Loader(tree, batch_size, FIELDS) as loader:
        pipeline = decoding(loader, batch_size=batch_size, **options)
        pipeline.build()
        assert loader.stats()["batches"] == 0
        for expected in order(tree, 3, batch_size):
            assert numbers_of(run_epoch(pipeline)) == expected


@pytest.mark.parametrize("device", ["cpu", pytest.param("mixed", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("batch_size", [4, 32])
@pytest.mark.parametrize("auto_reset", [False, True])
def test_dalis_iterator_gives_every_epoch(tree, route, auto_reset, batch_size, device):
    source = route(tree)
    oracle = emlio.Loader(source, batch_size, (emlio.Image(layout="HWC"), emlio.Index()))
    with oracle, emlio.Loader(source, batch_size, FIELDS) as loader:
        pipeline = decoding(loader, device, batch_size=batch_size)
        iterator = DALIGenericIterator(pipeline, ["image", "number"], auto_reset=auto_reset)
        for _ in range(3):
            for (batch,), (images, numbers) in zip(list(iterator), oracle, strict=True):
                assert batch["number"].tolist() == numbers.tolist()
                difference = batch["image"].cpu().numpy() - np.stack(images).astype(int)
                assert np.abs(difference).mean() < (1 if device == "cpu" else 8)
            if not auto_reset:
                iterator.reset()


def test_every_field_arrives_as_the_loader_gives_it(tree):
    image = emlio.Image(size=8, crop="random", mean=0.5)
    fields = {
        "image": image,
        "whole": emlio.Image(layout="HWC", mode="L"),
        "half": emlio.Image(size=4, dtype="float16"),
        "crop": emlio.Crop(image),
        "size": emlio.Size(image),
    }
    kinds = emlio.Bytes, emlio.Label, emlio.Index, emlio.Key, emlio.Valid, emlio.Seed
    fields |= {kind.__name__: kind() for kind in kinds}

    with emlio.Loader(tree, 4, fields) as loader:

        def graph():
            nodes = emlio.dali.external_source(loader)
            assert list(nodes) == list(fields)
            return tuple(nodes.values())

        batches = run_epoch(pipeline_of(graph))
    gc.collect()
    assert [output.layout() for output in batches[0][:3]] == ["CHW", "HWC", "CHW"]
    for batch, expected in zip(batches, emlio.Loader(tree, 4, fields), strict=True):
        expected["Key"] = [np.frombuffer(os.fsencode(key), np.uint8) for key in expected["Key"]]
        for output, column in zip(batch, expected.values(), strict=True):
            assert len(output) == len(column)
            for i, sample in enumerate(column):
                np.testing.assert_array_equal(np.array(output[i]), sample, strict=True)


@pytest.mark.parametrize("field", [emlio.Bytes(), emlio.Record()], ids=repr)
def test_a_lone_field_gives_a_lone_node(tmp_path, field):
    write_numbered(tmp_path, 6)
    loader = emlio.Loader(tmp_path, 4, field)
    batches = run_epoch(pipeline_of(lambda: emlio.dali.external_source(loader)))
    samples = [np.array(sample).tobytes() for (output,) in batches for sample in output]
    assert samples == [s.tobytes() for batch in emlio.Loader(tmp_path, 4, field) for s in batch]


def test_set_epoch_and_state_apply_to_the_pass_that_dali_begins_next(tree, caplog):
    epochs = order(tree, 6)
    with emlio.Loader(tree, 4, FIELDS) as earlier:
        earlier.set_epoch(2)
        list(itertools.islice(earlier, 2))
    with emlio.Loader(tree, 4, FIELDS) as loader:
        pipeline = decoding(loader)
        loader.load_state_dict(earlier.state_dict())
        assert numbers_of(run_epoch(pipeline)) == epochs[2][2:]
        loader.set_epoch(5)
        assert numbers_of(run_epoch(pipeline)) == epochs[5]
    assert not caplog.records


@pytest.mark.parametrize("batch_size", [4, 32])
def test_set_epoch_may_name_the_epoch_that_dali_has_begun(tree, batch_size):
    with emlio.Loader(tree, batch_size, FIELDS) as loader:
        pipeline = decoding(loader, batch_size=batch_size)
        iterator = DALIGenericIterator(pipeline, ["image", "number"], auto_reset=True)
        for epoch, expected in enumerate(order(tree, 3, batch_size)):
            loader.set_epoch(epoch)
            assert [batch["number"].tolist() for (batch,) in iterator] == expected
        with pytest.raises(ValueError, match="epoch 3: call set_epoch before"):
            loader.set_epoch(7)
        with pytest.raises(ValueError, match="call load_state_dict before"):
            loader.load_state_dict({})


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("way", ["run", "iterator", "auto_reset"])
def test_state_counts_what_the_pipeline_has_delivered(tree, depth, way):
    with emlio.Loader(tree, 4, FIELDS) as loader, emlio.Loader(tree, 4, FIELDS) as plain:
        pipeline = decoding(loader, prefetch_queue_depth=depth)
        batches = iter(pipeline.run, None)
        if way != "run":
            batches = DALIGenericIterator(pipeline, ["x", "y"], auto_reset=way == "auto_reset")
        for _ in range(2):
            assert loader.state_dict() == plain.state_dict()
            for _ in zip(batches, plain, strict=True):
                assert loader.state_dict() == plain.state_dict()
            if way == "run":
                pipeline.reset()
                batches = iter(pipeline.run, None)
            elif way == "iterator":
                batches.reset()


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_the_pipeline_is_as_far_ahead_of_step_as_the_manual_says(tree, depth):
    with emlio.Loader(tree, 2, FIELDS) as loader:
        pipeline = decoding(loader, prefetch_queue_depth=depth)
        for delivered in 1, 2, 3:
            pipeline.run()
            assert loader.step == delivered + depth - 1
    with emlio.Loader(tree, 2, FIELDS) as loader:
        iterator = DALIGenericIterator(decoding(loader, prefetch_queue_depth=depth), ["x", "y"])
        for delivered in 1, 2, 3:
            next(iterator)
            assert loader.step == delivered + depth


@pytest.mark.parametrize("place", [0, 1, 5])
def test_a_data_error_reaches_the_user_as_itself(tmp_path, place):
    write_pictures(tmp_path, classes=1, each=6)
    write_file(tmp_path / f"class00/{place:05}.jpg", picture(0)[:-60])
    fields = emlio.Image(size=8), emlio.Index()

    def pipeline():
        loader = emlio.Loader(tmp_path, 1, fields, shuffle=False)
        return pipeline_of(lambda: emlio.dali.external_source(loader))

    with pytest.raises(emlio.DataError, match=rf"{place:05}\.jpg.*cut short"):
        run_epoch(pipeline())
    with pytest.raises(emlio.DataError, match=rf"{place:05}\.jpg.*cut short"):
        list(DALIGenericIterator(pipeline(), ["image", "number"]))


def test_run_goes_on_after_a_source_error_with_nothing_lost(tree, serve):
    daemon = serve(tree)
    with emlio.Loader(daemon.url, 2, FIELDS, prefetch_bytes=1, timeout=0.5) as loader:
        pipeline = decoding(loader)
        batches = [pipeline.run()]
        daemon.kill()
        with pytest.raises(emlio.SourceError, match=daemon.address):
            while True:
                batches.append(pipeline.run())
        daemon.start()
        assert [numbers_of(batches + run_epoch(pipeline))] == order(tree, 1, 2)


@pytest.mark.parametrize("batch_size", [4, 32])
@pytest.mark.parametrize("auto_reset", [False, True])
def test_a_receiver_gives_its_senders_epochs_and_no_more(tree, push, auto_reset, batch_size):
    receiver = push.receiver(FIELDS)
    sender = push.sender(tree, receiver, "--epochs=3", batch_size=batch_size)
    pipeline = decoding(receiver, batch_size=batch_size)
    iterator = DALIGenericIterator(pipeline, ["image", "number"], auto_reset=auto_reset)

    def epoch():
        numbers = [batch["number"].tolist() for (batch,) in iterator]
        if not auto_reset:
            iterator.reset()
        return numbers

    assert [epoch() for _ in range(3)] == order(tree, 3, batch_size)
    sender.finish()
    with pytest.raises(emlio.Error, match="epoch"):
        epoch()


def test_wrong_calls_are_refused(tree):
    loader = emlio.Loader(tree, 8, FIELDS)
    with pytest.raises(ValueError, match="inside a pipeline_def"):
        emlio.dali.external_source(loader)
    with pytest.raises(ValueError, match="batch_size is 8"):
        decoding(loader, batch_size=4)
    for other in [], emlio.dali.Loader(tree, 4, FIELDS):
        with pytest.raises(ValueError, match=r"expected an emlio\.Loader"):
            decoding(other)
