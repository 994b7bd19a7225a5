"""Fixtures for every test. The helpers behind them are in support/."""

import collections
import contextlib
import functools
import gc
import importlib
import os
import random
import socket

import hypothesis
import pytest

pytest.register_assert_rewrite("tests.support.cluster", "tests.support.processes")

from tests.support.cluster import READER, SHARDS, Cluster, write_shards  # noqa: E402
from tests.support.faulty_http import faulty_server  # noqa: E402
from tests.support.processes import ROOT, Daemon, missing, run_python  # noqa: E402
from tests.support.pushing import Pushing  # noqa: E402

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks the network for a new version

hypothesis.settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[
        hypothesis.HealthCheck.function_scoped_fixture,
        hypothesis.HealthCheck.too_slow,
    ],
)
hypothesis.settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption("--cases", type=int, metavar="N", help="run at most N cases of each test")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "serve" in item.fixturenames:
            item.add_marker(pytest.mark.daemon)
        if {"peers", "tensorflow"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
        if "tensorflow" in item.fixturenames:  # so that only one worker imports it
            item.add_marker(pytest.mark.xdist_group("tensorflow"))
    yield
    if most := config.getoption("--cases"):
        items[:] = thinned(items, most)


def thinned(items, most):
    tests, kept = collections.defaultdict(list), set()
    for item in items:
        tests[item.path, item.originalname].append(item)
    for (_, name), cases in tests.items():
        kept.update(random.Random(name).sample(cases, min(most, len(cases))))
    return [item for item in items if item in kept]


def pytest_collection_finish():
    """A collector that walked all that is imported would stall the servers in this process."""
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not importlib.import_module("torch").cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch, request):
    """No token, no cloud account, and no ranks from a launcher that may have started the tests."""
    ranks = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "LOCAL_SIZE", "NODE_RANK")
    ranks += ("MASTER_ADDR", "OMPI_", "MV2_", "PMI_", "MPI_LOCAL", "SLURM_")
    for name in list(os.environ):
        if name.startswith(
            (
                *ranks,
                "AWS_",
                "EMLIO_TOKEN",
                "EMLIO_PLAINTEXT",
                "EMLIO_ENERGY",
                "EMLIO_NODE",
                "EMLIO_MAX_",
                "INFLUX_TOKEN",
            )
        ):
            monkeypatch.delenv(name)
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setenv("EMLIO_NVML_LIBRARY", "/dev/null")  # hides this machine's GPUs
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")  # so that s3:// is never Amazon
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")


@pytest.fixture(autouse=True)
def index_dir(monkeypatch, tmp_path_factory):
    """An empty $EMLIO_INDEX_DIR, outside tmp_path so that tmp_path can be a source."""
    path = tmp_path_factory.mktemp("index")
    monkeypatch.setenv("EMLIO_INDEX_DIR", str(path))
    return path


@pytest.fixture
def serve(tmp_path_factory, index_dir, plain_environment):
    """serve(*args) gives a ready Daemon. It must exit cleanly when the test ends."""
    with contextlib.ExitStack() as running:

        def start(*args, **popen_options):
            daemon = Daemon(args, tmp_path_factory.mktemp("daemon") / "stderr", **popen_options)
            running.callback(daemon.stop)
            daemon.start()
            return daemon

        yield start


@pytest.fixture(params=["local", pytest.param("daemon", marks=pytest.mark.daemon)])
def route(request):
    """route(path, ...) gives a source for those paths: themselves, then a daemon's URL."""
    if request.param == "local":
        return lambda *paths: paths[0] if len(paths) == 1 else list(paths)
    serve = request.getfixturevalue("serve")
    return lambda *paths: serve(*paths).url


@pytest.fixture
def cluster(serve, tmp_path_factory, monkeypatch):
    """cluster(*sources) gives ready daemons that share a cache."""

    def start(*sources, flags=(), count=3, tier="ram"):
        monkeypatch.setenv("EMLIO_TOKEN", READER)
        return Cluster(serve, tmp_path_factory.mktemp("cluster"), sources, flags, count, tier)

    return start


@pytest.fixture
def push():
    """Makes receivers and senders, and ends them with the test."""
    with contextlib.ExitStack() as stack:
        yield Pushing(stack)


@pytest.fixture(scope="session")
def shards(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("shards"))


@pytest.fixture
def origin(shards):
    """A web server that counts what it sends of the shards."""
    with faulty_server(shards) as server:
        server.source = f"{server.url}/{{00..{SHARDS - 1}}}.tfrecord"
        yield server


@pytest.fixture
def refusing_url():
    """A loopback port that refuses connections, and that nothing else can take meanwhile."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"emlio://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture(scope="session")
def peers():
    """peers(code, *args) is run_python where torch, torchvision and DALI can be imported."""
    if not (ROOT / "build/peers/packages.txt").exists():
        missing("needs PyTorch: install micromamba (mamba.readthedocs.io), then run `make peers`")
    return functools.partial(run_python, python=ROOT / "build/peers/bin/python")


@pytest.fixture(scope="session")
def tensorflow():
    """The tensorflow module, which takes seconds to import."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    try:
        module = importlib.import_module("tensorflow")
    except ModuleNotFoundError:
        missing("needs TensorFlow, which `make test` installs where it has a wheel")
    gc.collect()
    gc.freeze()
    return module
