"""How fast is a dataset indexed, and do time and memory grow only as the data does?"""

import functools
import itertools
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from bench import data, machine, pagecache, tfrecord
from bench.meter import Run
from bench.model import Case, Check, Figure, Settings, extra
from bench.stats import Target
from tests.support.children import output_of
from tests.support.drafts import making

RATE = Figure("samples/s", lambda run: run.samples / run.seconds)
SECONDS = Figure("seconds", lambda run: run.seconds)
MEMORY = extra("peak MB", "peak")
FIGURES = (SECONDS, RATE, MEMORY)

# COCO's instances_train2017.json has this many, in 450 MB.
COCO_IMAGES, COCO_ANNOTATIONS = 118_287, 860_001
POLYGON_NUMBERS = 53


def cases(settings: Settings) -> Iterator[Case]:
    def scaled(count: int) -> int:
        return max(10, round(count * settings.scale))

    work = settings.work
    yield Case(
        "indexing/folders",
        "a tree of 200 classes, in the kernel's caches",
        {"emlio": lambda: index(*tree(work, scaled(200_000)))},
        FIGURES,
        [Check(RATE, "emlio", target=Target(least=200_000))],
    )
    for (name, size), count in itertools.product([("4KB", 4096), ("110KB", 110_000)], [32, 1]):
        shard = functools.partial(shards, work, count, scaled((2 << 30) // size // count), size)
        yield Case(
            f"indexing/tfrecord-{name}" + ("" if count > 1 else "-single"),
            f"2 GiB in {count} shards, in the page cache, against DALI's script",
            {
                "emlio": lambda s=shard: index(*s()),
                "tfrecord2idx": lambda s=shard: dali_index(*s()),
            },
            FIGURES,
            [Check(RATE, "emlio", "tfrecord2idx", Target(least=10))],
        )
    growths: dict[str, Callable[[int], tuple[str, int]]] = {
        "files": lambda times: tree(work, scaled(20_000) * times),
        "samples": lambda times: shards(work, 8, scaled(125_000) * times, 48),
        "shards": lambda times: shards(work, scaled(1000) * times, 100, 48),
        "annotations": lambda times: coco(work, scaled(COCO_IMAGES // 10) * times),
    }
    for name, make in growths.items():
        checks = [Check(figure, "10x", "1x", Target(most=12)) for figure in (SECONDS, MEMORY)]
        if name == "annotations":
            checks.append(Check(MEMORY, "10x", target=Target(most=1000)))
        yield Case(
            f"indexing/more-{name}",
            f"ten times the {name}",
            {f"{times}x": lambda make=make, times=times: index(*make(times)) for times in (1, 10)},
            FIGURES,
            checks,
        )


def index(source: str, samples: int) -> Run:
    """Once unmeasured, to fill the kernel's caches."""
    for _ in range(2):
        with tempfile.TemporaryDirectory() as folder:
            run = timed(["emlio", "index", source, "--index-dir", folder], samples)
    return run


def dali_index(source: str, samples: int) -> Run:
    """The script takes one shard, so as many run at once as there are cores."""
    dataset = data.Dataset(Path(source), samples, 0)
    pagecache.warm(dataset)
    script = Path(sys.executable).with_name("tfrecord2idx")
    with tempfile.TemporaryDirectory() as folder:
        arguments = "".join(f"{path}\0{folder}/{path.name}\0" for path in dataset.files())
        command = ["xargs", "-0", "-n2", f"-P{machine.cores()}", sys.executable, str(script)]
        return timed(command, samples, arguments)


def timed(command: Sequence[str], samples: int, stdin: str = "") -> Run:
    """A whole process. `time` stands between, since a child of ours would inherit our peak."""
    with tempfile.NamedTemporaryFile("r") as report:
        start = time.perf_counter()
        output_of(["time", "-o", report.name, "-f", "%M", *command], stdin)
        seconds = time.perf_counter() - start
        return Run(seconds, samples, 0, {}, {"peak": int(report.read()) * 1024 / 1e6})


def tree(work: Path, files: int) -> tuple[str, int]:
    path = work / f"tree-{files}"
    if not path.exists():
        with making(path) as draft:
            for number in range(files):
                folder = draft / f"n{number % 200:08}"
                folder.mkdir(exist_ok=True)
                (folder / f"n{number % 200:08}_{number}.JPEG").touch()
    return str(path), files


def shards(work: Path, count: int, records: int, size: int) -> tuple[str, int]:
    path = work / f"shards-{count}x{records}x{size}"
    if not path.exists():
        rows = tfrecord.records(size, records, np.random.default_rng(0))
        with making(path) as draft:
            for shard in range(count):
                rows.tofile(draft / f"{shard:05}.tfrecord")
    return str(path), count * records


def coco(work: Path, images: int) -> tuple[str, int]:
    """Laid out as COCO's own file is, with its mean number of boxes and size of polygon."""
    path = work / f"coco-{images}"
    if not path.exists():
        with making(path) as draft:
            (draft / "images").mkdir()
            entries = [
                {"file_name": f"{n:012}.jpg", "height": 480, "width": 640, "id": n}
                for n in range(images)
            ]
            for entry in entries:
                (draft / "images" / str(entry["file_name"])).touch()
            with (draft / "instances.json").open("w") as file:
                file.write(f'{{"images": {json.dumps(entries)}, "annotations": [')
                file.writelines(_annotations(images))
                file.write('], "categories": []}')
    return f"{path}/images#annotations={path}/instances.json", images


def _annotations(images: int) -> Iterator[str]:
    rng = np.random.default_rng(0)
    for number in range(images * COCO_ANNOTATIONS // COCO_IMAGES):
        numbers = rng.uniform(0, 400, POLYGON_NUMBERS).round(2).tolist()
        row = {
            "segmentation": [numbers],
            "area": rng.uniform(0, 1e4),
            "iscrowd": 0,
            "image_id": int(rng.integers(images)),
            "bbox": numbers[:4],
            "category_id": number % 90,
            "id": number,
        }
        yield ("," if number else "") + json.dumps(row)
