"""No secret that a user gives EMLIO comes out again, wherever and however wrongly it is given."""

import base64
import contextlib
import itertools
import logging
import pickle
from functools import partial

import pytest

import emlio
from tests.support.faulty_http import faulty_server
from tests.support.network import Peer, Proxy
from tests.support.processes import again, run_emlio
from tests.support.writers import write_file, write_numbered, write_pictures

SECRET = "Sw0rdf1sh"
# It also travels in these forms.
FORMS = [SECRET.encode(), base64.b64encode(f"ann:{SECRET}".encode())]


def assert_clean(*things):
    for thing in things:
        data = thing if isinstance(thing, bytes | bytearray) else ascii(thing).encode()
        assert not any(form in data for form in FORMS), thing


def assert_clean_files(*folders):
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    assert files
    for path in files:
        assert_clean(str(path), path.read_bytes())


def command(*args, status=0, **options):
    result = run_emlio(*args, status=status, **options)
    assert_clean(result.stdout, result.stderr)
    return result


def any_failure(*args, **options):
    result = run_emlio(*args, status=None, **options)
    assert result.returncode in (1, 2), args
    assert_clean(result.stdout, result.stderr)


@contextlib.contextmanager
def failing(kind=(emlio.Error, ValueError)):
    with pytest.raises(kind) as raised:
        yield
    error = raised.value
    while error:
        assert_clean(str(error), error, vars(error), pickle.dumps(error))
        error = error.__cause__ or error.__context__


@pytest.fixture(autouse=True)
def clean_log(caplog):
    caplog.set_level(logging.DEBUG, "emlio")
    yield
    assert_clean([record.getMessage() for record in caplog.get_records("call")])


@pytest.fixture
def web(tmp_path_factory):
    """A web server with pictures/ and shards/. web.signed(path) is a URL full of secrets."""
    root = tmp_path_factory.mktemp("web")
    write_numbered(root / "shards", 6, 6)
    write_pictures(root / "pictures", 1, 2)
    with faulty_server(root) as running:
        running.host = running.url.removeprefix("http://")
        running.signed = lambda path: f"http://ann:{SECRET}@{running.host}/{path}?x={SECRET}"
        running.source = running.signed("shards/{000..001}.tfrecord")
        yield running


def test_what_is_read_and_stored_holds_none(web, tmp_path, index_dir):
    cache = emlio.Cache("1M", tmp_path / "cache", "64M", secret=SECRET)
    mix = emlio.Mix([(web.source, 1), ([web.source.encode()], 2)])
    options = {"token": SECRET, "cache": cache, "energy": tmp_path / "energy.lp"}
    for source in web.source, mix:
        with emlio.Loader(source, 4, (emlio.Key(), emlio.Label()), **options) as loader:
            assert_clean(list(loader), loader, loader.dataset, cache, mix)
            assert_clean(loader.stats(), loader.state_dict())
    assert {request.path.partition("?")[2] for request in web.requests} == {f"x={SECRET}"}

    command("info", web.source, "--json")
    command("index", web.source, "--export", tmp_path / "indexes")
    command("read", web.source, "--json", "--cache-dir", tmp_path / "cache", "--cache-disk", "64M")
    command("verify", web.source)
    command("pack", web.source, "--out", tmp_path / "packed")
    command("energy", "report", tmp_path / "energy.lp", "--html", tmp_path / "energy.html")
    command("energy", "run", "--to", tmp_path / "run.lp", "--", "true", web.source)
    assert_clean_files(tmp_path, index_dir)


@pytest.mark.parametrize("fault", [403, 404, 500, "reset", "login page"])
def test_a_failing_store_gives_none_away_even_through_a_daemon(
    web, serve, tmp_path, monkeypatch, fault
):
    tokens = write_file(tmp_path / "tokens", b"the-token-of-an-admin admin")
    monkeypatch.setenv("EMLIO_TOKEN", "the-token-of-an-admin")
    flags = ("--cache-dir", tmp_path / "cache", "--cache-disk", "64M", "--energy", tmp_path / "lp")
    daemons = (
        serve(web.source, "--log-format", "json"),
        serve(f"default={web.source}", *flags, "--token-file", tokens),
    )
    with Proxy(daemons[0]) as plain, Proxy(daemons[1]) as cached:
        command("cache", "ls", cached.url)
        command("cache", "free", f"{cached.url}/default")
        sources = web.source, plain.url, cached.url
        loaders = [
            again(partial(emlio.Loader, source, 4, emlio.Record(), timeout=0.3), emlio.SourceError)
            for source in sources
        ]
        web.always = fault
        for loader in loaders:
            with loader, failing():
                list(loader)
            assert_clean(loader.stats())
        any_failure("info", web.source, "--timeout", "100ms")
        web.always = 403  # at which a daemon gives up at once
        any_failure("info", plain.url)
        any_failure("cache", "sync", cached.url)
        assert_clean(*plain.received.values(), *cached.received.values())
    for daemon in daemons:
        daemon.stop()
        assert_clean(daemon.stderr)
    assert_clean_files(tmp_path)


