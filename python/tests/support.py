"""What the tests of every_rank.py share."""

import math
import os
import time
import unittest

import torch
import torch.distributed as dist

# Names that PyTorch has changed since 2.10.
all_gather_single = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
reduce_scatter_single = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor
premul_sum = torch._C._distributed_c10d._make_nccl_premul_sum

# Inductor needs a C++ compiler and minutes, so only with_pytorch.sh asks for it.
COMPILER = os.environ.get("WEFT_TEST_COMPILER", "aot_eager")

SIZE = 4
RANKS = range(SIZE)


def values(rank, *shape, dtype=torch.float32):
    """Whole numbers that differ for each rank and element."""
    return (torch.arange(math.prod(shape)) * (rank + 2) + 1000 * rank).reshape(shape).to(dtype)


def poison(*shape, dtype=torch.float32):
    return torch.full(shape, -77).to(dtype)


def seeded(seed):
    return torch.Generator().manual_seed(seed)


def since(*version):
    return unittest.skipIf(torch.__version__ < version, "this PyTorch lacks the feature")


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


class RankTest(unittest.TestCase):
    def setUp(self):
        self.rank = dist.get_rank()
        self.next = (self.rank + 1) % SIZE
        self.previous = (self.rank - 1) % SIZE

    def hold_back_rank_one(self):
        """Rank 1 waits here until the others have called what this returns."""
        side = dist.new_group()
        if self.rank == 1:
            dist.barrier(side)
            return lambda: None
        return lambda: dist.barrier(side)

    def same(self, actual, expected):
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)

    def fails(self, pattern):
        return self.assertRaisesRegex(dist.DistBackendError, pattern)
