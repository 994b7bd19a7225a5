"""What a loader learns from Hugging Face Accelerate, and tells it."""

import sys
from dataclasses import dataclass
from typing import Any


def _state(kind: str) -> dict[str, Any]:
    """Empty unless the program has made an Accelerator."""
    module = sys.modules.get("accelerate.state")
    return {} if module is None else dict(getattr(module, kind)._shared_state)


def is_running() -> bool:
    return bool(_state("GradientState"))


def uses_megatron() -> bool:
    return bool(_state("AcceleratorState").get("distributed_type") == "MEGATRON_LM")


def model_parts() -> int | None:
    """How many adjacent ranks get one batch, if Accelerate has been told how to divide them."""
    state = _state("AcceleratorState")
    if (mesh := state.get("ds_device_mesh")) is not None:  # DeepSpeed's has only that dimension
        return int(mesh.size())
    if (config := state.get("parallelism_config")) is not None:
        return int(config.tp_size * config.cp_size)
    return None


@dataclass(eq=False)
class _PaddedBatch:
    """What gather_for_metrics reads of a DataLoader."""

    owner: object
    remainder: int
    end_of_dataloader = True


_announced: _PaddedBatch | None = None  # Accelerate refers to it weakly


def announce_padding(owner: object, samples: int, *, training: bool) -> None:
    """Makes gather_for_metrics keep that many samples, as after a DataLoader's last batch."""
    global _announced
    # A DataLoader's end also cuts an accumulation short, which padding must not decide.
    if not training or _gradients().num_steps == 1:
        _announced = _PaddedBatch(owner, samples)
        _gradients()._add_dataloader(_announced)


def withdraw_padding(owner: object = None) -> None:
    """That of `owner`, or by default anybody's."""
    global _announced
    if _announced is not None and owner in (None, _announced.owner):
        _gradients()._remove_dataloader(_announced)
        _announced = None


def _gradients() -> Any:
    return sys.modules["accelerate.state"].GradientState()
