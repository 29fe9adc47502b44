"""Sends tokens to experts on other ranks, and sums what comes back, with autograd.

    routed = weft.moe.dispatch(tokens, ids, num_experts)
    outputs = torch.cat([expert(rows) for expert, rows in zip(experts, routed.split())])
    tokens = weft.moe.combine(outputs, weights, routed)

All are collectives, and so are their backward passes. Every rank takes part in those if any
needs a gradient: even one with no tokens, or whose experts' outputs ignore their rows.
"""

from __future__ import annotations

import dataclasses
import itertools
from typing import Literal, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd import forward_ad

from weft import _groups
from weft._experts import LocalExperts, clip_grad_norm_, exclude_from_ddp
from weft._moe_ops import ops

__all__ = [
    "Dispatched",
    "LocalExperts",
    "clip_grad_norm_",
    "combine",
    "dispatch",
    "exclude_from_ddp",
    "global_count",
    "global_gather",
    "global_scatter",
]

# torch.compile cannot make a leaf inside its graph, so it takes this one as an input.
with torch.inference_mode(False):
    _LEAF = torch.zeros(1, dtype=torch.float32, device="cpu", requires_grad=True)


@dataclasses.dataclass(frozen=True, eq=False)
class Dispatched:
    """The rows for this rank's experts, and how to send their outputs back.

    Local expert e has counts[e] rows from offsets[e] on, in the order of the rank, token and slot
    that they come from, and then padding up to offsets[e + 1].
    """

    rows: Tensor
    scales: Tensor | None  # In the rows' order, if the tokens had any.
    counts: list[int]
    ids: Tensor  # Of this rank's tokens, with -1 also where the capacity dropped a slot.
    _sizes: list[int] = dataclasses.field(repr=False)  # The counts with their padding.
    _given_ids: Tensor = dataclasses.field(repr=False)
    _group: dist.ProcessGroup = dataclasses.field(repr=False)
    # See _moe_ops.py.
    _plan: Tensor = dataclasses.field(repr=False)
    _link: Tensor = dataclasses.field(repr=False)

    @property
    def offsets(self) -> list[int]:
        return [0, *itertools.accumulate(self._sizes)]

    @property
    def dropped(self) -> Tensor:
        """With the shape of the ids: whether the capacity dropped each slot."""
        return self.ids != self._given_ids

    def split(self) -> tuple[Tensor, ...]:
        """Each local expert's rows, with its padding."""
        return tuple(self.rows.split(self._sizes))


def _group_or_world(group: dist.ProcessGroup | None) -> dist.ProcessGroup:
    if not torch.compiler.is_compiling():
        _groups.require(group)
    return dist.group.WORLD if group is None else group


def _refuse(group: dist.ProcessGroup, reason: str) -> NoReturn:
    _groups.require(group).refuse(reason)


def _check_reverse_mode(group: dist.ProcessGroup, *tensors: Tensor) -> None:
    """PyTorch would drop a tangent without an error."""
    if not torch.compiler.is_compiling() and any(
        forward_ad.unpack_dual(each).tangent is not None for each in tensors
    ):
        _refuse(group, "weft.moe has no forward-mode derivatives")


def _link(group: dist.ProcessGroup, *tensors: Tensor) -> Tensor:
    """A link that needs a gradient if any of the tensors does, on any rank."""
    if not torch.is_grad_enabled():
        return torch.zeros(1, dtype=torch.float32, device="cpu")
    # A traced graph cannot depend on the answer, so it says yes.
    traced = torch.compiler.is_compiling()
    wanted = traced or any(each.requires_grad for each in tensors)
    answer = ops.any_rank(tensors[0].detach(), wanted, group.group_name)
    if torch.compiler.is_dynamo_compiling():
        return answer + _LEAF
    return answer.requires_grad_(wanted or bool(answer))


