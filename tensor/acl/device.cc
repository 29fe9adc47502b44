#include "weft/tensor/acl/device.h"

#include <acl/acl.h>

#include <cstdint>
#include <memory>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"

namespace weft::acl {
namespace {

class Acl final : public Runtime {
 public:
  std::string_view name() const override { return "npu"; }
  Traits traits() const override { return {.copy_alignment = 64}; }

  absl::StatusOr<int> CountDevices() override {
    static const aclError started = aclInit(nullptr);
    if (started != ACL_ERROR_REPEAT_INITIALIZE) {
      WEFT_RETURN_IF_ERROR(Check("aclInit", started));
    }
    uint32_t count = 0;
    WEFT_RETURN_IF_ERROR(
        Check("aclrtGetDeviceCount", aclrtGetDeviceCount(&count)));
    return static_cast<int>(count);
  }

  std::optional<int> CurrentDevice() override {
    int32_t index = 0;
    if (aclrtGetDevice(&index) != ACL_SUCCESS) return std::nullopt;
    return index;
  }
  absl::Status SetDevice(int index) override {
    return Check("aclrtSetDevice", aclrtSetDevice(index));
  }

  absl::StatusOr<std::string> BusId(int index) override {
    int32_t physical = 0;
    WEFT_RETURN_IF_ERROR(Check("aclrtGetPhyDevIdByLogicDevId",
                               aclrtGetPhyDevIdByLogicDevId(index, &physical)));
    return absl::StrCat(physical);
  }

  absl::Status Allocate(void** data, size_t bytes) override {
    return Check("aclrtMalloc",
                 aclrtMalloc(data, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
  }
  absl::Status Free(void* data) override {
    return Check("aclrtFree", aclrtFree(data));
  }
  absl::Status AllocatePinned(void** data, size_t bytes) override {
    return Check("aclrtMallocHost", aclrtMallocHost(data, bytes));
  }
  absl::Status FreePinned(void* data) override {
    return Check("aclrtFreeHost", aclrtFreeHost(data));
  }

  absl::StatusOr<bool> IsOnDevice(const void* data) override {
    aclrtPtrAttributes attributes = {};
    WEFT_RETURN_IF_ERROR(Check("aclrtPointerGetAttributes",
                               aclrtPointerGetAttributes(data, &attributes)));
    return attributes.location.type == ACL_MEM_LOCATION_TYPE_DEVICE;
  }

  // By default a stream would go on past a task that has failed, and reach the
  // event that stands for its result. On A2 and A3 the mode spreads to the
  // context's other streams.
  absl::Status CreateStream(void** stream) override {
    WEFT_RETURN_IF_ERROR(Check("aclrtCreateStream", aclrtCreateStream(stream)));
    return Check("aclrtSetStreamFailureMode",
                 aclrtSetStreamFailureMode(*stream, ACL_STOP_ON_FAILURE));
  }
  // ACL destroys only a stream that is idle.
  absl::Status DestroyStream(void* stream) override {
    Synchronize(stream).IgnoreError();
    return Check("aclrtDestroyStream", aclrtDestroyStream(stream));
  }
  absl::Status Synchronize(void* stream) override {
    return Check("aclrtSynchronizeStream", aclrtSynchronizeStream(stream));
  }

  absl::Status QueueCopy(Direction direction, const void* from, void* to,
                         size_t bytes, void* stream) override {
    const aclrtMemcpyKind kind =
        direction == Direction::kToDevice ? ACL_MEMCPY_HOST_TO_DEVICE
        : direction == Direction::kToHost ? ACL_MEMCPY_DEVICE_TO_HOST
                                          : ACL_MEMCPY_DEVICE_TO_DEVICE;
    return Check("aclrtMemcpyAsync",
                 aclrtMemcpyAsync(to, bytes, from, bytes, kind, stream));
  }

  // This kind needs no reset before it is recorded again.
  absl::Status CreateEvent(void** event) override {
    return Check(
        "aclrtCreateEventExWithFlag",
        aclrtCreateEventExWithFlag(
            event, ACL_EVENT_SYNC | ACL_EVENT_CAPTURE_STREAM_PROGRESS));
  }
  absl::Status Record(void* event, void* stream) override {
    return Check("aclrtRecordEvent", aclrtRecordEvent(event, stream));
  }
  absl::StatusOr<bool> Reached(void* event) override {
    aclrtEventRecordedStatus status = ACL_EVENT_RECORDED_STATUS_NOT_READY;
    WEFT_RETURN_IF_ERROR(
        Check("queued work", aclrtQueryEventStatus(event, &status)));
    if (status != ACL_EVENT_RECORDED_STATUS_COMPLETE) return false;
    // It returns at once, with the errors that a query leaves out.
    WEFT_RETURN_IF_ERROR(Check("queued work", aclrtSynchronizeEvent(event)));
    return true;
  }
  absl::Status WaitFor(void* event, void* stream) override {
    return Check("aclrtStreamWaitEvent", aclrtStreamWaitEvent(stream, event));
  }

 private:
  static absl::Status Check(const char* call, aclError error) {
    if (error == ACL_SUCCESS) return absl::OkStatus();
    const char* const detail = aclGetRecentErrMsg();
    return Failure(call,
                   absl::StrCat("ACL error ", error, detail ? ": " : "",
                                detail ? detail : ""),
                   error == ACL_ERROR_RT_MEMORY_ALLOCATION);
  }
};

}  // namespace

RuntimeDevices& Devices() {
  static absl::NoDestructor<RuntimeDevices> devices(std::make_unique<Acl>());
  return *devices;
}

}  // namespace weft::acl
