// Dispatch, Combine and their backward passes against the dense reference.

#include <random>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/moe/conformance/dense.h"
#include "weft/moe/conformance/suite.h"
#include "weft/moe/dispatcher.h"

namespace weft::testing {
namespace {

using enum DType;
using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using ::testing::FloatNear;
using ::testing::Pointwise;

struct Choices {
  DType tokens = kBFloat16;
  DType outputs = kBFloat16;
  DType ids = kInt64;
  int64_t pad_to = 1;
  int64_t skew = 0;
};

// Takes the layer forward and backward with one plan.
void Check(Seat& seat, moe::Dispatcher& dispatcher, const DenseLayer& layer,
           const Choices& choices = {}) {
  Fixture& fixture = seat.fixture;
  const auto [experts, top_k, hidden, width, capacity, fair] = layer.shape();
  const int rank = seat.rank;
  const int64_t count = layer.count(rank);
  const DenseLayer::OnExperts there = layer.Dispatched(rank, choices.pad_to);
  const DenseLayer::OnTokens back = layer.Combined(rank);
  const int64_t rows = there.offsets.back();

  ASSERT_OK_AND_ASSIGN(
      const moe::Dispatched in,
      dispatcher.Dispatch(
          fixture.Put(choices.tokens, layer.tokens(rank), {count, hidden},
                      choices.skew),
          fixture.Put(choices.ids, layer.ids(rank), {count, top_k}),
          {experts, capacity, choices.pad_to,
           fair ? moe::CapacityRule::kFair : moe::CapacityRule::kRankOrder},
          {.scales = fixture.Put(kFloat32, layer.scales(rank),
                                 {count, DenseLayer::kScales}),
           .run = seat.run}));
  EXPECT_THAT(in.counts, ElementsAreArray(there.counts));
  EXPECT_THAT(in.plan.offsets(), ElementsAreArray(there.offsets));
  EXPECT_EQ(Floats(in.plan.ids().begin(), in.plan.ids().end()), back.kept_ids);
  EXPECT_THAT(in.rows.shape(), ElementsAre(rows, hidden));
  EXPECT_EQ(&in.rows.device(), &seat.job.device());
  EXPECT_EQ(fixture.Get(in.rows), there.tokens);
  EXPECT_EQ(fixture.Get(in.scales), there.scales);

  const DType dtype = choices.outputs;
  const Tensor outputs =
      fixture.Put(dtype, there.outputs, {rows, width}, choices.skew);
  const Tensor weights =
      fixture.Put(kFloat32, layer.weights(rank), {count, top_k});
  ASSERT_OK_AND_ASSIGN(
      const Tensor sums,
      dispatcher.Combine(outputs, weights, in.plan, {.run = seat.run}));
  ASSERT_OK_AND_ASSIGN(
      const moe::CombineGradients gradients,
      dispatcher.CombineBackward(
          fixture.Put(dtype, layer.gradient(rank), {count, width}), outputs,
          weights, in.plan, {.run = seat.run}));
  ASSERT_OK_AND_ASSIGN(
      const Tensor plain,
      dispatcher.DispatchBackward(outputs, in.plan, {.run = seat.run}));
  EXPECT_THAT(sums.shape(), ElementsAre(count, width));
  EXPECT_EQ(fixture.Get(sums), Rounded(dtype, back.weighted_sums));
  EXPECT_EQ(fixture.Get(gradients.expert_outputs),
            Rounded(dtype, there.output_gradient));
  EXPECT_EQ(fixture.Get(gradients.weights), back.weight_gradient);
  EXPECT_EQ(fixture.Get(plain), Rounded(dtype, back.plain_sums));
  EXPECT_OK(dispatcher.Wait());
}

// About one in seven is dropped, and a token may name an expert twice.
std::vector<Floats> RandomIds(std::mt19937& random, const Integers& tokens,
                              const DenseLayer::Shape& shape) {
  std::vector<Floats> all;
  for (const int64_t count : tokens) {
    for (float& id : all.emplace_back(count * shape.top_k)) {
      id = random() % 7 == 0 ? -1.0f : random() % shape.experts;
    }
  }
  return all;
}

DenseLayer RandomLayer(int size, int64_t tokens, int64_t hidden, int seed) {
  std::mt19937 random(seed);
  const DenseLayer::Shape shape = {3 * size, 4, hidden, hidden};
  return {shape, RandomIds(random, Integers(size, tokens), shape), 0};
}

TEST_P(Moe, RandomRoutingsMatchTheDenseLayer) {
  Run([](Seat& seat) {
    moe::Dispatcher dispatcher(seat.world);
    for (uint32_t seed = 0; seed < 22; ++seed) {
      SCOPED_TRACE(absl::StrCat("seed ", seed));
      std::mt19937 random(seed);
      const auto pick = [&](const Integers& from) {
        return from[random() % from.size()];
      };
      DenseLayer::Shape shape = {seat.size * pick({1, 2, 5}),
                                 pick({1, 2, 3, 8}), pick({1, 7, 16, 72}),
                                 pick({1, 5, 8, 72, 131})};
      if (seed % 3 == 1) shape.capacity = pick({0, 1, 4, 9});
      Integers tokens(seat.size);
      for (int64_t& count : tokens) count = pick({0, 1, 6, 23});
      const DType summable[] = {kBFloat16, kFloat16, kFloat32};
      Check(seat, dispatcher, {shape, RandomIds(random, tokens, shape), seed},
            {.tokens = kAllDTypes[seed % kAllDTypes.size()],
             .outputs = summable[random() % 3],
             .ids = seed % 2 == 0 ? kInt32 : kInt64,
             .pad_to = 1 + (seed + seat.rank) % 4,
             .skew = pick({0, 0, 1})});
    }
  });
}

TEST_P(Moe, FairCapacitiesMatchTheDenseLayer) {
  Run([](Seat& seat) {
    moe::Dispatcher dispatcher(seat.world);
    for (uint32_t seed = 0; seed < 8; ++seed) {
      SCOPED_TRACE(absl::StrCat("seed ", seed));
      std::mt19937 random(seed);
      const DenseLayer::Shape shape = {seat.size * (1 + int64_t{seed} % 2),
                                       2,
                                       4,
                                       4,
                                       2 * seed,
                                       /*fair=*/true};
      Integers tokens(seat.size);
      for (int64_t& count : tokens) count = static_cast<int64_t>(random() % 24);
      Check(seat, dispatcher, {shape, RandomIds(random, tokens, shape), seed});
    }
  });
}

// Each rank has one expert, and three rows for every expert.
TEST_P(Moe, AFairCapacityFavoursNoRank) {
  Run([](Seat& seat) {
    Floats ids;
    Floats kept;
    for (int expert = 0; expert < seat.size; ++expert) {
      const auto id = static_cast<float>(expert);
      ids.insert(ids.end(), {id, id, id});
      kept.insert(kept.end(), {id, expert == seat.rank ? id : -1, -1});
    }
    ASSERT_OK_AND_ASSIGN(
        const moe::Plan plan,
        moe::Dispatcher(seat.world)
            .MakePlan(seat.fixture.Put(kInt32, ids, {std::ssize(ids), 1}),
                      {.count = seat.size,
                       .capacity = seat.size + 1,
                       .capacity_rule = moe::CapacityRule::kFair},
                      seat.run));
    EXPECT_EQ(Floats(plan.ids().begin(), plan.ids().end()), kept);
    EXPECT_THAT(plan.counts(), ElementsAre(seat.size + 1));
  });
}

// Enough to pass through every backend in several chunks.
TEST_P(Moe, WideRowsMatchTheDenseLayer) {
  Run([](Seat& seat) {
    moe::Dispatcher dispatcher(seat.world);
    Check(seat, dispatcher, RandomLayer(seat.size, 12, 7168, 1));
  });
}

// On one host these take several rounds, of which the ranks have unequal
// shares.
TEST_P(Moe, ManyRowsMatchTheDenseLayer) {
  if (GetParam().clusters != "aaa") GTEST_SKIP();
  Run([](Seat& seat) {
    moe::Dispatcher dispatcher(seat.world);
    std::mt19937 random(5);
    const DenseLayer::Shape shape = {6, 3, 7168, 7168};
    Check(seat, dispatcher, {shape, RandomIds(random, {2, 90, 17}, shape), 5},
          {.tokens = kFloat32, .outputs = kFloat32, .pad_to = 3});
    Check(seat, dispatcher, {shape, RandomIds(random, {0, 130, 17}, shape), 6});
  });
}

// Values whose partial sums bfloat16 holds, so that both ways are exact.
TEST_P(Moe, ManyRowsMayHaveNarrowPartials) {
  if (GetParam().clusters != "aaa") GTEST_SKIP();
  Run([](Seat& seat) {
    constexpr int64_t kHidden = 7168;
    const int64_t count = int64_t{80} * seat.rank;
    Floats tokens;
    Floats ids;
    for (int64_t token = 0; token < count; ++token) {
      tokens.insert(tokens.end(), kHidden, token + 1);
      ids.insert(ids.end(), {0, 1});
    }
    Fixture& fixture = seat.fixture;
    moe::Dispatcher dispatcher(seat.world);
    ASSERT_OK_AND_ASSIGN(
        const moe::Dispatched in,
        dispatcher.Dispatch(fixture.Put(kBFloat16, tokens, {count, kHidden}),
                            fixture.Put(kInt32, ids, {count, 2}), {3},
                            {.run = seat.run}));
    ASSERT_OK_AND_ASSIGN(
        const Tensor sums,
        dispatcher.Combine(
            in.rows, fixture.Put(kFloat32, Floats(2 * count, 0.5), {count, 2}),
            in.plan, {.narrow_partials = true, .run = seat.run}));
    EXPECT_TRUE(fixture.Get(sums) == tokens);
  });
}

TEST_P(Moe, ScalesAndGradientsGoToSuppliedBuffers) {
  Run([](Seat& seat) {
    Fixture& fixture = seat.fixture;
    moe::Dispatcher dispatcher(seat.world);
    const DenseLayer layer = RandomLayer(seat.size, 5, 8, 2);
    const DenseLayer::OnExperts there = layer.Dispatched(seat.rank, 1);
    const int64_t rows = there.offsets.back();
    const Tensor scales =
        fixture.Poisoned(kFloat32, {rows, DenseLayer::kScales});
    const Tensor of_outputs = fixture.Poisoned(kFloat32, {rows, 8});
    const Tensor of_weights = fixture.Poisoned(kFloat32, {5, 4});
    ASSERT_OK_AND_ASSIGN(
        const moe::Dispatched in,
        dispatcher.Dispatch(
            fixture.Put(kFloat32, layer.tokens(seat.rank), {5, 8}),
            fixture.Put(kInt32, layer.ids(seat.rank), {5, 4}),
            {layer.shape().experts},
            {.scales = fixture.Put(kFloat32, layer.scales(seat.rank),
                                   {5, DenseLayer::kScales}),
             .scales_out = scales,
             .run = seat.run}));
    ASSERT_OK(dispatcher.CombineBackward(
        fixture.Put(kFloat32, layer.gradient(seat.rank), {5, 8}),
        fixture.Put(kFloat32, there.outputs, {rows, 8}),
        fixture.Put(kFloat32, layer.weights(seat.rank), {5, 4}), in.plan,
        {.out = of_outputs, .weights_out = of_weights, .run = seat.run}));
    EXPECT_EQ(fixture.Get(scales), there.scales);
    EXPECT_EQ(fixture.Get(of_outputs), there.output_gradient);
    EXPECT_EQ(fixture.Get(of_weights),
              layer.Combined(seat.rank).weight_gradient);
  });
}

TEST_P(Moe, RanksAndExpertsMayHaveNoTokens) {
  Run([](Seat& seat) {
    moe::Dispatcher dispatcher(seat.world);
    const DenseLayer::Shape shape = {2 * seat.size, 2, 8, 8};
    std::vector<Floats> ids(seat.size, Floats(10, shape.experts - 1));
    Check(seat, dispatcher, {shape, ids, 1});  // All go to one expert.
    ids.front().clear();
    Check(seat, dispatcher, {shape, ids, 2}, {.pad_to = 4});
    Check(seat, dispatcher, {shape, std::vector<Floats>(seat.size), 3});
  });
}

TEST_P(Moe, DroppedSlotsAddNothingAndRepeatedOnesAddTwice) {
  Run([](Seat& seat) {
    Fixture& fixture = seat.fixture;
    moe::Dispatcher dispatcher(seat.world);
    ASSERT_OK_AND_ASSIGN(
        const moe::Dispatched in,
        dispatcher.Dispatch(fixture.Put(kFloat32, {1, 10, 100}, {3, 1}),
                            fixture.Put(kInt64, {-1, 3, -1, -1, 2, 2}, {3, 2}),
                            {.count = 4 * seat.size}, {.run = seat.run}));
    ASSERT_OK_AND_ASSIGN(
        const Tensor sums,
        dispatcher.Combine(in.rows,
                           fixture.Put(kFloat32, {1, 2, 3, 4, 5, 6}, {3, 2}),
                           in.plan, {.run = seat.run}));
    EXPECT_THAT(fixture.Get(sums), ElementsAre(2, 0, 1100));
  });
}

TEST_P(Moe, TakesBatchesOfSequencesAndFlatIdsOnTheHost) {
  Run([](Seat& seat) {
    Fixture& fixture = seat.fixture;
    moe::Dispatcher dispatcher(seat.world);
    const std::vector<int32_t> ids = {seat.size - 1, 0, -1, 0};
    ASSERT_OK_AND_ASSIGN(
        const moe::Dispatched in,
        dispatcher.Dispatch(
            fixture.Put(kFloat16, {1, 2, 3, 4, 5, 6, 7, 8}, {2, 2, 2}),
            Tensor::Borrow(absl::MakeSpan(ids)), {.count = seat.size},
            {.run = seat.run}));
    ASSERT_OK_AND_ASSIGN(
        const Tensor sums,
        dispatcher.Combine(in.rows, fixture.Put(kFloat32, {1, 2, 3, 4}, {4}),
                           in.plan, {.run = seat.run}));
    EXPECT_THAT(fixture.Get(sums), ElementsAre(1, 2, 6, 8, 0, 0, 28, 32));
  });
}

TEST_P(Moe, PlansAndBuffersAreReused) {
  Run([](Seat& seat) {
    Fixture& fixture = seat.fixture;
    moe::Dispatcher dispatcher(seat.world);
    std::vector<DenseLayer> layers;
    std::vector<moe::Plan> plans;
    for (const int seed : {1, 2}) {
      const DenseLayer& layer =
          layers.emplace_back(RandomLayer(seat.size, 9, 6, seed));
      ASSERT_OK_AND_ASSIGN(
          plans.emplace_back(),
          dispatcher.MakePlan(fixture.Put(kInt32, layer.ids(seat.rank), {9, 4}),
                              {layer.shape().experts}, seat.run));
    }
    const Tensor rows = fixture.Poisoned(kFloat32, {36 * seat.size + 1, 6});
    const Tensor sums = fixture.Poisoned(kFloat32, {9 * 6});
    const float poison = fixture.Get(rows).back();
    for (const int which : {0, 1, 1, 0}) {
      const DenseLayer& layer = layers[which];
      const DenseLayer::OnExperts there = layer.Dispatched(seat.rank, 1);
      ASSERT_OK_AND_ASSIGN(
          const moe::Dispatched in,
          dispatcher.Dispatch(
              fixture.Put(kFloat32, layer.tokens(seat.rank), {9, 6}),
              plans[which], {.out = rows, .run = seat.run}));
      EXPECT_EQ(in.rows.data(), rows.data());
      EXPECT_EQ(fixture.Get(in.rows), there.tokens);
      EXPECT_EQ(fixture.Get(rows).back(), poison);
      ASSERT_OK(dispatcher.Combine(
          fixture.Put(kFloat32, there.outputs, in.rows.shape()),
          fixture.Put(kFloat32, layer.weights(seat.rank), {9, 4}), plans[which],
          {.out = sums, .run = seat.run}));
      EXPECT_EQ(fixture.Get(sums), layer.Combined(seat.rank).weighted_sums);
    }
  });
}

// With these weights, the order of a sum shows in its bits.
TEST_P(Moe, SumsHaveTheSameBitsOnEveryRun) {
  Run([](Seat& seat) {
    Fixture& fixture = seat.fixture;
    const DenseLayer layer = RandomLayer(seat.size, 40, 24, 3);
    Floats weights = layer.weights(seat.rank);
    for (float& weight : weights) weight /= 3;
    Floats near = layer.Combined(seat.rank).weighted_sums;
    for (float& sum : near) sum /= 3;
    const DenseLayer::OnExperts there = layer.Dispatched(seat.rank, 1);
    std::vector<Floats> runs;
    for (int run = 0; run < 3; ++run) {
      moe::Dispatcher dispatcher(seat.world);
      ASSERT_OK_AND_ASSIGN(
          const moe::Plan plan,
          dispatcher.MakePlan(
              fixture.Put(kInt32, layer.ids(seat.rank), {40, 4}),
              {layer.shape().experts}, seat.run));
      ASSERT_OK_AND_ASSIGN(
          const Tensor sums,
          dispatcher.Combine(
              fixture.Put(kFloat32, there.outputs, {plan.rows(), 24}),
              fixture.Put(kFloat32, weights, {40, 4}), plan,
              {.run = seat.run}));
      runs.push_back(fixture.Get(sums));
      EXPECT_EQ(runs.back(), runs.front());
    }
    EXPECT_THAT(runs.front(), Pointwise(FloatNear(1e-4), near));
  });
}

// The last rank's two terms add up to 257, which bfloat16 cannot hold.
TEST_P(Moe, OnlyNarrowPartialsRoundOnTheWay) {
  Run([](Seat& seat) {
    Fixture& fixture = seat.fixture;
    moe::Dispatcher dispatcher(seat.world);
    const float last = seat.size - 1;
    ASSERT_OK_AND_ASSIGN(
        const moe::Dispatched in,
        dispatcher.Dispatch(fixture.Put(kBFloat16, {1}, {1, 1}),
                            fixture.Put(kInt32, {last, last, 0}, {1, 3}),
                            {.count = seat.size}, {.run = seat.run}));
    const Tensor weights = fixture.Put(kFloat32, {256, 1, -256}, {1, 3});
    // That sum does not travel if the token is the last rank's own, or if that
    // rank is its gateway to rank 0, and so adds the third term first.
    const auto members = seat.world.members();
    const bool travels = seat.rank != last &&
                         (members.back().cluster != members[0].cluster ||
                          members.back().cluster == members[seat.rank].cluster);
    for (const bool narrow : {false, true}) {
      ASSERT_OK_AND_ASSIGN(
          const Tensor sums,
          dispatcher.Combine(in.rows, weights, in.plan,
                             {.narrow_partials = narrow, .run = seat.run}));
      EXPECT_THAT(fixture.Get(sums), ElementsAre(narrow && travels ? 0 : 1));
    }
  });
}

}  // namespace
}  // namespace weft::testing
