// A call that cannot get memory is an error that names memory.

#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <functional>
#include <vector>

#include "weft/base/testing.h"
#include "weft/testing/conformance/suite.h"

namespace weft::testing {
namespace {

// While it lives, this process can map only `room` more bytes.
class MemoryLimit {
 public:
  explicit MemoryLimit(size_t room) {
    size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    getrlimit(RLIMIT_AS, &before_);
    const rlimit limit = {pages * getpagesize() + room, before_.rlim_max};
    setrlimit(RLIMIT_AS, &limit);
  }
  ~MemoryLimit() { setrlimit(RLIMIT_AS, &before_); }

 private:
  rlimit before_ = {};
};

// Rank 0 makes calls that rank 1 never answers, until one is an error.
void Exhaust(const Layout& layout,
             const std::function<Work(ProcessGroup&, const Tensor&)>& call) {
  RunJob(layout, [&](Job& job) {
    ProcessGroup& world = job.world();
    const Tensor tensor = Zeros(1 << 16);
    if (world.rank() == 0) {
      absl::Status status;
      Work first;
      {
        const MemoryLimit limit(16 << 20);
        first = call(world, tensor);
        while (status.ok()) {
          const Work work = call(world, tensor);
          if (work.IsDone()) status = work.Wait();
        }
      }
      EXPECT_THAT(status, FailsWith(absl::StatusCode::kResourceExhausted,
                                    "out of memory"));
      world.Abort("it is out of memory");
      EXPECT_THAT(first.Wait().message(),
                  ::testing::HasSubstr("out of memory"));
    }
    Meet(job, "exhausted");
    EXPECT_THAT(world.Barrier().Wait().message(),
                ::testing::HasSubstr("out of memory"));
  });
}

class OutOfMemoryWithAPeer : public Conformance {};
WEFT_CONFORMANCE_SUITE(OutOfMemoryWithAPeer, Layout{"Shm", AsProcesses, "aa"},
                       Layout{"Gloo", AsProcesses, "ab"});

TEST_P(OutOfMemoryWithAPeer, InSends) {
  Exhaust(GetParam(), [](ProcessGroup& group, const Tensor& tensor) {
    return group.Send(tensor, 1, {.async = true});
  });
}

TEST_P(OutOfMemoryWithAPeer, InReceives) {
  Exhaust(GetParam(), [](ProcessGroup& group, const Tensor& tensor) {
    return group.Recv(tensor, 1, {.async = true});
  });
}

TEST_P(OutOfMemoryWithAPeer, InCollectives) {
  Exhaust(GetParam(), [](ProcessGroup& group, const Tensor& tensor) {
    return group.AllReduce(tensor, tensor, ReduceOp::kSum, {.async = true});
  });
}

// Sends to oneself are done at once, and their copies pile up.
TEST(OutOfMemory, InMessagesThatWaitForTheirReceives) {
  RunJob({"Solo", AsProcesses, "a"}, [&](Job& job) {
    const Tensor tensor = Zeros(1 << 20);
    absl::Status status;
    {
      const MemoryLimit limit(16 << 20);
      while (status.ok()) status = job.world().Send(tensor, 0).Wait();
    }
    EXPECT_THAT(status, FailsWith(absl::StatusCode::kResourceExhausted,
                                  "out of memory"));
  });
}

}  // namespace
}  // namespace weft::testing
