"""torch.distributed's calls, each against what one process computes."""

import functools
import gc
import inspect
import itertools
import json
import os
import random
import re
import socket
import time
import warnings
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from support import (
    RANKS,
    SIZE,
    RankTest,
    all_gather_single,
    eventually,
    poison,
    premul_sum,
    reduce_scatter_single,
    seeded,
    since,
    values,
)
from torch.distributed import ReduceOp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor
from torch.multiprocessing.reductions import StorageWeakRef

import weft


def total(*shape):
    return sum(values(rank, *shape) for rank in RANKS)


def both_ways(test):
    """Runs a test with blocking calls, and then with async ones."""

    @functools.wraps(test)
    def run(self):
        test(self, lambda call, *args, **kwargs: call(*args, **kwargs))
        test(self, lambda call, *args, **kwargs: call(*args, **kwargs, async_op=True).wait())

    return run


class Collectives(RankTest):
    @both_ways
    def test_all_reduce_with_each_operator(self, do):
        inputs = [values(rank, 5, dtype=torch.int64) + 1 for rank in RANKS]
        for op, combine in [
            (ReduceOp.SUM, torch.add),
            (ReduceOp.PRODUCT, torch.mul),
            (ReduceOp.MIN, torch.minimum),
            (ReduceOp.MAX, torch.maximum),
            (ReduceOp.BAND, torch.bitwise_and),
            (ReduceOp.BOR, torch.bitwise_or),
            (ReduceOp.BXOR, torch.bitwise_xor),
        ]:
            tensor = inputs[self.rank].clone()
            do(dist.all_reduce, tensor, op)
            self.same(tensor, functools.reduce(combine, inputs))
        for op, factor in [(ReduceOp.AVG, 1 / SIZE), (premul_sum(0.5), 0.5)]:
            tensor = values(self.rank, 5)
            do(dist.all_reduce, tensor, op)
            self.same(tensor, total(5) * factor)

    @both_ways
    def test_rooted(self, do):
        for root in RANKS:
            tensor = values(root, 3, 2) if self.rank == root else poison(3, 2)
            do(dist.broadcast, tensor, root)
            self.same(tensor, values(root, 3, 2))

            tensor = values(self.rank, 7)
            do(dist.reduce, tensor, root)
            self.same(tensor, total(7) if self.rank == root else values(self.rank, 7))

            pieces = [poison(2, 3) for _ in RANKS] if self.rank == root else None
            do(dist.gather, values(self.rank, 2, 3), pieces, root)
            if pieces:
                self.same(pieces, [values(rank, 2, 3) for rank in RANKS])

            tensor = poison(2, 3)
            do(dist.scatter, tensor, pieces, root)
            self.same(tensor, values(self.rank, 2, 3))

    @since(2, 16)
    def test_gather_into_one_tensor(self):
        output = poison(SIZE, 3) if self.rank == 2 else None
        dist.gather_single(values(self.rank, 3), output, 2)
        if self.rank == 2:
            self.same(output, torch.stack([values(rank, 3) for rank in RANKS]))

    @both_ways
    def test_all_gather(self, do):
        for rows in ([2] * SIZE, [3, 0, 1, 2]):
            pieces = [poison(count, 3) for count in rows]
            do(dist.all_gather, pieces, values(self.rank, rows[self.rank], 3))
            self.same(pieces, [values(rank, rows[rank], 3) for rank in RANKS])
        expected = torch.stack([values(rank, 5) for rank in RANKS])
        output = poison(SIZE, 5)
        do(all_gather_single, output, values(self.rank, 5))
        self.same(output, expected)
        output = poison(SIZE, 5)
        output[self.rank] = values(self.rank, 5)
        do(all_gather_single, output, output[self.rank])
        self.same(output, expected)

    @both_ways
    def test_reduce_scatter(self, do):
        for rows in ([2] * SIZE, [3, 0, 1, 4]):
            output = poison(rows[self.rank], 3)
            do(dist.reduce_scatter, output, list(values(self.rank, 8, 3).split(rows)))
            self.same(output, total(8, 3).split(rows)[self.rank])
        source, output = values(self.rank, SIZE, 3), poison(3)
        do(reduce_scatter_single, output, source, premul_sum(2.0))
        self.same(output, 2 * total(SIZE, 3)[self.rank])
        self.same(source, values(self.rank, SIZE, 3))

    @both_ways
    def test_all_to_all(self, do):
        output = poison(SIZE, 2)
        do(dist.all_to_all_single, output, values(self.rank, SIZE, 2))
        self.same(output, torch.stack([values(rank, SIZE, 2)[self.rank] for rank in RANKS]))

        choose = random.Random(1)
        for _ in range(5):
            rows = [[choose.randrange(3) for _ in RANKS] for _ in RANKS]
            inputs = [values(rank, sum(rows[rank]), 2) for rank in RANKS]
            expected = [inputs[rank].split(rows[rank])[self.rank] for rank in RANKS]
            sent, received = rows[self.rank], [len(piece) for piece in expected]
            output = poison(sum(received), 2)
            do(dist.all_to_all_single, output, inputs[self.rank], received, sent)
            self.same(output, torch.cat(expected))
            pieces = [poison(count, 2) for count in received]
            do(dist.all_to_all, pieces, list(inputs[self.rank].split(sent)))
            self.same(pieces, expected)

    @both_ways
    def test_coalesced(self, do):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            tensors = [values(self.rank, 3), values(self.rank, 2, 2).T]
            outputs = [[poison(3), poison(2, 2)] for _ in RANKS]
            do(dist.all_gather_coalesced, outputs, tensors)
            self.same(outputs, [[values(rank, 3), values(rank, 2, 2).T] for rank in RANKS])
            do(dist.all_reduce_coalesced, tensors)
            self.same(tensors, [total(3), total(2, 2).T])

    def test_coalescing_manager(self):
        outputs = [poison(1), poison(2)]
        with dist._coalescing_manager(device=torch.device("cpu"), async_ops=True) as manager:
            for output in outputs:
                reduce_scatter_single(output, values(self.rank, SIZE * len(output)))
        manager.wait()
        self.same(outputs, [total(SIZE, count)[self.rank] for count in (1, 2)])

    def test_objects(self):
        objects = [{"rank": rank, "text": "é" * 100 * rank} for rank in RANKS]
        gathered = [None] * SIZE
        dist.all_gather_object(gathered, objects[self.rank])
        self.assertEqual(gathered, objects)
        gathered = [None] * SIZE if self.rank == 2 else None
        dist.gather_object(objects[self.rank], gathered, dst=2)
        self.assertEqual(gathered, objects if self.rank == 2 else None)
        received = [None]
        dist.scatter_object_list(received, gathered, src=2)
        self.assertEqual(received, [objects[self.rank]])
        dist.broadcast_object_list(received, src=3)
        self.assertEqual(received, [objects[3]])
        if self.rank % 2:
            dist.send_object_list([objects[self.rank]], self.previous)
        else:
            dist.recv_object_list(received, self.next)
            self.assertEqual(received, [objects[self.next]])

    def test_barriers_wait_for_the_last_rank(self):
        store = dist.group.WORLD.get_group_store()
        for turn, barrier in enumerate([dist.barrier, dist.monitored_barrier], 1):
            time.sleep(0.1 * (self.rank == 1))
            store.add("arrived", 1)
            barrier()
            self.assertGreaterEqual(store.add("arrived", 0), turn * SIZE)

    def test_history(self):
        dist.all_reduce(torch.ones(4321))
        self.assertIn("4321", str(json.loads(weft.history())))

    def test_short_forms_of_the_groups_methods(self):
        tensor = values(self.rank, 3)
        dist.group.WORLD.broadcast(tensor, 2).wait()
        dist.group.WORLD.allreduce([tensor]).wait()
        dist.group.WORLD.allreduce(tensor, op=ReduceOp.MAX).wait()
        self.same(tensor, SIZE * values(2, 3))
        tensor, minute = values(self.rank, 3), timedelta(minutes=1)
        dist.group.WORLD.reduce(tensor, root=1, op=ReduceOp.MAX, timeout=minute).wait()
        dist.group.WORLD.broadcast(tensor, 1, minute).wait()
        self.same(tensor, values(SIZE - 1, 3))
        group = dist.new_group()
        if self.rank != 2:
            with self.fails("no answer in 100ms"):
                group.barrier(timeout=timedelta(milliseconds=100)).wait()
        dist.barrier()

    def test_splits_that_are_not_lists(self):
        output, ones = poison(SIZE), torch.ones(SIZE, dtype=torch.int64)
        dist.all_to_all_single(output, values(self.rank, SIZE), ones.numpy(), tuple(ones))
        self.same(output, torch.stack([values(rank, SIZE)[self.rank] for rank in RANKS]))


