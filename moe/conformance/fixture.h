// Puts a test's values on a device and reads them back, in one stream's order.
// Values are floats here, whatever their dtype there.

#ifndef WEFT_MOE_CONFORMANCE_FIXTURE_H_
#define WEFT_MOE_CONFORMANCE_FIXTURE_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "weft/tensor/tensor.h"

namespace weft::testing {

using Floats = std::vector<float>;
using Integers = std::vector<int64_t>;

// What `dtype` keeps of each value.
Floats Rounded(DType dtype, const Floats& values);

class Fixture {
 public:
  using Shape = absl::Span<const int64_t>;

  explicit Fixture(Stream& stream) : stream_(stream) {}
  ~Fixture();

  // On an accelerator the copy is only queued. The tensor starts `skew`
  // elements into its allocation, and the fixture keeps that alive.
  Tensor Put(DType dtype, const Floats& values, Shape shape, int64_t skew = 0);
  Tensor Counts(const Integers& values);
  Tensor Poisoned(DType dtype, Shape shape, int64_t skew = 0);

  Floats Get(const Tensor& tensor);

 private:
  Tensor PutBytes(DType dtype, std::vector<std::byte> bytes, Shape shape,
                  int64_t skew);

  Stream& stream_;
  std::vector<std::vector<std::byte>> sources_;
  std::vector<Tensor> targets_;
};

}  // namespace weft::testing

#endif  // WEFT_MOE_CONFORMANCE_FIXTURE_H_
