"""The daemon's command line in each file of deploy/ really starts one, moved to loopback."""

import json
import re
import shlex
import shutil
import socket
import string
import urllib.request

import pytest
import yaml

import emlio
from tests.support.processes import EMLIO, ROOT, missing, run
from tests.support.writers import write_file, write_numbered

DEPLOY = ROOT / "deploy"
TOKEN = "5c1f0e7ab2d94c38a6e1f7d04b92c3aa"


def text_of(name):
    return (DEPLOY / name).read_text().replace("\\\n", " ")


def words_after(pattern, name, **variables):
    (line,) = re.findall(pattern, text_of(name), re.MULTILINE)
    return shlex.split(string.Template(line).substitute(variables))


def from_unit():
    folders = {"CACHE_DIRECTORY": "/var/cache/emlio"}
    words = words_after(r"^ExecStart=/usr/local/bin/(.*)", "emlio.service", **folders)
    return words, "/etc/emlio/tokens"


def from_slurm():
    words = words_after(r"(emlio serve .*) &$", "train.sbatch", data="/data", run="/run", port=7420)
    return words, "/run/tokens"


def from_dockerfile():
    return json.loads(re.search(r"^CMD (.*)", text_of("Dockerfile"), re.M)[1]), "/etc/emlio/token"


def kubernetes():
    service, stateful_set = yaml.safe_load_all(text_of("kubernetes.yaml"))
    (container,) = stateful_set["spec"]["template"]["spec"]["containers"]
    return service, stateful_set, container


def from_kubernetes():
    *_, container = kubernetes()
    (key,) = re.findall(r"--from-literal=(\w+)=", text_of("kubernetes.yaml"))
    (folder,) = (m["mountPath"] for m in container["volumeMounts"] if m["name"] == "token")
    return container["command"] + container["args"], f"{folder}/{key}"


def moved(text, root):
    """With every absolute path under `root`, and free loopback ports for the daemon's."""
    return re.sub(r"[\d.]+:742\d", "127.0.0.1:0", re.sub(r"(^|= ?)/", rf"\1{root}/", text))


@pytest.fixture
def deployed(tmp_path, serve):
    def start(words, token_file):
        assert words[:2] == ["emlio", "serve"]
        write_numbered(tmp_path / "data/train", 5, 4)
        write_numbered(tmp_path / "data/val", 3)
        write_file(f"{tmp_path}{token_file}", TOKEN.encode())
        config = text_of("emlio.conf") if "--config" in words else ""
        write_file(tmp_path / "etc/emlio/emlio.conf", moved(config, tmp_path).encode())
        arguments = [moved(word, tmp_path) for word in words[2:]]
        assert "0.0.0.0:7420" in " ".join(words) + config
        assert "0.0.0.0" not in " ".join(arguments) + moved(config, tmp_path)
        return serve(*arguments)

    return start


@pytest.mark.parametrize("extract", [from_unit, from_slurm, from_dockerfile, from_kubernetes])
def test_the_daemon_serves_both_splits_to_holders_of_the_token(tmp_path, deployed, extract):
    daemon = deployed(*extract())
    for name, samples in (("train", 9), ("val", 3)):
        with emlio.open(f"{daemon.url}/{name}", token=TOKEN) as dataset:
            assert dataset.labels().tolist() == list(range(samples))
    with pytest.raises(emlio.AuthError):
        emlio.open(f"{daemon.url}/train")
    if extract is not from_slurm:  # which keeps the user's own index folder
        assert any((tmp_path / "var/cache/emlio").iterdir())


def test_kubernetes_probes_pass_quietly(deployed):
    service, stateful_set, container = kubernetes()
    daemon = deployed(*from_kubernetes())
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    asked = container["readinessProbe"]["httpGet"]
    assert f"--metrics=0.0.0.0:{ports[asked['port']]}" in container["args"]
    logged = daemon.stderr
    (metrics,) = (
        line["address"] for line in map(json.loads, logged.splitlines()) if "address" in line
    )
    socket.create_connection(("127.0.0.1", daemon.port)).close()
    with urllib.request.urlopen(f"http://{metrics}{asked['path']}") as reply:
        assert reply.status == 200
    assert daemon.stderr == logged

    assert service["spec"]["selector"] == stateful_set["spec"]["template"]["metadata"]["labels"]
    assert service["metadata"]["name"] == stateful_set["spec"]["serviceName"]
    assert service["spec"]["ports"][0]["port"] == container["ports"][0]["containerPort"] == 7420


def test_systemd_accepts_the_unit_and_finds_it_confined(tmp_path):
    if not shutil.which("systemd-analyze"):
        missing("needs systemd-analyze, from Debian's systemd")
    text = text_of("emlio.service").replace("/usr/local/bin/emlio", str(EMLIO))
    unit = write_file(tmp_path / "emlio.service", text.encode())
    assert "emlio.service" not in run("systemd-analyze", "verify", unit).stderr
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


def test_the_image_is_built_with_every_library_that_cmake_asks_for():
    cmake = (ROOT / "cmake/Dependencies.cmake").read_text()
    packages = set(re.findall(r"^emlio_require\(\S+ (\S+)", cmake, re.MULTILINE))
    assert packages
    assert packages <= set(text_of("Dockerfile").split())
