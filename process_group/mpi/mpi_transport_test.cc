// Runs under mpiexec with three processes. A rank that waits on the store makes
// no MPI call of its own.

#include <cstdint>
#include <cstdlib>
#include <vector>

#include "weft/base/testing.h"
#include "weft/testing/conformance/trial.h"
#include "weft/testing/harness/launch.h"
#include "weft/testing/harness/mpi_launch.h"

namespace weft::testing {
namespace {

constexpr absl::Duration kPatience = absl::Seconds(10);

Layout ThreeRanks() {
  // As over TCP, a receiver then cannot fetch a long message by itself.
  setenv("OMPI_MCA_smsc", "^cma,knem,xpmem", /*overwrite=*/1);
  return {"", UnderMpiexec, "aaa", "", {BackendKind::kMpi}};
}

TEST(MpiTransport, ASendThatIsDoneArrivesWithoutAnotherCall) {
  RunJob(ThreeRanks(), [](Job& job) {
    ProcessGroup& world = job.world();
    const std::vector<int64_t> expected(8 << 10, 7);
    if (world.rank() == 0) {
      EXPECT_OK(world.Send(Values(expected), 1).Wait());
      EXPECT_OK(job.store().Set("sent", ""));
    } else if (world.rank() == 1) {
      EXPECT_OK(job.store().Get("sent", kPatience));
      Values received(std::vector<int64_t>(expected.size()));
      EXPECT_OK(world.Recv(received, 0).Wait());
      EXPECT_TRUE(received.Read() == expected);
      EXPECT_OK(job.store().Set("received", ""));
    }
    EXPECT_OK(job.store().Get("received", kPatience));
  });
}

TEST(MpiTransport, DestroyingAGroupDoesNotWaitForAnotherGroupsSend) {
  RunJob(ThreeRanks(), [](Job& job) {
    ProcessGroup& world = job.world();
    auto other = job.NewGroup("other", {0, 1, 2});
    ASSERT_OK(other);
    const Values message(std::vector<int64_t>(8 << 10, 7));
    if (world.rank() == 0) {
      EXPECT_OK(job.store().Get("idle", kPatience));
      EXPECT_OK(world.Send(message, 1).Wait());
      other->reset();
      EXPECT_OK(job.store().Set("destroyed", ""));
    } else if (world.rank() == 1) {
      EXPECT_OK(job.store().Set("idle", ""));
      EXPECT_OK(job.store().Get("destroyed", kPatience));
      EXPECT_OK(world.Recv(message, 0).Wait());
    }
    EXPECT_OK(world.Barrier().Wait());
  });
}

TEST(MpiTransport, ASilentPeerDoesNotUseUpTheBuffersOfMpi) {
  RunJob(ThreeRanks(), [](Job& job) {
    ProcessGroup& world = job.world();
    constexpr int kMessages = 2000;
    const Values message(std::vector<int64_t>(32, 7));
    std::vector<Work> sends;
    if (world.rank() == 0) {
      for (const int peer : {1, 2}) {
        for (int i = 0; i < kMessages; ++i) {
          sends.push_back(world.Send(message, peer, {.async = true}));
        }
      }
    } else {
      if (world.rank() == 1) {
        EXPECT_OK(job.store().Get("received", kPatience));
      }
      for (int i = 0; i < kMessages; ++i) {
        ASSERT_OK(world.Recv(message, 0).Wait());
      }
      EXPECT_OK(job.store().Set("received", ""));
    }
    for (const Work& send : sends) EXPECT_OK(send.Wait());
  });
}

}  // namespace
}  // namespace weft::testing
