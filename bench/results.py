"""The measurements that the documentation quotes: a JSON file in results/ for each benchmark.

A file is a list of records, the newest first. A record is what `report.case_json` gives, with the
machine and the date. Whatever was not written down when it was measured is absent or null.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.report import number

FOLDER = Path(__file__).with_name("results")

Record = dict[str, Any]


def save(record: Record, folder: Path = FOLDER) -> None:
    """Stores a record, in place of those from the same machine that add nothing to it."""
    for contender in record["contenders"].values():
        for run in contender["runs"]:
            del run["stats"]  # bulky, and no figure of the documentation comes from it
    path = folder / f"{record['case'].partition('/')[0]}.json"
    older = json.loads(path.read_text()) if path.exists() else []
    kept = [
        old
        for old in older
        if (old["case"], old["machine"]["cpu"]) != (record["case"], record["machine"]["cpu"])
        or not _contenders(old) <= _contenders(record)
    ]
    path.write_text(as_json([record, *kept]))


def as_json(records: list[Record]) -> str:
    """With a line for each figure, run and check, so that a change can be read."""

    def layout(value: Any, indent: str) -> str:
        line, inner = json.dumps(value), indent + " "
        if len(indent + line) <= 100 or not isinstance(value, dict | list):
            return line
        if isinstance(value, list):
            return "[\n" + ",\n".join(inner + layout(v, inner) for v in value) + f"\n{indent}]"
        if value.keys() & {"median", "seconds"}:
            return line
        members = (f"{inner}{json.dumps(k)}: {layout(v, inner)}" for k, v in value.items())
        return "{\n" + ",\n".join(members) + f"\n{indent}}}"

    return layout(records, "") + "\n"


def _contenders(record: Record) -> set[str]:
    checked = {check[side] for check in record["checks"] for side in ("contender", "baseline")}
    return (checked | set(record["contenders"])) - {None}


@dataclass(frozen=True)
class Value:
    """A figure or a check of one record.

    In an f-string it is its median, to three digits unless a format is given. A format that ends
    in `~` adds the lowest and the highest, where they are known. A missed target is in bold.
    """

    record: Record
    entry: dict[str, Any]

    @property
    def median(self) -> float:
        return self.entry["median"]

    @property
    def count(self) -> str:
        return str(self.entry.get("count") or "")

    @property
    def cpu(self) -> str:
        return self.record["machine"]["cpu"]

    @property
    def missed(self) -> bool:
        return self.entry.get("met") is False

    def beside(self, contender: str, figure: str) -> "Value | None":
        """A figure of the same measurement."""
        entry = self.record["contenders"].get(contender, {}).get("figures", {}).get(figure)
        return entry and Value(self.record, entry)

    def target(self, spec: str = ",.10g", unit: str = "") -> str:
        limits = self.entry["target"]
        least, most = (
            None if limits[end] is None else format(limits[end], spec) for end in ("least", "most")
        )
        if least and most:
            return self.verdict(f"{least} to {most}{unit}")
        if most:
            return self.verdict(f"At most {most}{unit}")
        return self.verdict(f"{least}{unit}") if least else ""

    def verdict(self, target: str) -> str:
        return f"**{target}, missed**" if self.missed else target

    def __format__(self, spec: str) -> str:
        def show(key: str) -> str:
            digits = spec.removesuffix("~")
            return format(self.entry[key], digits) if digits else number(self.entry[key])

        text = f"**{show('median')}**" if self.missed else show("median")
        if spec.endswith("~") and self.entry.get("low") is not None and self.count != "1":
            text += f" ({show('low').removesuffix('%')}\N{EN DASH}{show('high').removesuffix('%')})"
        return text


class Results:
    """Finds the newest stored value of a figure or a check."""

    def __init__(self, folder: Path = FOLDER) -> None:
        files = sorted(folder.glob("*.json"))
        self.records: list[Record] = [r for path in files for r in json.loads(path.read_text())]

    def of(self, case: str) -> list[Record]:
        return [record for record in self.records if record["case"] == case]

    def figure(self, case: str, contender: str, figure: str) -> Value:
        for record in self.of(case):
            if value := Value(record, {}).beside(contender, figure):
                return value
        raise LookupError(f"no stored result of {case} has {figure} for {contender}")

    def checks(
        self, case: str, figure: str, contender: str, baseline: str | None = None
    ) -> Iterator[Value]:
        """The newest from each machine."""
        seen = set()
        for record in self.of(case):
            for entry in record["checks"]:
                value, key = Value(record, entry), (figure, contender, baseline)
                if (entry["figure"], entry["contender"], entry["baseline"]) != key:
                    continue
                if value.cpu not in seen:
                    seen.add(value.cpu)
                    yield value

    def check(self, case: str, figure: str, contender: str, baseline: str | None = None) -> Value:
        for value in self.checks(case, figure, contender, baseline):
            return value
        raise LookupError(f"no stored result of {case} checks {figure} for {contender}")

    def extremes(self, case: str, figure: str) -> tuple[float, float]:
        """The lowest and the highest median of a figure that is checked for several contenders.

        A check with no contender stands for them all, where only that range was written down.
        """
        for record in self.of(case):
            medians = [
                entry[key]
                for entry in record["checks"]
                if entry["figure"] == figure
                for key in (("median",) if entry["contender"] else ("low", "high"))
            ]
            if medians:
                return min(medians), max(medians)
        raise LookupError(f"no stored result of {case} checks {figure}")
