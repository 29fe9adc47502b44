"""What PyTorch can do with a backend's calls once they go through its dispatcher."""

import json

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from support import (
    COMPILER,
    RANKS,
    SIZE,
    RankTest,
    all_gather_single,
    eventually,
    poison,
    since,
    values,
)
from torch._subclasses import FakeTensorMode
from torch.distributed.tensor.debug import CommDebugMode
from torch.fx.experimental.proxy_tensor import make_fx

import weft


def doubled_sum(tensor):
    tensor = tensor * 2
    dist.all_reduce(tensor)
    return tensor + 1


def calls_so_far():
    return max(call["sequence"] for call in json.loads(weft.history())["collectives"])


class Tracing(RankTest):
    def check(self, function):
        expected = 2 * sum(values(rank, 3) for rank in RANKS) + 1
        self.same(function(values(self.rank, 3)), expected)

    def test_the_group_is_pytorchs_own(self):
        self.assertIs(type(dist.group.WORLD), dist.ProcessGroup)
        self.assertEqual(dist.get_backend(), "weft")

    def test_make_fx(self):
        traced = make_fx(doubled_sum)(torch.zeros(3))
        self.assertIn("c10d.allreduce_", traced.code)
        self.check(traced)

    def test_compile(self):
        self.check(torch.compile(doubled_sum, backend=COMPILER, fullgraph=True))

    def test_export(self):
        class Module(torch.nn.Module):
            def forward(self, tensor):
                return functional.all_reduce(tensor * 2, "sum", dist.group.WORLD) + 1

        self.check(torch.export.export(Module(), (torch.zeros(3),)).module())

    def test_the_operators_that_compiled_code_calls(self):
        output, ops = poison(SIZE * 2), torch.ops._c10d_functional
        name = dist.group.WORLD.group_name
        ops.wait_tensor(
            ops.all_gather_into_tensor_out(values(self.rank, 2), SIZE, name, out=output)
        )
        self.same(output, torch.cat([values(rank, 2) for rank in RANKS]))

    def test_meta_and_fake_tensors_send_nothing(self):
        import torch.distributed._tools.fake_collectives

        dist.barrier()
        before = calls_so_far()
        if self.rank == 0:
            dist.all_reduce(torch.ones(3, device="meta"))
            with FakeTensorMode():
                all_gather_single(torch.empty(SIZE * 3), torch.ones(3))
        self.assertEqual(calls_so_far(), before)
        dist.barrier()

    def test_the_profiler(self):
        with torch.profiler.profile(record_shapes=True) as profile:
            dist.all_reduce(torch.ones(3, 5))
            dist.broadcast(torch.ones(7), 0, async_op=True).wait()
        shapes = {event.name: event.input_shapes for event in profile.events()}
        self.assertIn("c10d::allreduce_", shapes)
        self.assertEqual([shapes["weft:all_reduce"], shapes["weft:broadcast"]], [[[3, 5]], [[7]]])

    def test_comm_debug_mode(self):
        with CommDebugMode() as mode:
            self.check(doubled_sum)
        self.assertEqual(mode.get_comm_counts(), {torch.ops.c10d.allreduce_: 1})

    @since(2, 16)
    def test_the_flight_recorder(self):
        def state():
            trace = json.loads(torch._C._distributed_c10d._dump_fr_trace_json(backend="weft"))
            (entry,) = [each for each in trace["entries"] if each["input_sizes"] == [[1234]]]
            return entry["profiling_name"], entry["state"]

        release = self.hold_back_rank_one()
        work = dist.all_reduce(torch.ones(1234), async_op=True)
        if self.rank != 1:
            self.assertEqual(state(), ("weft:all_reduce", "scheduled"))
        release()
        work.get_future().wait()
        self.assertTrue(eventually(lambda: state() == ("weft:all_reduce", "completed")))
