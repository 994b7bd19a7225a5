"""Tokens: who gets in, and what a listener on the wire learns."""

import base64

import pytest

import emlio
from tests.support.certificates import certificates
from tests.support.corpus import read, write_corpus
from tests.support.network import Proxy
from tests.support.processes import run_emlio
from tests.support.protocol import OPENED, Client, Refused, request
from tests.support.writers import write_file

EVERYTHING, TRAIN_ONLY = "e3b0c44298fc1c149afbf4c8", "996fb92427ae41e4649b934c"
TOKENS = f"# who may read\n{EVERYTHING} admin\n\n{TRAIN_ONLY} other,train # a team\n"


@pytest.fixture
def data(tmp_path):
    return write_corpus(tmp_path / "data", "small")


@pytest.fixture
def daemon(serve, data, tmp_path):
    tokens = write_file(tmp_path / "tokens", TOKENS.encode())
    return serve(f"train={data}", f"secret={data}", "--token-file", tokens)


def test_the_right_token_reads_the_same_batches(daemon, data, monkeypatch):
    expected = read(data, "small")
    assert read(f"{daemon.url}/secret", "small", token=EVERYTHING) == expected
    monkeypatch.setenv("EMLIO_TOKEN", TRAIN_ONLY)
    assert read(f"{daemon.url}/train", "small") == expected


@pytest.mark.parametrize("form", ["{}\n", "{}\r\n", " {}\t", "\ufeff{}\r"])
def test_blanks_around_a_clients_token_are_no_part_of_it(daemon, form):
    with emlio.open(f"{daemon.url}/train", token=form.format(TRAIN_ONLY)) as dataset:
        assert len(dataset) == 48


def test_proofs_are_pythons_hmac_whatever_the_tokens_length(serve, data, tmp_path):
    tokens = [b"t" * length for length in (1, 63, 64, 65, 300)]
    daemon = serve(data, "--token-file", write_file(tmp_path / "tokens", b"\n".join(tokens)))
    for token in tokens:
        with Client(daemon.port) as client:
            assert client.open(token=token)["shards"]


def test_other_tokens_are_refused_and_never_quoted(daemon):
    for token, name, message in [
        (None, "train", "needs a token"),
        ("", "train", "needs a token"),
        (EVERYTHING[:-1], "train", "does not accept"),
        (EVERYTHING.upper(), "absent", "does not accept"),
        (TRAIN_ONLY, "secret", "may not read"),
        (TRAIN_ONLY, "trai", "may not read"),
    ]:
        with pytest.raises(emlio.AuthError, match=message) as caught:
            emlio.open(f"{daemon.url}/{name}", token=token)
        assert daemon.address in str(caught.value)
        assert not token or token not in str(caught.value) + daemon.stderr


def test_a_token_learns_only_of_its_own_datasets(daemon):
    with pytest.raises(emlio.SourceError, match=r"serves: train$"):
        emlio.open(f"{daemon.url}/other", token=TRAIN_ONLY)
    with Client(daemon.port) as client:
        assert client.open(b"train", TRAIN_ONLY.encode())["datasets"] == [b"train"]


def test_nothing_is_read_without_a_proof(daemon):
    with Client(daemon.port) as client, pytest.raises(Refused, match="does not accept"):
        client.open(b"train")
    with Client(daemon.port) as client, pytest.raises(Refused, match="out of turn"):
        client.send(request([(0, 0)]))
        client.reply()


def test_the_token_stays_off_the_wire_and_a_handshake_cannot_be_replayed(daemon):
    with Proxy(daemon) as proxy:
        assert read(f"{proxy.url}/train", "small", token=TRAIN_ONLY)
    traffic = b"".join([*proxy.sent.values(), *proxy.received.values()])
    token = TRAIN_ONLY.encode()
    for form in (token, bytes.fromhex(TRAIN_ONLY), base64.b64encode(token), token.hex().encode()):
        assert form[:8] not in traffic
    with Client(daemon.port) as client, pytest.raises(Refused, match="does not accept"):
        client.send(proxy.sent[0])
        client.receive(OPENED)


def test_a_token_withdrawn_by_a_restart_is_an_auth_error(daemon, tmp_path):
    with emlio.open(f"{daemon.url}/train", token=TRAIN_ONLY) as dataset:
        write_file(tmp_path / "tokens", EVERYTHING.encode())
        daemon.restart()
        with pytest.raises(emlio.AuthError, match="does not accept"):
            read(dataset, "small")


def test_an_open_daemon_ignores_a_token(serve, data):
    assert read(serve(data).url, "small", token="unused") == read(data, "small")


@pytest.mark.parametrize("address", ["0.0.0.0:0", ":0", "[::]:0"])
def test_other_machines_are_let_in_only_on_request(data, address):
    result = run_emlio("serve", data, "--listen", address, status=2)
    assert "--token-file" in result.stderr and "--allow-anonymous" in result.stderr


