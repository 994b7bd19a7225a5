"""Writes the documentation's tables of measurements from the stored results.

A page asks for one with the lines `<!-- table: NAME -->` and `<!-- end table -->`. Each function
here yields the rows of one table, its heading first.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.baselines.churn import COMPARED
from bench.benchmarks import evaluation as paper
from bench.benchmarks.caches import MOVED_PERCENT
from bench.benchmarks.recipes import WEIGHED
from bench.benchmarks.training import SEEDS
from bench.evaluation.trial import Trial
from bench.results import Results, Value
from bench.training.accuracy import AUGMENTING, SHUFFLING, Loaders
from tests.support.children import ROOT

Rows = Iterator[Sequence[str]]

MARKED = re.compile(r"^<!-- table: (\S+) -->\n(.*?)^<!-- end table -->$", re.M | re.S)
IMAGES, BYTES, CPU = "images/s", "MB/s", "CPU ms/image"
PEERS = {"pytorch": "PyTorch's DataLoader", "dali": "DALI", "timm": "timm's loader"}


@dataclass(frozen=True)
class Ratio:
    """A row that shows a check. In `ours` and `theirs`, `{}` is that side's own figure."""

    case: str
    figure: str
    contender: str
    baseline: str | None
    ours: str
    theirs: str
    shown: str | None = None  # the figure for `{}`, if it is not the one that is checked
    digits: str = ".2f"

    def cells(self, value: Value) -> list[str]:
        def side(text: str, contender: str | None) -> str:
            figure = value.beside(contender or self.contender, self.shown or self.figure)
            # Where the figure was not written down, its clause is left out.
            return text.format(figure) if figure else re.sub(r"(, |^)[^,]*\{.*", "", text)

        return [
            side(self.ours, self.contender),
            side(self.theirs, self.baseline),
            f"{value:{self.digits}~}",
            value.count,
            value.target(".3g"),
        ]


def _ratios(results: Results, ratios: Iterable[Ratio]) -> Rows:
    """A row for each machine that has run a check. A cell like the one above it stays empty."""
    yield "Case", "EMLIO", "Against", "Ratio", "Pairs", "Target"
    groups: dict[str, list[list[str]]] = {}
    for ratio in ratios:
        for value in results.checks(ratio.case, ratio.figure, ratio.contender, ratio.baseline):
            newest = results.of(ratio.case)[0]["machine"]["cpu"]
            machine = "" if value.cpu == newest else f", on {value.cpu}"
            groups.setdefault(f"`{ratio.case}`{machine}", []).append(ratio.cells(value))
    for case, rows in groups.items():
        yield case, *rows[0]
        for above, row in itertools.pairwise(rows):
            yield "", *("" if row[i] == above[i] else row[i] for i in range(2)), *row[2:]


def _recipe_rows(r: Results, name: str, work: str, *peers: str) -> Rows:
    """One row, if the recipe has been measured."""
    case = f"recipes/{name}"
    if r.of(case):
        ratios = (f"{r.check(case, IMAGES, 'emlio', p):.1f} times {PEERS[p]}" for p in peers)
        yield work, f"{r.figure(case, 'emlio', IMAGES)} images/s: {', '.join(ratios)}"


