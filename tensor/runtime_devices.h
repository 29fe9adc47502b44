// The accelerators of one vendor's runtime, as Devices.
//
//   WEFT_ASSIGN_OR_RETURN(Device* npu, acl::Devices().Get(0));
//   WEFT_ASSIGN_OR_RETURN(Tensor tensor,
//                         Tensor::Empty(DType::kFloat32, {1024}, *npu));
//
// A thread that had a current device has the same one after any call.
//
// A runtime keeps a stream's order only for memory that its copy engines reach,
// so other memory goes through pinned buffers. Without host functions, which
// only CUDA has, Stream::Copy() then blocks until the copy is done, as it does
// for a copy within the host.

#ifndef WEFT_TENSOR_RUNTIME_DEVICES_H_
#define WEFT_TENSOR_RUNTIME_DEVICES_H_

#include <map>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "weft/base/mutex.h"
#include "weft/tensor/device.h"
#include "weft/tensor/runtime.h"

namespace weft {

// Thread-safe. Each vendor has one, which is never destroyed.
class RuntimeDevices {
 public:
  explicit RuntimeDevices(std::unique_ptr<Runtime> runtime);

  std::string_view name() const { return runtime_->name(); }

  // How many this process can see, which is at least one. Otherwise the error
  // is FailedPrecondition if the runtime does not start, or NotFound.
  absl::StatusOr<int> Count();

  // OutOfRange if there is no such device, or an error as above.
  absl::StatusOr<Device*> Get(int index);

  // A stream of `device` that something else created, and must keep alive. Null
  // is the default stream.
  absl::StatusOr<std::unique_ptr<Stream>> WrapStream(Device& device,
                                                     void* stream);

 private:
  const std::unique_ptr<Runtime> runtime_;
  Mutex mutex_;
  std::map<int, std::unique_ptr<Device>> open_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft

#endif  // WEFT_TENSOR_RUNTIME_DEVICES_H_
