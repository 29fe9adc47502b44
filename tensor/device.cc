#include "weft/tensor/device.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"

namespace weft {
namespace {

class HostEvent final : public Event {
 public:
  absl::StatusOr<bool> Reached() override { return true; }
  absl::Status Wait(absl::Duration /*timeout*/) override {
    return absl::OkStatus();
  }
};

// Runs each item as it is queued, so nothing is ever pending.
class HostStream final : public Stream {
 public:
  Device& device() const override { return Device::Host(); }

  absl::Status Copy(const void* from, void* to, size_t bytes) override {
    return device().Copy(from, to, bytes);
  }

  absl::StatusOr<std::unique_ptr<Event>> Record() override {
    return std::make_unique<HostEvent>();
  }

  absl::Status WaitFor(Event& event) override {
    WEFT_ASSIGN_OR_RETURN(const bool reached, event.Reached());
    if (reached) return absl::OkStatus();
    return absl::InvalidArgumentError(
        "a host stream cannot be ordered after another device's event; call "
        "Wait() on the event instead");
  }
};

class HostDevice final : public Device {
 public:
  std::string_view name() const override { return "host"; }

  absl::StatusOr<std::shared_ptr<void>> Allocate(size_t bytes) override {
    if (bytes == 0) return std::shared_ptr<void>();
    void* data = nullptr;
    if (posix_memalign(&data, kAlignment, bytes) != 0) {
      return absl::ResourceExhaustedError(
          absl::StrCat("cannot allocate ", bytes,
                       " bytes on the host; free some memory or ask for less"));
    }
    return std::shared_ptr<void>(data, [](void* block) { std::free(block); });
  }

  // The host's own copies gain nothing from locked pages.
  absl::StatusOr<std::shared_ptr<void>> AllocatePinned(size_t bytes) override {
    return Allocate(bytes);
  }

  absl::Status Copy(const void* from, void* to, size_t bytes) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Stream>> NewStream() override {
    return std::make_unique<HostStream>();
  }

  Stream& default_stream() override { return stream_; }

 private:
  HostStream stream_;
};

}  // namespace

absl::Status Stream::Synchronize(absl::Duration timeout) {
  WEFT_ASSIGN_OR_RETURN(const std::unique_ptr<Event> end, Record());
  return end->Wait(timeout);
}

absl::Status Stream::Poison(Ranges ranges) {
  static const absl::NoDestructor<std::string> ones(1 << 20, '\xff');
  for (const absl::Span<std::byte> range : ranges) {
    for (size_t done = 0; done < range.size(); done += ones->size()) {
      WEFT_RETURN_IF_ERROR(Copy(ones->data(), range.data() + done,
                                std::min(ones->size(), range.size() - done)));
    }
  }
  return absl::OkStatus();
}

absl::Status Stream::PoisonUnless(const uint64_t* /*word*/,
                                  uint64_t /*expected*/, Ranges /*ranges*/) {
  return absl::UnimplementedError(
      absl::StrCat("Weft has no kernels for ", device().name()));
}

Device& Device::Host() {
  static absl::NoDestructor<HostDevice> host;
  return *host;
}

}  // namespace weft
