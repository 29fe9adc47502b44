"""PyTorch's init methods, under weft_run and under Ctrl-C."""

import importlib
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from datetime import timedelta
from typing import Any, TypeAlias
from urllib.parse import parse_qsl, urlparse

import torch.distributed as dist

from weft import _joining, _native

_Place: TypeAlias = tuple[dist.Store, int, int]  # With the rank and the world's size.
_Handler: TypeAlias = Callable[..., Iterator[_Place]]


def _interruptible(usual: _Handler) -> _Handler:
    """A TCPStore waits for the other ranks in C++, so another thread makes it."""

    def handler(url: str, **options: Any) -> Iterator[_Place]:
        places = usual(url, **options)
        first: Future[_Place] = Future()

        def meet() -> None:
            try:
                first.set_result(next(places))
            except BaseException as error:
                first.set_exception(error)

        thread = threading.Thread(target=meet, name="weft-rendezvous", daemon=True)
        thread.start()
        thread.join()
        yield first.result()
        yield from places

    return handler


def _through_weft_run(usual: _Handler) -> _Handler:
    """weft_run starts no store of PyTorch's, and across a relay none could be reached."""

    def handler(
        url: str, timeout: timedelta = dist.default_pg_timeout, **others: Any
    ) -> Iterator[_Place]:
        if not _joining.launched_by_weft():
            yield from usual(url, timeout=timeout, **others)
            return
        query = dict(parse_qsl(urlparse(url).query))
        rank = int(query.get("rank", os.environ["WEFT_RANK"]))
        size = int(query.get("world_size", os.environ.get("WEFT_WORLD_SIZE", 0)))
        yield _joining.join_launchers_job(rank, size, timeout), rank, size

    return handler


def _set_torchruns_variables() -> None:
    """Scripts and frameworks learn their place in the job from these."""
    names = {name: name for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")}
    for theirs, ours in {**names, "GROUP_RANK": "NODE_RANK"}.items():
        if value := _native.variable(f"WEFT_{ours}"):
            os.environ[theirs] = value
    # Nothing meets there, but Accelerate refuses several nodes without it, and Lightning warns.
    address = _native.variable("WEFT_RELAY") or _native.variable("WEFT_STORE")
    host = address.removeprefix("tcp://").rpartition(":")[0].strip("[]")
    os.environ.setdefault("MASTER_ADDR", host)
    os.environ.setdefault("MASTER_PORT", "29501")  # Weft's store is often on 29500.
    if "LOCAL_RANK" in os.environ:
        # With this, Lightning takes the ranks from the variables above, rather than from Slurm or
        # from its own arguments, and checks those arguments against them.
        os.environ.setdefault("TORCHELASTIC_RUN_ID", _native.variable("WEFT_JOB") or "none")


def install() -> None:
    # torch.distributed.rendezvous is a function, which hides the module.
    handlers = importlib.import_module("torch.distributed.rendezvous")._rendezvous_handlers
    handlers["tcp"] = _interruptible(handlers["tcp"])
    handlers["env"] = _through_weft_run(_interruptible(handlers["env"]))
    if _joining.launched_by_weft():
        _set_torchruns_variables()
