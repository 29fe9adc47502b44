#include "weft/process_group/shm/cache_policy.h"

#include <chrono>

#include "gtest/gtest.h"

namespace weft::shm {
namespace {

class CachePolicyTest : public ::testing::Test {
 protected:
  // How many of 256 blocks go around the cache, given what each way takes.
  int CountAround(int through, int around) {
    int count = 0;
    for (int block = 0; block < 256; ++block) {
      const bool goes_around = route_.Next(now_);
      count += goes_around;
      now_ += std::chrono::microseconds(goes_around ? around : through);
      if (block == 4) now_ += std::chrono::seconds(1);  // A hiccup.
    }
    return count;
  }

  CachePolicy route_;
  CachePolicy::Time now_;
};

TEST_F(CachePolicyTest, FollowsTheFasterRouteAsThatChanges) {
  EXPECT_LT(CountAround(25, 30), 20);
  EXPECT_GT(CountAround(50, 30), 236);
  EXPECT_LT(CountAround(25, 30), 20);
}

TEST_F(CachePolicyTest, StaysInTheCacheForASmallGain) {
  EXPECT_LT(CountAround(31, 30), 20);
}

}  // namespace
}  // namespace weft::shm
