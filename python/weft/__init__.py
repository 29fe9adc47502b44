"""Weft as a backend of torch.distributed.

    import weft
    torch.distributed.init_process_group("weft")

docs/pytorch.md is the manual.
"""

from weft import _loading  # noqa: F401  # isort: skip  # It checks PyTorch before the rest.
from weft import _registration, moe
from weft._groups import Member, backend_name, history, members
from weft._joining import create_backend

__all__ = ["Member", "backend_name", "create_backend", "history", "members", "moe"]

_registration.register()
