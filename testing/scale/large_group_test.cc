// Small calls in groups too large for the sanitizers: bounds on the busiest
// rank, and errors that still name ranks. The census checks the results.

#include <cstdint>
#include <vector>

#include "weft/base/testing.h"
#include "weft/testing/harness/launch.h"
#include "weft/testing/scale/census.h"

namespace weft::testing {
namespace {

using enum Collective;

constexpr int kRanks = 512;
constexpr int64_t kExchange = 21;  // The messages of three rounds of radix 8.
constexpr int64_t kAgreement = kExchange * 2 * EncodedSize(0);
constexpr size_t kSmall = 4 << 10;

TEST(LargeGroup, NoRankHearsFromAllInAFlatGroup) {
  ASSERT_OK_AND_ASSIGN(const auto census,
                       TakeCensus({kRanks}, {{kBarrier, 0},
                                             {kAllReduce, 16},
                                             {kAllReduce, kSmall},
                                             {kReduce, kSmall},
                                             {kBroadcast, kSmall}}));
  EXPECT_LE(census[0].bytes(), kAgreement);
  EXPECT_LE(census[1].bytes(), kSmall);
  for (const Traffic& traffic : census) {
    EXPECT_LE(traffic.bytes(), 5 * kSmall);
    EXPECT_LE(traffic.messages(), 3 * kExchange);
    EXPECT_LE(traffic.peers, 4 * kExchange);
  }
}

TEST(LargeGroup, OnlyLeadersTalkAcrossHosts) {
  const Crowd crowd = {kRanks, kRanks / 8};
  Fabric fabric(kRanks);
  EXPECT_OK(RunCrowd(crowd, fabric, [&](ProcessGroup& group) {
    std::vector<float> data(kSmall / sizeof(float));
    const Tensor tensor = Tensor::Borrow(absl::MakeSpan(data));
    absl::Status status = group.Barrier().Wait();
    EXPECT_LE(fabric.Take(group.rank()).bytes(), 2 * kAgreement);
    status.Update(group.AllReduce(tensor, tensor, ReduceOp::kSum).Wait());
    const Traffic traffic = fabric.Take(group.rank());
    EXPECT_LE(traffic.bytes(), 6 * kSmall);
    EXPECT_LE(traffic.messages(), 4 * kExchange);
    // Two rounds among 64 leaders, each way.
    EXPECT_LE(traffic.peers, group.rank() % 8 == 0 ? 2 * 14 : 0);
    return status;
  }));
}

TEST(LargeGroup, LeadersWorkOnSharedMemoryAndTheRelay) {
  const Crowd crowd = {66, 11};
  Layout layout = {.launch = AsThreads, .relay = true};
  for (int rank = 0; rank < crowd.ranks; ++rank) {
    layout.clusters += static_cast<char>('a' + crowd.HostOf(rank));
  }
  RunJob(layout, [&](Job& job) {
    EXPECT_OK(
        CheckCalls(job.world(), crowd, EachCollective({66 * 20, 66 * 960})));
  });
}

TEST(LargeGroup, EveryRankNamesTheOneThatDiffers) {
  for (const Crowd crowd : {Crowd{300}, Crowd{300, 37, 2, true}}) {
    Fabric fabric(crowd.ranks);
    EXPECT_OK(RunCrowd(crowd, fabric, [&](ProcessGroup& group) {
      std::vector<float> data(group.rank() == 271 ? 3 : 4);
      const Tensor tensor = Tensor::Borrow(absl::MakeSpan(data));
      EXPECT_THAT(
          group.AllReduce(tensor, tensor, ReduceOp::kSum).Wait(),
          FailsWith(absl::StatusCode::kInvalidArgument,
                    "rank 271 passed float32[3], rank 0 passed float32[4]"));
      return absl::OkStatus();
    }));
  }
}

}  // namespace
}  // namespace weft::testing
