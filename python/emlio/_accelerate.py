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
class PaddedBatch:
    """Makes gather_for_metrics keep `remainder` samples, as after a DataLoader's last batch.

    Accelerate refers to it weakly, so it must be withdrawn before it is dropped.
    """

    remainder: int
    end_of_dataloader = True

    def announce(self, *, training: bool) -> None:
        gradients = sys.modules["accelerate.state"].GradientState()
        # A DataLoader's end also cuts an accumulation short, which padding must not decide.
        if not training or gradients.num_steps == 1:
            gradients._add_dataloader(self)

    def withdraw(self) -> None:
        sys.modules["accelerate.state"].GradientState()._remove_dataloader(self)
