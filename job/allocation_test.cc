// A blocking call over shared memory allocates nothing once its buffers exist.

#include <cstdlib>
#include <new>
#include <vector>

#include "weft/base/testing.h"
#include "weft/testing/harness/launch.h"

namespace {
thread_local int allocations = 0;
}  // namespace

void* operator new(size_t size) {
  ++allocations;
  return std::malloc(size);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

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
