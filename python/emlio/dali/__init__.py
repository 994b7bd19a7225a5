"""NVIDIA DALI: a ready-made image loader, and a source for pipelines of your own."""

try:
    import nvidia.dali
except ModuleNotFoundError as error:
    if error.name not in ("nvidia", "nvidia.dali"):
        raise
    raise ModuleNotFoundError(
        "emlio.dali needs NVIDIA DALI: install nvidia-dali-cuda120 or nvidia-dali-cuda130 with "
        "pip, or nvidia-dali-python with conda",
        name=error.name,
    ) from None

# Batches are lent to DALI. Older ones may not keep a reference to them.
if tuple(map(int, nvidia.dali.__version__.split(".")[:2])) < (1, 53):
    raise ImportError(f"emlio.dali needs DALI 1.53 or later, not {nvidia.dali.__version__}")

from ._loader import Loader
from ._source import external_source

__all__ = ["Loader", "external_source"]