def headline(r: Results) -> Rows:
    def decode(baseline: str) -> Value:
        return r.check("decode", IMAGES, "emlio", baseline)

    kinds = "cubic", "bbr"
    far = sorted(r.check(f"distance/{kind}", IMAGES, "100ms", "0.1ms").median for kind in kinds)
    wan = sorted(r.figure(f"wan/{kind}", "emlio", BYTES).median / 1e3 for kind in kinds)
    near = r.figure("transport/110KB", "emlio", BYTES).median / 1e3
    speedup = r.check("caches/slow-origin", "later epochs/s", "cached", "uncached")
    yield "Work", "Result"
    work = "ImageNet photographs: random crop to 224, flip, RandAugment, erasing, float32"
    yield from _recipe_rows(r, "randaugment", work, "pytorch", "dali")
    work = "DeiT's whole recipe, with MixUp and CutMix"
    yield from _recipe_rows(r, "deit", work, "timm")
    yield from _recipe_rows(r, "dino", "DINOv2's ten views of each image", "pytorch")
    yield (
        "Random crop and flip alone",
        f"{r.figure('decode', 'emlio', IMAGES)} images/s: {decode('pytorch'):.1f} times "
        f"PyTorch's DataLoader, {decode('dali'):.1f} times DALI",
    )
    yield (
        "Bytes on the wire for that",
        f"{r.check('decode', 'sent/stored', 'emlio'):.0%} of the files, "
        "since only the crop is sent",
    )
    yield (
        "The same with the daemon 100 ms away",
        f"{far[0]:.0%} to {far[1]:.0%} of the rate at 0.1 ms",
    )
    yield (
        "The same over TLS",
        f"{r.check('tls/decode', IMAGES, 'tls', 'plain'):.0%} of the plain rate",
    )
    yield (
        "Undecoded 110 KB records, CRCs checked",
        f"{near:.1f} GB/s on loopback, and {wan[0]:.1f} to {wan[1]:.1f} GB/s at 30 ms",
    )
    yield (
        "Those records to 1,024 clients at once",
        f"{r.check('crowd/110KB', BYTES, '1024', '4'):.0%} of the rate with four, "
        f"from a daemon of {r.check('crowd/110KB', 'daemon peak MB', '1024'):.0f} MB",
    )
    yield (
        "Four daemons, each on its own link",
        f"{r.check('daemons/sharded', BYTES, '4', '1')} times one",
    )
    yield (
        "Four ranks with caches, and storage a tenth as fast as they are",
        f"Later epochs {speedup:.1f} times as fast as without",
    )
    yield (
        "Random small files on a mount of the shared cache, with S3 30 ms away",
        f"{r.check('mount/read', 'files/s', 'emlio', 'rclone'):.0f} times an uncached "
        f"`rclone mount`, {r.check('mount/read', 'files/s', 'emlio', 'rclone-cached'):.1f} times "
        "a cached one",
    )


def machines(r: Results) -> Rows:
    groups: dict[tuple[str, str], dict[str, None]] = {}
    undated = {record["case"].partition("/")[0] for record in r.records if not record["date"]}
    for record in r.records:
        facts = ("cpu", "memory", "kernel", "python")
        machine = "; ".join(record["machine"][key] for key in facts if key in record["machine"])
        benchmark = record["case"].partition("/")[0]
        if record["date"] and benchmark in undated:  # only some cases were measured again
            benchmark = record["case"]
        groups.setdefault((machine, record["date"] or "Not recorded"), {})[f"`{benchmark}`"] = None
    yield "Machine", "Date", "Benchmarks"
    for (machine, date), names in sorted(groups.items(), key=lambda group: -len(group[1])):
        yield machine, date, ", ".join(names)


def recipes(r: Results) -> Rows:
    ratios = []
    for name in "randaugment", "deit", "deit-repeats", "dino":
        case = f"recipes/{name}"
        for figure, unit, digits in (IMAGES, "images/s", ".2f"), (CPU, "CPU ms an image", ".3f"):
            ratios += [
                Ratio(case, figure, "emlio", peer, "{} " + unit, text + ", {}", digits=digits)
                for peer, text in PEERS.items()
            ]
        sides = "Bytes sent", "Bytes stored", CPU, ".3f"
        ratios.append(Ratio(case, "sent/stored", "emlio", None, *sides))
    return _ratios(r, ratios)


def recipes_memory(r: Results) -> Rows:
    yield (
        "Recipe",
        "MB with two threads; before",
        "MB for each further thread; before",
        "A batch, MB",
        "Batches more for each thread",
        "Target",
    )
    for name in WEIGHED:
        for growth in r.checks("recipes/memory", "more batches a thread", name):
            pairs = (
                "; ".join(f"{growth.beside(name, side + figure):,.1f}" for side in ("", "base "))
                for figure in ("peak MB", "MB a thread")
            )
            batch = growth.beside(name, "batch MB")
            yield f"`{name}`", *pairs, f"{batch:.1f}", f"{growth:.2f}", growth.target()


def decode(r: Results) -> Rows:
    def rate(baseline: str, name: str) -> Ratio:
        return Ratio("decode", IMAGES, "emlio", baseline, "{} images/s", name + ", {}")

    def from_s3(baseline: str, name: str) -> Ratio:
        return Ratio("s3", IMAGES, "emlio-30ms", baseline, "{} images/s at 30 ms", name + ", {}")

    filled = "{} images/s", "Whole files that fill the link", IMAGES
    return _ratios(
        r,
        [
            rate("dali", "DALI"),
            Ratio("decode", IMAGES, "emlio-avx2", "dali", "With AVX2 only, {}", "DALI, {}"),
            rate("spdl", "SPDL"),
            rate("pytorch", "PyTorch DataLoader"),
            rate("emlio-whole", "EMLIO with whole images"),
            Ratio("decode", CPU, "emlio", "dali", "{} CPU ms an image", "DALI, {}", digits=".3f"),
            Ratio("decode", "sent/stored", "emlio", None, "Bytes sent", "Bytes stored", CPU, ".3f"),
            rate("ffcv", "FFCV"),
            rate("ffcv-raw", "FFCV on decoded pixels"),
            Ratio("capped", "times whole files' rate", "emlio", None, *filled),
            from_s3("emlio-0.1ms", "0.1 ms"),
            from_s3("webdataset-30ms", "WebDataset at 30 ms"),
            from_s3("litdata-30ms", "LitData at 30 ms"),
        ],
    )


