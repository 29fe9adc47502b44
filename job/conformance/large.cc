#include <cstdint>
#include <vector>

#include "weft/job/conformance/suite.h"

namespace weft::testing {
namespace {

TEST_P(Large, CountsAboveTwoToThe31) {
  Run([](Job& job) {
    constexpr int64_t kBoundary = int64_t{1} << 31;
    constexpr int64_t kMarks[] = {0, kBoundary - 1, kBoundary, kBoundary + 4};
    ProcessGroup& world = job.world();
    std::vector<uint8_t> values(kBoundary + 5);
    const Tensor tensor = View(values);
    const auto mark = [&](int factor) {
      for (int i = 0; i < 4; ++i) values[kMarks[i]] = (i + 1) * factor;
    };
    const auto expect = [&](int factor) {
      for (int i = 0; i < 4; ++i)
        EXPECT_EQ(values[kMarks[i]], (i + 1) * factor);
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
