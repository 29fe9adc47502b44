#include "weft/store/memory_store.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/base/deadline.h"
#include "weft/net/service.h"
#include "weft/store/channel.h"
#include "weft/store/service.h"

namespace weft {

// Stands in for the server: runs the service on each sender's own thread.
class MemoryStore::Hub final : public net::Peers {
 public:
  class Link final : public store_internal::Channel {
   public:
    explicit Link(std::shared_ptr<Hub> hub) : hub_(std::move(hub)) {
      const std::lock_guard lock(hub_->mutex_);
      id_ = ++hub_->last_id_;
      hub_->links_.emplace(id_, this);
    }
    ~Link() override { Close(); }

    absl::Status Send(std::string_view message, Deadline) override {
      const std::lock_guard lock(hub_->mutex_);
      if (closed_) return absl::UnavailableError("closed");
      // The client is this very program, so no request is malformed.
      hub_->service_->OnMessage(id_, message, *hub_);
      return absl::OkStatus();
    }

    absl::StatusOr<std::string_view> Receive(Deadline deadline) override {
      std::unique_lock lock(hub_->mutex_);
      if (!changed_.wait_until(lock, deadline,
                               [this] { return closed_ || !inbox_.empty(); })) {
        return absl::DeadlineExceededError("no answer");
      }
      if (closed_) return absl::UnavailableError("closed");
      received_ = std::move(inbox_.front());
      inbox_.pop_front();
      return received_;
    }

    void Close() override {
      const std::lock_guard lock(hub_->mutex_);
      if (std::exchange(closed_, true)) return;
      hub_->links_.erase(id_);
      hub_->service_->OnClose(id_, *hub_);
      changed_.notify_one();
    }

    // Called with the hub's lock held.
    void Deliver(std::string_view message) {
      inbox_.emplace_back(message);
      changed_.notify_one();
    }

   private:
    const std::shared_ptr<Hub> hub_;
    net::PeerId id_;
    std::condition_variable changed_;
    std::deque<std::string> inbox_;
    std::string received_;
    bool closed_ = false;
  };

  explicit Hub(const StoreLimits& limits)
      : service_(store_internal::NewService(limits)) {}

  void Send(net::PeerId peer, std::string_view message) override {
    const auto found = links_.find(peer);
    if (found != links_.end()) found->second->Deliver(message);
  }

 private:
  std::mutex mutex_;  // Guards the rest, and every link.
  const std::unique_ptr<net::Service> service_;
  std::unordered_map<net::PeerId, Link*> links_;
  net::PeerId last_id_ = 0;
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
