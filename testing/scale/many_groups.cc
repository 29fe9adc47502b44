#include "weft/testing/scale/many_groups.h"

#include <unistd.h>

#include <atomic>
#include <ctime>
#include <iostream>
#include <memory>
#include <numeric>
#include <vector>

#include "absl/time/clock.h"
#include "weft/base/testing.h"
#include "weft/testing/harness/resources.h"
#include "weft/testing/harness/threads.h"

namespace weft::testing {
namespace {

constexpr int kGroups = 150;

absl::Duration ProcessorTime() {
  timespec used = {};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return absl::DurationFromTimespec(used);
}

void UseAlone(ProcessGroup& group, const Tensor& in, const Tensor& out) {
  const int right = (group.rank() + 1) % group.size();
  const int left = (group.rank() + group.size() - 1) % group.size();
  for (const int64_t count : {int64_t{4}, int64_t{4000}, in.numel()}) {
    const Tensor from = *in.Slice(0, count);
    const Tensor to = *out.Slice(0, count);
    EXPECT_OK(group.AllReduce(from, to, ReduceOp::kMax).Wait());
    EXPECT_OK(group.Broadcast(to, 1, {.async = true}).Wait());
    EXPECT_OK(group.SendRecv({{from, right}}, {{to, left}}).Wait());
  }
}

// Odd ranks start from the other end, so all must be under way at once.
void UseTogether(std::vector<std::unique_ptr<ProcessGroup>>& groups) {
  const int size = groups[0]->size();
  const int rank = groups[0]->rank();
  std::vector<std::vector<int32_t>> values(kGroups);
  std::atomic<int> done = 0;
  for (int step = 0; step < kGroups; ++step) {
    const int i = rank % 2 == 0 ? step : kGroups - 1 - step;
    values[i].assign(5000, i + rank);
    const Tensor tensor = Tensor::Borrow(absl::MakeSpan(values[i]));
    groups[i]
        ->AllReduce(tensor, tensor, ReduceOp::kSum, {.async = true})
        .OnDone([&](const absl::Status& status) {
          EXPECT_OK(status);
          ++done;
        });
  }
  ASSERT_TRUE(Eventually([&] { return done == kGroups; }));
  for (int i = 0; i < kGroups; ++i) {
    EXPECT_TRUE(values[i] ==
                std::vector(5000, i * size + size * (size - 1) / 2))
        << i;
  }
}

}  // namespace

void CheckManyGroups(Job& job) {
  std::vector<int> ranks(job.world().size());
  std::iota(ranks.begin(), ranks.end(), 0);
  const Tensor in = *Tensor::Empty(DType::kUint8, {1 << 20}, job.device());
  const Tensor out = *Tensor::Empty(DType::kUint8, {1 << 20}, job.device());
  std::vector<std::unique_ptr<ProcessGroup>> groups;
  for (int i = 0; i < kGroups; ++i) {
    ASSERT_OK_AND_ASSIGN(groups.emplace_back(), job.NewGroup("many", ranks));
    UseAlone(*groups.back(), in, out);
  }
  UseTogether(groups);
  ASSERT_OK(job.world().Barrier().Wait());

  // A vendor's library has threads and descriptors of its own for each group.
  const bool on_host = &job.device() == &Device::Host();
  const auto threads = [&] {
    return on_host ? CountThreads() : CountThreads("weft-") + 1;
  };
  EXPECT_TRUE(Eventually([&] { return threads() <= 12; })) << threads();
  if (on_host) {
    EXPECT_LE(CountDescriptors(), 64);
  }
  const int64_t resident = PeakResidentBytes(getpid());
  EXPECT_LE(resident, 100 << 20);

  const absl::Duration before = ProcessorTime();
  absl::SleepFor(absl::Seconds(1));
  const absl::Duration idle = ProcessorTime() - before;
  EXPECT_LE(idle, absl::Milliseconds(10));
  if (job.world().rank() == 0) {
    std::cout << job.world().backend_name() << ": " << threads() << " threads, "
              << CountDescriptors() << " descriptors, at most "
              << (resident >> 20) << " MiB, " << idle << " in an idle second"
              << "\n"
              << std::flush;
  }
  EXPECT_OK(job.world().Barrier().Wait());
}

}  // namespace weft::testing