# HOST refuses connections. None of these names another host, however it is taken apart.
MISTYPED = [
    "http://ann:SECRET@HOST/a.tar?sig=SECRET",
    "HTTP://SECRET@HOST/a.tar?SECRET",
    "http:/ann:SECRET@HOST/a.tar?X-Amz-Signature=SECRET&X-Amz-Security-Token=SECRET",
    "http:///ann:SECRET@HOST/a.tar",
    "http//ann:SECRET@HOST/a.tar",
    " http://ann:SECRET@HOST/a.tar",
    "htp://ann:SECRET@HOST/a.tar?token=SECRET",
    "ann:SECRET@HOST/a.tar",
    "HOST/a.tar?db=a&p=SECRET&next=http://HOST",
    "http://ann:x/SECRET@HOST/a.tar",
    "http://ann:x?SECRET@HOST/a.tar",
    "http://ann:x#SECRET@HOST/a.tar",
    "http://ann:SECRET@HOST:x/a.tar",
    "http://ann:SECRET@[HOST/a.tar",
    "http://ann:SECRET%00@HOST/a.tar",
    "http://ann:SECRET@HOST/a.tar?sig=SECRET#format=none",
    "s3://key:SECRET@bucket/a.tar",
    "s3://key:x/SECRET@bucket/a.tar",
    "s3://bucket/a.tar?X-Amz-Signature=SECRET",
    "emlio://SECRET@HOST/train",
    "emlio://ann:SECRET@HOST/train",
    "emlio://HOST/train?token=SECRET",
    "emlio://HOST/train#token=SECRET",
    "tcp://ann:SECRET@HOST",
]


