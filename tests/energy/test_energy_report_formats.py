"""The table, CSV and page say what the JSON does, and names stay text in all of them."""

import csv
import html.parser
import io
import re

import pytest
from pytest import approx

from tests.support.energy_logs import (
    COMPONENTS,
    Logger,
    job,
    joules,
    report_of,
    run_report,
    text_of,
)
from tests.support.processes import ROOT, run, run_emlio, run_python

LOG = text_of(*job())
NAMES = [
    '<script>alert("x")</script>',
    "</title></svg>\"' onload='x",
    "&amp; é 日本",
    "=1+2",
    " +A1",
    "-A1",
    "@SUM(A1)",
    'a,"b";c',
    "%s%n",
    "long" * 200,
]


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements, self.texts, self._open = [], [], []
        self.feed(text)
        assert not self._open

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self._open += [tag] * (tag != "meta")

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        self.texts.append(data)

    def find(self, tag, name):
        return [a for t, a in self.elements if t == tag and name in a.get("class", "").split()]


def page_of(text, *args):
    return Page(run_report(text, "--html", "-", *args).stdout)


def rows_of(text):
    return list(csv.DictReader(io.StringIO(run_report(text, "--csv").stdout), strict=True))


def test_the_table_labels_estimates_and_gives_no_zero_for_what_is_missing():
    lines = [
        " ".join(line.split()) for line in run_report(LOG, "--intensity", 360).stdout.split("\n")
    ]
    for expected in [
        "Total 3.96 kJ estimated: cpu, dram and gpu",
        "Electricity 0.00110 kWh estimated",
        "CO2e 396 mg at 360 g/kWh",
        "Remedy mend cpu",
        "alder 1.20 kJ 120 J 2.40 kJ 3.72 kJ 3.54 kJ 310 W 24.0 s 0 s",
        "birch ~240 J - - ~240 J ~144 J ~20.0 W 24.0 s 0 s",
        "2 emlio://birch:7420/train loader all 3.00 s 200 ~360 J 30.0 J 600 J ~990 J ~4.95 J 0 s",
    ]:
        assert lines.count(expected) == 1


def test_csv_has_every_figure_of_the_json():
    report, rows = report_of(LOG), rows_of(LOG)
    for scope, objects in {
        "total": [report],
        "node": report["nodes"],
        "process": report["processes"],
        "epoch": report["epochs"],
        "epoch_node": [node for epoch in report["epochs"] for node in epoch["nodes"]],
        "window": report["windows"],
        "window_node": report["windows"][0]["nodes"],
        "batches": report["batches"],
        "clock_offset": report["clock_offsets"],
    }.items():
        for row, priced in zip([r for r in rows if r["scope"] == scope], objects, strict=True):
            for key, value in priced.items():
                if isinstance(value, dict):
                    assert row[f"{key}_kind"] == value["kind"]
                    key, value = f"{key}_joules", value["joules"]
                if key in row and not isinstance(value, str | bool):
                    assert (float(row[key]) if row[key] else None) == value
    assert [(r["epoch"], r["node"]) for r in rows if r["scope"] == "epoch_node"][-1] == (
        "2",
        "birch",
    )


@pytest.mark.parametrize("name", NAMES, ids=lambda name: name[:12])
def test_names_stay_text(name):
    text = text_of(*job(name, name, name, name))
    report = report_of(text)
    assert name == report["epochs"][0]["label"] == report["windows"][0]["name"]
    assert name in run_report(text).stdout

    defused = "'" + name if name.lstrip()[0] in "=+-@" else name
    cells = {cell for row in rows_of(text) for cell in (row["name"], row["node"])}
    assert cells == {defused, "", "birch", "python", "batch_sent", "batch_received"}

    page = page_of(text)
    assert name in page.texts
    shapes = [{(t, *sorted(a)) for t, a in p.elements} for p in (page, page_of(LOG))]
    assert shapes[0] == shapes[1]


@pytest.mark.parametrize("args", [(), ("--json",), ("--csv",), ("--html", "-")])
def test_names_cannot_steer_a_terminal(args):
    name = "a\x1b[2J\x07\x9b\udcff"
    loggers = job(name, name, name, name)
    del loggers[0].lines[0]
    result = run_report(text_of(*loggers), *args)
    assert "x1b[2J" in result.stdout and "x1b[2J" in result.stderr
    assert (result.stdout + result.stderr).replace("\n", "").isprintable()