def decode_cpu(r: Results) -> Rows:
    names = {
        "emlio": "EMLIO through a daemon",
        "emlio-local": "EMLIO on a local path",
        "emlio-whole": "EMLIO with whole images",
        "dali": "DALI",
        "pytorch": "PyTorch DataLoader",
        "spdl": "SPDL",
    }
    ours = r.figure("decode", "emlio", CPU)
    kind = "measured" if ours.beside("emlio", "mJ/image measured") else "estimated"
    yield "`decode`, both ends", "CPU ms an image", f"mJ an image, {kind}"
    for contender, name in names.items():
        cpu = r.figure("decode", contender, CPU)
        daemon = f", of which the daemon {ours.beside('emlio', 'storage')}"
        joules = cpu.beside(contender, f"mJ/image {kind}")
        yield name, f"{cpu}{daemon * (contender == 'emlio')}", f"{joules:.1f}" if joules else ""


def _row(case: str, result: str, check: Value, target: str | None = None) -> Sequence[str]:
    """Of a table whose rows are sentences. `target` is the check's own, in better words."""
    return f"`{case}`", result, check.count, check.verdict(target) if target else check.target()


SENTENCES = "Case", "Result", "Runs", "Target"


def indexing(r: Results) -> Rows:
    yield SENTENCES
    for size in "4KB", "110KB":
        for suffix, shards in ("", "32 shards"), ("-single", "One shard"):
            case = f"indexing/tfrecord-{size}{suffix}"
            ratio = r.check(case, "samples/s", "emlio", "tfrecord2idx")
            ours, theirs = (ratio.beside(name, "seconds") for name in ("emlio", "tfrecord2idx"))
            text = f"{shards} in {ours} s, against `tfrecord2idx`'s {theirs} s: {ratio:~} times"
            yield _row(case, f"{text} as fast", ratio)
    rate = r.check("indexing/folders", "samples/s", "emlio")
    yield _row("indexing/folders", f"{rate:~} files/s", rate)
    for what in "files", "samples", "shards", "annotations":
        case = f"indexing/more-{what}"
        time, memory = (r.check(case, figure, "10x", "1x") for figure in ("seconds", "peak MB"))
        text = f"Ten times the {what} take {time:.1f} times the time and {memory:.1f} times"
        yield _row(case, f"{text} the memory", memory if memory.missed else time)
    peak = r.check("indexing/more-annotations", "peak MB", "10x")
    text = f"Annotations of COCO's size take {peak.beside('10x', 'seconds')} s and {peak} MB"
    yield "", text, peak.count, peak.target(unit=" MB")
    rate = r.check("tokens", "million tokens/s", "emlio")
    yield "`tokens`", f"{rate:~} million tokens/s", rate.count, rate.target(unit=" million")


