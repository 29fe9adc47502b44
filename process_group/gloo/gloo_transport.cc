#include "weft/process_group/gloo/gloo_transport.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <exception>
#include <list>
#include <new>
#include <utility>

#include "gloo/transport/pair.h"
#include "weft/base/out_of_memory.h"
#include "weft/base/status_macros.h"
#include "weft/base/thread.h"
#include "weft/process_group/core/scratch.h"
#include "weft/process_group/gloo/pair.h"

namespace weft::gloo {
namespace {

// What a peer may send at any time, since receives for it are kept posted. A
// short payload follows it in the same message. A long one is a message of its
// own, whose receive is posted when the packet has come.
struct Packet {
  enum Kind : uint32_t { kFrame, kAcknowledgement, kFlush };

  Kind kind = kFrame;
  uint32_t size = 0;  // Of the payload.
  // Of what has gone the other way: how many packets have arrived with their
  // payloads, and the cost of the frames that have been polled.
  uint64_t arrived = 0;
  uint64_t polled = 0;
  Transport::Header header = {};
};

constexpr size_t kPacketRoom = 4 << 10;
constexpr size_t kInlineLimit = kPacketRoom - sizeof(Packet);
constexpr size_t kPostedPackets = 8;
constexpr size_t kFrameLimit = 512 << 10;

// The most that may be sent to a peer and not polled there, by cost.
constexpr size_t kWindow = 4 << 20;
// A receiver with nothing to send acknowledges when so much has arrived, which
// frees the sender's copies, or has been polled, which gives the sender room.
constexpr size_t kArrivedLot = 32 << 10;
constexpr size_t kPolledLot = kWindow / 4;

// What a frame takes of the window, so that tiny ones cannot pile up either.
constexpr size_t Cost(size_t payload_size) { return payload_size + 512; }

// A packet and its payload, at either end. The buffers come last, since Gloo
// uses the memory until they are destroyed.
struct Message {
  Packet packet;
  std::vector<std::byte> bytes;  // As sent, or the short payload received.
  Scratch long_payload;
  std::unique_ptr<Buffer> packet_buffer;
  std::unique_ptr<Buffer> payload_buffer;
};

}  // namespace

// Both directions of one connection.
class GlooTransport::Peer final : public PairObserver {
 public:
  Peer(GlooTransport& owner, int rank)
      : owner_(owner),
        rank_(rank),
        rooms_(std::make_unique_for_overwrite<Rooms>()),
        packets_(Wrap(*owner.context_, absl::MakeSpan(*rooms_))) {}

  ::gloo::transport::Pair& pair() { return *owner_.context_->getPair(rank_); }

  // Returns whether the listener will be told when to call Receive. If not, a
  // thread has to wait in it.
  bool Open() {
    observed_ = Observe(pair(), this, {kPacketSlot, kPayloadSlot});
    const SigpipeGuard guard;
    PostPackets(1);  // The rest only for a peer that sends.
    return observed_;
  }

  // A peer that has gone takes a window of frames, as a stopped one does.
  std::optional<size_t> Send(const Header& header, Bytes payload) {
    const MutexLock lock(mutex_);
    payload = payload.subspan(0, kFrameLimit);
    if (sent_cost_ - credited_ + Cost(payload.size()) > kWindow) {
      return std::nullopt;
    }
    sent_cost_ += Cost(payload.size());
    Post({.header = header}, payload);
    frames_end_ = sent_;
    return payload.size();
  }

  bool Flush() {
    const MutexLock lock(mutex_);
    if (sent_ - unacknowledged_.size() >= frames_end_) return true;
    if (std::exchange(flush_asked_, frames_end_) != frames_end_) {
      Post({.kind = Packet::kFlush});
    }
    // Even if the connection is lost: only the job knows that the peer has
    // left.
    return false;
  }

  void Poll(Handler handler) {
    if (unpolled_ == 0) return;
    std::list<Message> taken;
    {
      const MutexLock lock(mutex_);
      taken.splice(taken.end(), frames_, frames_.begin());
      --unpolled_;
      --owner_.unpolled_;
      polled_ += Cost(taken.front().packet.size);
      if (polled_ - polled_reported_ >= kPolledLot) {
        Post({.kind = Packet::kAcknowledgement});
      }
    }
    Message& frame = taken.front();
    handler(rank_, frame.packet.header,
            frame.packet.size > kInlineLimit
                ? Bytes(frame.long_payload.Get(frame.packet.size))
                : Bytes(frame.bytes));
  }

  // Takes one message from Gloo. Returns false if there is none, or will be no
  // more. One thread calls it, which has SIGPIPE blocked.
  bool Receive() {
    bool received = false;
    Try([&] {
      if (!arriving_.empty() &&
          Await(*arriving_.front().payload_buffer, ended_payloads_)) {
        arriving_.front().payload_buffer.reset();
      } else if (!Await(*packets_, ended_packets_) || !TakePacket()) {
        return;
      }
      received = true;
      while (!arriving_.empty() && !arriving_.front().payload_buffer) Deliver();
    });
    return received;
  }

