"""Installing the package and the C library, and running the examples, outside the checkout."""

import io
import os
import re
import shutil
import struct
import sys
import zipfile

import numpy as np
import pytest
from PIL import Image

import emlio
from tests.support.certificates import certificates, secure
from tests.support.faulty_http import faulty_server
from tests.support.processes import EMLIO, ROOT, bubblewrap, program, run, run_emlio
from tests.support.writers import picture, write_folder, write_numbered, write_pictures, write_tar

BUILD_SECONDS = 600
ON_EVERY_LINUX = {"libc", "libm", "libpthread", "libresolv", "libgcc_s", "libstdc++", "libz"}
pytestmark = pytest.mark.timeout(BUILD_SECONDS)


def pip(*args):
    lazy = {"PIP_COMPILE": "false"}  # of NumPy's bytecode, little is ever needed
    return run(sys.executable, "-m", "pip", *args, env=lazy, timeout=BUILD_SECONDS)


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A repository of the working tree's files, without anything that was built there."""
    copy = tmp_path_factory.mktemp("checkout") / "emlio"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "*.so", "__pycache__"))
    git = "git", "-C", copy, "-c", "user.name=Test", "-c", "user.email=test@example.org"
    isolated = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}
    for words in (["init"], ["add", "."], ["commit", "-m", "Everything"]):
        run(*git, *words, env=isolated)
    return copy


@pytest.fixture
def cached_compiler(monkeypatch, tmp_path, tmp_path_factory):
    """Builds as scripts/build does, so that ccache already has what build/release compiled."""
    if shutil.which("ccache"):
        options = (ROOT / "build/release/options").read_text().split()
        settings = {
            "CC": os.environ.get("CC", "cc"),
            "CMAKE_ARGS": " ".join(word for word in options if "WERROR" in word),
            "CMAKE_C_COMPILER_LAUNCHER": "ccache",
            "CCACHE_BASEDIR": tmp_path_factory.getbasetemp(),
            "CCACHE_NOHASHDIR": 1,
            "CCACHE_DEPEND": 1,
            "SKBUILD_BUILD_DIR": f"build/{tmp_path.name}",
            "TMPDIR": tmp_path,  # where pip clones
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, str(value))


def check_manual_and_completions(prefix):
    for path, words in {
        "man/man1/emlio.1": "manual",
        "bash-completion/completions/emlio": "completion bash",
        "zsh/site-functions/_emlio": "completion zsh",
        "fish/vendor_completions.d/emlio.fish": "completion fish",
    }.items():
        assert (prefix / "share" / path).read_text() == run_emlio(*words.split()).stdout
    found = run(
        program("man"), "-w", "emlio", env={"PATH": f"{prefix}/bin:/usr/bin", "MANPATH": ""}
    )
    assert found.stdout.startswith(str(prefix))


def install_and_use(tmp_path, *requirement):
    venv, data = tmp_path / "venv", write_pictures(tmp_path / "data")
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip("--python", venv / "bin/python", "install", *requirement)
    code = (
        "import emlio, importlib.metadata, sys\n"
        "assert emlio.__file__.startswith(sys.prefix), emlio.__file__\n"
        "print(importlib.metadata.version('emlio'))\n"
        "print(emlio.Loader('data', 5, emlio.Image(size=8)).peek().shape)"
    )
    used = run(venv / "bin/python", "-I", "-c", code, cwd=tmp_path)
    assert used.stdout == f"{emlio.__version__}\n(5, 3, 8, 8)\n"
    assert "class02" in run(venv / "bin/emlio", "info", data, cwd=tmp_path).stdout
    check_manual_and_completions(venv)


def check_that_it_carries_its_libraries(venv):
    programs = [*venv.rglob("_native.abi3.so"), *venv.rglob("emlio.scripts/emlio")]
    loaded = dict(re.findall(r"(\S+) => (\S+)", run("ldd", *programs).stdout))
    foreign = {name.split(".")[0] for name, path in loaded.items() if str(venv) not in path}
    assert len(programs) == 2 and foreign <= ON_EVERY_LINUX
    (notice,) = venv.rglob("bundled/NOTICE")
    sources = dict(re.findall(r"^(lib\S+) +(\S+)=", notice.read_text(), re.M))
    assert len(sources) == len(list(venv.rglob("emlio.libs/*"))) - 1  # the stand-in for libjbig
    assert all((notice.parent / source).stat().st_size for source in sources.values())
    assert "jbigkit" not in sources.values()


def check_that_it_refuses_jbig(command, folder):
    plain, jbig = (struct.pack("<HHIH", 259, 3, 1, compression) for compression in (1, 34661))
    fax = io.BytesIO()
    Image.new("1", (8, 8)).save(fax, "TIFF")
    write_folder(folder, {"fax.tif": fax.getvalue().replace(plain, jbig)})
    assert "cannot read JBIG" in run(command, "verify", "--decode", folder, status=1).stdout


def check_that_it_trusts_what_the_machine_does(command, folder, serve):
    """The libraries were built to look in Debian's places, and this machine seems to be SUSE."""
    write_numbered(folder, 3)
    certificate = certificates(folder / "keys")
    machine = *bubblewrap(), "--bind", "/", "/", "--dev", "/dev", "--tmpfs", "/etc/ssl"
    unset = dict.fromkeys(["CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR"], "")
    with faulty_server(folder) as server:
        server.socket = certificate.server_context.wrap_socket(server.socket, server_side=True)
        (shard,) = folder.glob("*.tfrecord")
        web = f"https://127.0.0.1:{server.server_port}/{shard.name}"
        trusting = *machine, "--ro-bind", certificate.ca, "/etc/ssl/ca-bundle.pem"
        for url in web, secure(serve(shard, *certificate.flags).url):
            assert "certificate" in run(*machine, command, "info", url, env=unset, status=1).stderr
            run(*trusting, command, "info", url, env=unset)