def caches(r: Results) -> Rows:
    def worst(values: Iterable[Value]) -> Value:
        return max(values, key=lambda value: (value.missed, value.median))

    yield SENTENCES
    sent = worst(r.check("caches/once", "origin/dataset", t) for t in ("ram", "disk", "both"))
    text = f"The origin sends {sent} times the dataset in five epochs, with RAM, disk or both"
    yield _row("caches/once", text, sent)

    hits, lru = (r.check("caches/half", name, "emlio") for name in ("later hits", "LRU's hits"))
    text = f"{hits:.1%~} hits from the second epoch on, where LRU gets {lru:.1%}"
    yield "`caches/half`", text, hits.count, hits.target(".0%")

    moved = [r.check("caches/locality", "% from peers", str(size)) for size in MOVED_PERCENT]
    shares, theory = "{}%, {}% and {}%".format(*moved), MOVED_PERCENT.values()
    text = "{} of the bytes come from peers at batches of {}, {} and {}"
    target = "Within a tenth of {}%, {}% and {}%".format(*theory)
    yield _row("caches/locality", text.format(shares, *MOVED_PERCENT), worst(moved), target)

    case = "caches/slow-origin"
    speedup = r.check(case, "later epochs/s", "cached", "uncached")
    yield _row(case, f"Later epochs are {speedup:~} times as fast as uncached", speedup)
    time = r.check(case, "later epoch s", "cached", "local")
    yield "", f"They take {time:.2f} of the time that local files take", time.count, time.target()
    low, high = r.extremes(case, "simulated/real")
    text = f"The simulator gives {low:.2f} to {high:.2f} of the real times"
    within = "Within 15%" if 0.85 <= low <= high <= 1.15 else "**Within 15%, missed**"
    yield "", text, time.count, within

    memory = r.check("caches/placement", "bytes/sample", "cached")
    cached, plain = (memory.beside(name, "first batch ms") for name in ("cached", "plain"))
    text = f"First batch after {cached:.1f} ms, or {plain:.1f} ms without a cache. The loader holds"
    target = memory.target(unit=" bytes")
    yield "`caches/placement`", f"{text} {memory:.1f} bytes a sample.", memory.count, target


def shared(r: Results) -> Rows:
    def batches(same: Value) -> str:
        return "**Other batches than**" if same.missed else "The same batches as"

    yield SENTENCES
    sent = r.check("shared/once", "origin/dataset", "emlio")
    yield _row("shared/once", f"The origin sends {sent} times the dataset, indexing included", sent)

    same = r.check("shared/pinned", "same batches", "emlio")
    rate, load = same.beside("emlio", BYTES), same.beside("emlio", "load MB/s")
    text = f"{batches(same)} from a path, at {rate} MB/s. `load` fetched {load} MB/s."
    yield _row("shared/pinned", text, same, "The same batches")

    same = r.check("shared/failover", "same batches", "emlio")
    records = r.check("shared/failover", "records from the origin", "emlio")
    text = f"{batches(same)} from a path, and {records} records from the origin"
    yield _row("shared/failover", text, same if same.missed else records, "The same, and none")

    steady, lru = (r.check("shared/half", "origin/dataset", name) for name in ("steady", "lru"))
    text = f"The origin sends {steady} of the dataset in the worst later epoch; under `lru`, {lru}"
    yield _row("shared/half", text, steady)

    ratio = r.check("mount/find", "files/s", "emlio", "rclone")
    ours, theirs, direct = (ratio.beside(n, "seconds") for n in ("emlio", "rclone", "emlio-direct"))
    text = f"{ours:.2f} s, against rclone's {theirs} s: {ratio:~} times as fast."
    yield _row("mount/find", f"{text} Straight from the bucket, {direct} s.", ratio)

    cold, warm = (r.check("mount/read", "files/s", "emlio", n) for n in ("rclone", "rclone-cached"))
    same = r.check("mount/read", "diff -r finds nothing", "emlio")
    text = (
        f"{cold.beside('emlio', 'files/s')} files/s: {cold:.0f~} times rclone's "
        f"{cold.beside('rclone', 'files/s')}, and {warm:.1f~} times its "
        f"{warm.beside('rclone-cached', 'files/s')} from a full cache. "
        f"`diff -r` finds {'**differences**' if same.missed else 'nothing'}."
    )
    yield _row("mount/read", text, cold)

    ratio = r.check("mount/imagefolder", IMAGES, "emlio", "local")
    ours, local = ratio.beside("emlio", IMAGES), ratio.beside("local", IMAGES)
    text = f"{ours} images/s, against {local} on a local disk: {ratio:.2f~}"
    yield _row("mount/imagefolder", text, ratio)


def transport(r: Results) -> Rows:
    def rate(case: str, baseline: str, name: str) -> Ratio:
        return Ratio(case, BYTES, "emlio", baseline, "{} MB/s", name + ", {}")

    kinds, sizes = ("cubic", "bbr"), ("110KB", "2MB", "4KB")
    ratios = [
        Ratio(f"distance/{kind}", IMAGES, f"{rtt}ms", "0.1ms", f"{rtt} ms", "0.1 ms, {} images/s")
        for kind in kinds
        for rtt in (10, 30, 100)
    ]
    for size in sizes:
        ratios.append(rate(f"transport/{size}", "paper", "The paper's pipeline"))
        ratios.append(rate(f"transport/{size}", "paper-plain", "`paper-plain`"))
    ratios += [rate(f"wan/{kind}", "iperf3", "iperf3") for kind in kinds]
    ratios += [
        rate(f"cold/{size}", f"fio-{mode}", f"fio, {mode}")
        for size in sizes
        for mode in ("buffered", "direct", "spanning")
    ]
    ratios.append(Ratio("idle", CPU, "slow", "flat-out", "{} CPU ms an image", "Flat out, {}"))
    return _ratios(r, ratios)


