#include "weft/process_group/gloo/gloo_backend.h"

#include <algorithm>
#include <chrono>
#include <iterator>
#include <map>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "weft/base/mutex.h"
#include "weft/base/status_macros.h"
#include "weft/process_group/algorithms/bruck.h"
#include "weft/process_group/core/scratch.h"
#include "weft/process_group/gloo/calls.h"
#include "weft/process_group/gloo/gloo_transport.h"
#include "weft/process_group/gloo/mesh.h"

namespace weft::gloo {
namespace {

class GlooBackend final : public Backend {
 public:
  GlooBackend(const Rendezvous& rendezvous, std::shared_ptr<Context> context,
              std::vector<int> peers, std::unique_ptr<GlooTransport> transport)
      : Backend(rendezvous.rank(), rendezvous.size()),
        context_(std::move(context)),
        peers_(std::move(peers)),
        transport_(std::move(transport)) {
    for (int rank = 0; rank < size(); ++rank) {
      group_ranks_.push_back(rendezvous.group_rank(rank));
    }
  }

  // Leaves a send pending for each peer, which that peer's Flush collects.
  absl::Status OfferEchoes() {
    const SigpipeGuard guard;
    return Catching([&] {
      for (const int peer : peers_) {
        Echo& echo = echoes_[peer];
        echo.offer = Wrap(*context_, BytesOf(kEchoSlot));
        echo.answer = Wrap(*context_, BytesOf(echo.heard));
        echo.offer->send(peer, kEchoSlot);
      }
    });
  }

  std::string name() const override { return transport_->name(); }
  bool blocks() const override { return true; }

  Route RouteTo(int peer) const override {
    return transport_->Reaches(peer) ? Route{transport_.get(), peer} : Route();
  }

  absl::Status Transfer(absl::Span<const Outgoing> sends,
                        absl::Span<const Incoming> receives) override {
    std::vector<Posted> posted;
    posted.reserve(sends.size() + receives.size());
    const SigpipeGuard guard;
    return Finish(Post(kCollectiveSlot, sends, receives, posted), posted);
  }

  // Gloo sends nothing until it has heard that the receive is posted, which
  // doubles the time of a short message. But every ExchangeHeaders has the same
  // receives, so each posts those of the next, into a second space.
  absl::Status ExchangeHeaders(const CallHeader& mine,
                               absl::Span<CallHeader> all) override {
    const size_t half = header_room() * size();
    const MutableBytes both = headers_.Get(2 * half);
    const MutableBytes space = both.subspan(opened_ % 2 * half, half);
    std::byte* const next_space = &both[++opened_ % 2 * half];
    const SigpipeGuard guard;
    return bruck_.ExchangeHeaders(
        mine, space, all,
        [&](absl::Span<const Outgoing> sends,
            absl::Span<const Incoming> receives) {
          std::vector<Posted> posted;
          posted.reserve(sends.size() + receives.size());
          absl::Status status;
          for (const auto& [peer, room] : receives) {
            std::vector<Posted>& early = early_[peer];
            if (early.empty()) {
              status.Update(Post(kHeaderSlot, {}, {{peer, room}}, early));
            }
            std::ranges::move(early, std::back_inserter(posted));
            early.clear();
            // This fails if the peer has sent its last call header and left.
            const MutableBytes next(next_space + (room.data() - space.data()),
                                    room.size());
            if (!Post(kHeaderSlot, {}, {{peer, next}}, early).ok())
              early.clear();
          }
          status.Update(Post(kHeaderSlot, sends, {}, posted));
          return Finish(status, posted);
        });
  }

  void Abort() override {
    const MutexLock lock(mutex_);
    aborted_ = true;
    for (Buffer* buffer : waiting_) {
      buffer->abortWaitSend();
      buffer->abortWaitRecv();
    }
    for (const int peer : peers_) OnPeerLeft(peer);
  }

