#include "weft/tools/comparison/moe_link.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <barrier>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <numeric>
#include <string>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "weft/net/token.h"
#include "weft/testing/lab/host.h"
#include "weft/tools/comparison/moe_batch.h"
#include "weft/weft.h"

namespace weft::comparison {
namespace {

constexpr int kRanks = 4;
constexpr int64_t kTokens = 128;
constexpr char kLink[] = "wan";
constexpr const char* kAddresses[] = {"10.78.0.1", "10.78.0.2"};
constexpr int kStorePort = 29500;  // Nothing else is in these namespaces.

enum Method : uint8_t { kWeft, kAllToAll, kNarrow, kMethods };

struct Reading {
  double mebibytes = 0;
  double milliseconds = 0;
};
using Round = std::array<Reading, kMethods>;

AllToAllMethod::Exchange ExchangeOn(ProcessGroup& group) {
  return [&group](const void* in, AllToAllMethod::Rows sends, void* out,
                  AllToAllMethod::Rows receives, int64_t row_bytes) {
    std::vector<int64_t> to(sends.begin(), sends.end());
    std::vector<int64_t> from(receives.begin(), receives.end());
    const auto bytes = [&](const void* data, std::vector<int64_t>& counts) {
      for (int64_t& count : counts) count *= row_bytes;
      return Tensor::Borrow(const_cast<void*>(data), DType::kUint8,
                            std::reduce(counts.begin(), counts.end()));
    };
    const Tensor input = bytes(in, to);
    const Tensor output = bytes(out, from);
    return group.AllToAllV(input, to, output, from).Wait();
  };
}

// The first round is run twice, and counted once.
absl::Status RunRank(const JobOptions& options, const lab::Host& meter,
                     std::barrier<>& together, absl::Span<Round> rounds) {
  WEFT_ASSIGN_OR_RETURN(const auto job, Job::Create(options));
  WEFT_ASSIGN_OR_RETURN(const MoeBatch batch,
                        MoeBatch::Create(options.rank, kTokens));
  moe::Dispatcher dispatcher(job->world());
  AllToAllMethod all_to_all(kRanks, ExchangeOn(job->world()));
  for (int round = -1; round < std::ssize(rounds); ++round) {
    for (const Method method : {kWeft, kAllToAll, kNarrow}) {
      batch.PoisonSums();
      WEFT_ASSIGN_OR_RETURN(const int64_t before, meter.Traffic(kLink));
      together.arrive_and_wait();
      const auto start = std::chrono::steady_clock::now();
      WEFT_RETURN_IF_ERROR(
          method == kAllToAll
              ? all_to_all.Run(batch)
              : DispatchAndCombine(dispatcher, batch, method == kNarrow));
      together.arrive_and_wait();
      const std::chrono::duration<double, std::milli> time =
          std::chrono::steady_clock::now() - start;
      WEFT_ASSIGN_OR_RETURN(const int64_t after, meter.Traffic(kLink));
      WEFT_RETURN_IF_ERROR(batch.CheckSums());
      if (options.rank != 0 || round < 0) continue;
      rounds[round][method] = {static_cast<double>(after - before) / (1 << 20),
                               time.count()};
    }
  }
  return absl::OkStatus();
}

absl::Status RunInLab(absl::Span<Round> rounds) {
  WEFT_RETURN_IF_ERROR(lab::OpenLab());
  WEFT_ASSIGN_OR_RETURN(const lab::Host near, lab::Host::Create());
  WEFT_ASSIGN_OR_RETURN(const lab::Host far, lab::Host::Create());
  WEFT_RETURN_IF_ERROR(
      lab::Connect(kLink, near, kAddresses[0], far, kAddresses[1], "1gbit"));
  WEFT_ASSIGN_OR_RETURN(const std::string token, NewToken());

  std::barrier<> together(kRanks);
  std::array<absl::Status, kRanks> outcomes;
  absl::Status status;
  {
    std::array<std::jthread, kRanks> threads;
    for (int rank = 0; rank < kRanks; ++rank) {
      const int cluster = rank / 2;
      const JobOptions options = {.rank = rank,
                                  .world_size = kRanks,
                                  .store = Endpoint{kAddresses[0], kStorePort},
                                  .token = token,
                                  .cluster = absl::StrCat(cluster),
                                  .timeout = absl::Minutes(1)};
      status.Update((cluster == 0 ? near : far).Visit([&] {
        threads[rank] = std::jthread([&, options] {
          outcomes[options.rank] = RunRank(options, near, together, rounds);
          together.arrive_and_drop();
        });
      }));
    }
  }
  for (const absl::Status& outcome : outcomes) status.Update(outcome);
  return status;
}

Table Tabulate(Table table, absl::Span<const Round> rounds,
               double Reading::* figure) {
  table.contenders = {"Weft", "all-to-all", "Weft, narrow"};
  table.peers = 1;
  Row& row = table.rows.emplace_back(Row{absl::StrCat(kTokens, " tokens")});
  row.samples.resize(kMethods);
  for (const Round& round : rounds) {
    for (int method = 0; method < kMethods; ++method) {
      row.samples[method].push_back(round[method].*figure);
    }
  }
  return table;
}

}  // namespace

absl::StatusOr<std::vector<Table>> MeasureMoeLink(int rounds) {
  const size_t bytes = rounds * sizeof(Round);
  void* const shared = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return absl::ErrnoToStatus(errno, "mapping memory");
  const absl::Cleanup unmap = [&] { munmap(shared, bytes); };
  const absl::Span<Round> readings(static_cast<Round*>(shared), rounds);

  const pid_t child = fork();
  if (child < 0) return absl::ErrnoToStatus(errno, "starting a process");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const absl::Status status = RunInLab(readings);
    if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
    _exit(status.ok() ? 0 : 1);
  }
  int outcome = -1;
  TEMP_FAILURE_RETRY(waitpid(child, &outcome, 0));
  if (outcome != 0) return absl::AbortedError("moe_link failed, as said above");
  return std::vector<Table>{
      Tabulate({.name = "moe_link",
                .title = "dispatch and combine, 2 + 2 ranks: what crossed the "
                         "link, both ways together",
                .unit = "MiB"},
               readings, &Reading::mebibytes),
      Tabulate({.name = "moe_link_time",
                .title = "and the time, at 1 Gbit/s",
                .unit = "ms"},
               readings, &Reading::milliseconds)};
}

}  // namespace weft::comparison
