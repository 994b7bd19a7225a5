"""Whose energy is whose, and the commands and classes that say so. No counters are needed."""

import json
import os
import pty
import resource
import shlex
import shutil
import signal
import subprocess
import sys
import time

import pytest

import emlio
from tests.support.corpus import loader_of, write_bulk, write_corpus
from tests.support.powercap import Powercap
from tests.support.processes import EMLIO, run_emlio, run_python, thread_count, wait_until
from tests.support.writers import write_pictures

BURN = "import time\nwhile time.process_time() < {}: pass"

pytestmark = pytest.mark.unsanitized


@pytest.fixture(autouse=True)
def no_counters(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("EMLIO_POWERCAP_DIR", str(tmp_path_factory.mktemp("powercap")))
    monkeypatch.setenv("EMLIO_ENERGY_MODEL", "1,11")  # so a CPU second costs 10 J


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def cpu_seconds():
    both = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in both)


def energy_run(*command, **options):
    return json.loads(run_emlio("energy", "run", "--json", "--", *command, **options).stdout)


def events(path, role):
    """(kind, integer fields) of each, read with no help from EMLIO."""
    found = []
    for line in path.read_text().splitlines():
        series, fields, _ = line.split(" ")[:3] if line.startswith("emlio_event") else ("", "", "")
        if f"role={role}" in series:
            tags = dict(tag.split("=") for tag in series.split(",")[1:])
            pairs = (field.partition("=") for field in fields.split(","))
            found.append((tags["kind"], {k: int(v[:-1]) for k, _, v in pairs if v.endswith("i")}))
    return found


def test_without_counters_the_model_is_used_and_says_so():
    with emlio.energy.Monitor() as monitor:
        burn(0.2)
    summary = monitor.summary()
    idle = os.cpu_count() * summary["seconds"]
    assert summary["cpu"]["joules"] == pytest.approx(idle + 10 * summary["cpu_seconds"], rel=0.01)
    assert summary["above_idle"]["joules"] == pytest.approx(10 * summary["cpu_seconds"], rel=0.01)
    assert summary["process"]["joules"] == pytest.approx(2, rel=0.2)
    for name in ("cpu", "total", "above_idle", "process", "training"):
        assert summary[name]["kind"] == "estimated"
        assert summary[name]["reason"]
        assert summary[name]["remedy"]
    assert (summary["dram"]["joules"], summary["dram"]["kind"]) == (None, "unavailable")
    assert monitor.summary() == summary


def test_the_model_can_be_set(monkeypatch):
    with emlio.energy.Monitor(model=(0, 100)) as monitor:
        burn(0.05)
    process = monitor.summary()["process"]
    assert process["joules"] == pytest.approx(100 * process["cpu_seconds"])
    monkeypatch.setenv("EMLIO_ENERGY_MODEL", "fast")
    with pytest.raises(ValueError, match="EMLIO_ENERGY_MODEL"):
        emlio.energy.Monitor()


@pytest.mark.parametrize(
    "options",
    [{"interval": 0}, {"interval": 3600}, {"model": (3, 2)}, {"model": 3}, {"sink": 3}],
    ids=str,
)
def test_a_wrong_argument_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        emlio.energy.Monitor(**options)


def test_windows_nest_and_add_up_by_name():
    with emlio.energy.Monitor(interval=60) as monitor, monitor.window("all") as whole:
        parts = []
        for name in ("a", 'b "\n\udcff', "a"):
            with monitor.window(name) as part:
                burn(0.05)
            parts.append(part["process"]["cpu_seconds"])
    windows = monitor.summary()["windows"]
    assert parts == pytest.approx([0.05] * 3, abs=0.02)
    assert whole["process"]["cpu_seconds"] >= sum(parts)
    assert [(name, window["count"]) for name, window in windows.items()] == [
        ("a", 2),
        ('b "\\x0a\\xff', 1),
        ("all", 1),
    ]
    assert windows["a"]["process"]["cpu_seconds"] == pytest.approx(parts[0] + parts[2])
    with pytest.raises(emlio.Error, match="stopped"), monitor.window("late"):
        pass


