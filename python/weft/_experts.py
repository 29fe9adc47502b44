"""Holds a rank's experts so that DDP and checkpoints do not take them for replicas."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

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
        self._averaged = False
        self.register_load_state_dict_post_hook(LocalExperts._keep_averaging)

    def forward(self, dispatched: Dispatched) -> Tensor:
        """Each expert's outputs for its rows, as `combine` takes them."""
        if DistributedDataParallel._active_ddp_module is not None:
            if torch.compiler.is_compiling():
                _check_all_under_ddp()
            else:
                self._check_under_ddp()
        pairs = zip(self.values(), dispatched.split(), strict=True)
        return torch.cat([expert(rows) for expert, rows in pairs])

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._keep_averaging()

    def _keep_averaging(self, *_: object) -> None:
        """A hook stays with a parameter, which a copy or a load may replace."""
        for parameter in self.parameters() if self._averaged else ():
            hooks = parameter._backward_hooks or {}
            if parameter.is_floating_point() and _average not in hooks.values():
                trained = parameter.requires_grad  # It may be unfrozen later.
                parameter.requires_grad_().register_hook(_average)
                parameter.requires_grad_(trained)

    def _check_under_ddp(self) -> None:
        ddp = DistributedDataParallel._active_ddp_module
        if "_weft_replicated" not in vars(ddp):
            ddp._weft_replicated = set(ddp._module_parameters)
        if self._ranks > 1 and not ddp._weft_replicated.isdisjoint(self.parameters()):
            raise RuntimeError(
                "DDP has overwritten this rank's experts with those of rank 0. Give it "
                "weft.moe.exclude_from_ddp(model), with no other wrapper between the two."
            )
        self._keep_averaging()


def _average(total: Tensor) -> Tensor:
    return total / dist.get_world_size()


def _layers_of(model: nn.Module) -> list[LocalExperts]:
    return [module for module in model.modules() if isinstance(module, LocalExperts)]


def _check_all_under_ddp() -> bool:
    for layer in _layers_of(DistributedDataParallel._active_ddp_module.module):
        layer._check_under_ddp()
    return True


# Dynamo runs it while it traces. torch.compiler.assume_constant_result would also import Dynamo.
_check_all_under_ddp._dynamo_marked_constant = True  # type: ignore[attr-defined]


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
        module._averaged = True
        module._keep_averaging()
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, sorted(ignored))
    return model


def clip_grad_norm_(
    model: nn.Module, max_norm: float, group: dist.ProcessGroup | None = None
) -> Tensor:
    """As torch.nn.utils.clip_grad_norm_, by the 2-norm of the gradients with all ranks' experts.

    A rank's own norm differs from its peers', and clipping by it would pull DDP's replicas apart.
    It is a collective of `group`, which is that of the experts.
    """
    local = {parameter for layer in _layers_of(model) for parameter in layer.parameters()}
    parameters = list(model.parameters())

    def squared_norm(of_experts: bool) -> Tensor:
        chosen = [each.grad for each in parameters if (each in local) == of_experts]
        norm = nn.utils.get_total_norm([each for each in chosen if each is not None])
        return norm.to(parameters[0].device, torch.float32).square()

    of_all_experts = squared_norm(of_experts=True)
    dist.all_reduce(of_all_experts, group=group)
    total = (of_all_experts + squared_norm(of_experts=False)).sqrt()
    nn.utils.clip_grads_with_norm_(parameters, max_norm, total)
    return total
