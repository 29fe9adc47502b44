#include "weft/tensor/device/runtime_device.h"

#include <algorithm>
#include <atomic>
#include <fstream>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/tensor/poll_event.h"

namespace weft {

class RuntimeDevice::NativeEvent final : public Event {
 public:
  NativeEvent(RuntimeDevice& device, void* handle)
      : device_(device), handle_(handle) {}
  ~NativeEvent() override { device_.Retire(handle_); }

  const RuntimeDevice& device() const { return device_; }
  void* native_handle() const override { return handle_; }

  absl::StatusOr<bool> Reached() override {
    if (reached_) return true;
    absl::StatusOr<bool> answer;
    WEFT_RETURN_IF_ERROR(device_.Call(
        [&] { return (answer = device_.runtime_.Reached(handle_)).status(); }));
    if (*answer) reached_ = true;
    return answer;
  }

  // No runtime's own wait has a timeout.
  absl::Status Wait(absl::Duration timeout) override {
    return PollEvent(*this, timeout);
  }

 private:
  RuntimeDevice& device_;
  void* const handle_;
  std::atomic<bool> reached_ = false;
};

class RuntimeDevice::NativeStream final : public Stream {
 public:
  NativeStream(RuntimeDevice& device, void* handle, bool owned)
      : device_(device),
        runtime_(device.runtime_),
        handle_(handle),
        owned_(owned) {}

  ~NativeStream() override {
    if (!owned_) return;
    const auto destroy = [&] {
      // Before a new stream can have the handle. One that has failed is done
      // with its pinned buffers too.
      if (device_.traits_.copy_alignment > 1) {
        runtime_.Synchronize(handle_).IgnoreError();
        device_.staged_.Reclaim(*this);
      }
      return runtime_.DestroyStream(handle_);
    };
    device_.RunAsCurrent(destroy).IgnoreError();
  }

  Device& device() const override { return device_; }
  void* native_handle() const override { return handle_; }

  absl::Status Copy(const void* from, void* to, size_t bytes) override {
    if (bytes == 0) return absl::OkStatus();
    return device_.Call([&] { return device_.CopyOn(this, from, to, bytes); });
  }

  // An event in a graph can be neither queried nor waited for outside it, and
  // trying spoils the capture.
  absl::StatusOr<std::unique_ptr<Event>> Record() override {
    std::unique_ptr<Event> event;
    WEFT_RETURN_IF_ERROR(CallUnlessCapturing([&]() -> absl::Status {
      WEFT_ASSIGN_OR_RETURN(void* const handle, device_.TakeEvent());
      event = std::make_unique<NativeEvent>(device_, handle);
      return runtime_.Record(handle, handle_);
    }));
    return event;
  }

  absl::Status WaitFor(Event& event) override {
    if (const auto* const own = dynamic_cast<NativeEvent*>(&event);
        own != nullptr &&
        (&own->device() == &device_ || device_.IsPeer(own->device()))) {
      return CallUnlessCapturing(
          [&] { return runtime_.WaitFor(event.native_handle(), handle_); });
    }
    WEFT_ASSIGN_OR_RETURN(const bool reached, event.Reached());
    if (reached) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("a stream of ", device_.name(),
                     " cannot be ordered after another device's event; call "
                     "Wait() on the event instead"));
  }

  absl::Status CheckNotCapturing() const override {
    return CallUnlessCapturing([] { return absl::OkStatus(); });
  }

  absl::Status PoisonUnless(const uint64_t* word, uint64_t expected,
                            Ranges ranges) override {
    return device_.Call([&] {
      return runtime_.QueuePoisonUnless(word, expected, ranges, handle_);
    });
  }

 private:
  absl::Status CallUnlessCapturing(Action body) const {
    return device_.Call([&]() -> absl::Status {
      WEFT_ASSIGN_OR_RETURN(const bool capturing,
                            runtime_.IsCapturing(handle_));
      if (!capturing) return body();
      return absl::FailedPreconditionError(
          "the stream is being captured into a graph, and Weft does not "
          "support stream capture; make the call outside the capture");
    });
  }

  RuntimeDevice& device_;
  Runtime& runtime_;
  void* const handle_;
  const bool owned_;
};

RuntimeDevice::RuntimeDevice(Runtime& runtime, int index)
    : runtime_(runtime),
      traits_(runtime.traits()),
      index_(index),
      name_(absl::StrCat(runtime.name(), ":", index)),
      default_stream_(
          std::make_unique<NativeStream>(*this, nullptr, /*owned=*/false)) {}

