"""`emlio mount` shows what the source holds, or fails with EIO."""

import errno
import mmap
import os
import random
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cluster import MIB
from tests.support.faulty_http import faulty_server
from tests.support.processes import HANG_TIMEOUT, again, mounted, run, run_emlio, wait_until
from tests.support.writers import write_folder, write_pictures

SIZES = 0, 1, 4095, 4096, 200_000, MIB - 1, MIB, MIB + 1, 5 * MIB + 7
NAMES = ".hidden", "a b", "a-b", "a.b/c", "a/b/c/d", "né\n#?%20", "x" * 255, os.fsdecode(b"\xff")


def noise(size, seed=0):
    return random.Random(f"{size} {seed}").randbytes(size)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    root = tmp_path_factory.mktemp("tree")
    write_folder(root, {f"sizes/{size}": noise(size) for size in SIZES})
    write_folder(root, {name: os.fsencode(name) for name in NAMES})
    write_folder(root, {f"many/{i:04}.jpg": noise(100 + i) for i in range(700)})
    (root / "empty").mkdir()
    (root / "link").symlink_to("a/b")
    return root


@pytest.fixture
def point(tmp_path_factory):
    return tmp_path_factory.mktemp("point")


@pytest.fixture(params=["path", "daemon", "cluster", "one of a cluster", "small cache"])
def publish(request, serve, cluster):
    def publish(root):
        if request.param == "path":
            return root
        if request.param == "daemon":
            return serve(f"{root}#format=files", "--all-files").url
        small = ["--cache-ram", "2M"] if "small" in request.param else []
        daemons = cluster(root, flags=["--all-files", *small])
        return daemons.url if request.param == "cluster" else daemons.daemons[1].url

    return publish


def eio(path):
    with pytest.raises(OSError) as raised:
        path.read_bytes()
    return raised.value.errno == errno.EIO


def test_it_is_the_same_tree(tree, point, publish):
    with mounted(publish(tree), point):
        run("diff", "-r", tree, point)
        for name in "sizes/4095", "a/b":
            ours, theirs = (point / name).stat(), (tree / name).stat()
            assert (ours.st_mtime, ours.st_nlink) == (int(theirs.st_mtime), theirs.st_nlink)
        assert os.listdir(point / "many") == sorted(os.listdir(tree / "many"))
        for absent in "nothing", "a/nothing", "a b/c", "sizes/409":
            assert not (point / absent).exists()


@pytest.mark.parametrize("buffer", ["0", "3M", "256M"])
@pytest.mark.racing
def test_threads_read_any_range_in_any_order(tree, point, cluster, buffer):
    def read_ranges(seed):
        rng = random.Random(seed)
        for size in rng.choices(SIZES, k=40):
            offset, length = rng.randrange(size + 10), rng.choice([1, 5000, 3 * MIB])
            with (point / f"sizes/{size}").open("rb", buffering=0) as file:
                assert os.pread(file.fileno(), length, offset) == contents[size][offset:][:length]
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    contents = {size: noise(size) for size in SIZES}
    with mounted(cluster(tree).url, point, "--buffer", buffer), ThreadPoolExecutor() as pool:
        list(pool.map(read_ranges, range(6)))
        with (point / f"sizes/{MIB + 1}").open("rb") as file:
            assert mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)[:] == contents[MIB + 1]


def test_nothing_can_be_written(tree, point):
    with mounted(tree, point):
        file = point / "a b"
        for change in file.unlink, (point / "new").touch, lambda: file.write_text(""):
            with pytest.raises(OSError, match="Read-only"):
                change()


@pytest.mark.parametrize(
    ("source", "expected"),
    [("sizes/1", ["1"]), ("sizes/409*", ["4095", "4096"]), ("{a/b/c/d,a.b}", ["a.b/c", "a/b/c/d"])],
)
def test_a_file_or_a_pattern_shows_just_that(tree, point, source, expected):
    with mounted(f"{tree}/{source}", point):
        assert (
            sorted(run("find", point, "-type", "f", "-printf", "%P\\n").stdout.split()) == expected
        )


def test_what_is_no_file_is_left_out_with_a_warning(tmp_path, point):
    write_folder(tmp_path, {"a/file": b"1"})
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "dangling").symlink_to("nowhere")
    (tmp_path / "a/loop").symlink_to("..")
    with mounted(tmp_path, point) as process:
        assert run("find", point, "-printf", "%P\\n").stdout.split() == ["a", "a/file", "a/loop"]
        assert "2 entries are left out" in process.log()


