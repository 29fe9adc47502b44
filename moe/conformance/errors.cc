// Wrong arguments, and ranks that disagree.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/moe/conformance/suite.h"
#include "weft/moe/dispatcher.h"
#include "weft/moe/global_exchange.h"

namespace weft::testing {
namespace {

using enum DType;
using ::testing::AllOf;
using ::testing::ContainsRegex;

constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;

// A right dispatch and combine of two tokens, for a case to spoil.
struct Calls {
  explicit Calls(Seat& seat)
      : fixture(seat.fixture),
        tokens(fixture.Poisoned(kFloat16, {2, 4})),
        ids(fixture.Put(kInt32, {0, 1, 1, 0}, {2, 2})),
        weights(fixture.Poisoned(kFloat32, {2, 2})),
        experts{2 * seat.size},
        dispatch{.run = seat.run},
        combine{.run = seat.run} {}

  absl::Status Run(moe::Dispatcher& dispatcher) {
    WEFT_ASSIGN_OR_RETURN(const moe::Dispatched in,
                          dispatcher.Dispatch(tokens, ids, experts, dispatch));
    const Tensor outputs = fixture.Poisoned(
        output_dtype, {in.plan.rows() + extra_rows, output_width});
    WEFT_RETURN_IF_ERROR(
        (backward ? dispatcher.DispatchBackward(outputs, in.plan, combine)
                  : dispatcher.Combine(outputs, weights, in.plan, combine))
            .status());
    return dispatcher.Wait();
  }

