#include "weft/testing/fakes/gpu.h"

#include <utility>

#include "weft/tensor/cuda/device.h"
#include "weft/tensor/cuda/driver.h"

namespace weft::testing::fake {

Device& Gpu(int index) { return *cuda::GetDevice(index).value(); }

absl::Status Launch(Stream& stream, Kernel kernel) {
  return stream.device().RunAsCurrent([&] {
    return cuda::CheckDriver("launching a fake kernel",
                             Launch(stream.native_handle(), std::move(kernel)));
  });
}

size_t AllocatedBytes(Device& device, Memory kind) {
  int gpu = -1;
  const auto look = [&] {
    gpu = Current();
    return absl::OkStatus();
  };
  device.RunAsCurrent(look).IgnoreError();
  return AllocatedBytes(gpu, kind);
}

Gate::Gate(Stream& stream) {
  Launch(stream, [opened = promise_->get_future().share()] {
    opened.wait();
    return absl::OkStatus();
  }).IgnoreError();
}

}  // namespace weft::testing::fake
