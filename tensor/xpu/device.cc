#include "weft/tensor/xpu/device.h"

#include <sys/uio.h>
#include <unistd.h>
#include <xpu/runtime.h>

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <memory>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"

namespace weft::xpu {
namespace {

// Older runtimes lack these two, so what needs them blocks there instead.
template <typename Handle>
constexpr bool kCopiesAsync = requires(Handle stream, XPUMemcpyKind kind) {
  xpu_memcpy_async(nullptr, nullptr, 0, kind, stream);
};
template <typename Handle>
constexpr bool kQueriesEvents =
    requires(Handle event) { xpu_event_query(event); };

template <typename Handle>
int CopyOn(Handle stream, void* to, const void* from, size_t bytes,
           XPUMemcpyKind kind) {
  if constexpr (kCopiesAsync<Handle>) {
    return xpu_memcpy_async(to, from, bytes, kind, stream);
  } else {
    const int error = xpu_wait(stream);
    return error == XPU_SUCCESS ? xpu_memcpy(to, from, bytes, kind) : error;
  }
}

// No public source says which result means "not yet", so any but success counts
// as that.
template <typename Handle>
bool IsPending([[maybe_unused]] Handle event) {
  if constexpr (kQueriesEvents<Handle>) {
    return xpu_event_query(event) != XPU_SUCCESS;
  } else {
    return false;
  }
}

class Xpu final : public Runtime {
 public:
  std::string_view name() const override { return "xpu"; }

  absl::StatusOr<int> CountDevices() override {
    int count = 0;
    WEFT_RETURN_IF_ERROR(Check("xpu_device_count", xpu_device_count(&count)));
    return count;
  }

  std::optional<int> CurrentDevice() override {
    int index = 0;
    if (xpu_current_device(&index) != XPU_SUCCESS) return std::nullopt;
    return index;
  }
  absl::Status SetDevice(int index) override {
    return Check("xpu_set_device", xpu_set_device(index));
  }

  absl::StatusOr<std::string> BusId(int index) override {
    uint64_t address = 0;
    WEFT_RETURN_IF_ERROR(
        Check("xpu_device_get_attr",
              xpu_device_get_attr(&address, XPUATTR_PCI_ADDRESS, index)));
    return absl::StrCat(absl::Hex(address));
  }

  absl::Status Allocate(void** data, size_t bytes) override {
    return Check("xpu_malloc", xpu_malloc(data, bytes, XPU_MEM_MAIN));
  }
  absl::Status Free(void* data) override {
    return Check("xpu_free", xpu_free(data));
  }
  absl::Status AllocatePinned(void** data, size_t bytes) override {
    return Check("xpu_host_alloc", xpu_host_alloc(data, bytes, 0));
  }
  absl::Status FreePinned(void* data) override {
    return Check("xpu_host_free", xpu_host_free(data));
  }

  // The runtime declares a query for this, but does not export it. So memory
  // that the host cannot read is taken for the device's.
  absl::StatusOr<bool> IsOnDevice(const void* data) override {
    char byte = 0;
    const iovec to = {&byte, 1};
    const iovec from = {const_cast<void*>(data), 1};
    if (process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1) return false;
    if (errno == EFAULT) return true;
    return absl::ErrnoToStatus(errno, "probing memory with process_vm_readv");
  }

  absl::Status CreateStream(void** stream) override {
    return Check("xpu_stream_create", xpu_stream_create(stream));
  }
  absl::Status DestroyStream(void* stream) override {
    Synchronize(stream).IgnoreError();
    return Check("xpu_stream_destroy", xpu_stream_destroy(stream));
  }
  absl::Status Synchronize(void* stream) override {
    return Check("xpu_wait", xpu_wait(stream));
  }

  absl::Status QueueCopy(Direction direction, const void* from, void* to,
                         size_t bytes, void* stream) override {
    const XPUMemcpyKind kind =
        direction == Direction::kToDevice ? XPU_HOST_TO_DEVICE
        : direction == Direction::kToHost ? XPU_DEVICE_TO_HOST
                                          : XPU_DEVICE_TO_DEVICE;
    return Check("copying", CopyOn(stream, to, from, bytes, kind));
  }

  absl::Status CreateEvent(void** event) override {
    return Check("xpu_event_create", xpu_event_create(event));
  }
  absl::Status Record(void* event, void* stream) override {
    WEFT_RETURN_IF_ERROR(
        Check("xpu_event_record", xpu_event_record(event, stream)));
    // An event that cannot be queried is reached before anyone has it.
    return kQueriesEvents<void*> ? absl::OkStatus() : Synchronize(stream);
  }
  absl::StatusOr<bool> Reached(void* event) override {
    if (IsPending(event)) return false;
    WEFT_RETURN_IF_ERROR(Check("queued work", xpu_event_wait(event)));
    return true;
  }
  absl::Status WaitFor(void* event, void* stream) override {
    return Check("xpu_stream_wait_event", xpu_stream_wait_event(stream, event));
  }

 private:
  static absl::Status Check(const char* call, int error) {
    if (error == XPU_SUCCESS) return absl::OkStatus();
    // Some results are negated.
    return Failure(call, xpu_strerror(error), std::abs(error) == XPUERR_NOMEM);
  }
};

}  // namespace

RuntimeDevices& Devices() {
  static absl::NoDestructor<RuntimeDevices> devices(std::make_unique<Xpu>());
  return *devices;
}

}  // namespace weft::xpu