class Tensors(RankTest):
    def test_every_dtype_is_copied(self):
        dtypes = {each for each in vars(torch).values() if isinstance(each, torch.dtype)}
        for dtype in sorted(dtypes, key=str):
            if re.match(r"torch.(q|bits|u?int[1-7]$)", str(dtype)):
                continue
            with self.subTest(dtype), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Some are experimental.
                limit, shape = 2 if dtype == torch.bool else 256, (SIZE, SIZE, dtype.itemsize)
                bits = torch.randint(limit, shape, generator=seeded(1), dtype=torch.uint8)
                output = torch.zeros_like(bits[0])
                dist.all_to_all_single(output.view(dtype), bits[self.rank].view(dtype))
                self.same(output, bits[:, self.rank])
                output = torch.zeros_like(bits)
                dist.all_gather(list(output.view(dtype).unbind(1)), bits[self.rank].view(dtype))
                self.same(output, bits.transpose(0, 1))

    def test_a_dtype_that_cannot_be_checked_is_refused(self):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            scale = 1.0 if self.rank else 0.1
            tensor = torch.quantize_per_tensor(torch.arange(3.0), scale, 0, torch.qint8)
            with self.assertRaisesRegex(RuntimeError, "QuantizedCPU|scale would not travel"):
                dist.broadcast(tensor, 0)
            with self.fails("scale would not travel"):
                dist.group.WORLD.allgather([[tensor.clone() for _ in RANKS]], [torch.zeros(3)])
        with self.fails(r"pass tensor.view\(torch.uint8\)"):
            dist.broadcast(torch.zeros(3, dtype=torch.uint8).view(torch.bits8), 0)

    def test_dtypes_of_one_width_are_told_apart(self):
        for first, others in [
            ("float8_e4m3fn", "float8_e5m2"),
            ("float4_e2m1fn_x2", "uint8"),
            ("int16", "uint16"),
        ]:
            tensor = torch.zeros(4, dtype=torch.uint8)
            tensor = tensor.view(getattr(torch, others if self.rank else first))
            group = dist.new_group()
            with self.fails(rf"(?=.* {first}\[)(?=.* {others}\[)"):
                dist.broadcast(tensor, 0, group)
                dist.barrier(group)

    def test_a_storage_that_is_too_small_is_refused(self):
        for view in (lambda base: base, lambda base: base.T):
            for size in (0, 20):
                tensor = view(values(self.rank, 3, 2))
                tensor.untyped_storage().resize_(size)
                with self.fails(f"needs 24 bytes of storage, but has {size}"):
                    dist.all_reduce(tensor)
                with self.fails("needs 24 bytes"):
                    dist.irecv(tensor, self.previous)
        with self.fails("an output is expanded"):
            all_gather_single(poison(1).expand(SIZE), poison(1))

    def test_a_lazy_clone_leaves_its_original(self):
        original = values(self.rank, 3)
        clone = torch._lazy_clone(original)
        dist.all_reduce(clone)
        self.same([original, clone], [values(self.rank, 3), total(3)])

    def test_every_dtype_is_summed(self):
        names = """int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32
            float64 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu bool
            complex32 complex64 complex128"""
        newer = ["float8_e5m3fnu"] if torch.__version__ >= (2, 16) else []
        for dtype in (getattr(torch, name) for name in names.split() + newer):
            with self.subTest(dtype), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                wide = torch.complex128 if dtype.is_complex else torch.float64
                draws = torch.randint(1, 30, (SIZE, 8), generator=seeded(2))
                inputs = (draws * (1 + 2j if dtype.is_complex else 1)).to(dtype)
                if dtype == torch.bool:
                    inputs = draws > 24
                expected = inputs.to(wide).sum(0)
                if dtype.is_floating_point and weft.members()[0].cluster:
                    # The sum of the second cluster is rounded before it crosses.
                    expected = inputs[0].to(wide) + inputs[1:].to(wide).sum(0).to(dtype).to(wide)
                expected = expected.to(dtype).to(wide)
                output = torch.empty(2, dtype=dtype)
                reduce_scatter_single(output, inputs[self.rank])
                self.same(output.to(wide), expected.view(SIZE, 2)[self.rank])
                dist.all_reduce(inputs[self.rank])
                self.same(inputs[self.rank].to(wide), expected)

    @both_ways
    def test_strided_views_leave_their_neighbours(self, do):
        views = [
            lambda base: base[::2, 1:4],
            lambda base: base.T,
            lambda base: base[:, 2],
            lambda base: base[1:2, 3],
            lambda base: base[2, 2],
            lambda base: base[:0].T,
            lambda base: base.view(1, 1, 2, 1, 3, 1, 1, 1, 5, 1),
        ]
        for view in views:
            base, expected = values(self.rank, 6, 5), values(self.rank, 6, 5)
            do(dist.all_reduce, view(base))
            view(expected).copy_(view(total(6, 5)))
            self.same(base, expected)

    @both_ways
    def test_expanded_views_in_place(self, do):
        tensor = values(self.rank, 2, 1).expand(3, 2, 4)
        do(dist.all_reduce, tensor)
        self.same(tensor, total(2, 1).expand(3, 2, 4))
        tensor = values(self.rank, 2).expand(3, 2)
        do(dist.broadcast, tensor, 1)
        self.same(tensor, values(1, 2).expand(3, 2))

    @both_ways
    def test_an_output_may_overlap_its_input(self, do):
        for start in (0, 1, 2 * self.rank):
            mine = slice(start, start + 2)
            tensor = values(self.rank, 2 * SIZE)
            do(reduce_scatter_single, tensor[mine], tensor)
            self.same(tensor[mine], total(SIZE, 2)[self.rank])
            tensor[mine] = values(self.rank, 2)
            do(all_gather_single, tensor, tensor[mine])
            self.same(tensor, torch.cat([values(rank, 2) for rank in RANKS]))
        tensor = values(self.rank, SIZE + 1)
        do(dist.all_to_all_single, tensor[1:], tensor[:-1])
        self.same(tensor[1:], torch.stack([values(rank, SIZE)[self.rank] for rank in RANKS]))

    def test_coalesced_tensors_may_share_memory(self):
        tensor = values(self.rank, 6)
        tied = [tensor[1:3], tensor[:4], tensor[:4], tensor[2:2], tensor[3:]]
        options = dist.AllreduceCoalescedOptions()
        options.reduceOp = premul_sum(2.0)
        dist.group.WORLD.allreduce_coalesced(tied, options).wait()
        self.same(tensor, 2 * total(6))

    def test_ranks_may_differ_in_strides(self):
        tensor = values(self.rank, 2, 3, 4, 5)
        if self.rank % 2:
            tensor = tensor.contiguous(memory_format=torch.channels_last)
        dist.all_reduce(tensor)
        self.same(tensor, total(2, 3, 4, 5))

    def test_lazy_conjugates_and_negatives(self):
        output = torch.zeros(1, dtype=torch.complex64).conj()
        reduce_scatter_single(output, (values(self.rank, SIZE) * 1j).conj())
        self.same(output.resolve_conj(), total(SIZE)[self.rank, None] * -1j)
        tensor = torch._neg_view(values(self.rank, 3))
        dist.all_reduce(tensor, ReduceOp.MAX)
        self.same(tensor.resolve_neg(), -values(0, 3))
        # Gloo knows nothing of such views, and must still be given their values.
        tensor = values(self.rank, 3)
        output = poison(SIZE * 3)
        all_gather_single(output, torch._neg_view(tensor), dist.new_group(backend="gloo"))
        self.same(output, -torch.cat([values(rank, 3) for rank in RANKS]))

    def test_parameters_and_inference_tensors(self):
        parameter = torch.nn.Parameter(values(self.rank, 3, 2).T)
        with torch.inference_mode():
            inferred = values(self.rank, 3, 2).T
        for tensor in (parameter, inferred):
            dist.all_reduce(tensor, async_op=True).get_future().wait()
            self.same(tensor, total(3, 2).T)

    def test_a_subclass_with_no_memory_of_its_own(self):
        tensor = functional.all_reduce(values(self.rank, 3), "sum", dist.group.WORLD)
        dist.all_reduce(tensor)
        self.same(tensor + 0, SIZE * total(3))

    def test_sparse(self):
        dense = [values(rank, 6, 2) * (torch.arange(6) % 4 < rank)[:, None] for rank in RANKS]
        tensor = dense[self.rank].to_sparse(1)
        dist.all_reduce(tensor)
        self.same(tensor.to_dense(), sum(dense))

    def test_a_large_one(self):
        tensor = torch.arange(3_000_001) + self.rank
        dist.all_reduce(tensor)
        self.assertTrue(torch.equal(tensor, SIZE * torch.arange(3_000_001) + sum(RANKS)))


