"""A daemon in front of a daemon serves the same dataset, or says why it cannot."""

import contextlib
import gzip
import os
import signal
import socket
import struct
import subprocess
import tempfile
import threading

import numpy as np
import pytest

import emlio
from tests.support import protocol
from tests.support.certificates import certificates, secure
from tests.support.cluster import ADMIN, BULK
from tests.support.corpus import epochs, loader_of, read, write_corpus
from tests.support.faulty_http import faulty_server
from tests.support.layouts import RECIPES, write_layout
from tests.support.namespace import FAR, own_network
from tests.support.network import Peer, Proxy, hang_up
from tests.support.processes import EMLIO, HANG_TIMEOUT, mounted, run, run_emlio, wait_until
from tests.support.reading import info, read_all
from tests.support.servers import free_ports
from tests.support.texts import tokens_of, write_megatron
from tests.support.unchecked import rest_of, write_data
from tests.support.writers import (
    picture,
    varint,
    write_file,
    write_folder,
    write_names,
    write_numbered,
    write_pictures,
    write_shards,
)

SOURCES = 9
THEIRS, OURS = "upstream" * 4, "ownsite!" * 4
CACHE = "--cache-ram", "64M"


def seen(url, fields):
    """All that a job learns of a dataset."""
    with emlio.Loader(url, 7, fields, seed=3) as loader:
        batches = [[plain(column) for column in batch] for batch in loader]
        state = loader.state_dict()
    facts = info(url)
    return batches, state, [facts[key] for key in ("classes", "fields", "warnings", "samples")]


