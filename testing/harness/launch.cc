#include "weft/testing/harness/launch.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <ctime>
#include <memory>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/base/testing.h"
#include "weft/net/test_sockets.h"
#include "weft/process_group/ccl/vendor.h"
#include "weft/process_group/link/relay_server.h"
#include "weft/store/tcp_store_server.h"
#include "weft/testing/harness/values.h"

namespace weft::testing {
namespace {

constexpr char kToken[] = "test token";

// A flag for each rank that is stopped for good, shared with the launcher.
constexpr int kMostProcesses = 256;
std::atomic<bool>* frozen_flags = nullptr;
int own_rank = 0;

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
  std::vector<std::jthread> threads;
  threads.reserve(layout.size());
  for (int rank = 0; rank < layout.size(); ++rank) {
    threads.emplace_back([&, rank] { RunRank(layout, rank, endpoint, body); });
  }
  threads.clear();
  Job::WaitForStores();
}

void AsProcesses(const Layout& layout, const RankBody& body) {
  // The server starts after the forks, which must copy no other thread's locks.
  const ReservedPort port;
  const Endpoint& endpoint = port.endpoint();
  ASSERT_LE(layout.size(), kMostProcesses);
  const std::shared_ptr<void> flags(
      mmap(nullptr, kMostProcesses, PROT_READ | PROT_WRITE,
           MAP_SHARED | MAP_ANONYMOUS, -1, 0),
      [](void* memory) { munmap(memory, kMostProcesses); });
  frozen_flags = static_cast<std::atomic<bool>*>(flags.get());
  std::vector<pid_t> pids;
  std::fflush(nullptr);
  for (int rank = 0; rank < layout.size(); ++rank) {
    pids.push_back(fork());
    ASSERT_GE(pids.back(), 0);
    if (pids.back() > 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    own_rank = rank;
    RunRank(layout, rank, endpoint, body);
    Job::WaitForStores();
    std::fflush(nullptr);
    _exit(::testing::Test::HasFailure() ? 1 : 0);
  }
  const std::shared_ptr<void> server = Serve(layout, endpoint);

  std::vector<pid_t> frozen;
  for (int rank = 0; rank < layout.size(); ++rank) {
    int status = 0;
    do {
      ASSERT_EQ(waitpid(pids[rank], &status, WUNTRACED), pids[rank]);
    } while (WIFSTOPPED(status) && !frozen_flags[rank]);
    if (WIFSTOPPED(status)) {
      frozen.push_back(pids[rank]);
    } else if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL) {
      EXPECT_EQ(status, 0) << "rank " << rank << " failed";
    }
  }
  for (const pid_t pid : frozen) {
    kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
  }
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
  frozen_flags[own_rank] = true;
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
