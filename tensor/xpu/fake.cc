// For tests: the XPU runtime on the fake runtime. Like it, it cannot say where
// a pointer leads, and has no copy within the host.

#include <xpu/runtime.h>

#include <thread>

#include "weft/testing/fakes/runtime.h"

namespace fake = weft::testing::fake;
using enum fake::Memory;

namespace {

int Code(fake::Result result) {
  if (result == fake::Result::kSuccess) return XPU_SUCCESS;
  return result == fake::Result::kOutOfMemory ? -XPUERR_NOMEM : -1;
}

}  // namespace

const char* xpu_strerror(int /*error*/) { return "the fake refused"; }

int xpu_device_count(int* count) {
  *count = fake::Count();
  return XPU_SUCCESS;
}
int xpu_current_device(int* index) {
  *index = fake::CurrentOrFirst();
  return XPU_SUCCESS;
}
int xpu_set_device(int index) { return Code(fake::Select(index)); }

// Some releases answer for the current device, whatever the index.
int xpu_device_get_attr(uint64_t* value, XPUDeviceAttr /*what*/,
                        int /*index*/) {
  *value = (fake::CurrentOrFirst() + 1) << 8;
  return XPU_SUCCESS;
}

int xpu_malloc(void** data, uint64_t bytes, XPUMemoryKind /*kind*/) {
  return Code(fake::Allocate(kDevice, data, bytes));
}
int xpu_free(void* data) { return Code(fake::Free(kDevice, data)); }
int xpu_host_alloc(void** data, uint64_t bytes, int /*flags*/) {
  return Code(fake::Allocate(kPinned, data, bytes));
}
int xpu_host_free(void* data) { return Code(fake::Free(kPinned, data)); }

int xpu_stream_create(XPUStream* stream) {
  return Code(fake::CreateStream(stream));
}
int xpu_stream_destroy(XPUStream stream) {
  return Code(fake::DestroyStream(stream));
}
int xpu_wait(XPUStream stream) { return Code(fake::Synchronize(stream)); }

int xpu_memcpy_async(void* to, const void* from, uint64_t bytes,
                     XPUMemcpyKind kind, XPUStream stream) {
  return Code(fake::Copy(kind != XPU_HOST_TO_DEVICE, kind != XPU_DEVICE_TO_HOST,
                         from, to, bytes, stream));
}

int xpu_memcpy(void* to, const void* from, uint64_t bytes, XPUMemcpyKind kind) {
  XPUStream own = nullptr;
  int error = xpu_stream_create(&own);
  if (error == XPU_SUCCESS)
    error = xpu_memcpy_async(to, from, bytes, kind, own);
  if (error == XPU_SUCCESS) error = xpu_wait(own);
  xpu_stream_destroy(own);
  return error;
}

int xpu_event_create(XPUEvent* event) { return Code(fake::CreateEvent(event)); }
int xpu_event_record(XPUEvent event, XPUStream stream) {
  return Code(fake::Record(event, stream));
}
int xpu_event_query(XPUEvent event) { return Code(fake::Query(event)); }
int xpu_event_wait(XPUEvent event) {
  while (fake::Query(event) == fake::Result::kNotReady)
    std::this_thread::yield();
  return xpu_event_query(event);
}
int xpu_stream_wait_event(XPUStream stream, XPUEvent event) {
  return Code(fake::WaitFor(event, stream));
}
