// Starts each GPU and prints what it is, or says why there is none.

#include <array>
#include <iostream>

#include "absl/status/status.h"
#include "weft/base/status_macros.h"
#include "weft/tensor/cuda/device.h"
#include "weft/tensor/cuda/driver.h"

namespace weft::cuda {
namespace {

absl::Status ListGpus() {
  WEFT_ASSIGN_OR_RETURN(const int count, CountDevices());
  for (int index = 0; index < count; ++index) {
    WEFT_ASSIGN_OR_RETURN(Device* const gpu, GetDevice(index));
    const Driver& driver = *LoadDriver();
    int device = 0;
    int version = 0;
    std::array<char, 256> model = {};
    driver.DriverGetVersion(&version);
    driver.DeviceGet(&device, index);
    WEFT_RETURN_IF_ERROR(CheckDriver(
        "cuDeviceGetName",
        driver.DeviceGetName(model.data(), model.size() - 1, device)));
    std::cout << gpu->name() << ": " << model.data() << ", driver for CUDA "
              << version / 1000 << '.' << version % 1000 / 10 << ", "
              << gpu->hardware_id() << '\n';
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace weft::cuda

int main() {
  const absl::Status status = weft::cuda::ListGpus();
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
