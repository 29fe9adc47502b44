"""MoE's collectives as PyTorch operators, which can be traced and differentiated to any order.

Each takes a `link` and returns another: one number, whose value means nothing. A backward pass is
a collective too, so it must run on every rank, even one whose experts ignored their rows or whose
tokens need no gradient. Links give autograd, and the compiler, a path through it on all of them.

A plan travels as a tensor of one byte, to whose storage the C++ object is attached.
"""

import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.distributed.distributed_c10d import _resolve_process_group

from weft import _groups, _native

ops = torch.ops.weft

_Function = TypeVar("_Function", bound=Callable[..., Any])
_library = torch.library.Library("weft", "DEF")
_DIFFERENTIABLE = (torch.float32, torch.float16, torch.bfloat16)


def _operator(schema: str) -> Callable[[_Function], _Function]:
    def define(kernel: _Function) -> _Function:
        name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        # After a graph break, Dynamo would try to compile the kernel itself.
        _library.impl(name, torch._disable_dynamo(kernel), "CompositeExplicitAutograd")
        return kernel

    return define


def _fake(name: str) -> Any:
    return torch.library.register_fake(f"weft::{name}", lib=_library)


def _derivative(name: str, save: Callable[..., None]) -> Callable[[_Function], _Function]:
    def define(backward: _Function) -> _Function:
        torch.library.register_autograd(f"weft::{name}", backward, setup_context=save, lib=_library)
        return backward

    return define


def _group(name: str) -> _native.Group:
    return _groups.require(_resolve_process_group(name))


def _attached(plan: Tensor) -> tuple[_native.Group, _native.Plan]:
    storage = plan.untyped_storage()
    if not hasattr(storage, "weft_plan"):
        raise RuntimeError("the plan of a dispatch was copied, which loses it")
    group, routes = storage.weft_plan
    return group, routes


def _new_link(value: bool = False) -> Tensor:
    return torch.full((1,), value, dtype=torch.float32, device="cpu")


# Whether any rank says yes. `after` only places it in a traced graph.
@_operator("any_rank(Tensor after, bool yes, str group) -> Tensor")
def _any_rank(after: Tensor, yes: bool, group: str) -> Tensor:
    return _new_link(_group(group).any_rank(yes))


@_fake("any_rank")
def _(after: Tensor, yes: bool, group: str) -> Tensor:
    return _new_link()


# Gives the plan, each local expert's count and padded count, and the ids that were kept.
@_operator(
    "plan(Tensor ids, int experts, int local_experts, SymInt? capacity, bool fair, int pad_to, "
    "str group) -> (Tensor, Tensor, Tensor)"
)
def _plan(
    ids: Tensor,
    experts: int,
    local_experts: int,
    capacity: int | None,
    fair: bool,
    pad_to: int,
    group: str,
) -> tuple[Tensor, Tensor, Tensor]:
    ranks = _group(group)
    plan = ranks.make_plan(ids, experts, capacity, fair, pad_to)
    handle = torch.zeros(1, dtype=torch.uint8, device="cpu")
    handle.untyped_storage().weft_plan = ranks, plan
    padded = [end - start for start, end in itertools.pairwise(plan.offsets())]
    sizes = torch.tensor([plan.counts(), padded], device="cpu")
    kept = ids.clone(memory_format=torch.contiguous_format) if capacity is None else plan.ids()
    return handle, sizes, kept.to(ids)