  // Makes Receive return false, now or later.
  void Stop() {
    Observe(pair(), nullptr);
    const MutexLock lock(mutex_);
    stopped_ = true;
    if (awaited_ != nullptr) awaited_->abortWaitRecv();
  }

 private:
  using Rooms = std::array<std::byte, kPostedPackets * kPacketRoom>;

  void OnReceived(uint64_t slot, size_t count) override {
    (slot == kPacketSlot ? ended_packets_ : ended_payloads_) += count;
    owner_.Schedule(*this);
  }

  // That is no error here: the peer has left, or the job will hear of its
  // death.
  void OnLost() override {
    lost_ = true;
    owner_.Wake();
  }

  // Gloo throws once the connection is lost.
  template <typename Call>
  void Try(Call call) {
    try {
      call();
    } catch (const std::bad_alloc&) {
      owner_.Fail(OutOfMemory());
      OnLost();
    } catch (const std::exception&) {
      OnLost();
    }
  }

  void Post(Packet packet, Bytes payload = {})
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    packet.size = static_cast<uint32_t>(payload.size());
    packet.arrived = arrived_;
    packet.polled = polled_reported_ = polled_;
    unreported_ = 0;
    if (lost_) return;
    const SigpipeGuard guard;
    Try([&] {
      mutex_.AssertHeld();
      Message& message = unacknowledged_.emplace_back();
      ++sent_;
      const bool is_long = payload.size() > kInlineLimit;
      message.bytes.resize(sizeof(packet) + (is_long ? 0 : payload.size()));
      std::memcpy(message.bytes.data(), &packet, sizeof(packet));
      if (!is_long) CopyBytes(payload, message.bytes.data() + sizeof(packet));
      message.packet_buffer = Wrap(*owner_.context_, message.bytes);
      message.packet_buffer->send(rank_, kPacketSlot);
      if (!is_long) return;
      // The peer posts its receive during this copy.
      const MutableBytes copy = message.long_payload.Get(payload.size());
      CopyBytes(payload, copy.data());
      message.payload_buffer = Wrap(*owner_.context_, copy);
      message.payload_buffer->send(rank_, kPayloadSlot);
    });
  }

  void PostPackets(size_t ahead) {
    Try([&] {
      for (; posted_ < taken_ + ahead; ++posted_) {
        packets_->recv(rank_, kPacketSlot,
                       posted_ % kPostedPackets * kPacketRoom, kPacketRoom);
      }
    });
  }

  // Takes a receive that has ended. It blocks only if Gloo cannot be observed.
  bool Await(Buffer& buffer, std::atomic<size_t>& untaken) {
    if (observed_ && untaken == 0) return false;
    if (observed_) --untaken;
    MutexLock lock(mutex_);
    if (stopped_) return false;
    awaited_ = &buffer;
    lock.Unlock();
    // If this throws, the buffer stays until the peer is destroyed.
    const bool ended = buffer.waitRecv();
    lock.Lock();
    awaited_ = nullptr;
    return ended;
  }

  bool TakePacket() {
    const std::byte* const room =
        &(*rooms_)[taken_++ % kPostedPackets * kPacketRoom];
    Packet packet;
    std::memcpy(&packet, room, sizeof(packet));
    if (!Accept(packet)) {
      owner_.Fail(absl::DataLossError("a peer sent a malformed packet"));
      return false;
    }
    Message& message = arriving_.emplace_back();
    message.packet = packet;
    if (packet.size > kInlineLimit) {
      message.payload_buffer =
          Wrap(*owner_.context_, message.long_payload.Get(packet.size));
      message.payload_buffer->recv(rank_, kPayloadSlot);
    } else {
      const std::byte* const payload = room + sizeof(packet);
      message.bytes.assign(payload, payload + packet.size);
    }
    PostPackets(kPostedPackets);
    return true;
  }

  // Checks a packet, and takes in what it acknowledges.
  bool Accept(const Packet& packet) {
    const MutexLock lock(mutex_);
    const bool is_frame = packet.kind == Packet::kFrame;
    if (is_frame) received_cost_ += Cost(packet.size);
    if (packet.kind > Packet::kFlush ||
        packet.size > (is_frame ? kFrameLimit : 0) ||
        received_cost_ - polled_ > kWindow || packet.arrived > sent_ ||
        packet.polled < credited_ || packet.polled > sent_cost_) {
      return false;
    }
    credited_ = packet.polled;
    while (sent_ - unacknowledged_.size() < packet.arrived) {
      unacknowledged_.pop_front();
    }
    return true;
  }

  // Passes on the oldest message, which is complete.
  void Deliver() {
    const Packet packet = arriving_.front().packet;
    MutexLock lock(mutex_);
    ++arrived_;
    if (packet.kind == Packet::kFrame) {
      frames_.splice(frames_.end(), arriving_, arriving_.begin());
      unreported_ += Cost(packet.size);
      ++unpolled_;
      ++owner_.unpolled_;
    } else {
      arriving_.pop_front();
    }
    if (packet.kind == Packet::kFlush || unreported_ >= kArrivedLot) {
      Post({.kind = Packet::kAcknowledgement});
    }
    lock.Unlock();
    owner_.Wake();
  }

