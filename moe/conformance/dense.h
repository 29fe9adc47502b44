// A whole MoE layer in one process, by the plainest loops. It shares no code
// with the library. Every rank of a test builds the same one from a seed.
//
// Its numbers are small multiples of powers of two, so float32 sums them
// exactly in any order, while the 16-bit types have to round the sums.

#ifndef WEFT_MOE_CONFORMANCE_DENSE_H_
#define WEFT_MOE_CONFORMANCE_DENSE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "weft/moe/conformance/fixture.h"

namespace weft::testing {

class DenseLayer {
 public:
  struct Shape {
    int64_t experts = 0;
    int64_t top_k = 0;
    int64_t hidden = 0;
    int64_t out_width = 0;  // Of the experts' outputs.
    std::optional<int64_t> capacity = std::nullopt;
    bool fair = false;  // Or lower ranks are served first.
  };

  // `ids` has each rank's. Everything else is drawn from the seed.
  DenseLayer(Shape shape, std::vector<Floats> ids, uint32_t seed);

  const Shape& shape() const { return shape_; }
  int64_t count(int rank) const { return ids(rank).size() / shape_.top_k; }

  // A rank's inputs, with a row for each token.
  const Floats& ids(int rank) const { return batches_[rank].ids; }
  const Floats& tokens(int rank) const { return batches_[rank].tokens; }
  const Floats& scales(int rank) const { return batches_[rank].scales; }
  const Floats& weights(int rank) const { return batches_[rank].weights; }
  const Floats& gradient(int rank) const { return batches_[rank].gradient; }
  static constexpr int64_t kScales = 3;

  struct OnExperts {
    Integers counts;
    Integers offsets;
    // Zeros in the padding.
    Floats tokens;
    Floats scales;
    Floats output_gradient;
    // NaNs in the padding.
    Floats outputs;
  };
  OnExperts Dispatched(int rank, int64_t pad_to) const;

  struct OnTokens {
    Floats kept_ids;
    Floats weighted_sums;
    Floats plain_sums;
    Floats weight_gradient;
  };
  OnTokens Combined(int rank) const;

 private:
  struct Batch {
    Floats ids;
    Floats kept_ids;
    Floats tokens;
    Floats scales;
    Floats weights;
    Floats gradient;
  };

  // One element of what the expert in a slot makes of its token.
  float Output(const Batch& batch, int64_t slot, int64_t column) const;

  Shape shape_;
  std::vector<Batch> batches_;
};

}  // namespace weft::testing

#endif  // WEFT_MOE_CONFORMANCE_DENSE_H_
