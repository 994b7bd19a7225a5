"""Real S3 and web servers give what the path gives."""

import contextlib
import gzip
import json
import urllib.parse
import uuid

import pytest

import emlio
from tests.support import servers
from tests.support.certificates import certificates
from tests.support.corpus import KINDS, read, write_corpus
from tests.support.detections import objects_of, plain, png, write_coco
from tests.support.processes import missing, mounted, run, run_emlio
from tests.support.texts import ROWS, everything, tokens_of, windows_of, write_megatron, write_rows
from tests.support.writers import write_file, write_folder, write_numbered, write_tar

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("stores")]


@pytest.fixture(scope="module", autouse=True)
def need_servers():
    if not servers.installed():
        missing("needs SeaweedFS, nginx and rclone: install micromamba, then run scripts/servers")


@pytest.fixture(scope="module")
def seaweedfs(tmp_path_factory, need_servers):
    with servers.seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as running:
        yield running


@pytest.fixture
def s3(seaweedfs, monkeypatch, plain_environment):
    for name, value in seaweedfs.environment.items():
        monkeypatch.setenv(name, value)
    return seaweedfs


@pytest.fixture
def start(tmp_path_factory):
    """start(servers.nginx, ...) runs a server until the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda server, *args: stack.enter_context(
            server(tmp_path_factory.mktemp("server"), *args)
        )


@pytest.fixture(params=["s3", "nginx", "rclone http", "rclone s3"])
def publish(request, start, monkeypatch):
    """publish(folder) gives the folder's URL in each kind of store."""

    def publish(folder):
        if request.param == "s3":
            return request.getfixturevalue("s3").upload(folder, uuid.uuid4().hex)
        if request.param == "nginx":
            return f"http://127.0.0.1:{start(servers.nginx, folder.parent)}/{folder.name}"
        if request.param == "rclone http":
            return f"http://127.0.0.1:{start(servers.rclone, 'http', folder.parent)}/{folder.name}"
        port = start(
            servers.rclone, "s3", folder.parent, "--auth-key", f"{servers.KEY},{servers.SECRET}"
        )
        for name, value in servers.S3(port).environment.items():
            monkeypatch.setenv(name, value)
        return f"s3://{folder.name}"

    return publish


@pytest.mark.parametrize("kind", KINDS)
def test_every_route_gives_identical_batches(tmp_path, publish, serve, kind):
    path = write_corpus(tmp_path / "data", kind)
    expected, url = read(path, kind, count=2), publish(path)
    for source in url, f"{url}/", serve(url).url:
        assert read(source, kind, count=2) == expected
    assert (
        emlio.Loader(url, 1, emlio.Index()).state_dict()
        == emlio.Loader(path, 1, emlio.Index()).state_dict()
    )


def test_a_cluster_and_a_mount_in_front_of_every_store(tmp_path, publish, cluster):
    path, point = write_corpus(tmp_path / "data", "folder"), tmp_path / "point"
    write_file(path / "a b+c%é.md", bytes(range(256)) * 9000)
    url = publish(path)
    daemons = cluster(url)
    assert read(daemons.url, "folder") == read(path, "folder")
    point.mkdir()
    for source in url, daemons.url:
        with mounted(source, point):
            run("diff", "-r", path, point)


def test_an_object_of_a_folders_name_does_not_hide_the_folder(tmp_path, start, cluster):
    listing = {"/": ["cat", "cat/", "dog/"], "/cat/": ["1.jpg"], "/dog/": ["2.jpg"]}
    files = {"marker": b"1", "cat/1.jpg": b"cat", "dog/2.jpg": b"dog"}
    pages = "".join(
        f"location = {path} {{ default_type text/html; return 200 "
        f"'{''.join(f'<a href={chr(34)}{name}{chr(34)}>' for name in names)}'; }}"
        for path, names in listing.items()
    )
    marker = "location = /cat { try_files /marker =404; }"
    url = f"http://127.0.0.1:{start(servers.nginx, write_folder(tmp_path, files), pages + marker)}/"
    with emlio.open(cluster(url, count=1).url) as cached, emlio.open(url) as direct:
        assert list(cached.classes) == list(direct.classes) == ["cat", "dog"]


