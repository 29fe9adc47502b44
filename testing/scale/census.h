// Runs process groups of many ranks on a Fabric, and counts each call's
// traffic.

#ifndef WEFT_TESTING_SCALE_CENSUS_H_
#define WEFT_TESTING_SCALE_CENSUS_H_

#include <cstddef>
#include <functional>
#include <initializer_list>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/process_group/call_header.h"
#include "weft/process_group/process_group.h"
#include "weft/testing/scale/fabric.h"

namespace weft::testing {

// Ranks that are dealt out to hosts, and hosts to clusters, in runs of equal
// length. One host is a flat group, as on Gloo or the relay, whose ranks all
// count as peers. More are joined by heter.
struct Crowd {
  int HostOf(int rank) const {
    return interleaved ? rank % hosts : rank * hosts / ranks;
  }
  int ClusterOf(int host) const { return host * clusters / hosts; }

  int ranks = 1;
  int hosts = 1;
  int clusters = 1;
  bool interleaved = false;  // Deals the ranks out one at a time instead.
};

// Runs `body` on a thread for each rank, and returns the first error.
absl::Status RunCrowd(Crowd crowd, Fabric& fabric,
                      const std::function<absl::Status(ProcessGroup&)>& body);

inline constexpr Collective kWithData[] = {
    Collective::kBroadcast,     Collective::kAllReduce, Collective::kReduce,
    Collective::kAllGather,     Collective::kGather,    Collective::kScatter,
    Collective::kReduceScatter, Collective::kAllToAll};

// A collective on float32. Where that has a piece for each rank, `bytes` is the
// size of them all.
struct Call {
  Collective collective = Collective::kBarrier;
  size_t bytes = 0;
};

// Makes the calls and checks every result, a sum's to the bit. Returns for each
// call the highest of each count on any rank.
absl::StatusOr<std::vector<Traffic>> TakeCensus(Crowd crowd,
                                                absl::Span<const Call> calls);

// The calls of each collective that has data, at each of these sizes.
std::vector<Call> EachCollective(std::initializer_list<int> sizes);

// For one rank of a group on any backend, whose ranks lie as `crowd` says.
// Makes the calls and checks their results.
absl::Status CheckCalls(ProcessGroup& group, Crowd crowd,
                        absl::Span<const Call> calls);

// The same for calls that go inline, that are forwarded and that go directly.
absl::Status CheckEachCollective(ProcessGroup& group, int hosts);

// What each rank sends in a ring, for the same call.
size_t RingBytes(const Call& call, int ranks);

}  // namespace weft::testing

#endif  // WEFT_TESTING_SCALE_CENSUS_H_
