"""The work of a transform and of DALI is the loader's, and not training's."""

import subprocess
import sys
import time

import pytest
from nvidia.dali import fn, pipeline_def

import emlio
from tests.support.writers import write_pictures

pytestmark = pytest.mark.unsanitized

SAMPLES, EACH = 16, 0.02
BURN = f"import time\nwhile time.process_time() < {3 * EACH}: pass"


@pytest.fixture(autouse=True)
def no_counters(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("EMLIO_POWERCAP_DIR", str(tmp_path_factory.mktemp("powercap")))
    monkeypatch.setenv("EMLIO_ENERGY_MODEL", "1,11")  # so a CPU second costs 10 J


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("tree"), classes=2, each=SAMPLES // 2)


def burn(sample, seconds=EACH):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass
    return sample


def burn_in_a_child(sample):
    subprocess.run([sys.executable, "-S", "-c", BURN], check=True)
    return sample


def check(monitor, loader, least):
    """The monitor and stats() agree on the loader's CPU seconds, which are `least` or more."""
    summary, energy = monitor.summary(), loader.stats()["energy"]
    loading = summary["loader"]["cpu_seconds"]
    assert loading >= least
    for figure in (energy, energy["trainer"]):
        assert figure["cpu_seconds"] == pytest.approx(loading, rel=0.15)
        assert figure["joules"] == pytest.approx(10 * figure["cpu_seconds"])
        assert figure["joules_per_epoch"] == pytest.approx(SAMPLES * figure["joules_per_sample"])


@pytest.mark.parametrize(("workers", "transform"), [(0, burn), (2, burn), (2, burn_in_a_child)])
def test_a_transform_is_the_loaders(tree, workers, transform):
    make = emlio.torch.Loader
    with (
        emlio.energy.Monitor(interval=60) as monitor,
        make(tree, 4, emlio.Index(), transform=transform, workers=workers) as loader,
    ):
        for _ in loader:
            burn(None, 0.05)
    check(monitor, loader, SAMPLES * EACH)
    assert monitor.summary()["training"]["cpu_seconds"] > 0.19


def test_each_loader_has_its_own_workers(tree):
    with (
        emlio.torch.Loader(tree, 4, emlio.Index(), transform=burn, workers=1) as heavy,
        emlio.torch.Loader(tree, 4, emlio.Index(), transform=int, workers=1) as light,
    ):
        list(zip(heavy, light, strict=True))
    costs = [loader.stats()["energy"]["cpu_seconds"] for loader in (light, heavy)]
    assert costs[0] < SAMPLES * EACH / 2 < SAMPLES * EACH < costs[1]


def others_seconds():
    return time.process_time() - time.thread_time()


def test_dalis_threads_are_the_loaders(tree):
    make, image = emlio.dali.Loader, emlio.Image(size=1200)
    before = others_seconds()
    with emlio.energy.Monitor(interval=60) as monitor, make(tree, 4, image, device="cpu") as loader:
        for _ in range(3):
            list(loader)
    check(monitor, loader, 0.85 * (others_seconds() - before))


def test_so_are_those_of_a_pipeline_that_a_loader_feeds(tree):
    @pipeline_def(batch_size=4, num_threads=2)
    def graph():
        return fn.resize(fn.decoders.image(emlio.dali.external_source(loader)), size=(1200, 1200))

    before = others_seconds()
    with emlio.energy.Monitor() as monitor, emlio.Loader(tree, 4, emlio.Bytes()) as loader:
        pipeline = graph()
        for _ in range(SAMPLES // 4):
            pipeline.run()
    check(monitor, loader, 0.85 * (others_seconds() - before))
