// The check that ranks are making the same call, and the errors when they are
// not. Every rank sees every descriptor, so all reach the same verdict.

#ifndef WEFT_PROCESS_GROUP_CORE_AGREEMENT_H_
#define WEFT_PROCESS_GROUP_CORE_AGREEMENT_H_

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "weft/process_group/backend.h"
#include "weft/process_group/call_header.h"
#include "weft/process_group/member.h"

namespace weft {

// The sizes of a call that do not fit in its descriptor, which carries a digest
// of them. The sizes themselves are exchanged only to explain a mismatch.
//   kUneven: the elements sent to each rank, then those expected from each.
//   kSliced: likewise, but the rows of each slice.
//   kList:   the dtype and the elements of a piece, for each tensor in turn.
using Sizes = absl::Span<const int64_t>;

// A rank adds a hash of (sender, receiver, count) for each piece that it sends
// and subtracts one for each that it expects, so the digests of ranks that
// agree add up to zero.
uint64_t UnevenDigest(int rank, int ranks, Sizes sizes);

// Equal on ranks that agree.
uint64_t ListDigest(Sizes sizes);

// The usual case of agreement, which a small call cannot afford to make a call
// for.
inline bool AreAllEvenAndEqual(absl::Span<const CallHeader> all) {
  static_assert(std::has_unique_object_representations_v<Descriptor>);
  const Descriptor& first = all[0].descriptor;
  for (size_t rank = 1; rank < all.size(); ++rank) {
    if (std::memcmp(&all[rank].descriptor, &first, sizeof(first)) != 0) {
      return false;
    }
  }
  return first.form == Form::kEven;
}

// Returns OK if the ranks agree, or if all of them refused. Otherwise returns
// InvalidArgument with both sides, blaming the rank that differs from most.
// Ranks may differ in place, unless their cluster has a device backend.
// Every rank must call this, since explaining a mismatch may use `backend`.
absl::Status CheckAgreement(absl::Span<const CallHeader> all, Sizes sizes,
                            absl::Span<const Member> members, Backend& backend,
                            const char* slice_noun);

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_CORE_AGREEMENT_H_