class Messages(RankTest):
    def test_a_ring_with_tags_out_of_order(self):
        sends = [dist.isend(values(self.rank, 3, 2).T + tag, self.next, tag=tag) for tag in (0, 9)]
        for tag in (9, 0):
            tensor = poison(2, 6)[:, ::2]
            self.assertEqual(dist.recv(tensor, self.previous, tag=tag), self.previous)
            self.same(tensor, values(self.previous, 3, 2).T + tag)
        for work in sends:
            work.wait()

    def test_any_source(self):
        group = dist.new_group([1, 2, 3])
        if self.rank > 1:
            dist.send(values(self.rank, 4), 1, group)
        elif self.rank == 1:
            first, second = poison(4), poison(4)
            source = dist.recv(first, group=group)
            work = dist.irecv(second, group=group)
            work.get_future().wait()
            other = dist.get_global_rank(group, work._source_rank())
            self.assertEqual({source, other}, {2, 3})
            self.same([first, second], [values(source, 4), values(other, 4)])
        dist.barrier()

    def test_a_batch(self):
        left, right = poison(5, dtype=torch.complex64), poison(2, dtype=torch.int16)
        batch = [
            dist.P2POp(dist.isend, values(self.rank, 5) * 1j, self.next),
            dist.P2POp(dist.isend, values(self.rank, 2, dtype=torch.int16), self.previous),
            dist.P2POp(dist.irecv, left, self.previous),
            dist.P2POp(dist.irecv, right, self.next),
        ]
        for work in dist.batch_isend_irecv(batch):
            work.wait()
        self.same(left, values(self.previous, 5) * 1j)
        self.same(right, values(self.next, 2, dtype=torch.int16))


