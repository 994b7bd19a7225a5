"""Batches as PyTorch tensors, on any device and through your own transforms."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "emlio.torch needs PyTorch: install torch, or use emlio.Loader for NumPy arrays",
        name="torch",
    ) from None

from ._loader import Loader

__all__ = ["Loader"]
