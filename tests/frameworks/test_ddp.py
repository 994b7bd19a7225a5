"""The checks of bench/training on a twentieth of Fashion-MNIST, under the real torchrun."""

import pytest

from bench.training import accuracy, resume
from bench.training.job import Job
from tests.support import fashion
from tests.support.processes import missing

SAMPLES = 3001  # so that the last step is padded, on two ranks and on three


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    if not fashion.ORIGIN.exists():
        missing("needs Debian's dataset-fashion-mnist")
    return fashion.shards(tmp_path_factory.mktemp("fashion") / "train", "train", SAMPLES)


@pytest.fixture
def job(tmp_path, serve, shards):
    return Job(tmp_path, serve(shards).url, SAMPLES, epochs=2, batch_size=32, checkpoint_steps=10)


def test_class_sorted_shards_teach_as_much_as_the_stock_loader(job):
    found = accuracy.measure(job, seeds=1)
    (stock,), (ours,), (control,) = (
        found[name] for name in (accuracy.STOCK, accuracy.EMLIO, accuracy.CONTROL)
    )
    # Seeds differ by about a point at this size, and CPUs as much as seeds do.
    assert stock > 0.75
    assert ours == pytest.approx(stock, abs=0.03)
    assert control < stock - 0.2


@pytest.mark.timeout(300)
def test_a_job_killed_twice_ends_with_the_same_weights_or_goes_on_with_three_ranks(job):
    outcome = resume.measure(job, kills=(63, 85))  # an epoch has 47 steps
    assert outcome.weights > 9000
    assert outcome.changed_weights == 0
    assert outcome.remaining == SAMPLES - (80 - 47) * 2 * 32
    assert (outcome.missed, outcome.surplus) == (0, 0)
