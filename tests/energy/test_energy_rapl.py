"""CPU and DRAM energy, against a simulated powercap tree."""

import json
import os
import subprocess
import sys
import time

import pytest

from emlio.energy import Monitor
from tests.support.powercap import DRAM_RANGE, PACKAGE_RANGE, Curve, Powercap, Zone, intel, replace
from tests.support.processes import EMLIO, descriptor_count, run, run_emlio, run_python
from tests.support.recording import Recording, check_grid, read_ticks, stall

pytestmark = pytest.mark.sanitized


@pytest.fixture
def make_tree(tmp_path, monkeypatch):
    """Powercap, in a folder that this process and its children use."""

    def make(*args, **options):
        tree = Powercap(tmp_path / "powercap", *args, **options)
        monkeypatch.setenv("EMLIO_POWERCAP_DIR", str(tree.root))
        return tree

    return make


def measure(tree, steps=(1,)):
    """The summary of a monitor that reads after each step."""
    with Monitor() as monitor:
        for seconds in steps:
            tree.advance(seconds)
            monitor.summary()
    return monitor.summary()


def assert_exact(summary, tree, components=("cpu", "dram")):
    for component in components:
        assert summary[component]["kind"] == "measured", summary[component]
        assert summary[component]["joules"] == pytest.approx(tree.joules(component), rel=1e-5)


def assert_modelled(summary, cause):
    assert summary["cpu"]["kind"] == summary["total"]["kind"] == "estimated"
    assert summary["cpu"]["joules"] > 0
    assert cause in summary["cpu"]["reason"].partition(" because ")[2]
    assert summary["cpu"]["remedy"]


@pytest.mark.parametrize("writer", ["rename", "truncate", "halves"])
def test_the_log_follows_the_curve_through_wraps_and_a_stopped_monitor(make_tree, tmp_path, writer):
    tree = make_tree(writer=writer)
    with Recording(tmp_path, tree.env) as recording, tree:
        time.sleep(0.4)
        with recording.stopped():
            stalled = stall()
        time.sleep(0.4)
    counted = [zone for zone in tree.zones if zone.component]
    assert all(zone.microjoules(tree.seconds) < zone.microjoules(0) for zone in counted)
    recording.check(tree, "cpu")
    recording.check(tree, "dram")
    recording.check_stall(*stalled)


def test_a_counter_that_blocks_costs_no_energy_and_no_tick(make_tree, tmp_path):
    tree = make_tree()
    with Recording(tmp_path, tree.env) as recording, tree:
        time.sleep(0.3)
        with tree.blocking("intel-rapl:2"):
            stalled = stall()
        recording.catch_up()
    recording.check(tree, "cpu")
    recording.check(tree, "dram")
    missed = [tick["cpu_j"] for tick in recording.check_stall(*stalled)]
    assert missed == pytest.approx([missed[0]] * len(missed), rel=1e-4)
    assert missed[0] > 0


def test_a_counter_that_blocks_for_good_does_not_hold_up_the_stop(make_tree):
    tree = make_tree()
    with Monitor() as monitor:
        tree.advance(1)
        monitor.summary()
        with tree.blocking("intel-rapl:0"):
            monitor.close()
    cpu = monitor.summary()["cpu"]
    assert (cpu["kind"], cpu["joules"] >= tree.joules("cpu")) == ("estimated", True)
    assert "stopped answering" in cpu["reason"]


@pytest.mark.parametrize("damage", [None, "", "no number\n", "-5\n"])
def test_a_counter_that_fails_is_guessed_until_it_is_back(make_tree, damage):
    tree = make_tree()
    with Monitor() as monitor:
        tree.advance(1)
        monitor.summary()
        path = tree.files.pop("intel-rapl:2:0")
        path.unlink() if damage is None else replace(path, damage)
        tree.advance(1)
        meanwhile = monitor.summary()
        assert_exact(meanwhile, tree, ["cpu"])
        assert meanwhile["dram"]["kind"] == meanwhile["total"]["kind"] == "estimated"
        tree.files["intel-rapl:2:0"] = path
        tree.advance(1)
    assert_exact(monitor.summary(), tree)


def test_ticks_go_on_to_the_end_without_a_counter_that_is_gone(make_tree, tmp_path):
    tree = make_tree()
    with Monitor(tmp_path / "log.lp") as monitor:
        tree.advance(1)
        monitor.summary()
        tree.files.pop("intel-rapl:2:0").unlink()
        tree.advance(1)
        _, end = stall(0.3)
    ticks = read_ticks(tmp_path / "log.lp")
    check_grid(ticks)
    assert ticks[-1]["uptime"] > end
    assert "dram_j" not in ticks[-1]
    assert sum(tick.get("cpu_j", 0) for tick in ticks) == pytest.approx(tree.joules("cpu"), 1e-4)


