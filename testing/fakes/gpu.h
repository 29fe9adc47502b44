// Weft's own CUDA device, on the fake driver that this target links.
//
//   Device& gpu = fake::Gpu();
//   fake::Gate gate(gpu.default_stream());
//
// Like CUDA, they do not survive a fork: a process that forks its ranks must
// not call these itself.

#ifndef WEFT_TESTING_FAKES_GPU_H_
#define WEFT_TESTING_FAKES_GPU_H_

#include <cstddef>
#include <future>
#include <optional>

#include "absl/status/status.h"
#include "weft/tensor/device.h"
#include "weft/testing/fakes/runtime.h"

namespace weft::testing::fake {

// cuda:`index`, of kGpus. The last two are MIG slices of one GPU.
Device& Gpu(int index = 0);

// Queues a kernel on a stream of any vendor's device.
absl::Status Launch(Stream& stream, Kernel kernel);

size_t AllocatedBytes(Device& device, Memory kind = Memory::kDevice);

// Stops a stream until it is opened or destroyed.
class Gate {
 public:
  explicit Gate(Stream& stream);
  void Open() { promise_.reset(); }

 private:
  std::optional<std::promise<void>> promise_{std::in_place};
};

}  // namespace weft::testing::fake

#endif  // WEFT_TESTING_FAKES_GPU_H_
