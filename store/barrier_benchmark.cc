// Thousands of clients join one store at once and pass a barrier. Each is a
// thread with a connection of its own. The server is another process, so that
// its time and memory can be told from theirs.

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <latch>
#include <memory>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "benchmark/benchmark.h"
#include "weft/base/descriptor_limit.h"
#include "weft/base/status_macros.h"
#include "weft/store/tcp_store.h"
#include "weft/store/tcp_store_server.h"
#include "weft/testing/harness/process.h"
#include "weft/testing/harness/resources.h"

namespace weft {
namespace {

constexpr char kToken[] = "secret";
constexpr absl::Duration kTimeout = absl::Minutes(2);

double HeapBytes() { return static_cast<double>(testing::HeapBytes()); }

struct ServerState {
  uint16_t port = 0;
  double heap_bytes = 0;
  double cpu_seconds = 0;
};

// Serves, and answers each byte from `control` with its state.
int Serve(int control) {
  const auto server = TcpStoreServer::Start({.token = kToken});
  for (char byte = 0; server.ok() && read(control, &byte, 1) == 1;) {
    const ServerState state = {
        (*server)->endpoint().port, HeapBytes(),
        static_cast<double>(std::clock()) / CLOCKS_PER_SEC};
    send(control, &state, sizeof(state), MSG_NOSIGNAL);
  }
  return 0;
}

absl::StatusOr<ServerState> Ask(int control) {
  ServerState state;
  if (send(control, "?", 1, MSG_NOSIGNAL) != 1 ||
      read(control, &state, sizeof(state)) <= 0) {
    return absl::UnavailableError("the server has gone");
  }
  return state;
}

// Ties a key to the connection, as a rank does, and then waits for the rest.
absl::StatusOr<std::unique_ptr<TcpStore>> JoinAndMeet(uint16_t port, int rank,
                                                      int size) {
  WEFT_ASSIGN_OR_RETURN(
      std::unique_ptr<TcpStore> store,
      TcpStore::Connect({{"127.0.0.1", port}, kToken, kTimeout}));
  WEFT_RETURN_IF_ERROR(
      store->Set(absl::StrCat("alive/", rank), "", Lifetime::kConnection));
  WEFT_ASSIGN_OR_RETURN(const int64_t arrived, store->Add("arrived", 1));
  WEFT_RETURN_IF_ERROR(arrived == size ? store->Set("open", "")
                                       : store->Wait({"open"}, kTimeout));
  return store;
}

absl::Status Measure(benchmark::State& state, int control) {
  const auto size = static_cast<int>(state.range(0));
  std::vector<absl::StatusOr<std::unique_ptr<TcpStore>>> clients(size);
  WEFT_ASSIGN_OR_RETURN(const ServerState before, Ask(control));

  std::latch ready(size), go(1), through(size), measured(1);
  std::vector<std::jthread> threads;
  threads.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    threads.emplace_back([&, rank] {
      ready.count_down();
      go.wait();
      clients[rank] = JoinAndMeet(before.port, rank, size);
      through.count_down();
      measured.wait();  // Ending would take the cores from the others.
    });
  }
  ready.wait();
  const double heap_before = HeapBytes();
  const auto start = std::chrono::steady_clock::now();
  go.count_down();
  through.wait();
  const std::chrono::duration<double> time =
      std::chrono::steady_clock::now() - start;
  const double client_bytes = HeapBytes() - heap_before;
  measured.count_down();
  WEFT_ASSIGN_OR_RETURN(const ServerState after, Ask(control));

  for (const auto& client : clients) WEFT_RETURN_IF_ERROR(client.status());
  WEFT_ASSIGN_OR_RETURN(const int64_t alive, (*clients[0])->Count("alive/"));
  if (alive != size) return absl::InternalError("a client was dropped");

  state.SetIterationTime(time.count());
  const auto each = [&](const char* name, double total) {
    state.counters[name].value += total / size;
    state.counters[name].flags = benchmark::Counter::kAvgIterations;
  };
  each("us_each", 1e6 * time.count());
  each("server_us_each", 1e6 * (after.cpu_seconds - before.cpu_seconds));
  each("server_bytes_each", after.heap_bytes - before.heap_bytes);
  each("client_bytes_each", client_bytes);
  return absl::OkStatus();
}

absl::Status MeasureWithNewServer(benchmark::State& state) {
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) != 0) {
    return absl::ErrnoToStatus(errno, "socketpair");
  }
  const testing::Process server = testing::Process::Fork([&] {
    close(ends[0]);
    return Serve(ends[1]);
  });
  close(ends[1]);
  absl::Status status = Measure(state, ends[0]);
  close(ends[0]);
  return status;
}

// The argument is the number of clients.
void JoinAndBarrier(benchmark::State& state) {
  RaiseDescriptorLimit();
  if (GetDescriptorLimits().soft < static_cast<uint64_t>(state.range(0)) + 64) {
    return state.SkipWithMessage("`ulimit -Hn` is too low");
  }
  for ([[maybe_unused]] auto _ : state) {
    if (const absl::Status status = MeasureWithNewServer(state); !status.ok()) {
      state.SkipWithError(status.ToString());
      break;
    }
  }
}

BENCHMARK(JoinAndBarrier)
    ->Arg(256)
    ->Arg(1024)
    ->Arg(4096)
    ->UseManualTime()
    ->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace weft