  Fixture& fixture;
  Tensor tokens;
  Tensor ids;
  Tensor weights;
  moe::Experts experts;
  moe::DispatchOptions dispatch;
  moe::CombineOptions combine;
  DType output_dtype = kFloat16;
  int64_t output_width = 4;
  int64_t extra_rows = 0;
  bool backward = false;
};

struct Mistake {
  std::function<void(Calls&)> make;
  std::string message;
};

TEST_P(MoeErrors, RanksThatDisagreeAllHearBothSides) {
  const std::vector<Mistake> mistakes = {
      {[](Calls& c) { c.experts.count *= 2; },
       "passed [0-9]+ experts, rank 0 passed [0-9]+ experts"},
      {[](Calls& c) { c.ids = c.fixture.Put(kInt32, {0, 1}, {2, 1}); },
       "passed top-1 ids, rank 0 passed top-2 ids"},
      {[](Calls& c) { c.experts.capacity = 5; },
       "passed capacity 5, rank 0 passed no capacity"},
      {[](Calls& c) { c.experts.capacity_rule = moe::CapacityRule::kFair; },
       "passed the fair capacity rule, rank 0 passed the rank-order"},
      {[](Calls& c) { c.tokens = c.fixture.Poisoned(kBFloat16, {2, 4}); },
       "passed bfloat16, rank 0 passed float16"},
      {[](Calls& c) { c.tokens = c.fixture.Poisoned(kFloat16, {2, 8}); },
       "passed hidden size 8, rank 0 passed hidden size 4"},
      {[](Calls& c) { c.dispatch.scales = c.weights; },
       "passed scales of float32.2. a row, rank 0 passed no scales"},
      {[](Calls& c) { c.output_dtype = kBFloat16; },
       "passed bfloat16, rank 0 passed float16"},
      {[](Calls& c) { c.output_width = 5; },
       "passed hidden size 5, rank 0 passed hidden size 4"},
      {[](Calls& c) { c.combine.narrow_partials = true; },
       "set narrow_partials, rank 0 did not"},
      {[](Calls& c) { c.backward = true; },
       "called dispatch_backward, rank 0 called combine"}};
  Run([&](Seat& seat) {
    moe::Dispatcher dispatcher(seat.world);
    for (const auto& [make, message] : mistakes) {
      Calls calls(seat);
      if (seat.rank == seat.size - 1) make(calls);
      const absl::Status status = calls.Run(dispatcher);
      EXPECT_EQ(status.code(), kInvalid);
      EXPECT_THAT(
          status.ToString(),
          ContainsRegex(absl::StrCat("rank ", seat.size - 1, " .* ", message)));
    }
    EXPECT_OK(Calls(seat).Run(dispatcher));
  });
}

// The two plans move as many rows between every pair of ranks.
TEST_P(MoeErrors, RanksThatUseDifferentPlansAllHear) {
  Run([](Seat& seat) {
    moe::Dispatcher dispatcher(seat.world);
    const Calls calls(seat);
    ASSERT_OK_AND_ASSIGN(
        const moe::Plan first,
        dispatcher.MakePlan(calls.ids, calls.experts, seat.run));
    ASSERT_OK_AND_ASSIGN(
        const moe::Plan second,
        dispatcher.MakePlan(seat.fixture.Put(kInt32, {1, 0, 0, 1}, {2, 2}),
                            calls.experts, seat.run));
    const moe::Plan& plan = seat.rank == 1 ? second : first;
    const Tensor outputs = seat.fixture.Poisoned(kFloat16, {plan.rows(), 4});
    const auto differ = AllOf(FailsWith(kInvalid, ") passed plan #"),
                              FailsWith(kInvalid, "rank 0 passed plan #"));
    EXPECT_THAT(dispatcher.Dispatch(calls.tokens, plan, calls.dispatch),
                differ);
    EXPECT_THAT(dispatcher.Combine(outputs, calls.weights, plan, calls.combine),
                differ);
    EXPECT_THAT(dispatcher.DispatchBackward(outputs, plan, calls.combine),
                differ);
    EXPECT_THAT(dispatcher.CombineBackward(calls.tokens, outputs, calls.weights,
                                           plan, {.run = seat.run}),
                differ);

    const auto foreign = FailsWith(kInvalid, "not made by this Dispatcher");
    EXPECT_THAT(moe::Dispatcher(seat.world).Dispatch(calls.tokens, first),
                foreign);
    EXPECT_THAT(dispatcher.Dispatch(calls.tokens, moe::Plan()), foreign);
  });
}

std::vector<Mistake> WrongArguments() {
  return {
      {[](Calls& c) { c.ids = c.fixture.Put(kInt64, {0, 1, -2, 0}, {2, 2}); },
       "token 1 has the expert id -2 in slot 0"},
      {[](Calls& c) { c.dispatch.out = c.fixture.Poisoned(kInt32, {999}); },
       "it must have room for float16["},
      {[](Calls& c) { c.extra_rows = 1; }, "rows for this rank's experts"},
      {[](Calls& c) {
         c.ids = c.fixture.Put(kInt32, Floats(4, c.experts.count), {2, 2});
       },
       "in slot 0; ids go from 0 to"},
      {[](Calls& c) { c.ids = c.weights; }, "ids must be int32 or int64"},
      {[](Calls& c) { c.ids = c.fixture.Poisoned(kInt32, {2, 0}); },
       "top_k 1 or more"},
      {[](Calls& c) { c.experts.count = 0; }, "the number of experts is 0"},
      {[](Calls& c) { ++c.experts.count; }, "cannot be shared equally"},
      {[](Calls& c) { c.experts.capacity = -1; }, "capacity is -1"},
      {[](Calls& c) { c.experts.capacity_rule = moe::CapacityRule{7}; },
       "capacity_rule is 7"},
      {[](Calls& c) { c.output_dtype = kFloat8E5M2; },
       "sums take float32, float16 or bfloat16"},
      {[](Calls& c) { c.experts.pad_to = 0; }, "pad_to is 0"},
      {[](Calls& c) { c.tokens = c.fixture.Poisoned(kFloat16, {8}); },
       "the plan has 2 tokens on this rank"},
      {[](Calls& c) { c.dispatch.scales = c.fixture.Poisoned(kFloat32, {3}); },
       "scales is float32[3]"},
      {[](Calls& c) { c.dispatch.scales_out = c.weights; }, "no scales"},
      {[](Calls& c) { c.output_dtype = kInt8; }, "sums take float32"},
      {[](Calls& c) { c.weights = c.fixture.Poisoned(kFloat16, {2, 2}); },
       "the plan needs float32[2, 2]"},
      {[](Calls& c) { c.combine.out = c.fixture.Poisoned(kFloat16, {7}); },
       "it must have room for float16[2, 4]"},
      {[](Calls& c) {
         c.output_dtype = kFloat32;
         c.output_width = 2;
         c.combine.out = c.weights;
       },
       "it overlaps weights"},
      {[](Calls& c) {
         c.combine.out =
             *Tensor::Wrap(c.tokens.data(), kFloat16, {8},
                           {.device = &c.tokens.device(), .read_only = true});
       },
       "it is read-only"}};
}

TEST_P(MoeErrors, AGroupOutlivesAMistakeThatEveryRankMakes) {
  Run([](Seat& seat) {
    moe::Dispatcher dispatcher(seat.world);
    for (const auto& [make, message] : WrongArguments()) {
      Calls calls(seat);
      make(calls);
      EXPECT_THAT(calls.Run(dispatcher), FailsWith(kInvalid, message));
    }
    EXPECT_OK(Calls(seat).Run(dispatcher));
  });
}

// One mistake each in planning, in dispatch and in combine.
TEST_P(MoeErrors, TheOthersHearWhyOneRankRefused) {
  Run([](Seat& seat) {
    std::vector<Mistake> mistakes = WrongArguments();
    mistakes.resize(3);
    for (const auto& [make, message] : mistakes) {
      const auto group = seat.NewGroup();
      moe::Dispatcher dispatcher(*group);
      Calls calls(seat);
      if (seat.rank == 1) make(calls);
      const absl::Status status = calls.Run(dispatcher);
      EXPECT_THAT(status, FailsWith(kInvalid, message));
      if (seat.rank != 1) {
        EXPECT_THAT(status, FailsWith(kInvalid, "rank 1 "));
      }
    }
  });
}

// A right scatter of one row to each of two experts on every rank.
struct Scatter {
  explicit Scatter(Seat& seat)
      : fixture(seat.fixture),
        options{.stream = seat.run.stream},
        in(fixture.Poisoned(kFloat32, {2 * seat.size, 3})),
        local(2 * seat.size, 1),
        global(local) {}

