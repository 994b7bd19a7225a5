"""How much of a long link do undecoded records fill?"""

from collections.abc import Iterator

from bench.baselines import iperf, native
from bench.benchmarks.shapes import PHOTO
from bench.model import BYTE_FIGURES, BYTE_RATE, Case, Check, Settings
from bench.stats import Target

RTT_MS = 30


def cases(settings: Settings) -> Iterator[Case]:
    for congestion in ("cubic", "bbr"):
        yield _case(settings, congestion)


def _case(settings: Settings, congestion: str) -> Case:
    link, window = settings.link(RTT_MS, congestion), settings.window(RTT_MS)
    job = native.Job(PHOTO.batch_size)
    return Case(
        f"wan/{congestion}",
        f"undecoded {PHOTO.name} TFRecords at {RTT_MS} ms, under {congestion}",
        {
            "emlio": lambda: native.through_daemon(settings.records(PHOTO.size), job, window, link),
            "iperf3": lambda: iperf.over(link, window),
        },
        BYTE_FIGURES,
        [Check(BYTE_RATE, "emlio", "iperf3", Target(least=0.8))],
    )
