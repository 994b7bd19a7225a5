"""The emlio command."""

import json
import os
import re
import resource
import signal
import subprocess

import pytest

import emlio
from tests.support.processes import EMLIO, HANG_TIMEOUT, run, run_emlio, wait_until
from tests.support.writers import (
    content_of,
    frame,
    picture,
    write_file,
    write_folder,
    write_numbered,
    write_pictures,
    write_tar,
    write_tfrecord,
)

pytestmark = pytest.mark.sanitized

COMMANDS = ["serve", "info", "index", "verify", "pack", "read", "plan", "push", "energy"]
COMMANDS += ["simulate", "show"]


def result_of(*args, **options):
    return json.loads(run_emlio(*args, "--json", **options).stdout)


def table_of(*args):
    return dict(re.split(r"\s{2,}", row) for row in run_emlio(*args).stdout.splitlines())


@pytest.fixture
def shards(tmp_path):
    return write_numbered(tmp_path / "shards", 10, 20, 5)


def test_version_and_overview():
    assert run_emlio("--version").stdout == f"emlio {emlio.__version__}\n"
    overview = run_emlio("--help").stdout
    assert all(f"\n  {command} " in overview for command in COMMANDS)
    assert run_emlio(status=2).stderr == overview


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command):
    shown = run_emlio(command, "--help").stdout
    assert f"Example:\n  emlio {command} " in shown


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("serv", "unknown command 'serv'"),
        ("info", "a source is needed"),
        ("info . --jsn", "unknown option --jsn"),
        ("info . -x", "unknown option -x"),
        ("info . --json=1", "--json takes no value"),
        ("info . --timeout", "--timeout needs a value"),
        ("info . --timeout soon", "timeout must be"),
        ("info . --token secret", "did you mean --token-file"),
        ("read . --batch-size 0", "--batch-size must be"),
        ("read nowhere --on-error skip", "--on-error must be one of raise, replace"),
        ("push nowhere --max-errors -1", "--max-errors must be"),
        ("energy record --interval 2m", "--interval must be from 0.0001 to 60 seconds"),
        ("read . --decode big", "size must be"),
        ("read . --field nothing", "image, label"),
        ("plan . --batch-size 4", "--world-size"),
        ("plan . --batch-size 4 --world-size 2 --rank 2", "rank 2"),
        ("plan . --batch-size 64 --world-size 2 --drop-last", "35 samples"),
        ("serve train=", "names no source"),
        ("serve . --listen 127.0.0.1:99999", "99999"),
    ],
)
def test_a_wrong_call_exits_with_2(shards, words, message):
    result = run_emlio(*words.split(), status=2, cwd=shards)
    assert message in result.stderr and "--help" in result.stderr
    assert result.stdout == "" and "secret" not in result.stderr


@pytest.mark.parametrize(
    "words",
    [
        "read --threads 0 --threads 2",
        "read --timeout soon --timeout 2",
        "read --batch-size 0 --batch-size 2",
        "read --shuffle maybe --shuffle true --shuffle false",
    ],
)
def test_only_the_last_value_of_a_flag_counts(shards, words):
    assert result_of(*words.split(), shards)["samples"] == 35


@pytest.mark.parametrize("words", ["info", "index", "read", "serve --listen 127.0.0.1:0"])
def test_a_failure_exits_with_1(tmp_path, words):
    result = run_emlio(*words.split(), tmp_path / "nowhere", status=1)
    assert result.stdout == "" and "nowhere" in result.stderr


def test_a_result_that_cannot_be_written_is_a_failure(shards):
    result = run("sh", "-c", '"$0" info "$1" >/dev/full', EMLIO, shards, status=1)
    assert "cannot write" in result.stderr


@pytest.mark.parametrize("flags", ["--timeout 200ms", pytest.param("", marks=pytest.mark.slow)])
def test_an_unreachable_daemon_is_given_up_and_named(refusing_url, flags):
    result = run_emlio("info", refusing_url, *flags.split(), status=1, timeout=40)
    assert refusing_url.removeprefix("emlio://") in result.stderr


