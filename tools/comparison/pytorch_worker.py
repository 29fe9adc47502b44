"""One rank of torch.distributed, on the backend that $BACKEND names. As worker.h, in Python."""

import ctypes
import functools
import os
import signal
import socket
import struct
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable

import torch
import torch.distributed as dist

# See protocol.h.
ORDER = struct.Struct("q248s")
SAMPLE = struct.Struct("ddd")

PR_SET_PDEATHSIG = 1
WIDTH, LAYERS = 1024, 8

Sample = tuple[float, float, float]


def measure(calls: int, call: Callable[[], object]) -> Sample:
    call()  # Another team has had the caches.
    dist.barrier()
    dist.barrier()
    cpu, start = time.process_time(), time.monotonic()
    for _ in range(calls):
        call()
    sample = start, time.monotonic(), time.process_time() - cpu
    dist.barrier()
    return sample


@functools.cache
def pattern(count: int) -> torch.Tensor:
    return (torch.arange(count) % 1021).float()


def all_reduce(size: int, calls: int) -> Sample:
    tensor = pattern(size // 4) + dist.get_rank()
    sample = measure(calls, lambda: dist.all_reduce(tensor))
    # Sums in place pile up, so the one that is checked comes afterwards.
    dist.all_reduce(tensor.copy_(pattern(size // 4)).add_(dist.get_rank()))
    if not torch.equal(tensor.sub_(1).div_(2), pattern(size // 4)):
        sys.exit(f"a wrong sum of {size} bytes")
    return sample


@functools.cache
def group_on(backend: str) -> dist.ProcessGroup:
    """The backend "nothing" is PyTorch's fake one, which is C++ and returns at once."""
    fake = torch._C._distributed_c10d.FakeProcessGroup._create_internal
    dist.Backend.register_backend("nothing", lambda _, *place: fake(*place[:2]), devices=["cpu"])
    return dist.new_group(backend=backend)


def on_group(backend: str, size: int, calls: int) -> Sample:
    tensor, group = torch.zeros(size // 4), group_on(backend)
    return measure(calls, lambda: dist.all_reduce(tensor, group=group))


@functools.cache
def trainee() -> tuple[torch.nn.Module, torch.optim.Optimizer]:
    layers = [
        layer for _ in range(LAYERS) for layer in (torch.nn.Linear(WIDTH, WIDTH), torch.nn.GELU())
    ]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    return model, torch.optim.SGD(model.parameters(), lr=0.01)


def ddp(batch: int, calls: int) -> Sample:
    model, optimizer = trainee()
    inputs = torch.randn(batch, WIDTH, generator=torch.Generator().manual_seed(dist.get_rank()))

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), inputs).backward()
        optimizer.step()

    sample = measure(calls, step)
    # The ranks have different inputs, so only DDP keeps their weights equal.
    digests = [None, None]
    dist.all_gather_object(digests, [each.sum().item() for each in model.parameters()])
    if digests[0] != digests[1]:
        sys.exit("the ranks' weights differ")
    return sample


CASES: dict[str, Callable[[int, int], Sample]] = {
    "all_reduce": all_reduce,
    "on_weft": functools.partial(on_group, "weft"),
    "on_nothing": functools.partial(on_group, "nothing"),
    "ddp": ddp,
}


def main(wheel: str) -> None:
    # A worker is stopped between its turns, so it would not notice otherwise.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    rank, backend = int(os.environ["WEFT_RANK"]), os.environ["BACKEND"]
    cores = [int(core) for core in os.environ["WEFT_COMPARE_CORES"].split(",")]
    unpinned = "WEFT_COMPARE_UNPINNED" in os.environ
    os.sched_setaffinity(0, cores if unpinned else [cores[rank % len(cores)]])
    if backend == "weft":
        with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
            sys.path.insert(0, folder)
            import weft  # noqa: F401
    dist.init_process_group(
        backend, f"tcp://{os.environ.pop('WEFT_STORE')}", rank=rank, world_size=2
    )

    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line:
        line.connect(f"\0{os.environ['WEFT_COMPARE_SOCKET']}".ljust(108, "\0"))
        while order := line.recv(ORDER.size):
            calls, request = ORDER.unpack(order)
            case, number = request.rstrip(b"\0").decode().split()
            line.send(SAMPLE.pack(*CASES[case](int(number), calls)))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
