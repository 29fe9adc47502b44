#include "weft/moe/conformance/fixture.h"

#include <cstring>
#include <memory>
#include <utility>

#include "weft/base/testing.h"
#include "weft/tensor/float16.h"

namespace weft::testing {
namespace {

constexpr absl::Duration kDeviceTimeout = absl::Hours(1);

// Calls `visit` with an element of that dtype. Unsigned types hold negative
// values as signed ones would. Floats of one byte are only ever moved, so they
// hold an int8's bits.
template <typename Visit>
void WithType(DType dtype, Visit visit) {
  if (dtype == DType::kFloat16) return visit(Float16());
  if (dtype == DType::kBFloat16) return visit(BFloat16());
  if (dtype == DType::kFloat32) return visit(0.0f);
  if (dtype == DType::kFloat64) return visit(0.0);
  if (SizeOf(dtype) == 1) return visit(int8_t{0});
  if (SizeOf(dtype) == 2) return visit(int16_t{0});
  if (SizeOf(dtype) == 4) return visit(int32_t{0});
  visit(int64_t{0});
}

std::vector<std::byte> Encode(DType dtype, const Floats& values) {
  std::vector<std::byte> bytes(values.size() * SizeOf(dtype));
  WithType(dtype, [&]<typename T>(T element) {
    for (size_t i = 0; i < values.size(); ++i) {
      element = static_cast<T>(values[i]);
      std::memcpy(&bytes[i * sizeof(T)], &element, sizeof(T));
    }
  });
  return bytes;
}

Floats Decode(DType dtype, const std::vector<std::byte>& bytes) {
  Floats values(bytes.size() / SizeOf(dtype));
  WithType(dtype, [&]<typename T>(T element) {
    for (size_t i = 0; i < values.size(); ++i) {
      std::memcpy(&element, &bytes[i * sizeof(T)], sizeof(T));
      values[i] = static_cast<float>(element);
    }
  });
  return values;
}

}  // namespace

Floats Rounded(DType dtype, const Floats& values) {
  return Decode(dtype, Encode(dtype, values));
}

Fixture::~Fixture() { EXPECT_OK(stream_.Synchronize(kDeviceTimeout)); }

Tensor Fixture::PutBytes(DType dtype, std::vector<std::byte> bytes, Shape shape,
                         int64_t skew) {
  const auto count = static_cast<int64_t>(bytes.size() / SizeOf(dtype));
  Device& device = stream_.device();
  const Tensor& whole =
      targets_.emplace_back(*Tensor::Empty(dtype, {skew + count}, device));
  const Tensor tensor =
      *Tensor::Wrap(whole.Slice(skew, count)->data(), dtype, shape,
                    {&device, std::make_shared<Tensor>(whole)});
  EXPECT_EQ(tensor.numel(), count);
  const std::vector<std::byte>& kept = sources_.emplace_back(std::move(bytes));
  EXPECT_OK(stream_.Copy(kept.data(), tensor.data(), kept.size()));
  return tensor;
}

Tensor Fixture::Put(DType dtype, const Floats& values, Shape shape,
                    int64_t skew) {
  return PutBytes(dtype, Encode(dtype, values), shape, skew);
}

Tensor Fixture::Counts(const Integers& values) {
  const auto* const first = reinterpret_cast<const std::byte*>(values.data());
  return PutBytes(DType::kInt64, {first, first + 8 * values.size()},
                  {std::ssize(values)}, 0);
}

Tensor Fixture::Poisoned(DType dtype, Shape shape, int64_t skew) {
  size_t bytes = SizeOf(dtype);
  for (const int64_t extent : shape) bytes *= extent;
  return PutBytes(dtype, std::vector(bytes, std::byte{0x5A}), shape, skew);
}

Floats Fixture::Get(const Tensor& tensor) {
  std::vector<std::byte> bytes(tensor.nbytes());
  EXPECT_OK(stream_.Copy(tensor.data(), bytes.data(), bytes.size()));
  EXPECT_OK(stream_.Synchronize(kDeviceTimeout));
  return Decode(tensor.dtype(), bytes);
}

}  // namespace weft::testing