@_fake("plan")
def _(ids: Tensor, experts: int, local_experts: int, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    handle = torch.empty(1, dtype=torch.uint8, device="cpu")
    sizes = torch.empty(2, local_experts, dtype=torch.int64, device="cpu")
    return handle, sizes, ids.new_empty(ids.shape)


# `narrow` is for its backward pass.
@_operator(
    "dispatch(Tensor tokens, Tensor? scales, Tensor link, Tensor plan, SymInt rows, bool narrow) "
    "-> (Tensor, Tensor, Tensor)"
)
def _dispatch(
    tokens: Tensor, scales: Tensor | None, link: Tensor, plan: Tensor, rows: int, narrow: bool
) -> tuple[Tensor, Tensor, Tensor]:
    group, routes = _attached(plan)
    arrived, arrived_scales = group.dispatch(routes, tokens, scales)
    return arrived, tokens.new_empty(0) if arrived_scales is None else arrived_scales, _new_link()


@_fake("dispatch")
def _(
    tokens: Tensor, scales: Tensor | None, link: Tensor, plan: Tensor, rows: int, narrow: bool
) -> tuple[Tensor, Tensor, Tensor]:
    of_scales = tokens.new_empty(0) if scales is None else scales.new_empty(rows, scales.shape[1])
    return tokens.new_empty(rows, tokens.shape[1]), of_scales, _new_link()


def _save_dispatch(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    tokens, _, _, ctx.plan, _, ctx.narrow = inputs
    ctx.tokens = tokens.shape[0]
    ctx.mark_non_differentiable(output[1])


@_derivative("dispatch", _save_dispatch)
def _(ctx: Any, of_rows: Tensor | None, _: Any, link: Tensor) -> tuple[Tensor | None, ...]:
    of_tokens = None
    # The ranks agree on the dtype, so all skip this or none does. One that cannot be summed is an
    # error only if its gradient is wanted.
    if of_rows is not None and (of_rows.dtype in _DIFFERENTIABLE or ctx.needs_input_grad[0]):
        of_tokens, link = ops.combine(of_rows, None, link, ctx.plan, ctx.tokens, ctx.narrow)
    return of_tokens, None, link, None, None, None


# Without weights, it is the transpose of `dispatch`.
@_operator(
    "combine(Tensor rows, Tensor? weights, Tensor link, Tensor plan, SymInt tokens, bool narrow) "
    "-> (Tensor, Tensor)"
)
def _combine(
    rows: Tensor, weights: Tensor | None, link: Tensor, plan: Tensor, tokens: int, narrow: bool
) -> tuple[Tensor, Tensor]:
    group, routes = _attached(plan)
    return group.combine(routes, rows, weights, narrow), _new_link()


@_fake("combine")
def _(
    rows: Tensor, weights: Tensor | None, link: Tensor, plan: Tensor, tokens: int, narrow: bool
) -> tuple[Tensor, Tensor]:
    return rows.new_empty(tokens, rows.shape[1]), _new_link()


def _save_combine(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    rows, weights, link, ctx.plan, _, ctx.narrow = inputs
    ctx.rows = rows.shape[0]
    ctx.save_for_backward(None if weights is None else rows, weights, link)


@_derivative("combine", _save_combine)
def _(ctx: Any, of_sums: Tensor, of_link: Tensor) -> tuple[Tensor | None, ...]:
    rows, weights, link = ctx.saved_tensors
    link = link + of_link  # So a second backward pass comes this way on every rank too.
    if weights is None:
        of_rows, _, link = ops.dispatch(of_sums, None, link, ctx.plan, ctx.rows, ctx.narrow)
        return of_rows, None, link, None, None, None
    return *ops.combine_backward(of_sums, rows, weights, link, ctx.plan, ctx.narrow), *[None] * 3


# Gives the gradients of the rows and of the weights.
@_operator(
    "combine_backward(Tensor of_sums, Tensor rows, Tensor weights, Tensor link, Tensor plan, "
    "bool narrow) -> (Tensor, Tensor, Tensor)"
)
def _combine_backward(
    of_sums: Tensor, rows: Tensor, weights: Tensor, link: Tensor, plan: Tensor, narrow: bool
) -> tuple[Tensor, Tensor, Tensor]:
    group, routes = _attached(plan)
    return *group.combine_backward(routes, of_sums, rows, weights), _new_link()


@_fake("combine_backward")
def _(of_sums: Tensor, rows: Tensor, weights: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    return rows.new_empty(rows.shape), weights.new_empty(weights.shape), _new_link()


def _save_combine_backward(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    *tensors, ctx.plan, ctx.narrow = inputs
    ctx.save_for_backward(*tensors)


@_derivative("combine_backward", _save_combine_backward)
def _(ctx: Any, a: Tensor, b: Tensor, of_link: Tensor) -> tuple[Tensor | None, ...]:
    """With T(g, rows, weights) = <g, combine(rows, weights)>, which is linear in each of them,
    this differentiates T(g, a, weights) + T(g, rows, b)."""
    of_sums, rows, weights, link = ctx.saved_tensors
    place = ctx.plan, of_sums.shape[0], ctx.narrow
    first, link = ops.combine(a, weights, link + of_link, *place)
    second, link = ops.combine(rows, b, link, *place)
    return (
        first + second,
        *ops.combine_backward(of_sums, a, b, link, ctx.plan, ctx.narrow),
        None,
        None,
    )


@_operator("global_count(Tensor local_count, str group) -> Tensor")
def _global_count(local_count: Tensor, group: str) -> Tensor:
    return _group(group).global_count(local_count)


@_fake("global_count")
def _(local_count: Tensor, group: str) -> Tensor:
    return local_count.new_empty(local_count.shape)


# global_scatter, or else global_gather. `known_rows` is the result's length, if a tracer knows it.
@_operator(
    "global_exchange(Tensor rows, Tensor link, Tensor local_count, Tensor global_count, "
    "bool scatter, SymInt? known_rows, str group) -> (Tensor, Tensor)"
)
def _global_exchange(
    rows: Tensor,
    link: Tensor,
    local_count: Tensor,
    global_count: Tensor,
    scatter: bool,
    known_rows: int | None,
    group: str,
) -> tuple[Tensor, Tensor]:
    return _group(group).global_exchange(rows, local_count, global_count, scatter), _new_link()


@_fake("global_exchange")
def _(rows: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    *_, known_rows, _ = others
    count = torch.library.get_ctx().new_dynamic_size() if known_rows is None else known_rows
    return rows.new_empty(count, *rows.shape[1:]), _new_link()


def _save_global_exchange(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    rows, link, local_count, global_count, ctx.scatter, _, ctx.group = inputs
    ctx.rows = rows.shape[0]
    ctx.save_for_backward(link, local_count, global_count)


@_derivative("global_exchange", _save_global_exchange)
def _(ctx: Any, gradient: Tensor | None, of_link: Tensor) -> tuple[Tensor | None, ...]:
    link, *counts = ctx.saved_tensors
    link = link + of_link
    if gradient is not None and (gradient.is_floating_point() or gradient.is_complex()):
        back = not ctx.scatter, ctx.rows, ctx.group
        return *ops.global_exchange(gradient, link, *counts, *back), *[None] * 5
    return None, link, *[None] * 5
