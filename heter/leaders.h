// Collectives in which only the lowest rank of each part, its leader, talks to
// other parts: the part's data comes together on the leader, the leaders make
// the call as a flat group, and each passes the result on inside its part.
//
// A leader has a logarithmic number of peers in other parts, and other ranks
// have none. That suits calls whose cost lies in their messages. The pipeline
// spreads the bytes of larger ones over all ranks.

#ifndef WEFT_HETER_LEADERS_H_
#define WEFT_HETER_LEADERS_H_

#include <cstddef>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "weft/heter/topology.h"
#include "weft/process_group/algorithms/algorithms.h"
#include "weft/process_group/backend.h"
#include "weft/process_group/core/scratch.h"

namespace weft::heter {

// The methods are Backend's, and are called one at a time. Reductions give the
// same bits as the pipeline's.
class Leaders {
 public:
  Leaders(const Topology& topology, Backend& inner, Backend& cross);

  // `room` bounds an encoded header, and is the same on every rank.
  absl::Status ExchangeHeaders(const CallHeader& mine, size_t room,
                               absl::Span<CallHeader> all);

  absl::Status Broadcast(MutableBytes data, int root);
  absl::Status AllGather(Bytes in, absl::Span<const MutableBytes> out);
  absl::Status ReduceScatter(absl::Span<const Bytes> in, MutableBytes out,
                             const Reduction& reduction);
  absl::Status ReduceTo(int root, Bytes in, MutableBytes out,
                        const Reduction& reduction);

 private:
  // The leaders' step of ReduceTo, which overwrites this part's `partial`. The
  // result is for the leader of the part `home`, or for all if that is
  // kEveryRank. `result` is empty on the others.
  absl::Status ReduceAcross(int home, MutableBytes partial, MutableBytes result,
                            const Reduction& reduction);

  const Topology& topology_;
  Backend& inner_;
  const int rank_;
  const int part_;
  std::optional<Algorithms> across_;  // On a leader.

  // Headers and gathered pieces travel in this order: part by part.
  std::vector<int> order_;
  std::vector<CallHeader> inner_headers_;
  std::vector<CallHeader> ordered_headers_;  // On a leader.
  Scratch headers_;
};

}  // namespace weft::heter

#endif  // WEFT_HETER_LEADERS_H_
