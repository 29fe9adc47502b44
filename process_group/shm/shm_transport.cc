#include "weft/process_group/shm/shm_transport.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "weft/base/status_macros.h"
#include "weft/process_group/core/copy.h"
#include "weft/process_group/shm/cache_policy.h"

namespace weft::shm {
namespace {

// Where a frame's payload lies.
enum Place : uint8_t {
  // So that it comes with the line that the receiver polls, or with the next.
  kInSlot,
  kInRing,
  // A pair has one more buffer, which belongs to whichever of the two got the
  // last message in it. An answer is then written in lines that have just been
  // read, and so crosses between the cores once rather than twice.
  kInSwap,
  kLastInSwap,  // Hands it over.
};

// Each frame takes one.
struct alignas(kApart) Slot {
  std::atomic<uint32_t> number;  // Of its frame, from 1. Written last.
  uint16_t size;
  Place place;
  Transport::Header header;
  alignas(8) std::byte payload[88];
};
static_assert(sizeof(Slot) == kApart);

constexpr uint32_t kSlots = 128;

// The front of a ring's memory. Its payloads follow, one after another, and
// then the swap buffer, of which a pair uses the lower rank's.
struct Ring {
  // What the receiver is done with. It says so only every quarter of a ring,
  // which is soon enough for a sender that has run out of room.
  alignas(kApart) std::atomic<uint32_t> frames_taken;
  std::atomic<uint32_t> bytes_taken;
  alignas(kApart) std::atomic<bool> sender_waits;
  Slot slots[kSlots];
};

// A payload is never cut at the end of the ring, but runs on past it.
constexpr size_t kLongestFrame = 32 << 10;
static_assert(sizeof(Ring) + kLongestFrame <= kPage);

// One end of a ring. Counts wrap around.
struct End {
  int peer = 0;
  std::shared_ptr<void> mapping;
  Ring* ring = nullptr;
  std::byte* data = nullptr;
  uint32_t frames = 0;
  uint32_t bytes = 0;
  // As in the ring, when this end last read or wrote them.
  uint32_t frames_taken = 0;
  uint32_t bytes_taken = 0;
  bool may_be_missed = false;  // The last frame that was sent.
};

struct Peer {
  End outgoing;
  bool is_sender = false;
  std::byte* swap = nullptr;
  bool holds_swap = false;
  size_t swap_used = 0;
  CachePolicy policy{/*period=*/1024, /*gain=*/0.35};
  CachePolicy::Time copying;  // A clock that runs only during the copies.
};

// The receiver copies one frame out while the sender copies the next in. A
// short message gains most from an early start, and a long one from few frames.
size_t FrameSize(size_t left) {
  return std::clamp<size_t>(std::bit_floor(left / 4), Transport::kNeverCut,
                            kLongestFrame);
}

class ShmTransport final : public Transport {
 public:
  explicit ShmTransport(std::shared_ptr<Host> host)
      : host_(std::move(host)),
        capacity_(host_->ring_capacity()),
        own_(host_->of(host_->rank())),
        peers_(host_->size()) {}

  std::string name() const override { return "shm"; }
  bool wakes() const override { return true; }

  std::optional<size_t> Send(int peer, const Header& header,
                             Bytes payload) override {
    Peer& to = peers_[peer];
    End& end = to.outgoing;
    if (end.ring == nullptr && !Connect(peer)) return std::nullopt;
    size_t size = payload.size();
    Place place = kInSlot;
    const size_t offset = end.bytes & (capacity_ - 1);
    if (size > sizeof(Slot::payload)) {
      size = std::min(size, FrameSize(size));
      if (to.holds_swap && payload.size() <= capacity_ / 4 - to.swap_used) {
        place = size == payload.size() ? kLastInSwap : kInSwap;
      } else {
        place = kInRing;
      }
    }
    const uint32_t room = place == kInRing ? RoundUp(size, kApart) : 0;
    if (!Fits(end, room) && !MakeRoom(end, room)) return std::nullopt;

    Slot& slot = end.ring->slots[end.frames % kSlots];
    if (place == kInSlot) {
      // The line that the receiver polls is written last, and all at once, or
      // the receiver would take it away in between.
      constexpr size_t kFront = kCacheLine - offsetof(Slot, payload);
      CopyBytes(Window(payload, kFront, size), slot.payload + kFront);
      std::atomic_signal_fence(std::memory_order_seq_cst);
      CopyBytes(payload.subspan(0, kFront), slot.payload);
    } else if (place == kInRing) {
      CopyToRing(to, payload, size, end.data + offset);
    } else {
      CopyInVectors(payload.first(size), TakeFromSwap(to, size, place));
    }
    slot.size = static_cast<uint16_t>(size);
    slot.place = place;
    slot.header = header;
    end.bytes += room;
    if (size == payload.size()) {
      slot.number.store(++end.frames);
    } else {
      // Waiting for this store would stall the next copy. A receiver that is
      // just falling asleep may miss it, and then hears with the next.
      slot.number.store(++end.frames, std::memory_order_release);
    }
    end.may_be_missed = size < payload.size();
    host_->of(peer).event.Signal();
    return size;
  }

