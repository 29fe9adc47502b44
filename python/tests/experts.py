"""weft.moe, against a layer that has every expert in one process."""

import copy
import functools
import tempfile

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from support import COMPILER, RANKS, SIZE, RankTest, seeded, values
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.nn.parallel import DistributedDataParallel

import weft

LOCAL, HIDDEN, TOP_K = 2, 5, 3
EXPERTS = LOCAL * SIZE


def one_process(tokens, ids, weights, matrices):
    outputs = torch.einsum("th,tkhw->tkw", tokens, matrices[ids]).tanh()
    return (outputs * (weights * (ids >= 0))[..., None]).sum(1)


def spread_out(tokens, ids, weights, matrices, **options):
    routed = weft.moe.dispatch(tokens, ids, EXPERTS, **options)
    pairs = zip(routed.split(), matrices, strict=True)
    outputs = [(rows @ matrix).tanh() for rows, matrix in pairs if len(rows)]
    # As in many models, an expert with no rows is left out of the graph.
    outputs = torch.cat(outputs) if outputs else torch.empty(0, HIDDEN)
    return weft.moe.combine(outputs, weights, routed)


def gradient(tensor):
    return torch.zeros_like(tensor) if tensor.grad is None else tensor.grad


class MixtureOfExperts(nn.Module):
    """The manual's example. Each expert's weights depend only on its index."""

    def __init__(self, seed=0):
        super().__init__()

        def make_expert(index):
            torch.manual_seed(seed + index)
            return nn.Sequential(nn.Linear(HIDDEN, HIDDEN), nn.Tanh())

        self.experts = weft.moe.LocalExperts(make_expert, EXPERTS)
        self.make_expert = make_expert
        torch.manual_seed(seed + 100)
        self.router = nn.Linear(HIDDEN, EXPERTS)

    def forward(self, tokens):
        weights, ids = self.router(tokens).softmax(-1).topk(2)
        routed = weft.moe.dispatch(tokens, ids, self.experts.num_experts)
        return weft.moe.combine(self.experts(routed), weights, routed)


class Dense(nn.Module):
    """The same model in one process."""

    def __init__(self, spread):
        super().__init__()
        self.experts = nn.ModuleList(map(spread.make_expert, range(EXPERTS)))
        self.router = copy.deepcopy(spread.router)

    def forward(self, tokens):
        weights, ids = self.router(tokens).softmax(-1).topk(2)
        outputs = torch.stack([expert(tokens) for expert in self.experts], 1)
        return (outputs.take_along_dim(ids[..., None], 1) * weights[..., None]).sum(1)


def train(model, optimizer, part=slice(None), steps=range(3)):
    for step in steps:
        tokens = torch.randn(3 * SIZE, HIDDEN, generator=seeded(step))[part]
        optimizer.zero_grad()
        (model(tokens) - tokens).square().mean().backward()
        optimizer.step()


def with_momentum(model):
    return torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.5)


