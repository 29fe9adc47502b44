"""Leaves the job when the process ends, since few scripts do so themselves.

To its peers, a rank that ends without leaving has died.
"""

import atexit
import multiprocessing
import multiprocessing.util
import os
import pickle
import sys
import threading
from pathlib import Path

from weft import _native

_arranged_in: int | None = None


def arrange() -> None:
    """Called before each job is joined."""
    global _arranged_in
    if _arranged_in == os.getpid():
        return
    _arranged_in = os.getpid()
    if multiprocessing.parent_process() is not None:
        # A worker that multiprocessing has forked ends by os._exit.
        multiprocessing.util.Finalize(None, _leave_as_worker, exitpriority=-1)


def _uncaught() -> str | None:
    error = getattr(sys, "last_value", None)
    return None if error is None or hasattr(sys, "ps1") else repr(error)


def _uncaught_in_worker() -> str | None:
    """mp.spawn shows only the error of the first worker to end, which is often a victim's."""
    worker = vars(multiprocessing.current_process())
    if getattr(worker.get("_target"), "__module__", "") == "torch.multiprocessing.spawn":
        report = Path(worker["_args"][-1])
        if not report.exists():
            return None
        return f"exception:\n{pickle.loads(report.read_bytes())[-900:]}"
    error = sys.exc_info()[1]
    return repr(error) if isinstance(error, Exception | KeyboardInterrupt) else None


def _fail(error: str | None) -> None:
    if error is not None:
        _native.abort_all(f"uncaught {error}"[:1000])


def _leave_as_worker() -> None:
    uncaught, ending = _uncaught_in_worker(), sys.exc_info()[1]
    _fail(uncaught)
    threading._shutdown()  # type: ignore[attr-defined]  # Its threads may still make calls.
    code = ending.code if isinstance(ending, SystemExit) else uncaught
    _native.leave_now(code if isinstance(code, int) else int(code is not None))


def _leave_at_exit() -> None:
    _fail(_uncaught())
    _native.leave_at_exit()


# Now, so that it runs after the program's own functions, which may still make calls.
atexit.register(_leave_at_exit)