def daemons(r: Results) -> Rows:
    ratios = [
        Ratio(f"daemons/{layout}", BYTES, count, "1", count + " daemons, {} MB/s", "1 daemon, {}")
        for layout in ("sharded", "replicated")
        for count in ("2", "4")
    ]
    sides = "99th-percentile wait, {:.0f} ms", "The fast one alone, {:.0f}"
    ratios.append(Ratio("daemons/slowed", "99th-percentile wait, ms", "two", "fast-alone", *sides))
    return _ratios(r, ratios)


def scale(r: Results) -> Rows:
    yield SENTENCES
    first = r.check("scale", "s to first batch", "full")
    yield "`scale`", f"First batch after {first:.2f~} s", first.count, first.target(unit=" s")
    client = r.check("scale", "client MB", "full", "tenth")
    text = f"The client holds {client.beside('full', 'client MB')} MB, {client:.2f} times as much"
    yield "", f"{text} as with a tenth of the samples", client.count, client.target()
    peak = r.check("scale", "daemon peak MB", "full")
    yield "", f"The daemon's peak is {peak} MB", peak.count, peak.target(unit=" MB")
    share = r.check("monitor/cpu", "% of a core", "monitor")
    yield "`monitor/cpu`", f"{share:.2f}% of a core", share.count, share.target(unit="%")
    growth = r.check("monitor/memory", "growth, MB", "monitor")
    held, ticks = growth.beside("monitor", "resident MB"), growth.beside("monitor", "ticks")
    level = f"{growth:.1f} MB more than" if round(growth.median, 1) else "as"
    text = f"{held} MB after {ticks} ticks, {level} at the start"
    yield _row("monitor/memory", text, growth, "Level")


def crowd(r: Results) -> Rows:
    yield (
        "Case",
        "MB/s with 1,024 clients; with 4",
        "Ratio",
        "Slowest client's share of the mean",
        "Daemon's peak, MB",
        "Sockets, MB",
        "Pairs",
    )
    for case in "crowd/110KB", "crowd/4KB", "crowd/held":
        ratio = r.check(case, BYTES, "1024", "4")
        slowest, peak, sockets = (
            r.check(case, figure, "1024")
            for figure in ("slowest/mean", "daemon peak MB", "sockets MB")
        )
        rates = f"{ratio.beside('1024', BYTES)}; {ratio.beside('4', BYTES)}"
        cells = f"{ratio:.2f~}", f"{slowest:.2f~}", f"{peak:,.0f}", f"{sockets:,.0f}"
        yield f"`{case}`", rates, *cells, ratio.count
    yield "Target", "", ratio.target(), slowest.target(), peak.target(), "", ""


def tls(r: Results) -> Rows:
    seen = r.check("tls/30ms", "samples seen in a capture", "tls")
    plain = seen.beside("plain", "samples seen in a capture")
    ours, theirs = (r.figure("tls/110KB", name, "CPU s/GB") for name in ("tls", "plain"))
    wait = r.check("restart", "longest wait, ms", "rolling")
    sides = {
        ("tls/decode", IMAGES): ("{} images/s", "Plain, {}"),
        ("tls/30ms", IMAGES): (
            f"{{}} images/s with a token; a capture holds {seen:.0f} of 64 samples",
            f"Plain, {{}}; it holds {plain:.0f}",
        ),
        ("tls/110KB", BYTES): (f"{{}} MB/s, for {ours} CPU s/GB", f"Plain, {{}}, for {theirs}"),
    }
    ratios = [Ratio(*key, "tls", "plain", *texts) for key, texts in sides.items()]
    texts = f"{{}} MB/s; the longest wait is {wait:.1f} ms", "Undisturbed, {}"
    return _ratios(
        r, [*ratios, Ratio("restart", BYTES, "rolling", "undisturbed", *texts, digits="")]
    )


