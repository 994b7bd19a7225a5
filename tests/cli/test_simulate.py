"""emlio simulate, against published figures and times that can be worked out by hand."""

import json
import math
import re
from xml.etree import ElementTree

import pytest
from pytest import approx

from tests.support.processes import ROOT, run_emlio

SHIPPED = ROOT / "examples/scenarios"
# An epoch is 100 steps. That is 1 s of training, and 4 s of the storage's time.
SMALL = """\
samples = 8000
size = 100000
epochs = 3
ranks = 4
batch_size = 20
step_time = 10ms
storage_rate = 200e6
sweep = none
"""
DATA = 800_000_000


def settings(keys):
    return [word for key, value in keys.items() for word in ("--set", f"{key}={value}")]


def simulate(path, *flags, **keys):
    return json.loads(run_emlio("simulate", path, "--json", *flags, *settings(keys)).stdout)


def last_epoch(result, policy):
    return result["policies"][policy]["epochs"][-1]


def share(outcome, source):
    return outcome["bytes_from"][source] / sum(outcome["bytes_from"].values())


@pytest.fixture
def small(tmp_path):
    path = tmp_path / "small.txt"
    path.write_text(SMALL)
    return path


@pytest.mark.parametrize(
    ("size", "size_sd", "samples", "epochs", "bound", "naive"),
    [
        (27e3, 10e3, 10_000, 10, 7.30, 27.78),
        (1e6, 100e3, 150_000, 10, 3826, 15131),
        (2e6, 200e3, 300_000, 5, 7655, 30273),
        (3e6, 200e3, 400_000, 5, 15205, 60526),
    ],
)
def test_the_thesis_on_nopfs_is_reproduced(size, size_sd, samples, epochs, bound, naive):
    keys = {"size": size, "size_sd": size_sd, "samples": samples, "epochs": epochs}
    keys |= {"sweep": "none", "simulated_samples": 20_000, "simulated_epochs": 5}
    both, ram_only = (
        {name: policy["seconds"] for name, policy in result["policies"].items()}
        for result in (simulate(SHIPPED / "thesis.txt", disk=disk, **keys) for disk in (100e9, 0))
    )
    assert both["lower_bound"] == approx(bound, rel=0.01)
    assert both["naive"] == approx(naive, rel=0.04)
    assert both["lower_bound"] < both["clairvoyant"] < both["staging"] < both["naive"]
    # Where RAM holds everything, the two are level but for chance.
    assert both["clairvoyant"] * 0.99 < ram_only["locality"] < both["staging"]


def test_samples_are_read_as_often_as_the_nopfs_paper_expects(small):
    keys = {"samples": 1_281_167, "ranks": 16, "epochs": 90, "simulated_samples": 1000}
    reads = simulate(small, "--reads", simulated_epochs=2, **keys)["reads"]
    assert sum(reads) == 1_281_167
    assert sum(reads[11:]) == approx(31_635, rel=0.02)


@pytest.mark.parametrize(
    ("ranks", "batch_size", "percent"),
    [(16, 32, 6.9), (16, 64, 4.8), (16, 128, 3.4), (4, 32, 6.1), (4, 64, 4.3), (4, 128, 3.1)],
)
def test_locality_moves_what_yang_and_cong_report(small, ranks, batch_size, percent):
    keys = {"ranks": ranks, "batch_size": batch_size, "samples": 2**16, "size": 1000}
    result = simulate(small, ram="1G", **keys)
    assert 100 * result["moved"] == approx(percent, rel=0.1)
    later = result["policies"]["locality"]["epochs"][1:]
    assert sum(share(epoch, "peer") for epoch in later) / 2 == approx(result["moved"])


