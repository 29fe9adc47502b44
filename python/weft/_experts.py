"""Holds a rank's experts so that DDP and checkpoints do not take them for replicas."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

if TYPE_CHECKING:
    from weft.moe import Dispatched


class LocalExperts(nn.ModuleDict):
    """This rank's run of a layer's experts, each made by `make_expert(index)`.

    An expert's name is its index among all of them. A distributed checkpoint, which keeps one
    tensor of each name, therefore has every expert, and loads on any number of ranks.
    """

    def __init__(
        self,
        make_expert: Callable[[int], nn.Module],
        num_experts: int,
        group: dist.ProcessGroup | None = None,
    ) -> None:
        ranks = dist.get_world_size(group)
        if num_experts <= 0 or ranks <= 0 or num_experts % ranks:
            raise ValueError(f"{num_experts} experts cannot be shared evenly by {ranks} ranks")
        count = num_experts // ranks
        first = count * dist.get_rank(group)
        super().__init__({str(index): make_expert(index) for index in range(first, first + count)})
        self.num_experts = num_experts
        self._ranks = ranks
        self._excluded = False

    def forward(self, dispatched: Dispatched) -> Tensor:
        """Each expert's outputs for its rows, as `combine` takes them."""
        if not self._excluded and self._ranks > 1:
            _refuse_ddp()
        pairs = zip(self.values(), dispatched.split(), strict=True)
        return torch.cat([expert(rows) for expert, rows in pairs])


def _refuse_ddp() -> None:
    if DistributedDataParallel._active_ddp_module is not None:
        raise RuntimeError(
            "DDP has overwritten this rank's experts with those of rank 0. "
            "Call weft.moe.exclude_from_ddp(model) before you wrap the model."
        )


def exclude_from_ddp(model: nn.Module) -> nn.Module:
    """Has DDP leave the model's LocalExperts alone. Returns the model.

    DDP averages the ranks' gradients, and an expert gets their sum. So this also divides the
    experts' gradients by the number of ranks.
    """
    ignored = {*getattr(model, "_ddp_params_and_buffers_to_ignore", [])}
    for prefix, module in model.named_modules(remove_duplicate=False):
        if not isinstance(module, LocalExperts):
            continue
        if module._ranks != dist.get_world_size():
            raise ValueError(
                f"the experts are spread over {module._ranks} of {dist.get_world_size()} ranks, so "
                "they have replicas: give them a DDP of their own"
            )
        ignored.update(name for name, _ in module.named_parameters(prefix, remove_duplicate=False))
        ignored.update(name for name, _ in module.named_buffers(prefix, remove_duplicate=False))
        if not module._excluded:
            module._excluded = True
            for parameter in module.parameters():
                if parameter.requires_grad:
                    parameter.register_hook(lambda total, ranks=module._ranks: total / ranks)
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, sorted(ignored))
    return model