def test_a_window_that_raises_is_still_counted():
    with emlio.energy.Monitor() as monitor, pytest.raises(KeyError), monitor.window("failed"):
        raise KeyError
    assert monitor.summary()["windows"]["failed"]["count"] == 1


def test_the_tree_counts_each_descendant_once_and_no_stranger():
    python = f"{sys.executable} -S -c"
    before = cpu_seconds()
    with emlio.energy.Monitor(interval=0.02) as monitor:
        brief = f"for i in 1 2 3 4 5 6; do {python} '{BURN.format(0.05)}'; done"
        subprocess.run(f"({brief}) & {python} '{BURN.format(1.2)}'; wait", shell=True, check=True)
    used = cpu_seconds() - before
    assert monitor.summary()["process"]["cpu_seconds"] == pytest.approx(used, abs=0.08)

    with subprocess.Popen([sys.executable, "-c", BURN.format(0.5)]):
        summary = energy_run("sleep", "0.3")
    assert summary["process"]["cpu_seconds"] < 0.1


def test_a_child_that_is_still_running_counts():
    code = BURN.format(0.3) + "\nprint(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        emlio.energy.Monitor() as monitor,
        subprocess.Popen([sys.executable, "-c", code], **pipes) as child,
    ):
        child.stdout.readline()
        assert monitor.summary()["process"]["cpu_seconds"] == pytest.approx(0.3, abs=0.1)
        child.communicate(b"\n")
        assert monitor.summary()["process"]["cpu_seconds"] == pytest.approx(0.3, abs=0.1)


def test_the_loader_is_told_apart_from_training(route, tmp_path):
    source = route(write_pictures(tmp_path, 2, 32))
    began = time.thread_time()
    with emlio.energy.Monitor() as monitor:
        with emlio.Loader(source, 8, emlio.Image(size=900)) as loader:
            for _ in range(3):
                for _ in loader:
                    burn(0.0125)
        own = loader.stats()["energy"]["trainer"]["cpu_seconds"]
    summary = monitor.summary()
    assert 0.29 < summary["training"]["cpu_seconds"] < time.thread_time() - began + 0.06
    assert summary["loader"]["cpu_seconds"] == pytest.approx(own, rel=0.3)
    parts = summary["loader"]["joules"] + summary["training"]["joules"]
    assert parts == pytest.approx(summary["process"]["joules"])


def test_loaders_that_share_a_dataset_divide_its_cost(route, tmp_path):
    with (
        emlio.open(route(write_bulk(tmp_path, 200))) as dataset,
        emlio.energy.Monitor(interval=60) as monitor,
        loader_of(dataset) as light,
        loader_of(dataset) as heavy,
    ):
        for loader in (light, *[heavy] * 19):
            sum(1 for _ in loader)
    small, large = (one.stats()["energy"]["trainer"]["cpu_seconds"] for one in (light, heavy))
    assert small + large == pytest.approx(monitor.summary()["loader"]["cpu_seconds"], rel=0.2)
    assert small < large / 3


def process_seconds(pid):
    return time.clock_gettime(~pid << 3 | 2)


def test_clients_share_the_daemon_s_cost_by_their_use(serve, tmp_path):
    daemon = serve(write_bulk(tmp_path, 200))
    before = process_seconds(daemon.pid)
    with loader_of(daemon.url) as light, loader_of(daemon.url) as heavy:
        for _ in range(10):
            for loader in (light, heavy, heavy, heavy, heavy):
                sum(1 for _ in loader)
    used = process_seconds(daemon.pid) - before
    small, large = (loader.stats()["energy"]["storage"] for loader in (light, heavy))
    assert small["cpu_seconds"] + large["cpu_seconds"] == pytest.approx(used, rel=0.15)
    assert 1.5 < large["cpu_seconds"] / small["cpu_seconds"] < 10
    assert large["joules"] == pytest.approx(10 * large["cpu_seconds"])


