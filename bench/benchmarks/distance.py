"""Does the decoding rate hold as the daemon moves away, with no setting changed?"""

import functools
from collections.abc import Iterator

from bench import machine
from bench.baselines import native
from bench.meter import Run
from bench.model import IMAGE_FIGURES, IMAGE_RATE, Case, Check, Figure, Settings
from bench.stats import Target

ROUND_TRIPS_MS = (0.1, 10, 30, 100)

# The link shares the cores, and costs more at some distances than at others. This figure gives its
# time back, to show whether that difference decided a ratio.
RATE_WITHOUT_LINK = Figure(
    "images/s, link's CPU refunded",
    lambda run: run.samples / (run.seconds - run.cpu["link"] / machine.cores()),
)


def cases(settings: Settings) -> Iterator[Case]:
    def run(rtt_ms: float, congestion: str) -> Run:
        link = settings.link(rtt_ms, congestion)
        return native.through_daemon(settings.images, native.DECODE, settings.window(rtt_ms), link)

    for congestion in ("cubic", "bbr"):
        contenders = {f"{rtt}ms": functools.partial(run, rtt, congestion) for rtt in ROUND_TRIPS_MS}
        near, *far = contenders
        yield Case(
            f"distance/{congestion}",
            f"the decode benchmark over the delay link, under {congestion}",
            contenders,
            IMAGE_FIGURES,
            [Check(IMAGE_RATE, name, near, Target(least=0.95)) for name in far]
            + [Check(RATE_WITHOUT_LINK, name, near) for name in far],
            needs_images=True,
        )