def test_a_sync_finds_what_changed_in_a_bucket(tmp_path, s3, cluster):
    prefix = uuid.uuid4().hex
    daemons = cluster(s3.upload(write_corpus(tmp_path, "tar"), prefix))
    daemons.order("pin")
    old = read(tmp_path, "tar")
    s3.upload(write_corpus(tmp_path, "tar", seed=1), prefix)
    assert read(daemons.url, "tar") == old
    daemons.order("sync")
    assert read(daemons.url, "tar") == read(tmp_path, "tar") != old


def test_every_format(tmp_path, publish):
    root = tmp_path / "data"
    write_rows(root / "lines/a.jsonl", ROWS)
    write_file(root / "lines/b.jsonl.gz", gzip.compress(json.dumps(ROWS[0]).encode()))
    write_file(root / "lines/empty.jsonl", b"")
    write_megatron(root / "tokens/a.bin", tokens := tokens_of(200))
    coco = write_coco(root)
    write_file(root / "masks/7.png", png(tokens_of(90 * 120, "uint8").reshape(90, 120)))
    url = publish(root)
    assert everything(f"{url}/lines", emlio.Json()) == [*ROWS, ROWS[0]]
    assert everything(f"{url}/tokens#length=9", emlio.Tokens()).tolist() == windows_of(tokens, 9)
    assert plain(objects_of(coco.replace(str(root), url))) == plain(objects_of(coco))
    fields = (image := emlio.Image()), emlio.Mask(like=image)
    mask = emlio.open(f"{url}/images#masks={url}/masks&unmasked=skip").read(0, fields)[1]
    assert (mask.ravel() == tokens_of(90 * 120, "uint8")).all()


def test_patterns_and_lists(tmp_path, publish):
    url = publish(write_numbered(tmp_path / "data/a", 1, 1, 1, 1).parent)
    for source, labels in [
        (f"{url}/a/{{001..002}}.tfrecord", [1, 2]),
        (f"{url}/*/00[03]*", [0, 3]),
        (
            [f"{url}/a/003.tfrecord", tmp_path / "data/a/000.tfrecord", f"{url}/a/001.tfrecord"],
            [3, 0, 1],
        ),
    ]:
        assert emlio.open(source).labels().tolist() == labels
    for absent in "a/{003..004}.tfrecord", "a/1*", "b":
        with pytest.raises(emlio.SourceError, match=url):
            emlio.open(f"{url}/{absent}", timeout=5)


def test_any_legal_name(tmp_path, publish):
    names = [
        "a b",
        "a+b",
        "100%",
        "%41",
        "é漢字",
        "a&b=c",
        "<x>'\"",
        "q?",
        "n#1",
        "[1]{2}",
        "a:b;c",
        "~!$(*),@",
    ]
    root = write_folder(tmp_path / "data", {f"{name}/{name}.jpg": name.encode() for name in names})
    fields = emlio.Key(), emlio.Text("image")
    assert everything(publish(root), fields) == everything(root, fields)


def test_listings_of_several_pages(tmp_path, s3):
    write_folder(tmp_path, {f"{i:04}.txt": b"%d" % i for i in range(1100)})
    assert everything(s3.upload(tmp_path, "pages"), emlio.Text("txt")) == list(
        map(str, range(1100))
    )


def test_a_prefix_is_a_folder_and_not_the_start_of_a_name(tmp_path, s3):
    s3.upload(write_numbered(tmp_path, 2), "split/train")
    s3.upload(tmp_path, "split/train-extra")
    s3.put("split/train/", b"")
    assert len(emlio.open("s3://data/split/train")) == 2


@pytest.mark.parametrize("kind", ["small", "tar", "folder"])
def test_an_object_replaced_by_one_of_equal_size(tmp_path, s3, kind):
    url = s3.upload(write_corpus(tmp_path / "old", kind), f"replaced-{kind}")
    dataset = emlio.open(url)
    s3.upload(write_corpus(tmp_path / "new", kind, seed=1), f"replaced-{kind}")
    with pytest.raises(emlio.DataError, match="has changed"):
        read(dataset, kind)
    assert read(url, kind) == read(tmp_path / "new", kind)


