#include "weft/process_group/gloo/gloo_backend.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <iterator>
#include <map>
#include <mutex>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "gloo/transport/pair.h"
#include "gloo/transport/unbound_buffer.h"
#include "weft/base/status_macros.h"
#include "weft/base/thread.h"
#include "weft/process_group/algorithms/bruck.h"
#include "weft/process_group/gloo/mesh.h"

namespace weft::gloo {
namespace {

using ::gloo::transport::Context;
using Buffer = ::gloo::transport::UnboundBuffer;

// Gloo's slots: one for each channel, one for Flush and one for
// ExchangeHeaders.
uint64_t SlotOf(Channel channel) { return static_cast<uint64_t>(channel); }
constexpr uint64_t kEchoSlot = kChannels;
constexpr uint64_t kHeaderSlot = kChannels + 1;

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

class GlooBackend final : public Backend {
 public:
  GlooBackend(const Rendezvous& rendezvous, std::shared_ptr<Context> context,
              std::vector<int> peers)
      : Backend(rendezvous.rank(), rendezvous.size()),
        context_(std::move(context)),
        peers_(std::move(peers)),
        letter_buffer_(Wrap(absl::MakeSpan(letter_))) {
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
        echo.offer = Wrap(BytesOf(kEchoSlot));
        echo.answer = Wrap(BytesOf(echo.heard));
        echo.offer->send(peer, kEchoSlot);
      }
    });
  }

  std::string name() const override { return "gloo"; }

  absl::Status Transfer(Channel channel, absl::Span<const Outgoing> sends,
                        absl::Span<const Incoming> receives) override {
    std::vector<Posted> posted;
    posted.reserve(sends.size() + receives.size());
    const SigpipeGuard guard;
    return Finish(Post(SlotOf(channel), sends, receives, posted), posted);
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

  absl::Status Listen(LetterHandler handler) override {
    while (true) {
      int peer = -1;
      {
        const SigpipeGuard guard;
        WEFT_RETURN_IF_ERROR(Catching(
            [&] { letter_buffer_->recv(peers_, SlotOf(Channel::kControl)); }));
      }
      WEFT_RETURN_IF_ERROR(Wait(*letter_buffer_, /*is_send=*/false, peer));
      WEFT_RETURN_IF_ERROR(handler(peer, letter_));
    }
  }

  void Abort() override {
    std::lock_guard lock(mutex_);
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

  std::unique_ptr<Buffer> Wrap(Bytes bytes) {
    return context_->createUnboundBuffer(const_cast<std::byte*>(bytes.data()),
                                         bytes.size());
  }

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
        posted.push_back({Wrap(message.data), peer, false});
        posted.back().buffer->recv(peer, slot);
      }
      for (const Outgoing& message : sends) {
        if (message.data.empty()) continue;
        peer = message.peer;
        posted.push_back({Wrap(message.data), peer, true});
        posted.back().buffer->send(peer, slot);
      }
    });
    return Blame(peer, status);
  }

  // Waits for `posted`, unless `status` says that posting it failed.
  absl::Status Finish(absl::Status status, std::vector<Posted>& posted) {
    for (size_t i = 0; status.ok() && i < posted.size(); ++i) {
      int peer = posted[i].peer;
      status = Wait(*posted[i].buffer, posted[i].is_send, peer);
    }
    // Gloo goes on using a buffer after its wait has failed, but not after it
    // has been destroyed. Its I/O thread then spins until the connection
    // closes.
    posted.clear();
    if (!status.ok()) CloseConnections();
    return status;
  }

  // A receive from any peer sets `peer`.
  absl::Status Wait(Buffer& buffer, bool is_send, int& peer) {
    {
      std::lock_guard lock(mutex_);
      if (aborted_) return BackendAborted();
      waiting_.push_back(&buffer);
    }
    const absl::Cleanup unregister = [&] {
      std::lock_guard lock(mutex_);
      std::erase(waiting_, &buffer);
    };
    bool finished = false;
    const absl::Status status = Catching([&] {
      finished = is_send ? buffer.waitSend() : buffer.waitRecv(&peer);
    });
    return status.ok() && !finished ? BackendAborted() : Blame(peer, status);
  }

  // In the background, since Gloo takes up to 10 ms for each.
  void CloseConnections() {
    std::call_once(closed_, [&] {
      closer_
          .Post([this] {
            for (const int peer : peers_) {
              Catching([&] { context_->getPair(peer)->close(); }).IgnoreError();
            }
          })
          .IgnoreError();  // The destructor closes them in any case.
    });
  }

  const std::shared_ptr<Context> context_;
  const std::vector<int> peers_;
  std::vector<int> group_ranks_;

  // Stays posted after Abort, so that leaving need not close the connections.
  std::array<std::byte, kMaxControlSize> letter_ = {};
  const std::unique_ptr<Buffer> letter_buffer_;
  std::map<int, Echo> echoes_;  // By peer.

  Bruck bruck_{rank(), size()};
  Scratch headers_;
  uint64_t opened_ = 0;
  std::map<int, std::vector<Posted>> early_;  // By peer: one receive, or none.

  std::mutex mutex_;
  bool aborted_ = false;
  std::vector<Buffer*> waiting_;

  std::once_flag closed_;
  SerialExecutor closer_{"weft-gloo-close"};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(
    const Rendezvous& rendezvous, const std::string& address,
    std::vector<int> peers, const std::optional<PortRange>& ports) {
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<Context> context,
                        ConnectMesh(rendezvous, address, ports, peers));
  auto backend = std::make_unique<GlooBackend>(rendezvous, std::move(context),
                                               std::move(peers));
  WEFT_RETURN_IF_ERROR(backend->OfferEchoes());
  return backend;
}

}  // namespace weft::gloo