def test_a_command_is_charged_what_was_used_while_it_ran(make_tree):
    tree = make_tree()
    script = "import sys; print(flush=True); sys.stdin.read()"
    command = [EMLIO, "energy", "run", "--json", "--", sys.executable, "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with tree:
            stall(1)
        summary = json.loads(process.communicate()[0])
    assert_exact(summary, tree)
    assert summary["total"]["joules"] == pytest.approx(
        tree.joules("cpu") + tree.joules("dram"), rel=1e-5
    )


def test_a_window_has_only_its_own_energy(make_tree):
    tree = make_tree()
    with Monitor() as monitor:
        tree.advance(0.4)
        with monitor.window("middle") as window:
            tree.advance(0.3)
        tree.advance(0.5)
    assert_exact(monitor.summary(), tree)
    within = tree.joules("cpu", 0.7) - tree.joules("cpu", 0.4)
    assert window["cpu"]["joules"] == pytest.approx(within, rel=1e-5)


@pytest.mark.parametrize("interval", [0.013, 0.25])
def test_ticks_end_on_multiples_of_any_interval(make_tree, tmp_path, interval):
    with make_tree(), Monitor(tmp_path / "log.lp", interval):
        stall(0.6)
    ticks = read_ticks(tmp_path / "log.lp")
    assert len(ticks) > 0.5 / interval
    check_grid(ticks, round(interval * 1e9))


@pytest.mark.parametrize("layout", ["class", "nested", "flat"])
def test_each_zone_counts_once_and_wraps_at_its_own_range(make_tree, layout):
    zones = intel()
    for number, zone in enumerate(zones):
        zone.range = zone.curve.mean * (1 + number / 7)
    tree = make_tree(zones, layout)
    descriptors = descriptor_count()
    assert_exact(measure(tree, [0.3] * 30), tree)
    assert descriptor_count() <= descriptors


def test_the_folder_of_one_driver_is_a_tree_too(make_tree, monkeypatch):
    tree = make_tree()
    monkeypatch.setenv("EMLIO_POWERCAP_DIR", f"{tree.root}/intel-rapl/")
    assert_exact(measure(tree), tree)


def test_amd_chiplets_count_once_for_each_socket(make_tree):
    zones = [
        Zone(f"intel-rapl:{12 * socket + die}", f"package-{socket}-die-{die}", Curve(150 + socket))
        for socket in (1, 10)
        for die in range(12)
    ]
    zones[0].component = zones[12].component = "cpu"
    tree = make_tree([*zones, Zone("intel-rapl:12:0", "core", Curve(4))])
    summary = measure(tree)
    assert_exact(summary, tree, ["cpu"])
    assert "chiplet" in summary["cpu"]["reason"]
    assert (summary["dram"]["kind"], summary["dram"]["joules"]) == ("unavailable", None)


@pytest.mark.parametrize("with_dram", [True, False])
def test_dies_with_counters_of_their_own_are_added(make_tree, with_dram):
    zones = []
    for die in range(2):
        start = 0 if with_dram else 5000 * die
        name = f"package-0-die-{die}"
        zones.append(Zone(f"intel-rapl:{die}", name, Curve(80 + die), "cpu", start=start))
        if with_dram:
            zones.append(Zone(f"intel-rapl:{die}:0", "dram", Curve(7), "dram", DRAM_RANGE))
    tree = make_tree(zones)
    assert_exact(measure(tree), tree, ["cpu"])


def test_mmio_zones_serve_when_there_are_no_others(make_tree):
    tree = make_tree([Zone("intel-rapl-mmio:0", "package-0", Curve(20), "cpu")])
    summary = measure(tree)
    assert_exact(summary, tree, ["cpu"])
    assert "MMIO" in summary["cpu"]["reason"]


def test_psys_is_not_passed_off_as_the_cpu(make_tree):
    assert_modelled(measure(make_tree([Zone("intel-rapl:0", "psys", Curve(40))])), "psys")


@pytest.mark.parametrize("fallen_to", [0, 30_000, 99_999, 100_050])
def test_a_reset_is_not_taken_for_a_wrap(make_tree, fallen_to):
    zone = Zone("intel-rapl:0", "package-0", Curve(100), "cpu", PACKAGE_RANGE, start=100_000)
    tree = make_tree([zone])
    with Monitor() as monitor:
        tree.advance(1)
        monitor.summary()
        zone.start = fallen_to - tree.joules("cpu")
        tree.advance(0)
        monitor.summary()
        tree.advance(1)
    assert_exact(monitor.summary(), tree, ["cpu"])


@pytest.mark.parametrize("start", [0, 1234])
def test_counters_that_never_move_give_no_figure(make_tree, tmp_path, start):
    zones = [
        Zone("intel-rapl:0", "package-0", Curve(0), start=start),
        Zone("intel-rapl:0:0", "dram", Curve(0), start=start),
    ]
    make_tree(zones)
    with Monitor(tmp_path / "log.lp") as monitor:
        stall(0.25)
    summary = monitor.summary()
    for name in ("cpu", "dram"):
        assert (summary[name]["kind"], summary[name]["joules"]) == ("unavailable", None)
        assert "did not move" in summary[name]["reason"]
    assert summary["cpu_seconds"] >= 0
    ticks = read_ticks(tmp_path / "log.lp")
    assert ticks and not any("cpu_j" in tick or "dram_j" in tick for tick in ticks)


@pytest.mark.parametrize(
    ("zone", "file", "lost"),
    [
        ("intel-rapl:2", "energy_uj", {"cpu"}),
        ("intel-rapl:2:0", "energy_uj", {"dram"}),
        ("intel-rapl:2", "name", {"cpu", "dram"}),
        ("intel-rapl:0:0", "energy_uj", set()),
        ("intel-rapl-mmio:0", "energy_uj", set()),
    ],
)
def test_one_unreadable_zone_is_never_left_out_of_a_sum(make_tree, zone, file, lost):
    tree = make_tree()
    tree.files.pop(zone).with_name(file).unlink()
    summary = measure(tree)
    assert_exact(summary, tree, {"cpu", "dram"} - lost)
    if "cpu" in lost:
        assert_modelled(summary, f"{zone}/{file} cannot be read")
    if "dram" in lost:
        assert (summary["dram"]["kind"], summary["dram"]["joules"]) == ("unavailable", None)


def test_counters_that_only_root_may_read_come_with_the_remedy(make_tree):
    tree = make_tree(layout="flat")
    for path in tree.files.values():
        path.chmod(0)
    code = """
        import json, os
        from emlio.energy import Monitor
        if os.getuid() == 0:
            os.setuid(65534)  # root may read anything
        with Monitor() as monitor:
            print(json.dumps(monitor.summary()))
    """
    result = run_python(code, cwd=tree.root, env={"EMLIO_POWERCAP_DIR": "."})
    summary = json.loads(result.stdout)
    assert_modelled(summary, "energy_uj cannot be read: Permission denied")
    assert "chmod" in summary["cpu"]["remedy"]


def test_links_into_a_folder_that_the_container_hides_come_with_the_remedy(make_tree):
    tree = make_tree()
    (tree.root.parent / "devices").rename(tree.root.parent / "hidden")
    summary = measure(tree, [])
    assert_modelled(summary, "cannot be read")
    assert "mount" in summary["cpu"]["remedy"]


def test_without_counters_the_model_prices_cpu_time(tmp_path):
    env = {"EMLIO_POWERCAP_DIR": str(tmp_path / "absent")}
    result = run_emlio("energy", "run", "--json", "--model", "2,12", "--", "sleep", 0.3, env=env)
    summary = json.loads(result.stdout)
    assert_modelled(summary, "there are no RAPL counters")
    modelled = 2 * os.cpu_count() * summary["seconds"] + 10 * summary["cpu_seconds"]
    assert summary["cpu"]["joules"] == pytest.approx(modelled, rel=0.1)
    assert (summary["dram"]["kind"], summary["dram"]["joules"]) == ("unavailable", None)
    assert "no counter" in run_emlio("energy", "idle", "--duration", 0.1, env=env, status=1).stderr


@pytest.fixture
def on_a_quiet_node(tmp_path):
    """Runs emlio where /proc/stat says that no CPU is busy, however busy they are."""
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode != 0:
        pytest.skip("needs the privilege to make a mount namespace")
    (tmp_path / "stat").write_text("cpu  1 0 1 100 0 0 0 0 0 0\n")
    script = 'mount --bind "$0" /proc/stat && exec "$@"'
    prefix = ["unshare", "-rm", "sh", "-c", script, tmp_path / "stat", EMLIO]
    return lambda *args, **options: run(*prefix, *args, **options)


def test_the_idle_baseline_is_taken_off_later_figures(make_tree, on_a_quiet_node):
    tree = make_tree()
    assert measure(tree)["above_idle"]["kind"] == "unavailable"
    refusal = on_a_quiet_node("energy", "idle", "--duration", 0.1, status=1)
    assert "did not move" in refusal.stderr
    with tree:
        idle = json.loads(on_a_quiet_node("energy", "idle", "--json", "--duration", 0.5).stdout)
    watts = (idle["cpu"]["joules"] + idle["dram"]["joules"]) / idle["seconds"]
    summary = measure(tree, [3] * 20)
    assert summary["above_idle"]["kind"] == "measured"
    assert summary["total"]["joules"] - summary["above_idle"]["joules"] == pytest.approx(
        watts * summary["seconds"], rel=1e-4
    )
