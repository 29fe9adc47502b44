// The operations that weft_bench measures.

#ifndef WEFT_TOOLS_BENCH_COLLECTIVE_H_
#define WEFT_TOOLS_BENCH_COLLECTIVE_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace weft::bench {

enum class Kind : uint8_t {
  kAllReduce,
  kReduce,
  kBroadcast,
  kAllGather,
  kGather,
  kScatter,
  kReduceScatter,
  kAllToAll,
  kSendRecv,  // Each rank sends to the next, in a ring.
  kBarrier,
};

enum class Form : uint8_t {
  kPlain,
  kUneven,  // Pieces grow in the proportion 1 : 2 : 3 and so on.
  kList,    // The size is shared among kListLength tensors.
  kFolded,  // Each rank has kFoldedInputs inputs of the size.
};

inline constexpr int kListLength = 4;
inline constexpr int kFoldedInputs = 2;

struct Collective {
  bool reduces() const;
  bool has_root() const;
  // Whether the larger tensor is cut into a piece for each rank.
  bool splits() const;
  // Whether it can work in place, or if `in_place` is false, out of place.
  bool supports(bool in_place) const;

  // nccl-tests' ratio of bus bandwidth to algorithm bandwidth.
  double BusFactor(int ranks) const;

  std::string_view name;
  Kind kind;
  Form form = Form::kPlain;
};

absl::Span<const Collective> AllCollectives();

// Letter case and separators do not matter: "AllReduce" is "all_reduce".
absl::StatusOr<Collective> ParseCollective(std::string_view text);

}  // namespace weft::bench

#endif  // WEFT_TOOLS_BENCH_COLLECTIVE_H_
