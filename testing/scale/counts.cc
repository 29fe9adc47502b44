// Prints the most messages, rounds and bytes that any rank needs for a call, in
// groups of 64 and 256 ranks that are threads of this process.

#include <cstdio>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "weft/testing/scale/census.h"

namespace weft::testing {
namespace {

constexpr Crowd kCrowds[] = {{64, 1}, {256, 1}, {64, 8}, {256, 32}};

constexpr Call kCalls[] = {
    {Collective::kBarrier, 0},
    {Collective::kAllReduce, 16},
    {Collective::kAllReduce, 4 << 10},
    {Collective::kAllReduce, 64 << 10},
    {Collective::kAllReduce, 4 << 20},
    {Collective::kBroadcast, 4 << 10},
    {Collective::kBroadcast, 4 << 20},
    {Collective::kAllGather, 4 << 10},
    {Collective::kAllGather, 4 << 20},
    {Collective::kReduceScatter, 4 << 10},
    {Collective::kReduceScatter, 4 << 20},
    {Collective::kAllToAll, 4 << 10},
    {Collective::kAllToAll, 4 << 20},
};

int Main() {
  for (const Crowd crowd : kCrowds) {
    const absl::StatusOr<std::vector<Traffic>> census =
        TakeCensus(crowd, kCalls);
    if (!census.ok()) {
      absl::FPrintF(stderr, "%s\n", census.status().ToString());
      return 1;
    }
    absl::PrintF(
        "%d ranks, %s\n%-15s %9s %9s %7s %9s %9s\n", crowd.ranks,
        crowd.parts == 1 ? "flat" : absl::StrCat("on ", crowd.parts, " hosts"),
        "call", "size", "messages", "rounds", "bytes", "ring");
    for (size_t i = 0; i < census->size(); ++i) {
      const auto [messages, rounds, bytes] = (*census)[i];
      absl::PrintF("%-15s %9d %9d %7d %9d %9d\n", Name(kCalls[i].collective),
                   kCalls[i].bytes, messages, rounds, bytes,
                   RingBytes(kCalls[i], crowd.ranks));
    }
    absl::PrintF("\n");
  }
  return 0;
}

}  // namespace
}  // namespace weft::testing

int main() { return weft::testing::Main(); }
