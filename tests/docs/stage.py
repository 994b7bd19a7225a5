"""A machine on which the examples run as they are written.

It has their hosts and their datasets, in namespaces of its own: no network but loopback, this
machine's files only to read, and none but harmless programs on its PATH.
"""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np

from tests.support import influx
from tests.support.certificates import certificates
from tests.support.detections import png
from tests.support.processes import EMLIO, ROOT, bubblewrap, missing, program, run
from tests.support.writers import (
    picture,
    write_file,
    write_folder,
    write_pictures,
    write_tar,
    write_tfrecord,
)

HOSTS = ["storage1", "storage2", "a", "b", "c", "cache1", "cache2", "cache3", "gpu0", "gpu1"]
LOCAL_HOSTS = ["localhost", "metrics", "host", "example.org"]
PROGRAMS = ["bash", "cat", "cc", "chmod", "cp", "curl", "echo", "env", "grep", "gzip", "head", "ls"]
PROGRAMS += ["man", "mkdir", "mktemp", "mv", "openssl", "rm", "sleep", "tail", "touch", "zcat"]
FETCHED = ["servers/bin/rclone", "influxdb/usr/bin/influxd", "prometheus/usr/bin/promtool"]
TOKEN = "5c1f0e7ab2d94c38a6e1f7d04b92c3aa"


def write_data(data):
    for name in "train", "val", "all", "part", "part0":
        write_pictures(data / name, classes=2, each=2)
    with zipfile.ZipFile(data / "pets.zip", "w") as archive:
        for path in [*data.glob("train/*/*"), *data.glob("val/*/*")]:
            archive.write(path, path.relative_to(data))
    write_pictures(data / "part1", classes=2, each=3)
    for number in range(2):
        records = [{"image/encoded": picture(i), "image/class/label": i} for i in range(3)]
        write_tfrecord(data / f"train-{number}.tfrecord", records)
    members = {"a.jpg": picture(0), "a.cls": b"0"}
    for number in range(128):
        write_tar(data / f"{number:03}.tar", members)
    tokens = np.arange(5000, dtype=np.uint16)
    tokens.tofile(data / "train.bin")
    (data / "web").mkdir()
    np.save(data / "web/0.npy", tokens)
    write_folder(data / "coco/train2017", {"1.jpg": picture(1)})
    write_folder(data / "voc/JPEGImages", {"1.jpg": picture(1), "2.jpg": picture(2)})
    write_folder(data / "voc/SegmentationClass", {"1.png": png(np.ones((48, 64), np.uint8))})
    annotations = {
        "images": [{"id": 1, "file_name": "1.jpg", "height": 48, "width": 64}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [4, 4, 40, 30]}],
        "categories": [{"id": 1, "name": "thing"}],
    }
    (data / "coco/instances_train2017.json").write_text(json.dumps(annotations))


def write_home(home):
    write_tfrecord(home / "five.tfrecord", [{"label": i} for i in range(5)])
    write_file(home / "tokens", f"{TOKEN} admin\n".encode()).chmod(0o600)
    reader = "import pathlib, sys\nfor folder in sys.argv[1:]:\n"
    reader += "    assert [file.read_bytes() for file in pathlib.Path(folder).rglob('*.jpg')]\n"
    (home / "train.py").write_text(reader)
    for name in "examples", "deploy":
        (home / name).symlink_to(ROOT / name)


def write_keys(keys):
    certificates(keys, ",".join(f"DNS:{host}" for host in HOSTS + LOCAL_HOSTS))
    (keys / "influxdb.conf").write_text(influx.CONFIGURATION.format(folder="/tmp", port=8086))
    hosts = [f"127.0.0.{number} {host}\n" for number, host in enumerate(HOSTS, 2)]
    (keys / "hosts").write_text(f"127.0.0.1 {' '.join(LOCAL_HOSTS)}\n{''.join(hosts)}")


def write_stage(root):
    """Each folder of `root` will be one of the stage's /."""
    write_data(root / "data")
    write_home(root / "user")
    write_keys(root / "keys")
    for place in "bucket/train", "datasets/train", "datasets/imagenet/train", "imagenet/train":
        shutil.copytree(root / "data/train", root / "buckets" / place)
    shutil.copytree(root / "data/web", root / "buckets/corpora/code")
    shutil.copytree(root / "data/train", root / "nfs/old")
    (root / "www/shards").mkdir(parents=True)
    for shard in (root / "data").glob("*.tar"):
        (root / "www/shards" / shard.name).hardlink_to(shard)
    for folder in "mnt/train", "nvme", "scratch", "programs":
        (root / folder).mkdir(parents=True)
    for path in [*map(program, PROGRAMS), *(ROOT / "build" / path for path in FETCHED), EMLIO]:
        if not Path(path).exists():
            missing(f"needs {path}, which `make test` fetches where there is micromamba")
        (root / "programs" / Path(path).name).symlink_to(path)
    return root


def perform(stage, folder, script, python=sys.executable):
    """Runs a bash script, as the owner of a copy of the stage in `folder`."""
    shutil.copytree(stage, folder, symlinks=True, dirs_exist_ok=True)
    write_file(folder / "programs/python", f'#!/bin/sh\nexec "{python}" "$@"\n'.encode()).chmod(
        0o755
    )
    own = {path.name for path in folder.iterdir()}
    command = [*bubblewrap(), "--unshare-net", "--unshare-ipc", "--uid", 0, "--gid", 0]
    for path in Path("/").iterdir():
        if path.is_dir() and path.name not in {*own, "dev", "proc", "run", "tmp"}:
            command += "--ro-bind", path, path
    for name in own:
        command += "--bind", folder / name, f"/{name}"
    command += "--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys", "--tmpfs", "/tmp"
    command += "--dev", "/dev", "--dev-bind-try", "/dev/fuse", "/dev/fuse"
    command += "--ro-bind", ROOT, ROOT, "--ro-bind", folder / "keys/hosts", "/etc/hosts"
    command += "--cap-add", "CAP_SYS_ADMIN", "--cap-add", "CAP_NET_BIND_SERVICE", "--clearenv"
    for name, value in {
        "PATH": "/programs",
        "HOME": "/user",
        "LANG": "C.UTF-8",
        "ROOT": ROOT,
        "PYTHONPATH": ROOT / "python",
        "EMLIO": EMLIO,
        "EMLIO_TOKEN": TOKEN,
        "EMLIO_NVML_LIBRARY": os.devnull,
        "CUDA_VISIBLE_DEVICES": "",
        "SSL_CERT_FILE": "/keys/ca.pem",
        "AWS_ENDPOINT_URL": "http://127.0.0.1:9100",
        "AWS_EC2_METADATA_DISABLED": "true",
    }.items():
        command += "--setenv", name, value
    whole = f"{Path(__file__).with_name('stage.sh').read_text()}\n{script}\nfinish"
    return run(*command, "--chdir", "/user", "bash", "-c", whole, stdin=subprocess.DEVNULL).stdout
