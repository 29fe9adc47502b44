"""Two ranks on one GPU, each case against what one process computes on the CPU.

    gpu.py --list
    gpu.py [--device cpu] LAYOUT[/CASE]

The GPU bundle ships this file alone. With `--device cpu` there are no streams, and the rest runs.
"""

import argparse
import contextlib
import math
import multiprocessing
import os
import re
import signal
import sys
import tempfile
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import weft

SIZE = 2
RANKS = range(SIZE)
TIMEOUT = timedelta(seconds=60)
POISON = -77.0
# A message under 256 KiB never takes NCCL, and one over 8 MiB is staged in several windows.
SMALL, LARGE = 1000, 3 << 20
# Half a second or so.
DELAY_CYCLES = 10**9


def staged(rank):
    return {"WEFT_BACKEND": "auto"}


def nccl(rank):
    """NCCL refuses two ranks on one GPU, unless it takes them for two hosts."""
    return {
        "WEFT_BACKEND": "nccl",
        "NCCL_HOSTID": f"weft-{rank}",
        "NCCL_IB_DISABLE": "1",
        "NCCL_SOCKET_IFNAME": "lo",
    }


LAYOUTS = {"staged": staged, "nccl": nccl}


def values(rank, turn, *shape):
    """On the CPU. They differ for each rank, turn and element, and float32 holds their sums."""
    return (torch.arange(math.prod(shape)) * (rank + 1) + 100 * rank + turn).reshape(shape).float()


def total(turn, *shape):
    return sum(values(rank, turn, *shape) for rank in RANKS)


def same(actual, expected):
    torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=0)


def close(actual, expected):
    on_cpu = [each.detach().cpu() for each in actual]
    torch.testing.assert_close(on_cpu, [each.detach() for each in expected], rtol=1e-4, atol=1e-5)


