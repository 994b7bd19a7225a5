"""GPU energy, against a stand-in for NVML."""

import ctypes
import itertools
import json
import os
import re
import socket
import time
from pathlib import Path

import pytest

from tests.support.gpus import LOST, NO_DRIVER, NO_PERMISSION, WRONG_VERSION, Gpus
from tests.support.powercap import Curve, Powercap
from tests.support.processes import HANG_TIMEOUT, run_emlio, run_python, wait_until
from tests.support.recording import Recording, check_grid, stall

pytestmark = pytest.mark.sanitized

CURVES = [Curve(300, 200), Curve(70, 30, 0.4)]


@pytest.fixture(autouse=True)
def usual_library(monkeypatch, plain_environment):
    monkeypatch.delenv("EMLIO_NVML_LIBRARY")


@pytest.fixture
def gpus(tmp_path):
    return Gpus(tmp_path / "gpus", CURVES)


def gpu_figure(env, *command):
    result = run_emlio("energy", "run", "--json", "--", *(command or ["true"]), env=env)
    return json.loads(result.stdout)["gpu"]


def test_a_hung_call_and_a_stopped_monitor_cost_no_energy_and_no_tick(gpus, tmp_path):
    tree = Powercap(tmp_path / "powercap")
    with Recording(tmp_path, gpus.env | tree.env) as recording, gpus, tree:
        time.sleep(0.3)
        with gpus.hanging():
            hung = stall()
        time.sleep(0.3)
        with recording.stopped():
            stopped = stall()
        recording.catch_up()
    recording.check(gpus, "gpu")
    recording.check(tree, "cpu")
    recording.check_stall(*hung)
    recording.check_stall(*stopped)
    assert "energy counter of 2 GPUs" in recording.summary["gpu"]["reason"]
    assert len(gpus.calls("init")) == len(gpus.calls("shutdown")) == 1


@pytest.mark.parametrize("hung_for", [0, 0.7])
def test_a_call_that_never_returns_does_not_hold_up_the_stop(gpus, tmp_path, hung_for):
    tree = Powercap(tmp_path / "powercap")
    with Recording(tmp_path, gpus.env | tree.env) as recording:
        gpus.advance(1)
        recording.catch_up()
        gpus.set("hang")
        with tree:
            stall(hung_for)
    recording.check(tree, "cpu")
    gpu = recording.summary["gpu"]
    assert gpu["kind"] == recording.summary["total"]["kind"] == "estimated"
    assert gpu["joules"] >= gpus.joules()
    assert sum(t.get("gpu_j", 0) for t in recording.ticks) == pytest.approx(gpus.joules(), 1e-4)


def test_a_counter_that_blocks_while_the_stop_waits_for_a_gpu_is_left_behind(gpus, tmp_path):
    tree = Powercap(tmp_path / "powercap")
    with Recording(tmp_path, gpus.env | tree.env) as recording:
        tree.advance(1)
        recording.catch_up()
        gpus.set("hang")
        recording.process.terminate()
        time.sleep(0.1)
        with tree.blocking("intel-rapl:0", unless=lambda: recording.process.poll() is not None):
            recording.process.wait(HANG_TIMEOUT)
    assert recording.summary["cpu"]["joules"] >= 0.9999 * tree.joules("cpu")


def test_a_monitor_in_python_reads_the_gpus(gpus):
    code = """
        import json, os, pathlib
        from emlio.energy import Monitor
        from tests.support.powercap import replace
        counter = pathlib.Path(os.environ["STANDIN_NVML_DIR"], "1/energy")
        with Monitor() as outer:
            for _ in range(2):
                with Monitor() as inner:
                    replace(counter, str(int(counter.read_text()) + 12_500))
        print(json.dumps([monitor.summary()["gpu"]["joules"] for monitor in (inner, outer)]))
    """
    assert json.loads(run_python(code, env=gpus.env).stdout) == [12.5, 25]
    assert len(gpus.calls("init")) == len(gpus.calls("shutdown")) == 3


def test_power_is_integrated_where_there_is_no_counter(tmp_path):
    gpus = Gpus(tmp_path / "gpus", [None, Curve(50)])
    origin = time.monotonic()
    gpus.set("0/power", 60, 100, origin)
    with Recording(tmp_path, gpus.env) as recording:
        gpus.advance(1)
        time.sleep(0.5)
        with recording.stopped():
            stall(0.5)
        recording.catch_up()
    _, first, *_, last = (at - origin for at in gpus.calls("power"))  # the very first is a trial
    integral = 60 * (last - first) + 100 * (last**2 - first**2) / 2
    gpu = recording.summary["gpu"]
    assert gpu["joules"] == pytest.approx(integral + gpus.joules(), rel=0.005)
    assert (gpu["kind"], "integrated power" in gpu["reason"]) == ("measured", True)
    check_grid(recording.ticks)


def test_a_reload_of_the_driver_loses_nothing(gpus, tmp_path):
    with Recording(tmp_path, gpus.env) as recording:
        gpus.advance(1)
        recording.catch_up()
        gpus.reload_driver()
        gpus.advance(0.5)
        recording.catch_up()
        gpus.advance(1)
    recording.check(gpus, "gpu")
    assert len(gpus.calls("init")) == len(gpus.calls("shutdown")) > 1


