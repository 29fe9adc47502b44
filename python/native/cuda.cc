#include "weft/python/native/cuda.h"

#include <dlfcn.h>

#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/base/thread_annotations.h"
#include "weft/base/mutex.h"
#include "weft/base/status_macros.h"
#include "weft/tensor/cuda/device.h"

namespace weft::python {
namespace {

// From PyTorch's stable C interface. Looking it up lets the wheel be built
// against a PyTorch without CUDA, and be loaded by one.
absl::StatusOr<void*> CurrentHandle(int index) {
  using Function = int32_t (*)(int32_t index, void** stream);
  static const auto current = [] {
    void* const library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    return library == nullptr
               ? nullptr
               : reinterpret_cast<Function>(
                     dlsym(library, "aoti_torch_get_current_cuda_stream"));
  }();
  void* handle = nullptr;
  if (current != nullptr && current(index, &handle) == 0) return handle;
  return absl::FailedPreconditionError("PyTorch gave no current CUDA stream");
}

}  // namespace

absl::StatusOr<Stream*> LinkedCudaStream(int index) {
  using Streams = std::map<std::pair<int, void*>, std::unique_ptr<Stream>>;
  static Mutex mutex;
  static absl::NoDestructor<Streams> streams ABSL_GUARDED_BY(mutex);
  WEFT_ASSIGN_OR_RETURN(void* const handle, CurrentHandle(index));
  const MutexLock lock(mutex);
  std::unique_ptr<Stream>& stream = (*streams)[{index, handle}];
  if (stream == nullptr) {
    WEFT_ASSIGN_OR_RETURN(Device* const device, cuda::GetDevice(index));
    WEFT_ASSIGN_OR_RETURN(
        stream, cuda::WrapStream(*device, static_cast<CUstream_st*>(handle)));
  }
  return stream.get();
}

}  // namespace weft::python
