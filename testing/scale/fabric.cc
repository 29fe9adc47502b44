#include "weft/testing/scale/fabric.h"

#include <algorithm>
#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <tuple>
#include <utility>

namespace weft::testing {
namespace {

// One call of Transfer.
struct Batch {
  size_t unfinished = 0;
  absl::Status status;
  int64_t round = 0;   // That of its sends.
  int64_t latest = 0;  // The highest among its receives.
  Flow* received = nullptr;
  std::condition_variable changed;
};

// Level, sender and receiver.
using Route = std::tuple<int, int, int>;

template <typename Data>
struct Half {
  Batch* batch;
  Data data;
};

// Those with equal keys stay in the order of their posting.
template <typename Data>
using Unmatched = std::multimap<Route, Half<Data>>;

void Deliver(const Half<Bytes>& send, const Half<MutableBytes>& receive) {
  if (send.data.size() > receive.data.size()) {
    receive.batch->status =
        absl::DataLossError("a message overran its receive");
  } else {
    CopyBytes(send.data, receive.data.data());
  }
  ++receive.batch->received->messages;
  receive.batch->received->bytes += std::ssize(send.data);
  receive.batch->latest = std::max(receive.batch->latest, send.batch->round);
  for (Batch* batch : {send.batch, receive.batch}) {
    if (--batch->unfinished == 0) batch->changed.notify_one();
  }
}

}  // namespace

struct Fabric::State {
  std::mutex mutex;
  std::vector<Traffic> traffic;
  std::vector<std::set<int>> peers;
  Unmatched<Bytes> sends;
  Unmatched<MutableBytes> receives;
};

class Fabric::Port final : public Backend {
 public:
  Port(std::shared_ptr<State> state, Level level, std::vector<int> ranks,
       int place)
      : Backend(place, static_cast<int>(ranks.size())),
        state_(std::move(state)),
        level_(level),
        ranks_(std::move(ranks)),
        self_(ranks_[place]) {}

  std::string name() const override { return "counting"; }

  absl::Status Transfer(absl::Span<const Outgoing> sends,
                        absl::Span<const Incoming> receives) override {
    std::unique_lock lock(state_->mutex);
    Traffic& traffic = state_->traffic[self_];
    Batch batch = {.round = traffic.rounds + 1, .received = &traffic.received};
    for (const auto& [peer, data] : sends) {
      if (data.empty()) continue;
      ++batch.unfinished;
      NotePeer(peer);
      ++traffic.sent.messages;
      traffic.sent.bytes += std::ssize(data);
      const Route route = {level_, self_, ranks_[peer]};
      if (const auto receive = TakeOldest(state_->receives, route)) {
        Deliver({&batch, data}, receive.mapped());
      } else {
        state_->sends.insert({route, {&batch, data}});
      }
    }
    for (const auto& [peer, data] : receives) {
      if (data.empty()) continue;
      ++batch.unfinished;
      NotePeer(peer);
      const Route route = {level_, ranks_[peer], self_};
      if (const auto send = TakeOldest(state_->sends, route)) {
        Deliver(send.mapped(), {&batch, data});
      } else {
        state_->receives.insert({route, {&batch, data}});
      }
    }
    absl::Status status = Await(lock, batch);
    traffic.rounds = std::max(traffic.rounds, batch.latest);
    return status;
  }

  bool blocks() const override { return true; }

  void Abort() override {
    std::lock_guard lock(state_->mutex);
    aborted_ = true;
    for (Batch* batch : waiting_) batch->changed.notify_one();
  }

 private:
  void NotePeer(int peer) {
    if (level_ != kInsideHost) state_->peers[self_].insert(ranks_[peer]);
  }

  template <typename Data>
  static typename Unmatched<Data>::node_type TakeOldest(Unmatched<Data>& halves,
                                                        const Route& route) {
    const auto oldest = halves.lower_bound(route);
    if (oldest == halves.end() || oldest->first != route) return {};
    return halves.extract(oldest);
  }

  absl::Status Await(std::unique_lock<std::mutex>& lock, Batch& batch) {
    const auto place = waiting_.insert(waiting_.end(), &batch);
    batch.changed.wait(lock, [&] { return batch.unfinished == 0 || aborted_; });
    waiting_.erase(place);
    if (batch.unfinished == 0) return batch.status;
    const auto is_own = [&](auto& half) { return half.second.batch == &batch; };
    std::erase_if(state_->sends, is_own);
    std::erase_if(state_->receives, is_own);
    return BackendAborted();
  }

  const std::shared_ptr<State> state_;
  const Level level_;
  const std::vector<int> ranks_;
  const int self_;

  // Guarded by the state's mutex.
  bool aborted_ = false;
  std::list<Batch*> waiting_;
};

Fabric::Fabric(int size) : state_(std::make_shared<State>()) {
  state_->traffic.resize(size);
  state_->peers.resize(size);
}

std::unique_ptr<Backend> Fabric::NewBackend(Level level, std::vector<int> ranks,
                                            int place) {
  return std::make_unique<Port>(state_, level, std::move(ranks), place);
}

Traffic Fabric::Take(int rank) {
  std::lock_guard lock(state_->mutex);
  state_->traffic[rank].peers =
      std::ssize(std::exchange(state_->peers[rank], {}));
  return std::exchange(state_->traffic[rank], {});
}

}  // namespace weft::testing
