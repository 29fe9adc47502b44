// The operations on rows and ids that MoE needs of a device.
//
// Weft has them for the host and for CUDA. Any other device works without them,
// by way of host memory, and goes faster once its vendor implements Kernels.
//
// Pointers are to the device's memory. Each call queues its work on a stream of
// that device and does not wait for it. Arguments have been checked, and any
// count may be zero.

#ifndef WEFT_MOE_KERNELS_H_
#define WEFT_MOE_KERNELS_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/tensor/device.h"
#include "weft/tensor/dtype.h"

namespace weft::moe {

// The expert id of a slot that goes nowhere, and that slot's target.
inline constexpr int32_t kDropped = -1;

// The target that names row `row` of the onward buffer. It is its own inverse.
constexpr int32_t Onward(int32_t row) { return -2 - row; }

// Where each of a token's top-k slots leads from this rank. A target is a row
// of the experts' buffer if it is 0 or more, or kDropped, or else Onward(row):
// a row of the buffer that is exchanged with other ranks. No two are the same
// row.
struct IndexMap {
  const int32_t* targets = nullptr;  // [rows, slots]
  int64_t rows = 0;
  int64_t slots = 0;
};

// Copies each row of `in` to all of its targets.
struct Permutation {
  IndexMap map;
  int64_t row_bytes = 0;
  const void* in = nullptr;  // Null stands for rows of zeros.
  void* experts = nullptr;   // Null leaves out the targets there.
  void* onward = nullptr;
  // A hint: `experts` is large, and the onward rows will be read at once.
  bool in_rounds = false;
};

// Sets each row of `out` to the sum of its targets, taken in slot order. Expert
// rows are weighted, and onward rows are sums already. Each product and each
// addition rounds to float32, so that every device gives the same bits.
struct WeightedSum {
  IndexMap map;
  int64_t width = 0;
  DType dtype = DType::kFloat32;  // Or float16, or bfloat16.
  const void* experts = nullptr;
  const void* weights = nullptr;  // float32[rows, slots]. Null stands for ones.
  const void* onward = nullptr;
  void* out = nullptr;
  // Whether these hold float32 rather than `dtype`.
  bool wide_onward = false;
  bool wide_out = false;
};

// The gradients of a WeightedSum, for its targets among the experts' rows.
struct SumGradient {
  IndexMap map;
  int64_t width = 0;
  DType dtype = DType::kFloat32;
  const void* in = nullptr;  // The gradient of the sums.
  const void* experts = nullptr;
  const void* weights = nullptr;
  void* expert_gradients = nullptr;  // Gets `in` times the weight.
  // float32[expert rows, slots]. A target's row gets the dot product of `in`
  // and the expert's row in the column of its slot, and zeros in the others.
  void* weight_gradients = nullptr;
};

// Expert ids, of which some may be out of range.
struct Ids {
  const void* data = nullptr;
  bool wide = false;  // int64 rather than int32.
  int64_t count = 0;
  int64_t experts = 0;

  // Each id falls in one bin: its expert's, or one of these two.
  constexpr int64_t dropped_bin() const { return experts; }
  constexpr int64_t invalid_bin() const { return experts + 1; }
  constexpr int64_t bins() const { return experts + 2; }
  constexpr int64_t BinOf(int64_t id) const {
    if (id >= 0 && id < experts) return id;
    return id == kDropped ? dropped_bin() : invalid_bin();
  }
};

// Implementations are thread-safe.
class Kernels {
 public:
  virtual ~Kernels() = default;

  // Sets `counts[bin]` to the number of ids in each bin.
  virtual absl::Status Count(const Ids& ids, int64_t* counts,
                             Stream& stream) const = 0;

  // Sets `positions` to 0, 1, ... ids.count - 1, stably sorted by their ids'
  // bins. `scratch` has SortScratch() bytes.
  virtual absl::Status Sort(const Ids& ids, int64_t* positions, void* scratch,
                            Stream& stream) const = 0;
  virtual absl::StatusOr<size_t> SortScratch(const Ids& ids,
                                             Device& device) const = 0;

  virtual absl::Status Permute(const Permutation& permutation,
                               Stream& stream) const = 0;
  virtual absl::Status Unpermute(const WeightedSum& sum,
                                 Stream& stream) const = 0;
  virtual absl::Status Differentiate(const SumGradient& gradient,
                                     Stream& stream) const = 0;
};

}  // namespace weft::moe

#endif  // WEFT_MOE_KERNELS_H_
