"""Samples that are damaged on disk: named, or replaced alike on every route."""

import logging
import zlib

import pytest

import emlio
from tests.support.corpus import SAMPLES, content, epochs, loader_of, read, spoil, write_corpus

TFRECORD_KINDS = ["small", "large"]


def rows(batches):
    """(index, checksum, valid) for each sample."""
    return [row for b in batches for row in zip(b[0], b[1], b[-1], strict=True)]


@pytest.mark.parametrize("kind", TFRECORD_KINDS)
def test_a_flipped_bit_is_named_and_never_skipped(route, tmp_path, kind):
    sound = read(write_corpus(tmp_path, kind), kind, shuffle=False)
    shard, offset = spoil(tmp_path, kind, [21])
    with loader_of(route(tmp_path), kind, shuffle=False) as loader:
        batches = iter(loader)
        assert [next(batches)[0].tolist() for _ in range(5)] == [b[0] for b in sound[:5]]
        for _ in range(2):
            with pytest.raises(
                emlio.DataError, match=rf"{shard.name}: sample 21 .*offset {offset}:"
            ):
                next(batches)
        assert (loader.step, loader.stats()["reconnects"]) == (5, 0)


@pytest.mark.parametrize("kind", TFRECORD_KINDS)
def test_a_substitute_is_sound_flagged_counted_and_logged(route, tmp_path, kind, caplog):
    damaged = {0, 21, 22, 47}
    sound = rows(read(write_corpus(tmp_path, kind), kind, count=2))
    spoil(tmp_path, kind, damaged)
    with loader_of(route(tmp_path), kind, on_error="replace") as loader:
        got = rows(epochs(loader, 2))
        assert loader.stats()["bad_samples"] == 8
    for planned, (index, checksum, valid) in zip(sound, got, strict=True):
        assert index not in damaged and checksum == zlib.crc32(content(kind, index))
        assert valid == (planned[0] not in damaged)
        assert index == planned[0] or not valid
    warnings = [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING]
    assert sum("sample 21 " in warning for warning in warnings) == 2


@pytest.mark.parametrize("kind", TFRECORD_KINDS)
def test_substitutes_depend_on_no_route_thread_count_or_world_size(serve, tmp_path, kind):
    planned = [row[0] for row in rows(read(write_corpus(tmp_path, kind), kind))]
    plans = [rows(read(tmp_path, kind, rank=rank, world_size=3)) for rank in range(3)]
    spoil(tmp_path, kind, range(0, SAMPLES, 3))
    url = serve(tmp_path).url
    expected = rows(read(tmp_path, kind, on_error="replace", threads=1))
    assert rows(read(url, kind, on_error="replace", threads=5, batch_size=7)) == expected
    outcome = dict(zip(planned, expected, strict=True))
    for rank, plan in enumerate(plans):
        got = rows(read(url, kind, on_error="replace", rank=rank, world_size=3))
        assert got == [outcome[row[0]] for row in plan]


def test_max_errors_counts_each_epoch_afresh(route, tmp_path):
    spoil(write_corpus(tmp_path, "small"), "small", [3, 21, 40])
    source = route(tmp_path)
    assert len(read(source, "small", count=3, on_error="replace", max_errors=3)) == 36
    with pytest.raises(emlio.DataError, match="max_errors=2"):
        read(source, "small", on_error="replace", max_errors=2)


@pytest.mark.parametrize("kind", TFRECORD_KINDS)
def test_a_dataset_with_no_sound_sample_ends_in_an_error(route, tmp_path, kind):
    spoil(write_corpus(tmp_path, kind), kind, range(SAMPLES))
    with pytest.raises(emlio.DataError, match="max_errors=100"):
        read(route(tmp_path), kind, on_error="replace", prefetch_bytes=1)


def test_a_deleted_image_is_replaced_alike_on_both_routes(serve, tmp_path):
    daemon = serve(write_corpus(tmp_path, "folder"))
    with emlio.open(tmp_path) as local, emlio.open(daemon.url) as remote:
        (tmp_path / "001/021.jpg").unlink()
        got = read(remote, "folder", on_error="replace")
        assert got == read(local, "folder", on_error="replace")
    assert [row[2] for row in rows(got)].count(False) == 1