class Layers(RankTest):
    def check(self, model, dense):
        expected = dense.state_dict()
        self.assertEqual(len(model.state_dict()), 2 + 2 * LOCAL)
        for name, actual in model.state_dict().items():
            torch.testing.assert_close(actual, expected[name], msg=name)

    def check_training(self, wrap):
        model = MixtureOfExperts()
        dense = Dense(model)
        train(dense, with_momentum(dense))
        wrapped = wrap(weft.moe.exclude_from_ddp(model))
        train(wrapped, with_momentum(model), slice(self.rank, None, SIZE))
        self.check(model, dense)

    def test_under_ddp(self):
        self.check_training(DistributedDataParallel)

    def test_compiled_under_ddp(self):
        torch.compiler.reset()
        self.check_training(
            lambda model: torch.compile(DistributedDataParallel(model), backend=COMPILER)
        )

    def test_one_graph_under_ddp(self):
        def wrap(model):
            model.compile(backend=COMPILER, fullgraph=True)
            return DistributedDataParallel(model)

        torch.compiler.reset()
        self.check_training(wrap)

    def test_compiled_as_one_graph(self):
        torch.compiler.reset()
        model = MixtureOfExperts()
        tokens = torch.randn(3 + self.rank, HIDDEN, generator=seeded(self.rank))
        # Only rank 1 wants the tokens' gradient, and rank 3 is not compiled.
        tokens.requires_grad_(self.rank == 1)
        leaves = [each for each in (tokens, *model.parameters()) if each.requires_grad]
        compiled = torch.compile(model, backend=COMPILER, fullgraph=True)
        results = []
        for each in (model, model if self.rank == 3 else compiled):
            each(tokens).square().sum().backward()
            results.append([leaf.grad for leaf in leaves])
            for leaf in leaves:
                leaf.grad = None
        torch.testing.assert_close(*results)

    def test_exported(self):
        model, tokens = MixtureOfExperts(), torch.randn(6, HIDDEN, generator=seeded(self.rank))
        with torch.no_grad():
            exported = torch.export.export(model, (torch.zeros_like(tokens),)).module()
            torch.testing.assert_close(exported(tokens), Dense(model)(tokens))

    def test_ddp_that_would_overwrite_the_experts_is_an_error(self):
        torch.compiler.reset()
        for model in [
            MixtureOfExperts(),
            nn.Sequential(weft.moe.exclude_from_ddp(MixtureOfExperts())),
            torch.compile(weft.moe.exclude_from_ddp(MixtureOfExperts()), backend="eager"),
        ]:
            with self.assertRaisesRegex(Exception, "exclude_from_ddp"):
                DistributedDataParallel(model)(torch.ones(1, HIDDEN))

    def test_gradients_are_averaged_after_the_parameters_change(self):
        def copied(model):
            return copy.deepcopy(weft.moe.exclude_from_ddp(model))

        def assigned(model):
            weft.moe.exclude_from_ddp(model).load_state_dict(model.state_dict(), assign=True)
            return model

        def unfrozen(model):
            return weft.moe.exclude_from_ddp(model.requires_grad_(False)).requires_grad_()

        for change in (copied, assigned, unfrozen):
            model = change(MixtureOfExperts())
            dense = Dense(model)
            train(dense, with_momentum(dense))
            train(
                DistributedDataParallel(model), with_momentum(model), slice(self.rank, None, SIZE)
            )
            self.check(model, dense)

    def test_clipping_is_by_the_norm_with_all_experts(self):
        model = MixtureOfExperts()
        dense, wrapped = Dense(model), DistributedDataParallel(weft.moe.exclude_from_ddp(model))
        tokens = torch.randn(3 * SIZE, HIDDEN, generator=seeded(1))
        dense(tokens).square().mean().backward()
        wrapped(tokens[self.rank :: SIZE]).square().mean().backward()
        norm = nn.utils.clip_grad_norm_(dense.parameters(), 0.01)
        self.assertGreater(norm, 0.02)
        torch.testing.assert_close(weft.moe.clip_grad_norm_(wrapped, 0.01), norm)
        for name, parameter in model.named_parameters():
            torch.testing.assert_close(parameter.grad, dense.get_parameter(name).grad)

    def test_a_checkpoint_keeps_every_expert(self):
        folder = [tempfile.mkdtemp()]
        dist.broadcast_object_list(folder)
        part, flat = (
            slice(self.rank, None, SIZE),
            StateDictOptions(flatten_optimizer_state_dict=True),
        )

        def start(seed):
            model = DistributedDataParallel(weft.moe.exclude_from_ddp(MixtureOfExperts(seed)))
            return model, with_momentum(model)

        def state_of(*run):
            return dict(
                zip(("model", "optimizer"), get_state_dict(*run, options=flat), strict=True)
            )

        first, second = start(0), start(50)
        dense = Dense(first[0].module)
        train(dense, with_momentum(dense), steps=range(4))
        train(*first, part, range(2))
        checkpoint.save(state_of(*first), checkpoint_id=folder[0])
        state = state_of(*second)
        checkpoint.load(state, checkpoint_id=folder[0])
        set_state_dict(
            *second,
            model_state_dict=state["model"],
            optim_state_dict=state["optimizer"],
            options=flat,
        )
        train(*second, part, range(2, 4))
        self.check(second[0].module, dense)


