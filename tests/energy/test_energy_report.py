"""What a report counts: machines once, each interval in proportion, and nothing that is unknown."""

import math
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import emlio
from tests.support.energy_logs import (
    COMPONENTS,
    SECOND,
    Logger,
    at,
    job,
    joules,
    nodes_of,
    report_of,
    report_on,
    run_report,
    text_of,
)
from tests.support.processes import ROOT
from tests.support.writers import write_numbered

KINDS = ["unavailable", "estimated", "measured"]
ESTIMATING = ("estimated", "unavailable", "unavailable")
CELL = 0.125  # seconds; generated logs begin and end everything on a multiple
CELLS = 48
# The first two are containers on one machine.
MACHINES = {"alder": "one", "ash": "one", "birch": "two"}

spans = st.lists(st.integers(0, CELLS), min_size=2, max_size=2, unique=True).map(sorted)
monitors = st.fixed_dictionaries(
    {
        "node": st.sampled_from(sorted(MACHINES)),
        "kinds": st.tuples(st.sampled_from(KINDS[1:]), *[st.sampled_from(KINDS[::2])] * 2),
        "every": st.sampled_from([1, 2, 5, 16]),
        "life": spans,
        "window": spans,
    }
)


def make_log(plans, random):
    """Loggers, and for each cell of time and each component all that they claim about it."""
    loggers, claims = [], []
    for number, plan in enumerate(plans):
        node, kinds, every = plan["node"], plan["kinds"], plan["every"]
        logger = Logger(node, f"m{number}", kinds, every * CELL, boot=MACHINES[node])
        start, last = plan["life"]
        while start < last:
            end = min(start - start % every + every, last)
            known = [(c, k) for c, k in zip(COMPONENTS, kinds, strict=True) if k != "unavailable"]
            amounts = {f"{c}_j": random.uniform(1, 50) for c, _ in known}
            if random.random() > 0.1:
                logger.tick(start * CELL, end * CELL, **amounts)
                for component, kind in known:
                    worth = amounts[f"{component}_j"] / (end - start)
                    rank = (-KINDS.index(kind), every, node, number)
                    claims += [(node, c, component, rank, kind, worth) for c in range(start, end)]
            start = end
        loggers.append(logger.window("w", *(cell * CELL for cell in plan["window"])))
    return loggers, claims


def expect(priced, claims, cells, nodes):
    best = {}
    for node, cell, component, rank, kind, worth in claims:
        if node in nodes and cell in cells:
            key, claim = (MACHINES[node], cell, component), (rank, kind, worth)
            best[key] = min(best.get(key, claim), claim)
    for component in COMPONENTS:
        chosen = [claim for key, claim in best.items() if key[2] == component]
        kind = min((kind for _, kind, _ in chosen), key=KINDS.index, default="unavailable")
        assert priced[component]["kind"] == kind
        assert joules(priced, component) == (approx(sum(c[2] for c in chosen)) if chosen else None)
    assert joules(priced) == (approx(sum(c[2] for c in best.values())) if best else None)
    if "node" in priced:
        covered = {cell for _, cell, _ in best}
        assert priced["uncovered_seconds"] == approx(len(cells - covered) * CELL)


