// For tests: ACL on the fake runtime. Like ACL it starts only once, gives a
// thread no device of its own accord, and refuses a copy within a device unless
// both addresses are multiples of 64. A query shows no errors.

#include <acl/acl.h>

#include <atomic>
#include <string_view>
#include <thread>

#include "absl/time/time.h"
#include "weft/testing/fakes/runtime.h"

namespace fake = weft::testing::fake;
using enum fake::Memory;

namespace {

constexpr aclError kRefused = 1;

std::atomic<bool> started = false;
std::atomic<const char*> chip = "Ascend910B3";

aclError Code(fake::Result result) {
  if (result == fake::Result::kSuccess) return ACL_SUCCESS;
  return result == fake::Result::kOutOfMemory ? ACL_ERROR_RT_MEMORY_ALLOCATION
                                              : kRefused;
}

}  // namespace

void SetFakeChip(const char* name) { chip = name; }
bool FakeIsFirstGeneration() {
  return std::string_view(chip.load()) == "Ascend910B";
}

aclError aclInit(const char* /*settings*/) {
  return started.exchange(true) ? ACL_ERROR_REPEAT_INITIALIZE : ACL_SUCCESS;
}
const char* aclGetRecentErrMsg() { return nullptr; }
const char* aclrtGetSocName() { return chip; }

aclError aclrtGetDeviceCount(uint32_t* count) {
  *count = fake::Count();
  return started ? ACL_SUCCESS : kRefused;
}
aclError aclrtGetDevice(int32_t* index) {
  *index = fake::Current();
  return *index < 0 ? kRefused : ACL_SUCCESS;
}
aclError aclrtSetDevice(int32_t index) {
  return started ? Code(fake::Select(index)) : kRefused;
}
aclError aclrtGetPhyDevIdByLogicDevId(int32_t index, int32_t* physical) {
  *physical = index + 4;
  return ACL_SUCCESS;
}

aclError aclrtMalloc(void** data, size_t bytes,
                     aclrtMemMallocPolicy /*policy*/) {
  return Code(fake::Allocate(kDevice, data, bytes));
}
aclError aclrtFree(void* data) { return Code(fake::Free(kDevice, data)); }
aclError aclrtMallocHost(void** data, size_t bytes) {
  return Code(fake::Allocate(kPinned, data, bytes));
}
aclError aclrtFreeHost(void* data) { return Code(fake::Free(kPinned, data)); }
aclError aclrtPointerGetAttributes(const void* data,
                                   aclrtPtrAttributes* found) {
  found->location.type = fake::KindOf(data) == kDevice
                             ? ACL_MEM_LOCATION_TYPE_DEVICE
                             : ACL_MEM_LOCATION_TYPE_HOST;
  return ACL_SUCCESS;
}

aclError aclrtCreateStream(aclrtStream* stream) {
  return Code(fake::CreateStream(stream));
}
aclError aclrtSetStreamFailureMode(aclrtStream stream, uint64_t mode) {
  return stream && mode == ACL_STOP_ON_FAILURE ? ACL_SUCCESS : kRefused;
}
aclError aclrtDestroyStream(aclrtStream stream) {
  return Code(fake::DestroyStream(stream));
}
aclError aclrtSynchronizeStream(aclrtStream stream) {
  return Code(fake::Synchronize(stream));
}
aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t millis) {
  const fake::Result result =
      fake::Synchronize(stream, absl::Milliseconds(millis));
  return result == fake::Result::kNotReady ? ACL_ERROR_RT_STREAM_SYNC_TIMEOUT
                                           : Code(result);
}
aclError aclrtStreamAbort(aclrtStream stream) {
  return FakeIsFirstGeneration() ? kRefused : Code(fake::AbortStream(stream));
}

aclError aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t bytes,
                          aclrtMemcpyKind kind, aclrtStream stream) {
  const uintptr_t both =
      reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to);
  if (room < bytes || (kind == ACL_MEMCPY_DEVICE_TO_DEVICE && both % 64 != 0)) {
    return kRefused;
  }
  return Code(fake::Copy(kind != ACL_MEMCPY_HOST_TO_DEVICE,
                         kind != ACL_MEMCPY_DEVICE_TO_HOST, from, to, bytes,
                         stream));
}

aclError aclrtCreateEventExWithFlag(aclrtEvent* event, uint32_t flags) {
  // Weft both orders streams by its events and queries them.
  if (flags != (ACL_EVENT_SYNC | ACL_EVENT_CAPTURE_STREAM_PROGRESS)) {
    return kRefused;
  }
  return Code(fake::CreateEvent(event));
}
aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) {
  return Code(fake::Record(event, stream));
}
aclError aclrtQueryEventStatus(aclrtEvent event,
                               aclrtEventRecordedStatus* status) {
  *status = fake::Query(event) == fake::Result::kNotReady
                ? ACL_EVENT_RECORDED_STATUS_NOT_READY
                : ACL_EVENT_RECORDED_STATUS_COMPLETE;
  return ACL_SUCCESS;
}
aclError aclrtSynchronizeEvent(aclrtEvent event) {
  while (fake::Query(event) == fake::Result::kNotReady)
    std::this_thread::yield();
  return Code(fake::Query(event));
}
aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) {
  return Code(fake::WaitFor(event, stream));
}