class Experts(RankTest):
    def check(self, counts, used=EXPERTS, learn_tokens=True, **options):
        """Two layers, forward and backward. Only the first `used` experts get tokens."""
        draw = seeded(sum(counts))
        tokens, scale = torch.randn(2, sum(counts), HIDDEN, generator=draw)
        ids = torch.randint(-1, used, (sum(counts), TOP_K), generator=draw)
        weights = torch.rand(ids.shape, generator=draw)
        matrices = torch.randn(EXPERTS, HIDDEN, HIDDEN, generator=draw) / 2
        first = sum(counts[: self.rank])
        mine = slice(first, first + counts[self.rank])
        parts = mine, mine, slice(LOCAL * self.rank, LOCAL * (self.rank + 1))

        def run(layer, parts, **options):
            x, w, m = leaves = [
                whole[part].clone()
                for whole, part in zip((tokens, weights, matrices), parts, strict=True)
            ]
            x.requires_grad_(learn_tokens and len(x) > 0)
            w.requires_grad_(len(w) > 0)
            m.requires_grad_()
            y = layer(layer(x, ids[parts[0]], w, m, **options), ids[parts[0]], w, m, **options)
            (y * scale[parts[0]]).sum().backward()
            return y, [gradient(leaf) for leaf in leaves]

        expected, of_wholes = run(one_process, [slice(None)] * 3)
        actual, of_parts = run(spread_out, parts, **options)
        torch.testing.assert_close(actual, expected[mine])
        for of_part, of_whole, part in zip(of_parts, of_wholes, parts, strict=True):
            torch.testing.assert_close(of_part, of_whole[part])

    def test_values_and_gradients(self):
        self.check([5, 9, 1, 4])
        self.check([5, 9, 1, 4], pad_to=4)
        self.check([3, 3, 3, 3], learn_tokens=False)

    def test_ranks_with_no_tokens_or_no_rows(self):
        self.check([0, 6, 0, 2])
        self.check([4, 3, 0, 2], used=1)  # Rank 2 has neither.
        self.check([4, 3, 0, 2], used=1, learn_tokens=False)

    def test_second_derivatives(self):
        """A gradient penalty. With `used` of 1, only rank 0 has rows."""
        counts = [3, 5, 1, 2]
        first = sum(counts[: self.rank])
        mine = slice(first, first + counts[self.rank])
        parts = mine, mine, slice(LOCAL * self.rank, LOCAL * (self.rank + 1))
        for used, options in [(EXPERTS, {}), (EXPERTS, {"pad_to": 4}), (1, {})]:
            draw = seeded(used)
            ids = torch.randint(-1, used, (sum(counts), TOP_K), generator=draw)
            wholes = (
                torch.randn(sum(counts), HIDDEN, generator=draw),
                torch.rand(ids.shape, generator=draw),
                torch.randn(EXPERTS, HIDDEN, HIDDEN, generator=draw) / 2,
            )
            results = []
            for layer, chosen in [
                (one_process, [slice(None)] * 3),
                (functools.partial(spread_out, **options), parts),
            ]:
                x, w, m = leaves = [
                    whole[part].clone().requires_grad_()
                    for whole, part in zip(wholes, chosen, strict=True)
                ]
                loss = layer(x, ids[chosen[0]], w, m).square().sum()
                slopes = torch.autograd.grad(loss, [x, w], create_graph=True)
                penalty = sum(each.square().sum() for each in slopes)
                results.append(torch.autograd.grad(penalty, leaves, materialize_grads=True))
            for whole, actual, part in zip(*results, parts, strict=True):
                torch.testing.assert_close(actual, whole[part], rtol=1e-4, atol=1e-4)

    def test_a_fair_capacity_and_the_dropped_slots(self):
        ids = torch.tensor([0] * (1 if self.rank == 0 else 5) + [-1])[:, None]
        tokens = values(self.rank, len(ids), 2)
        routed = weft.moe.dispatch(tokens, ids, EXPERTS, capacity=7, capacity_rule="fair")
        kept = [1, 2, 2, 2]
        if self.rank == 0:
            self.same(routed.rows, torch.cat([values(rank, kept[rank], 2) for rank in RANKS]))
        place = torch.arange(len(ids))[:, None]
        self.same(routed.ids, torch.where(place < kept[self.rank], 0, -1))
        self.same(routed.dropped, (place >= kept[self.rank]) & (ids == 0))
        with self.fails('capacity_rule is "rank_order" or "fair"'):
            weft.moe.dispatch(tokens, ids, EXPERTS, capacity_rule="even")

    def test_scales_travel_with_their_tokens(self):
        ids = torch.tensor([[LOCAL * self.next + 1], [LOCAL * self.next]])
        tokens, scales = values(0, 2, 3).to(torch.float8_e4m3fn), values(self.rank, 2, 1)
        routed = weft.moe.dispatch(tokens, ids, EXPERTS, scales=scales)
        self.same(routed.rows.float(), tokens.float().flip(0))
        self.same(routed.scales, values(self.previous, 2, 1).flip(0))
        with self.fails("scales get no gradient"):
            weft.moe.dispatch(tokens, ids, EXPERTS, scales=scales.requires_grad_())

    def test_narrow_partials_round_before_they_travel(self):
        there, here = LOCAL * self.next, LOCAL * self.rank
        tokens = torch.ones(1, 1, dtype=torch.bfloat16)
        routed = weft.moe.dispatch(tokens, torch.tensor([[there, there, here]]), EXPERTS)
        weights = torch.tensor([[256.0, 1.0, -256.0]])  # bfloat16 has no 257.
        self.assertEqual(weft.moe.combine(routed.rows, weights, routed), 1)
        self.assertEqual(weft.moe.combine(routed.rows, weights, routed, narrow_partials=True), 0)

    def test_global_scatter_and_gather(self):
        counts = torch.randint(3, (SIZE, EXPERTS), generator=seeded(3))
        inputs = [values(rank, int(counts[rank].sum()), 2) for rank in RANKS]
        experts = range(LOCAL * self.rank, LOCAL * (self.rank + 1))
        pieces = [inputs[rank].split(counts[rank].tolist()) for rank in RANKS]
        expected = torch.cat([pieces[rank][expert] for expert in experts for rank in RANKS])
        local = counts[self.rank]
        both = local, weft.moe.global_count(local)
        self.same(both[1], counts[:, experts].flatten())
        self.same(weft.moe.global_scatter(inputs[self.rank], *both), expected)

        def cubes(x):
            return weft.moe.global_gather(weft.moe.global_scatter(x, *both) ** 3, *both)

        x = inputs[self.rank].double().requires_grad_()
        (slope,) = torch.autograd.grad(cubes(x).sum(), x, create_graph=True)
        self.same([slope, *torch.autograd.grad(slope.sum(), x)], [3 * x**2, 6 * x])
        torch.compile(cubes, backend=COMPILER, fullgraph=True)(x).sum().backward()
        self.same(x.grad, 3 * x**2)

    def test_forward_mode_is_refused(self):
        tokens, forward_ad = torch.ones(1, 2), torch.autograd.forward_ad
        with forward_ad.dual_level(), self.fails("no forward-mode derivatives"):
            weft.moe.dispatch(forward_ad.make_dual(tokens, tokens), tokens.long(), EXPERTS)

    def test_a_view_is_read_after_the_calls_before(self):
        release = self.hold_back_rank_one()
        rows, ones = torch.ones(2, SIZE).T, torch.ones(SIZE, dtype=torch.int64)
        dist.all_reduce(rows, async_op=True)
        release()
        with torch.no_grad():
            self.same(weft.moe.global_scatter(rows, ones, ones), torch.full((SIZE, 2), 4.0))

    def test_layout_and_capacity(self):
        ids = torch.tensor([[[0], [0]], [[3], [-1]]])
        routed = weft.moe.dispatch(values(self.rank, 2, 2, 3), ids, EXPERTS, capacity=5)
        self.assertEqual(routed.counts, [[5, 0], [0, 4], [0, 0], [0, 0]][self.rank])
        if self.rank == 0:
            self.same(routed.rows, torch.cat([values(rank, 2, 3) for rank in RANKS])[:5])
        sums = weft.moe.combine(routed.rows, torch.ones(2, 2, 1, dtype=torch.bfloat16), routed)
        kept = torch.tensor([[self.rank <= 2, self.rank <= 1], [True, False]])
        self.same(sums, values(self.rank, 2, 2, 3) * kept[..., None])
        self.assertFalse(sums.requires_grad)

    def test_narrow_and_strided_tokens(self):
        ids = torch.full((3, 1), LOCAL * self.next, dtype=torch.int32)
        for dtype in (torch.bfloat16, torch.float8_e4m3fn):
            tokens = [(values(0, 2, 3) + rank).to(dtype).T for rank in RANKS]
            routed = weft.moe.dispatch(tokens[self.rank], ids, EXPERTS)
            self.same(routed.rows.float(), tokens[self.previous].float())

    def test_weights_in_another_order_than_the_ids_are_refused(self):
        ids = torch.zeros(2, 3, 1, dtype=torch.int64)
        routed = weft.moe.dispatch(torch.ones(2, 3, 4), ids, EXPERTS)
        with self.fails(r"the shape of the ids, \[2, 3, 1\], not .* and \[3, 2, 1\]"):
            weft.moe.combine(routed.rows, torch.ones(3, 2, 1), routed)

    def test_a_wrong_id_is_told_to_every_rank(self):
        ids = torch.tensor([[EXPERTS if self.rank == 1 else 0]])
        with self.fails("token 0 has the expert id 8"):
            weft.moe.dispatch(torch.ones(1, 2), ids, EXPERTS, dist.new_group())
