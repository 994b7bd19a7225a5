"""What a daemon keeps to itself by default: strangers' files, its secrets, planted links, and
everything from other users."""

import contextlib
import ctypes
import errno
import os
import platform
import shutil
import signal
import socket
import struct
import tempfile
from pathlib import Path

import pytest

import emlio
from tests.support.certificates import certificates
from tests.support.processes import EMLIO, mounted, run, run_emlio, wait_until
from tests.support.protocol import FETCH, FETCH_HELD, FETCH_OWN, Client, Refused, call, listing
from tests.support.writers import varint, write_file, write_folder, write_tar, write_tfrecord

TOKEN = "e3b0c44298fc1c149afbf4c8"
PRIVATE = b"nobody else's business"
OWNER, STRANGER, DAEMON = 61001, 61002, 61003
LIBC = ctypes.CDLL(None, use_errno=True)
CLASSES = {f"{name}/{i}.jpg": f"{name} {i}".encode() for name in ("cat", "dog") for i in range(2)}
CACHE = ["--cache-ram", "8M"]

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs the privilege to be other users")


def files_of(daemon, token=None, **options):
    with Client(daemon.port, **options) as client:
        client.open(token=token and token.encode(), calls=1)
        return {os.fsdecode(name) for name, entry in listing(client).items() if entry[0] == 0}


def samples_of(source, **options):
    with emlio.open(source, **options) as dataset:
        return [bytes(dataset.read(i, emlio.Bytes())) for i in range(len(dataset))]


def keys_of(source, **options):
    with emlio.open(source, **options) as dataset:
        return {dataset.read(i, emlio.Key()) for i in range(len(dataset))}


def refusal_of(*args):
    return run_emlio("serve", *args, "--listen", "127.0.0.1:0", status=1).stderr


def without_call(number, errnum, first_argument=None):
    """For preexec_fn: a system call fails, as in a sandbox or on an older kernel."""
    load, jump, give = 0x20, 0x15, 0x06
    tests = [(load, 0, 0, 0), (jump, 0, 1 if first_argument is None else 3, number)]
    if first_argument is not None:
        tests += [(load, 0, 0, 16), (jump, 0, 1, first_argument)]
    program = [*tests, (give, 0, 0, 0x50000 | errnum), (give, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))

    def install():
        header = struct.pack("HP", len(program), ctypes.addressof(code))
        assert LIBC.prctl(38, 1, 0, 0, 0) == 0 and LIBC.prctl(22, 2, header) == 0

    return install


# ---- Files that are no part of the dataset

STRANGERS = [
    ".env",
    ".git/config",
    ".aws/credentials",
    ".cache/a.jpg",
    "__MACOSX/cat/0.jpg",
    "id_rsa",
    "id_ed25519",
    "server.PEM",
    "prod.env",
    "kaggle.json",
    "credentials.json",
    "client_secret_12.json",
    "my-service-account.json",
    "hf_token.txt",
    "passwords.csv",
    "train.py",
    "run.log",
    "salaries.xlsx",
    "notes",
    "dump1.sql",
    "dump2.sql",
]
METADATA = ["README.md", "LICENSE", "SHA256SUMS", "dataset_info.json", "wnids.txt", "data.yaml"]


def write_layout(root, layout):
    """Gives the names of the dataset's own files."""
    if layout == "classes":
        names = [*CLASSES, "key/secret.jpg", "cat/0.xml"]
    elif layout == "sidecars":
        names = [f"{stem}.{end}" for stem in ("a", "secret") for end in ("jpg", "txt", "seg")]
    elif layout == "tars":
        names = ["0.tar", "1.tar"]
        for name in names:
            write_tar(root / name, {f"{name[0]}.jpg": b"image"})
        return names
    else:
        names = ["shard0.data", "shard1.data", "last"]
        for name in names:
            write_tfrecord(root / name, [name.encode()])
        return names
    write_folder(root, {name: name.encode() for name in names})
    return names