  // A send is complete once the kernel has it, and closing a socket can discard
  // that. The request for an echo travels behind everything sent before, and
  // the peer's I/O thread answers it unaided, so the echo proves arrival.
  void Flush(Deadline deadline) override {
    const SigpipeGuard guard;
    std::vector<Buffer*> asked;
    for (auto& [peer, echo] : echoes_) {
      const auto ask = [&, peer = peer, buffer = echo.answer.get()] {
        buffer->recv(peer, kEchoSlot);
        asked.push_back(buffer);
      };
      Catching(ask).IgnoreError();  // That peer has gone, and needs nothing.
    }
    for (Buffer* buffer : asked) {
      const absl::Duration left = TimeUntil(deadline) + absl::Milliseconds(1);
      Catching([&] {
        buffer->waitRecv(absl::ToChronoMilliseconds(left));
      }).IgnoreError();
    }
  }

  // A process that the peer has forked keeps its sockets open, and silent.
  void OnPeerLeft(int peer) override {
    const auto echo = echoes_.find(peer);
    if (echo != echoes_.end()) echo->second.answer->abortWaitRecv();
  }

 private:
  struct Echo {
    uint64_t heard = 0;
    std::unique_ptr<Buffer> offer;
    std::unique_ptr<Buffer> answer;
  };

  struct Posted {
    std::unique_ptr<Buffer> buffer;
    int peer;
    bool is_send;
  };

  absl::Status Blame(int peer, const absl::Status& status) const {
    if (status.ok() || peer < 0) return status;
    return absl::UnavailableError(absl::StrCat("lost the connection to rank ",
                                               group_ranks_[peer], ": ",
                                               status.message()));
  }

  // Needs a SigpipeGuard.
  absl::Status Post(uint64_t slot, absl::Span<const Outgoing> sends,
                    absl::Span<const Incoming> receives,
                    std::vector<Posted>& posted) {
    int peer = -1;
    const absl::Status status = Catching([&] {
      for (const Incoming& message : receives) {
        if (message.data.empty()) continue;
        peer = message.peer;
        posted.push_back({Wrap(*context_, message.data), peer, false});
        posted.back().buffer->recv(peer, slot);
      }
      for (const Outgoing& message : sends) {
        if (message.data.empty()) continue;
        peer = message.peer;
        posted.push_back({Wrap(*context_, message.data), peer, true});
        posted.back().buffer->send(peer, slot);
      }
    });
    return Blame(peer, status);
  }

  // Waits for `posted`, unless `status` says that posting it failed.
  absl::Status Finish(absl::Status status, std::vector<Posted>& posted) {
    for (size_t i = 0; status.ok() && i < posted.size(); ++i) {
      status = Wait(posted[i]);
    }
    // Gloo goes on using a buffer after its wait has failed, but not after it
    // has been destroyed. Its I/O thread then spins until the connection
    // closes.
    posted.clear();
    if (!status.ok()) transport_->CloseConnections();
    return status;
  }

  absl::Status Wait(const Posted& posted) {
    Buffer& buffer = *posted.buffer;
    {
      const MutexLock lock(mutex_);
      if (aborted_) return BackendAborted();
      waiting_.push_back(&buffer);
    }
    const absl::Cleanup unregister = [&] {
      const MutexLock lock(mutex_);
      std::erase(waiting_, &buffer);
    };
    bool finished = false;
    const absl::Status status = Catching([&] {
      finished = posted.is_send ? buffer.waitSend() : buffer.waitRecv();
    });
    return status.ok() && !finished ? BackendAborted()
                                    : Blame(posted.peer, status);
  }

  const std::shared_ptr<Context> context_;
  const std::vector<int> peers_;
  std::vector<int> group_ranks_;
  const std::unique_ptr<GlooTransport> transport_;
  std::map<int, Echo> echoes_;  // By peer.

  Bruck bruck_{rank(), size()};
  Scratch headers_;
  uint64_t opened_ = 0;
  std::map<int, std::vector<Posted>> early_;  // By peer: one receive, or none.

  Mutex mutex_;
  bool aborted_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<Buffer*> waiting_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(
    const Rendezvous& rendezvous, const std::string& address,
    std::vector<int> peers, const std::optional<PortRange>& ports) {
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<Context> context,
                        ConnectMesh(rendezvous, address, ports, peers));
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<GlooTransport> transport,
                        GlooTransport::Start(context, peers));
  auto backend = std::make_unique<GlooBackend>(
      rendezvous, std::move(context), std::move(peers), std::move(transport));
  WEFT_RETURN_IF_ERROR(backend->OfferEchoes());
  return backend;
}

}  // namespace weft::gloo
