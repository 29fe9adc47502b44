"""Makes the backend of a new process group: in the world's job, or in a job of its own."""

import os
import re
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from weft import _groups, _leaving, _native

# Where the launcher's job meets, and what it is called.
_MEETING = ("WEFT_STORE", "WEFT_STORE_EXTERNAL", "WEFT_RELAY", "WEFT_JOB")

# If rank 0's server went with its job, a rank that was joining the next job could be connected to
# it just then. So it stays, and PyTorch uses it again.
_last_server: dist.TCPStore | None = None
# Likewise the last rank to drop a FileStore deletes the file, which another may have opened again.
_file_stores: list[dist.FileStore] = []

# Under weft_run, the job that env:// joined. The store is here until a default group takes the job.
_launchers_job: _native.Group | None = None
_launchers_store: dist.Store | None = None


def _variables() -> dict[str, str]:
    own = {name: _native.variable(name) for name in os.environ if name.startswith("WEFT_")}
    return {name: value for name, value in own.items() if value}


def launched_by_weft() -> bool:
    names = _variables().keys()
    return "WEFT_RANK" in names and bool(names & {"WEFT_STORE", "WEFT_RELAY"})


def _innermost(store: dist.Store) -> dist.Store:
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    return store


def _join(
    variables: dict[str, str], store: dist.Store | None, rank: int, size: int, timeout: timedelta
) -> _native.Group:
    """The ranks meet through `store`, unless the variables say where."""
    global _last_server
    host = ""
    innermost = None if store is None else _innermost(store)
    if isinstance(innermost, dist.TCPStore):
        host = innermost.host
        if not dist.is_initialized():
            _last_server = innermost
    elif isinstance(innermost, dist.FileStore):
        _file_stores.append(innermost)
    _leaving.arrange()
    return _native.Group.join(variables, store, host, rank, size, timeout)


def _leave_launchers_job() -> None:
    global _launchers_job, _launchers_store
    if _launchers_job is not None:
        _launchers_job.close()
    _launchers_job = _launchers_store = None


def join_launchers_job(rank: int, size: int, timeout: timedelta) -> dist.Store:
    """Returns its store, from which PyTorch then makes the default group."""
    global _launchers_job, _launchers_store
    if dist.is_initialized() and _launchers_job is not None:
        return _launchers_job.store()  # For RPC, say. Under torchrun it is the same store too.
    _leave_launchers_job()
    _launchers_job = _join(_variables(), None, rank, size, timeout)
    _launchers_store = _launchers_job.store()
    return _launchers_store


def create_backend(
    store: dist.Store, rank: int, size: int, timeout: timedelta = dist.default_pg_timeout
) -> _native.Backend:
    """The backend of a group that is independent of the world, as ProcessGroupGloo(...) is.

    Its ranks meet through `store` alone, so they may come from different launchers.
    """
    variables = _variables()
    ignored = [*_MEETING]
    if launched_by_weft():
        # weft_run chose these for its own ranks. Without a token, rank 0 makes one for all.
        ignored += ["WEFT_CLUSTER", "WEFT_TOKEN"] if rank == 0 else ["WEFT_CLUSTER"]
    variables = {name: value for name, value in variables.items() if name not in ignored}
    return _native.make_backend(_join(variables, store, rank, size, timeout))


def create_for_pytorch(options: Any) -> _native.Backend:
    """For init_process_group, new_group, and libraries that call PyTorch's helper for those."""
    global _launchers_store
    store, ranks, timeout = options.store, options.global_ranks_in_group, options.timeout
    place = options.group_rank, options.group_size
    variables = _variables()
    # PyTorch names a default group by a number or a digest, and a library gives a name of its own.
    if not dist.is_initialized() and re.fullmatch("[0-9a-f]+", options.group_id):
        if _launchers_job is not None and _innermost(store) is _launchers_store:
            _launchers_store = None
            return _native.make_backend(_launchers_job)
        _leave_launchers_job()
    elif not ranks:
        return create_backend(store, *place, timeout)
    elif (world := _groups.find(dist.group.WORLD)) is not None:
        return _native.make_backend(world.subgroup(options.group_id, ranks, timeout))
    else:  # In a world of another backend. On a relay, it needs a name of its own.
        variables["WEFT_JOB"] = f"{variables.get('WEFT_JOB', '')}/{options.group_id}.{ranks[0]}"
        variables.pop("WEFT_STORE", None)
    return _native.make_backend(_join(variables, store, *place, timeout))