@pytest.mark.parametrize("layout", ["classes", "sidecars", "tars", "shards of any name"])
def test_only_the_dataset_and_its_metadata_are_listed(serve, tmp_path, layout):
    own = write_layout(tmp_path, layout)
    write_folder(tmp_path, dict.fromkeys(STRANGERS + METADATA, PRIVATE))
    daemon = serve(tmp_path, *CACHE)
    assert files_of(daemon) == {*own, *METADATA}
    assert "--all-files shows them" in daemon.stderr
    assert files_of(serve(tmp_path, *CACHE, "--all-files")) == {*own, *METADATA, *STRANGERS}


@pytest.mark.parametrize("expanded_by", ["the daemon", "the shell"])
def test_a_pattern_does_not_give_away_the_keys_that_it_matches(serve, tmp_path, expanded_by):
    own = ["0.tar", "key.tar"]
    for name in own:
        write_tar(tmp_path / name, {f"{name[0]}.jpg": b"image"})
    own.append(write_tfrecord(tmp_path / "private-0", [b"record"]).name)
    keys = "kaggle.json", "id_rsa", "tls.pem", "credentials.json", "secrets/aws.json", "auth/a.txt"
    write_folder(tmp_path, dict.fromkeys([*keys, *METADATA], PRIVATE))
    sources = sorted(tmp_path.iterdir()) if expanded_by == "the shell" else [tmp_path / "*"]
    assert files_of(serve(*sources, *CACHE)) == {*own, *METADATA}
    assert files_of(serve(*sources, *CACHE, "--all-files")) == {*own, *METADATA, *keys}


@pytest.mark.parametrize("flags", [[], CACHE])
@pytest.mark.parametrize("source", ["folders", "shards", "shards/*", "shards/{train,val}.tar"])
def test_a_source_narrowed_to_a_split_shows_no_other(serve, tmp_path, source, flags):
    for split in "train", "val":
        write_folder(tmp_path / "folders" / split, CLASSES | {"README": b""})
        write_tar(tmp_path / f"shards/{split}.tar", {f"{split}.jpg": b"image"})
    write_file(tmp_path / "folders/README", b"")
    expected = {"README", *(f"train/{name}" for name in (*CLASSES, "README"))}
    listed = files_of(serve(f"{tmp_path}/{source}#split=train", *flags))
    assert listed == (expected if source == "folders" else {"train.tar"})


def test_masks_come_along_and_indexes_do_not(serve, tmp_path):
    names = {f"{kind}/{split}/a.png" for kind in ("images", "masks") for split in ("train", "val")}
    write_folder(tmp_path / "data", dict.fromkeys([*names, "masks/.env"], b"image"))
    source = f"{tmp_path}/data/images#masks={tmp_path}/data/masks&split=train"
    assert files_of(serve(source, *CACHE)) == {name for name in names if "train" in name}

    write_tar(tmp_path / "shards/a.tar", {"a.jpg": b"image"})
    daemon = serve(tmp_path / "shards", "--index-dir", tmp_path / "shards/index")
    assert any((tmp_path / "shards/index").iterdir()) and files_of(daemon) == {"a.tar"}


def test_a_mount_shows_the_same(serve, tmp_path):
    root = write_folder(tmp_path / "data", CLASSES | {".env": PRIVATE, "cat/id_rsa": PRIVATE})
    (point := tmp_path / "point").mkdir()
    with mounted(serve(root).url, point):
        run("diff", "-r", write_folder(tmp_path / "clean", CLASSES), point)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("", {"a.dcm", "b.dcm", "README"}),
        ("#format=files", {"a.dcm", "b.dcm", "README", "token.txt"}),
        ("/*", {"a.dcm", "b.dcm", "README"}),
        ("/.hidden", {"c.dcm"}),
        ("/token.txt", {"token.txt"}),
    ],
)
def test_files_of_an_unknown_kind_are_data_where_nothing_else_is(serve, tmp_path, source, expected):
    names = "a.dcm", "b.dcm", "README", "token.txt", "tls.key", ".hidden/c.dcm"
    write_folder(tmp_path, dict.fromkeys(names, PRIVATE))
    assert files_of(serve(f"{tmp_path}{source}", *CACHE)) == expected