@settings(max_examples=80)
@given(st.lists(monitors, min_size=1, max_size=5), spans, st.randoms(use_true_random=True))
def test_any_monitors_in_any_order_add_up_as_counting_cell_by_cell_does(plans, span, random):
    loggers, claims = make_log(plans, random)
    lines = text_of(*loggers).splitlines(keepends=True)
    lines += random.sample(lines, len(lines) // 3)
    random.shuffle(lines)
    cells, limits = set(range(*span)), ("--start", at(span[0] * CELL), "--end", at(span[1] * CELL))
    nodes = sorted({claim[0] for claim in claims if claim[1] in cells})
    if not nodes:
        assert "no energy was logged" in run_report("".join(lines), *limits, status=1).stderr
        return
    report = report_of("".join(lines), *limits)
    in_window = cells & {cell for plan in plans for cell in range(*plan["window"])}
    assert len(report["windows"]) == bool(in_window)
    for priced, within in [(report, cells), *((w, in_window) for w in report["windows"])]:
        assert priced["seconds"] == approx(len(within) * CELL)
        assert list(nodes_of(priced)) == nodes
        expect(priced, claims, within, nodes)
        for name, node in nodes_of(priced).items():
            expect(node, claims, within, [name])
    assert report == report_of(text_of(*loggers), *limits)


def test_the_log_of_version_1_is_still_read():
    report = report_on(ROOT / "tests/fixtures/energy-v1.lp", "--intensity", 360)
    assert (report["start"], report["end"]) == ("2026-03-01T12:00:00Z", "2026-03-01T12:00:12Z")
    assert [joules(report, c) for c in COMPONENTS] == [1200 + 240, 120, 2400]
    assert [report[c]["kind"] for c in COMPONENTS] == ["estimated", "measured", "measured"]
    assert report["gpu"]["reason"].startswith("only on 1 of 2 nodes")
    assert (joules(report), joules(report, "above_idle")) == (3960, 3960 - 12 * (15 + 8))
    assert (report["cpu_seconds"], report["kwh"], report["co2e_grams"]) == (48, 0.0011, 0.396)
    assert [(n["node"], n["watts"]) for n in report["nodes"]] == [("alder", 310), ("birch", 20)]
    shares = ("process", "loader", "training", "process_gpu")
    assert [joules(report["processes"][0], share) for share in shares] == [450, 150, 300, 1080]
    assert len(report["processes"]) == 3
    for number, epoch in enumerate(report["epochs"]):
        assert (epoch["epoch"], epoch["ranks"], epoch["samples"]) == (number, 2, 200)
        assert (epoch["seconds"], joules(epoch), epoch["joules_per_sample"]) == (3, 990, 4.95)
        assert nodes_of(epoch)["birch"]["joules_per_sample"] == 0.3
    assert len(report["epochs"]) == 3
    assert [(w["name"], w["count"], joules(w)) for w in report["windows"]] == [("warm-up", 2, 330)]
    assert [tuple(row.values()) for row in report["batches"]] == [
        ("alder", "loader", "batch_received", 60, 600, None),
        ("birch", "daemon", "batch_sent", 6, 600, 6 * 4096),
    ]
    assert [(o["count"], o["offset_seconds"]) for o in report["clock_offsets"]] == [(6, -0.002)]
    assert report["warnings"] == []


@pytest.mark.parametrize("step", [-3600, -4, 4, 3600])
def test_a_step_of_the_clock_changes_no_joules(step):
    early, late, storage = Logger(), Logger(id="m2", interval=2), Logger("birch")
    early.run(0, 5).event(2, "loader", "epoch_start", "s", rank=0, epoch=0).step(step).run(5, 10)
    early.event(8, "loader", "epoch_end", "s", rank=0, epoch=0, samples=6, seconds=6)
    late.run(0, 6).step(step).run(6, 12)
    report = report_of([early, late, storage.run(0, 12)])
    assert joules(nodes_of(report)["alder"]) == 12 * 110
    assert [(joules(nodes_of(e)["alder"]), e["whole"]) for e in report["epochs"]] == [(660, True)]
    assert [w for w in report["warnings"] if f"alder: its clock stepped by {abs(step)} s" in w]


def test_a_step_on_the_storage_node_does_not_price_an_epoch_twice():
    storage = Logger("birch").run(0, 7).step(-4).run(7, 20)
    (epoch,) = report_of([Logger().run(0, 20).epoch(0, 2, 8), storage])["epochs"]
    assert joules(nodes_of(epoch)["birch"]) == 660


@pytest.mark.parametrize(
    "other",
    [
        {"boot": "the next boot"},
        {"node": "a copy of the virtual machine", "boot": "boot of alder"},
    ],
)
def test_the_same_uptime_on_another_kernel_is_counted_too(other):
    second = Logger(id="m2", booted=-900, **other).run(100, 110)
    report = report_of([Logger().run(0, 10), second])
    assert (joules(report), report["warnings"]) == (2200, [])


def test_containers_are_listed_apart_and_counted_once():
    report = report_of([Logger(name, boot="shared").run(0, 10) for name in ("pod-a", "pod-b")])
    assert [joules(p) for p in (report, *report["nodes"])] == [1100] * 3
    assert "pod-a and pod-b are one machine" in report["warnings"][0]


def test_a_monitor_whose_first_line_was_rotated_away_still_counts_once():
    headless = Logger(id="m2").run(5, 15)
    del headless.lines[0]
    report = report_of([Logger().run(0, 10), headless])
    assert joules(report) == 15 * 110
    assert "first line of monitor m2 is missing" in report["warnings"][0]


def test_a_process_without_counters_gets_its_share_of_a_recorders_measurement():
    trainer = Logger(id="t", kinds=ESTIMATING, idle=1).run(2, 6, cpu_j=7, process_cpu_s=1)
    (process,) = report_of([trainer, Logger(idle=5).run(0, 10)])["processes"]
    assert (joules(process, "process"), process["process"]["kind"]) == (200, "measured")


def test_a_figure_says_how_much_of_it_is_estimated():
    report = report_of([Logger(id="t", kinds=ESTIMATING).run(0, 8), Logger().run(2, 8)])
    assert report["cpu"]["kind"] == "estimated"
    assert report["cpu"]["reason"].startswith("partly measured, but for 25% of the time")
    assert report["dram"]["reason"].startswith("only for 6 of 8 s")
    assert report["cpu"]["remedy"] == "mend cpu"


@pytest.mark.parametrize("reading", [None, 0])
def test_a_counter_that_never_moved_is_not_zero_joules(reading):
    report = report_of([Logger().run(0, 4, dram_j=reading)])
    assert (joules(report, "dram"), report["dram"]["kind"]) == (None, "unavailable")
    assert (joules(report), report["total"]["reason"]) == (400, "cpu")


def test_a_node_that_logged_nothing_in_an_epoch_is_uncovered():
    (epoch,) = report_of([Logger().run(0, 9).epoch(0, 5, 9), Logger("birch").run(0, 3)])["epochs"]
    storage = nodes_of(epoch)["birch"]
    assert (joules(storage), storage["joules_per_sample"]) == (None, None)
    assert storage["total"]["reason"] == "no tick covers this time"
    assert storage["uncovered_seconds"] == epoch["uncovered_seconds"] == 4


def test_interpolated_time_is_told():
    logger = Logger().run(0, 2).tick(2, 3, interpolated=True, cpu_j=1, dram_j=1)
    assert report_of([logger], "--end", at(2.5))["nodes"][0]["interpolated_seconds"] == 0.5


def epochs_of(loggers, *args):
    keys = ("label", "epoch", "ranks", "samples", "seconds", "whole")
    epochs = report_of(loggers, *args)["epochs"]
    return [tuple(round(e[k], 3) if k == "seconds" else e[k] for k in keys) for e in epochs]


def test_ranks_are_united_but_repeats_and_other_sources_are_not():
    first, second = Logger().run(0, 30), Logger("birch").run(0, 30)
    first.epoch(0, 0, 10, 0, "t").epoch(0, 10, 20, 0, "t").epoch(0, 20, 22, 0, "v")
    second.epoch(0, 9, 12, 1, "t").epoch(0, 12, 21, 1, "t").epoch(0, 23, 24, 1, "v")
    assert epochs_of([first, second]) == [
        ("t", 0, 2, 200, 12, True),
        ("t", 0, 2, 200, 11, True),
        ("v", 0, 2, 200, 3, True),
    ]


def test_two_jobs_on_one_source_are_kept_apart():
    jobs = [Logger(id=name).run(0, 9).epoch(0, 1, 5, label="t") for name in "ab"]
    assert epochs_of(jobs) == [("t", 0, 1, 100, 4, True)] * 2


def test_push_mode_unites_endpoints_and_senders_and_counts_samples_once_for_each_end():
    loggers = []
    for i in range(2):
        loggers.append(Logger(f"gpu{i}").run(0, 9).epoch(0, 2, 6, i, f"tcp://{i}", "receiver"))
        loggers.append(Logger(f"store{i}").run(0, 9).epoch(0, 1, 5, 0, "tcp://0", "push"))
    assert epochs_of(loggers) == [("tcp://0", 0, 2, 200, 4, True)] * 2


def test_an_epoch_that_is_cut_or_never_ended_has_the_samples_of_its_batches():
    logger = Logger().run(0, 20).epoch(0, 0, 10, label="t").epoch(1, 10, 18, label="t", ended=False)
    assert epochs_of([logger]) == [("t", 0, 1, 100, 10, True), ("t", 1, 1, 100, 10, False)]
    assert epochs_of([logger], "--start", at(3), "--end", at(7)) == [("t", 0, 1, 40, 4, False)]
    assert epochs_of([logger], "--start", at(14)) == [("t", 1, 1, 50, 6, False)]


def test_a_pass_within_another_of_the_same_source_ends_neither_early():
    logger = Logger().run(0, 9).event(1, "loader", "epoch_start", "t", rank=0, epoch=0)
    logger.epoch(0, 3, 4, label="t")
    logger.event(8, "loader", "epoch_end", "t", rank=0, epoch=0, samples=7, seconds=7)
    assert epochs_of([logger]) == [("t", 0, 1, 7, 7, True), ("t", 0, 1, 100, 1, True)]


@pytest.mark.parametrize(("offset", "words"), [(0.09, None), (2.5, "ahead of"), (-0.2, "behind")])
def test_a_clock_offset_that_matters_is_warned_of(offset, words):
    logger = Logger().run(0, 9)
    for when, seconds in enumerate([0.001, offset, 0.002]):
        logger.event(when, "loader", "clock_offset", "emlio://birch", seconds=seconds)
    report = report_of([logger])
    assert [o["offset_seconds"] for o in report["clock_offsets"]] == [offset]
    assert [words in warning for warning in report["warnings"]] == [True] * bool(words)


@pytest.mark.parametrize(
    "start",
    [
        "2026-03-01T12:00:02.5Z",
        "2026-03-01t12:00:02.500000000123z",
        "2026-03-01 13:30:02.5+01:30",
        "2026-02-28T23:00:02.5-1300",
        "2026-03-01T21:00:02.5",
        "1772366402.5",
    ],
)
def test_times_are_read_in_each_usual_form(start, monkeypatch):
    monkeypatch.setenv("TZ", "JST-9")
    report = report_of(job(), "--start", start, "--end", "2026-03-02")
    assert (report["start"], report["end"]) == ("2026-03-01T12:00:02.5Z", "2026-03-01T15:00:00Z")
    assert joules(report) == 9.5 * 330


def test_times_may_be_counted_back_from_now():
    now = math.floor(time.time() - float(at(0)))
    logger = Logger(interval=60, booted=now - 10**6).run(now - 2 * 86400, now)
    for start, end, seconds in [("-1d", "-12h", 43200), ("-90m", "-1.5h", 0), ("-9m", "-60s", 480)]:
        if seconds:
            report = report_of([logger], "--start", start, "--end", end)
            assert joules(report) == approx(110 * seconds)
        else:
            result = run_report("", "--start", start, "--end", end, status=2)
            assert "is not before the end" in result.stderr


@pytest.mark.parametrize(
    "args",
    [
        *(
            ("--start", text)
            for text in ("", "12h", "-12", "noon", "2026-02-30", "2026-03-01T25:00Z", "1e9")
        ),
        ("--end", str(1772366400 * SECOND)),
        ("--end", "01/02/2026"),
        *(("--intensity", text) for text in ("-1", "lots", "0,4", "nan")),
    ],
)
def test_a_wrong_argument_is_named(args):
    message = run_report(text_of(*job()), *args, status=2).stderr
    assert f"{args[0][2:]} must be" in message and f"'{args[1]}'" in message


def test_a_range_without_data_says_where_the_data_is():
    result = run_report(text_of(*job()), "--json", "--start", at(12), status=1)
    assert result.stdout == ""
    assert "no energy was logged from 2026-03-01T12:00:12Z" in result.stderr
    assert "ticks from 2026-03-01T12:00:00Z to 2026-03-01T12:00:12Z" in result.stderr


def test_real_monitors_and_loaders_report_what_they_themselves_saw(tmp_path, serve, monkeypatch):
    write_numbered(tmp_path / "data", 40, 24)
    logs = [tmp_path / name for name in ("trainer.lp", "storage.lp")]
    monkeypatch.setenv("EMLIO_NODE", "birch")
    daemon = serve(tmp_path / "data", "--energy", logs[1])
    fields = (emlio.Bytes(),)
    with emlio.energy.Monitor(logs[0], 0.01, node="alder") as monitor:
        ranks = [
            emlio.Loader(daemon.url, 8, fields, rank=rank, world_size=2, energy=monitor)
            for rank in range(2)
        ]
        for _ in range(2):
            with monitor.window("pass"):
                for loader in ranks:
                    for _ in loader:
                        time.sleep(0.005)
        for loader in ranks:
            loader.close()
    daemon.stop()

    summary, report = monitor.summary(), report_on(*logs)
    alder = nodes_of(report)["alder"]
    assert joules(alder) == approx(joules(summary), rel=1e-3)
    assert alder["cpu"]["reason"] == summary["cpu"]["reason"]
    for share in ("process", "loader"):
        seconds = report["processes"][0][share]["cpu_seconds"]
        assert seconds == approx(summary[share]["cpu_seconds"], rel=1e-3)
    assert [(e["epoch"], e["ranks"], e["samples"]) for e in report["epochs"]] == [
        (0, 2, 64),
        (1, 2, 64),
    ]
    assert all(joules(node) > 0 for epoch in report["epochs"] for node in epoch["nodes"])
    assert [(w["name"], w["count"]) for w in report["windows"]] == [("pass", 2)]
    counts = {row["role"]: row["samples"] for row in report["batches"]}
    assert counts["loader"] == 128 <= counts["daemon"]
    assert [offset["count"] for offset in report["clock_offsets"]] == [4]
    assert "alder and birch are one machine" in report["warnings"][0]


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.sampled_from(["a", "b", "c", "bc", "abc"]), spans), min_size=1, max_size=5
    )
)
def test_each_gpu_counts_once_whichever_monitors_see_it(plans):
    watts, loggers, seen = {"a": 1, "b": 20, "c": 400}, [], set()
    for number, (gpus, (start, end)) in enumerate(plans):
        logger = Logger(
            id=f"m{number}", kinds=("measured",) * 3, gpus="".join(f"{8 * gpu} " for gpu in gpus)
        )
        for second in range(start, end):
            logger.tick(second, second + 1, cpu_j=1, dram_j=1, gpu_j=sum(map(watts.get, gpus)))
            seen |= {(second, gpu) for gpu in gpus}
        loggers.append(logger)
    report = report_of(loggers)
    assert report["gpu"]["joules"] == approx(sum(watts[gpu] for _, gpu in seen))
    assert report["cpu"]["joules"] == approx(len({second for second, _ in seen}))


@pytest.mark.sanitized
def test_a_daemon_that_logged_only_some_threads_as_emlios_trains_nothing():
    daemon = Logger(program="emlio").run(0, 4, process_cpu_s=0.9, loader_cpu_s=0.2)
    [process] = report_of([daemon])["processes"]
    assert joules(process, "loader") == joules(process, "process") > 0
    assert joules(process, "training") == 0