def plain(value):
    if isinstance(value, dict):
        return {key: plain(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return [plain(one) for one in value]
    return value.tobytes() if isinstance(value, np.ndarray | memoryview) else value


def front(serve, upstream, *flags, **options):
    """It has its own index folder, as a daemon on another machine would."""
    folder = tempfile.mkdtemp(dir=os.environ["EMLIO_INDEX_DIR"])
    return serve(upstream, "--index-dir", folder, *flags, **options)


@pytest.mark.parametrize("name", RECIPES)
def test_every_kind_of_dataset_is_the_same_with_and_without_a_cache(tmp_path, serve, name):
    layout = write_layout(tmp_path, name)
    upstream = serve(layout.source)
    expected = seen(upstream.url, layout.fields)
    cached = front(serve, upstream.url, "--cache-dir", tmp_path / "cache")
    assert seen(cached.url, layout.fields) == expected
    assert seen(front(serve, cached.url).url, layout.fields) == expected


@pytest.fixture(scope="module")
def spellings(tmp_path_factory):
    root = tmp_path_factory.mktemp("spellings")
    write_pictures(root / "sets/train", classes=3)
    write_folder(root / "sets/val", {f"class0{c}/{c}.jpg": picture(c) for c in (0, 2)})
    write_shards(
        root / "tf", *(f"{split}-{i}.tfrecord" for split in ("train", "val") for i in "012")
    )
    write_numbered(root / "one/x/shards", 3, 4)
    write_numbered(root / "set[1] {a,b}", 3, 4)
    write_numbered(root / "linked/v1", 3, 4)
    (root / "linked/latest").symlink_to("v1")
    write_shards(root / "short", "a-00000-of-00003.tfrecord", "a-00002-of-00003.tfrecord")
    run_emlio("pack", root / "sets/train", "--out", root / "packed")
    run("zip", "-qr", root / "sets.zip", "sets", cwd=root)
    for i in range(2):
        write_megatron(root / f"tokens/part{i}.bin", tokens_of(200, "int32", i))
    write_names(root / "other", "a.foo", "b.foo")
    write_folder(
        root / "messy", {"0.jpg": picture(0), "1.jpg": picture(1), "a.py": b"", ".env": b""}
    )
    return root


KEY, LABEL, TOKENS = emlio.Key(), emlio.Label(), emlio.Tokens()
SPELLINGS = {
    "sets#split=train": (KEY, LABEL),
    "sets#split=val": (KEY, LABEL),
    "sets#split=all": (KEY, LABEL),
    "sets/train#split=train": (KEY, LABEL),
    "sets/val/#format=folder": (KEY, LABEL),
    "sets.zip#split=val": (KEY, LABEL),
    "tf#split=val": (KEY, LABEL),
    "tf/val-1.tfrecord": (KEY, LABEL),
    "tf/val-2.tfrecord|tf/val-0.tfrecord": (KEY, LABEL),
    "tf/val-0.tfrecord|tf/val-0.tfrecord": (KEY, LABEL),
    "tf/train-{1..2}.tfrecord": (KEY, LABEL),
    "tf/train-[02].tfrecord": (KEY, LABEL),
    "tf/../tf/val*|one/x": (KEY, LABEL),
    "on?/*/shards/*": (KEY, LABEL),
    "set[1] {a,b}": (KEY, LABEL),
    "linked": (KEY, LABEL),
    "short#partial=true": (KEY, LABEL),
    "packed/*.tfrecord": (LABEL,),
    "tokens#length=9": (TOKENS,),
    "tokens/part0#length=9&stride=4": (TOKENS,),
    "tokens/part{0,1}#length=9": (TOKENS,),
    "tokens/*.bin#length=9": (TOKENS,),
    "other#format=files": (KEY, emlio.Bytes("foo")),
    "messy#others=skip": (KEY,),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_upstreams_sources_may_be_spelt_in_any_way(spellings, serve, spelling):
    upstream = serve(*(f"train={source}" for source in spelling.split("|")), cwd=spellings)
    near = front(serve, f"{upstream.url}/train", *CACHE)
    assert seen(near.url, SPELLINGS[spelling]) == seen(f"{upstream.url}/train", SPELLINGS[spelling])


def test_the_url_may_choose_what_a_client_may(spellings, serve):
    upstream = serve(f"t={spellings}/tokens", f"s={spellings}/short")
    near = front(
        serve, f"a={upstream.url}/t", f"b={upstream.url}/t#length=5", f"c={upstream.url}/s"
    )
    expected = seen(f"{upstream.url}/t#length=5", (TOKENS,))
    assert seen(f"{near.url}/a#length=5", (TOKENS,)) == expected
    with emlio.Loader(f"{near.url}/b", 7, (TOKENS,), seed=3) as loader:
        assert [plain(batch) for batch in loader] == expected[0]
        loader.load_state_dict(expected[1])
    with pytest.raises(emlio.DataError, match="series of 3"):
        emlio.open(f"{near.url}/c")
    assert len(emlio.open(front(serve, f"{upstream.url}/s#partial=true").url)) == 2


def test_daemons_that_hold_a_part_each_are_joined(tmp_path, serve):
    write_shards(tmp_path / "a", "0.tfrecord", "2.tfrecord")
    write_shards(tmp_path / "b", "1.tfrecord")
    url = f"{serve(tmp_path / 'a').url},{serve(tmp_path / 'b').address}"
    assert seen(front(serve, url, *CACHE).url, (KEY, LABEL)) == seen(url, (KEY, LABEL))


def test_a_sample_that_the_upstream_withholds_is_an_error_and_not_a_gap(tmp_path, serve):
    source = f"{write_names(tmp_path, '0.txt', 'a.parquet', 'password.txt')}#format=files"
    upstream = serve(source)
    near = front(serve, upstream.url, *CACHE)
    with pytest.raises(emlio.DataError, match=r"serves 3 samples.*--all-files"):
        emlio.open(near.url)
    upstream.restart(source, "--all-files")
    assert read_all(near.url, KEY) == read_all(source, KEY)
    with protocol.Client(near.port) as client:
        client.open(calls=1)
        assert b"password.txt" not in protocol.listing(client)


def test_the_upstream_sends_no_path_above_its_files_and_no_secret_of_a_url(tmp_path, serve):
    write_numbered(tmp_path / "above/data", 3)
    with faulty_server(tmp_path) as web:
        name = os.listdir(tmp_path / "above/data")[0]
        url = web.url.replace("//", "//user:hunter2@") + f"/above/data/{name}?sig=hunter3"
        for source in tmp_path / "above/data", url:
            with protocol.Client(serve(source).port) as client:
                client.open(calls=1)
                status, answer = protocol.call(client, SOURCES)
            assert status == 0 and b"data" in answer
            assert b"above" not in answer and b"hunter" not in answer


@pytest.mark.parametrize("count", [1, 3])
def test_each_byte_crosses_the_link_once(shards, serve, cluster, count):
    with Proxy(serve(shards)) as link:
        near = cluster(link.url, count=count, tier="disk")
        assert read(near.url, "large", 2) == read(shards, "large", 2)
        for daemon in near.daemons:
            daemon.restart()
        assert read(near.url, "large") == read(shards, "large")
        assert near.fetched() == 0
        assert BULK < sum(map(len, link.received.values())) < 1.01 * BULK


def test_the_upstream_may_be_a_cluster_that_loses_a_member(shards, serve, cluster):
    upstream = cluster(shards)
    near = front(serve, upstream.daemons[0].url, "--cache-ram", "8M")
    with loader_of(near.url, "large") as loader:
        upstream.daemons[0].kill()
        assert epochs(loader) == read(shards, "large")


def test_a_mount_of_it_shows_the_upstreams_files(tmp_path, serve):
    root, point = tmp_path / "data", tmp_path / "point"
    write_pictures(root)
    point.mkdir()
    with mounted(front(serve, serve(root).url, *CACHE).url, point):
        run("diff", "-r", root, point)


@pytest.mark.parametrize("flags", [(), ("--cache-ram", "2M")])
def test_a_job_outlives_a_restart_of_the_upstream(shards, serve, flags):
    upstream = serve(shards)
    near = front(serve, upstream.url, *flags)
    with loader_of(near.url, "large", prefetch_bytes=0) as loader:
        upstream.kill()
        restart = threading.Timer(0.3, upstream.start)
        restart.start()
        assert epochs(loader) == read(shards, "large")
        restart.join()


@pytest.mark.parametrize("flags", [(), CACHE])
def test_it_says_once_that_it_waits_for_an_upstream_that_starts_later(tmp_path, serve, flags):
    upstream = serve(write_corpus(tmp_path, "small"))
    upstream.stop()
    start = threading.Timer(1, upstream.start)
    start.start()
    near = front(serve, upstream.url, *flags)
    start.join()
    assert read(near.url) == read(tmp_path)
    assert near.stderr.count("Connection refused; trying again") == 1


def test_what_is_cached_is_served_while_the_upstream_is_down(tmp_path, serve):
    upstream = serve(write_corpus(tmp_path, "tar"))
    near = front(serve, upstream.url, *CACHE)
    expected = read(near.url, "tar")
    upstream.kill()
    assert read(near.url, "tar") == expected == read(tmp_path, "tar")


@pytest.mark.parametrize("cached", [False, True])
def test_it_notices_other_files_and_other_options(tmp_path, serve, cluster, cached):
    def same():
        if cached:
            near.order("sync")
        return seen(url, (TOKENS,)) == seen(upstream.url, (TOKENS,))

    file = write_file(tmp_path / "a.bin.gz", gzip.compress(tokens_of(90).tobytes()))
    upstream = serve(f"{tmp_path}#dtype=uint16&length=9")
    near = cluster(upstream.url, count=2) if cached else front(serve, upstream.url)
    url = near.url
    assert same()
    write_file(file, gzip.compress(tokens_of(90, seed=1).tobytes()))
    assert same()
    upstream.restart(f"{tmp_path}#dtype=uint32&length=5")
    assert same()


def test_files_that_change_between_its_listing_and_the_first_job_are_listed_again(tmp_path, serve):
    write_shards(tmp_path, "a.tfrecord")
    near = front(serve, serve(tmp_path).url, *CACHE)
    write_shards(tmp_path, "b.tfrecord", "a.tfrecord")
    assert read_all(near.url, LABEL) == [1, 0]


def refusal(*arguments, **options):
    return run_emlio("serve", "--listen", "127.0.0.1:0", *arguments, status=None, **options).stderr


@pytest.fixture
def guarded(tmp_path, serve):
    """An upstream that needs a token, and a token file for each side."""
    files = write_folder(tmp_path, {"theirs": THEIRS.encode(), "ours": OURS.encode()})
    write_numbered(tmp_path / "data", 3)
    return serve(tmp_path / "data", "--token-file", files / "theirs"), files


def test_its_own_tokens_and_the_upstreams_are_never_confused(guarded, serve):
    upstream, files = guarded
    assert "--upstream-token-file" in refusal(upstream.url, "--token-file", files / "theirs")
    assert "--upstream-token-file" in refusal(upstream.url, "--upstream-token-file", files / "ours")
    flags = "--token-file", files / "ours", "--upstream-token-file", files / "theirs"
    near = front(serve, upstream.url, *flags, f"local={files}#format=files", "--all-files", *CACHE)
    assert len(emlio.open(near.url, token=OURS)) == 3
    with pytest.raises(emlio.AuthError):
        emlio.open(near.url, token=THEIRS)
    with protocol.Client(near.port) as client:
        client.open(b"local", OURS.encode(), calls=1)
        assert not {b"ours", b"theirs"} & set(protocol.listing(client))
    assert THEIRS not in near.stderr
    by_variable = front(serve, upstream.url, env=os.environ | {"EMLIO_TOKEN": THEIRS})
    assert len(emlio.open(by_variable.url)) == 3


def test_each_dataset_has_its_token_and_sighup_replaces_it(guarded, serve):
    upstream, files = guarded
    shown = write_file(files / "shown", f"{OURS} other\n{THEIRS} default\n".encode())
    near = front(serve, upstream.url, "--upstream-token-file", shown)
    with emlio.Loader(near.url, 3, LABEL, shuffle=False, prefetch_bytes=0) as loader:
        write_file(files / "theirs", ADMIN.encode())
        upstream.restart()
        with pytest.raises(emlio.SourceError, match="--upstream-token-file"):
            emlio.open(near.url)
        write_file(shown, ADMIN.encode())
        near.process.send_signal(signal.SIGHUP)
        assert next(iter(loader)).tolist() == [0, 1, 2]


def test_the_upstreams_certificate_is_checked(tmp_path, serve):
    write_numbered(tmp_path / "data", 3)
    theirs, other = certificates(tmp_path / "theirs"), certificates(tmp_path / "other")
    url = secure(serve(tmp_path / "data", "--tls-cert", theirs.cert, "--tls-key", theirs.key).url)
    assert "--upstream-ca-file" in refusal(url, "--upstream-ca-file", other.ca)
    own = "--tls-cert", other.cert, "--tls-key", other.key
    near = front(serve, url, "--upstream-ca-file", theirs.ca, *own, *CACHE)
    assert len(emlio.open(secure(near.url), ca_file=other.ca)) == 3


def test_beyond_loopback_its_token_needs_tls_unless_it_is_told_otherwise(tmp_path, serve):
    write_numbered(tmp_path / "data", 3)
    token = write_file(tmp_path / "token", THEIRS.encode())
    with own_network():
        far = tmp_path / "data", "--listen", f"{FAR}:0"
        flags = "--upstream-token-file", token
        near = front(serve, serve(*far, "--token-file", token).url, *flags)
        assert read_all(near.url, LABEL) == [0, 1, 2]
        url = serve(*far, "--allow-anonymous").url
        loose = {"EMLIO_PLAINTEXT": "1"}
        assert "--upstream-plaintext" in refusal(url, *flags, "--plaintext", env=loose)
        assert read_all(front(serve, url, *flags, "--upstream-plaintext").url, LABEL) == [0, 1, 2]


@pytest.mark.parametrize("flags", [(), CACHE])
@pytest.mark.parametrize("length", [1, 2])
def test_a_loop_of_daemons_is_refused(length, flags):
    addresses = [f"127.0.0.1:{port}" for port in free_ports(length)]
    with contextlib.ExitStack() as stack:
        daemons = []
        for own, source in zip(addresses, reversed(addresses), strict=True):
            command = [EMLIO, "serve", f"emlio://{source}", "--listen", own, *flags]
            daemons.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
            stack.enter_context(daemons[-1])
            stack.callback(daemons[-1].kill)
        wait_until(lambda: any(daemon.poll() for daemon in daemons))
        ended = next(daemon for daemon in daemons if daemon.poll())
        assert "the daemons form a loop" in ended.communicate(timeout=HANG_TIMEOUT)[1]


def test_what_cannot_be_served_is_explained(tmp_path, serve):
    write_numbered(tmp_path, 3)
    url = serve(tmp_path).url
    assert "--no-files" in refusal(serve(tmp_path, "--no-files").url)
    assert "no dataset 'x'" in refusal(f"{url}/x", *CACHE)
    assert "must be the only source" in refusal(url, tmp_path)
    assert "belong on the daemon's source" in refusal(f"{url}#split=train")


def altered(daemon, answer_to):
    """Relays to a daemon, but itself answers the calls for which answer_to(op) has a body."""

    def talk(client):
        with socket.create_connection(("127.0.0.1", daemon.port)) as real:
            back = threading.Thread(target=copy, args=[real, client])
            back.start()
            with client.makefile("rb") as stream, contextlib.suppress(OSError):
                while head := stream.read(20):
                    kind, size = struct.unpack_from("<II", head, 4)
                    body = stream.read(size)
                    if answer := kind == protocol.CALL and answer_to(body[0]):
                        client.sendall(protocol.framed(protocol.ANSWER, answer))
                    else:
                        real.sendall(head + body)
            hang_up(real)
            back.join()

    def copy(source, sink):
        with contextlib.suppress(OSError):
            while chunk := source.recv(1 << 16):
                sink.sendall(chunk)

    return Peer(talk)


def as_released(op):
    return op >= SOURCES and b"\2the daemon does not know call %d: upgrade it" % op


@pytest.mark.parametrize("name", ["gzip", "classes", "tokens"])
def test_a_released_upstream_serves_what_its_files_show(tmp_path, serve, name):
    layout = write_layout(tmp_path, name)
    with altered(upstream := serve(layout.source), as_released) as old:
        near = front(serve, old.url, *CACHE)
        assert seen(near.url, layout.fields) == seen(upstream.url, layout.fields)


@pytest.mark.parametrize("format", ["tar", "tokens"])
def test_a_state_without_digests_loads_through_either_daemon(tmp_path, serve, format):
    """Such is the state that is saved through a released upstream."""
    data = write_data(tmp_path, format)
    near = front(serve, (upstream := serve(data.source)).url, *CACHE)
    for saver, resumer in (upstream, near), (near, upstream):
        with data.loader(saver.url) as first, data.loader(resumer.url) as second:
            batches = iter(first)
            next(batches)
            state = first.state_dict()
            del state["dataset"]["sampled"]
            state["dataset"].pop("checksum", None)
            second.load_state_dict(state)
            assert rest_of(second) == rest_of(batches) != []


def test_a_released_upstream_that_has_options_is_to_be_upgraded(tmp_path, serve):
    with altered(serve(write_layout(tmp_path, "coco").source), as_released) as old:
        near = front(serve, old.url, *CACHE)
        with pytest.raises(emlio.Error, match="too old to say how its files are read"):
            emlio.open(near.url)


@pytest.mark.parametrize("source", ["{}", "\0#annotations={}/a.json", "\0#masks={}", "\0#masks=~"])
def test_an_upstream_cannot_make_it_serve_its_own_disk(tmp_path, serve, source):
    def sized(data):
        return varint(len(data)) + data

    write_pictures(tmp_path)
    answer = b"\0\0" + sized(b"") + sized(sized(source.format(tmp_path).encode()))
    with altered(serve(tmp_path), lambda op: op == SOURCES and answer) as hostile:
        assert "a source outside its own files" in refusal(hostile.url, *CACHE)
