// For tests: the names of the XPU runtime that Weft uses. The numbers are not
// the runtime's.

#ifndef WEFT_TENSOR_XPU_FAKE_XPU_RUNTIME_H_
#define WEFT_TENSOR_XPU_FAKE_XPU_RUNTIME_H_

#include <cstdint>

using XPUStream = void*;
using XPUEvent = void*;

enum { XPU_SUCCESS = 40, XPUERR_NOMEM };
enum XPUDeviceAttr { XPUATTR_PCI_ADDRESS = 42 };
enum XPUMemoryKind { XPU_MEM_MAIN = 43 };
enum XPUMemcpyKind {
  XPU_DEVICE_TO_DEVICE = 44,
  XPU_HOST_TO_DEVICE,
  XPU_DEVICE_TO_HOST,
};

const char* xpu_strerror(int error);
int xpu_device_count(int* count);
int xpu_current_device(int* index);
int xpu_set_device(int index);
int xpu_device_get_attr(uint64_t* value, XPUDeviceAttr what, int index);
int xpu_malloc(void** data, uint64_t bytes, XPUMemoryKind kind);
int xpu_free(void* data);
int xpu_host_alloc(void** data, uint64_t bytes, int flags);
int xpu_host_free(void* data);
int xpu_stream_create(XPUStream* stream);
int xpu_stream_destroy(XPUStream stream);
int xpu_wait(XPUStream stream);
int xpu_memcpy(void* to, const void* from, uint64_t bytes, XPUMemcpyKind kind);
int xpu_event_create(XPUEvent* event);
int xpu_event_record(XPUEvent event, XPUStream stream);
int xpu_event_wait(XPUEvent event);
int xpu_stream_wait_event(XPUStream stream, XPUEvent event);

#ifndef WEFT_OLD_XPU_RUNTIME
int xpu_memcpy_async(void* to, const void* from, uint64_t bytes,
                     XPUMemcpyKind kind, XPUStream stream);
int xpu_event_query(XPUEvent event);
#endif

#endif  // WEFT_TENSOR_XPU_FAKE_XPU_RUNTIME_H_