@pytest.mark.parametrize("op", [FETCH, FETCH_OWN, FETCH_HELD])
def test_a_withheld_file_cannot_be_fetched_by_name_even_from_the_cache(serve, tmp_path, op):
    root = write_folder(tmp_path / "data", CLASSES | {".env": PRIVATE, "notes.docx": PRIVATE})
    daemon = serve(root, "--cache-dir", tmp_path / "cache", "--all-files")

    def fetch(name, op):
        wish = varint(len(name)) + name + struct.pack("<Q", known[name][3]) + b"\0" + varint(5)
        return call(client, op, wish)[1][1:]

    with Client(daemon.port) as client:
        client.open(calls=1)
        known = listing(client)
        assert fetch(b".env", FETCH) == fetch(b"notes.docx", FETCH) == PRIVATE[:5]
    daemon.restart(root, "--cache-dir", tmp_path / "cache")
    with Client(daemon.port) as client:
        client.open(calls=1)
        assert fetch(b".env", op) == fetch(b"notes.docx", op) == b""
        assert fetch(b"cat/0.jpg", FETCH) == b"cat 0"


def test_a_cluster_pins_only_what_it_serves(cluster, tmp_path):
    daemons = cluster(write_folder(tmp_path, CLASSES | {"notes.docx": PRIVATE}), count=2)
    daemons.order("pin")
    assert sum(daemons.held()) == daemons.fetched() == sum(map(len, CLASSES.values()))


# ---- The daemon's own secrets


@pytest.mark.parametrize("flags", [[], ["--all-files", "--follow-links"], ["--all-files", *CACHE]])
def test_its_secrets_are_served_under_no_name(serve, tmp_path, monkeypatch, flags):
    root = write_folder(tmp_path / "data", {"a.txt": b"first", "b.txt": b"second"})
    issued = certificates(tmp_path / "issued")
    secrets = {
        "readers.txt": f"{TOKEN}\n".encode(),
        "identity.txt": issued.key.read_bytes(),
        "settings.txt": f"token-file = {root}/readers.txt\n".encode(),
        "cloud.txt": b"[default]\naws_secret_access_key = hush\n",
    }
    write_folder(root, secrets)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(root / "cloud.txt"))
    for name in secrets:
        (root / f"link-{name}").symlink_to(name)
        os.link(root / name, root / f"hard-{name}")
        shutil.copy(root / name, root / f"copy-{name}")
    own = ["--config", root / "settings.txt", "--tls-cert", issued.cert]
    daemon = serve(f"{root}#format=files", *own, "--tls-key", root / "identity.txt", *flags)
    assert files_of(daemon, TOKEN, tls=issued.context) == {"a.txt", "b.txt"}
    url = f"emlios://{daemon.address}"
    assert keys_of(url, token=TOKEN, ca_file=issued.ca) == {"a.txt", "b.txt"}


def test_a_secret_is_no_sample_no_sidecar_and_no_match(serve, tmp_path):
    root = write_folder(tmp_path / "data", {"a.jpg": b"image", "a.txt": f"{TOKEN}\n".encode()})
    (root / "z.jpg").symlink_to("a.txt")
    daemon = serve(root, "--token-file", root / "a.txt")
    with emlio.open(daemon.url, token=TOKEN) as dataset:
        assert len(dataset) == 1 and "txt" not in dataset.fields
    for source in f"{root}/*", root / "z.jpg":
        assert "own secrets" in refusal_of(source, "--token-file", root / "a.txt", "--all-files")


@pytest.mark.parametrize("reloaded", [False, True])
def test_old_and_new_secrets_stay_hidden_when_they_are_replaced(serve, tmp_path, reloaded):
    root = write_folder(tmp_path / "data", CLASSES)
    tokens = write_file(tmp_path / "tokens", f"{TOKEN}\n".encode())
    daemon = serve(root, "--token-file", tokens, "--all-files")
    tokens.rename(root / "cat/old.jpg")
    os.link(write_file(tokens, f"{TOKEN}\n{'n' * 32} admin\n".encode()), root / "cat/new.jpg")
    if reloaded:
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "reloaded the" in daemon.stderr)
    assert files_of(daemon, TOKEN) == keys_of(daemon.url, token=TOKEN) == set(CLASSES)


@pytest.mark.parametrize("make", [os.link, os.symlink])
def test_a_secret_put_in_a_samples_place_is_not_read(serve, tmp_path, make):
    root = write_folder(tmp_path / "data", CLASSES | {"cat/0.jpg": bytes(len(TOKEN))})
    tokens = write_file(tmp_path / "tokens", TOKEN.encode())
    with emlio.open(serve(root, "--token-file", tokens).url, token=TOKEN) as dataset:
        swap(root / "cat/0.jpg", tokens, make)
        with pytest.raises(emlio.DataError, match="own secrets"):
            dataset.read(0, emlio.Bytes())


