// For tests: the names of HIP that Weft uses. The numbers are not HIP's.

#ifndef WEFT_TENSOR_HIP_FAKE_HIP_HIP_RUNTIME_API_H_
#define WEFT_TENSOR_HIP_FAKE_HIP_HIP_RUNTIME_API_H_

#include <cstddef>

using hipStream_t = struct ihipStream_t*;
using hipEvent_t = struct ihipEvent_t*;

enum hipError_t {
  hipSuccess = 50,
  hipErrorInvalidValue,
  hipErrorNoDevice,
  hipErrorNotReady,
  hipErrorOutOfMemory,
  hipErrorStreamCaptureImplicit,
};
enum hipMemcpyKind {
  hipMemcpyDeviceToDevice = 60,
  hipMemcpyDeviceToHost,
  hipMemcpyHostToDevice,
};
enum hipMemoryType {
  hipMemoryTypeUnregistered,
  hipMemoryTypeDevice = 70,
  hipMemoryTypeHost
};
enum hipStreamCaptureStatus {
  hipStreamCaptureStatusActive = 80,
  hipStreamCaptureStatusNone,
};
inline constexpr unsigned hipEventDisableTiming = 90;
inline constexpr unsigned hipHostMallocPortable = 91;
inline constexpr unsigned hipStreamNonBlocking = 92;

struct hipPointerAttribute_t {
  hipMemoryType type;
};

extern "C" {

const char* hipGetErrorString(hipError_t error);
hipError_t hipGetLastError();

hipError_t hipGetDeviceCount(int* count);
hipError_t hipGetDevice(int* index);
hipError_t hipSetDevice(int index);
hipError_t hipDeviceGetPCIBusId(char* id, int room, int index);

hipError_t hipMalloc(void** data, size_t bytes);
hipError_t hipFree(void* data);
hipError_t hipHostMalloc(void** data, size_t bytes, unsigned flags);
hipError_t hipHostFree(void* data);
hipError_t hipPointerGetAttributes(hipPointerAttribute_t* found,
                                   const void* data);

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags);
hipError_t hipStreamDestroy(hipStream_t stream);
hipError_t hipStreamSynchronize(hipStream_t stream);
hipError_t hipStreamIsCapturing(hipStream_t stream,
                                hipStreamCaptureStatus* status);
hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes,
                          hipMemcpyKind kind, hipStream_t stream);

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned flags);
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream);
hipError_t hipEventQuery(hipEvent_t event);
hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event,
                              unsigned flags);

}  // extern "C"

#endif  // WEFT_TENSOR_HIP_FAKE_HIP_HIP_RUNTIME_API_H_
