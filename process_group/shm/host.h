// The memory that a job's ranks on one host share, for all of their groups. It
// is one sparse file:
//
//   the end of what has been allocated
//   for each rank: the event that it sleeps on, and who has connected to it
//   for each rank: a few slabs, which its groups borrow for large collectives
//   for each pair: a ring buffer, mapped on first use
//   for each group: a block, whose memory is freed with the group
//
// Offsets are never used twice, so a rank that was stopped and wakes up late
// can harm no other group.

#ifndef WEFT_PROCESS_GROUP_SHM_HOST_H_
#define WEFT_PROCESS_GROUP_SHM_HOST_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/base/fork.h"
#include "weft/base/futex_event.h"
#include "weft/process_group/bytes.h"
#include "weft/process_group/rendezvous.h"

namespace weft::shm {

inline constexpr int kMaxRanks = 4096;

// Processors fetch cache lines in pairs, so this far apart is truly apart.
inline constexpr size_t kApart = 128;
// No smaller than any processor's pages.
inline constexpr size_t kPage = 64 << 10;

constexpr size_t RoundUp(size_t size, size_t unit) {
  return (size + unit - 1) / unit * unit;
}

// One rank's buffers for the rounds of one collective: see rounds.h.
struct Slab {
  // Small enough for what is in use to stay in cache.
  static constexpr size_t kCapacity = 256 << 10;

  std::byte cells[kCapacity];
  std::byte notices[2][kCapacity];
};

// Thread-safe. Ranks here are numbered as in the rendezvous that made it.
class Host {
 public:
  static constexpr int kSlabs = 4;

  struct Rank {
    FutexEvent event;
    // A bit for each rank that has mapped its ring to this one, and how many.
    alignas(kApart) std::atomic<uint32_t> senders;
    std::atomic<uint64_t> is_sender[kMaxRanks / 64];
  };

  // The ranks must be able to share memory, which FindHosts tells.
  static absl::StatusOr<std::shared_ptr<Host>> Connect(
      const Rendezvous& rendezvous);

  int rank() const { return rank_; }
  int size() const { return size_; }
  Rank& of(int rank) const { return ranks_[rank]; }
  Slab* slabs_of(int rank) const { return slabs_ + size_t{kSlabs} * rank; }

  // Whether these ranks outnumber the cores that they may run on.
  bool AreCrowded(absl::Span<const int> ranks) const;

  // A ring has a page, this much for payloads, and a quarter of that again. It
  // is best larger than a core's own cache, but is less in a large job, so that
  // a rank's rings together stay small.
  size_t ring_capacity() const { return ring_capacity_; }
  absl::StatusOr<std::shared_ptr<void>> MapRing(int sender, int receiver) const;

  // Returns the offset of that many new zeros. Sizes here are whole pages.
  absl::StatusOr<uint64_t> Allocate(size_t size) const;
  // Unmapped with the last copy of the pointer.
  absl::StatusOr<std::shared_ptr<void>> Map(uint64_t offset, size_t size) const;
  // Turns mapped memory back into zeros that take none, for every rank.
  static void Free(void* memory, size_t size);

 private:
  Host(int rank, int size);

  const int rank_;
  const int size_;
  const size_t ring_capacity_;
  const size_t ring_size_;
  const size_t slabs_offset_;
  const size_t rings_offset_;
  const size_t blocks_offset_;
  CloseOnForkDescriptor file_;
  std::shared_ptr<void> mapping_;   // Up to the rings.
  std::vector<std::string> cores_;  // Each rank's cpu_set_t.
  Rank* ranks_ = nullptr;
  Slab* slabs_ = nullptr;
};

}  // namespace weft::shm

#endif  // WEFT_PROCESS_GROUP_SHM_HOST_H_