class Works(RankTest):
    def test_a_future_is_complete_once_its_work_is(self):
        for _ in range(100):
            work = dist.all_reduce(values(self.rank, 3), async_op=True)
            future = work.get_future()
            work.wait()
            self.same(future.value(), [total(3)])

    def test_a_backward_pass_does_not_wait_for_a_hooks_future(self):
        release = self.hold_back_rank_one()
        futures, leaf = [], torch.ones(1, requires_grad=True)
        leaf.register_hook(lambda _: futures.append(dist.barrier(async_op=True).get_future()))
        leaf.sum().backward()
        self.assertTrue(self.rank == 1 or not futures[0].done())
        release()
        futures[0].wait()

    def test_a_callback_may_wait_for_a_message(self):
        def receive(_):
            arrival = dist.irecv(poison(2), self.previous).get_future()
            dist.send(values(self.rank, 2), self.next)
            return arrival.wait()[0]

        release = self.hold_back_rank_one()
        chained = dist.barrier(async_op=True).get_future().then(receive)
        release()
        self.same(chained.wait(), values(self.previous, 2))

    def test_a_call_goes_on_after_a_wait_times_out(self):
        release = self.hold_back_rank_one()
        tensor = values(self.rank, 3)
        work = dist.all_reduce(tensor, async_op=True)
        future = work.get_future()
        if self.rank != 1:
            with self.fails("stopped waiting after 50ms"):
                work.wait(timedelta(milliseconds=50))
            self.assertFalse(work.is_completed() or future.done())
        release()
        self.same(future.wait(), [total(3)])
        self.assertTrue(work.is_completed() and work.is_success())
        self.assertEqual(work.result()[0].data_ptr(), tensor.data_ptr())

    def test_a_callback_may_wait_for_another_call(self):
        release = self.hold_back_rank_one()

        def again(future):
            return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

        chained = dist.all_reduce(values(self.rank, 3), async_op=True).get_future().then(again)
        release()
        self.same(chained.wait(), SIZE * total(3))

    def test_a_callback_may_wait_for_its_own_call(self):
        release = self.hold_back_rank_one()
        work, done = dist.all_reduce(values(self.rank, 3), async_op=True), []
        work.get_future_result().add_done_callback(lambda _: done.append(work.wait()))
        future = work.get_future()
        release()
        self.assertTrue(eventually(lambda: done))
        self.same(future.wait(), [total(3)])

    def test_dropped_work_keeps_its_tensors_until_it_is_done(self):
        release = self.hold_back_rank_one()
        source, output = values(self.rank, 100_000), poison(100_000, SIZE)
        storage = StorageWeakRef(source.untyped_storage())
        all_gather_single(output.T, source, async_op=True)
        del source
        gc.collect()
        self.assertTrue(self.rank == 1 or not storage.expired())
        release()
        dist.barrier()
        self.assertTrue(eventually(storage.expired))
        self.same(output.T, torch.stack([values(rank, 100_000) for rank in RANKS]))


