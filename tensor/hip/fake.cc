// For tests: HIP on the fake runtime.

#include <hip/hip_runtime_api.h>

#include <cstdio>

#include "weft/testing/fakes/runtime.h"

namespace fake = weft::testing::fake;
using enum fake::Memory;

namespace {

hipError_t Code(fake::Result result) {
  if (result == fake::Result::kSuccess) return hipSuccess;
  if (result == fake::Result::kNotReady) return hipErrorNotReady;
  return result == fake::Result::kOutOfMemory ? hipErrorOutOfMemory
                                              : hipErrorInvalidValue;
}

}  // namespace

const char* hipGetErrorString(hipError_t /*error*/) {
  return "the fake refused";
}
hipError_t hipGetLastError() { return hipSuccess; }

hipError_t hipGetDeviceCount(int* count) {
  *count = fake::Count();
  return *count == 0 ? hipErrorNoDevice : hipSuccess;
}
hipError_t hipGetDevice(int* index) {
  *index = fake::CurrentOrFirst();
  return hipSuccess;
}
hipError_t hipSetDevice(int index) { return Code(fake::Select(index)); }
hipError_t hipDeviceGetPCIBusId(char* id, int room, int index) {
  std::snprintf(id, room, "0000:%02x:00.0", index);
  return hipSuccess;
}

hipError_t hipMalloc(void** data, size_t bytes) {
  return Code(fake::Allocate(kDevice, data, bytes));
}
hipError_t hipFree(void* data) { return Code(fake::Free(kDevice, data)); }
hipError_t hipHostMalloc(void** data, size_t bytes, unsigned /*flags*/) {
  return Code(fake::Allocate(kPinned, data, bytes));
}
hipError_t hipHostFree(void* data) { return Code(fake::Free(kPinned, data)); }
hipError_t hipPointerGetAttributes(hipPointerAttribute_t* found,
                                   const void* data) {
  const fake::Memory kind = fake::KindOf(data);
  *found = {kind == kPinned ? hipMemoryTypeHost : hipMemoryTypeDevice};
  return kind == kPageable ? hipErrorInvalidValue : hipSuccess;
}

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags) {
  // Any other kind would wait for the default stream.
  if (flags != hipStreamNonBlocking) return hipErrorInvalidValue;
  void* made = nullptr;
  const fake::Result result = fake::CreateStream(&made);
  *stream = static_cast<hipStream_t>(made);
  return Code(result);
}
hipError_t hipStreamDestroy(hipStream_t stream) {
  return Code(fake::DestroyStream(stream));
}
hipError_t hipStreamSynchronize(hipStream_t stream) {
  return Code(fake::Synchronize(stream));
}

hipError_t hipStreamIsCapturing(hipStream_t stream,
                                hipStreamCaptureStatus* status) {
  auto capture = weft::cuda::CaptureStatus::kNone;
  const fake::Result result = fake::GetCapture(stream, &capture);
  *status = capture == weft::cuda::CaptureStatus::kNone
                ? hipStreamCaptureStatusNone
                : hipStreamCaptureStatusActive;
  return Code(result);
}

hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes,
                          hipMemcpyKind kind, hipStream_t stream) {
  return Code(fake::Copy(kind != hipMemcpyHostToDevice,
                         kind != hipMemcpyDeviceToHost, from, to, bytes,
                         stream));
}

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned /*flags*/) {
  void* made = nullptr;
  const fake::Result result = fake::CreateEvent(&made);
  *event = static_cast<hipEvent_t>(made);
  return Code(result);
}
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  return Code(fake::Record(event, stream));
}
hipError_t hipEventQuery(hipEvent_t event) { return Code(fake::Query(event)); }
hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event,
                              unsigned flags) {
  return flags == 0 ? Code(fake::WaitFor(event, stream)) : hipErrorInvalidValue;
}
