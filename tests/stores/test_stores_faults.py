"""Stores that misbehave give the right bytes or a SourceError, and never a bad sample."""

import random
import threading

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

import emlio
from tests.support.corpus import epochs, loader_of, read, write_bulk, write_corpus
from tests.support.faulty_http import faulty_server
from tests.support.processes import again, wait_until
from tests.support.writers import write_file, write_numbered

PASSING = [
    503,
    500,
    429,
    "reset",
    "half",
    "no length",
    "short range",
    "other range",
    "ignore range",
]


@pytest.fixture
def server(tmp_path):
    with faulty_server(tmp_path) as running:
        yield running


def shards(server, kind):
    write_corpus(server.root, kind)
    return f"{server.url}/{{000..002}}.{'tar' if kind == 'tar' else 'tfrecord'}"


@pytest.mark.parametrize("kind", ["small", "tar"])
@pytest.mark.parametrize("fault", PASSING)
def test_a_passing_fault_changes_nothing(server, kind, fault):
    url, chance = shards(server, kind), random.Random(0)
    server.always = lambda _: fault if chance.random() < 0.2 else None
    assert read(url, kind, on_error="replace") == read(server.root, kind)


@pytest.mark.parametrize("fault", ["ignore range", "range as 200", "half", "short range"])
def test_a_server_that_always_does_it(server, fault):
    url, server.always = shards(server, "tar"), fault
    assert emlio.open(url).labels().tolist() == list(range(48))


@pytest.mark.parametrize("fault", ["stall", "stall halfway"])
def test_a_stalled_reply_is_asked_for_again(server, fault):
    dataset = emlio.open(shards(server, "tar"), timeout=4)
    server.faults.append(fault)
    assert read(dataset, "tar") == read(server.root, "tar")


@pytest.mark.parametrize("kind", ["small", "tar"])
@pytest.mark.parametrize("fault", [503, "reset", "stall", "other range", "login page", 400])
def test_a_lasting_fault_is_never_a_bad_sample(server, kind, fault):
    source = shards(server, kind)
    dataset = again(lambda: emlio.open(source, timeout=0.7), emlio.SourceError)
    with loader_of(dataset, kind, on_error="replace") as loader:
        server.always = fault
        with pytest.raises(emlio.SourceError, match=f"127.0.0.1:{server.server_port}"):
            epochs(loader)
        assert loader.stats()["bad_samples"] == 0
    server.always = None
    assert again(lambda: read(dataset, kind), emlio.SourceError) == read(server.root, kind)


def test_a_daemon_in_front_outlasts_faults(server, serve):
    url, chance = shards(server, "tar"), random.Random(0)
    server.always = lambda _: chance.choice(PASSING) if chance.random() < 0.2 else None
    assert read(serve(url).url, "tar") == read(server.root, "tar")


def test_closing_does_not_wait_for_a_stalled_store(server):
    loader = loader_of(shards(server, "tar"), "tar", timeout=3600)
    server.always, server.requests = "stall", []
    closer = threading.Thread(target=lambda: (wait_until(lambda: server.requests), loader.close()))
    closer.start()
    with pytest.raises(emlio.Error, match="closed"):
        epochs(loader)
    closer.join()


def test_an_object_that_has_gone(server):
    dataset = emlio.open(shards(server, "tar"))
    (server.root / "001.tar").unlink()
    with pytest.raises(emlio.DataError, match=r"001\.tar.*gone"):
        dataset.read(20, emlio.Bytes())


def test_a_shard_is_streamed_once_to_index_it_and_then_not_again(server):
    size = (write_bulk(server.root, 300) / "0.tfrecord").stat().st_size
    assert len(emlio.open(f"{server.url}/0.tfrecord")) == 300
    assert server.bytes_sent < size + 100 and len(server.requests) < 30
    server.requests.clear()
    emlio.open(f"{server.url}/0.tfrecord")
    assert len(server.requests) == 1


def test_neighbours_are_merged_on_kept_connections(server):
    write_numbered(server.root, 6400)
    dataset = emlio.open(f"{server.url}/000.tfrecord")
    server.requests.clear()
    assert dataset.labels().tolist() == list(range(6400))
    assert len(server.requests) < 6400 / 10  # 100 an epoch, and later ones are prefetched too
    assert len({request.client_address for request in server.requests}) <= 32


@pytest.fixture
def bucket(server, tmp_path, monkeypatch):
    """bucket(key) writes credentials. The server accepts only the latest, if botocore agrees."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    monkeypatch.setenv("AWS_REGION", "eu-west-3")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))

    def rotate(key):
        lines = f"[default]\naws_access_key_id={key}\naws_secret_access_key={key}/s\n"
        lines += f"aws_session_token={key}+t=\n"
        write_file(tmp_path / "credentials", lines.encode())
        signer = S3SigV4Auth(Credentials(key, f"{key}/s", f"{key}+t="), "s3", "eu-west-3")
        server.always = lambda request: None if is_signed(request, signer, server.url) else 403

    return rotate


def is_signed(handler, signer, origin):
    given = handler.headers["Authorization"]
    names = given.split("SignedHeaders=")[1].split(",")[0].split(";")
    request = AWSRequest(
        "GET", origin + handler.path, {name: handler.headers[name] for name in names}
    )
    request.context["timestamp"] = handler.headers["X-Amz-Date"]
    signature = signer.signature(
        signer.string_to_sign(request, signer.canonical_request(request)), request
    )
    return (
        given.endswith(signature)
        and handler.headers["X-Amz-Security-Token"] == signer.credentials.token
    )


def test_requests_are_signed_as_botocore_signs_them_with_the_latest_keys(server, bucket):
    write_numbered(server.root / "bucket/a b+é=&~", 5)
    bucket("first")
    dataset = emlio.open("s3://bucket/a b+é=&~/000.tfrecord", timeout=2)
    assert dataset.read(1, emlio.Label()) == 1
    bucket("second")
    assert dataset.read(2, emlio.Label()) == 2
    server.always = 403
    with pytest.raises(emlio.AuthError, match="403"):
        dataset.read(3, emlio.Label())