class Order(RankTest):
    """Async calls take effect in the order they were made, whatever copies they need."""

    def test_calls_on_one_tensor(self):
        for dtype in (torch.int32, torch.int16, torch.float8_e4m3fn):
            release = self.hold_back_rank_one()
            tensor = torch.ones(2, 3).to(dtype)
            works = [dist.all_reduce(view, async_op=True) for view in (tensor.T, tensor)]
            release()
            dist.all_reduce(tensor.T)
            for work in works:
                work.wait()
            self.same(tensor.float(), torch.full((2, 3), 64.0))

    def test_outputs_are_complete_before_a_later_call_and_never_written_again(self):
        release = self.hold_back_rank_one()
        pieces = [poison(2) for _ in RANKS]
        gathering = dist.all_gather(pieces, values(self.rank, 2), async_op=True)
        later = dist.barrier(async_op=True)
        release()
        later.wait()
        self.same(pieces, [values(rank, 2) for rank in RANKS])
        pieces[0].fill_(7)
        dist.barrier()
        gathering.wait()
        self.same(pieces[0], torch.full([2], 7.0))

    def test_random_calls_on_views_of_one_tensor(self):
        views = [
            lambda base: base,
            lambda base: base.T,
            lambda base: base[::2],
            lambda base: base[:, 1:3],
            lambda base: base[1:3],
        ]
        for seed in range(10):
            choose = random.Random(seed)
            everyones = [values(rank, SIZE, SIZE, dtype=torch.float64) for rank in RANKS]
            mine, works = everyones[self.rank].clone(), []
            for _ in range(8):
                view, root, kind = choose.choice(views), choose.choice(RANKS), choose.randrange(4)
                parts = [view(each) for each in everyones]
                wait = {"async_op": choose.random() < 0.8}
                if kind == 0:
                    works.append(dist.all_reduce(view(mine), **wait))
                    result = sum(parts)
                elif kind == 1:
                    works.append(dist.all_reduce(view(mine), premul_sum(0.5), **wait))
                    result = sum(parts) / 2
                elif kind == 2:
                    works.append(dist.broadcast(view(mine), root, **wait))
                    result = parts[root].clone()
                else:
                    works.append(dist.all_gather(list(mine.unbind(1)), mine[root], **wait))
                    parts, result = everyones, torch.stack([each[root] for each in everyones], 1)
                for part in parts:
                    part.copy_(result)
                # So that the ranks' values differ again.
                works.append(dist.reduce(mine.T, root, **wait))
                everyones[root] = sum(everyones)
            for work in filter(None, reversed(works)):
                work.wait()
            self.same(mine, everyones[self.rank])

    def test_a_storage_cannot_be_resized_under_a_call(self):
        release = self.hold_back_rank_one()
        tensor = values(self.rank, 3)
        for _ in range(2):
            dist.all_reduce(tensor, ReduceOp.MAX, async_op=True)
        if self.rank != 1:
            with self.assertRaisesRegex(RuntimeError, "not resizable"):
                tensor.untyped_storage().resize_(0)
        release()
        dist.barrier()
        self.same(tensor.resize_(1000)[:3], values(SIZE - 1, 3))

    def test_a_call_holds_the_storage_that_it_was_given(self):
        count = 4 << 20
        if self.rank == 0:
            tensor = torch.full([count], 7.0)
            work = dist.isend(tensor, 1)
            tensor.data = torch.empty(0)
            others = [torch.full([count], 9.0) for _ in range(3)]
            dist.barrier()
            work.wait()
            del others
        else:
            dist.barrier()
        if self.rank == 1:
            tensor = poison(count)
            dist.recv(tensor, 0)
            self.assertTrue((tensor == 7).all())