@pytest.mark.slow
def test_the_wheel(checkout, cached_compiler, serve, tmp_path):
    pip("wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, checkout)
    (plain,) = tmp_path.glob("*.whl")
    tools = {"PATH": f"{sys.prefix}/bin:{os.environ['PATH']}"}
    repair = sys.executable, ROOT / "scripts/wheel/build.py", tmp_path / "dist", plain
    wheel = run(*repair, env=tools, timeout=BUILD_SECONDS).stdout.strip()
    assert "-cp311-abi3-manylinux" in wheel
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {"emlio/py.typed", "emlio/_native.pyi", "emlio/_native.abi3.so"} <= set(names)
    assert [name for name in names if not name.startswith("emlio") or name.endswith(".c")] == []
    install_and_use(tmp_path, wheel)

    command = tmp_path / "venv/bin/emlio"
    check_that_it_carries_its_libraries(tmp_path / "venv")
    check_that_it_refuses_jbig(command, tmp_path / "fax")
    ignored = "energy", "run", "--", "grep", "SigIgn", "/proc/self/status"
    assert run(command, *ignored).stdout.split()[:2] == run_emlio(*ignored).stdout.split()[:2]
    check_that_it_trusts_what_the_machine_does(command, tmp_path / "shards", serve)


@pytest.mark.slow
def test_pip_install(checkout, cached_compiler, tmp_path):
    """From git, which pip clones and then builds as it does any folder."""
    install_and_use(tmp_path, "--no-cache-dir", f"git+file://{checkout}")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that has been moved since, which its files must not mind."""
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", ROOT / "build/release", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def exported(library):
    lines = run("nm", "--dynamic", "--defined-only", library).stdout.splitlines()
    return {line.split()[-1] for line in lines}


def test_only_the_public_interface_is_exported(prefix):
    header = "".join(path.read_text() for path in (prefix / "include").rglob("*.h"))
    (library,) = prefix.rglob("libemlio.so")
    assert exported(library) == set(re.findall(r"^EMLIO_API [^(]*\b(\w+)\(", header, re.M))
    assert "[libemlio.so.0]" in run("readelf", "--dynamic", library).stdout
    assert exported(emlio._native.__file__) == {"PyInit__native"}
    assert emlio.__version__ in run(prefix / "bin/emlio", "--version").stdout


def test_the_manual_and_completions_are_installed(prefix):
    check_manual_and_completions(prefix)


def check_example(example, source):
    lines = run(example, source).stdout.splitlines()
    assert [line.split(",")[0] for line in lines] == [f"{n} images of 3x224x224" for n in (16, 2)]
    with emlio.Loader(source, 16, emlio.Label(), seed=7) as loader:
        labels = np.concatenate(list(loader)).tolist()
    assert [int(word) for line in lines for word in line.split("labels")[1].split()] == labels


def test_the_c_example_builds_with_pkg_config(prefix, tmp_path):
    (description,) = prefix.rglob("emlio.pc")
    search = {"PKG_CONFIG_PATH": str(description.parent)}
    flags = run("pkg-config", "--cflags", "--libs", "emlio", env=search).stdout.split()
    strict = "-std=c99", "-pedantic", "-Wall", "-Werror", f"-Wl,-rpath,{description.parents[1]}"
    run("cc", *strict, ROOT / "examples/read_images.c", *flags, "-o", tmp_path / "example")
    check_example(tmp_path / "example", write_pictures(tmp_path / "data", each=6))


def test_the_c_example_builds_with_cmake(prefix, serve, tmp_path):
    build = tmp_path / "build"
    run("cmake", "-S", ROOT / "examples", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build)
    check_example(build / "read_images", serve(write_pictures(tmp_path / "data", each=6)).url)


def run_demo(*args, **options):
    path = {"PATH": f"{EMLIO.parent}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT / "python")}
    return run(sys.executable, ROOT / "examples/demo.py", *args, env=path, **options)


@pytest.mark.slow
def test_the_demo_makes_its_own_images():
    assert "decoded 1024 images" in run_demo().stdout


@pytest.mark.parametrize(
    ("write", "labelled"),
    [
        (lambda root: write_pictures(root, classes=2, each=1), True),
        (lambda root: write_folder(root, {"a.jpg": picture(0), "b.jpg": picture(1)}), False),
        (lambda root: write_tar(root / "a.tar", {"a.jpg": picture(0), "b.jpg": picture(1)}), False),
    ],
    ids=["class folders", "flat folder", "shard"],
)
def test_the_demo_reads_the_users_images(tmp_path, write, labelled):
    shown = run_demo(write(tmp_path)).stdout
    assert "float32 [2, 3, 224, 224]" in shown and "decoded 2 images" in shown
    assert ("labels: int64 [2]" in shown) == labelled


def test_the_demo_explains_a_missing_folder(tmp_path):
    complaint = run_demo(tmp_path / "nowhere", status=1).stderr
    assert "nowhere" in complaint and "Traceback" not in complaint
