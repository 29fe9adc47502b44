#include "weft/process_group/core/results.h"

#include <array>
#include <string>

#include "gtest/gtest.h"

namespace weft {
namespace {

using enum Collective;

class ResultsTest : public ::testing::Test {
 protected:
  Tensor At(int offset, int count) {
    return Tensor::Borrow(&memory_[offset], DType::kUint8, count);
  }

  // The memory, with an x for each byte of the results.
  std::string Marked(const Request& request, int rank) {
    memory_.assign(memory_.size(), '.');
    for (const MutableBytes range : ResultsOf(request, rank)) {
      for (std::byte& each : range) each = std::byte{'x'};
    }
    return memory_;
  }

  std::string Marked(Collective collective, const Tensor& in, const Tensor& out,
                     int rank) {
    return Marked({.collective = collective, .in = {&in, 1}, .out = {&out, 1}},
                  rank);
  }

  std::string memory_ = std::string(8, '.');
};

TEST_F(ResultsTest, AnInputThatIsInItsPlaceIsSpared) {
  EXPECT_EQ(Marked(kBroadcast, At(2, 3), At(2, 3), 0), "........");
  EXPECT_EQ(Marked(kBroadcast, At(2, 3), At(2, 3), 1), "..xxx...");
  EXPECT_EQ(Marked(kAllGather, At(2, 2), At(0, 6), 1), "xx..xx..");
  EXPECT_EQ(Marked(kAllGather, At(6, 2), At(0, 6), 1), "xxxxxx..");
  EXPECT_EQ(Marked(kScatter, At(0, 6), At(0, 2), 0), "........");
}

TEST_F(ResultsTest, OneThatTheCallReplacesIsNot) {
  EXPECT_EQ(Marked(kAllReduce, At(1, 2), At(1, 2), 0), ".xx.....");
  EXPECT_EQ(Marked(kAllToAll, At(1, 3), At(1, 3), 0), ".xxx....");
  EXPECT_EQ(Marked(kReduceScatter, At(0, 6), At(2, 2), 1), "..xx....");
  EXPECT_EQ(Marked(kReduce, At(1, 2), At(1, 2), 1), "........");
}

TEST_F(ResultsTest, SlicesAreJoinedAndWhatLiesBetweenIsSpared) {
  const std::array<Slice, 4> slices = {{{3, 1}, {1, 1}, {2, 0}, {0, 1}}};
  const Slicing slicing = {.receives = slices, .row = 2};
  const Tensor out = At(0, 8);
  const Request request = {.collective = kAllToAll,
                           .form = Form::kSliced,
                           .out = {&out, 1},
                           .slicing = &slicing};
  EXPECT_EQ(Marked(request, 0), "xxxx..xx");
  EXPECT_EQ(ResultsOf(request, 0).size(), 2);
}

}  // namespace
}  // namespace weft
