// The collectives as moves of raw memory, with no checks and no deadlines.
// Backends offer them for host memory, and some for an accelerator's too.

#ifndef WEFT_PROCESS_GROUP_COLLECTIVES_H_
#define WEFT_PROCESS_GROUP_COLLECTIVES_H_

#include <algorithm>
#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "weft/process_group/bytes.h"
#include "weft/tensor/reduce.h"

namespace weft {

struct Outgoing {
  int peer = 0;
  Bytes data;
};

struct Incoming {
  int peer = 0;
  MutableBytes data;
};

// A span of pieces has one for each rank, of any sizes that the ranks agree on.
// An output is either clear of the inputs or exactly the input that it
// replaces. Reductions have `from == to`.
class Collectives {
 public:
  static constexpr int kEveryRank = -1;

  virtual ~Collectives() = default;

  // Concerns this rank alone.
  virtual absl::Status Copy(Bytes from, std::byte* to) = 0;

  virtual absl::Status Broadcast(MutableBytes data, int root) = 0;

  virtual absl::Status AllGather(Bytes in,
                                 absl::Span<const MutableBytes> out) = 0;

  // Also serves gather and scatter, whose other pieces are empty. `longest` is
  // the size of the longest piece on any rank.
  virtual absl::Status AllToAll(absl::Span<const Bytes> in,
                                absl::Span<const MutableBytes> out,
                                size_t longest) = 0;

  // Any number of messages for each rank, this one included. They match in
  // order for each pair and have equal sizes. None works in place.
  virtual absl::Status Exchange(absl::Span<const Outgoing> sends,
                                absl::Span<const Incoming> receives) = 0;

  virtual absl::Status ReduceScatter(absl::Span<const Bytes> in,
                                     MutableBytes out,
                                     const Reduction& reduction) = 0;

  // Leaves the result on `root`, or on every rank if that is kEveryRank. `out`
  // is empty on the others.
  virtual absl::Status ReduceTo(int root, Bytes in, MutableBytes out,
                                const Reduction& reduction) = 0;
};

// What calls return once their backend has been aborted.
inline absl::Status BackendAborted() {
  return absl::AbortedError("the backend was aborted");
}

// The bytes to move for each peer in one step of an algorithm.
inline size_t StepSize(int ranks) {
  const size_t share = (size_t{8} << 20) / ranks / kCacheLine * kCacheLine;
  return std::clamp<size_t>(share, 16 << 10, 1 << 20);
}

struct Step {
  // Removes what `rank` sends to itself, and returns that. Its sends and
  // receives pair up by position.
  Step TakeOwn(int rank);

  std::vector<Outgoing> sends;
  std::vector<Incoming> receives;
};

// Cuts an exchange so that a step has at most `size` bytes for each peer. The
// two ends of a message cut it alike. Empty messages are left out.
std::vector<Step> CutIntoSteps(absl::Span<const Outgoing> sends,
                               absl::Span<const Incoming> receives, int ranks,
                               size_t size);

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_COLLECTIVES_H_