@pytest.mark.parametrize(
    "room", [{"ram": DATA // 8}, {"ram": DATA // 16, "disk": DATA // 8, "ranks_per_node": 2}]
)
def test_caches_of_half_the_data_hit_as_theory_says(small, room):
    result = simulate(small, **room)
    hits = {"staging": 0, "lru": (1 + math.log(0.5)) / 2, "clairvoyant": 0.5, "locality": 0.5}
    for policy, rate in hits.items():
        assert 1 - share(last_epoch(result, policy), "origin") == approx(rate, abs=0.015)
        assert result["policies"][policy]["epochs"][0]["bytes_from"]["origin"] == DATA
    assert share(last_epoch(result, "clairvoyant"), "peer") == approx(0.375, abs=0.02)
    assert share(last_epoch(result, "locality"), "disk") == approx(
        0.23 * ("disk" in room), abs=0.02
    )


def test_spare_room_holds_duplicates(small):
    epochs = simulate(small, ram=DATA, epochs=6)["policies"]["clairvoyant"]["epochs"]
    for number, epoch in enumerate(epochs[1:], 1):
        assert share(epoch, "peer") == approx(0.75**number, abs=0.02)


FULL = {"ram": DATA // 4}
FAST = {"storage_rate": "1T"}


@pytest.mark.parametrize(
    ("policy", "keys", "seconds", "coarse"),
    [
        ("lower_bound", {}, 1, 1),
        ("lower_bound", {"compute_rate": 50e6}, 4, 4),
        ("naive", {}, 5, 5),
        ("naive", {"preprocess_rate": 100e6, "threads": 8}, 7, 7),
        ("staging", {}, 4, 4),
        ("staging", FAST, 1, 1),
        ("staging", FAST | {"preprocess_rate": 50e6, "threads": 2}, 2, 2),
        ("staging", FAST | {"network_rate": 100e6, "ranks_per_node": 4}, 8, 8),
        ("staging", {"storage_rate": "2:100e6, 6:700e6"}, 2, 2),
        ("staging", {"storage_rate": "1:100e6, 2:400e6"}, 2, 2),
        ("staging", {"storage_rate": "8:400e6, 9:1T"}, 2, 2),
        ("staging", {"readers": 8}, 8, 8),
        ("clairvoyant", {"ram": DATA // 8}, 2, 2),
        ("clairvoyant", FULL, 1, 1),
        ("clairvoyant", FULL | {"network_rate": 50e6}, 3, 3),
        ("locality", FULL | {"network_rate": 50e6}, 1, 1),
        ("clairvoyant", {"disk": DATA // 2, "disk_rate": 200e6, "ranks_per_node": 2}, 2, 1),
    ],
)
def test_an_epoch_takes_what_its_bottleneck_does(small, policy, keys, seconds, coarse):
    epoch = last_epoch(simulate(small, **keys), policy)
    assert epoch["seconds"] == approx(seconds, rel=0.03)
    assert epoch["coarse_seconds"] == approx(coarse, rel=0.03)


def test_a_window_evens_out_misses(small):
    keys = {"ram": DATA * 3 // 16, "batch_size": 4, "step_time": "2ms"}
    none, deep = (
        last_epoch(simulate(small, prefetch_bytes=size, **keys), "clairvoyant")["seconds"]
        for size in (0, "32M")
    )
    assert deep == approx(1, rel=0.03) and none > 1.1


@pytest.mark.parametrize(
    "keys",
    [
        {"samples": 1},
        {"samples": 3, "ranks": 7, "ram": "1M"},
        {"samples": 1001, "ranks": 1, "ram": "30M", "disk": "30M"},
        {"samples": 1001, "epochs": 1, "ram": "1G"},
        {"samples": 1001, "batch_size": 2**24, "simulated_samples": 1},
        {"samples": 1001, "batch_size": 1, "ranks": 33, "ram": "2M", "size_sd": 100_000},
        {"samples": 1001, "ram": 1, "prefetch_bytes": "1T", "simulated_samples": 1, "epochs": 40},
    ],
)
def test_odd_jobs_add_up_and_never_outrun_the_storage(small, keys):
    result = simulate(small, sweep="clairvoyant", **keys)
    bound = result["policies"].pop("lower_bound")["seconds"]
    padded = math.ceil(result["samples"] / result["ranks"]) * result["ranks"]
    for policy in result["policies"].values():
        assert len(policy["epochs"]) == result["epochs"]
        assert policy["seconds"] == approx(sum(epoch["seconds"] for epoch in policy["epochs"]))
        total = sum(policy["bytes_from"].values())
        assert total == approx(padded * 100_000 * result["epochs"], rel=0.02)
        assert policy["seconds"] >= 0.999 * max(bound, policy["bytes_from"]["origin"] / 200e6)


def test_scaling_changes_little(small):
    keys = {"samples": 100_000, "size": 8000, "size_sd": 4000, "epochs": 8, "ranks": 16}
    keys |= {"step_time": "3ms", "ram": 20e6, "disk": 15e6, "disk_rate": 40e6, "network_rate": 1e9}
    whole = simulate(small, simulated_epochs=8, **keys)
    scaled = simulate(small, simulated_samples=8000, simulated_epochs=3, **keys)
    assert whole["simulated"] == {"samples": 100_000, "epochs": 8}
    assert scaled["simulated"] == {"samples": 8000, "epochs": 3}
    for name, policy in whole["policies"].items():
        assert scaled["policies"][name]["seconds"] == approx(policy["seconds"], rel=0.04)
        assert scaled["policies"][name]["bytes_from"] == approx(policy["bytes_from"], abs=DATA / 8)
    shown = run_emlio("simulate", small, *settings({"simulated_samples": 800, "epochs": 50})).stdout
    assert "800 samples were simulated" in shown and "12 epochs were simulated" in shown


def test_the_epoch_that_is_repeated_is_an_ordinary_one(small):
    keys = {"ranks": 64, "batch_size": 1, "ram": DATA // 75, "epochs": 12}
    keys |= {"samples": 32_000, "size": 25_000, "step_time": "0.1ms", "prefetch_bytes": 9e6}
    played, extended = (
        simulate(small, simulated_epochs=epochs, **keys)["policies"]["clairvoyant"]["seconds"]
        for epochs in (12, 3)
    )
    assert extended == approx(played, rel=0.03)


def test_the_sweep_names_the_least_that_is_enough(small):
    """Within 20%, the storage can supply 1.2 s of its 4, so 70% has to be cached."""
    keys = {"margin": "20%", "ranks_per_node": 2}
    sweep = simulate(small, sweep="clairvoyant", **keys)["sweep"]
    assert sweep["least_ram"] == approx(0.7 * DATA / 4, rel=0.03)
    assert sweep["least_disk"] == approx(0.7 * DATA / 2, rel=0.03)
    for row in sweep["rows"]:
        lacking = max(0.7 * DATA / 4 - row["disk"] / 2, 0)
        assert row["least_ram"] == approx(lacking, abs=0.02 * DATA / 4)
    for factor in (1, 0.97):
        policy = simulate(small, ram=factor * sweep["least_ram"], **keys)["policies"]["clairvoyant"]
        assert (sum(epoch["seconds"] for epoch in policy["epochs"][1:]) <= 2.4) == (factor == 1)


def test_the_sweep_says_when_no_size_is_enough(small):
    keys = {"sweep": "locality", "disk_rate": 10e6, "samples": 2000}
    assert simulate(small, **keys)["sweep"]["least_disk"] is None
    shown = run_emlio("simulate", small, *settings(keys)).stdout
    assert re.search(r"RAM alone +[\d.]+ MiB a rank\ndisk alone +even .* is not enough", shown)


@pytest.mark.parametrize("name", ["imagenet-1k", "imagenet-22k", "cosmoflow"])
def test_shipped_scenarios_are_limited_by_storage_until_they_cache(name):
    keys = {"sweep": "none", "samples": 2**16, "simulated_epochs": 2}
    result = simulate(SHIPPED / f"{name}.txt", **keys)
    assert result["ranks_fed"] < result["ranks"] == 1024
    assert share(last_epoch(result, "clairvoyant"), "origin") == 0


def test_the_example_in_the_help_is_a_scenario_and_every_key_is_documented(small):
    shown = run_emlio("simulate", "--help").stdout
    small.write_text("\n".join(re.findall(r"^  \w+ = .*", shown, re.M)))
    simulate(small, samples=1000, sweep="none")
    refusal = run_emlio("simulate", small, "--set", "x=1", status=2).stderr
    manual = (ROOT / "docs/reference/options.md").read_text()
    for key in re.search(r"the keys are (.*)", refusal)[1].split(", "):
        assert key in shown and f"`{key}`" in manual


def test_a_name_stays_text_in_the_plot(small, tmp_path):
    name = '</text><script>alert("&é")</script>'
    for sweep in ("none", "clairvoyant"):
        keys = {"name": name + "\x1b", "sweep": sweep, "samples": 800}
        simulate(small, "--plot", tmp_path / "plot.svg", **keys)
        elements = list(ElementTree.parse(tmp_path / "plot.svg").iter())
        assert [e.text for e in elements].count(name + "\\x1b") == 2
        assert not any(e.tag.endswith("script") for e in elements)
        assert sum(e.tag.endswith("polyline") for e in elements) == (0 if sweep == "none" else 6)


@pytest.mark.parametrize(
    "saved",
    [
        SMALL.encode("utf-8-sig"),
        SMALL.replace("\n", "\r\n").encode("utf-16"),
        SMALL.replace("\n", "\r").encode(),
        SMALL.replace("\n", " \t# a remark = 1\r\n\r\n  ").encode(),
        SMALL.replace(" = ", "=").rstrip().encode(),
        SMALL.replace("10ms", '"10 ms"').replace("200e6", "200e6 B/s").encode(),
        SMALL.replace("ranks", "Ranks").encode() + b"# caf\xe9",
    ],
)
def test_a_scenario_reads_the_same_however_it_was_saved(small, saved):
    expected = simulate(small)
    small.write_bytes(saved)
    assert simulate(small) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rnaks = 4", "unknown key 'rnaks'"),
        ("ram: 4G", "expected key = value"),
        ("ram = 1,5G", "ram must be a size"),
        ("ram = 1 000", "ram must be a size"),
        ("size_sd = 114.660", "size_sd may be thousands of bytes or a fraction"),
        ("disk_rate = 24.000/s", "disk_rate may be thousands of bytes or a fraction"),
        ("ram =", "ram must be a size"),
        ("ranks = 8", "ranks was given on line 4 too"),
        ("threads = 0", "threads must be"),
        ("compute_rate = 1G", "give step_time or compute_rate, not both"),
        ("disk_rate = 0", "disk_rate must be bytes a second"),
        ("network_rate = 100Gb/s", "network_rate must be bytes a second"),
        ("margin = 0.05", "margin must be a percentage"),
    ],
)
def test_a_bad_line_is_named(small, line, message):
    small.write_bytes(f"{SMALL}\n{line}\n".replace("\n", "\r\n").encode())
    assert f"{small}:10: {message}" in run_emlio("simulate", small, status=2).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "a scenario file is needed"),
        ("/dev/null", "samples is needed"),
        ("/dev/zero", "too long to be a scenario"),
        ("small.txt small.txt", "unexpected argument"),
        ("small.txt --plot small.txt", "must name an .svg file"),
        ("small.txt --set ranks", "--set: expected key = value"),
        ("small.txt --set size=0", "size must be"),
        ("small.txt --set storage_rate=2:1M,1:2M", "from 3 to"),
        ("small.txt --set storage_rate=1:1M,2M", "pairs of readers"),
        ("small.txt --set samples=99000000 --set simulated_samples=99000000", "lower simulated_"),
        ("small.txt --set samples=99000000000 --reads", "can be counted"),
    ],
)
def test_a_wrong_call_exits_with_2(small, words, message):
    result = run_emlio("simulate", *words.split(), status=2, cwd=small.parent)
    assert message in result.stderr and result.stdout == ""


def test_files_that_cannot_be_read_or_written_are_failures(small, tmp_path):
    assert "cannot read" in run_emlio("simulate", tmp_path, status=1).stderr
    result = run_emlio("simulate", small, "--plot", tmp_path / "nowhere/plot.svg", status=1)
    assert "cannot write" in result.stderr and "clairvoyant" in result.stdout
