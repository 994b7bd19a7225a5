"""Builds a wheel that carries every library it needs. Usage: build.py FOLDER [PLAIN_WHEEL]"""

import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import licences

HERE = Path(__file__).resolve().parent

# auditwheel takes every machine to have Expat, and slim containers do not. Under another name it
# is bundled like the rest.
EXPAT, OWN_EXPAT = "libexpat.so.1", "libexpat_emlio.so.1"
SONAME_BYTES = 64


def run(*command: object) -> str:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(f"{result.stdout}{result.stderr}wheel: {command[0]} failed")
    return result.stdout


def run_module(*words: object) -> None:
    run(sys.executable, "-m", *words)


def only(folder: Path, pattern: str = "*") -> Path:
    (found,) = folder.glob(pattern)
    return found


def unpack(wheel: Path, folder: Path) -> Path:
    run_module("wheel", "unpack", "--dest", folder, wheel)
    return only(folder)


def pack(tree: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    run_module("wheel", "pack", "--dest-dir", folder, tree)


def libraries_of(programs: list[Path]) -> dict[str, Path]:
    found = re.findall(r"(\S+) => (/\S+)", run("ldd", *programs))
    return {name: Path(path).resolve() for name, path in found}


def lazy_libraries(program: Path) -> list[str]:
    """The sonames that it passes to dlopen (src/base/lazy_library.h)."""
    return re.findall(r"\]  (\S+)", run("readelf", "--string-dump=.emlio.sonames", program))


def load_lazily(program: Path) -> None:
    """Has it load auditwheel's renamed copies at their first use, and not at its start."""
    needed = run("patchelf", "--print-needed", program).split()
    for soname in lazy_libraries(program):
        (copy,) = (name for name in needed if name.startswith(f"{soname.split('.')[0]}-"))
        run("patchelf", "--remove-needed", copy, program)
        old, new = (name.encode().ljust(SONAME_BYTES, b"\0") for name in (soname, copy))
        program.write_bytes(program.read_bytes().replace(old, new))


def make_substitutes(folder: Path, libraries: dict[str, Path]) -> None:
    """Libraries for auditwheel to find before the system's."""
    folder.mkdir()
    shared = "-shared", "-fPIC", "-Wl,-soname,libjbig.so.0"
    run("cc", *shared, HERE / "no_jbig.c", "-o", folder / "libjbig.so.0")
    shutil.copy(libraries[EXPAT], folder / OWN_EXPAT)
    run("patchelf", "--set-soname", OWN_EXPAT, folder / OWN_EXPAT)


def repair(plain: Path, work: Path, destination: Path) -> None:
    tree = unpack(plain, work / "plain")
    programs = [only(tree, "emlio/*.so"), only(tree, "*.data/scripts/emlio")]
    # auditwheel bundles only what is linked.
    for program in programs:
        for soname in lazy_libraries(program):
            run("patchelf", "--add-needed", soname, program)
    libraries = libraries_of(programs)
    make_substitutes(work / "substitutes", libraries)
    run("patchelf", "--replace-needed", EXPAT, OWN_EXPAT, *programs)
    pack(tree, work / "renamed")

    audit = "repair", "--zip-compression-level", 0, "--wheel-dir", work / "repaired"
    search = f"LD_LIBRARY_PATH={work / 'substitutes'}"
    run("env", search, sys.executable, "-m", "auditwheel", *audit, only(work / "renamed"))

    tree = unpack(only(work / "repaired"), work / "whole")
    for program in only(tree, "emlio/*.so"), only(tree, "emlio.scripts/emlio"):
        load_lazily(program)
    # auditwheel's own launcher cannot find the program after `pip install --user`.
    shutil.copyfile(HERE / "launcher.py", only(tree, "*.data/scripts/emlio"))
    originals = {path.name: path for path in libraries.values()} | {OWN_EXPAT: libraries[EXPAT]}
    names = {re.sub(r"-[0-9a-f]{8}\.", ".", path.name) for path in tree.glob("emlio.libs/*")}
    licences.write(
        [originals[name] for name in names - {"libjbig.so.0"}],
        platform.freedesktop_os_release()["PRETTY_NAME"],
        only(tree, "*.dist-info") / "licenses/bundled",
    )
    pack(tree, destination)
    print(destination / only(work / "repaired").name)


def main(destination: str, plain: str | None = None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        if not plain:
            run_module("pip", "wheel", "--no-deps", "--wheel-dir", work, HERE.parents[1])
        repair(Path(plain) if plain else only(work), work, Path(destination))


if __name__ == "__main__":
    main(*sys.argv[1:])
