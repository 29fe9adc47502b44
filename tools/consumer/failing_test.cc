// Ways in which one rank of three goes wrong. weft_test must fail for each.

#include <cstdlib>
#include <string_view>

#include "gtest/gtest.h"

namespace {

bool IsLastRank() { return std::getenv("WEFT_RANK") == std::string_view("2"); }

TEST(LastRank, Fails) { EXPECT_FALSE(IsLastRank()); }

TEST(LastRank, ExitsWithZero) {
  if (IsLastRank()) std::exit(0);
}

}  // namespace
