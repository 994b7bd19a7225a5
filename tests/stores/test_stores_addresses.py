"""Which server is asked, for which path, and what its refusals and versions mean."""

import contextlib
import itertools
import random
import urllib.parse

import pytest

import emlio
from tests.support.corpus import read, write_corpus
from tests.support.faulty_http import faulty_server
from tests.support.writers import write_file, write_folder, write_numbered, write_tar

NEVER = 3600  # a timeout that a test cannot sit out


@pytest.fixture
def server(tmp_path, monkeypatch):
    with faulty_server(tmp_path) as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL", running.url)
        yield running


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("refs%2Fpr%2F1/a.tar", None),
        ("split=train/a+b.tar", None),
        ("split%3Dtrain/a%2Bb+c.tar", None),
        ("a:b@c/!$&'(),;.tar", None),
        ("%41%c3%a9%252F.tar", None),
        ("a b/é%.tar", ["a%20b/%C3%A9%25.tar"]),
        ("a%2Fb/x={0..1}+y.tar", ["a%2Fb/x=0+y.tar", "a%2Fb/x=1+y.tar"]),
        ("{a,b}/c/{a,b}%2Fd=.tar", [f"{x}/c/{y}%2Fd=.tar" for x in "ab" for y in "ab"]),
        ("{r%2F1,r=2,a}/data+.tar", ["r%2F1/data+.tar", "r=2/data+.tar", "a/data+.tar"]),
    ],
)
def test_a_path_is_sent_as_it_was_typed(server, typed, sent):
    sent = sent or [typed]
    for number, path in enumerate(sent):
        write_tar(server.root / urllib.parse.unquote(path), {f"{number}.cls": b"%d" % number})
    labels = emlio.open(f"{server.url}/{typed}").labels().tolist()
    assert sorted(labels) == list(range(len(sent)))
    assert server.paths >= {f"/{path}" for path in sent}
    for path in server.paths:
        assert not path.endswith(".tar") or path[1:] in sent


@pytest.mark.parametrize("name", ["what%3F.tar", "a%2a.tar"])
def test_an_escaped_wildcard_may_be_part_of_a_name(server, name):
    write_tar(server.root / urllib.parse.unquote(name), {"a.cls": b"7"})
    assert emlio.open(f"{server.url}/{name}").labels().tolist() == [7]


@pytest.mark.parametrize("rest", ["", "/", "/*.tar"])
def test_a_listed_name_follows_its_folder_as_typed(server, rest):
    write_tar(server.root / "refs/pr=1/a+b.tar", {"a.cls": b"7"})
    page = 200, {"Content-Type": "text/html"}, b'<a href="a%2Bb.tar">a+b.tar</a>'
    server.always = lambda request: page if request.path == "/refs%2Fpr=1/" else None
    assert emlio.open(f"{server.url}/refs%2Fpr=1{rest}").labels().tolist() == [7]
    assert "/refs%2Fpr=1/a%2Bb.tar" in server.paths


def refusal(code, status=403):
    return status, {}, f"<Error><Code>{code}</Code><Message>No.</Message></Error>".encode()


def bucket(server, refuse):
    """Lists s3://b as S3 does. refuse(key) gives the fault of each read."""

    def answer(request):
        url = urllib.parse.urlsplit(request.path)
        if not url.query:
            return refuse(url.path.removeprefix("/b/"))
        prefix = urllib.parse.parse_qs(url.query).get("prefix", [""])[0]
        entries = ""
        for path in sorted((server.root / "b" / prefix).glob("*")):
            if path.is_dir():
                entries += f"<CommonPrefixes><Prefix>{prefix}{path.name}/</Prefix></CommonPrefixes>"
                continue
            content, version = server.load(path)
            entries += f"<Contents><Key>{prefix}{path.name}</Key><Size>{len(content)}</Size>"
            entries += f"<ETag>{version:x}</ETag></Contents>"
        return 200, {}, f"<ListBucketResult>{entries}</ListBucketResult>".encode()

    server.always = answer


@pytest.mark.parametrize("source", ["s3://b", "s3://b/001.tar"])
@pytest.mark.parametrize("code", ["AccessDenied", "KMS.AccessDeniedException", "Unheard"])
def test_the_right_to_list_without_the_right_to_read(server, source, code):
    write_corpus(server.root / "b", "tar")
    bucket(server, lambda _: refusal(code))
    with pytest.raises(emlio.AuthError, match=f"at {server.url}: .*{code}"):
        emlio.open(source, timeout=NEVER)


def test_one_object_that_may_not_be_decrypted(server):
    write_corpus(server.root / "b", "tar")
    bucket(server, lambda _: None)
    dataset = emlio.open("s3://b", timeout=NEVER)
    bucket(server, lambda key: refusal("AccessDenied") if key == "001.tar" else None)
    with pytest.raises(emlio.AuthError, match=r"001\.tar.*AccessDenied"):
        read(dataset, "tar", on_error="replace")


def test_a_key_that_has_expired_is_waited_for(server):
    write_numbered(server.root / "b", 3)
    dataset = emlio.open("s3://b/000.tfrecord", timeout=NEVER)
    server.faults.extend([refusal("ExpiredToken", 400), refusal("InvalidAccessKeyId"), 403])
    assert dataset.read(2, emlio.Label()) == 2


@pytest.mark.parametrize("fault", [404, 400, 403, 503, "reset"])
def test_an_error_names_the_server(server, fault):
    bucket(server, lambda _: fault)
    with pytest.raises(emlio.Error, match=f"s3://b/a.tar: at {server.url}: "):
        emlio.open("s3://b/a.tar", timeout=0.3)


ARCHIVED = refusal("InvalidObjectState")


