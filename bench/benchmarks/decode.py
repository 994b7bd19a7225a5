"""How fast do files become training tensors, with the daemon on the trainer's own cores?"""

import dataclasses
import os
from collections.abc import Iterator
from unittest import mock

from bench.baselines import dali, ffcv, native, pytorch, spdl
from bench.meter import Run
from bench.model import IMAGE_CPU, IMAGE_FIGURES, IMAGE_RATE, Case, Check, Figure, Settings, extra
from bench.stats import Target

SENT = extra("sent/stored", "sent")
WHOLE = dataclasses.replace(native.DECODE, crops=False)
CAP_MB, CAP_RTT_MS = 30, 30
FILL = Figure("times whole files' rate", lambda run: run.bytes / run.seconds / (CAP_MB * 1e6))


def cases(settings: Settings) -> Iterator[Case]:
    window = settings.window()

    def with_avx2() -> Run:
        with mock.patch.dict(os.environ, EMLIO_KERNELS="avx2"):
            return native.through_daemon(settings.images, native.DECODE, window)

    optional = {
        "ffcv": lambda: ffcv.local(settings.images, window),
        "ffcv-raw": lambda: ffcv.local(settings.images, window, raw=True),
    }
    their_checks = [
        Check(IMAGE_RATE, "emlio", "ffcv", Target(least=1)),
        Check(IMAGE_RATE, "emlio", "ffcv-raw"),
    ]
    yield Case(
        "decode",
        "random crop to 224, flip, normalise to float32, batch 64",
        {
            "emlio": lambda: native.through_daemon(settings.images, native.DECODE, window),
            "dali": lambda: dali.local(settings.images, window),
            "emlio-avx2": with_avx2,
            "emlio-local": lambda: native.without_daemon(settings.images, native.DECODE, window),
            "emlio-whole": lambda: native.through_daemon(settings.images, WHOLE, window),
            "spdl": lambda: spdl.local(settings.images, window),
            "pytorch": lambda: pytorch.local(settings.images, window),
            **(optional if ffcv.INSTALLED else {}),
        },
        (*IMAGE_FIGURES, SENT),
        [
            Check(IMAGE_RATE, "emlio", "dali", Target(least=4.2)),
            Check(IMAGE_RATE, "emlio-avx2", "dali"),
            Check(IMAGE_CPU, "emlio", "dali", Target(most=1 / 3)),
            Check(SENT, "emlio", target=Target(most=0.55)),
            Check(IMAGE_RATE, "emlio", "emlio-whole"),
            Check(IMAGE_RATE, "emlio", "spdl", Target(least=1)),
            Check(IMAGE_RATE, "emlio", "pytorch"),
            Check(IMAGE_RATE, "emlio", "emlio-local"),
            *(their_checks if ffcv.INSTALLED else ()),
        ],
        needs_images=True,
    )

    link = dataclasses.replace(settings.link(CAP_RTT_MS), megabytes_per_second=CAP_MB)
    far = settings.window(CAP_RTT_MS)
    yield Case(
        "capped",
        f"the same over a link of {CAP_MB} MB/s and {CAP_RTT_MS} ms",
        {
            "emlio": lambda: native.through_daemon(settings.images, native.DECODE, far, link),
            "emlio-whole": lambda: native.through_daemon(settings.images, WHOLE, far, link),
        },
        (*IMAGE_FIGURES, SENT, FILL),
        [Check(FILL, "emlio", target=Target(least=1.7)), Check(FILL, "emlio-whole")],
        needs_images=True,
    )