@pytest.mark.parametrize(
    "text",
    [
        TOKENS.replace("\n", "\r\n"),
        TOKENS.replace("\n", "\r"),
        TOKENS.replace(" ", " \t"),
        TOKENS.replace(" ", "\N{NO-BREAK SPACE}"),
        f"\ufeff{TRAIN_ONLY} train",
        f"{TRAIN_ONLY} other\n\ufeff{TRAIN_ONLY} train\n",
    ],
    ids=["crlf", "cr", "tabs", "no-break-spaces", "bom", "concatenated"],
)
def test_token_files_as_editors_save_them(serve, data, tmp_path, text):
    tokens = write_file(tmp_path / "tokens", text.encode())
    daemon = serve(f"train={data}", f"secret={data}", "--token-file", tokens)
    with Client(daemon.port) as client:
        assert client.open(b"train", TRAIN_ONLY.encode())["datasets"] == [b"train"]
    assert "guessed" not in daemon.stderr


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (b"# nothing\n", "no token"),
        (TOKENS.encode("utf-16"), "UTF-16"),
        (f"\n{TRAIN_ONLY} train, val\n".encode(), "line 2"),
    ],
    ids=["empty", "utf-16", "blank-after-comma"],
)
@pytest.mark.sanitized
def test_a_bad_token_file_stops_the_daemon(data, tmp_path, stored, message):
    tokens = write_file(tmp_path / "tokens", stored)
    result = run_emlio("serve", data, "--listen", "127.0.0.1:0", "--token-file", tokens, status=2)
    assert message in result.stderr and TRAIN_ONLY not in result.stderr


def test_a_heading_that_would_be_a_token_is_warned_of(serve, data, tmp_path):
    tokens = write_file(tmp_path / "tokens", f"Tokens\n{EVERYTHING}\n".encode())
    assert "1 of its tokens could be guessed" in serve(data, "--token-file", tokens).stderr


def test_a_dataset_cannot_be_mistaken_for_the_admin_flag(data, tmp_path):
    tokens = write_file(tmp_path / "tokens", f"{TRAIN_ONLY} admin".encode())
    words = [f"admin={data}", "--listen", "127.0.0.1:0", "--token-file", tokens]
    assert "cannot name a dataset" in run_emlio("serve", *words, status=2).stderr


@pytest.mark.parametrize(
    "stored",
    [
        TOKENS.replace("\n", "\r").encode(),
        TOKENS.replace("\n", "\r\n").encode("utf-8-sig"),
        TOKENS.encode("utf-16"),
        TOKENS.replace(" ", "\N{NO-BREAK SPACE}").encode(),
        f"\ufeff{EVERYTHING}".encode(),
    ],
    ids=["cr", "bom-and-crlf", "utf-16", "no-break-spaces", "bom"],
)
def test_a_clients_token_file_as_editors_save_it(daemon, tmp_path, stored):
    own = write_file(tmp_path / "own", stored)
    for words in ["info"], ["top", "--count=1"]:
        run_emlio(*words, f"{daemon.url}/secret", "--token-file", own)


def test_datasets_in_a_list_or_a_mix_keep_their_tokens(serve, daemon, data, tmp_path, monkeypatch):
    other = serve(data, "--token-file", write_file(tmp_path / "other", b"o" * 32))
    first = emlio.open(f"{daemon.url}/train", token=TRAIN_ONLY)
    monkeypatch.setenv("EMLIO_TOKEN", "o" * 32)
    second = emlio.open(other.url)
    monkeypatch.delenv("EMLIO_TOKEN")
    sources = [first, data, second, f"{daemon.url}/secret"]
    assert read(sources, "small", token=EVERYTHING) == read([data] * 4, "small")
    assert len(emlio.open([first.subset([1]), second])) == 49
    with emlio.open(emlio.Mix([(second, 1), (first, 1)])) as mixed:
        assert read(mixed, "small")


def test_a_tilde_in_a_path_is_the_home_folder(serve, data, tmp_path, monkeypatch):
    issued = certificates(tmp_path / "issued")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(data)
    write_file(tmp_path / "tokens", TOKENS.encode())
    cert, key, ca = (f"~/issued/{path.name}" for path in (issued.cert, issued.key, issued.ca))
    lines = f"token-file = ~/tokens\ntls-cert = {cert}\ntls-key = {key}\n"
    write_file(tmp_path / "conf", f"{lines}index-dir = ~/served\ncache-dir = ~/cache\n".encode())
    url = f"emlios://{serve(data, '--config=~/conf').address}"
    assert read(url, "small", token=EVERYTHING, ca_file=ca) == read(
        data, "small", index_dir="~/own"
    )
    run_emlio("cache", "pin", url, "--token-file=~/tokens", env={"EMLIO_CA_FILE": ca})
    assert all(any((tmp_path / name).iterdir()) for name in ("served", "cache", "own"))
    assert not (data / "~").exists()
