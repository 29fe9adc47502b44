"""What Weft can say about one of PyTorch's process groups."""

import dataclasses

import torch.distributed as dist

from weft import _native


@dataclasses.dataclass(frozen=True)
class Member:
    """Where a rank runs."""

    job_rank: int
    host: str
    cluster: str  # Its WEFT_CLUSTER. Empty in a job that sets none.
    pid: int


def find(group: dist.ProcessGroup | None) -> _native.Group | None:
    """Weft's group behind one of PyTorch's, which by default is the world."""
    group = dist.group.WORLD if group is None else group
    if isinstance(group, _native.Backend):
        return group.group
    if isinstance(group, dist.ProcessGroup):
        for device in group._device_types:
            backend = group._get_backend(device)
            # TORCH_DISTRIBUTED_DEBUG=DETAIL wraps each backend.
            backend = getattr(backend, "wrapped_pg", backend)
            if isinstance(backend, _native.Backend):
                return backend.group
    return None


def require(group: dist.ProcessGroup | None) -> _native.Group:
    if (found := find(group)) is None:
        raise ValueError('this needs a process group with the backend "weft", and this rank in it')
    return found


def members(group: dist.ProcessGroup | None = None) -> list[Member]:
    """The host and the cluster of each of the group's ranks, in their order."""
    return [Member(*each) for each in require(group).members()]


def backend_name(group: dist.ProcessGroup | None = None) -> str:
    """What carries this rank's data: "shm", "heter(shm, gloo)"."""
    return require(group).backend_name()


def history(group: dist.ProcessGroup | None = None, *, trace: bool = False) -> str:
    """This rank's most recent calls on the group, as JSON or as a trace for Perfetto."""
    return require(group).history(trace)