def test_a_daemons_datasets_are_folders(tree, point, cluster):
    daemons = cluster(f"one={tree}/a", f"two={tree}/sizes")
    with mounted(daemons.url.removesuffix("/default"), point):
        assert os.listdir(point) == ["one", "two"]
        run("diff", "-r", tree / "a", point / "one")
        run("diff", "-r", tree / "sizes", point / "two")


def test_daemons_that_hold_a_part_each_are_joined(tmp_path, point, serve):
    parts = [{f"c/{i}.jpg": noise(i) for i in range(first, 40, 2)} for first in (1, 2)]
    daemons = [serve(write_folder(tmp_path / str(i), part)) for i, part in enumerate(parts)]
    url = f"{daemons[0].url},{daemons[1].address}"
    with mounted(url, point):
        run("diff", "-r", write_folder(tmp_path / "all", parts[0] | parts[1]), point)
    write_folder(tmp_path / "1", {"c/1.jpg": b"other"})
    assert "c/1.jpg has" in run_emlio("mount", url, point, status=1).stderr


@pytest.fixture
def web(tmp_path):
    write_folder(
        tmp_path, {"big": noise(24 * MIB)} | {f"{i:03}": noise(999, i) for i in range(200)}
    )
    with faulty_server(tmp_path) as server:
        server.source = f"{server.url}/{{big,{{000..199}}}}"
        server.asked = []
        yield server


def test_reading_in_order_reads_ahead_and_once(web, point):
    with mounted(web.source, point), (point / "big").open("rb", buffering=0) as file:
        got = file.read(3 * MIB)
        wait_until(lambda: web.bytes_sent > 6 * MIB)
        assert got + file.read() == noise(24 * MIB)
    assert web.bytes_sent < 24 * MIB + 1000


def test_reading_here_and_there_fetches_little_more(web, point):
    with mounted(web.source, point), (point / "big").open("rb", buffering=0) as file:
        for extent in 20, 4, 16, 8, 12:
            os.pread(file.fileno(), 1000, extent * MIB + 5)
    assert web.bytes_sent < MIB


@pytest.mark.parametrize(
    ("read", "ahead"), [([0, 1, 2, 3], "/009"), ([150, 20, 90, 170, 50, 120], "/199")]
)
def test_small_files_are_prefetched_by_folder(web, point, read, ahead):
    with mounted(web.source, point):
        web.always = lambda request: web.asked.append(request.path)
        for i in read:
            assert (point / f"{i:03}").read_bytes() == noise(999, i)
        wait_until(lambda: ahead in web.asked)
        assert [(point / f"{i:03}").read_bytes() for i in range(200)] == [
            noise(999, i) for i in range(200)
        ]
    assert len(web.asked) <= len(set(web.asked)) + 6  # those that showed the habit


@pytest.mark.parametrize("fault", ["stall", "reset", 503, 403, "login page"])
@pytest.mark.parametrize("through", ["nothing", "cluster"])
def test_an_origin_that_fails_gives_eio_and_then_recovers(web, point, cluster, fault, through):
    source = web.source if through == "nothing" else cluster(web.source, count=2).url
    with mounted(source, point, "--timeout", "1s") as process:
        web.always = fault
        assert eio(point / "007")
        assert len(os.listdir(point)) == 201
        assert "007" in process.log()
        web.always = None
        assert again((point / "100").read_bytes, OSError) == noise(999, 100)


@pytest.mark.parametrize("change", ["rewrite", "rewrite, keeping the time", "shorten", "delete"])
def test_a_file_that_changes_gives_eio_and_never_other_bytes(tmp_path, point, publish, change):
    file = write_folder(tmp_path, {"a": noise(9 * MIB), "b": b"same"}) / "a"
    with mounted(publish(tmp_path), point) as process:
        with (point / "a").open("rb", buffering=0) as shown:
            assert shown.read(10) == noise(9 * MIB)[:10]
        if change == "delete":
            file.unlink()
        else:
            time = file.stat().st_mtime_ns + ("time" not in change)
            file.write_bytes(noise(5 if change == "shorten" else 9 * MIB, 1))
            os.utime(file, ns=(time, time))
        assert eio(point / "a")
        assert "changed or gone" in process.log()
        assert (point / "b").read_bytes() == b"same"


