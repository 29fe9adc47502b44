// Where a batch's tokens go and how they come back, as one rank sees it. A
// Dispatcher makes it, and can use it any number of times, forward and
// backward, for rows of any dtype and width.
//
// It is an immutable handle, cheap to copy, and holds only host memory.

#ifndef WEFT_MOE_PLAN_H_
#define WEFT_MOE_PLAN_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "absl/types/span.h"

namespace weft::moe {

class Plan {
 public:
  // Has no tokens and no experts, and is refused by every call.
  Plan();

  // Of this rank's own tokens.
  int64_t tokens() const;
  int64_t top_k() const;
  // Their ids, [tokens, top_k], with -1 also where a capacity dropped a slot.
  absl::Span<const int32_t> ids() const;

  // The rows on this rank's experts, padding included. Local expert e has
  // counts()[e] from offsets()[e] on, in the order of the rank, token and slot
  // that they come from, and then padding up to offsets()[e + 1].
  int64_t rows() const { return offsets().back(); }
  absl::Span<const int64_t> counts() const;
  absl::Span<const int64_t> offsets() const;

  // Defined in plan_data.h, for the library's own use.
  struct Data;
  explicit Plan(std::shared_ptr<const Data> data) : data_(std::move(data)) {}
  const Data& data() const { return *data_; }

 private:
  std::shared_ptr<const Data> data_;
};

// Which rows an expert keeps when the ranks have more for it than its capacity.
// Under each rule a rank keeps its first ones, in the order of token and slot.
enum class CapacityRule : uint8_t {
  // Lower ranks are served first, so the last ranks lose all of theirs first.
  kRankOrder,
  // Max-min fair: each rank gets an equal share, and what one does not need is
  // shared among the others. Rows that do not divide evenly go to ranks that
  // rotate with the expert.
  kFair,
};

// The experts of a layer.
struct Experts {
  // On all ranks together: a multiple of the group's size. With E on each,
  // rank r has the experts r * E to r * E + E - 1.
  int64_t count = 0;
  // The most rows that one expert takes from all ranks together.
  std::optional<int64_t> capacity = std::nullopt;
  // Each local expert's rows are padded with zeros to a multiple of this. Ranks
  // may differ in it.
  int64_t pad_to = 1;
  // How the ranks share `capacity`. All must pass the same.
  CapacityRule capacity_rule = CapacityRule::kRankOrder;
};

}  // namespace weft::moe

#endif  // WEFT_MOE_PLAN_H_
