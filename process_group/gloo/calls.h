// What every call into Gloo needs around it.

#ifndef WEFT_PROCESS_GROUP_GLOO_CALLS_H_
#define WEFT_PROCESS_GROUP_GLOO_CALLS_H_

#include <csignal>
#include <cstdint>
#include <exception>
#include <memory>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gloo/transport/context.h"
#include "gloo/transport/unbound_buffer.h"
#include "weft/process_group/bytes.h"

namespace weft::gloo {

using Context = ::gloo::transport::Context;
using Buffer = ::gloo::transport::UnboundBuffer;

// Gloo matches messages in order for each peer and slot.
inline constexpr uint64_t kCollectiveSlot = 0;
inline constexpr uint64_t kHeaderSlot = 1;
inline constexpr uint64_t kEchoSlot = 2;
inline constexpr uint64_t kPacketSlot = 3;
inline constexpr uint64_t kPayloadSlot = 4;

// Gloo may use `bytes` until the result is destroyed.
inline std::unique_ptr<Buffer> Wrap(Context& context, Bytes bytes) {
  return context.createUnboundBuffer(const_cast<std::byte*>(bytes.data()),
                                     bytes.size());
}

// Calls into Gloo, whose exceptions have no base but the standard one.
template <typename Call>
absl::Status Catching(Call call) {
  try {
    call();
    return absl::OkStatus();
  } catch (const std::exception& error) {
    return absl::UnavailableError(absl::StrCat("Gloo: ", error.what()));
  }
}

// Gloo writes to its sockets without MSG_NOSIGNAL, on posting a receive too, so
// a dead peer would kill this process. This holds the signal and discards it.
class SigpipeGuard {
 public:
  SigpipeGuard() {
    sigemptyset(&sigpipe_);
    sigaddset(&sigpipe_, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &sigpipe_, &before_);
  }
  ~SigpipeGuard() {
    if (sigismember(&before_, SIGPIPE)) return;
    const timespec now = {};
    sigtimedwait(&sigpipe_, nullptr, &now);
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }

 private:
  sigset_t sigpipe_;
  sigset_t before_;
};

}  // namespace weft::gloo

#endif  // WEFT_PROCESS_GROUP_GLOO_CALLS_H_
