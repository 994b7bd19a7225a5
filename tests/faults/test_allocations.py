"""Each allocation failing in turn, in loaders, daemons and packing. See tests/faults/oom.c."""

import os
import re
import subprocess

import pytest

from tests.support.certificates import certificates
from tests.support.faulty_http import faulty_server
from tests.support.layouts import RECIPES, write_layout
from tests.support.processes import EMLIO, run

OOM = EMLIO.parent / "tests/faults/oom"
THOROUGH = bool(os.environ.get("EMLIO_TEST_THOROUGH"))
ROUTES = "path,crops,cache,monitor,views,daemon,replicas,caching-daemon,pack"
IMAGE = "image:size=16:crop=random"
RECIPE = (
    "RandomRotation(degrees=9)GaussianBlur(kernel_size=3)RandomCrop(size=20,9)RandomErasing(p=1)"
)
FIELDS = {
    "small": "bytes label key valid",
    "medium": "record",
    "large": "record",
    "gzip": "bytes label",
    "tar": "bytes label key",
    "classes": "bytes label key",
    "files": "bytes text/txt",
    "coco": f"{IMAGE} objects:of=0 mask:of=0",
    "jsonl": "text/text array/ids json",
    "tokens": "tokens key",
    "crops": f"{IMAGE} crop:of=0 label",
    "encodings": f"{IMAGE} size image:size=24:augment={RECIPE} applied:of=2",
}


def explain(log):
    """What the program said, each time after the allocation that had failed as lines of source."""

    def resolve(failure):
        lines = run("addr2line", "-psi", "-e", OOM, *failure[2].split()[:6]).stdout.split("\n")
        return f"{failure[1]} {' < '.join(line.split(' (d')[0].split()[-1] for line in lines[:-1])}"

    eventful = re.sub(r"(failing on .*\n)+(?=failing on)", "", log)
    return re.sub(r"(failing on .* at:)(.*)", resolve, eventful)


def sweeps():
    """Each place that allocates, in few jobs. Or each way to reach one, in every job."""
    if not THOROUGH:
        routes = dict.fromkeys(["gzip", "files", "coco", "jsonl", "tokens", "encodings"], "path")
        routes |= {"small": ROUTES, "large": "daemon", "crops": "crops", "classes": "pack"}
        routes |= {"jsonl": "path,pack", "tokens": "path,pack"}
        return [pytest.param(1, 1, routes, id="places")]
    deep = [
        pytest.param(32, lasting, {name: ROUTES}, id=f"{name}-{lasting}")
        for name in RECIPES
        for lasting in (1, 5)
    ]
    return [*deep, pytest.param(1, 1, {"small": "tls"}, id="tls")]


@pytest.mark.daemon
@pytest.mark.timeout(0)  # the program has its own, for each job
@pytest.mark.parametrize(("depth", "lasting", "routes"), sweeps())
def test_each_allocation_may_fail(tmp_path, monkeypatch, depth, lasting, routes):
    monkeypatch.setenv("EMLIO_CA_FILE", str(certificates(tmp_path).ca))
    command = [OOM, str(depth), str(lasting)]
    for name, ways in routes.items():
        command += [ways, write_layout(tmp_path, name).source, FIELDS[name]]
    mixed = f"{IMAGE} {IMAGE}:mode=L label mixup:classes=1000"
    command += ["path", write_layout(tmp_path / "mixed", "crops").source, mixed] * (depth == 1)
    for name, level in [("classes", "-1"), ("tar", "-1"), ("tar", "-0")] * (depth == 1):
        folder, archive = write_layout(tmp_path / level[1], name).folder, f"{name}{level}.zip"
        (folder / ".link").symlink_to(".")
        run("zip", "-qry", level, tmp_path / archive, ".", cwd=folder)
        command += ["path", f"{archive}/*" if name == "tar" else archive, FIELDS[name]]
    with faulty_server(write_layout(tmp_path / "web", "tar").folder) as web:
        command += ["path", f"{web.url}/{{000..002}}.tar", FIELDS["tar"]] * (depth == 1)
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert result.returncode == 0, explain(result.stderr)
    print(f"{int(result.stdout)} allocations failed")
    assert int(result.stdout) > 200