// The id is the host and the place on its bus, by which the collective
// libraries find ranks that share a device. So the MIG slices of one GPU have
// the same. The kernel's boot id is the host's own even in a container.
absl::StatusOr<std::unique_ptr<RuntimeDevice>> RuntimeDevice::Open(
    Runtime& runtime, int index) {
  WEFT_RETURN_IF_ERROR(runtime.Open(index));
  std::unique_ptr<RuntimeDevice> device(new RuntimeDevice(runtime, index));
  std::string& id = device->hardware_id_;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  WEFT_RETURN_IF_ERROR(device->Call([&]() -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(const std::string bus, runtime.BusId(index));
    absl::StrAppend(&id, "/", runtime.name(), "/", bus);
    return absl::OkStatus();
  }));
  return device;
}

absl::Status RuntimeDevice::Call(Action body) {
  absl::Status status = RunAsCurrent(body);
  if (status.ok()) return status;
  const std::string prefix = absl::StrCat("on ", name_, ", ");
  if (status.message().starts_with(prefix)) return status;
  return {status.code(), absl::StrCat(prefix, status.message())};
}

bool RuntimeDevice::IsPeer(const Device& other) const {
  const auto* const own = dynamic_cast<const RuntimeDevice*>(&other);
  return traits_.has_peers && own != nullptr && &own->runtime_ == &runtime_;
}

absl::StatusOr<std::unique_ptr<Stream>> RuntimeDevice::NewStream() {
  void* handle = nullptr;
  WEFT_RETURN_IF_ERROR(Call([&] { return runtime_.CreateStream(&handle); }));
  return std::make_unique<NativeStream>(*this, handle, /*owned=*/true);
}

absl::StatusOr<std::unique_ptr<Stream>> RuntimeDevice::WrapStream(
    void* handle) {
  absl::StatusOr<void*> usable;
  WEFT_RETURN_IF_ERROR(
      Call([&] { return (usable = runtime_.Borrow(handle)).status(); }));
  return std::make_unique<NativeStream>(*this, *usable, /*owned=*/false);
}

absl::StatusOr<std::shared_ptr<void>> RuntimeDevice::Allocate(size_t bytes) {
  return AllocateAs(Memory::kDevice, bytes);
}

absl::StatusOr<std::shared_ptr<void>> RuntimeDevice::AllocatePinned(
    size_t bytes) {
  return AllocateAs(Memory::kPinned, bytes);
}

absl::StatusOr<std::shared_ptr<void>> RuntimeDevice::AllocateAs(Memory kind,
                                                                size_t bytes) {
  if (bytes == 0) return std::shared_ptr<void>();
  const bool pinned = kind == Memory::kPinned;
  void* data = nullptr;
  const absl::Status status = Call([&] {
    return pinned ? runtime_.AllocatePinned(&data, bytes)
                  : runtime_.Allocate(&data, bytes);
  });
  if (!status.ok()) {
    return absl::Status(
        status.code(),
        absl::StrCat("cannot allocate ", bytes, " bytes: ", status.message()));
  }
  {
    const MutexLock lock(mutex_);
    allocations_[reinterpret_cast<uintptr_t>(data)] = {kind, bytes};
  }
  return std::shared_ptr<void>(data, [this, pinned](void* block) {
    {
      const MutexLock lock(mutex_);
      allocations_.erase(reinterpret_cast<uintptr_t>(block));
    }
    // This fails only once the device is lost, or the process is ending.
    RunAsCurrent([&] {
      return pinned ? runtime_.FreePinned(block) : runtime_.Free(block);
    }).IgnoreError();
  });
}

absl::Status RuntimeDevice::Copy(const void* from, void* to, size_t bytes) {
  if (bytes == 0) return absl::OkStatus();
  // Current throughout, so that the steps of a staged copy switch nothing.
  return Call([&] { return CopyOn(nullptr, from, to, bytes); });
}

absl::StatusOr<RuntimeDevice::Memory> RuntimeDevice::KindOf(const void* data) {
  const auto at = reinterpret_cast<uintptr_t>(data);
  {
    const MutexLock lock(mutex_);
    if (auto next = allocations_.upper_bound(at);
        next != allocations_.begin()) {
      const auto& [start, allocation] = *--next;
      if (at - start < allocation.bytes) return allocation.kind;
    }
  }
  WEFT_ASSIGN_OR_RETURN(const bool on_device, runtime_.IsOnDevice(data));
  if (on_device) return Memory::kDevice;
  return runtime_.IsPinned(data) ? Memory::kPinned : Memory::kPageable;
}

