"""Runs test_store_conformance.c on the stores that need a server."""

import pytest

from tests.support import servers
from tests.support.processes import EMLIO, missing, run

PROGRAM = EMLIO.parent / "tests/test_store_conformance"


@pytest.fixture
def tree(tmp_path):
    if not servers.installed():
        missing("needs nginx and rclone: install micromamba, then run scripts/servers")
    run(PROGRAM, "--write", tmp_path / "served/bucket/tree")
    run("zip", "-qr1", "a.zip", "tree", cwd=tmp_path / "served/bucket")
    return tmp_path / "served/bucket/tree"


@pytest.mark.parametrize("path", ["tree", "a.zip/tree"])
def test_the_web_store(tmp_path, tree, path):
    with servers.nginx(tmp_path, tree.parent) as port:
        run(PROGRAM, tree, f"http://127.0.0.1:{port}/{path}")


@pytest.mark.parametrize("path", ["tree", "a.zip/tree"])
def test_the_s3_store(tmp_path, tree, path):
    flags = "--auth-key", f"{servers.KEY},{servers.SECRET}", "--dir-cache-time", "0s"
    with servers.rclone(tmp_path, "s3", tree.parents[1], *flags) as port:
        run(PROGRAM, tree, f"s3://bucket/{path}", env=servers.S3(port).environment)
