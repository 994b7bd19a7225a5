"""The order and the draws: as docs/internals/order.md defines them, and as random as NumPy's."""

import collections
import itertools
import math

import numpy as np
import pytest

import emlio
from tests.support.writers import frame, picture, write_file, write_tfrecord

MASK = 2**64 - 1


def mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
    return x ^ x >> 31


def fold(h, *numbers):
    for number in numbers:
        h = mix(mix(h + 0x9E3779B97F4A7C15 & MASK) ^ number)
    return h


def permuted(key, units):
    bits = max(8, (units - 1).bit_length())
    lows, highs = 2 ** (bits // 2), 2 ** (bits - bits // 2)
    keys = [fold(key, i) for i in range(10)]

    def once(x):
        high, low = divmod(x, lows)
        for i in range(0, 10, 2):
            low = (low + mix(high ^ keys[i])) % lows
            high = (high + mix(low ^ keys[i + 1])) % highs
        return high * lows + low

    for unit in range(units):
        x = once(unit)
        while x >= units:
            x = once(x)
        yield x


def documented_order(shuffle, seed, epoch, count):
    key = fold(1, seed, epoch)
    if shuffle is True:
        return list(permuted(key, count))
    run = min(max(count // 8, 1), 64)
    starts = [run * j for j in permuted(key, -(-count // run))]
    numbers = (x for start in starts for x in range(start, min(start + run, count)))
    return [(x + fold(key, 10) % count) % count for x in numbers]


def documented_crop(v, height, width):
    def real(draw, low, high):
        return low + (high - low) * ((fold(v, draw) >> 11) / 2**53)

    for draw in range(1, 40, 4):
        area = width * height * real(draw, 0.08, 1)
        ratio = math.exp(real(draw + 1, math.log(3 / 4), math.log(4 / 3)))
        w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < w <= width and 0 < h <= height:
            top, left = fold(v, draw + 2) % (height - h + 1), fold(v, draw + 3) % (width - w + 1)
            return [top, left, h, w]
    w = round(height * 4 / 3)
    return [0, (width - w) // 2, height, w]


@pytest.fixture
def orders(tmp_path):
    """orders(count, epochs, ...) is an array with one epoch's samples in each row."""

    def read(count, epochs=1, first=0, **options):
        path = write_file(tmp_path / f"{count}.tfrecord", frame(b"") * count)
        with emlio.Loader(path, count, (emlio.Index(),), **options) as loader:
            loader.set_epoch(first)
            return np.array([index for _ in range(epochs) for (index,) in loader])

    return read


@pytest.mark.parametrize("shuffle", [True, "block"])
@pytest.mark.parametrize("count", [1, 2, 7, 65, 256, 257, 1000, 4099])
def test_the_order_is_as_documented(orders, shuffle, count):
    for seed, epoch in [(0, 0), (7, 3), (MASK, 2**40)]:
        (order,) = orders(count, first=epoch, seed=seed, shuffle=shuffle)
        assert order.tolist() == documented_order(shuffle, seed, epoch, count)
        assert sorted(order) == list(range(count))


@pytest.mark.parametrize(("height", "width"), [(48, 64), (12, 200)])
def test_the_draws_are_as_documented(tmp_path, height, width):
    path = write_tfrecord(tmp_path / "a", [{"image": picture(0, height, width)}] * 200)
    first = emlio.Image(size=8)
    second = emlio.Image(size=8, crop="random", flip=True)
    fields = (first, second, emlio.Crop(second), emlio.Index())
    with emlio.Loader(path, 200, fields, seed=5) as loader:
        loader.set_epoch(2)
        ((_, _, crops, samples),) = loader
    for crop, sample in zip(crops.tolist(), samples.tolist(), strict=True):
        v = fold(2, 5, 2, sample, 0, 1)
        assert crop == [*documented_crop(v, height, width), fold(v, 0) >> 63]


def test_the_draws_of_repeats_are_as_documented(tmp_path):
    path = write_tfrecord(tmp_path / "a", [{"image": picture(0)}] * 20)
    image = emlio.Image(size=8, crop="random")
    fields = (emlio.Image(size=8), image, emlio.Crop(image), emlio.Index(), emlio.Seed())
    with emlio.Loader(path, 20, fields, seed=5, repeats=3) as loader:
        loader.set_epoch(1)
        ((_, _, crops, samples, seeds),) = loader
    for position, sample in enumerate(samples.tolist()):
        group, copy = divmod(position, 3)
        assert sample == documented_order(True, 5, 0, 20)[7 + group]
        key = fold(2, 5, 1, sample, 2**62 + group)
        assert crops[position, :4].tolist() == documented_crop(fold(key, 1 ^ copy << 16), 48, 64)
        assert seeds[position] == fold(key, 2**32 - 1 ^ copy << 16) >> 1


def chi_square_score(counts, cells):
    """In standard deviations from what uniform draws over `cells` would give."""
    expected = sum(counts) / cells
    statistic = sum(count**2 for count in counts) / expected - sum(counts)
    return abs(statistic - (cells - 1)) / math.sqrt(2 * (cells - 1))


@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_every_permutation_of_a_few_samples_is_equally_likely(orders, count):
    seen = collections.Counter(map(tuple, orders(count, 3000)))
    assert len(seen) == math.factorial(count)
    assert chi_square_score(seen.values(), len(seen)) < 4


@pytest.mark.parametrize("count", [17, 64, 256, 300])
def test_stored_neighbours_land_at_unrelated_positions(orders, count):
    positions = np.argsort(orders(count, 600))
    for stride in (1, 16):
        gaps = (positions[:, stride:] - positions[:, :-stride]) % count
        assert chi_square_score(np.bincount(gaps.ravel())[1:].tolist(), count - 1) < 4


@pytest.mark.parametrize(
    ("classes", "each", "batch", "epochs"), [(100, 1000, 250, 3), (10, 10, 10, 200), (4, 3, 4, 800)]
)
def test_class_sorted_data_mixes_as_under_numpy(orders, classes, each, batch, epochs):
    def variety(order):
        labels = np.sort(order.reshape(-1, batch) // each)
        return 1 + (np.diff(labels) > 0).sum(axis=1)

    random = np.random.default_rng(0)
    ours = variety(orders(classes * each, epochs))
    theirs = variety(np.array([random.permutation(classes * each) for _ in range(epochs)]))
    assert abs(ours.mean() - theirs.mean()) < 4 * theirs.std() * math.sqrt(2 / len(theirs))
    assert ours.std() == pytest.approx(theirs.std(), rel=0.1)


@pytest.mark.parametrize("shuffle", [True, "block"])
def test_no_seed_and_epoch_is_related_to_another(orders, shuffle):
    count, run = 20_000, 64 if shuffle == "block" else 1
    drawn = [order for seed in range(3) for order in orders(count, 3, seed=seed, shuffle=shuffle)]
    for a, b in itertools.combinations(drawn, 2):
        assert (a == b).sum() <= 8 * run
        assert abs(np.corrcoef(a, b)[0, 1]) < 4 / math.sqrt(count / run)


def test_the_block_shuffle_reads_runs_of_neighbours(orders):
    for order in orders(10_000, 3, shuffle="block"):
        assert (np.diff(order) == 1).mean() > 62 / 64


def test_state_of_version_1_still_opens(tmp_path):
    path = write_tfrecord(tmp_path / "a.tfrecord", [{"label": i} for i in range(20)])
    dataset = {"samples": 20, "shards": 1, "bytes": 360, "fingerprint": "4899a0b58770d735"}
    state = {"version": 1, "epoch": 3, "position": 12, "seed": "9", "shuffle": "true"}
    with emlio.Loader(path, 8, (emlio.Label(),), seed=9) as loader:
        loader.load_state_dict(state | {"dataset": dataset})
        assert [labels.tolist() for (labels,) in loader] == [[7, 2, 16, 10, 14, 6, 1, 13]]