@pytest.fixture
def mistyped(refusing_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    host = refusing_url.removeprefix("emlio://")
    return [url.replace("SECRET", SECRET).replace("HOST", host) for url in MISTYPED]


def test_a_mistyped_url_is_not_quoted_in_python(mistyped, tmp_path):
    pictures = write_pictures(tmp_path / "pictures", 1, 1)
    for url in mistyped:
        for source in url, [pictures, url], f"{pictures}#annotations={url}":
            with failing():
                emlio.open(source, timeout=0.01)
        with failing():
            emlio.Mix([url, 1])
        with failing():
            emlio.Mix([(url,)])
        assert_clean(emlio.Mix([(url, 1), ((url,), 1)]))


@pytest.mark.parametrize(
    "source",
    [
        "/data/12:30/a@2x-??.tar#format=tar",
        "http://h:81/a@b.tar",
        "emlio://[::1]:1,b:2/a@b#length=5",
    ],
)
def test_a_source_without_secrets_is_shown_as_it_is(source):
    assert repr(emlio.Mix([(source, 1)])) == f"Mix([({source!r}, 1.0)])"


def test_a_mistyped_url_is_not_quoted_by_commands(mistyped):
    for url in mistyped:
        any_failure("info", url, "--timeout", "10ms")
        any_failure("energy", "report", url)


def test_a_url_in_the_wrong_place_is_not_quoted(mistyped, tmp_path):
    shards, url = write_numbered(tmp_path / "shards", 1), mistyped[0]
    for args in [
        (url,),
        ("energy", "record", url),
        ("cache", "ls", url),
        ("cache", url),
        ("top", url),
        ("info", url.replace("http", "emlios")),
        ("simulate", url),
        ("index", shards, "--import", url),
        ("info", shards, "--token-file", url),
        ("info", shards, "--token", SECRET),
        ("info", shards, f"--token={SECRET}"),
        ("read", shards, "--epochs", url),
        ("push", shards, "--to", url, "--batch-size", 1),
        ("serve", shards, "--listen", url),
        ("serve", shards, "--listen", "127.0.0.1:0", "--cache-ram", "8M", "--peers", url),
    ]:
        any_failure(*args)
    with failing():
        emlio.Receiver(url, emlio.Index())
    with failing():
        emlio.Loader(shards, 1, emlio.Index(), cache=emlio.Cache("1M", peers=[url])).peek()


@pytest.mark.parametrize(
    "line", ["URL", "URL = 1", "threads = URL", "[URL]", "[datasets]\na = URL"]
)
@pytest.mark.sanitized
def test_a_url_in_a_daemons_configuration_is_not_quoted(tmp_path, line):
    text = line.replace("URL", f"http:/ann:{SECRET}@127.0.0.1/a.tar?sig={SECRET}")
    config = write_file(tmp_path / "emlio.conf", text.encode())
    any_failure("serve", "--config", config, "--listen", "127.0.0.1:0", "--log-format", "json")


def test_a_proxys_password_is_not_quoted(web):
    for proxy in f"http://ann:{SECRET}@[", f"gopher://ann:{SECRET}@{web.host}":
        environment = {"http_proxy": proxy, "no_proxy": ""}
        any_failure("info", web.source, "--timeout", "50ms", env=environment)


def echo(status, form):
    """A web server that answers with the request's own headers, put into `form`."""

    def talk(connection):
        with connection.makefile("rb") as stream:
            lines = list(itertools.takewhile(bool, map(bytes.strip, stream)))
        telling = (line for line in lines if line.lower().startswith((b"author", b"x-amz-sec")))
        body = form % b" ".join(sorted(telling, key=len))
        head = b"HTTP/1.1 %d No\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
        connection.sendall(head % (status, len(body)) + body)
        while connection.recv(1 << 16):
            continue

    return Peer(talk)


@pytest.mark.parametrize("place", ["environment", "file"])
def test_aws_keys_are_not_quoted_even_if_the_server_does(tmp_path, place):
    keys = {"aws_access_key_id": f"AK{SECRET}", "aws_secret_access_key": f"{SECRET}/1"}
    keys |= {"aws_session_token": f"{SECRET}+2"}
    text = "[default]\n" + "".join(f"{name} = {value}\n" for name, value in keys.items())
    environment = {name.upper(): value for name, value in keys.items()}
    if place == "file":
        file = write_file(tmp_path / "credentials", text.encode())
        environment = {"AWS_SHARED_CREDENTIALS_FILE": str(file)}
    with echo(403, b"<Error><Code>InvalidToken</Code><Message>%s</Message></Error>") as s3:
        environment["AWS_ENDPOINT_URL"] = f"http://ann:{SECRET}@{s3.address}"
        assert "Credential=" in command("info", "s3://b/a", status=1, env=environment).stderr
        for name in "AWS_ACCESS_KEY_ID", "AWS_ENDPOINT_URL":
            any_failure("info", "s3://b/a", env=environment | {name: f"ann:{SECRET} @"})


@pytest.mark.parametrize("form", [b'{"error": "%s"}', b"%s"], ids=["influx", "proxy"])
@pytest.mark.parametrize(
    "url",
    [
        "http://ann:SECRET@HOST/write?db=a",
        "http://HOST/write?db=a&u=ann&p=SECRET",
        "http://HOST/api/v2/write?org=o&bucket=b&token=SECRET",
        "http://HOST/api/v2/write?org=o&bucket=b",
        "http://ann@HOST/a",
    ],
)
def test_influxdbs_secrets_are_not_quoted_even_if_the_server_does(tmp_path, monkeypatch, url, form):
    monkeypatch.setenv("INFLUX_TOKEN", SECRET)
    with echo(401, form) as influx:
        url = url.replace("SECRET", SECRET).replace("HOST", influx.address)
        with emlio.energy.Monitor(url, spool_dir=tmp_path) as monitor:
            pass
        assert_clean(monitor, monitor.summary())
        assert "Authorization" in command("energy", "report", url, status=1).stderr
    assert_clean_files(tmp_path)


def test_a_token_is_neither_sent_nor_shown(serve, tmp_path, monkeypatch):
    tokens = write_file(tmp_path / "tokens", f"{SECRET} default\n".encode())
    daemon = serve(write_numbered(tmp_path / "shards", 4), "--token-file", tokens)
    with Proxy(daemon) as proxy:
        with emlio.Loader(proxy.url, 2, emlio.Index(), token=SECRET) as loader:
            assert_clean(list(loader), loader, loader.stats(), loader.state_dict())
        for token in f"{SECRET}x", f"{SECRET}\0", [SECRET]:
            with failing():
                emlio.open(proxy.url, token=token)
        monkeypatch.setenv("EMLIO_TOKEN", SECRET)
        command("read", proxy.url, "--json")
        any_failure("cache", "pin", f"{proxy.url}/default")
        any_failure("info", f"{proxy.url}/other")
        assert_clean(*proxy.sent.values(), *proxy.received.values(), daemon.stderr)
