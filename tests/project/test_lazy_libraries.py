"""The libraries that are loaded at their first use."""

import re

import pytest

import emlio
from tests.support.processes import EMLIO, run, run_emlio
from tests.support.writers import picture, write_file, write_folder

pytestmark = pytest.mark.unsanitized

# Each gets no further than loading its library.
USERS = {
    "libcurl": lambda data: ("info", "http://127.0.0.1:9/a.tar"),
    "libtiff": lambda data: ("verify", "--decode", data),
    "libzmq": lambda data: ("push", data, "--to", "tcp://127.0.0.1:9", "--batch-size", "1"),
    "libmicrohttpd": lambda data: (
        *("serve", data, "--listen", "127.0.0.1:0"),
        *("--metrics", "127.0.0.1:0"),
    ),
}


def sonames():
    listing = run("readelf", "--string-dump=.emlio.sonames", EMLIO).stdout
    return {name.split(".")[0]: name for name in re.findall(r"\]  (\S+)", listing)}


def test_neither_the_command_nor_the_package_links_them():
    assert sonames().keys() == USERS.keys()
    linked = run("ldd", EMLIO, emlio._native.__file__).stdout
    assert [name for name in USERS if name in linked] == []


@pytest.mark.parametrize("library", USERS)
def test_a_broken_one_stops_only_what_needs_it(tmp_path, library):
    soname = sonames()[library]
    broken = {"LD_LIBRARY_PATH": str(write_file(tmp_path / "lib" / soname, b"broken").parent)}
    data = write_folder(tmp_path / "data", {"a.tif": picture(0, format="TIFF")})
    run_emlio("info", data, env=broken)
    said = run_emlio(*USERS[library](data), env=broken, status=1).stderr
    assert f"needs {soname}, which cannot be loaded" in said
