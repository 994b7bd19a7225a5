"""Every fenced block of the documentation is run, or listed in listed.py with why it cannot be."""

import ast
import configparser
import json
import re
import shlex
import sys
import textwrap
from typing import NamedTuple

import pytest
import yaml

from listed import LISTED, NotRun, Run
from stage import perform, write_stage
from tests.support.processes import EMLIO, ROOT, run

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
CODE = [*ROOT.glob("src/**/*.[ch]"), *ROOT.glob("include/**/*.h"), *ROOT.glob("python/**/*.py")]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
MAKE = re.compile(r"^(?:\w+=\S+ )*make((?: [a-z][\w-]*)*)", re.M)
SERVICES = {
    r"\bs3://": "s3",
    r"https://(host|example.org)\b": "web",
    r"http://metrics:8086": "influx",
    r"\A(?!.*emlio serve).*emlio://storage1": "storage storage1",
}
NEEDS_PEERS = re.compile(r"emlio\.(torch|dali)|import .*\b(torch|zmq)\b")

# What the pages take for granted.
PYTHON_NAMES = """
import os, emlio, numpy as np
from emlio import augment as A
checkpoint = {}
fields = emlio.Image(size=224, crop="random", flip=True), emlio.Label()
"""


class Block(NamedTuple):
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def how(self):
        for piece, how in LISTED.get(self.page, {}).items():
            if piece in self.text:
                return how
        if self.language == "sh" and all(map(MAKE.match, self.text.splitlines())):
            return NotRun("builds the project, as CI does")
        return Run()


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks_of(page):
    text = page.read_text()
    for fence in FENCE.finditer(text):
        line = text.count("\n", 0, fence.start()) + 1
        yield Block(name_of(page), line, fence[1], textwrap.dedent(fence[2]))


BLOCKS = [block for page in PAGES for block in blocks_of(page)]


def as_python(code, how):
    if re.search(r"^loader = ", code, re.M) and not re.search(r"\bfor .* in ", code):
        code += "\nnext(iter(loader))"  # making a loader reads no sample
    return f"python -c {shlex.quote(PYTHON_NAMES + code)} {how.arguments}"


def as_c(code, _):
    flags = f"-Wall -Werror -I{ROOT}/include -L{EMLIO.parent} -lemlio -Wl,-rpath,{EMLIO.parent}"
    return f"echo {shlex.quote(code)} >a.c; PATH=/usr/bin:/bin cc a.c {flags}; ./a.out"


def as_settings(code, how):
    assert how.arguments, "say in listed.py which command reads this"
    return f"echo {shlex.quote(code)} >settings; emlio {how.arguments} settings"


def as_shell(code, _):
    """On the stage, these go into the background by themselves, once they are ready."""
    return re.sub(r"^(emlio (serve|mount) (.*\\\n)*.*) &(?!&)", r"\1", code, flags=re.M)


SCRIPTS = {
    "sh": as_shell,
    "ini": as_settings,
    "console": lambda code, _: "\n".join(re.findall(r"^\$ (.*)", code, re.M)),
    "python": as_python,
    "c": as_c,
}
RUN = [block for block in BLOCKS if block.language in SCRIPTS and isinstance(block.how, Run)]


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    return write_stage(tmp_path_factory.mktemp("stage"))


@pytest.mark.slow
@pytest.mark.parametrize("block", RUN, ids=str)
def test_the_example_runs(block, stage, tmp_path, request):
    how, code, python = block.how, block.text, sys.executable
    for old, new in how.replace.items():
        assert old in code, f"listed.py replaces {old!r}, which is gone"
        code = code.replace(old, new)
    if NEEDS_PEERS.search(code):
        python = request.getfixturevalue("peers").keywords["python"]
    services = [start for sign, start in SERVICES.items() if re.search(sign, code, re.S)]
    script = SCRIPTS[block.language](f"{how.first}\n{code}\n{how.last}", how)
    before = "\n".join([":", *services, how.before])
    shown = perform(stage, tmp_path, f"{{ {before}\n}} >&2\n{script}", python)
    if block.language == "console":
        assert shown == re.sub(r"^\$ .*\n", "", code, flags=re.M)


