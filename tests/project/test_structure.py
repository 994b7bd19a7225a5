"""The shape of the tree is the one that the architecture page describes."""

import collections
import re

import pytest

from tests.support.processes import ROOT

SRC = ROOT / "src"
ARCHITECTURE = ROOT / "docs/internals/architecture.md"
COMMENT_OR_LITERAL = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.S)
NOT_AREAS = {"docs", "faults", "fixtures", "frameworks", "fuzz", "support"}


@pytest.fixture(scope="module")
def sources():
    """The text of each C file, by its path within src/."""
    return {str(path.relative_to(SRC)): path.read_text() for path in sorted(SRC.rglob("*.[ch]"))}


@pytest.fixture(scope="module")
def includes(sources):
    """(file, its folder, the folder of a header that it includes, that header)."""
    found = [
        (name, name.partition("/")[0], match[2], match[1])
        for name, text in sources.items()
        for match in re.finditer(r'^#\s*include "((\w+)/[^"]+)"', text, re.M)
    ]
    assert found
    return found


def code(text):
    return COMMENT_OR_LITERAL.sub(" ", text)


def defined_types(text):
    """The tags and typedef names that a file defines. `typedef struct a a;` only declares one."""
    text = re.sub(r"^\s*#(?:.*\\\n)*.*", "", code(text), flags=re.M)
    names = set(re.findall(r"\b(?:struct|union|enum)\s+(\w+)\s*\{", text))
    # Braces go from the inside out, and each level may hold typedefs.
    while True:
        names |= _typedefs(text)
        text, removed = re.subn(r"\{[^{}]*\}", " @ ", text)
        if not removed:
            return names


def _typedefs(text):
    names = set()
    for declaration in re.findall(r"\btypedef\b([^;{}]*);", text):
        if re.fullmatch(r"\s*(?:struct|union)\s+(\w+)\s+\1\s*", declaration):
            continue
        pointer = re.match(r"[^(]*\(\s*\*\s*(\w+)\s*\)\s*\(", declaration)
        plain = re.search(r"(\w+)\s*(?:\([^()]*(?:\([^()]*\)[^()]*)*\)|\[.*\])?\s*$", declaration)
        names.add((pointer or plain)[1])
    return names


def test_the_search_for_types_finds_each_kind_of_definition():
    text = """
        typedef struct declared declared; /* struct remark { */
        typedef struct tag { struct inner { int i; } in; } alias;
        typedef enum { A } numbers;
        typedef void callback(void (*argument)(int), int);
        typedef int (*pointer)(void);
        typedef EMLIO_VEC(int) vector;
        typedef char array[4];
        static void f(void) { typedef long local; union either { int i; } u; }
    """
    expected = "tag inner alias numbers callback pointer vector array local either"
    assert defined_types(text) == set(expected.split())


def test_no_type_name_is_defined_twice(sources):
    files = collections.defaultdict(list)
    for name, text in sources.items():
        for defined in defined_types(text):
            files[defined].append(name)
    assert {defined: names for defined, names in files.items() if len(names) > 1} == {}


def test_only_the_formats_know_which_format_is_which(sources):
    users = [name for name, text in sources.items() if re.search(r"\bEMLIO_FORMAT_", code(text))]
    assert users
    assert [name for name in users if not name.startswith("format/")] == []


def layers():
    """Each folder's row in the architecture page's table, from the top."""
    first_cells = re.findall(r"^\|([^|]*`src/\w+/`[^|]*)\|", ARCHITECTURE.read_text(), re.M)
    return [
        (folder, row)
        for row, cell in enumerate(first_cells)
        for folder in re.findall(r"`src/(\w+)/`", cell)
    ]


def test_the_architecture_page_lists_each_folder_once():
    folders = sorted(path.name for path in SRC.iterdir() if path.is_dir())
    assert sorted(folder for folder, _ in layers()) == folders


def test_includes_point_down_the_layers(includes):
    row = dict(layers())
    upward = [
        f"{name} includes {header}"
        for name, own, other, header in includes
        if other != own and row[other] <= row[own]
    ]
    assert upward == []


def test_the_data_path_includes_nothing_of_reports_or_the_simulator(includes):
    apart = {"report", "sim"}
    assert [
        f"{name} includes {header}"
        for name, own, other, header in includes
        if other in apart and own not in {*apart, "cli"}
    ] == []


def test_the_quick_tier_touches_every_area():
    """An area that has only C tests is in it through those."""
    lines = (ROOT / "tests/quick.txt").read_text().splitlines()
    quick = [ROOT / line for line in lines if not line.startswith("#")]
    assert [path for path in quick if not path.exists()] == []
    areas = {path.parent.name for path in ROOT.glob("tests/*/test_*.py")} - NOT_AREAS
    assert areas - {path.parent.name for path in quick} == set()


def test_only_tests_of_the_benchmarks_import_them():
    importers = {
        path.name
        for path in ROOT.glob("tests/**/*.py")
        if re.search(r"^\s*(from|import) bench\b", path.read_text(), re.M)
    }
    assert importers == {"test_bench.py", "test_ddp.py", "test_fault_suite.py"}
