// What a test does to a CUDA stream with the driver alone, real or fake.

#ifndef WEFT_TENSOR_CUDA_TEST_STREAMS_H_
#define WEFT_TENSOR_CUDA_TEST_STREAMS_H_

#include <chrono>
#include <future>
#include <memory>

#include "weft/base/testing.h"
#include "weft/tensor/cuda/driver.h"
#include "weft/tensor/device.h"

namespace weft::testing {

// Holds a stream up until it is opened, and with it the host functions of other
// streams. It gives way by itself in the end, so that a call which wrongly
// waits for it fails a test instead of hanging it.
class HostFunctionGate {
 public:
  explicit HostFunctionGate(Stream& stream) {
    const cuda::HostFunction wait = [](void* argument) {
      const std::unique_ptr<std::future<void>> opened(
          static_cast<std::future<void>*>(argument));
      opened->wait_for(std::chrono::seconds(20));
    };
    EXPECT_OK(stream.device().RunAsCurrent([&] {
      return cuda::CheckDriver("closing a gate",
                               cuda::LoadDriver()->LaunchHostFunc(
                                   stream.native_handle(), wait,
                                   new std::future(open_.get_future())));
    }));
  }

  void Open() { open_.set_value(); }

 private:
  std::promise<void> open_;
};

// Captures a stream into a graph until End(), in CUDA's default mode.
class Capture {
 public:
  explicit Capture(Stream& stream) : stream_(stream) {
    EXPECT_OK(stream.device().RunAsCurrent([&] {
      return cuda::CheckDriver(
          "capturing", cuda::LoadDriver()->StreamBeginCapture(
                           stream.native_handle(), cuda::CaptureMode::kGlobal));
    }));
  }

  // A success if nothing has spoilt the capture.
  cuda::Result End() {
    cuda::Result result = cuda::Result::kIllegalState;
    EXPECT_OK(stream_.device().RunAsCurrent([&] {
      void* graph = nullptr;
      result =
          cuda::LoadDriver()->StreamEndCapture(stream_.native_handle(), &graph);
      if (graph != nullptr) cuda::LoadDriver()->GraphDestroy(graph);
      return absl::OkStatus();
    }));
    return result;
  }

 private:
  Stream& stream_;
};

}  // namespace weft::testing

#endif  // WEFT_TENSOR_CUDA_TEST_STREAMS_H_
