"""Starts a daemon, then streams and decodes one epoch from it, as a trainer would."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import emlio

BATCH_SIZE = 64


def generate_images(root, classes=8, each=128):
    """A class-folder tree of JPEGs with about the size and detail of ImageNet's."""
    from PIL import Image

    print(f"Generating {classes * each} images; `make demo DATA=dir` reads yours instead.")
    random = np.random.default_rng(0)
    grain = random.integers(0, 48, (375, 500, 1), dtype=np.uint8)
    for label in range(classes):
        folder = root / f"class{label}"
        folder.mkdir(parents=True)
        for number in range(each):
            colours = Image.fromarray(random.integers(0, 208, (6, 8, 3), dtype=np.uint8))
            pixels = np.asarray(colours.resize((500, 375), Image.BILINEAR)) + grain
            Image.fromarray(pixels).save(folder / f"{number:03}.jpg", quality=90)
    return root


@contextlib.contextmanager
def serve(source):
    """The storage node's side. Gives the dataset's URL."""
    command = ["emlio", "serve", source, "--listen", "127.0.0.1:0"]
    print("$", *command, flush=True)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as daemon:
        try:
            ready = daemon.stdout.readline()
            if not ready:
                sys.exit(1)  # the daemon has said why
            print(ready, end="")
            yield f"emlio://{ready.split()[-1]}"
        finally:
            daemon.terminate()


def open_loader(dataset):
    """The trainer's side. Labels are left out where there are none."""
    image = emlio.Image(
        size=224, crop="random", flip=True, mean=emlio.IMAGENET_MEAN, std=emlio.IMAGENET_STD
    )
    options = {"rank": 0, "world_size": 1, "on_error": "replace"}
    try:
        fields = {"images": image, "labels": emlio.Label()}
        return emlio.Loader(dataset, BATCH_SIZE, fields, **options)
    except ValueError as error:
        print(f"Reading the images alone: {error}")
        return emlio.Loader(dataset, BATCH_SIZE, {"images": image}, **options)


def read_epoch(url):
    with emlio.open(url) as dataset, open_loader(dataset) as loader:
        print(f"{url}: {len(dataset)} samples ({dataset.format}) in {len(loader)} batches")
        start = time.perf_counter()
        for batch in loader:
            if loader.step == 1:
                for name, array in batch.items():
                    print(f"  {name}: {array.dtype} {list(array.shape)}")
        seconds = time.perf_counter() - start
        stats = loader.stats()
    print(
        f"Streamed and decoded {stats['samples']} images in {seconds:.2f} s: "
        f"{stats['samples'] / seconds:.0f} images/s, limited by {stats['bottleneck']}."
    )
    for end in ("trainer", "storage"):
        used = stats["energy"][end]
        if used["joules"] is not None:
            print(
                f"  {end}: {used['joules_per_epoch']:.3g} J an epoch, "
                f"{1e3 * used['joules_per_sample']:.3g} mJ an image ({used['kind']})"
            )
    if stats["bad_samples"]:
        print(f"Damaged samples that were replaced: {stats['bad_samples']}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", nargs="?", type=Path, help="a folder of images, of class folders or of shards"
    )
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory(prefix="emlio-demo-") as scratch:
        source = data or generate_images(Path(scratch, "data"))
        if data is None:
            os.environ["EMLIO_INDEX_DIR"] = f"{scratch}/index"
        with serve(source) as url:
            try:
                read_epoch(url)
            except (emlio.Error, ValueError) as error:
                sys.exit(f"demo: {error}")


if __name__ == "__main__":
    main()