def test_stats_give_joules_for_each_sample_and_epoch_at_both_ends(serve, tmp_path):
    write_corpus(tmp_path, "large")
    with loader_of(serve(tmp_path).url, rank=1, world_size=2) as loader:
        assert loader.stats()["energy"]["joules_per_sample"] is None
        list(loader)
        wait_until(lambda: loader.stats()["energy"]["storage"]["joules"])
        stats = loader.stats()
    energy = stats["energy"]
    for figure in (energy, energy["trainer"], energy["storage"]):
        assert figure["kind"] == "estimated"
        assert figure["joules"] == pytest.approx(10 * figure["cpu_seconds"])
        assert figure["joules_per_epoch"] == pytest.approx(24 * figure["joules_per_sample"])
        assert figure["joules_per_sample"] > 0
    assert energy["joules"] == pytest.approx(
        energy["trainer"]["joules"] + energy["storage"]["joules"]
    )
    assert abs(stats["clock_offset_ms"]) < 5000

    with loader_of(tmp_path) as loader:
        list(loader)
    assert loader.stats()["energy"]["storage"]["joules"] is None
    assert loader.stats()["clock_offset_ms"] is None


@pytest.mark.parametrize("command", ["serve", "push"])
def test_a_storage_node_trains_nothing(serve, push, tmp_path, command):
    log, data = tmp_path / "storage.lp", write_pictures(tmp_path / "data", 2, 32)
    if command == "serve":
        daemon = serve(data, "--energy", log)
        with emlio.Loader(daemon.url, 8, emlio.Image(size=8, crop="random")) as loader:
            list(loader)
        daemon.stop()
    else:
        push.sender(data, push.receiver(emlio.Index()), "--energy", log).finish()
    [process] = json.loads(run_emlio("energy", "report", "--json", log).stdout)["processes"]
    assert process["loader"]["joules"] == process["process"]["joules"] > 0
    assert process["training"]["joules"] == 0


def test_a_receivers_threads_and_zeromqs_are_not_training(push, tmp_path):
    data = write_bulk(tmp_path, 64)
    with emlio.energy.Monitor(interval=60) as monitor:
        before = time.process_time() - time.thread_time()
        with push.receiver(emlio.Index()) as receiver:
            sender = push.sender(data, receiver, "--epochs=40")
            assert sum(len(list(receiver)) for _ in range(40)) == 640
        others = time.process_time() - time.thread_time() - before
    sender.finish()
    assert monitor.summary()["loader"]["cpu_seconds"] > 0.9 * others


def test_read_prints_both_ends(serve, tmp_path):
    url = serve(write_corpus(tmp_path, "large")).url
    rows = dict(
        line.split(None, 1) for line in run_emlio("read", url, "--epochs=20").stdout.splitlines()
    )
    assert all(
        "J an epoch" in rows[end] and "estimated" in rows[end] for end in ("trainer", "storage")
    )


def test_loader_and_daemon_log_their_work(serve, tmp_path):
    near, far = tmp_path / "trainer.lp", tmp_path / "storage.lp"
    daemon = serve(write_corpus(tmp_path / "data", "large"), "--energy", far)
    with loader_of(daemon.url, batch_size=10, rank=1, world_size=2, energy=near) as loader:
        list(loader)
        loader.set_epoch(7)
        next(iter(loader))
    daemon.stop()

    def batch(epoch, step, samples):
        return "batch_received", {"rank": 1, "epoch": epoch, "step": step, "samples": samples}

    assert [event for event in events(near, "loader") if event[0] != "clock_offset"] == [
        ("epoch_start", {"rank": 1, "epoch": 0}),
        *(batch(0, step, samples) for step, samples in enumerate([10, 10, 4])),
        ("epoch_end", {"rank": 1, "epoch": 0, "samples": 24}),
        ("epoch_start", {"rank": 1, "epoch": 7}),
        batch(7, 0, 10),
        ("epoch_end", {"rank": 1, "epoch": 7, "samples": 10}),
    ]
    assert near.read_text().count("kind=clock_offset") == 2
    assert sum(fields["samples"] for _, fields in events(far, "daemon")) >= 34
    assert "emlio_energy," in far.read_text()


