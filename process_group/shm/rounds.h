// The primitive under the shared-memory collectives. In a round, every rank
// writes, publishes, waits for the others, and reads what they wrote.
//
// A rank publishes round r + 1 only after it has read round r, so whoever has
// seen all of round r + 1 may overwrite round r. No other synchronisation is
// needed. There are three places to write in:
//
//  - A rank's call header and its notice are read by every peer. It has two of
//    each, and uses them in turn.
//  - Each pair of ranks has two cells, and a round swaps who holds which. So a
//    rank writes where it has just read, in lines that its cache has already,
//    and a line crosses between cores once for each use rather than twice. If
//    there are only two ranks, their notices are swapped likewise.

#ifndef WEFT_PROCESS_GROUP_SHM_ROUNDS_H_
#define WEFT_PROCESS_GROUP_SHM_ROUNDS_H_

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "absl/types/span.h"
#include "weft/process_group/call_header.h"
#include "weft/process_group/shm/futex_event.h"

namespace weft::shm {

class Rounds {
 public:
  // Of a notice, and of a rank's cells together. It is small enough for what is
  // in use to stay in cache.
  static constexpr size_t kCapacity = 256 << 10;
  static constexpr size_t kMaxPayload = 16 << 10;

  struct alignas(kApart) Header {
    // A small call touches this one cache line of each rank.
    std::atomic<uint32_t> round;
    uint32_t payload_size;
    Descriptor descriptor;
    std::byte tiny[32];

    alignas(kApart) std::byte payload[kMaxPayload];
  };
  static_assert(offsetof(Header, tiny) + sizeof(Header::tiny) == kCacheLine);

  // One rank's part of the shared memory.
  struct Area {
    FutexEvent published;
    alignas(kApart) std::atomic<int> core;  // Where it last ran, as a hint.
    Header headers[2];
    std::byte cells[kCapacity];
    std::byte notices[2][kCapacity];
  };

  // What a round hands over. The rest stays with the rank that has it.
  struct Cargo {
    bool cells = false;
    bool notices = false;
  };

  Rounds(absl::Span<Area> areas, int rank, const Waiter& waiter);

  // A whole round, with nothing but call headers. Those of the peers stay valid
  // until the next round, and this rank's own is `mine`. False on abort.
  [[nodiscard]] bool ExchangeHeaders(const CallHeader& mine,
                                     absl::Span<CallHeader> all);

  // The two halves of a round. In between, a rank leaves its cargo alone.
  void Publish(Cargo cargo) {
    cells_turn_ ^= cargo.cells;
    notices_turn_ ^= cargo.notices;
    ++round_;
    header(rank_, round_).round.store(round_);
    areas_[rank_].published.Ring();
  }
  [[nodiscard]] bool Await();

  size_t cell_size() const { return cell_size_; }

  // Has what `peer` last handed to this rank, and takes the next for `peer`.
  std::byte* cell(int peer) const {
    return cells_turn_ ? areas_[peer].cells + cell_size_ * rank_
                       : areas_[rank_].cells + cell_size_ * peer;
  }

  // What `peer` last posted.
  const std::byte* notice_of(int peer) const {
    return paired() ? next_notice() : areas_[peer].notices[!notices_turn_];
  }
  // Where this rank posts, once it has read the peers' notices.
  std::byte* next_notice() const {
    return paired() ? areas_[rank_ ^ notices_turn_].notices[0]
                    : areas_[rank_].notices[notices_turn_];
  }

  void WakeAll();

 private:
  bool paired() const { return areas_.size() == 2; }
  Header& header(int rank, uint32_t round) const {
    return areas_[rank].headers[round % 2];
  }

  bool AwaitPeer(int peer, bool spin) const;
  bool AwaitNeighbours();

  const absl::Span<Area> areas_;
  const int rank_;
  const Waiter& waiter_;
  const size_t cell_size_;
  uint32_t round_ = 0;
  bool cells_turn_ = false;
  bool notices_turn_ = false;
};

}  // namespace weft::shm

#endif  // WEFT_PROCESS_GROUP_SHM_ROUNDS_H_
