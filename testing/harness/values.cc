#include "weft/testing/harness/values.h"

#include <cstring>
#include <numeric>

namespace weft::testing {

Tensor Filled(int64_t count, DType dtype, char fill) {
  Tensor tensor = Tensor::Empty(dtype, {count}, *rank_device).value();
  if (tensor.on_host()) {
    if (count > 0) std::memset(tensor.data(), fill, tensor.nbytes());
    return tensor;
  }
  const std::vector<char> bytes(tensor.nbytes(), fill);
  EXPECT_OK(rank_device->Copy(bytes.data(), tensor.data(), bytes.size()));
  return tensor;
}

std::vector<int64_t> Pattern(int from, int to, int tag, size_t count) {
  std::vector<int64_t> values(count);
  std::iota(values.begin(), values.end(),
            (int64_t{from} << 56) + (int64_t{to} << 48) + (int64_t{tag} << 32));
  return values;
}

std::vector<int64_t> Repeated(int64_t value, size_t count) {
  std::vector<int64_t> values(count, value);
  return values;
}

}  // namespace weft::testing