def test_credentials_from_files_and_wrong_ones(tmp_path, s3, monkeypatch):
    url = s3.upload(write_numbered(tmp_path / "data", 3), "private")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    with pytest.raises(emlio.AuthError, match="SignatureDoesNotMatch") as refusal:
        emlio.open(url, timeout=5)
    assert "hunter2" not in str(refusal.value)
    for name in s3.environment:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_PROFILE", "work")
    files = {
        "AWS_CONFIG_FILE": f"[default]\nregion=x\n[profile work]\nendpoint_url = {s3.endpoint}\n",
        "AWS_SHARED_CREDENTIALS_FILE": f"; keys\r\n[work]\r\naws_access_key_id={servers.KEY}\r\n"
        f"aws_secret_access_key = {servers.SECRET}\r\n",
    }
    for name, text in files.items():
        monkeypatch.setenv(name, str(write_file(tmp_path / name, text.encode())))
    assert len(emlio.open(url)) == 3
    with pytest.raises(emlio.SourceError, match="s3://nothing"):
        emlio.open("s3://nothing/here", timeout=5)


def test_a_presigned_url(tmp_path, s3):
    s3.upload(write_tar(tmp_path / "a b.tar", {"a.cls": b"4"}).parent, "signed")
    url = s3.client.generate_presigned_url(
        "get_object", {"Bucket": "data", "Key": "signed/a b.tar"}
    )
    dataset = emlio.open(url)
    assert dataset.labels().tolist() == [4]
    assert urllib.parse.urlsplit(url).query not in repr(dataset) + run_emlio("info", url).stdout


def test_one_machine_indexes_for_all(tmp_path, s3):
    url = s3.upload(write_corpus(tmp_path / "data", "tar"), "exported")
    run_emlio("index", url, "--export", tmp_path / "bundle")
    result = run_emlio(
        "index", url, "--import", tmp_path / "bundle", "--index-dir", tmp_path / "other", "--json"
    )
    assert json.loads(result.stdout)["indexed"] == 0


def test_https_checks_the_certificate(tmp_path, start, monkeypatch):
    issued = certificates(tmp_path)
    settings = f"ssl_certificate {issued.cert}; ssl_certificate_key {issued.key};"
    url = (
        f"https://127.0.0.1:{start(servers.nginx, write_numbered(tmp_path / 'data', 3), settings)}/"
    )
    with pytest.raises(emlio.SourceError, match="certificate"):
        emlio.open(url, timeout=1)
    monkeypatch.setenv("CURL_CA_BUNDLE", str(issued.ca))
    assert emlio.open(url).labels().tolist() == [0, 1, 2]


@pytest.mark.parametrize("way", ["AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "ca_bundle"])
def test_s3_trusts_what_the_aws_tools_trust(tmp_path, start, monkeypatch, way):
    issued = certificates(tmp_path)
    settings = f"ssl_certificate {issued.cert}; ssl_certificate_key {issued.key};"
    port = start(servers.nginx, write_numbered(tmp_path / "data/b", 3).parent, settings)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://127.0.0.1:{port}")
    for name in "CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE":
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(emlio.SourceError, match=f"127.0.0.1:{port}.*certificate"):
        emlio.open("s3://b/000.tfrecord")
    if way == "ca_bundle":
        config = write_file(tmp_path / "config", f"[default]\nca_bundle={issued.ca}".encode())
        monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    else:
        monkeypatch.setenv(way, str(issued.ca))
    assert emlio.open("s3://b/000.tfrecord").labels().tolist() == [0, 1, 2]


def test_redirects_and_passwords(tmp_path, start):
    users = write_file(tmp_path / "users", b"ann:{PLAIN}p@ss\n")
    settings = f"auth_basic data; auth_basic_user_file {users}; rewrite ^/old/(.*) /$1 redirect;"
    host = f"127.0.0.1:{start(servers.nginx, write_numbered(tmp_path / 'data', 3), settings)}"
    assert emlio.open(f"http://ann:p%40ss@{host}/old/000.tfrecord").labels().tolist() == [0, 1, 2]
    with pytest.raises(emlio.AuthError, match="401") as refusal:
        emlio.open(f"http://ann:hunter2@{host}/000.tfrecord")
    assert "hunter2" not in str(refusal.value)
