// The count-based exchange, and routing, on a rank's device.

#include <memory>
#include <numeric>
#include <random>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/moe/conformance/suite.h"
#include "weft/moe/global_exchange.h"
#include "weft/moe/routing.h"
#include "weft/process_group/ccl/comm_registry.h"

namespace weft::testing {
namespace {

using enum DType;
using ::testing::ElementsAre;

constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;

// Between the first rank and the last, so across clusters if there are any.
TEST_P(Moe, ExchangeGivesPaddlesDocumentedResults) {
  if (GetParam().size() < 2) GTEST_SKIP() << "it takes two ranks";
  Run([](Seat& seat) {
    ASSERT_OK_AND_ASSIGN(const std::shared_ptr<ProcessGroup> pair,
                         seat.job.NewGroup("pair", {0, seat.size - 1}));
    if (pair == nullptr) return;
    ccl::CommRegistry rings;
    ASSERT_OK(rings.AddGroup(7, pair));
    Fixture& fixture = seat.fixture;
    const bool first = seat.rank == 0;
    const Tensor x =
        fixture.Put(kFloat32, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, {5, 2});
    const Tensor counts =
        fixture.Counts(first ? Integers{2, 1, 1, 1} : Integers{1, 1, 2, 1});
    const CallOptions options = {.stream = seat.run.stream};
    Tensor out;
    ASSERT_OK(
        moe::GlobalScatter(*pair, x, counts, counts, &out, options).Wait());
    EXPECT_EQ(fixture.Get(out),
              (first ? Floats{1, 2, 3, 4, 1, 2, 5, 6, 3, 4}
                     : Floats{7, 8, 5, 6, 7, 8, 9, 10, 9, 10}));
    ASSERT_OK(
        moe::GlobalGather({rings, 7}, x, counts, counts, &out, options).Wait());
    EXPECT_EQ(fixture.Get(out),
              (first ? Floats{1, 2, 3, 4, 7, 8, 1, 2, 7, 8}
                     : Floats{5, 6, 9, 10, 3, 4, 5, 6, 9, 10}));
    EXPECT_FALSE(
        moe::GlobalGather({rings, 8}, x, counts, counts, &out).Wait().ok());
  });
}

struct Exchange {
  Integers local;
  Integers global;
  Floats sent;
  Floats arrived;
};

Exchange RandomExchange(int rank, int size, int experts, int width, int seed) {
  std::mt19937 random(seed);
  Exchange mine;
  std::vector<Floats> by_expert(experts);
  for (int from = 0; from < size; ++from) {
    for (int expert = 0; expert < size * experts; ++expert) {
      const int64_t rows = seed == 0 ? 0 : random() % 4;
      Floats values(rows * width);
      for (float& value : values)
        value = static_cast<int>(random() % 255) - 127;
      if (from == rank) {
        mine.local.push_back(rows);
        mine.sent.insert(mine.sent.end(), values.begin(), values.end());
      }
      if (expert / experts == rank) {
        mine.global.push_back(rows);
        Floats& own = by_expert[expert % experts];
        own.insert(own.end(), values.begin(), values.end());
      }
    }
  }
  for (const Floats& own : by_expert) {
    mine.arrived.insert(mine.arrived.end(), own.begin(), own.end());
  }
  return mine;
}

TEST_P(Moe, UnevenCountsScatterAndGatherBack) {
  Run([](Seat& seat) {
    Fixture& fixture = seat.fixture;
    for (int seed = 0; seed < std::ssize(kAllDTypes); ++seed) {
      SCOPED_TRACE(absl::StrCat("seed ", seed));
      const DType dtype = kAllDTypes[seed];
      const int64_t depth = seed == 11 ? 3000 : 1 + seed % 2;
      const Exchange mine =
          RandomExchange(seat.rank, seat.size, 1 + seed % 3, 3 * depth, seed);
      const CallOptions options = {.async = seed % 4 >= 2,
                                   .stream = seat.run.stream,
                                   .run_on_stream = seed % 3 == 0};
      const Tensor local = seed % 2 == 0
                               ? fixture.Counts(mine.local)
                               : Tensor::Borrow(absl::MakeSpan(mine.local));
      ASSERT_OK_AND_ASSIGN(const Tensor global,
                           moe::GlobalCount(seat.world, local, options));
      EXPECT_EQ(&global.device(), &local.device());
      EXPECT_EQ(fixture.Get(global),
                Floats(mine.global.begin(), mine.global.end()));

      const Integers shape = {std::reduce(mine.local.begin(), mine.local.end()),
                              3, depth};
      Tensor arrived;
      ASSERT_OK(moe::GlobalScatter(seat.world,
                                   fixture.Put(dtype, mine.sent, shape), local,
                                   global, &arrived, options)
                    .Wait());
      EXPECT_THAT(arrived.shape(), ElementsAre(std::reduce(mine.global.begin(),
                                                           mine.global.end()),
                                               3, depth));
      EXPECT_EQ(fixture.Get(arrived), mine.arrived);

      const Tensor back = fixture.Poisoned(dtype, shape);
      const Work work =
          moe::GlobalGather(seat.world, arrived, local, global, back, options);
      if (!options.run_on_stream || back.on_host()) {
        ASSERT_OK(work.Wait());
      }
      EXPECT_EQ(fixture.Get(back), mine.sent);
      ASSERT_OK(work.Wait());
    }
  });
}

TEST_P(Moe, RoutingGivesPaddlesDocumentedResults) {
  Run([](Seat& seat) {
    Fixture& fixture = seat.fixture;
    const auto read = [&](const absl::StatusOr<Tensor>& result) {
      EXPECT_OK(result);
      if (!result.ok()) return Floats();
      EXPECT_EQ(&result->device(), &seat.job.device());
      return fixture.Get(*result);
    };
    for (const DType dtype : {kInt32, kInt64}) {
      const Tensor ids = fixture.Put(dtype, {0, 2, 0, 2}, {2, 2});
      EXPECT_THAT(read(moe::CountByExpert(ids, 6, seat.run)),
                  ElementsAre(2, 0, 2, 0, 0, 0));
      EXPECT_THAT(read(moe::PositionsByExpert(ids, 6, seat.run)),
                  ElementsAre(0, 2, 1, 3));
      EXPECT_THAT(read(moe::PruneByCapacity(
                      fixture.Put(dtype, {1, 3, 3, 3, 3, 2, 1, 1}, {8}),
                      fixture.Counts({0, 3, 1, 3, 0, 0, 0, 0}), seat.run)),
                  ElementsAre(1, 3, 3, 3, -1, 2, 1, 1));

      const Tensor some = fixture.Put(dtype, {-1, 3, -1, -1, 2, 2}, {3, 2});
      EXPECT_THAT(read(moe::CountByExpert(some, 4, seat.run)),
                  ElementsAre(0, 0, 2, 1));
      EXPECT_THAT(read(moe::PositionsByExpert(some, 4, seat.run)),
                  ElementsAre(4, 5, 1));
      EXPECT_THAT(moe::PositionsByExpert(some, 3, seat.run),
                  FailsWith(kInvalid, "token 0 has the expert id 3 in slot 1"));
      EXPECT_THAT(read(moe::PositionsByExpert(fixture.Put(dtype, {}, {0, 2}), 4,
                                              seat.run)),
                  ElementsAre());
    }
    EXPECT_THAT(read(moe::LimitByCapacity(fixture.Counts({1, 2, 2, 8, 3, 6}),
                                          fixture.Counts({5, 5, 5}), seat.run)),
                ElementsAre(1, 2, 2, 4, 3, 3));
  });
}

}  // namespace
}  // namespace weft::testing
