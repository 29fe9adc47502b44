// One input and its output, cut into what goes to each rank and what comes from
// it, and the call on a backend that moves them.

#ifndef WEFT_PROCESS_GROUP_CORE_PIECES_H_
#define WEFT_PROCESS_GROUP_CORE_PIECES_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "weft/process_group/call_header.h"
#include "weft/process_group/collectives.h"
#include "weft/process_group/core/request.h"

namespace weft {

// Kept between calls, so that a call allocates nothing.
class Pieces {
 public:
  Pieces(int rank, int size) : rank_(rank), to_(size), from_(size) {}

  // The descriptor of pair `index` of a valid request, less any digest.
  Descriptor Describe(const Request& request, size_t index) const;

  // `request` gives the uneven counts or the slices.
  void Cut(const Descriptor& descriptor, Bytes in, MutableBytes out,
           const Request& request);

  // Not for kSliced.
  const std::vector<Bytes>& to() const { return to_; }
  const std::vector<MutableBytes>& from() const { return from_; }

  // `longest` is as for Collectives::AllToAll.
  absl::Status Move(Collectives& collectives, const Descriptor& descriptor,
                    size_t longest) const;

 private:
  const int rank_;
  Bytes in_;
  MutableBytes out_;
  std::vector<Bytes> to_;           // What this rank has for each rank.
  std::vector<MutableBytes> from_;  // Where each rank's data ends up.
  Step slices_;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_CORE_PIECES_H_
