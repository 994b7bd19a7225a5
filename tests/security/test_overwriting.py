"""No command overwrites a file that is not of its own making."""

import os
import stat
import subprocess

import pytest

from tests.support.corpus import write_corpus
from tests.support.processes import EMLIO, run_emlio


@pytest.fixture
def source(tmp_path):
    return write_corpus(tmp_path / "data", "tar")


@pytest.fixture
def exported(source, tmp_path):
    run_emlio("index", source, "--export", tmp_path / "first")
    return (tmp_path / "first").read_bytes()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_forgotten_name_before_a_wildcard_costs_no_shard(source):
    before = contents(source)
    result = run_emlio("index", "--export", *sorted(before), status=2)
    assert f"{min(before)} exists and is not a file of exported indexes" in result.stderr
    assert contents(source) == before


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize("content", [b"x", b"EMLIO indexes", b"\0" * 5000, b"# EMLIO indexes\n"])
def test_an_export_replaces_no_other_file(source, tmp_path, link, content):
    (folder := tmp_path / "out").mkdir()
    (path := folder / "notes").write_bytes(content)
    if link:
        link(path, path := folder / "link")
    before = contents(folder)
    assert "left as it is" in run_emlio("index", source, "--export", path, status=2).stderr
    assert contents(folder) == before


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("earlier", ["absent", "empty", "cut", "longer"])
def test_an_export_replaces_an_earlier_one(source, exported, tmp_path, earlier, linked):
    (folder := tmp_path / "out").mkdir()
    target = path = folder / "indexes"
    if earlier != "absent":
        target.write_bytes({"empty": b"", "cut": exported[:20], "longer": exported * 2}[earlier])
        target.chmod(0o660)
    if linked:
        (path := folder / "latest").symlink_to("indexes")
    run_emlio("index", source, "--export", path, umask=0o022)
    assert contents(folder) == {target: exported, path: exported}
    assert path.is_symlink() == linked
    assert stat.S_IMODE(target.stat().st_mode) == (0o644 if earlier == "absent" else 0o660)


def test_an_export_leaves_pipes_and_descriptors_in_place(source, exported, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with subprocess.Popen(["cat", pipe], stdout=subprocess.PIPE) as reader:
        run_emlio("index", source, "--export", pipe)
        assert reader.stdout.read() == exported
    assert pipe.is_fifo()
    with (tmp_path / "log").open("ab+") as log:
        log.write(b"before")
        log.flush()
        name = f"/dev/fd/{log.fileno()}"
        run_emlio("index", source, "--export", name, pass_fds=[log.fileno()])
        log.seek(0)
        assert log.read() == b"before" + exported


def test_exports_at_once_to_one_path_all_succeed(source, exported, tmp_path):
    """Each finds the draft of a process that has its pid, as in another container."""
    (folder := tmp_path / "out").mkdir()
    script = 'echo other >"$2.$$.part"; exec "$0" index "$1" --export "$2" >/dev/null'
    command = ["sh", "-c", script, EMLIO, source, folder / "indexes"]
    jobs = [subprocess.Popen(command) for _ in range(4)]
    assert [job.wait() for job in jobs] == [0] * 4
    drafts = {folder / f"indexes.{job.pid}.part": b"other\n" for job in jobs}
    assert contents(folder) == drafts | {folder / "indexes": exported}


@pytest.mark.parametrize(
    ("command", "flag", "status"),
    [("index", "--index-dir", None), ("read", "--cache-dir", None), ("pack", "--out", 1)],
)
@pytest.mark.parametrize("place", ["folder", "file", "link"])
def test_a_folder_to_write_in_keeps_what_it_holds(source, tmp_path, command, flag, status, place):
    (folder := tmp_path / "out").mkdir()
    for name in "train-000000.tfrecord", "a.idx", "a.index", "a.plain", "a.slab", "a.json":
        (folder / name).write_text(name)
    (folder / "link").symlink_to("a.idx")
    before = contents(folder)
    path = {"folder": folder, "file": folder / "a.idx", "link": folder / "link"}[place]
    result = subprocess.run([EMLIO, command, source, flag, path], capture_output=True)
    assert result.returncode in ([status] if status else [0, 1, 2]), result.stderr
    assert contents(folder).items() >= before.items()
