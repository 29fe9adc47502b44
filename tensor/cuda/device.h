// NVIDIA GPUs as Devices.
//
//   WEFT_ASSIGN_OR_RETURN(Device* gpu, cuda::GetDevice(0));
//   WEFT_ASSIGN_OR_RETURN(Tensor tensor,
//                         Tensor::Empty(DType::kFloat32, {1024}, *gpu));
//
// Nothing looks for a driver until one of these functions is called. They are
// thread-safe. Neither they nor any method of a device, stream or event changes
// which GPU is current on the calling thread.
//
// Memory comes straight from the driver. So allocating is slow, and dropping
// the last owner may wait for all work on the GPU.

#ifndef WEFT_TENSOR_CUDA_DEVICE_H_
#define WEFT_TENSOR_CUDA_DEVICE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "weft/tensor/device.h"
#include "weft/tensor/runtime_devices.h"

struct CUstream_st;  // A cudaStream_t points to one.

namespace weft::cuda {

// "cuda:0" and so on. Native handles are cudaStream_t and cudaEvent_t.
RuntimeDevices& Devices();

// How many GPUs this process can see, which is at least one. Otherwise the
// error is FailedPrecondition for a missing or unfit driver, and NotFound for
// no GPU. It starts none of them.
absl::StatusOr<int> CountDevices();

// The GPU with CUDA's `index`; OutOfRange if there is none, or an error as
// above. It is never destroyed, so do not call cudaDeviceReset().
//
// Its default_stream() is the legacy default stream, whose native handle is
// null. All GPUs are peers.
absl::StatusOr<Device*> GetDevice(int index);

// A stream of `device` that something else created, and must keep alive. Null
// and cudaStreamLegacy give the default stream. cudaStreamPerThread is refused,
// since it is another queue on each thread.
absl::StatusOr<std::unique_ptr<Stream>> WrapStream(Device& device,
                                                   CUstream_st* stream);

}  // namespace weft::cuda

#endif  // WEFT_TENSOR_CUDA_DEVICE_H_