def test_info(route, shards):
    size = sum(path.stat().st_size for path in shards.iterdir()) - 35 * len(frame(b""))
    write_file(shards / "README.md", b"Numbered samples")
    source = route(shards)
    info = result_of("info", source)
    expected = {
        "format": "tfrecord",
        "samples": 35,
        "shards": 3,
        "bytes": size,
        "fields": ["image", "label"],
        "ignored": 1,
        "shard_names": ["000.tfrecord", "001.tfrecord", "002.tfrecord"],
    }
    assert {key: info[key] for key in expected} == expected
    table = table_of("info", source)
    assert (table["samples"], table["fields"], table["ignored"]) == ("35", "image, label", "1 file")


def test_info_abridges_long_lists(tmp_path):
    classes = table_of("info", write_pictures(tmp_path, classes=30, each=1))["classes"]
    assert classes == "class00, class01, class02, ... 24 more ..., class27, class28, class29"


def test_odd_names_are_escaped(tmp_path):
    names = [os.fsdecode(b"caf\xe9"), "red\033[31m", "猫"]
    write_folder(tmp_path, {f"{name}/0.jpg": picture(0) for name in names})
    escaped = ["caf\\xe9", "red\\x1b[31m", "猫"]
    assert result_of("info", tmp_path)["classes"] == escaped
    assert table_of("info", tmp_path)["classes"] == ", ".join(escaped)


def test_what_a_shell_makes_of_a_pattern_is_one_source(shards):
    expanded = result_of("info", *sorted(shards.iterdir()))
    for pattern in ("*.tfrecord", "{000..002}.tfrecord"):
        assert result_of("info", shards / pattern) == expanded
    assert expanded["samples"] == 35


def test_index_builds_only_what_is_missing(shards, tmp_path, index_dir):
    elsewhere = "--index-dir", tmp_path / "indexes"
    assert result_of("index", shards, *elsewhere)["indexed"] == 3
    assert result_of("index", shards, *elsewhere)["indexed"] == 0
    write_tfrecord(shards / "001.tfrecord", [{"label": 1}])
    table = table_of("index", shards, *elsewhere)
    assert (table["samples"], table["indexed"]) == ("16", "1 now, 2 before")
    assert list(index_dir.iterdir()) == [] and len(list(shards.iterdir())) == 3


def test_read_counts_what_it_delivers(route, shards):
    source = route(shards)
    result = result_of("read", source, "--field", "image", "--epochs", 3, "--batch-size", 4)
    size = 3 * sum(len(content_of(i)) for i in range(35))
    assert (result["samples"], result["bytes"], result["batches"]) == (105, size, 27)
    assert result["samples_per_second"] == pytest.approx(105 / result["seconds"], rel=1e-3)
    table = table_of("read", source, "--unordered", "--shuffle=block", "--prefetch-bytes=1M")
    assert {"samples", "seconds", "rate", "cpu seconds", "bottleneck"} <= set(table)


def test_read_takes_data_without_images(route, tmp_path):
    records = write_tfrecord(tmp_path / "a.tfrecord", [b"not an Example"] * 3)
    texts = write_tar(tmp_path / "a.tar", {"a.txt": b"12", "b.txt": b"345"})
    assert [result_of("read", route(path))["bytes"] for path in (records, texts)] == [42, 5]


def test_read_decodes_and_names_a_damaged_image(route, tmp_path):
    write_file(write_pictures(tmp_path) / "class01/bad.jpg", b"<html>")
    source = route(tmp_path)
    assert result_of("read", source)["samples"] == 13
    assert "bad.jpg" in run_emlio("read", source, "--decode", 32, status=1).stderr
    replaced = run_emlio("read", source, "--decode", "8,16", "--on-error", "replace", "--json")
    assert json.loads(replaced.stdout)["bad_samples"] == 1 and "bad.jpg" in replaced.stderr


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--seed 3", {"seed": 3}),
        ("--shuffle block --drop-last", {"shuffle": "block", "drop_last": True}),
    ],
)
def test_plan_is_what_loaders_deliver(route, shards, flags, options):
    source = route(shards)
    plan = result_of(
        "plan", source, "--batch-size=4", "--world-size=3", "--epoch=2", *flags.split()
    )
    for rank in range(3):
        fields = emlio.Index(), emlio.Valid()
        with emlio.Loader(source, 4, fields, rank=rank, world_size=3, **options) as loader:
            loader.set_epoch(2)
            delivered = [
                {"step": step, "rank": rank, "samples": index.tolist(), "padding": sum(~valid)}
                for step, (index, valid) in enumerate(loader)
            ]
        assert plan["batches"][rank::3] == delivered and plan["steps"] == len(delivered)


