"""Writes energy logs as docs/reference/energy-logs.md defines them, and runs reports on them."""

import dataclasses
import json

from tests.support.processes import run_emlio

SECOND = 10**9
NOON = 1772366400 * SECOND  # 2026-03-01T12:00:00Z
COMPONENTS = ("cpu", "dram", "gpu")


def at(seconds):
    """A time after NOON, as --start and --end take it."""
    whole, nanoseconds = divmod(NOON + round(seconds * SECOND), SECOND)
    return f"{whole}.{nanoseconds:09}"


def _field(value):
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return f"{value}i" if isinstance(value, int) else repr(value)


def _tag(value):
    return str(value).replace(",", r"\,").replace(" ", r"\ ").replace("=", r"\=")


@dataclasses.dataclass
class Logger:
    """One monitor's lines. Its times are seconds after NOON, by a clock that never steps."""

    node: str = "alder"
    id: str = "m1"
    kinds: tuple = ("measured", "measured", "unavailable")
    interval: float = 1.0
    idle: float | None = None
    boot: str | None = None
    booted: float = -1000
    program: str = "python"
    gpus: str | None = None

    def __post_init__(self):
        self.boot = self.boot or f"boot of {self.node}"
        self.lines, self.steps, self.skew, self._latest = [], 0, 0, 0
        fields = {"version": 1, "boot": self.boot, "program": self.program, "pid": 42}
        fields |= {"interval": float(self.interval), "gpus": self.gpus}
        for name, kind in zip(COMPONENTS, self.kinds, strict=True):
            fields[f"{name}_reason"] = f"why {name} is {kind}"
            fields[f"{name}_remedy"] = "" if kind == "measured" else f"mend {name}"
            fields[f"{name}_idle_w"] = None if self.idle is None else float(self.idle)
        self._add("emlio_monitor", {}, fields, NOON)

    def _add(self, measurement, tags, fields, time):
        tags = {"node": self.node, "monitor": self.id, "steps": self.steps or None} | tags
        head = "".join(f",{k}={_tag(v)}" for k, v in tags.items() if v is not None)
        body = ",".join(f"{k}={_field(v)}" for k, v in fields.items() if v is not None)
        self.lines.append(f"{measurement}{head} {body} {time}")

    def _wall(self, time):
        return NOON + round(time * SECOND) + round(self.skew * SECOND)

    def step(self, seconds):
        """Sets the wall clock forward or back."""
        self.steps, self.skew, self._latest = self.steps + 1, self.skew + seconds, 0
        return self

    def tick(self, start, end, interpolated=False, **amounts):
        uptime = round(end * SECOND) - round(self.booted * SECOND)
        fields = {"seconds": round(float(end - start), 9), "uptime": uptime}
        fields |= {key: float(value) for key, value in amounts.items()}
        tags = dict(zip(COMPONENTS, self.kinds, strict=True))
        self._add("emlio_energy", tags, fields | {"interpolated": interpolated}, self._wall(end))
        return self

    def run(self, start, end, **rates):
        """Ticks at steady rates for each second: 100, 10 and 200 W, unless they are given."""
        usual = zip(COMPONENTS, self.kinds, (100, 10, 200), strict=True)
        rates = {f"{c}_j": watts for c, kind, watts in usual if kind != "unavailable"} | rates
        rates.setdefault("node_cpu_s", 2)
        for i in range(round((end - start) / self.interval)):
            amounts = {k: v * self.interval for k, v in rates.items() if v is not None}
            self.tick(start + i * self.interval, start + (i + 1) * self.interval, **amounts)
        return self

    def event(self, time, role, kind, label, **fields):
        self._latest = max(self._wall(time), self._latest + 1)
        if "seconds" in fields:
            fields["seconds"] = round(float(fields["seconds"]), 9)
        fields = {"label": label} | fields
        self._add("emlio_event", {"role": role, "kind": kind}, fields, self._latest)
        return self

    def epoch(self, number, start, end, rank=0, label="/data/train", role="loader", ended=True):
        """Ten batches of ten samples, evenly spread."""
        of = {"rank": rank, "epoch": number}
        kind = "batch_sent" if role == "push" else "batch_received"
        self.event(start, role, "epoch_start", label, **of)
        for step in range(10):
            time = start + (end - start) * (step + 0.5) / 10
            self.event(time, role, kind, label, **of, step=step, samples=10)
        if ended:
            self.event(end, role, "epoch_end", label, **of, samples=100, seconds=end - start)
        return self

    def window(self, name, start, end):
        return self.event(end, "monitor", "window", name, seconds=end - start)


def text_of(*loggers):
    return "".join(f"{line}\n" for logger in loggers for line in logger.lines)


def run_report(text, *args, **options):
    return run_emlio("energy", "report", "-", *args, input=text, **options)


def report_of(log, *args):
    """The JSON report on text, or on a list of loggers."""
    text = log if isinstance(log, str) else text_of(*log)
    return json.loads(run_report(text, "--json", *args).stdout)


def report_on(*args, **options):
    return json.loads(run_emlio("energy", "report", "--json", *args, **options).stdout)


def joules(priced, figure="total"):
    return priced[figure]["joules"]


def nodes_of(priced):
    return {node["node"]: node for node in priced["nodes"]}


def job(trainer="alder", source="emlio://birch:7420/train", window="warm-up", program="python"):
    """Two ranks with a GPU and a storage node without counters, over three epochs."""
    kinds = ("measured",) * 3
    ranks = [Logger(trainer, f"r{i}", kinds, idle=5, program=program) for i in range(2)]
    storage = Logger("birch", "d", ("estimated", "unavailable", "unavailable"), 2, idle=8)
    storage.run(0, 12, cpu_j=20, process_cpu_s=0.25)
    for rank, logger in enumerate(ranks):
        logger.run(0, 12, process_cpu_s=0.75, loader_cpu_s=0.25, process_gpu_j=90)
        logger.window(window, 0, 1)
        for number in range(3):
            start = 1.5 + 3.5 * number
            logger.event(start - 0.25, "loader", "clock_offset", source, seconds=-0.002)
            logger.epoch(number, start, start + 3, rank, source)
            storage.event(
                start + rank, "daemon", "batch_sent", f"p:{rank}", samples=100, bytes=4096
            )
    return [*ranks, storage]
