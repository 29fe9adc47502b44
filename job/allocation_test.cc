// A blocking call over shared memory allocates nothing once its buffers exist.

#include <vector>

#include "weft/base/testing.h"
#include "weft/testing/harness/allocations.h"
#include "weft/testing/harness/launch.h"

namespace weft::testing {
namespace {

TEST(Job, BlockingCollectivesDoNotAllocate) {
  RunJob({.launch = AsThreads, .clusters = "aaa"}, [](Job& job) {
    ProcessGroup& world = job.world();
    for (const int count : {3, 300000}) {
      const int at_start = allocations;
      std::vector<float> values(count);
      ASSERT_EQ(allocations, at_start + 1);
      const Tensor tensor = Tensor::Borrow(absl::MakeSpan(values));
      const bool ok =
          world.AllReduce(tensor, tensor, ReduceOp::kSum).Wait().ok() &&
          world.Broadcast(tensor, 1).Wait().ok() &&
          world.AllToAll(tensor, tensor).Wait().ok() &&
          world.Barrier().Wait().ok();
      EXPECT_EQ(allocations, at_start + 1);
      EXPECT_TRUE(ok);
    }
  });
}

}  // namespace
}  // namespace weft::testing
