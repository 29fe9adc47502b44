// For tests: the names of ACL that Weft uses. The numbers are not ACL's.

#ifndef WEFT_TENSOR_ACL_FAKE_ACL_ACL_H_
#define WEFT_TENSOR_ACL_FAKE_ACL_ACL_H_

#include <cstddef>
#include <cstdint>

using aclError = int;
using aclrtStream = void*;
using aclrtEvent = void*;

inline constexpr aclError ACL_SUCCESS = 70;
inline constexpr aclError ACL_ERROR_REPEAT_INITIALIZE = 71;
inline constexpr aclError ACL_ERROR_RT_MEMORY_ALLOCATION = 72;
inline constexpr aclError ACL_ERROR_RT_STREAM_SYNC_TIMEOUT = 69;
inline constexpr uint64_t ACL_STOP_ON_FAILURE = 73;
inline constexpr uint32_t ACL_EVENT_SYNC = 64;
inline constexpr uint32_t ACL_EVENT_CAPTURE_STREAM_PROGRESS = 128;

enum aclrtMemMallocPolicy { ACL_MEM_MALLOC_HUGE_FIRST = 74 };
enum aclrtMemcpyKind {
  ACL_MEMCPY_DEVICE_TO_DEVICE = 75,
  ACL_MEMCPY_DEVICE_TO_HOST,
  ACL_MEMCPY_HOST_TO_DEVICE,
};
enum aclrtEventRecordedStatus {
  ACL_EVENT_RECORDED_STATUS_COMPLETE = 80,
  ACL_EVENT_RECORDED_STATUS_NOT_READY,
};
enum aclrtMemLocationType {
  ACL_MEM_LOCATION_TYPE_DEVICE,
  ACL_MEM_LOCATION_TYPE_HOST,
};
struct aclrtPtrAttributes {
  struct {
    aclrtMemLocationType type;
  } location;
};

aclError aclInit(const char* settings);
const char* aclGetRecentErrMsg();
const char* aclrtGetSocName();
aclError aclrtGetDeviceCount(uint32_t* count);
aclError aclrtGetDevice(int32_t* index);
aclError aclrtSetDevice(int32_t index);
aclError aclrtGetPhyDevIdByLogicDevId(int32_t index, int32_t* physical);
aclError aclrtMalloc(void** data, size_t bytes, aclrtMemMallocPolicy policy);
aclError aclrtFree(void* data);
aclError aclrtMallocHost(void** data, size_t bytes);
aclError aclrtFreeHost(void* data);
aclError aclrtPointerGetAttributes(const void* data, aclrtPtrAttributes* found);
aclError aclrtCreateStream(aclrtStream* stream);
aclError aclrtSetStreamFailureMode(aclrtStream stream, uint64_t mode);
aclError aclrtDestroyStream(aclrtStream stream);
aclError aclrtSynchronizeStream(aclrtStream stream);
aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t millis);
aclError aclrtStreamAbort(aclrtStream stream);
aclError aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t bytes,
                          aclrtMemcpyKind kind, aclrtStream stream);
aclError aclrtCreateEventExWithFlag(aclrtEvent* event, uint32_t flags);
aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream);
aclError aclrtQueryEventStatus(aclrtEvent event,
                               aclrtEventRecordedStatus* status);
aclError aclrtSynchronizeEvent(aclrtEvent event);
aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event);

// The fake's own: what aclrtGetSocName() gives from now on. At first that
// is an A2's name, and "Ascend910B" stands for the first generation.
void SetFakeChip(const char* name);
bool FakeIsFirstGeneration();

#endif  // WEFT_TENSOR_ACL_FAKE_ACL_ACL_H_
