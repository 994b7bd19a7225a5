"""Draws the results as SVG files."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from bench.benchmarks.evaluation import DISTANCES, EXPERIMENTS, STAGES
from bench.evaluation.loaders import LOADERS
from bench.evaluation.trial import Trial
from bench.evaluation.workloads import SIZES
from bench.results import Record

Results = Mapping[Trial, dict[str, Any]]
NAMES = {
    "emlio": "EMLIO",
    "emlio-push": "EMLIO push, into DALI",
    "dali-files": "DALI, files over sshfs",
    "dali-tfrecord": "DALI, TFRecords over sshfs",
    "pytorch": "PyTorch, files over sshfs",
    "webdataset": "WebDataset over HTTP",
}
COLOURS = dict(
    zip(LOADERS, ["#0072b2", "#56b4e9", "#d55e00", "#e69f00", "#cc79a7", "#009e73"], strict=True)
)
SECONDS = "seconds for 100,000 samples"


def draw(records: Sequence[Record], folder: Path) -> None:
    """Experiments that the records lack get no panel."""
    results = {}
    for record in records:
        for trial in EXPERIMENTS.get(record["case"].removeprefix("evaluation/"), ()):
            if trial.name in record["contenders"]:
                results[trial] = _points(record["contenders"][trial.name])
    folder.mkdir(parents=True, exist_ok=True)
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "emlio", "font.size": 9})

    def of(name: str, **facts: object) -> Results:
        chosen = (t for t in EXPERIMENTS[name] if all(getattr(t, k) == v for k, v in facts.items()))
        return {trial: results[trial] for trial in chosen if trial in results}

    def save(name: str, rows: int, columns: int, paint: Callable[..., None]) -> None:
        figure = Figure(figsize=(2.2 + 3.4 * columns, 0.4 + 2.8 * rows), layout="constrained")
        paint(*figure.subplots(rows, columns, squeeze=False).flat)
        for axes in figure.axes:
            axes.set_visible(axes.has_data())
        if any(axes.has_data() for axes in figure.axes):
            figure.savefig(folder / f"{name}.svg", metadata={"Date": None, "Creator": None})

    def central(*panels: Any) -> None:
        kinds = "/".join(sorted({result["energy"] for result in of("central").values()}))
        for axes, size in zip(panels[:3], SIZES, strict=True):
            _by_distance(
                axes, of("central", samples=size), f"{size} samples", legend=size == SIZES[0]
            )
        for axes, size in zip(panels[3:], SIZES, strict=True):
            _by_distance(
                axes, of("central", samples=size), "", "joules", f"CPU joules, {kinds}", False
            )

    def others(stages: Any, threads: Any, sharded: Any, vgg: Any, loss: Any, spare: Any) -> None:
        _stages(stages, of("stages"))
        _by_distance(
            threads,
            of("threads"),
            "Sending threads, 2 MB samples",
            label=lambda t: f"{t.threads} at once",
        )
        _by_distance(sharded, of("sharded"), "Half of the data is local")
        _by_distance(vgg, of("vgg"), "VGG-19's step time")
        _loss(loss, of("loss"))

    title = "ImageNet photographs, with a stand-in for ResNet-50's step"
    save("distance", 1, 1, lambda axes: _by_distance(axes, of("central", samples=SIZES[0]), title))
    save("central", 2, 3, central)
    save("others", 2, 3, others)


def _points(contender: dict[str, Any]) -> dict[str, Any]:
    medians = {name: spread["median"] for name, spread in contender["figures"].items()}
    kind = "measured" if "epoch J measured" in medians else "estimated"
    return {
        "seconds": medians["epoch s"],
        "joules": medians.get(f"epoch J {kind}"),
        "energy": kind,
        "curve": contender["runs"][0]["stats"].get("curve"),
    }


def _by_distance(
    axes: Any,
    results: Results,
    title: str,
    key: str = "seconds",
    unit: str = SECONDS,
    legend: bool = True,
    label: Callable[[Trial], str] | None = None,
) -> None:
    distances = [rtt for rtt in DISTANCES if any(trial.rtt_ms == rtt for trial in results)]
    lines: dict[str, list[Trial]] = {}
    for trial in results:
        lines.setdefault(label(trial) if label else NAMES[trial.loader], []).append(trial)
    for name, trials in lines.items():
        ours = trials[0].loader == "emlio"
        axes.plot(
            [distances.index(trial.rtt_ms) for trial in trials],
            [results[trial][key] for trial in trials],
            "o-",
            label=name,
            markersize=4,
            linewidth=2.5 if ours else 1.2,
            zorder=3 if ours else 2,
            color=None if label else COLOURS[trials[0].loader],
        )
    axes.set_xticks(range(len(distances)), [f"{rtt:g} ms" if rtt else "local" for rtt in distances])
    axes.set(title=title, ylabel=unit, xlabel="round trip to the data", yscale="log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set(major_formatter="{x:,.0f}", minor_formatter=NullFormatter())
    axes.grid(axis="y", alpha=0.3)
    if legend and lines:
        axes.legend(frameon=False, fontsize="small")


def _stages(axes: Any, results: Results) -> None:
    """Stages overlap, so each bar is the time of an epoch that stops after that stage."""
    for place, (name, (model, decode)) in enumerate(STAGES.items()):
        trials = [t for t in results if (t.model, t.decode) == (model, decode)]
        rows = [list(LOADERS).index(t.loader) + 0.27 * (place - 1) for t in trials]
        axes.barh(rows, [results[t]["seconds"] for t in trials], 0.27, label=f"up to {name}")
    axes.set_yticks(range(len(LOADERS)), list(LOADERS))
    axes.set(title="An epoch's stages at 10 ms", xlabel=SECONDS, xscale="log")
    axes.invert_yaxis()
    axes.legend(frameon=False, fontsize="small")


def _loss(axes: Any, results: Results) -> None:
    for trial, result in results.items():
        seconds, losses = np.array(result["curve"]).T
        means = [losses[max(0, i - 49) : i + 1].mean() for i in range(len(losses))]
        step = max(1, len(means) // 120)
        axes.plot(
            seconds[::step], means[::step], label=NAMES[trial.loader], color=COLOURS[trial.loader]
        )
    axes.set(title="Fashion-MNIST at 10 ms", xlabel="seconds", ylabel="loss, mean of 50 steps")
    if results:
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1)).set_in_layout(False)
