#include "weft/testing/fakes/network.h"

#include <utility>

namespace weft::testing {

class FakeNetwork::End final : public Transport {
 public:
  End(FakeNetwork& network, int rank) : network_(network), rank_(rank) {
    const MutexLock lock(network_.mutex_);
    network_.ends_[rank_] = this;
  }

  ~End() override {
    const MutexLock lock(network_.mutex_);
    network_.ends_[rank_] = nullptr;
  }

  std::string name() const override { return "fake"; }
  bool wakes() const override { return network_.options_.wakes; }
  size_t window(int /*peer*/) const override {
    return network_.options_.window;
  }

  std::optional<size_t> Send(int peer, const Header& header,
                             Bytes payload) override {
    const MutexLock lock(network_.mutex_);
    Queue& queue = network_.QueueOf(rank_, peer);
    if (queue.cut ||
        queue.packets.size() == network_.options_.frames_in_flight) {
      return std::nullopt;
    }
    payload = payload.subspan(0, network_.options_.longest_frame);
    queue.packets.push_back({header, {payload.begin(), payload.end()}});
    queue.bytes += payload.size();
    WakeRank(peer);
    return payload.size();
  }

  absl::Status Poll(Handler handler) override {
    const MutexLock lock(network_.mutex_);
    for (int peer = 0; peer < std::ssize(network_.ends_); ++peer) {
      Queue& queue = network_.QueueOf(peer, rank_);
      if (!queue.packets.empty()) {
        const auto& [header, payload] = queue.packets.front();
        handler(peer, header, payload);
        queue.packets.pop_front();
        WakeRank(peer);
      } else if (queue.cut && !std::exchange(queue.loss_reported, true)) {
        ReportLoss(peer, absl::UnavailableError("the link is cut"));
      }
    }
    return absl::OkStatus();
  }

 private:
  friend class FakeNetwork;

  void WakeRank(int rank) ABSL_EXCLUSIVE_LOCKS_REQUIRED(network_.mutex_) {
    if (wakes() && network_.ends_[rank] != nullptr)
      network_.ends_[rank]->Wake();
  }

  FakeNetwork& network_;
  const int rank_;
};

std::shared_ptr<Transport> FakeNetwork::Connect(int rank) {
  return std::make_shared<End>(*this, rank);
}

void FakeNetwork::Cut(int one, int other) {
  const MutexLock lock(mutex_);
  QueueOf(one, other).cut = QueueOf(other, one).cut = true;
  for (const int rank : {one, other}) {
    if (ends_[rank] != nullptr) ends_[rank]->Wake();
  }
}

size_t FakeNetwork::sent(int from, int to) {
  const MutexLock lock(mutex_);
  return QueueOf(from, to).bytes;
}

}  // namespace weft::testing
