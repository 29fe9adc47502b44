#include "weft/testing/harness/launch.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <ctime>
#include <memory>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/base/testing.h"
#include "weft/net/test_sockets.h"
#include "weft/process_group/ccl/vendor.h"
#include "weft/process_group/link/relay_server.h"
#include "weft/store/tcp_store_server.h"
#include "weft/testing/harness/process.h"
#include "weft/testing/harness/threads.h"
#include "weft/testing/harness/values.h"

namespace weft::testing {
namespace {

constexpr char kToken[] = "test token";

// Tells the test's own process that this rank is stopped for good.
std::atomic<bool>* frozen_flag = nullptr;

JobOptions OptionsFor(const Layout& layout, int rank,
                      const Endpoint& endpoint) {
  JobOptions options = layout.OptionsFor(rank);
  (layout.relay ? options.relay : options.store) = endpoint;
  options.store_is_external = !layout.rank_zero_serves;
  options.token = kToken;
  return options;
}

// Null if rank 0 is to serve.
std::shared_ptr<void> Serve(const Layout& layout, const Endpoint& endpoint) {
  if (layout.rank_zero_serves) return nullptr;
  if (layout.relay) {
    return RelayServer::Start({.endpoint = endpoint, .token = kToken}).value();
  }
  return TcpStoreServer::Start({.endpoint = endpoint, .token = kToken}).value();
}

void RunRank(const Layout& layout, int rank, const Endpoint& endpoint,
             const RankBody& body) {
  SCOPED_TRACE(absl::StrCat("on rank ", rank));
  JobOptions options = OptionsFor(layout, rank, endpoint);
  if (layout.vendor) options.vendor = layout.vendor(rank);
  if (options.vendor) {
    ASSERT_OK_AND_ASSIGN(const int count, options.vendor->CountDevices());
    options.device = {"gpu", rank % count};
    ASSERT_OK_AND_ASSIGN(rank_device, options.vendor->GetDevice(rank % count));
  }
  body(options);
}

}  // namespace

void AsThreads(const Layout& layout, const RankBody& body) {
  const ReservedPort port;
  const Endpoint& endpoint = port.endpoint();
  const std::shared_ptr<void> server = Serve(layout, endpoint);
  OnThreads(layout.size(),
            [&](int rank) { RunRank(layout, rank, endpoint, body); });
  Job::WaitForStores();
}

void AsProcesses(const Layout& layout, const RankBody& body) {
  // The server starts after the forks, which must copy no other thread's locks.
  const ReservedPort port;
  const Endpoint& endpoint = port.endpoint();
  const auto frozen = MakeShared<std::atomic<bool>>(layout.size());
  std::vector<Process> ranks;
  ranks.reserve(layout.size());
  for (int rank = 0; rank < layout.size(); ++rank) {
    ranks.push_back(Process::Fork([&] {
      frozen_flag = frozen.get() + rank;
      RunRank(layout, rank, endpoint, body);
      Job::WaitForStores();
      return ::testing::Test::HasFailure() ? 1 : 0;
    }));
  }
  const std::shared_ptr<void> server = Serve(layout, endpoint);

  for (int rank = 0; rank < layout.size(); ++rank) {
    Process& process = ranks[rank];
    while (process.WaitForStop() && !frozen.get()[rank]) {
    }
    if (process.Running() || process.Wait() == -SIGKILL) continue;
    EXPECT_EQ(process.Wait(), 0) << "rank " << rank << " failed";
  }
  ranks.clear();
  if (layout.afterwards) layout.afterwards(OptionsFor(layout, 0, endpoint));
}

void Die() {
  std::fflush(nullptr);
  if (::testing::Test::HasFailure()) _exit(1);
  kill(getpid(), SIGKILL);
}

void Freeze() {
  std::fflush(nullptr);
  if (::testing::Test::HasFailure()) _exit(1);
  *frozen_flag = true;
  raise(SIGSTOP);
}

void Pause(absl::Duration duration) {
  sigevent event = {};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGCONT;
  timer_t timer = {};
  ASSERT_EQ(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
  // It repeats, in case the first signal comes before the stop.
  const itimerspec times = {absl::ToTimespec(duration),
                            absl::ToTimespec(duration)};
  timer_settime(timer, 0, &times, nullptr);
  raise(SIGSTOP);
  timer_delete(timer);
}

void RunJob(const Layout& layout, const std::function<void(Job&)>& body) {
  layout.launch(layout, [&](const JobOptions& options) {
    ASSERT_OK_AND_ASSIGN(const std::unique_ptr<Job> job, Job::Create(options));
    body(*job);
  });
}

}  // namespace weft::testing