def random(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


class Rank:
    """A rank's device and streams. On the CPU, what concerns streams does nothing."""

    def __init__(self, rank, device):
        self.rank, self.peer = rank, 1 - rank
        self.device = torch.device(device)
        self.on_gpu = self.device.type == "cuda"
        self.producer = self.consumer = None
        if self.on_gpu:
            torch.cuda.set_device(self.device)
            self.producer, self.consumer = torch.cuda.Stream(), torch.cuda.Stream()

    def on(self, stream):
        return torch.cuda.stream(stream) if self.on_gpu else contextlib.nullcontext()

    def delay(self):
        """Queues a long kernel on the current stream."""
        if self.on_gpu:
            torch.cuda._sleep(DELAY_CYCLES)

    def synchronize(self):
        if self.on_gpu:
            torch.cuda.synchronize()

    def values(self, turn, *shape):
        """This rank's, ready for any stream. It waits for the device, so it precedes `delay`."""
        tensor = values(self.rank, turn, *shape).to(self.device)
        self.synchronize()
        return tensor

    def poison(self, *shape):
        """Filled on the current stream, without waiting."""
        return torch.full(shape, POISON, device=self.device)

    @contextlib.contextmanager
    def producing(self, tensor, turn):
        """In the body, the current stream has yet to write this rank's values to `tensor`."""
        source = self.values(turn, *tensor.shape)
        with self.on(self.producer):
            self.delay()
            tensor.copy_(source)
            if self.on_gpu:
                # Its memory must not be used again before the copy.
                source.record_stream(self.producer)
                assert turn == 0 or not self.producer.query(), "the long kernel was too short"
            yield


# The first use of a kernel, of memory or of a connection may wait for the whole GPU, which would
# hide a missing wait. So a case about order takes two turns.
TURNS = range(2)


def input_on_a_side_stream(me):
    for count, async_op in [(SMALL, False), (LARGE, True)]:
        for turn in TURNS:
            tensor = me.poison(count)
            with me.producing(tensor, turn):
                work = dist.all_reduce(tensor, async_op=async_op)
                if async_op:
                    work.wait()
                seen = tensor.clone()
            me.synchronize()
            same(seen, total(turn, count))


def dropped_tensors(me):
    """If a call let go of its memory, the allocator would give that to the next tensors."""
    for turn in TURNS:
        source, output = me.values(turn, LARGE), me.poison(LARGE // SIZE)
        last = me.values(turn, SMALL)
        dist.barrier()
        if me.rank == 1:  # So rank 0's calls are unfinished, first on the host and then the GPU.
            time.sleep(0.5)
            me.delay()
        dist.all_reduce(source.clone(), async_op=True)
        dist.reduce_scatter(output, list(source.clone().chunk(SIZE)), async_op=True)
        newer = [me.poison(LARGE) for _ in range(4)]
        dist.all_reduce(last)
        me.synchronize()
        same(output, total(turn, LARGE).chunk(SIZE)[me.rank])
        for each in newer:
            same(each, torch.full([LARGE], POISON))


def wait_on_another_stream(me):
    for step in (1, 2):  # A strided view also needs a copy back, on the stream of the call.
        for turn in TURNS:
            tensor = me.poison(LARGE * step)[::step]
            with me.producing(tensor, turn):
                work = dist.all_reduce(tensor, async_op=True)
            with me.on(me.consumer):
                work.wait()
                seen = tensor.clone()
            me.synchronize()
            same(seen, total(turn, LARGE))


def views_and_lists_in_call_order(me):
    """Each call reads what the one before it wrote, and only the last is waited for."""
    for turn in TURNS:
        matrix, gathered = me.poison(SMALL, 3), me.poison(SMALL, SIZE)
        with me.producing(matrix, turn):
            dist.all_reduce(matrix[:, 0], async_op=True)
            dist.broadcast(matrix[:, :2], 1, async_op=True)
            dist.all_gather(list(gathered.unbind(1)), matrix[:, 2], async_op=True)
            dist.all_reduce(gathered.T, async_op=True)
            dist.all_reduce(matrix, async_op=True).wait()
            seen_matrix, seen_gathered = matrix.clone(), gathered.clone()
        me.synchronize()
        first, second = (values(rank, turn, SMALL, 3) for rank in RANKS)
        both = first + second
        same(seen_matrix, torch.stack([SIZE * both[:, 0], SIZE * second[:, 1], both[:, 2]], 1))
        same(seen_gathered, SIZE * torch.stack([first[:, 2], second[:, 2]], 1))


def futures(me):
    for step in (1, 2):
        for turn in TURNS:
            tensor = me.poison(LARGE * step)[::step]
            with me.producing(tensor, turn):
                summed = dist.all_reduce(tensor, async_op=True).get_future()
                negated = summed.then(lambda done: -done.value()[0])
            with me.on(me.consumer):
                seen = negated.wait().clone()
            me.synchronize()
            same(seen, -total(turn, LARGE))


def send_and_receive(me):
    for count in (SMALL, LARGE):
        for turn in TURNS:  # The ranks take turns to send first.
            sent, received = me.poison(count), me.poison(count, 2)
            with me.producing(sent, turn):
                if me.rank == turn:
                    dist.send(sent, me.peer)
                dist.recv(received[:, 0], me.peer)
                if me.rank != turn:
                    dist.send(sent, me.peer)
                seen = received.clone()
            me.synchronize()
            same(seen[:, 0], values(me.peer, turn, count))
            same(seen[:, 1], torch.full([count], POISON))

    for turn in TURNS:
        sent, received = me.poison(LARGE), me.poison(LARGE)
        with me.producing(sent, turn):
            works = dist.batch_isend_irecv(
                [dist.P2POp(dist.isend, sent, me.peer), dist.P2POp(dist.irecv, received, me.peer)]
            )
        with me.on(me.consumer):
            for work in works:
                work.wait()
            seen = received.clone()
        me.synchronize()
        same(seen, values(me.peer, turn, LARGE))


def new_model(seed=0):
    """Its sizes do not divide between the ranks."""
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(7, 301), nn.Tanh(), nn.Linear(301, 7))


def train(model, me=None):
    """On this rank's part of each batch, or without `me` on all of it."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for step in range(5):
        batch = random(step, 8 * SIZE, 7)
        if me is not None:
            batch = batch[me.rank :: SIZE].to(me.device)
        optimizer.zero_grad()
        (model(batch) - batch).square().mean().backward()
        optimizer.step()
    return list(model.parameters())


def ddp(me):
    expected = train(new_model())
    for options in [{}, {"bucket_cap_mb": 1e-3, "gradient_as_bucket_view": True}]:
        # Ranks start from different weights, and get those of rank 0.
        model = DistributedDataParallel(new_model(seed=me.rank).to(me.device), **options)
        close(train(model, me), expected)


def fsdp(me):
    model, mesh = new_model().to(me.device), init_device_mesh(me.device.type, (SIZE,))
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
    shards = train(model, me)
    assert shards[0].to_local().numel() < shards[0].numel()
    close([each.full_tensor() for each in shards], train(new_model()))


def moe(me):
    """Outputs, and the gradients of tokens, weights and experts. Some slots are dropped."""
    count, experts, hidden, top_k = 37, 2 * SIZE, 16, 2
    ids = random(0, count, experts + 1).topk(top_k).indices - 1
    tokens, weights = random(1, count, hidden), random(2, count, top_k)
    matrices, of_sums = random(3, experts, hidden, hidden) / hidden, random(4, count, hidden)
    everything = [each.requires_grad_() for each in (tokens, weights, matrices)]
    outputs = torch.einsum("th,tkhw->tkw", tokens, matrices[ids]).tanh()
    sums = (outputs * (weights * (ids >= 0))[..., None]).sum(1)
    expected = [sums, *torch.autograd.grad(sums, everything, of_sums)]

    def part(tensor):
        return tensor.detach().chunk(SIZE)[me.rank]

    mine = [part(each).to(me.device).requires_grad_() for each in everything]
    tokens, weights, matrices = mine
    ids, of_sums = part(ids).to(me.device), part(of_sums).to(me.device)
    me.synchronize()
    with me.on(me.producer):
        me.delay()
        routed = weft.moe.dispatch(tokens.clone(), ids, experts)
        pairs = zip(routed.split(), matrices, strict=True)
        me.delay()
        outputs = torch.cat([(rows @ matrix).tanh() for rows, matrix in pairs])
        sums = weft.moe.combine(outputs, weights, routed)
        actual = [sums, *torch.autograd.grad(sums, mine, of_sums)]
    me.synchronize()
    close(actual, [part(each) for each in expected])


def killed_rank(me):
    """Rank 1 is killed while rank 0 is in a call. That names it, and leaves the device usable."""
    tensor = me.values(0, LARGE)
    # After this one, NCCL launches the same call without waiting for the other rank.
    dist.all_reduce(tensor, async_op=True).wait()
    same(tensor, total(0, LARGE))
    if me.rank == 1:
        dist.recv(torch.zeros(1), 0)
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)
    try:
        dist.send(torch.zeros(1), 1)
        dist.all_reduce(tensor, async_op=True).wait()
    except dist.DistBackendError as error:
        assert re.search("rank 1 .* has died", str(error)), error
    else:
        raise AssertionError("a call succeeded without rank 1")
    same(me.values(1, SMALL) * 2, values(0, 1, SMALL) * 2)


CASES = {
    case.__name__: case
    for case in [
        input_on_a_side_stream,
        dropped_tensors,
        wait_on_another_stream,
        views_and_lists_in_call_order,
        futures,
        send_and_receive,
        ddp,
        fsdp,
        moe,
        killed_rank,  # Nothing can follow it.
    ]
}


def run_rank(rank, device, layout, names, folder):
    weft_device = "host" if device == "cpu" else device
    os.environ.update(LAYOUTS[layout](rank), WEFT_DEVICE=weft_device, WEFT_INTERFACE="127.0.0.1")
    torch.set_num_threads(1)
    me = Rank(rank, device)
    dist.init_process_group("weft", f"file://{folder}/store", TIMEOUT, SIZE, rank)
    backend = weft.backend_name()
    assert backend.startswith("nccl") == (layout == "nccl"), backend
    for name in names:
        dist.barrier()
        CASES[name](me)
        print(f"rank {rank} passed {name} on {device}, with {backend}\n", end="", flush=True)
    dist.destroy_process_group()


def run_ranks(device, layout, names):
    """Returns their exit codes. They are not forks, which CUDA does not allow."""
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory(dir=os.environ.get("TEST_TMPDIR")) as folder:
        ranks = [
            context.Process(target=run_rank, args=(rank, device, layout, names, folder))
            for rank in RANKS
        ]
        for each in ranks:
            each.start()
        for each in ranks:
            each.join()
    return [each.exitcode for each in ranks]


def main():
    everything = [f"{layout}/{name}" for layout in LAYOUTS for name in CASES]
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--device", default="cuda:0")
    wanted = parser.add_mutually_exclusive_group(required=True)
    wanted.add_argument("--list", action="store_true")
    wanted.add_argument("case", nargs="?", choices=[*LAYOUTS, *everything], metavar="LAYOUT[/CASE]")
    options = parser.parse_args()
    if options.list:
        print(*everything, sep="\n")
        return

    print(f"PyTorch {torch.__version__}", flush=True)
    layout, _, name = options.case.partition("/")
    names = [name] if name else list(CASES)
    codes = run_ranks(options.device, layout, names)
    expected = [0, -int(signal.SIGKILL) if killed_rank.__name__ in names else 0]
    if codes != expected:
        sys.exit(f"the ranks ended with {codes}, not {expected}")


if __name__ == "__main__":
    main()