def test_the_page_needs_nothing_else(tmp_path):
    result = run_report(LOG, "--html", tmp_path / "page.html", "--json", "--intensity", 360)
    assert result.stdout.startswith("{")
    text = (tmp_path / "page.html").read_text()
    page = Page(text)
    assert not {"script", "link", "img", "iframe", "a", "use"} & {tag for tag, _ in page.elements}
    assert not [key for _, a in page.elements for key in a if re.match("on|src|href", key)]
    assert not re.search(r"url\((?!#)|@import|\bnan\b|\binf\b", text)
    assert {"3.96 kJ", "0.00110 kWh", "396 mg", "estimated"} <= set(page.texts)


def test_bars_are_as_tall_as_their_joules():
    logger = Logger(kinds=("estimated", "measured", "measured")).run(0, 9)
    for number, (start, end) in enumerate([(0, 1), (1, 4), (4, 9)]):
        logger.epoch(number, start, end)
    page, epochs = page_of(text_of(logger)), report_of([logger])["epochs"]
    bars = {c: [bar for bar in page.find("rect", c) if "y" in bar] for c in COMPONENTS}
    pixels = float(bars["gpu"][2]["height"]) / joules(epochs[2], "gpu")
    for i, epoch in enumerate(epochs):
        stack = [bars[c][i] for c in COMPONENTS]
        heights = [float(bar["height"]) for bar in stack]
        assert heights == approx([joules(epoch, c) * pixels for c in COMPONENTS], abs=0.11)
        assert float(stack[2]["y"]) + sum(heights[1:]) == approx(float(stack[0]["y"]), abs=0.21)
        assert ["estimated" in bar["class"] for bar in stack] == [True, False, False]
    assert len(page.find("circle", "dot")) == len(page.find("rect", "epoch")) == 3


def test_a_gap_is_drawn_as_one_and_a_long_log_makes_no_larger_page():
    def chart(interval):
        loggers = [Logger(id=f"m{t}", interval=interval).run(t, t + 25) for t in (0, 75)]
        return run_report(text_of(*loggers), "--html", "-").stdout

    page = Page(chart(1))
    (gap,) = page.find("rect", "gap")
    before, after = (re.findall(r"H(\d+)", p["d"]) for p in page.find("path", "cpu"))
    assert max(map(int, before)) == int(gap["x"])
    assert min(map(int, after)) == int(gap["x"]) + int(gap["width"])
    assert len(chart(0.01)) < 1.1 * len(chart(1))


def test_the_page_never_replaces_a_log(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(LOG)
    result = run_emlio("energy", "report", "--html", tmp_path / "a", tmp_path / "b", status=2)
    assert "which is an energy log" in result.stderr and (tmp_path / "a").read_text() == LOG
    for _ in range(2):
        run_report(LOG, "--html", tmp_path / "page")


def test_wrong_outputs_are_refused(tmp_path):
    assert "only one of" in run_report(LOG, "--json", "--csv", status=2).stderr
    for path in (tmp_path / "absent/page.html", "/dev/full"):
        assert f"cannot write {path}" in run_report(LOG, "--html", path, status=1).stderr


def test_the_c_call_gives_the_same_text_whatever_the_locale(tmp_path):
    run("localedef", "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "comma")
    code = """
        import ctypes, locale, sys

        locale.setlocale(locale.LC_ALL, "comma")
        library, text = ctypes.CDLL(sys.argv[1]), ctypes.c_char_p()
        words = ctypes.c_char_p * 3
        for name in (b"table", b"json", b"csv", b"html"):
            sinks, options = words(sys.argv[2].encode()), words(b"format=" + name, b"intensity=0.5")
            assert library.emlio_energy_report(sinks, options, None, ctypes.byref(text), None) == 0
            sys.stdout.buffer.write(text.value)
            library.emlio_free(text)
        assert locale.str(0.5) == "0,5"
    """
    (tmp_path / "log").write_text(LOG)
    library = ROOT / "build/release/libemlio.so"
    result = run_python(code, library, tmp_path / "log", env={"LOCPATH": str(tmp_path)})
    formats = [(), ("--json",), ("--csv",), ("--html", "-")]
    assert result.stdout == "".join(run_report(LOG, "--intensity", 0.5, *f).stdout for f in formats)


def test_a_bar_that_lacks_some_of_its_time_is_marked():
    def marks(storage):
        trainer = Logger().run(0, 9).epoch(0, 0, 4).epoch(1, 4, 9)
        return len(page_of(text_of(trainer, Logger("birch").run(0, storage))).find("path", "short"))

    assert marks(6) - marks(9) == 2  # one for all nodes, and one for birch
