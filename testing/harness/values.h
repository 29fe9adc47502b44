// A test's data, on whichever device its rank has.

#ifndef WEFT_TESTING_HARNESS_VALUES_H_
#define WEFT_TESTING_HARNESS_VALUES_H_

#include <cstddef>
#include <cstdint>
#include <thread>
#include <utility>
#include <vector>

#include "weft/base/testing.h"
#include "weft/tensor/tensor.h"

namespace weft::testing {

// The device of the rank that this thread belongs to.
inline thread_local Device* rank_device = &Device::Host();

// Starts another thread of this rank.
template <typename Body>
std::jthread Spawn(Body body) {
  return std::jthread([device = rank_device, body = std::move(body)] {
    rank_device = device;
    body();
  });
}

// On an accelerator the values are still being produced when a call gets them:
// their copy is only queued, on `stream`.
template <typename T>
class Values {
 public:
  explicit Values(std::vector<T> values,
                  Stream& stream = rank_device->default_stream())
      : values_(std::move(values)),
        stream_(stream),
        tensor_(Tensor::Borrow(absl::MakeSpan(values_))) {
    if (&stream.device() == &Device::Host()) return;
    tensor_ = Tensor::Empty(tensor_.dtype(), {tensor_.numel()}, stream.device())
                  .value();
    EXPECT_OK(stream.Copy(values_.data(), tensor_.data(), tensor_.nbytes()));
  }
  Values(const Values&) = delete;
  ~Values() { stream_.Synchronize(absl::Hours(1)).IgnoreError(); }

  // NOLINTNEXTLINE(google-explicit-constructor)
  operator const Tensor&() const { return tensor_; }
  const Tensor& tensor() const { return tensor_; }

  // As the stream sees them next.
  const std::vector<T>& Read() {
    if (tensor_.on_host()) return values_;
    EXPECT_OK(stream_.Copy(tensor_.data(), values_.data(), tensor_.nbytes()));
    EXPECT_OK(stream_.Synchronize(absl::Hours(1)));
    return values_;
  }

 private:
  std::vector<T> values_;
  Stream& stream_;
  Tensor tensor_;
};

// A tensor that owns its memory, with each byte equal to `fill`.
Tensor Filled(int64_t count, DType dtype, char fill);

inline Tensor Zeros(int64_t count, DType dtype = DType::kFloat32) {
  return Filled(count, dtype, 0);
}

// Elements that say whose message they are of, and where in it they lie.
std::vector<int64_t> Pattern(int from, int to, int tag, size_t count);

// As the constructor, which is slow in a test's own, unoptimised code.
std::vector<int64_t> Repeated(int64_t value, size_t count);

}  // namespace weft::testing

#endif  // WEFT_TESTING_HARNESS_VALUES_H_