def swap(sample, target, make):
    """So that the size and the time, which a daemon also checks, stay as they were."""
    before = sample.stat()
    os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))
    sample.unlink()
    make(target, sample)


# ---- Links


def link(target, path, maker=STRANGER):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
    os.lchown(path, maker, maker)
    return path


def owned(path, content=PRIVATE, owner=OWNER):
    write_file(path, content).chmod(0o600)
    for one in path, path.parent:
        os.chown(one, owner, owner)
    return path


@pytest.fixture(params=["openat2", "an older kernel"])
def kernel(request):
    return {} if request.param == "openat2" else {"preexec_fn": without_call(437, errno.ENOSYS)}


PLANTS = {
    "file": lambda root, diary: link(diary, root / "cat/z.jpg"),
    "relative": lambda root, diary: link("../../home/diary.jpg", root / "cat/z.jpg"),
    "class": lambda root, diary: link(diary.parent, root / "zebra"),
    "subfolder": lambda root, diary: link(diary.parent, root / "cat/more"),
    "sidecar": lambda root, diary: link(diary, root / "README.md"),
    "by way of root's": lambda root, diary: link(
        link(diary, root.parent / "alias", 0), root / "cat/z.jpg"
    ),
    "behind root's": lambda root, diary: link(
        link(diary, root.parent / "alias"), root / "cat/z.jpg", 0
    ),
    "a folder behind the owner's": lambda root, diary: link(
        link(diary.parent, root.parent / "alias") / diary.name, root / "cat/z.jpg", OWNER
    ),
    "out and up": lambda root, diary: link(f"{root}/cat/../../home/diary.jpg", root / "cat/z.jpg"),
    "a folder with a longer name": lambda root, diary: link(
        owned(root.with_name("data2") / "z.jpg"), root / "cat/z.jpg"
    ),
    "hidden in the source": lambda root, diary: link(
        write_file(root / ".hidden/z.jpg", PRIVATE), root / "cat/z.jpg"
    ),
    "private in the source": lambda root, diary: link(
        owned(root / "dog/notes.txt"), root / "cat/z.jpg"
    ),
}


@needs_root
@pytest.mark.parametrize("plant", PLANTS)
def test_a_planted_link_stops_the_listing(serve, tmp_path, kernel, plant):
    root = write_folder(tmp_path / "data", CLASSES)
    daemon = serve(root, **kernel)
    PLANTS[plant](root, owned(tmp_path / "home/diary.jpg"))
    with pytest.raises(emlio.SourceError, match=f"link that user {STRANGER}.*--follow-links"):
        emlio.open(daemon.url)
    with Client(daemon.port) as client:
        client.open(calls=1)
        assert b"--follow-links" in call(client, 1)[1]


@needs_root
@pytest.mark.parametrize("source", ["", "/*.tar", "/z.tar"])
@pytest.mark.parametrize("flags", [[], CACHE])
def test_a_planted_shard_stops_the_daemon_unless_it_follows_links(serve, tmp_path, source, flags):
    write_tar(tmp_path / "data/a.tar", {"a.jpg": b"image"})
    private = write_tar(tmp_path / "home/z.tar", {"z.jpg": PRIVATE})
    planted = link(owned(private, private.read_bytes()), tmp_path / "data/z.tar")
    source = f"{tmp_path}/data{source}"
    assert f"{planted} is a link that user {STRANGER} made" in refusal_of(source, *flags)
    assert samples_of(serve(source, *flags, "--follow-links").url)[-1] == PRIVATE


