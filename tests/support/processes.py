"""Running the emlio command, daemons and other interpreters, and watching what they hold."""

import contextlib
import os
import select
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
EMLIO = Path(os.environ.get("EMLIO_BINARY", ROOT / "build/release/emlio")).resolve()
HANG_TIMEOUT = 60  # seconds; only a hang takes this long


def missing(reason):
    """Skips the test for lack of a dependency, except in CI, which must have them all."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name):
    """The path of a program that the tests depend on."""
    return shutil.which(name) or missing(f"needs {name}, which `make test` installs")


def bubblewrap():
    """The start of a command that runs in namespaces of its own, where this machine allows them."""
    command = program("bwrap"), "--unshare-user", "--unshare-pid", "--die-with-parent"
    if subprocess.run([*command, "--ro-bind", "/", "/", "--proc", "/proc", "true"]).returncode:
        pytest.skip("needs the privilege to make namespaces")
    return command


def run(*command, status=0, env=None, timeout=HANG_TIMEOUT, **options):
    """Runs a command to its end and checks any `status`. `env` adds to the environment."""
    result = subprocess.run(
        [str(word) for word in command],
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        errors="surrogateescape",
        timeout=timeout,
        **options,
    )
    assert status in (None, result.returncode), result.stdout + result.stderr
    return result


def url_of(*daemons, name=""):
    return "emlio://" + ",".join(daemon.address for daemon in daemons) + name


def run_emlio(*args, **options):
    return run(EMLIO, *args, **options)


def run_python(code, *args, python=sys.executable, env=None, **options):
    """Runs a snippet in a new interpreter that can import emlio and the test helpers."""
    path = {"PYTHONPATH": f"{ROOT / 'python'}:{ROOT}"}
    return run(python, "-c", textwrap.dedent(code), *args, env=path | (env or {}), **options)


def wait_until(condition, timeout=HANG_TIMEOUT):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def again(attempt, kinds=AssertionError, times=5):
    """For work with a short timeout, which a stall of the machine can spoil."""
    for _ in range(times - 1):
        with contextlib.suppress(kinds):
            return attempt()
    return attempt()


def thread_count(pid="self"):
    return len(os.listdir(f"/proc/{pid}/task"))


def descriptor_count(pid="self"):
    return len(os.listdir(f"/proc/{pid}/fd"))


def resident_bytes(pid="self"):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


class Daemon:
    """`emlio serve ARGS` on a free loopback port, which it keeps when restarted."""

    def __init__(self, args, log, **popen_options):
        self.args = args
        self.address = "127.0.0.1:0"
        self.process = None
        self._popen_options = popen_options
        self._log = log

    @property
    def url(self):
        """The default dataset; append "/name" for another."""
        return f"emlio://{self.address}"

    @property
    def port(self):
        return int(self.address.rpartition(":")[2])

    @property
    def pid(self):
        return self.process.pid

    @property
    def stderr(self):
        """All that it has logged, over every restart."""
        return self._log.read_text(errors="surrogateescape")

    def start(self, *args):
        """Returns once it is ready. Any `args` replace the earlier ones."""
        self.args = args or self.args
        command = [EMLIO, "serve", "--listen", self.address, *map(str, self.args)]
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=log, text=True, **self._popen_options
            )
        spoke, _, _ = select.select([self.process.stdout], [], [], HANG_TIMEOUT)
        line = self.process.stdout.readline() if spoke else ""
        if not line.startswith("listening on "):
            self.kill()
            pytest.fail(f"the daemon did not start:\n{line}{self.stderr}")
        self.address = line.split()[-1]

    def stop(self, signum=signal.SIGTERM):
        """Stops it, and checks that it had not crashed and that it exits cleanly."""
        if self.process is None:
            return
        # In this order, since a SIGCONT that reaches LeakSanitizer's check at exit hangs it.
        self.resume()
        self.process.send_signal(signum)
        try:
            status = self.process.wait(HANG_TIMEOUT)
        finally:
            self.kill()
        assert status == 0, f"status {status}: {self.stderr}"

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()
        self.process = None

    def restart(self, *args):
        self.stop()
        self.start(*args)

    def pause(self):
        """Freezes it: connections stay open, and nothing is answered."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.pid, os.WUNTRACED)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def mounted(source, point, *flags):
    """Gives its process, which must stop cleanly on SIGTERM unless the test has ended it."""
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("needs the privilege to use /dev/fuse")
    log = point.with_name(f"{point.name}.log")
    with log.open("wb") as stderr:
        command = [EMLIO, "mount", *map(str, (source, point, *flags))]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True)
    process.log = lambda: log.read_text(errors="surrogateescape")
    try:
        select.select([process.stdout], [], [], HANG_TIMEOUT)
        line = process.stdout.readline()
        if "Operation not permitted" in process.log():
            pytest.skip("needs the privilege to mount")
        if "failed to exec fusermount3" in process.log():
            missing("needs the fuse3 package")
        assert line == f"mounted on {point}\n", process.log()
        yield process
        if process.poll() is None:
            process.send_signal(signal.SIGTERM)
            assert process.wait(HANG_TIMEOUT) == 0, process.log()
            assert not os.path.ismount(point)
    finally:
        process.kill()
        process.communicate()
        with contextlib.suppress(FileNotFoundError):
            subprocess.run(["fusermount3", "-quz", point], capture_output=True)