def test_plan_as_text(tmp_path):
    plan = "plan", write_numbered(tmp_path, 5), "--batch-size=2", "--world-size=2"
    lines = run_emlio(*plan, "--shuffle=false").stdout.splitlines()[1:]
    assert lines == [
        "step 0 rank 0: 0 1",
        "step 0 rank 1: 2 3",
        "step 1 rank 0: 4",
        "step 1 rank 1: 0*",
    ]
    one = run_emlio(*plan, "--shuffle=false", "--rank=1", "--steps=1")
    assert one.stdout.splitlines()[1:] == [lines[1]]


def test_serve_groups_arguments_by_name(serve, shards, tmp_path):
    first, second, third = sorted(shards.iterdir())
    write_numbered(tmp_path / "split=val", 2)
    write_numbered(tmp_path / "a=b", 3)
    daemon = serve(f"train={first}", third, f"train={second}", "split=val", "x=a=b", cwd=tmp_path)
    infos = [result_of("info", daemon.url + name) for name in ("/train", "", "/x")]
    assert [info["samples"] for info in infos] == [30, 7, 3]
    assert sorted(infos[0]["datasets"]) == ["default", "train", "x"]


def test_info_names_the_datasets_of_a_daemon_without_a_default(serve, shards):
    daemon = serve(f"train={shards}", f"val={shards}")
    assert "train, val" in run_emlio("info", daemon.url).stdout
    assert json.loads(run_emlio("info", daemon.url, "--json").stdout) == {
        "datasets": ["train", "val"]
    }
    assert "train, val" in run_emlio("info", f"{daemon.url}/default", status=1).stderr


def test_info_lists_only_what_a_token_may_read(serve, shards, tmp_path_factory):
    tokens = write_file(tmp_path_factory.mktemp("etc") / "tokens", b"first val\nsecond\n")
    daemon = serve(f"train={shards}", f"val={shards}", "--token-file", tokens)
    listed = run_emlio("info", daemon.url, "--json", env={"EMLIO_TOKEN": "first"})
    assert json.loads(listed.stdout) == {"datasets": ["val"]}
    refused = run_emlio("info", daemon.url, status=1, env={"EMLIO_TOKEN": "third"})
    assert "train" not in refused.stdout + refused.stderr


def test_a_taken_port_is_a_failure(serve, shards):
    address = serve(shards).address
    assert address in run_emlio("serve", shards, "--listen", address, status=1).stderr


def test_serve_raises_its_descriptor_limit(serve, shards):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    daemon = serve(
        shards, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, hard))
    )
    assert resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE) == (hard, hard)


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGINT])
def test_serve_stops_cleanly_under_a_client(serve, shards, signum):
    daemon = serve(shards)
    with emlio.Loader(daemon.url, 1, emlio.Bytes()) as loader:
        next(iter(loader))
        daemon.stop(signum)


def test_serve_stops_cleanly_while_indexing(tmp_path, index_dir):
    shard = write_tfrecord(tmp_path / "0.tfrecord", [b""])
    shard.write_bytes(shard.read_bytes() * 500_000)
    for number in range(1, 2000):
        os.link(shard, tmp_path / f"{number}.tfrecord")
    command = [EMLIO, "serve", tmp_path, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as daemon:
        try:
            wait_until(lambda: any(index_dir.iterdir()))
            daemon.terminate()
            assert daemon.wait(HANG_TIMEOUT) == 0
        finally:
            daemon.kill()
        assert daemon.stdout.read() == b""


def test_clients_take_a_token_from_a_file_or_the_environment(serve, shards, tmp_path):
    token = "a-secret-of-some-length"
    tokens = write_file(tmp_path / "tokens", f"# trainers\r\n\r\n{token} default\r\n".encode())
    url = serve(shards, "--token-file", tokens).url
    assert "token" in run_emlio("info", url, status=1).stderr
    assert result_of("read", url, "--token-file", tokens)["samples"] == 35
    assert result_of("info", url, env={"EMLIO_TOKEN": token})["samples"] == 35