@needs_root
@pytest.mark.parametrize("place", ["data/cat/0.jpg", "data/cat", "data"])
def test_a_link_swapped_in_after_the_listing_is_not_followed(serve, tmp_path, kernel, place):
    root = write_folder(tmp_path / "data", CLASSES)
    private = owned(tmp_path / "home/data/cat/0.jpg", b"hush!")
    before = (root / "cat/0.jpg").stat()
    os.utime(private, ns=(before.st_atime_ns, before.st_mtime_ns))
    daemon = serve(root, **kernel)
    with emlio.open(daemon.url) as dataset:
        (tmp_path / place).rename(tmp_path / "aside")
        link(tmp_path / "home" / place, tmp_path / place)
        with pytest.raises(emlio.DataError, match="--follow-links"):
            dataset.read(0, emlio.Bytes())
    with pytest.raises(emlio.SourceError, match="--follow-links"):
        emlio.open(daemon.url)


@needs_root
def test_ordinary_links_need_no_setting(serve, tmp_path, kernel):
    root = tmp_path / "hub/snapshots/0a1b"
    for name, content in CLASSES.items():
        blob = owned(tmp_path / "hub/blobs" / content.hex(), content)
        link(f"../../../blobs/{blob.name}", root / name, OWNER)
    link(owned(tmp_path / "more/0.jpg", b"elk").parent, root / "elk", OWNER)
    link(owned(tmp_path / "home/0.jpg", b"by root"), root / "fox/0.jpg", 0)
    link(owned(root / "fox/1.jpg", b"within").name, root / "fox/2.jpg")
    link("/usr/bin/env", root / ".venv/bin/python")
    link("nowhere", root / "README")
    link("LICENSE", root / "LICENSE")
    named = link(root, tmp_path / "current")
    expected = [*CLASSES.values(), b"elk", b"by root", b"within", b"within"]
    daemon = serve("./current/", "--all-files", cwd=tmp_path, **kernel)
    assert samples_of(daemon.url) == expected
    assert len(files_of(daemon)) == len(expected)

    named.unlink()
    link(write_folder(tmp_path / "next", CLASSES), named, 0)
    assert samples_of(daemon.url) == list(CLASSES.values())


# ---- Other users


@contextlib.contextmanager
def sockets_of(user):
    """This thread's new sockets, and those of the threads that it starts, are that user's."""
    LIBC.setfsuid(user)
    try:
        yield
    finally:
        LIBC.setfsuid(0)


@pytest.fixture
def as_daemon():
    """A folder that only another user may read, and the options that start a daemon as them."""
    with tempfile.TemporaryDirectory() as folder, EMLIO.open("rb") as program:
        root = write_folder(Path(folder, "data"), CLASSES)
        os.chown(folder, DAEMON, DAEMON)
        options = {"executable": f"/proc/self/fd/{program.fileno()}", "cwd": folder}
        yield root, options | {"pass_fds": [program.fileno()], "user": DAEMON}


@needs_root
@pytest.mark.parametrize("netlink", [True, False])
@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]"])
def test_by_default_only_its_user_and_root_are_served(serve, as_daemon, host, netlink):
    root, options = as_daemon
    if not netlink:
        number = {"x86_64": 41, "aarch64": 198}[platform.machine()]
        options["preexec_fn"] = without_call(number, errno.EAFNOSUPPORT, socket.AF_NETLINK)
    link(owned(root.parent / "other/z.jpg", owner=DAEMON), root / "dog/z.jpg", DAEMON)
    daemon = serve(root, "--listen", f"{host}:0", "--index-dir", root.parent / "index", **options)
    urls = [daemon.url] + [f"emlio://[::ffff:127.0.0.1]:{daemon.port}"] * (host == "127.0.0.1")
    for url in urls:
        for user in 0, DAEMON:
            with sockets_of(user):
                assert len(samples_of(url)) == 5
        with sockets_of(STRANGER), pytest.raises(emlio.AuthError) as refusal:
            emlio.open(url)
        assert "--token-file or --allow-anonymous" in str(refusal.value)
    assert f"not user {STRANGER}" in daemon.stderr


@needs_root
def test_a_token_file_or_the_flag_lets_other_users_in(serve, tmp_path):
    root = write_folder(tmp_path / "data", CLASSES)
    tokens = write_file(tmp_path / "tokens", TOKEN.encode())
    daemons = serve(root, "--allow-anonymous"), serve(root, "--token-file", tokens)
    private = serve(root)
    with sockets_of(STRANGER):
        assert [len(samples_of(daemon.url, token=TOKEN)) for daemon in daemons] == [4, 4]
        with pytest.raises(Refused, match="only its own user"):
            Client(private.port)