@pytest.mark.parametrize("source", ["s3://b", "s3://b/001.tar", "{}/b/001.tar"])
@pytest.mark.parametrize("reply", [ARCHIVED, refusal("BlobArchived", 409)])
def test_an_archived_shard_cannot_be_opened(server, source, reply):
    write_corpus(server.root / "b", "tar")
    bucket(server, lambda key: reply if key == "001.tar" else None)
    with pytest.raises(emlio.DataError, match=r"001\.tar.*archived"):
        emlio.open(source.format(server.url), timeout=NEVER)


@pytest.mark.parametrize("kind", ["tar", "small", "folder"])
def test_the_samples_of_an_archived_object_can_be_replaced(server, route, kind):
    if kind == "folder":
        files = {f"{name}/{i:03}.jpg": b"%d" % i for name in ("cat", "dog") for i in range(24)}
        write_folder(server.root / "b", files)
    else:
        write_corpus(server.root / "b", kind)
    bucket(server, lambda _: None)
    dataset = emlio.open(route("s3://b"), timeout=NEVER)
    bucket(server, lambda key: ARCHIVED if "001" in key else None)
    fields = emlio.Index(), emlio.Bytes()
    with (
        emlio.Loader(dataset, 4, fields) as loader,
        pytest.raises(emlio.DataError, match=r"001.*archived"),
    ):
        list(loader)
    with emlio.Loader(dataset, 4, fields, on_error="replace") as loader:
        given = [int(i) for indexes, _ in loader for i in indexes]
        lost = {1, 25} if kind == "folder" else set(range(16, 32))
        assert len(given) == 48 and set(given) == set(range(48)) - lost


@contextlib.contextmanager
def mirrors(front, choose):
    """`front` redirects to the mirror of number choose(). Each has ETags of its own."""
    with faulty_server(front.root) as first, faulty_server(front.root) as second:
        both = first, second
        for number, mirror in enumerate(both):
            mirror.always = lambda request, n=number: {"ETag": etag(front, request, n)}
        front.always = lambda r: (302, {"Location": both[choose()].url + r.path}, b"")
        yield both


def etag(server, request, number):
    path = server.root / request.path.lstrip("/")
    return f'"{number}-{server.load(path)[1] if path.exists() else 0}"'


def source_of(server, kind="tar"):
    write_corpus(server.root, kind)
    return f"{server.url}/{{000..002}}.{'tar' if kind == 'tar' else 'tfrecord'}"


def assert_a_change_is_noticed(server, dataset):
    for path in server.root.glob("001.*"):
        write_file(path, path.read_bytes()[::-1])
    with pytest.raises(emlio.DataError, match=r"001\..*changed"):
        dataset.read(20, emlio.Bytes())


@pytest.mark.parametrize("kind", ["tar", "small"])
def test_mirrors_with_etags_of_their_own(server, kind):
    source = source_of(server, kind)
    with mirrors(server, itertools.cycle([0, 1]).__next__):
        dataset = emlio.open(source)
        server.requests.clear()
        assert read(dataset, kind) == read(server.root, kind)
        assert not server.requests
        assert_a_change_is_noticed(server, dataset)


@pytest.mark.parametrize("fault", [403, 404, 500, "reset", "login page"])
def test_a_redirect_that_has_expired_is_asked_for_again(server, fault):
    source, chance = source_of(server), random.Random(0)
    with mirrors(server, lambda: chance.randrange(2)) as both:
        dataset = emlio.open(source, timeout=NEVER)
        for number in range(0, 48, 16):
            [mirror] = (m for m in both if f"/{number // 16:03}.tar" in m.paths)
            mirror.faults.append(fault)
            assert dataset.read(number, emlio.Label()) == number


def test_a_password_does_not_follow_to_a_mirror(server):
    source = source_of(server).replace("://", "://ann:hunter2@")
    with mirrors(server, lambda: 0) as (mirror, _):
        assert read(source, "tar") == read(server.root, "tar")
        assert all("Authorization" in request.headers for request in server.requests)
        assert not any("Authorization" in request.headers for request in mirror.requests)


def test_a_load_balancer_whose_servers_have_etags_of_their_own(server):
    source, chance = source_of(server), random.Random(0)
    server.always = lambda request: {"ETag": etag(server, request, chance.randrange(2))}
    dataset = emlio.open(source)
    assert read(dataset, "tar") == read(server.root, "tar")
    assert_a_change_is_noticed(server, dataset)


def test_servers_that_hold_other_bytes_are_never_blended(server):
    source, chance = source_of(server), random.Random(0)
    dataset = emlio.open(source)

    def sometimes_other(request):
        content = (server.root / request.path.lstrip("/")).read_bytes()
        return request.answer(content[::-1], 1, None) if chance.random() < 0.5 else None

    server.always = sometimes_other
    assert read(dataset, "tar") == read(server.root, "tar")


@pytest.mark.parametrize("kind", ["tar", "tokens"])
def test_a_change_is_noticed_on_a_server_that_gives_no_versions(server, kind):
    def write(seed):
        content = random.Random(seed).randbytes(1 << 19)  # too large to get checksums unasked
        if kind == "tokens":
            return write_file(server.root / "a.bin", content)
        members = {f"{i}.bin": content[i::4] for i in range(4)}
        return write_tar(server.root / "a.tar", members)

    server.always, path = "no version", write(0)
    settings = "#dtype=uint16&length=512" if kind == "tokens" else ""
    field = emlio.Tokens() if kind == "tokens" else emlio.Bytes("bin")
    dataset, local = (emlio.open(f"{at}/{path.name}{settings}") for at in (server.url, server.root))
    assert bytes(dataset.read(1, field)) == bytes(local.read(1, field))
    write(1)
    with pytest.raises(emlio.DataError, match="changed"):
        dataset.read(2, field)