class Groups(RankTest):
    def test_members(self):
        group = dist.new_group([1, 3])
        places = [None] * SIZE
        place = self.rank, socket.gethostname().lower(), os.environ.get("WEFT_CLUSTER", "")
        dist.all_gather_object(places, weft.Member(*place, os.getpid()))
        self.assertEqual(weft.members(), places)
        if self.rank % 2:
            self.assertEqual(weft.members(group), places[1::2])
        else:
            self.assertRaisesRegex(ValueError, "this rank in it", weft.members, group)

    def test_splitting(self):
        if torch.__version__ >= (2, 16):
            half = dist.split_group(split_ranks=[[0, 2], [1, 3]])
        else:  # Before that, the function wants a GPU.
            half = dist.group.WORLD.split_group([self.rank % 2, self.rank % 2 + 2])
        tensor = values(self.rank, 3)
        half.allreduce([tensor]).wait()
        self.same(tensor, values(self.rank % 2, 3) + values(self.rank % 2 + 2, 3))
        alone = half.split_group([1], timeout=timedelta(seconds=7))
        if self.rank < 2:
            self.assertIsNone(alone)
        else:
            self.assertEqual([each.job_rank for each in weft.members(alone)], [self.rank])
            timeouts = [each._get_backend(tensor.device).options._timeout for each in (alone, half)]
            self.assertEqual(timeouts, [timedelta(seconds=7), dist.default_pg_timeout])

    def test_subgroups(self):
        unsorted = "sort_ranks" in inspect.signature(dist.new_group).parameters
        for ranks in [[3, 0], *map(list, itertools.combinations(RANKS, 3)), [2]]:
            group = dist.new_group(ranks, sort_ranks=False) if unsorted else dist.new_group(ranks)
            ranks = ranks if unsorted else sorted(ranks)
            if self.rank in ranks:
                output = poison(len(ranks), 2)
                all_gather_single(output, values(self.rank, 2), group)
                self.same(output, torch.stack([values(rank, 2) for rank in ranks]))
                dist.destroy_process_group(group)
                with self.fails("was destroyed"):
                    group.barrier()

    def test_a_gloo_group_beside_them(self):
        group = dist.new_group(backend="gloo")
        tensor = values(self.rank, 3)
        dist.all_reduce(tensor, group=group)
        dist.all_reduce(tensor)
        dist.monitored_barrier(group)
        self.same(tensor, SIZE * total(3))

    def test_the_store(self):
        store = dist.PrefixStore(f"mine/{self.rank}", dist.group.WORLD.get_group_store())
        self.assertEqual(store.compare_set("key", "absent", "a"), b"absent")
        self.assertFalse(store.check(["key"]))
        self.assertEqual(store.compare_set("key", "", "a"), b"a")
        self.assertEqual(store.compare_set("key", "wrong", "b"), b"a")
        store.set("key", b"\xff\0")
        self.assertEqual(store.get("key"), b"\xff\0")
        self.assertGreater(store.num_keys(), 0)
        self.assertTrue(store.delete_key("key"))
        with self.assertRaises(dist.DistStoreError):
            store.wait(["key"], timedelta(milliseconds=10))

    def test_a_device_mesh(self):
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("rows", "columns"))
        whole = values(1, 6, 4)
        sharded = distribute_tensor(
            whole if self.rank == 0 else poison(6, 4), mesh, [Shard(0), Shard(1)]
        )
        self.same(sharded.to_local(), whole.chunk(2)[self.rank // 2].chunk(2, 1)[self.rank % 2])
        product = sharded @ sharded.T
        self.assertIn(Partial(), product.placements)
        self.same(
            product.redistribute(mesh, [Replicate(), Shard(0)]).full_tensor(), whole @ whole.T
        )


class Errors(RankTest):
    def test_a_disagreement_shows_both_sides(self):
        group = dist.new_group()
        tensor = torch.zeros(998 if self.rank == 2 else 1000)
        with self.fails(r"rank 2 .* passed float32\[998\], rank 0 passed float32\[1000\]"):
            dist.all_reduce(tensor, group=group, async_op=True).get_future().wait()
        with self.fails(r"float32\[998\]"):
            dist.barrier(group)

    def test_a_mistake_that_every_rank_makes_leaves_the_group_usable(self):
        with self.fails("6 rows cannot be split evenly among 4 ranks"):
            dist.all_to_all_single(poison(6), poison(6))
        with self.fails("the output has 7 elements"):
            all_gather_single(poison(7), poison(2))
        with self.fails("complex numbers cannot be reduced with max"):
            dist.reduce(torch.ones(1) * 1j, 0, ReduceOp.MAX)
        with self.fails("PREMUL_SUM needs floating-point numbers, not int64"):
            dist.all_reduce(torch.arange(3), premul_sum(0.5))
        with self.fails("its timeout is zero"):
            dist.monitored_barrier(timeout=timedelta(0))
        dist.barrier()

    def test_one_ranks_mistake_is_told_to_the_others(self):
        group = dist.new_group()
        splits = [1, 1, 1, 2 if self.rank == 3 else 1]
        with self.fails(r"4 rows cannot be split as \[1, 1, 1, 2\]"):
            dist.all_to_all_single(poison(4), poison(4), None, splits, group)

    def test_a_timeout_of_zero_waits_for_nobody(self):
        group = dist.new_group()
        release = self.hold_back_rank_one()
        with self.fails("its timeout is zero"):
            dist.monitored_barrier(group, timedelta(0))
        release()

    def test_a_timeout_names_the_absent_rank(self):
        group = dist.new_group()
        group.set_timeout(timedelta(seconds=0.5))
        if self.rank != 2:
            with self.fails("no answer in 500ms; .*rank 2 .* is alive"):
                dist.all_reduce(torch.ones(1), group=group)
        dist.barrier()
