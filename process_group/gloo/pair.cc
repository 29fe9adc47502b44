#include "weft/process_group/gloo/pair.h"

#include <stdexcept>

// A Gloo with listener.h makes its connections outside the pair, and one
// without memory.h has a pair that cannot be derived from.
#if __has_include("gloo/transport/tcp/listener.h") || \
                  !__has_include("gloo/common/memory.h")

void weft::gloo::CreatePair(::gloo::transport::Device& /*device*/,
                            ::gloo::transport::Context& context, int peer) {
  context.createPair(peer);
}

void weft::gloo::ReplaceListener(::gloo::transport::Pair& /*pair*/,
                                 int /*listener*/) {
  throw std::runtime_error(
      "the Gloo of this build chooses its own ports; unset WEFT_PORTS, or "
      "build with Weft's default Gloo");
}

bool weft::gloo::Observe(::gloo::transport::Pair& /*pair*/,
                         PairObserver* /*observer*/,
                         const std::vector<uint64_t>& /*slots*/) {
  return false;
}

#else

#include <fcntl.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <cerrno>
#include <exception>
#include <memory>
#include <mutex>
#include <system_error>
#include <utility>

#include "gloo/transport/tcp/context.h"
#include "gloo/transport/tcp/device.h"
#include "gloo/transport/tcp/pair.h"

namespace weft::gloo {
namespace {

namespace tcp = ::gloo::transport::tcp;

// A base that comes before Gloo's, whose constructor already lets events in.
class Observation {
 protected:
  struct Observed {
    uint64_t slot = 0;
    size_t pending = 0;  // Before the event.
  };

  std::vector<Observed> observed_;
  PairObserver* observer_ = nullptr;
};

class CatchingPair final : Observation, public tcp::Pair {
 public:
  using tcp::Pair::Pair;

  // No event may reach the base's handler once this part has gone.
  ~CatchingPair() override {
    std::lock_guard lock(m_);
    if (state_ != CLOSED) changeState(CLOSED);
  }

  // Closing the old socket takes it off Gloo's event loop. Unregistering it
  // would wait up to 10 ms for that loop.
  void ReplaceListener(int listener) {
    const std::lock_guard lock(m_);
    if (state_ != LISTENING) throw std::runtime_error("a stranger connected");
    if (dup3(listener, fd_, O_CLOEXEC) < 0) {
      throw std::system_error(errno, std::generic_category(), "dup3");
    }
    self_ = tcp::Address::fromSockName(fd_);
    device_->registerDescriptor(fd_, EPOLLIN, this);
  }

  void Observe(PairObserver* observer, const std::vector<uint64_t>& slots) {
    const std::lock_guard lock(m_);
    observed_.clear();
    for (const uint64_t slot : slots) observed_.push_back({slot});
    observer_ = observer;
  }

  void handleEvents(int events) override {
    // Whoever holds it may be waiting for this thread. The event comes again.
    const std::unique_lock lock(m_, std::try_to_lock);
    if (!lock) return;
    for (auto& [slot, pending] : observed_) pending = CountPending(slot);
    Handle(events);
    if (observer_ == nullptr) return;
    for (const auto& [slot, pending] : observed_) {
      const size_t left = CountPending(slot);
      if (left < pending) observer_->OnReceived(slot, pending - left);
    }
    if (state_ == CLOSED) observer_->OnLost();
  }

 private:
  // The receives that are posted and have not ended. Gloo takes one off its
  // queue once it has the preamble of the message.
  size_t CountPending(uint64_t slot) const {
    const auto queue = localPendingRecv_.find(slot);
    const bool begun = rx_.nread >= sizeof(rx_.preamble) &&
                       rx_.preamble.opcode == tcp::Op::SEND_UNBOUND_BUFFER &&
                       rx_.preamble.slot == slot;
    return (queue == localPendingRecv_.end() ? 0 : queue->second.size()) +
           (begun ? 1 : 0);
  }

  void Handle(int events) {
    try {
      if (state_ == CONNECTED) {
        handleReadWrite(events);
      } else if (state_ == LISTENING) {
        handleListening();
      } else if (state_ == CONNECTING) {
        handleConnecting();
      }
    } catch (const std::exception& error) {
      if (state_ == CLOSED) return;
      // Gloo can close only a socket that it watches, not one just accepted.
      if (state_ == LISTENING) ::close(std::exchange(fd_, -1));
      signalException(error.what());
    }
  }
};

}  // namespace

void CreatePair(::gloo::transport::Device& device,
                ::gloo::transport::Context& context, int peer) {
  context.getPair(peer) = std::make_unique<CatchingPair>(
      static_cast<tcp::Context*>(&context), static_cast<tcp::Device*>(&device),
      peer, context.getTimeout());
}

void ReplaceListener(::gloo::transport::Pair& pair, int listener) {
  static_cast<CatchingPair&>(pair).ReplaceListener(listener);
}

bool Observe(::gloo::transport::Pair& pair, PairObserver* observer,
             const std::vector<uint64_t>& slots) {
  static_cast<CatchingPair&>(pair).Observe(observer, slots);
  return true;
}

}  // namespace weft::gloo

#endif