  absl::Status Run(ProcessGroup& group) {
    Tensor created;
    return moe::GlobalScatter(group, in,
                              local_count.value_or(fixture.Counts(local)),
                              fixture.Counts(global),
                              out ? moe::OutputRef(*out) : &created, options)
        .Wait();
  }

  Fixture& fixture;
  CallOptions options;
  Tensor in;
  Integers local;
  Integers global;
  std::optional<Tensor> local_count;
  std::optional<Tensor> out;
};

TEST_P(MoeErrors, CountsAreChecked) {
  const std::pair<std::function<void(Scatter&)>, const char*> mistakes[] = {
      {[](Scatter& s) {
         s.local_count = s.fixture.Poisoned(kInt32, {std::ssize(s.local)});
       },
       "must be int64"},
      {[](Scatter& s) { s.local.pop_back(); }, "a count for each expert"},
      {[](Scatter& s) { s.global.pop_back(); }, "local_count has"},
      {[](Scatter& s) { s.global[1] = -1; }, "global_count[1] is -1"},
      {[](Scatter& s) { s.local[1] = INT64_MAX; },
       "the sum of local_count overflows"},
      {[](Scatter& s) { s.global[1] = INT64_MAX / 2; }, "2^63 bytes"},
      {[](Scatter& s) { ++s.local[0]; }, "local_count adds up to"},
      {[](Scatter& s) { s.out = s.fixture.Poisoned(kFloat32, {1, 3}); },
       "global_count adds up to"},
      {[](Scatter& s) { s.out = s.fixture.Poisoned(kInt32, s.in.shape()); },
       "one dtype"},
      {[](Scatter& s) { s.out = s.in; }, "overlap"}};
  Run([&](Seat& seat) {
    for (const auto& [make, message] : mistakes) {
      Scatter scatter(seat);
      make(scatter);
      EXPECT_THAT(scatter.Run(seat.world), FailsWith(kInvalid, message));
    }
    EXPECT_THAT(moe::GlobalCount(seat.world, Tensor()),
                FailsWith(kInvalid, "global_count: local_count is float32[0]"));
    EXPECT_OK(Scatter(seat).Run(seat.world));

    Scatter scatter(seat);
    if (seat.rank == 1) scatter.local[0] = -3;
    EXPECT_THAT(scatter.Run(*seat.NewGroup()),
                FailsWith(kInvalid, "local_count[0] is -3"));
  });
}

TEST_P(MoeErrors, CountsThatDisagreeAreNamedThoughTheTotalsMatch) {
  Run([](Seat& seat) {
    Scatter scatter(seat);
    if (seat.rank == 1) {
      scatter.global[0] = 2;
      scatter.global[1] = 0;
    }
    const absl::Status status = scatter.Run(*seat.NewGroup());
    EXPECT_EQ(status.code(), kInvalid);
    EXPECT_THAT(status.ToString(),
                AllOf(ContainsRegex("rank 0 .* sends 1 .* rank 1 .* expects 2"),
                      ContainsRegex("expert 0")));

    Scatter wider(seat);
    if (seat.rank == 1) {
      wider.in = seat.fixture.Poisoned(kFloat32, {2 * seat.size, 6});
    }
    EXPECT_EQ(wider.Run(*seat.NewGroup()).code(), kInvalid);
  });
}

}  // namespace
}  // namespace weft::testing
