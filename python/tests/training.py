"""Models trained on four ranks, against the same model trained in one process."""

import copy
import tempfile

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from support import COMPILER, SIZE, RankTest, seeded
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

STEPS = 6


def new_model(seed=0, sparse=False):
    """Its sizes do not divide among the ranks."""
    torch.manual_seed(seed)
    layers = nn.Embedding(19, 7, sparse=sparse), nn.Linear(7, 13), nn.Tanh(), nn.Linear(13, 3)
    return nn.Sequential(*layers)


def train(model, part=slice(None)):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    for step in range(STEPS):
        words = torch.randint(19, (6 * SIZE,), generator=seeded(step))[part]
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(words), words % 3).backward()
        optimizer.step()
    return list(model.parameters())


class Training(RankTest):
    def setUp(self):
        super().setUp()
        self.part = slice(self.rank, None, SIZE)
        self.expected = train(new_model())

    def test_ddp(self):
        for options in [
            {},
            {"bucket_cap_mb": 1e-4, "gradient_as_bucket_view": True},
            {"find_unused_parameters": True},
            {"static_graph": True},
        ]:
            # Ranks start from different weights, and get those of rank 0.
            model = DistributedDataParallel(new_model(seed=self.rank), **options)
            torch.testing.assert_close(train(model, self.part), self.expected)

    def test_ddp_with_a_hook_and_with_sparse_gradients(self):
        model = DistributedDataParallel(new_model())
        model.register_comm_hook(None, allreduce_hook)
        torch.testing.assert_close(train(model, self.part), self.expected)
        model = DistributedDataParallel(new_model(sparse=True))
        torch.testing.assert_close(train(model, self.part), self.expected)

    def test_ddp_with_a_builtin_hook(self):
        model = DistributedDataParallel(new_model())
        model._register_builtin_comm_hook(dist.BuiltinCommHookType.ALLREDUCE)
        torch.testing.assert_close(train(model, self.part), self.expected)

    def test_compiled_ddp(self):
        model = torch.compile(DistributedDataParallel(new_model()), backend=COMPILER)
        torch.testing.assert_close(train(model, self.part), self.expected)

    def test_compiled_fully_shard(self):
        model = torch.compile(self.shard(new_model(), SIZE), backend=COMPILER)
        shards = train(model, self.part)
        torch.testing.assert_close([each.full_tensor() for each in shards], self.expected)

    def test_ddp_with_uneven_inputs(self):
        model = DistributedDataParallel(new_model())
        with model.join():
            for _ in range(self.rank + 1):
                model.zero_grad()
                model(torch.arange(5)).sum().backward()
        if self.rank == SIZE - 1:  # It took the last step alone.
            self.same(model.module[3].bias.grad, torch.full([3], 5 / SIZE))

    def test_a_failure_in_ddps_backward_pass(self):
        group = dist.new_group()
        model = DistributedDataParallel(new_model(), process_group=group)
        loss = model(torch.arange(5)).sum()
        dist.barrier()
        with self.fails("barrier.*all_reduce|all_reduce.*barrier"):
            if self.rank == 1:
                dist.barrier(group)
            loss.backward()

    def test_a_failure_that_ddp_waits_for_by_itself(self):
        """With a static graph, the first backward pass starts and awaits its sums in one go."""
        group = dist.new_group()
        model = DistributedDataParallel(new_model(), process_group=group, static_graph=True)
        loss = model(torch.arange(5)).sum()
        dist.barrier()
        with self.assertRaisesRegex(RuntimeError, "barrier.*all_reduce|all_reduce.*barrier"):
            if self.rank == 1:
                dist.barrier(group)
            loss.backward()

    def shard(self, model, *shape):
        names = ("replicate", "shard")[-len(shape) :]
        mesh = init_device_mesh("cpu", shape, mesh_dim_names=names)
        for module in (model[1], model[3], model):
            fully_shard(module, mesh=mesh)
        return model

    def test_fully_shard(self):
        for shape in [(SIZE,), (2, 2)]:
            shards = train(self.shard(new_model(), *shape), self.part)
            self.assertLess(shards[0].to_local().numel(), shards[0].numel())
            torch.testing.assert_close([each.full_tensor() for each in shards], self.expected)

    def test_a_checkpoint_is_loaded_with_other_shards(self):
        folder = [tempfile.mkdtemp()]
        dist.broadcast_object_list(folder)
        original = new_model(seed=5)
        saved = self.shard(copy.deepcopy(original), SIZE).state_dict()
        checkpoint.save(saved, checkpoint_id=folder[0])
        loaded = self.shard(new_model(), 2, 2).state_dict()
        checkpoint.load(loaded, checkpoint_id=folder[0])
        self.same(
            {name: each.full_tensor() for name, each in loaded.items()}, original.state_dict()
        )
