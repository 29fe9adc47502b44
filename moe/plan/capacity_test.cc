#include "weft/moe/plan/capacity.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace weft::moe {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using Counts = std::vector<int64_t>;

// What the ranks keep of one expert's rows.
Counts Fair(Counts wanted, int64_t room, int64_t expert) {
  LimitFairly(wanted, {room}, expert);
  return wanted;
}

TEST(LimitFairlyTest, SharesWhatARankDoesNotNeed) {
  EXPECT_THAT(Fair({9, 1, 9, 9}, 12, 0), ElementsAre(4, 1, 4, 3));
  EXPECT_THAT(Fair({9, 1, 9, 9}, 12, 1), ElementsAre(3, 1, 4, 4));
  EXPECT_THAT(Fair({9, 1, 9, 9}, 12, 2), ElementsAre(4, 1, 3, 4));
  EXPECT_THAT(Fair({9, 1, 0}, 0, 0), ElementsAre(0, 0, 0));
  EXPECT_THAT(Fair({9, 1, 0}, INT64_MAX, 0), ElementsAre(9, 1, 0));
}

TEST(LimitFairlyTest, RemaindersEvenOutOverTheExperts) {
  constexpr int64_t kRanks = 5;
  for (int64_t room = 0; room <= 3 * kRanks; ++room) {
    Counts totals(kRanks);
    for (int64_t expert = 0; expert < kRanks; ++expert) {
      const Counts kept = Fair(Counts(kRanks, 3), room, expert);
      for (int64_t rank = 0; rank < kRanks; ++rank) totals[rank] += kept[rank];
    }
    EXPECT_THAT(totals, Each(room));
  }
}

TEST(LimitFairlyTest, IsMaxMinFairOnRandomCounts) {
  std::mt19937 random(16);
  const auto draw = [&](size_t count, int64_t most) {
    Counts values(count);
    for (int64_t& value : values)
      value = static_cast<int64_t>(random()) % (most + 1);
    return values;
  };
  for (int trial = 0; trial < 2000; ++trial) {
    SCOPED_TRACE(trial);
    const size_t ranks = 1 + random() % 9;
    const Counts room = draw(1 + random() % 4, 40);
    const Counts all_wanted = draw(ranks * room.size(), 1 + trial % 20);
    Counts all_kept = all_wanted;
    LimitFairly(all_kept, room, trial);
    for (size_t expert = 0; expert < room.size(); ++expert) {
      Counts wanted;
      Counts kept;
      for (size_t i = expert; i < all_kept.size(); i += room.size()) {
        wanted.push_back(all_wanted[i]);
        kept.push_back(all_kept[i]);
      }
      // No room is wasted, and none is exceeded.
      ASSERT_EQ(
          std::reduce(kept.begin(), kept.end()),
          std::min(room[expert], std::reduce(wanted.begin(), wanted.end())));
      for (size_t rank = 0; rank < ranks; ++rank) {
        ASSERT_GE(kept[rank], 0);
        ASSERT_LE(kept[rank], wanted[rank]);
        // A rank that loses rows is at most one behind any other.
        if (kept[rank] < wanted[rank]) {
          ASSERT_GE(kept[rank] + 1, std::ranges::max(kept));
        }
      }
      // Which rank holds the expert, and beside which others, does not matter.
      ASSERT_EQ(kept, Fair(wanted, room[expert],
                           trial + static_cast<int64_t>(expert)));
    }
  }
}

}  // namespace
}  // namespace weft::moe