def dispatch(
    tokens: Tensor,
    ids: Tensor,
    num_experts: int,
    group: dist.ProcessGroup | None = None,
    *,
    scales: Tensor | None = None,
    capacity: int | None = None,
    capacity_rule: Literal["rank_order", "fair"] = "rank_order",
    pad_to: int = 1,
    narrow_partials: bool = False,
) -> Dispatched:
    """Gives each expert a copy of the token for each slot that names it.

    Args:
        tokens: [..., hidden]. Ranks may have different numbers of them, or none.
        ids: int32 or int64, [..., top_k]. The id -1 drops a slot.
        num_experts: on all ranks together. Rank r has the r-th equal run of them.
        group: one with the backend "weft". By default, the world.
        scales: [..., width], of any dtype. A row that travels with each token, with no gradient.
        capacity: the most rows that one expert takes.
        capacity_rule: whether lower ranks are served first, or the ranks share it evenly.
        pad_to: pads each local expert's rows with zeros to a multiple of this.
        narrow_partials: as for `combine`, in the backward pass.
    """
    group = _group_or_world(group)
    if tokens.ndim < 2 or ids.shape[:-1] != tokens.shape[:-1]:
        _refuse(
            group,
            "dispatch takes tokens [..., hidden] and ids [..., top_k], "
            f"not {list(tokens.shape)} and {list(ids.shape)}",
        )
    if scales is not None:
        if scales.shape[:-1] != tokens.shape[:-1]:
            _refuse(group, f"tokens {list(tokens.shape)} cannot have scales {list(scales.shape)}")
        if scales.requires_grad and torch.is_grad_enabled():
            _refuse(group, "scales get no gradient: detach them, or dispatch them as tokens")
        scales = scales.flatten(0, -2)
    if capacity_rule not in ("rank_order", "fair"):
        _refuse(group, f'capacity_rule is "rank_order" or "fair", not {capacity_rule!r}')
    _check_reverse_mode(group, tokens)

    experts = num_experts, num_experts // group.size(), capacity, capacity_rule == "fair", pad_to
    plan, both, kept = ops.plan(ids.flatten(0, -2), *experts, group.group_name)
    counts, sizes = both.tolist()
    for size in sizes:
        torch._check(size >= 0)
    rows, arrived_scales, link = ops.dispatch(
        tokens.flatten(0, -2), scales, _link(group, tokens), plan, sum(sizes), narrow_partials
    )
    arrived_scales = None if scales is None else arrived_scales
    kept = kept.view(ids.shape)
    return Dispatched(rows, arrived_scales, counts, kept, sizes, ids, group, plan, link)


def combine(
    expert_outputs: Tensor,
    weights: Tensor,
    dispatched: Dispatched,
    *,
    narrow_partials: bool = False,
) -> Tensor:
    """For each of this rank's tokens, the sum over its slots of weight times output.

    Args:
        expert_outputs: float32, float16 or bfloat16. A row of any width for each dispatched row.
        weights: with the shape of the ids. Products and sums are in float32.
        dispatched: what `dispatch` returned.
        narrow_partials: partial sums travel in the outputs' dtype. For 16 bits that halves the
            traffic, and rounds once more for each hop.
    """
    group, link, batch = dispatched._group, dispatched._link, dispatched.ids.shape[:-1]
    if expert_outputs.ndim != 2 or weights.shape != dispatched.ids.shape:
        _refuse(
            group,
            "combine takes expert_outputs [rows, width] and weights with the shape of the ids, "
            f"{list(dispatched.ids.shape)}, "
            f"not {list(expert_outputs.shape)} and {list(weights.shape)}",
        )
    _check_reverse_mode(group, expert_outputs, weights)
    if not link.requires_grad:
        link = _link(group, expert_outputs, weights)
    weights = weights.float().flatten(0, -2)
    sums, _ = ops.combine(
        expert_outputs, weights, link, dispatched._plan, weights.shape[0], narrow_partials
    )
    return sums.view(*batch, sums.shape[1])


def global_count(local_count: Tensor, group: dist.ProcessGroup | None = None) -> Tensor:
    """The `global_count` that goes with the ranks' `local_count`.

    With E experts on each rank, both are int64 and indexed by rank * E + expert. `local_count` has
    the rows that this rank sends, and `global_count` those that it receives.
    """
    return ops.global_count(local_count, _group_or_world(group).group_name)


def _exchange(
    rows: Tensor, counts: tuple[Tensor, Tensor], scatter: bool, group: dist.ProcessGroup | None
) -> Tensor:
    group = _group_or_world(group)
    _check_reverse_mode(group, rows)
    link = _link(group, rows)
    return ops.global_exchange(rows, link, *counts, scatter, None, group.group_name)[0]


def global_scatter(
    x: Tensor, local_count: Tensor, global_count: Tensor, group: dist.ProcessGroup | None = None
) -> Tensor:
    """Takes rows ordered by rank and expert. Gives them ordered by local expert and source rank."""
    return _exchange(x, (local_count, global_count), True, group)


def global_gather(
    x: Tensor, local_count: Tensor, global_count: Tensor, group: dist.ProcessGroup | None = None
) -> Tensor:
    """The inverse of `global_scatter`, with the same counts."""
    return _exchange(x, (local_count, global_count), False, group)