def check_shell(text):
    run("bash", "-n", input=text)
    rules = re.findall(r"^([\w -]+):", (ROOT / "Makefile").read_text(), re.M)
    assert set(" ".join(MAKE.findall(text)).split()) <= set(" ".join(rules).split())
    for path in re.findall(r"(?<![\w/])(?:deploy|examples|scripts|tests)/[\w./-]+", text):
        assert (ROOT / path).exists()


def check_prose(text):
    assert not re.search(r"^(emlio [a-z]|import |\$ )", text, re.M), "name this block's language"


CHECKS = {
    "sh": check_shell,
    "console": lambda text: check_shell(SCRIPTS["console"](text, None)),
    "python": ast.parse,
    "c": lambda text: run("cc", "-fsyntax-only", f"-I{ROOT}/include", "-xc", "-", input=text),
    "json": json.loads,
    "yaml": yaml.safe_load,
    "ini": lambda text: configparser.ConfigParser(strict=False).read_string(f"[top]\n{text}"),
    "text": lambda text: None,
    "": check_prose,
}


@pytest.mark.parametrize("block", [block for block in BLOCKS if block not in RUN], ids=str)
def test_what_is_not_run_is_well_formed(block):
    CHECKS[block.language](block.text)


def test_no_block_is_overlooked_and_no_entry_is_stale():
    fences = sum(len(re.findall(r"^[ >]*(```|~~~)", page.read_text(), re.M)) for page in PAGES)
    assert fences == 2 * len(BLOCKS)
    for page, entries in LISTED.items():
        for piece in entries:
            assert sum(b.page == page and piece in b.text for b in BLOCKS) == 1, (page, piece)


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [
        "emlio info /nowhere\ntrue",
        "emlio serve /nowhere",
        "beside false",
        "sudo true",
        "touch $ROOT/x",
    ],
)
def test_the_stage_lets_no_failure_pass(stage, tmp_path, script):
    with pytest.raises(AssertionError):
        perform(stage, tmp_path, script)


@pytest.mark.slow
def test_the_stage_has_no_network_but_loopback(stage, tmp_path):
    assert re.findall(r"(\w+):", perform(stage, tmp_path, "cat /proc/net/dev")) == ["lo"]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists() and (not anchor or anchor in anchors_of(target)), (path, anchor)


def test_the_contents_list_every_page():
    contents = (ROOT / "docs/README.md").read_text()
    pages = [page.relative_to(ROOT / "docs") for page in ROOT.glob("docs/*/*.md")]
    assert [page for page in pages if f"({page})" not in contents] == []


def test_every_page_that_the_code_names_exists():
    named = {page for path in CODE for page in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text())}
    assert named and [page for page in named if not (ROOT / page).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_file_that_a_page_names_exists(page):
    """A module of src/ is named without that folder, and perhaps without its extension."""
    modules = {folder.name for folder in (ROOT / "src").iterdir()}
    for name, top in re.findall(r"`((\w+)/[\w./-]*)`", FENCE.sub("", page.read_text())):
        if top in {"bench", "deploy", "examples", "include", "python", "scripts", "src", "tests"}:
            assert (ROOT / name).exists(), name
        elif top in modules and page.parent.name == "internals":
            assert any((ROOT / "src" / f"{name}{end}").exists() for end in ("", ".c", ".h")), name


def test_the_architecture_page_lists_every_thread():
    code = "".join(path.read_text() for path in CODE)
    page = (ROOT / "docs/internals/architecture.md").read_text()
    assert set(re.findall(r'"(emlio-[a-z]+)"', code)) == set(re.findall(r"`(emlio-[a-z]+)`", page))
