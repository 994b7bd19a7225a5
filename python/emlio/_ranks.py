"""Where a loader that was given no ranks finds them."""

import inspect
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _accelerate, _native, _torch_store

NOT_IN_A_DATALOADER = (
    "an EMLIO loader takes the place of a DataLoader, with its dataset, sampler and workers: "
    "iterate over it directly, and pass your own code to emlio.torch.Loader as transform="
)
_NAME_THE_GROUP = (
    "pass the data-parallel process group as emlio.torch.Loader's group=, or pass rank and "
    "world_size"
)
_TRAINER_MODULES = "lightning.pytorch.trainer.trainer", "pytorch_lightning.trainer.trainer"
# The usual names of a DeviceMesh's dimensions along which ranks hold parts of one model.
_MODEL_PARALLEL = ("tp", "cp", "pp", "tensor_parallel", "context_parallel", "pipeline_parallel")


class Ranks(NamedTuple):
    rank: int
    world_size: int
    origin: str
    members: Sequence[int] = ()  # the ranks of torch.distributed that must read the same pass

    def __str__(self) -> str:
        return f"rank {self.rank} of {self.world_size} ({self.origin})"


def find_ranks() -> Ranks:
    if (distributed := _torch_store.running_distributed()) is not None:
        return Ranks(*_data_parallel_ranks(distributed), range(distributed.get_world_size()))
    rank, world_size, launcher = _native.launcher_ranks()
    if world_size > 1 and _torch_store.had_launchers_group():
        raise ValueError(
            "the process group has been destroyed, so the other ranks may not be reading their "
            "shares. To read everything on one rank, make its loader with rank=0, world_size=1. "
            f"If all ranks go on, pass rank={rank}, world_size={world_size}"
        )
    return Ranks(rank, world_size, f"from {launcher}" if launcher else "no launcher found")


def group_ranks(group: Any) -> Ranks:
    """This process's place in a torch.distributed process group."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available():
        if isinstance(group, distributed.ProcessGroup):
            # A group that was made without torch.distributed has no place in the job's store.
            members = _torch_store.groups().get(group, ())
            return Ranks(group.rank(), group.size(), "from group", tuple(members))
        # What new_group gives to the processes that it leaves out.
        if isinstance(group, int) and group == distributed.GroupMember.NON_GROUP_MEMBER:
            raise ValueError("this process is not in `group`: pass the group that it belongs to")
    raise ValueError(f"group must be a torch.distributed process group, not {group!r:.80}")


def refuse_dataloader_workers() -> None:
    if (workers := _torch_store.dataloader_workers()) > 1:
        raise ValueError(
            f"each of the DataLoader's {workers} workers would read the same samples, because "
            f"{NOT_IN_A_DATALOADER}. To share them out yourself, pass rank=rank * {workers} + "
            f"get_worker_info().id, world_size=world_size * {workers}, and call set_epoch"
        )


def refuse_lone_tasks(ranks: Ranks) -> None:
    """PyTorch programs that train one model have a process group; a sweep's tasks have none."""
    if ranks.origin == "from Slurm" and ranks.world_size > 1:
        raise ValueError(
            f"srun started {ranks.world_size} tasks, but there is no process group. If each task "
            "is a run of its own, pass rank=0, world_size=1 to read everything. If they share the "
            "data, call torch.distributed.init_process_group before the first batch, or pass "
            f"rank={ranks.rank}, world_size={ranks.world_size} from $SLURM_PROCID and "
            "$SLURM_STEP_NUM_TASKS"
        )


def _data_parallel_ranks(distributed: Any) -> tuple[int, int, str]:
    """Ranks that hold parts of one model need the same batch, as their framework would give it."""
    if (told := _lightning_sampler_arguments()) is not None:
        return told["rank"], told["num_replicas"], "from Lightning"
    rank, world_size = distributed.get_rank(), distributed.get_world_size()
    if _accelerate.uses_megatron():
        raise ValueError(f"Megatron-LM divides the ranks in its own way: {_NAME_THE_GROUP}")
    if (parts := _accelerate.model_parts()) is not None:
        return rank // parts, world_size // parts, "from Accelerate"
    if (group := _data_parallel_group()) is not None:
        return group.rank(), group.size(), "from the device mesh"
    return rank, world_size, "from torch.distributed"


def _data_parallel_group() -> Any:
    """Of the latest DeviceMesh, such as Lightning Fabric's. None if it is the whole job.

    Nothing leads to a mesh, but it names a group after each dimension that is not the whole job.
    """
    divided = None
    for group in reversed(_torch_store.groups()):
        mesh, _, dimension = getattr(group, "group_desc", "").partition("_")
        if mesh != "mesh":
            continue
        if dimension == "data_parallel":
            return group
        if dimension == "tensor_parallel" and group.size() == 1:
            break
        if dimension in _MODEL_PARALLEL and group.size() > 1:
            divided = dimension
    if divided is not None:
        raise ValueError(
            f"the device mesh has a dimension {divided!r}, whose ranks need the same batches: "
            + _NAME_THE_GROUP
        )
    return None


def _lightning_sampler_arguments() -> dict[str, int] | None:
    """What a Trainer that is calling would give a DistributedSampler."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__") in _TRAINER_MODULES and frame.f_code.co_name == "_run":
            return getattr(frame.f_locals["self"], "distributed_sampler_kwargs", None)
        frame = frame.f_back
    return None