def test_push_and_receiver_log_to_one_sink(tmp_path):
    sink, data = tmp_path / "both.lp", write_corpus(tmp_path / "data", "large")
    with emlio.energy.Monitor(sink) as monitor:
        with emlio.Receiver("tcp://127.0.0.1:0", emlio.Index(), energy=monitor) as receiver:
            flags = ["--batch-size=16", "--epochs=2", "--threads=2", f"--energy={sink}"]
            run_emlio("push", data, "--to", receiver.endpoint, *flags)
            assert [len(list(receiver)) for _ in range(2)] == [3, 3]
        with monitor.window("a monitor that was lent is left running"):
            pass
    for role, kind in (("push", "batch_sent"), ("receiver", "batch_received")):
        logged = [(k, fields["epoch"]) for k, fields in events(sink, role)]
        kinds = ["epoch_start", kind, kind, kind, "epoch_end"]
        assert logged == [(k, epoch) for epoch in range(2) for k in kinds]


def test_a_monitor_that_is_never_closed_is_flushed_at_exit(tmp_path):
    code = """
        import emlio, os, sys
        monitor = emlio.energy.Monitor(sys.argv[1], interval=60)
        with monitor.window("once"):
            if os.fork() == 0:
                try:
                    monitor.summary()
                except emlio.Error as error:
                    print(error, flush=True)
                    monitor.close()
                    os._exit(0)
            os.wait()
    """
    assert "fork" in run_python(code, tmp_path / "log").stdout
    text = (tmp_path / "log").read_text()
    assert text.count("kind=window") == 1
    assert "emlio_energy," in text


def test_monitors_leave_no_thread_behind(tmp_path):
    before = thread_count()
    for _ in range(20):
        emlio.energy.Monitor(tmp_path / "log")
    wait_until(lambda: thread_count() <= before)


def test_run_gives_the_command_s_share_and_leaves_its_streams_alone():
    code = BURN.format(0.3) + "\nprint(input())"
    result = run_emlio("energy", "run", "--", sys.executable, "-c", code, input="typed\n")
    assert result.stdout.startswith("typed\n")
    assert "estimated" in result.stdout
    assert "unavailable" in result.stdout
    process = energy_run(sys.executable, "-c", BURN.format(0.3))["process"]
    assert process["cpu_seconds"] == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize(
    ("script", "status"), [("exit 0", 0), ("exit 2", 2), ("exit 77", 77), ("kill -9 $$", -9)]
)
def test_run_ends_as_the_command_does(script, status):
    assert energy_run("sh", "-c", script, status=status)["cpu"]["joules"] > 0


def test_run_says_why_a_command_cannot_start(tmp_path):
    assert "no-such" in run_emlio("energy", "run", tmp_path / "no-such", status=127).stderr
    assert str(tmp_path) in run_emlio("energy", "run", tmp_path, status=126).stderr
    assert "a command is needed" in run_emlio("energy", "run", "--", status=2).stderr
    marker = tmp_path / "ran"
    run_emlio("energy", "run", "--to", tmp_path, "--", "touch", marker, status=1)
    assert not marker.exists()


