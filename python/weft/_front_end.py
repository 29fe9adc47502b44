"""Two places where torch.distributed's Python keeps a call from reaching Weft as it was made.

They are changed when the first of Weft's groups is made, and only for those groups.
"""

import functools
import sys
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from weft import _groups


def _allow_monitored_barrier() -> None:
    """Before 2.16, PyTorch's refuses any backend that is not named "gloo"."""
    usual = dist.monitored_barrier

    @functools.wraps(usual)
    def monitored_barrier(
        group: Any = None, timeout: timedelta | float | None = None, wait_all_ranks: bool = False
    ) -> None:
        if _groups.find(group) is None:
            usual(group, timeout, wait_all_ranks)
            return
        if isinstance(timeout, int | float):
            timeout = timedelta(seconds=timeout)
        limit = dist.default_pg_timeout if timeout is None else timeout
        (group or dist.group.WORLD).monitored_barrier(limit, wait_all_ranks=wait_all_ranks)

    dist.monitored_barrier = monitored_barrier


def _keep_float8_in_broadcast() -> None:
    """Newer PyTorch broadcasts float8 as uint8, in which one kind would pass for another."""
    usual = dist.distributed_c10d._is_fp8

    def is_fp8(tensor: torch.Tensor) -> bool:
        if not usual(tensor):
            return False
        caller = sys._getframe(1)
        return caller.f_code.co_name != "broadcast" or not _groups.find(caller.f_locals["group"])

    dist.distributed_c10d._is_fp8 = is_fp8


@functools.cache
def adjust() -> None:
    if torch.__version__ < (2, 16):
        _allow_monitored_barrier()
    if hasattr(dist.distributed_c10d, "_is_fp8"):
        _keep_float8_in_broadcast()
