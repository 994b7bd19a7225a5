"""How fast do files become training tensors, with the daemon on the trainer's own cores?"""

from collections.abc import Iterator

from bench.contenders import dali, native, pytorch
from bench.model import IMAGE_CPU, IMAGE_FIGURES, IMAGE_RATE, Case, Check, Settings
from bench.stats import Target


def cases(settings: Settings) -> Iterator[Case]:
    window = settings.window()
    yield Case(
        "decode",
        "random crop to 224, flip, normalise to float32, batch 64",
        {
            "emlio": lambda: native.through_daemon(settings.images, native.DECODE, window),
            "dali": lambda: dali.local(settings.images, window),
            "emlio-local": lambda: native.without_daemon(settings.images, native.DECODE, window),
            "pytorch": lambda: pytorch.local(settings.images, window),
        },
        IMAGE_FIGURES,
        [
            Check(IMAGE_RATE, "emlio", "dali", Target(least=2)),
            Check(IMAGE_CPU, "emlio", "dali"),
            Check(IMAGE_RATE, "emlio", "pytorch"),
            Check(IMAGE_RATE, "emlio", "emlio-local"),
        ],
        needs_images=True,
    )