  GlooTransport& owner_;
  const int rank_;
  bool observed_ = false;
  std::atomic<bool> lost_ = false;
  std::atomic<int> unpolled_ = 0;
  // Receives that have ended, and that Receive has not taken.
  std::atomic<size_t> ended_packets_ = 0;
  std::atomic<size_t> ended_payloads_ = 0;

  // These belong to the thread that calls Receive.
  const std::unique_ptr<Rooms> rooms_;
  const std::unique_ptr<Buffer> packets_;
  uint64_t posted_ = 0;
  uint64_t taken_ = 0;
  std::list<Message> arriving_;  // The first still lacks its payload.

  Mutex mutex_;
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
  Buffer* awaited_ ABSL_GUARDED_BY(mutex_) = nullptr;

  // Outgoing, in packets and then in cost.
  std::list<Message> unacknowledged_ ABSL_GUARDED_BY(mutex_);
  uint64_t sent_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t frames_end_ ABSL_GUARDED_BY(mutex_) = 0;   // Up to the last frame.
  uint64_t flush_asked_ ABSL_GUARDED_BY(mutex_) = 0;  // For so many.
  uint64_t sent_cost_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t credited_ ABSL_GUARDED_BY(mutex_) = 0;

  // Incoming, likewise.
  std::list<Message> frames_ ABSL_GUARDED_BY(mutex_);
  uint64_t arrived_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t received_cost_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t unreported_ ABSL_GUARDED_BY(mutex_) = 0;  // Arrived since a Post.
  uint64_t polled_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t polled_reported_ ABSL_GUARDED_BY(mutex_) = 0;
};

absl::StatusOr<std::unique_ptr<GlooTransport>> GlooTransport::Start(
    std::shared_ptr<Context> context, const std::vector<int>& peers) {
  std::unique_ptr<GlooTransport> made(new GlooTransport(std::move(context)));
  GlooTransport* const self = made.get();
  // So that no started thread is dropped, which would wait for it.
  self->threads_.reserve(peers.size() + 1);
  for (const int rank : peers) {
    self->peers_[rank] = std::make_unique<Peer>(*self, rank);
    Peer* const peer = self->peers_[rank].get();
    if (peer->Open()) continue;
    WEFT_ASSIGN_OR_RETURN(self->threads_.emplace_back(),
                          StartThread("weft-gloo-peer", [peer] {
                            while (peer->Receive()) {
                            }
                          }));
  }
  WEFT_ASSIGN_OR_RETURN(self->threads_.emplace_back(),
                        StartThread("weft-gloo", [self] { self->Listen(); }));
  return made;
}

GlooTransport::GlooTransport(std::shared_ptr<Context> context)
    : context_(std::move(context)), peers_(context_->size) {
  scheduled_.reserve(peers_.size());  // So that Schedule cannot fail.
}

GlooTransport::~GlooTransport() {
  for (const std::unique_ptr<Peer>& peer : peers_) {
    if (peer != nullptr) peer->Stop();
  }
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
  }
  changed_.NotifyOne();
}

std::optional<size_t> GlooTransport::Send(int peer, const Header& header,
                                          Bytes payload) {
  return peers_[peer]->Send(header, payload);
}

absl::Status GlooTransport::Poll(Handler handler) {
  if (failed_) {
    const MutexLock lock(mutex_);
    return error_;
  }
  for (size_t rank = 0; unpolled_ > 0 && rank < peers_.size(); ++rank) {
    if (peers_[rank] != nullptr) peers_[rank]->Poll(handler);
  }
  return absl::OkStatus();
}

bool GlooTransport::Flush(int peer, Filter /*matters*/) {
  return peers_[peer]->Flush();
}

void GlooTransport::CloseConnections() {
  const MutexLock lock(mutex_);
  closing_ = true;
  changed_.NotifyOne();
}

void GlooTransport::Listen() {
  MutexLock lock(mutex_);
  while (!stopping_ && !closing_) {
    if (scheduled_.empty()) {
      changed_.Wait(mutex_);
      continue;
    }
    Peer& peer = *scheduled_.front();
    scheduled_.erase(scheduled_.begin());
    lock.Unlock();
    // One message at a time, so that a busy peer cannot starve the others.
    if (peer.Receive()) Schedule(peer);
    lock.Lock();
  }
  if (!closing_) return;
  lock.Unlock();
  for (const std::unique_ptr<Peer>& peer : peers_) {
    if (peer != nullptr) Catching([&] { peer->pair().close(); }).IgnoreError();
  }
}

void GlooTransport::Schedule(Peer& peer) {
  {
    const MutexLock lock(mutex_);
    if (std::ranges::count(scheduled_, &peer) > 0) return;
    scheduled_.push_back(&peer);
  }
  changed_.NotifyOne();
}

void GlooTransport::Fail(const absl::Status& error) {
  {
    const MutexLock lock(mutex_);
    error_.Update(error);
  }
  failed_ = true;
  Wake();
}

}  // namespace weft::gloo
