// Prints the most messages, bytes, rounds and peers that any rank needs for a
// call, in groups whose ranks are threads of this process.
//
//   counts [RANKS...]

#include <cstdio>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "weft/base/status_macros.h"
#include "weft/testing/scale/census.h"

namespace weft::testing {
namespace {

using enum Collective;

constexpr int kRanksOnAHost = 8;

// Above this, every rank's copy of a large call does not fit in memory.
constexpr int kMostRanksForLargeCalls = 256;

std::vector<Call> CallsFor(int ranks) {
  std::vector<Call> calls = {{kBarrier, 0},         {kAllReduce, 16},
                             {kAllReduce, 4 << 10}, {kAllReduce, 64 << 10},
                             {kReduce, 4 << 10},    {kBroadcast, 4 << 10}};
  for (const Collective each :
       {kAllGather, kReduceScatter, kAllToAll, kGather, kScatter}) {
    calls.push_back({each, sizeof(float) * ranks});
  }
  if (ranks > kMostRanksForLargeCalls) return calls;
  for (const Collective each :
       {kAllReduce, kBroadcast, kAllGather, kReduceScatter, kAllToAll}) {
    calls.push_back({each, size_t{4 << 20} / ranks / 4 * 4 * ranks});
  }
  return calls;
}

absl::Status Print(Crowd crowd) {
  const std::vector<Call> calls = CallsFor(crowd.ranks);
  WEFT_ASSIGN_OR_RETURN(const auto census, TakeCensus(crowd, calls));
  absl::PrintF(
      "%d ranks, %s\n%-15s %8s %8s %8s %9s %9s %6s %5s %8s\n", crowd.ranks,
      crowd.hosts == 1 ? "flat" : absl::StrCat("on ", crowd.hosts, " hosts"),
      "call", "size", "sends", "receives", "bytes out", "bytes in", "rounds",
      "peers", "ring");
  for (size_t i = 0; i < calls.size(); ++i) {
    const auto [sent, received, rounds, peers] = census[i];
    absl::PrintF("%-15s %8d %8d %8d %9d %9d %6d %5d %8d\n",
                 Name(calls[i].collective), calls[i].bytes, sent.messages,
                 received.messages, sent.bytes, received.bytes, rounds, peers,
                 RingBytes(calls[i], crowd.ranks));
  }
  absl::PrintF("\n");
  return absl::OkStatus();
}

absl::Status Main(std::vector<const char*> sizes) {
  if (sizes.empty()) sizes = {"64", "256", "1024", "4096"};
  for (const char* size : sizes) {
    int ranks = 0;
    if (!absl::SimpleAtoi(size, &ranks) || ranks < 2 * kRanksOnAHost) {
      return absl::InvalidArgumentError(
          absl::StrCat("'", size, "' is not a number of ranks from 16 up"));
    }
    WEFT_RETURN_IF_ERROR(Print({ranks}));
    WEFT_RETURN_IF_ERROR(Print({ranks, ranks / kRanksOnAHost}));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace weft::testing

int main(int argc, char** argv) {
  const absl::Status status = weft::testing::Main({argv + 1, argv + argc});
  if (!status.ok()) absl::FPrintF(stderr, "%s\n", status.ToString());
  return status.ok() ? 0 : 1;
}
