#include "weft/moe/plan/routes.h"

#include <algorithm>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "weft/base/testing.h"
#include "weft/moe/kernels.h"

namespace weft::moe {
namespace {

using ::weft::testing::FailsWith;

using Token = std::pair<int, int64_t>;  // Its rank, and its place there.

// Every rank's routes for random ids.
struct World {
  World(const std::vector<int>& clusters, int64_t top_k, uint32_t seed)
      : size(static_cast<int>(clusters.size())), ids(size) {
    std::mt19937 random(seed);
    std::vector<Manifest> heard(size);
    for (int rank = 0; rank < size; ++rank) {
      ids[rank].resize(random() % 30 * top_k);
      for (int32_t& id : ids[rank]) {
        id = static_cast<int32_t>(random() % (2 * size + 1)) - 1;
      }
      const Manifest told =
          Announce({rank, clusters, 2 * size, top_k}, ids[rank]);
      auto next = told.ids.begin();
      for (int to = 0; to < size; ++to) {
        heard[to].tokens.push_back(told.tokens[to]);
        const auto end = next + told.tokens[to] * top_k;
        heard[to].ids.insert(heard[to].ids.end(), next, end);
        next = end;
      }
    }
    for (int rank = 0; rank < size; ++rank) {
      routes.push_back(*FindRoutes({rank, clusters, 2 * size, top_k}, ids[rank],
                                   heard[rank], 1));
    }
  }

  int size;
  std::vector<std::vector<int32_t>> ids;
  std::vector<Routes> routes;
};

struct Traffic {
  std::multiset<std::pair<Token, int>> arrivals;   // At a rank.
  std::multiset<std::pair<Token, int>> crossings;  // Into a cluster.
};

// Moves the tokens' names along the routes.
Traffic Follow(const World& world, const std::vector<int>& clusters,
               int64_t top_k) {
  std::vector<std::vector<Token>> held(world.size);
  for (int rank = 0; rank < world.size; ++rank) {
    for (int64_t i = 0; i < world.routes[rank].stages[0].rows; ++i) {
      held[rank].emplace_back(rank, i);
    }
  }
  Traffic traffic;
  for (size_t hop = 0; hop + 1 < world.routes[0].stages.size(); ++hop) {
    std::vector<std::vector<Token>> next(world.size);
    for (int from = 0; from < world.size; ++from) {
      const Stage& stage = world.routes[from].stages[hop];
      std::vector<Token> onward(stage.onward_rows, {-1, -1});
      for (size_t i = 0; i < stage.targets.size(); ++i) {
        if (stage.targets[i] >= kDropped) continue;
        onward.at(Onward(stage.targets[i])) = held[from].at(i / top_k);
      }
      size_t row = 0;
      for (int to = 0; to < world.size; ++to) {
        EXPECT_EQ(stage.sends[to], world.routes[to].stages[hop].receives[from]);
        for (int64_t i = 0; i < stage.sends[to]; ++i) {
          const Token token = next[to].emplace_back(onward.at(row++));
          traffic.arrivals.emplace(token, to);
          if (clusters[from] == clusters[to]) continue;
          traffic.crossings.emplace(token, clusters[to]);
        }
      }
    }
    held = next;
  }
  return traffic;
}

TEST(RoutesTest, ATokenGoesOnceToEachOfItsRanksAndClustersAndNowhereElse) {
  const std::vector<int> layouts[] = {
      {0},          {0, 0, 0, 0},       {0, 1, 2},
      {0, 1, 1, 1}, {0, 1, 0, 1, 0, 1}, {0, 1, 2, 1, 0, 0, 2, 0}};
  for (const std::vector<int>& clusters : layouts) {
    for (uint32_t seed = 0; seed < 24; ++seed) {
      const int64_t top_k = 1 + seed % 8;
      const World world(clusters, top_k, seed);
      std::set<std::pair<Token, int>> arrivals;
      std::set<std::pair<Token, int>> crossings;
      for (int rank = 0; rank < world.size; ++rank) {
        for (size_t slot = 0; slot < world.ids[rank].size(); ++slot) {
          const int32_t id = world.ids[rank][slot];
          if (id == kDropped || id / 2 == rank) continue;
          const Token token = {rank, slot / top_k};
          arrivals.emplace(token, id / 2);
          if (clusters[id / 2] == clusters[rank]) continue;
          crossings.emplace(token, clusters[id / 2]);
        }
      }
      const Traffic traffic = Follow(world, clusters, top_k);
      EXPECT_TRUE(std::ranges::equal(traffic.arrivals, arrivals)) << seed;
      EXPECT_TRUE(std::ranges::equal(traffic.crossings, crossings)) << seed;
    }
  }
}

TEST(RoutesTest, ThereIsASecondHopOnlyWhereATokenCouldNeedOne) {
  const auto stages = [](const std::vector<int>& clusters, int64_t top_k) {
    return World(clusters, top_k, 1).routes[0].stages.size();
  };
  EXPECT_EQ(stages({0}, 2), 1);
  EXPECT_EQ(stages({0, 0, 0}, 2), 2);
  EXPECT_EQ(stages({0, 1, 2}, 2), 2);
  EXPECT_EQ(stages({0, 1, 1}, 1), 2);
  EXPECT_EQ(stages({0, 1, 1}, 2), 3);
}

TEST(RoutesTest, RefusesMoreRowsThanATargetCanName) {
  EXPECT_THAT(FindRoutes({0, {0}, 2, 1}, {0, 1}, {{0}, {}}, kMaxRows),
              FailsWith(absl::StatusCode::kInvalidArgument, "the limit is"));
}

}  // namespace
}  // namespace weft::moe
