// Memory grows at most linearly with the ranks, and not with the message.

#include <barrier>
#include <cstdint>
#include <numeric>
#include <vector>

#include "weft/base/testing.h"
#include "weft/process_group/shm/shm_backend.h"
#include "weft/testing/harness/launch.h"
#include "weft/testing/harness/resources.h"
#include "weft/testing/harness/test_ranks.h"

namespace weft::testing {
namespace {

// The size of the shared memory that this process has mapped.
int64_t SegmentSize() {
  const std::vector<int64_t> sizes = SegmentSizes();
  return std::reduce(sizes.begin(), sizes.end());
}

// What one rank maps for its host and for a group of all.
int64_t SharedBytes(int ranks) {
  int64_t bytes = 0;
  RunRanks(ranks, [&](const Rendezvous& rendezvous) {
    ASSERT_OK_AND_ASSIGN(const auto connection,
                         shm::Connection::Open(rendezvous));
    std::vector<int> all(ranks);
    std::iota(all.begin(), all.end(), 0);
    ASSERT_OK_AND_ASSIGN(
        const std::string block,
        rendezvous.Combine("block", "", [&](const auto&) {
          return std::to_string(connection.AllocateBlock(ranks).value());
        }));
    const auto backend =
        connection.CreateBackend(rendezvous.rank(), all, std::stoull(block));
    EXPECT_OK(backend);
    EXPECT_OK(rendezvous.AllGather("mapped", ""));
    if (rendezvous.rank() == 0) bytes = SegmentSize() / ranks;
    EXPECT_OK(rendezvous.AllGather("measured", ""));
  });
  return bytes;
}

TEST(Memory, SharedMemoryIsLinearInTheRanks) {
  const int64_t for_each_rank = SharedBytes(4) / 4;
  ASSERT_GT(for_each_rank, 0);
  EXPECT_LE(SharedBytes(64), 64 * for_each_rank);
  EXPECT_LE(SharedBytes(256), 256 * for_each_rank);
}

// What this process holds. Working memory is kept from call to call.
int64_t HeldBytes() { return HeapBytes() + SegmentSize(); }

void CallEach(ProcessGroup& world, const Tensor& all) {
  const Tensor own = *all.Slice(all.numel() / world.size() * world.rank(),
                                all.numel() / world.size());
  EXPECT_OK(world.AllReduce(all, all, ReduceOp::kSum).Wait());
  EXPECT_OK(world.Reduce(all, all, ReduceOp::kSum, 1).Wait());
  EXPECT_OK(world.Broadcast(all, 1).Wait());
  EXPECT_OK(world.AllGather(own, all).Wait());
  EXPECT_OK(world.ReduceScatter(all, own, ReduceOp::kSum).Wait());
  EXPECT_OK(world.AllToAll(all, all).Wait());
}

class WorkingMemory : public ::testing::TestWithParam<Layout> {};

TEST_P(WorkingMemory, DoesNotGrowWithTheMessage) {
  constexpr int64_t kSmaller = 8 << 20;
  constexpr int64_t kLarger = 48 << 20;
  std::vector<int64_t> held;
  std::barrier measure(GetParam().size(),
                       [&]() noexcept { held.push_back(HeldBytes()); });
  RunJob(GetParam(), [&](Job& job) {
    std::vector<float> values(kLarger / sizeof(float));
    for (const int64_t bytes : {kSmaller, kLarger}) {
      CallEach(
          job.world(),
          Tensor::Borrow(absl::MakeSpan(values).first(bytes / sizeof(float))));
      measure.arrive_and_wait();
    }
  });
  ASSERT_EQ(held.size(), 2);
  ASSERT_GT(held[0],
            kLarger * GetParam().size());  // The measure sees the heap.
  EXPECT_LT(held[1] - held[0], 1 << 20);
}

INSTANTIATE_TEST_SUITE_P(Backends, WorkingMemory,
                         ::testing::Values(Layout{"Shm", AsThreads, "aaaa"},
                                           Layout{"Gloo", AsThreads, "abcd"},
                                           Layout{"Heter", AsThreads, "aabb"}),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace weft::testing
