"""Makes "weft" a name that torch.distributed knows."""

import functools
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from weft import _groups, _joining, _native, _rendezvous


@functools.cache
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


def _create(options: Any, backend_options: Any) -> _native.Backend:
    if torch.__version__ < (2, 16):
        _allow_monitored_barrier()
    return _joining.create_for_pytorch(options)


def register() -> None:
    dist.Backend.register_backend("weft", _create, extended_api=True, devices=["cpu", "cuda"])
    _rendezvous.install()
