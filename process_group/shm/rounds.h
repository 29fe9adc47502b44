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
//
// Only the headers are the group's own. Cells and notices lie in a slab that
// each rank borrows for the call, and names in its header.

#ifndef WEFT_PROCESS_GROUP_SHM_ROUNDS_H_
#define WEFT_PROCESS_GROUP_SHM_ROUNDS_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/process_group/call_header.h"
#include "weft/process_group/core/engine.h"
#include "weft/process_group/shm/host.h"
#include "weft/process_group/shm/slab_pool.h"

namespace weft::shm {

class Rounds {
 public:
  // Of a notice, and of a rank's cells together.
  static constexpr size_t kCapacity = Slab::kCapacity;
  static constexpr size_t kMaxPayload = 16 << 10;

  // What a round hands over. The rest stays with the rank that has it.
  struct Cargo {
    bool cells = false;
    bool notices = false;
  };

  // Of the block that a group of `size` ranks shares.
  static size_t BlockSize(int size);

  // `peers` has each rank's number in the host. `crowded` means that the ranks
  // outnumber their cores.
  Rounds(std::shared_ptr<Host> host, std::shared_ptr<SlabPool> pool,
         std::shared_ptr<void> block, int rank, std::vector<int> peers,
         bool crowded);
  ~Rounds();

  void Bind(Engine& engine) { engine_ = &engine; }
  bool crowded() const { return crowded_; }

  // As Backend's.
  void BeginData();
  void EndData();
  void Abort();

  // A whole round, with nothing but headers. Those of the peers stay valid
  // until the next round, and this rank's own is `mine`. False on abort.
  [[nodiscard]] bool ExchangeHeaders(const CallHeader& mine,
                                     absl::Span<CallHeader> all);

  // The two halves of a round. In between, a rank leaves its cargo alone.
  void Publish(Cargo cargo) {
    cells_turn_ ^= cargo.cells;
    notices_turn_ ^= cargo.notices;
    ++round_;
    header(rank_, round_).round.store(round_);
    if (areas_[rank_].waiters.load() != 0) WakeWaiters();
  }
  [[nodiscard]] bool Await();

  size_t cell_size() const { return cell_size_; }

  // Has what `peer` last handed to this rank, and takes the next for `peer`.
  std::byte* cell(int peer) const {
    return cells_turn_ ? slab(peer).cells + cell_size_ * rank_
                       : slab(rank_).cells + cell_size_ * peer;
  }

  // What `peer` last posted.
  const std::byte* notice_of(int peer) const {
    return paired() ? next_notice() : slab(peer).notices[!notices_turn_];
  }

  // Where this rank posts, once it has read the peers' notices.
  std::byte* next_notice() const {
    return paired() ? slab(rank_ ^ notices_turn_).notices[0]
                    : slab(rank_).notices[notices_turn_];
  }

 private:
  class Block;

  struct alignas(kApart) Header {
    // A small call touches this one cache line of each rank.
    std::atomic<uint32_t> round;
    uint16_t payload_size;
    int16_t slab;  // As SlabPool::Take gives.
    Descriptor descriptor;
    std::byte tiny[32];
    alignas(kApart) std::byte payload[kMaxPayload];
  };
  static_assert(offsetof(Header, tiny) + sizeof(Header::tiny) == kCacheLine);

  // One rank's part of the block.
  struct Area {
    alignas(kApart) std::atomic<uint32_t> waiters;  // That may sleep for it.
    alignas(kApart) std::atomic<int> awaited;       // The peer that it may.
    alignas(kApart) std::atomic<int> core;  // Where it last ran, as a hint.
    // The last call whose data it is through with.
    alignas(kApart) std::atomic<uint32_t> finished;
    std::atomic<bool> left;
    Header headers[2];
  };

  bool paired() const { return areas_.size() == 2; }
  Header& header(int rank, uint32_t round) const {
    return areas_[rank].headers[round % 2];
  }
  Slab& slab(int rank) const {
    return slabs_[rank] < 0 ? own_slabs_[rank]
                            : host_->slabs_of(peers_[rank])[slabs_[rank]];
  }

  bool AwaitPeer(int peer, bool spin);
  bool AwaitPeerSlowly(int peer);
  bool AwaitNeighbours();
  void WakeWaiters() const;

  const std::shared_ptr<Host> host_;
  const std::shared_ptr<SlabPool> pool_;
  const std::vector<int> peers_;
  Block* block_ = nullptr;
  std::shared_ptr<SlabPool::Borrower> borrower_;  // That block.
  absl::Span<Area> areas_;
  Slab* own_slabs_ = nullptr;  // In the block, for a rank that can borrow none.
  Engine* engine_ = nullptr;
  const int rank_;
  const bool crowded_;
  const size_t cell_size_;

  int16_t slab_ = SlabPool::kNone;  // What this rank holds.
  std::vector<int16_t> slabs_;      // What each named in its last header.
  uint32_t calls_ = 0;
  uint32_t round_ = 0;
  bool cells_turn_ = false;
  bool notices_turn_ = false;
};

}  // namespace weft::shm

#endif  // WEFT_PROCESS_GROUP_SHM_ROUNDS_H_
