"""Makes "weft" a name that torch.distributed knows."""

from typing import Any

import torch.distributed as dist

from weft import _front_end, _joining, _native, _rendezvous


def _create(options: Any, backend_options: Any) -> _native.Backend:
    _front_end.adjust()
    return _joining.create_for_pytorch(options)


def register() -> None:
    dist.Backend.register_backend("weft", _create, extended_api=True, devices=["cpu", "cuda"])
    _rendezvous.install()
