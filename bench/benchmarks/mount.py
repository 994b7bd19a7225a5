"""How does a mount of the shared cache compare with rclone's of the bucket, and with a disk?"""

import contextlib
import itertools
import os
import random
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import machine, pagecache
from bench.baselines import cluster, task
from bench.data import Dataset
from bench.meter import Run, Window, measure
from bench.model import IMAGE_FIGURES, IMAGE_RATE, Case, Check, Figure, Settings, extra
from bench.mounts import mounted
from bench.process import in_fresh_process
from bench.stats import Target
from tests.support.children import Command, RunError, output_of
from tests.support.drafts import making

FILE_RATE = Figure("files/s", lambda run: run.samples / run.seconds)
SECONDS = Figure("seconds", lambda run: run.seconds)
SAME = extra("diff -r finds nothing", "same")
EACH, READERS, LONGEST_READ = 0.4, 2, 8
FOLDERS, FILES_EACH = 100, 1000
# Without these rclone asks the server for every file's time, and forgets listings in five minutes.
RCLONE_FLAGS = ["--read-only", "--use-server-modtime", "--dir-cache-time=1h", "--attr-timeout=1h"]


def cases(settings: Settings) -> Iterator[Case]:
    yield Case(
        "mount/find",
        f"mounting, and then `find` over {FOLDERS * FILES_EACH:,} files",
        {
            kind: lambda k=kind: find(_tiny_files(settings), k)
            for kind in ("emlio", "rclone", "emlio-direct")
        },
        (FILE_RATE, SECONDS),
        [
            Check(FILE_RATE, "emlio", "rclone", Target(least=5)),
            Check(FILE_RATE, "emlio-direct", "rclone"),
        ],
    )
    yield Case(
        "mount/read",
        "two threads that read the photographs in random order, after `load`",
        {
            kind: lambda k=kind: read(settings.images, k)
            for kind in ("emlio", "rclone", "rclone-cached")
        },
        (FILE_RATE, SAME),
        [
            Check(FILE_RATE, "emlio", "rclone", Target(least=9)),
            Check(FILE_RATE, "emlio", "rclone-cached"),
            Check(SAME, "emlio", target=Target(least=1)),
        ],
        needs_images=True,
    )
    window = settings.window()
    yield Case(
        "mount/imagefolder",
        "torchvision's ImageFolder in its first epoch, after `load`",
        {
            "emlio": lambda: image_folder(settings.images, window),
            "local": lambda: local_image_folder(settings.images, window),
        },
        IMAGE_FIGURES,
        [Check(IMAGE_RATE, "emlio", "local", Target(least=0.8))],
        needs_images=True,
    )


def _tiny_files(settings: Settings) -> Dataset:
    each = max(1, round(FILES_EACH * settings.scale))
    path = settings.work / f"tiny-{FOLDERS}x{each}"
    if not path.exists():
        with making(path) as draft:
            for folder, file in itertools.product(range(FOLDERS), range(each)):
                (draft / f"{folder:03}").mkdir(exist_ok=True)
                (draft / f"{folder:03}/{file:05}.txt").write_text(f"{folder:03} {file:05}\n")
    return Dataset(path, FOLDERS * each, 10)


@contextlib.contextmanager
def _mounting(dataset: Dataset, kind: str, load: bool = True) -> Iterator[tuple[Path, float]]:
    """Gives a new mount, and when its command was started."""
    origin = cluster.origin(dataset.path.parent)
    place, trainer = origin.publish(dataset.path), origin.network.trainer
    with contextlib.ExitStack() as stack:
        command: Command = ["emlio", "mount", f"s3://{place}"]
        env = origin.env
        if kind == "emlio":
            daemons = stack.enter_context(cluster.running(dataset, EACH))
            if load:
                daemons.admin("load")
            command, env = ["emlio", "mount", daemons.url], daemons.env
        elif kind.startswith("rclone"):
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir=dataset.path.parent))
            mode = "full" if kind == "rclone-cached" else "off"
            flags = [*RCLONE_FLAGS, f"--vfs-cache-mode={mode}", f"--cache-dir={folder}"]
            command = origin.rclone("mount", *flags, f"origin:{place}")
        start = time.perf_counter()
        yield stack.enter_context(mounted(lambda point: [*trainer, *command, point], env)), start


def find(dataset: Dataset, kind: str) -> Run:
    with _mounting(dataset, kind, load=False) as (point, start):
        found = output_of(["find", point, "-type", "f"]).count("\n")
        seconds = time.perf_counter() - start
    if found != dataset.samples:
        raise RunError(f"{kind} shows {found} of {dataset.samples} files")
    return Run(seconds, found, 0, {})


def _read_and_forget(path: Path) -> None:
    with path.open("rb") as file:
        file.read()
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _read_until(paths: list[Path], deadline: float) -> list[int]:
    due = itertools.takewhile(lambda _: time.perf_counter() < deadline, paths)
    return [len(path.read_bytes()) for path in due]


def read(dataset: Dataset, kind: str) -> Run:
    """Each file is read once, so the kernel's cache of the mount has none of them."""
    with _mounting(dataset, kind) as (point, _), ThreadPoolExecutor(32) as pool:
        paths = Dataset(point, 0, 0).files()
        random.Random(0).shuffle(paths)
        if kind == "rclone-cached":
            list(pool.map(_read_and_forget, paths))
        start = time.perf_counter()
        shares = pool.map(
            lambda i: _read_until(paths[i::READERS], start + LONGEST_READ), range(READERS)
        )
        sizes = list(itertools.chain.from_iterable(shares))
        seconds = time.perf_counter() - start
        same = (
            {"same": float(not output_of(["diff", "-r", point, dataset.path]))}
            if kind == "emlio"
            else {}
        )
    return Run(seconds, len(sizes), sum(sizes), {}, same)


def _train(root: Path, sample_bytes: float, window: Window) -> Run:
    import torch
    from torchvision import datasets, transforms

    steps = [
        transforms.RandomResizedCrop(task.SIZE),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(task.MEAN, task.STD),
    ]
    folder = datasets.ImageFolder(root, transforms.Compose(steps))
    workers = machine.cores()
    loader = torch.utils.data.DataLoader(
        folder, task.BATCH, shuffle=True, num_workers=workers, multiprocessing_context="fork"
    )
    # A second epoch would come from the kernel's cache.
    once = Window(window.warmup, window.seconds, most_bytes=0.7 * len(folder) * sample_bytes)
    return measure((len(labels) for _, labels in loader), sample_bytes, once, stride=workers)


def image_folder(dataset: Dataset, window: Window) -> Run:
    with _mounting(dataset, "emlio") as (point, _):
        return in_fresh_process(_train, point, dataset.sample_bytes, window)


def local_image_folder(dataset: Dataset, window: Window) -> Run:
    pagecache.warm(dataset)
    return in_fresh_process(_train, dataset.path, dataset.sample_bytes, window)