  absl::Status Poll(Handler handler) override {
    if (const uint32_t senders = own_.senders.load(); senders != senders_) {
      WEFT_RETURN_IF_ERROR(Accept());
      senders_ = senders;
    }
    for (End& end : incoming_) {
      const Slot& slot = end.ring->slots[end.frames % kSlots];
      __builtin_prefetch(&slot.payload[sizeof(slot.payload) - 1]);
      if (slot.number.load() != end.frames + 1) continue;
      const std::byte* data = slot.payload;
      if (slot.place == kInRing) {
        data = end.data + (end.bytes & (capacity_ - 1));
        end.bytes += RoundUp(slot.size, kApart);
      } else if (slot.place != kInSlot) {
        data = TakeFromSwap(peers_[end.peer], slot.size, slot.place);
      }
      // These lines can be on their way while the frame is matched.
      for (size_t at = 0; at < std::min<size_t>(slot.size, 2 << 10);
           at += kCacheLine) {
        __builtin_prefetch(data + at);
      }
      handler(end.peer, slot.header, {data, slot.size});
      ++end.frames;
      if (end.frames - end.frames_taken >= kSlots / 4 ||
          end.bytes - end.bytes_taken >= capacity_ / 4) {
        Release(end);
      }
    }
    return status_;
  }

 private:
  // Both ends call this for each frame that is there.
  static std::byte* TakeFromSwap(Peer& peer, size_t size, Place place) {
    std::byte* const data = peer.swap + peer.swap_used;
    peer.swap_used =
        place == kLastInSwap ? 0 : peer.swap_used + RoundUp(size, kApart);
    peer.holds_swap ^= place == kLastInSwap;
    return data;
  }

  static void CopyToRing(Peer& peer, Bytes payload, size_t size,
                         std::byte* to) {
    const Bytes frame = payload.first(size);
    const Bytes ahead = Window(payload, size, size);
    if (size < kLongestFrame) {
      return size >= 4096 && peer.policy.around()
                 ? CopyAroundCache(frame, to, {})
                 : CopyInVectors(frame, to);
    }
    const auto start = CachePolicy::Time::clock::now();
    peer.policy.Next(peer.copying) ? CopyAroundCache(frame, to, ahead)
                                   : CopyInVectors(frame, to, ahead);
    peer.copying += CachePolicy::Time::clock::now() - start;
  }

  bool Fits(const End& end, uint32_t room) const {
    return end.frames - end.frames_taken < kSlots &&
           end.bytes - end.bytes_taken + room <= capacity_;
  }

  bool MakeRoom(End& end, uint32_t room) const {
    const auto look = [&] {
      end.frames_taken = end.ring->frames_taken.load();
      end.bytes_taken = end.ring->bytes_taken.load();
      return Fits(end, room);
    };
    if (look()) return true;
    if (std::exchange(end.may_be_missed, false)) {
      end.ring->slots[(end.frames - 1) % kSlots].number.store(end.frames);
      host_->of(end.peer).event.Signal();
    }
    if (!end.ring->sender_waits.load()) end.ring->sender_waits = true;
    return look();
  }

  void Release(End& end) const {
    end.ring->frames_taken.store(end.frames_taken = end.frames,
                                 std::memory_order_release);
    end.ring->bytes_taken = end.bytes_taken = end.bytes;
    if (end.ring->sender_waits.load() &&
        end.ring->sender_waits.exchange(false)) {
      host_->of(end.peer).event.Signal();
    }
  }

  absl::StatusOr<End> Map(int peer, int sender, int receiver) const {
    WEFT_ASSIGN_OR_RETURN(std::shared_ptr<void> mapping,
                          host_->MapRing(sender, receiver));
    auto* const start = static_cast<std::byte*>(mapping.get());
    return End{peer, std::move(mapping), reinterpret_cast<Ring*>(start),
               start + kPage - kLongestFrame};
  }

  bool Connect(int peer) {
    absl::StatusOr<End> end = Map(peer, host_->rank(), peer);
    status_.Update(end.status());
    if (!end.ok()) return false;
    if (host_->rank() < peer) {
      peers_[peer].swap = end->data + capacity_ + kLongestFrame;
      peers_[peer].holds_swap = true;
    }
    peers_[peer].outgoing = *std::move(end);
    Host::Rank& receiver = host_->of(peer);
    receiver.is_sender[host_->rank() / 64] |= uint64_t{1} << host_->rank() % 64;
    ++receiver.senders;
    return true;
  }

  absl::Status Accept() {
    for (int peer = 0; peer < host_->size(); ++peer) {
      if (peers_[peer].is_sender ||
          (own_.is_sender[peer / 64] >> peer % 64 & 1) == 0) {
        continue;
      }
      WEFT_ASSIGN_OR_RETURN(End end, Map(peer, peer, host_->rank()));
      if (peer < host_->rank())
        peers_[peer].swap = end.data + capacity_ + kLongestFrame;
      incoming_.push_back(std::move(end));
      peers_[peer].is_sender = true;
    }
    return absl::OkStatus();
  }

  const std::shared_ptr<Host> host_;
  const size_t capacity_;  // For the payloads of a ring.
  Host::Rank& own_;
  absl::Status status_;
  std::vector<Peer> peers_;
  std::vector<End> incoming_;
  uint32_t senders_ = 0;  // As counted when Accept last looked.
};

}  // namespace

std::shared_ptr<Transport> CreateTransport(std::shared_ptr<Host> host) {
  return std::make_shared<ShmTransport>(std::move(host));
}

}  // namespace weft::shm