def soak(r: Results) -> Rows:
    heading = "Loaders; clients killed", "MB at the start and the end", "Threads", "Descriptors"
    yield "Process", *heading
    for case, suffix in ("soak/plain", ""), ("soak/tls", ", with TLS"):
        loaders = r.figure(case, "emlio", "loaders")
        work = f"{loaders:,.0f}; {loaders.beside('emlio', 'killed'):,.0f}"
        for party in "trainer", "daemon":
            cells = []
            for what, digits in ("MB", ".1f"), ("threads", ".0f"), ("descriptors", ".0f"):
                start, end = (loaders.beside("emlio", f"{party} {what} {t}") for t in COMPARED)
                bold = "**" * r.check(case, f"{party} {what} gained", "emlio").missed
                cells.append(f"{bold}{start:{digits}}, {end:{digits}}{bold}")
            yield party.title() + suffix, work * (party == "trainer"), *cells


def evaluation(r: Results) -> Rows:
    names = {
        "emlio": "EMLIO",
        "emlio-push": "EMLIO push, into DALI (the paper's route)",
        "webdataset": "WebDataset over HTTP",
        "dali-tfrecord": "DALI, TFRecords over sshfs",
        "pytorch": "PyTorch, files over sshfs",
        "dali-files": "DALI, files over sshfs",
    }
    yield "Loader", *(f"{rtt:g} ms" if rtt else "Local" for rtt in paper.DISTANCES)
    for loader, name in names.items():
        trials = (Trial(loader, paper.SIZES[0], rtt) for rtt in paper.DISTANCES)
        yield name, *(f"{r.figure('evaluation/central', t.name, 'epoch s')}" for t in trials)


def _accuracies(r: Results, case: str, loaders: Loaders, names: Sequence[str]) -> Rows:
    def of(key: str) -> str:
        return f"{r.figure(case, 'emlio', key):.2f}"

    columns = *(f"seed {seed}" for seed in range(SEEDS)), "mean"
    yield "Test accuracy", *map(str.capitalize, columns), "Spread"
    for loader, name in zip(loaders, names, strict=True) if r.of(case) else ():
        yield name, *(of(f"{loader} {column}") + "%" for column in columns), of(f"{loader} spread")


def accuracy(r: Results) -> Rows:
    names = "DataLoader", "EMLIO", "EMLIO with `shuffle=False`, the control"
    return _accuracies(r, "training/accuracy", SHUFFLING, names)


def augment(r: Results) -> Rows:
    names = "DataLoader with torchvision", "EMLIO", "EMLIO with flips only, the control"
    return _accuracies(r, "training/augment", AUGMENTING, names)


def resume(r: Results) -> Rows:
    def of(key: str) -> str:
        return f"{r.figure('training/resume', 'emlio', key):,.0f}"

    yield "Resumed again on", "Result"
    yield (
        "2 ranks",
        f"Of {of('weights')} weights and statistics, {of('changed_weights')} differ in any bit "
        "from an unbroken run's",
    )
    yield (
        "3 ranks",
        f"Of the epoch's {of('remaining')} remaining samples, {of('missed')} are missed, and "
        f"{of('surplus')} samples are taken once too often",
    )


def top1(r: Results) -> Rows:
    def of(key: str) -> str:
        return f"{r.figure('training/top1', 'emlio', key):,.0f}"

    yield "Before `CenterCrop(224)`", "Same answer", "Same pixels", "Largest difference, of 255"
    for recipe, whose in ("bilinear", ""), ("bicubic", "The model's own: "):
        counts = (of(f"{recipe} {key}") for key in ("same answer", "same pixels"))
        resize = f"{whose}`Resize({of(f'{recipe} resize')})`, {recipe}"
        yield resize, *counts, of(f"{recipe} largest difference")


TABLES = {
    table.__name__.replace("_", "-"): table
    for table in (
        *(headline, machines, decode, decode_cpu, indexing, caches, shared, transport, daemons),
        *(recipes, recipes_memory, scale, crowd, tls, soak, evaluation),
        *(accuracy, augment, resume, top1),
    )
}


def markdown(name: str, results: Results) -> str:
    heading, *rows = TABLES[name](results)
    lines = ["|" + "".join(f" {cell} |" if cell else " |" for cell in r) for r in (heading, *rows)]
    lines.insert(1, "|" + "---|" * len(heading))
    return "\n".join(lines) + "\n"


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def filled(text: str, results: Results) -> str:
    """A page with its marked tables up to date."""
    return MARKED.sub(
        lambda table: (
            f"<!-- table: {table[1]} -->\n{markdown(table[1], results)}<!-- end table -->"
        ),
        text,
    )


def rewrite() -> None:
    results = Results()
    for page in pages():
        if (text := filled(page.read_text(), results)) != page.read_text():
            page.write_text(text)