def test_a_mount_keeps_its_version_through_a_sync_while_that_is_cached(tmp_path, point, cluster):
    daemons = cluster(write_folder(tmp_path, {"a": noise(3 * MIB)}))
    daemons.order("load")
    with mounted(daemons.url, point):
        write_folder(tmp_path, {"a": b"new", "b": b""})
        daemons.order("sync")
        assert [file.read_bytes() for file in point.iterdir()] == [noise(3 * MIB)]
    with mounted(daemons.url, point):
        run("diff", "-r", tmp_path, point)


@pytest.mark.parametrize("fate", ["kill", pytest.param("pause", marks=pytest.mark.slow)])
def test_it_carries_on_while_any_daemon_lives(tree, point, cluster, fate):
    daemons = cluster(tree, flags=["--all-files"])
    with mounted(daemons.daemons[0].url, point):
        getattr(daemons.daemons[0], fate)()
        run("diff", "-r", tree / "sizes", point / "sizes")
        daemons.daemons[1].kill()
        run("diff", "-r", tree, point)


@pytest.mark.parametrize(("fate", "cure"), [("kill", "start"), ("pause", "resume")])
def test_with_no_daemon_it_gives_eio_until_one_is_back(tree, point, cluster, fate, cure):
    [daemon] = cluster(tree, count=1).daemons
    with mounted(daemon.url, point, "--timeout", "500ms"):
        getattr(daemon, fate)()
        assert eio(point / "sizes/200000")
        getattr(daemon, cure)()
        assert (point / "sizes/4096").read_bytes() == noise(4096)


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_unmounts_even_while_a_read_is_stuck(web, point, signum):
    with mounted(web.source, point, "--timeout", "1h") as process:
        web.always = lambda request: web.asked.append(request.path) or "stall"
        reader = subprocess.Popen(["cat", point / "007"], stderr=subprocess.DEVNULL)
        wait_until(lambda: "/007" in web.asked)
        process.send_signal(signum)
        assert (process.wait(HANG_TIMEOUT), reader.wait(HANG_TIMEOUT)) == (0, 1)
        assert os.listdir(point) == []


def test_it_ends_when_unmounted_and_a_dead_mount_is_explained(tree, point):
    with mounted(tree, point) as process:
        run("fusermount3", "-u", point)
        assert process.wait(HANG_TIMEOUT) == 0
    with mounted(tree, point) as process:
        process.kill()
        process.wait()
        assert "fusermount3 -u" in run_emlio("mount", tree, point, status=1).stderr


def test_sources_that_share_no_folder_are_refused(tmp_path, web, point, cluster):
    url = cluster(f"{web.url}/big", tmp_path / "000", count=1).url
    assert "share no folder" in run_emlio("mount", url, point, status=1).stderr


def test_what_cannot_be_mounted_is_explained(tmp_path, point, serve, refusing_url):
    root = write_folder(tmp_path / "data", {"c/a.jpg": b"1"})
    (tmp_path / "tokens").write_text("t" * 32)
    for words, status, message in [
        ([root], 2, "one source and one folder"),
        ([root, point / "absent"], 1, "No such file"),
        ([root, root / "c/a.jpg"], 1, "not a folder"),
        ([root / "absent", point], 1, "absent"),
        ([root, root], 2, "hide its own source"),
        ([root, root / "c"], 2, "hide its own source"),
        ([root, tmp_path], 2, "hide its own source"),
        ([f"{refusing_url}/x", point], 1, "refused"),
        ([f"{serve(root).url}/x", point], 1, "no dataset 'x'"),
        ([serve(root, "--no-files").url, point], 1, "--no-files"),
        ([serve(root, "--token-file", tmp_path / "tokens").url, point], 1, "needs a token"),
    ]:
        assert message in run_emlio("mount", *words, status=status).stderr


def test_torchvision_reads_it_as_it_reads_the_disk(tmp_path, point, cluster, peers):
    write_pictures(tmp_path)
    code = """
        import sys, torch
        from torchvision import datasets, transforms
        folder = datasets.ImageFolder(sys.argv[1], transforms.PILToTensor())
        loader = torch.utils.data.DataLoader(folder, num_workers=2)
        print(folder.classes, [(int(image.sum()), int(label)) for image, label in loader])
    """
    with mounted(cluster(tmp_path).url, point):
        assert peers(code, point).stdout == peers(code, tmp_path).stdout


def test_a_tree_that_loads_also_mounts_however_deep(tmp_path, point, serve):
    name = "/".join(["class", *"d" * 70, "0.jpg"])
    root = write_folder(tmp_path, {name: b"image"})
    with mounted(serve(f"{root}#format=folder").url, point):
        assert (point / name).read_bytes() == b"image"