@pytest.mark.parametrize("returns", [False, True])
def test_a_gpu_that_is_lost_meanwhile_is_not_left_out_of_a_measured_sum(gpus, tmp_path, returns):
    with Recording(tmp_path, gpus.env) as recording:
        gpus.advance(1)
        recording.catch_up()
        gpus.set("1/result", LOST)
        gpus.advance(1)
        wait_until(lambda: len(gpus.calls("init")) > 1)
        if returns:
            gpus.set("1/result", 0)
            recording.catch_up()
    if returns:
        recording.check(gpus, "gpu")
    else:
        assert recording.summary["gpu"]["kind"] == "estimated"
        check_grid(recording.ticks)


@pytest.mark.parametrize(
    ("result", "kind", "cause"),
    [(NO_PERMISSION, "measured", "may not use"), (LOST, "estimated", "off the bus")],
)
def test_a_gpu_that_cannot_be_read_from_the_start_is_named(gpus, tmp_path, result, kind, cause):
    gpus.set("0/result", result)
    with Recording(tmp_path, gpus.env) as recording:
        gpus.advance(1)
    gpu = recording.summary["gpu"]
    assert (gpu["kind"], gpu["joules"]) == (kind, pytest.approx(CURVES[1].joules(1), 1e-4))
    assert "only 1 of 2 GPUs" in gpu["reason"] and cause in gpu["reason"]


@pytest.mark.parametrize(
    ("curves", "files", "cause", "remedy"),
    [
        (CURVES, {"init": NO_DRIVER}, "driver is not loaded", "modprobe"),
        (CURVES, {"init": WRONG_VERSION}, "differ in version", "reboot"),
        (CURVES, {"init": 999}, "error 999", "nvidia-smi"),
        ([], {}, "shows no GPU", "--gpus"),
        ([None], {}, "neither energy nor power", "host"),
        (CURVES[:1], {"0/result": NO_PERMISSION}, "may not use", "/dev/nvidia"),
        (CURVES, {}, "did not move", "longer"),
    ],
)
def test_a_missing_figure_has_a_reason_and_a_remedy(tmp_path, curves, files, cause, remedy):
    gpus = Gpus(tmp_path / "gpus", curves)
    for name, number in files.items():
        gpus.set(name, number)
    gpu = gpu_figure(gpus.env)
    assert (gpu["kind"], gpu["joules"]) == ("unavailable", None)
    assert cause in gpu["reason"] and remedy in gpu["remedy"]


@pytest.mark.parametrize("impostor", ["empty file", "another library"])
def test_a_library_that_is_not_nvml_is_reported(tmp_path, impostor):
    library = tmp_path / "libnvidia-ml.so.1"
    if impostor == "empty file":
        library.touch()
    else:
        ctypes.CDLL("libm.so.6")
        with open("/proc/self/maps") as maps:
            library.symlink_to(next(line.split()[-1] for line in maps if "/libm.so" in line))
    gpu = gpu_figure({"LD_LIBRARY_PATH": str(tmp_path)})
    assert (gpu["kind"], gpu["joules"]) == ("unavailable", None)
    assert "libnvidia-ml.so.1" in gpu["reason"] and "driver" in gpu["remedy"]


@pytest.mark.parametrize("named", [True, False])
def test_a_process_tree_has_its_share_by_utilisation(tmp_path, named):
    gpus = Gpus(tmp_path / "gpus", [Curve(200), Curve(100), Curve(50), Curve(25)])
    stranger, ours = 1, os.getpid()
    gpus.set("0/processes", stranger, 20, *([ours, 60] if named else []))
    gpus.set("1/processes", stranger, 90)
    gpus.set("2/processes")  # idle; the fourth does not say
    with Recording(tmp_path, gpus.env, "--pid", ours) as recording, gpus:
        wait_until(lambda: len(gpus.calls("processes")) > 4)
    share = recording.summary["process_gpu"]
    if named:
        assert share["joules"] == pytest.approx(0.75 * 200 * gpus.seconds, rel=1e-4)
        logged = sum(tick.get("process_gpu_j", 0) for tick in recording.ticks)
        assert logged == pytest.approx(share["joules"], rel=1e-4)
    else:
        assert (share["kind"], share["joules"]) == ("unavailable", None)
    assert all(b - a >= 1 for a, b in itertools.pairwise(gpus.calls("processes")[::4]))


def test_ranks_that_each_see_one_gpu_are_told_apart_and_take_no_baseline_of_both(gpus, tmp_path):
    idle = Path(os.environ["EMLIO_INDEX_DIR"], f"idle-{socket.gethostname()}.json")
    lists = []
    for number in (0, 1):
        own = Gpus(tmp_path / f"rank{number}", [CURVES[number]])
        own.set("0/uuid", number)
        run_emlio("energy", "run", "--to", tmp_path / f"{number}.lp", "true", env=own.env)
        lists += re.findall(r'gpus="([^"]*)"', (tmp_path / f"{number}.lp").read_text())
    assert len(set(lists)) == 2
    idle.write_text(json.dumps({"version": 1, "watts": {"gpu": 7}, "gpus": "".join(lists)}))
    for env, has_baseline in ((gpus.env, True), (own.env, False)):
        log = tmp_path / f"{has_baseline}.lp"
        run_emlio("energy", "run", "--to", log, "true", env=env)
        assert ("gpu_idle_w=7" in log.read_text()) == has_baseline
