#include "weft/store/memory_store.h"

#include <deque>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/base/deadline.h"
#include "weft/base/mutex.h"
#include "weft/net/service.h"
#include "weft/store/channel.h"
#include "weft/store/service.h"

namespace weft {

// In place of the server, it runs the service on each sender's own thread.
class MemoryStore::Hub final : public net::Peers {
 public:
  class Link final : public store_internal::Channel {
   public:
    explicit Link(std::shared_ptr<Hub> hub) : hub_(std::move(hub)) {
      const MutexLock lock(hub_->mutex_);
      id_ = ++hub_->last_id_;
      hub_->links_.emplace(id_, this);
    }
    ~Link() override { Close(); }

    absl::Status Send(std::string_view message, Deadline) override {
      const MutexLock lock(hub_->mutex_);
      if (closed_) return absl::UnavailableError("closed");
      // The client is this very program, so no request is malformed.
      hub_->service_->OnMessage(id_, message, *hub_);
      return absl::OkStatus();
    }

    absl::StatusOr<std::string_view> Receive(Deadline deadline) override {
      const MutexLock lock(hub_->mutex_);
      while (!closed_ && inbox_.empty() &&
             changed_.WaitUntil(hub_->mutex_, deadline)) {
      }
      if (closed_) return absl::UnavailableError("closed");
      if (inbox_.empty()) return absl::DeadlineExceededError("no answer");
      received_ = std::move(inbox_.front());
      inbox_.pop_front();
      return received_;
    }

    void Close() override {
      const MutexLock lock(hub_->mutex_);
      if (std::exchange(closed_, true)) return;
      hub_->links_.erase(id_);
      hub_->service_->OnClose(id_, *hub_);
      changed_.NotifyOne();
    }

    void Deliver(std::string_view message) {
      hub_->mutex_.AssertHeld();
      inbox_.emplace_back(message);
      changed_.NotifyOne();
    }

   private:
    const std::shared_ptr<Hub> hub_;
    net::PeerId id_;
    CondVar changed_;
    std::deque<std::string> inbox_ ABSL_GUARDED_BY(hub_->mutex_);
    std::string received_;
    bool closed_ ABSL_GUARDED_BY(hub_->mutex_) = false;
  };

  explicit Hub(const StoreLimits& limits)
      : service_(store_internal::NewService(limits)) {}

  // Only the service calls it, and that runs under the lock.
  void Send(net::PeerId peer, std::string_view message) override {
    mutex_.AssertHeld();
    const auto found = links_.find(peer);
    if (found != links_.end()) found->second->Deliver(message);
  }

 private:
  Mutex mutex_;
  const std::unique_ptr<net::Service> service_ ABSL_PT_GUARDED_BY(mutex_);
  std::unordered_map<net::PeerId, Link*> links_ ABSL_GUARDED_BY(mutex_);
  net::PeerId last_id_ ABSL_GUARDED_BY(mutex_) = 0;
};

MemoryStore::MemoryStore(const StoreLimits& limits)
    : MemoryStore(std::make_shared<Hub>(limits)) {}

MemoryStore::MemoryStore(std::shared_ptr<Hub> hub)
    : Client(std::make_unique<Hub::Link>(hub), "the memory store",
             absl::InfiniteDuration()),
      hub_(std::move(hub)) {}

std::unique_ptr<MemoryStore> MemoryStore::NewClient() const {
  return absl::WrapUnique(new MemoryStore(hub_));
}

}  // namespace weft
