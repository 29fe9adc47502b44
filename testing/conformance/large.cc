#include <cstdint>
#include <vector>

#include "weft/testing/conformance/suite.h"

namespace weft::testing {
namespace {

TEST_P(Large, CountsAboveTwoToThe31) {
  Run([](Job& job) {
    constexpr int64_t kBoundary = int64_t{1} << 31;
    constexpr int64_t kMarks[] = {0, kBoundary - 1, kBoundary, kBoundary + 4};
    ProcessGroup& world = job.world();
    ASSERT_OK_AND_ASSIGN(
        const Tensor tensor,
        Tensor::Empty(DType::kUint8, {kBoundary + 5}, *rank_device));
    auto* const values = static_cast<uint8_t*>(tensor.data());
    const auto mark = [&](int factor) {
      for (int i = 0; i < 4; ++i) {
        const uint8_t value = (i + 1) * factor;
        EXPECT_OK(rank_device->Copy(&value, values + kMarks[i], 1));
      }
    };
    const auto expect = [&](int factor) {
      for (int i = 0; i < 4; ++i) {
        uint8_t value = 0;
        EXPECT_OK(rank_device->Copy(values + kMarks[i], &value, 1));
        EXPECT_EQ(value, (i + 1) * factor);
      }
    };

    mark(world.rank() + 1);
    ASSERT_OK(world.AllReduce(tensor, tensor, ReduceOp::kSum).Wait());
    expect(world.size() * (world.size() + 1) / 2);

    mark(world.rank() + 10);
    ASSERT_OK(world.Broadcast(tensor, 1).Wait());
    expect(11);

    // One piece holds everything.
    mark(world.rank() + 20);
    std::vector<int64_t> counts(world.size());
    counts[0] = tensor.numel();
    ASSERT_OK(world
                  .AllGatherV(world.rank() == 0 ? tensor : *tensor.Slice(0, 0),
                              tensor, counts)
                  .Wait());
    expect(20);

    if (world.rank() > 1) return;
    mark(world.rank() + 30);
    ASSERT_OK(
        (world.rank() == 1 ? world.Send(tensor, 0) : world.Recv(tensor, 1))
            .Wait());
    expect(31);
  });
}

}  // namespace
}  // namespace weft::testing