COUNTER = """
import signal, sys
wanted = {int(sys.argv[1]), signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
count = 0
while signal.sigwait(wanted) != signal.SIGUSR2:
    count += 1
    print("got", flush=True)
sys.exit(40 + count)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
def test_run_passes_signals_on(number):
    command = [EMLIO, "energy", "run", "--", sys.executable, "-c", COUNTER, str(int(number))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as wrapper:
        for sent in (number, signal.SIGUSR2):
            wrapper.stdout.readline()
            wrapper.send_signal(sent)
        assert "total" in wrapper.stdout.read()
    assert wrapper.returncode == 41


def test_ctrl_c_at_a_terminal_reaches_the_command_once():
    keyboard, terminal = pty.openpty()
    command = [EMLIO, "energy", "run", "--", sys.executable, "-c", COUNTER, "2"]
    with subprocess.Popen(
        ["setsid", "--ctty", *command], stdin=terminal, stdout=subprocess.PIPE
    ) as wrapper:
        wrapper.stdout.readline()
        os.write(keyboard, b"\x03")
        wrapper.stdout.readline()
        wrapper.send_signal(signal.SIGUSR2)
        wrapper.stdout.read()
    os.close(keyboard)
    os.close(terminal)
    assert wrapper.returncode == 41


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_record_stops_cleanly(number, tmp_path):
    command = [EMLIO, "energy", "record", "--json", "--pid", str(os.getpid())]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as recorder:
        recorder.stderr.readline()
        burn(0.2)
        recorder.send_signal(number)
        summary = json.load(recorder.stdout)
    assert recorder.returncode == 0
    assert summary["process"]["cpu_seconds"] == pytest.approx(0.2, abs=0.08)
    lines = (tmp_path / "emlio-energy.lp").read_text().splitlines()
    assert len(lines) == summary["sink"]["written"] == summary["ticks"] + 1


@pytest.mark.parametrize("command", ["run", "record", "report", "idle"])
def test_each_command_has_help_with_an_example(command):
    assert f"\n  {command} " in run_emlio("energy", "--help").stdout
    assert f"Example:\n  emlio energy {command}" in run_emlio("energy", command, "-h").stdout


@pytest.mark.parametrize("words", [[], ["nothing"], ["record", "extra"], ["record", "--pid=x"]])
def test_a_wrong_call_is_status_2(words, tmp_path):
    assert run_emlio("energy", *words, status=2, cwd=tmp_path).stderr


def test_a_baseline_needs_counters():
    assert "no counter" in run_emlio("energy", "idle", "--duration=50ms", status=1).stderr


@pytest.mark.parametrize("sink", ["admin:hunter2@127.0.0.1/energy", "-"])
def test_a_mistyped_sink_is_refused_without_its_password(sink, tmp_path):
    result = run_emlio("energy", "run", f"--to={sink}", "true", status=2, cwd=tmp_path)
    assert "hunter2" not in result.stderr
    assert not any(tmp_path.iterdir())


def test_a_parent_and_child_that_end_together_count_once():
    worker = f"{sys.executable} -S -c '{BURN.format(0.4)}\ntime.sleep(1.2)'; true"
    script = f"sh -c {shlex.quote(worker)} & sleep 2.2; wait"
    before = cpu_seconds()
    process = energy_run("sh", "-c", script)["process"]
    assert 0.35 < process["cpu_seconds"] <= cpu_seconds() - before


def test_loaders_that_share_a_dataset_divide_the_daemon_s_cost(serve, tmp_path):
    with emlio.open(serve(write_bulk(tmp_path, 200)).url) as dataset:
        light, heavy = (loader_of(dataset, prefetch_bytes="1M") for _ in range(2))
        for loader in (light, heavy, heavy, heavy, heavy):
            sum(1 for _ in loader)
    small, large = (loader.stats()["energy"]["storage"] for loader in (light, heavy))
    assert large["joules"] / small["joules"] == pytest.approx(4, rel=0.1)


def test_prices_are_measured_only_while_counters_answer(monkeypatch, serve, tmp_path):
    tree = Powercap(tmp_path / "powercap")
    monkeypatch.setenv("EMLIO_POWERCAP_DIR", tree.env["EMLIO_POWERCAP_DIR"])
    url = serve(write_bulk(tmp_path / "data", 100)).url

    def kinds(loader):
        sum(1 for _ in loader)
        return {loader.stats()["energy"][end]["kind"] for end in ("trainer", "storage")}

    with tree, loader_of(url) as loader:
        wait_until(lambda: kinds(loader) == {"measured"})
    shutil.rmtree(tmp_path / "powercap")
    time.sleep(0.3)
    with loader_of(url) as loader:
        assert kinds(loader) == {"estimated"}
