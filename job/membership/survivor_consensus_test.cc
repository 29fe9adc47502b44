#include "weft/job/membership/survivor_consensus.h"

#include <algorithm>
#include <random>
#include <set>

#include "gtest/gtest.h"

namespace weft {
namespace {

using Ranks = std::vector<int>;

TEST(SurvivorConsensusTest, EndsWhenTheLastMemberComesOrGoes) {
  SurvivorConsensus consensus(4);
  consensus.OnCome(0, 3, true);
  consensus.OnCome(0, 1, true);
  consensus.OnGone(1);
  consensus.OnCome(0, 0, false);
  EXPECT_TRUE(consensus.verdicts().empty());
  consensus.OnGone(2);
  EXPECT_EQ(consensus.verdicts(), std::vector({SurvivorConsensus::Verdict{
                                      .present = {0, 3}, .all_ready = false}}));
}

TEST(SurvivorConsensusTest, TheFirstCloseDecidesAndALatecomerStaysOut) {
  SurvivorConsensus consensus(3);
  consensus.OnCome(0, 0, true);
  consensus.OnCome(0, 1, true);
  consensus.OnClose(0, 0, /*drop_absent=*/true);
  consensus.OnClose(0, 1, /*drop_absent=*/false);
  consensus.OnCome(0, 2, true);
  consensus.OnCome(1, 2, true);
  consensus.OnClose(1, 2, /*drop_absent=*/true);
  EXPECT_EQ(
      consensus.verdicts(),
      std::vector({SurvivorConsensus::Verdict{{0, 1}, {2}, /*dropped=*/true}}));
  EXPECT_TRUE(consensus.is_gone(2));
}

TEST(SurvivorConsensusTest, EachVerdictHasExactlyTheLiveMembersThatCame) {
  std::mt19937 random(9);
  size_t verdicts = 0;
  for (int trial = 0; trial < 500; ++trial) {
    const int size = 1 + static_cast<int>(random() % 6);
    SurvivorConsensus consensus(size);
    std::set<int> came;
    std::set<int> gone;
    for (int event = 0; event < 60; ++event) {
      const int rank = static_cast<int>(random() % size);
      const int64_t round = std::ssize(consensus.verdicts());
      const bool was_gone = gone.contains(rank);
      const auto kind = random() % 20;
      if (kind == 0) {
        consensus.OnGone(rank);
        gone.insert(rank);
        came.erase(rank);
      } else if (kind == 1) {
        consensus.OnClose(round, rank, random() % 2 == 0);
      } else if (kind == 2) {
        consensus.OnCome(round - 1, rank, true);
      } else {
        consensus.OnCome(round, rank, true);
        if (!was_gone) came.insert(rank);
      }
      const bool ends =
          !was_gone &&
          (kind == 1 || std::ssize(came) + std::ssize(gone) == size);
      ASSERT_EQ(std::ssize(consensus.verdicts()), round + (ends ? 1 : 0));
      if (!ends) continue;
      const SurvivorConsensus::Verdict& verdict = consensus.verdicts().back();
      ASSERT_EQ(verdict.present, Ranks(came.begin(), came.end()));
      ASSERT_EQ(verdict.absent.size(), size - came.size() - gone.size());
      if (verdict.dropped)
        gone.insert(verdict.absent.begin(), verdict.absent.end());
      came.clear();
      ++verdicts;
    }
  }
  EXPECT_GT(verdicts, 1000);
}

}  // namespace
}  // namespace weft