// A runtime's own copy is asynchronous and in order only where a copy engine
// reaches both ends. Elsewhere it may block, or read its source at once.
absl::Status RuntimeDevice::CopyOn(Stream* stream, const void* from, void* to,
                                   size_t bytes) {
  WEFT_ASSIGN_OR_RETURN(const Memory source, KindOf(from));
  WEFT_ASSIGN_OR_RETURN(const Memory target, KindOf(to));
  const bool to_host = target != Memory::kDevice;
  if (source == Memory::kDevice && !to_host) {
    return CopyWithinDevice(stream, from, to, bytes);
  }
  const bool within_host = source != Memory::kDevice && to_host;
  if (!within_host && std::min(source, target) == Memory::kPinned) {
    using enum Runtime::Direction;
    return CopyWithEngine(stream, to_host ? kToHost : kToDevice, from, to,
                          bytes);
  }

  // The host does the rest, which takes a host function to be in order.
  if (stream != nullptr && !traits_.has_host_functions) {
    WEFT_RETURN_IF_ERROR(stream->CheckNotCapturing());
    WEFT_RETURN_IF_ERROR(runtime_.Synchronize(stream->native_handle()));
    stream = nullptr;
  }
  if (within_host) return CopyWithinHost(stream, from, to, bytes);
  using enum StagedCopier::Direction;
  return CopyStaged(stream, to_host ? kToHost : kToDevice, from, to, bytes);
}

// Goes directly from where both addresses are aligned, if they ever are.
absl::Status RuntimeDevice::CopyWithinDevice(Stream* stream, const void* from,
                                             void* to, size_t bytes) {
  const auto to_boundary = [&](const void* at) {
    return -reinterpret_cast<uintptr_t>(at) % traits_.copy_alignment;
  };
  const size_t head = to_boundary(from) == to_boundary(to)
                          ? std::min(to_boundary(to), bytes)
                          : bytes;
  WEFT_RETURN_IF_ERROR(CopyStaged(
      stream, StagedCopier::Direction::kWithinDevice, from, to, head));
  if (head == bytes) return absl::OkStatus();
  return CopyWithEngine(stream, Runtime::Direction::kWithinDevice,
                        static_cast<const std::byte*>(from) + head,
                        static_cast<std::byte*>(to) + head, bytes - head);
}

// A host function must not call the runtime or wait for it. This one only waits
// for other threads' memcpy.
absl::Status RuntimeDevice::CopyWithinHost(Stream* stream, const void* from,
                                           void* to, size_t bytes) {
  if (stream == nullptr) {
    host_copier_.Copy(from, to, bytes);
    return absl::OkStatus();
  }
  WEFT_RETURN_IF_ERROR(stream->CheckNotCapturing());
  struct Job {
    ParallelCopier& copier;
    const void* from;
    void* to;
    size_t bytes;
  };
  const auto run = [](void* argument) {
    const std::unique_ptr<Job> job(static_cast<Job*>(argument));
    job->copier.Copy(job->from, job->to, job->bytes);
  };
  std::unique_ptr<Job> job(new Job{host_copier_, from, to, bytes});
  WEFT_RETURN_IF_ERROR(
      runtime_.QueueHostFunction(run, job.get(), stream->native_handle()));
  std::ignore = job.release();  // To `run`.
  return absl::OkStatus();
}

// One that blocks has a stream to itself, which nothing else can hold up.
absl::Status RuntimeDevice::CopyWithEngine(Stream* stream,
                                           Runtime::Direction direction,
                                           const void* from, void* to,
                                           size_t bytes) {
  if (stream != nullptr) {
    return runtime_.QueueCopy(direction, from, to, bytes,
                              stream->native_handle());
  }
  WEFT_ASSIGN_OR_RETURN(const std::shared_ptr<Stream> own, pool_->TakeStream());
  WEFT_RETURN_IF_ERROR(CopyWithEngine(own.get(), direction, from, to, bytes));
  return runtime_.Synchronize(own->native_handle());
}

absl::Status RuntimeDevice::CopyStaged(Stream* stream,
                                       StagedCopier::Direction direction,
                                       const void* from, void* to,
                                       size_t bytes) {
  return stream == nullptr
             ? staged_.Copy(direction, from, to, bytes)
             : staged_.Enqueue(direction, from, to, bytes, *stream);
}

// Where only an event that is reached will do, the oldest few are tried. Those
// go to the back, since the events of a stream that was stopped stay pending.
absl::StatusOr<void*> RuntimeDevice::TakeEvent() {
  MutexLock lock(mutex_);
  for (size_t tries = std::min<size_t>(retired_events_.size(), 8);
       tries > 0 && !retired_events_.empty(); --tries) {
    void* const event = retired_events_.front();
    retired_events_.pop_front();
    if (traits_.records_pending_events) return event;
    lock.Unlock();
    const absl::StatusOr<bool> reached = runtime_.Reached(event);
    if (reached.value_or(false)) return event;
    lock.Lock();
    if (reached.ok()) retired_events_.push_back(event);
  }
  lock.Unlock();
  void* event = nullptr;
  WEFT_RETURN_IF_ERROR(runtime_.CreateEvent(&event));
  return event;
}

void RuntimeDevice::Retire(void* event) {
  const MutexLock lock(mutex_);
  if (traits_.records_pending_events) {
    retired_events_.push_front(event);
  } else {
    retired_events_.push_back(event);
  }
}

}  // namespace weft
