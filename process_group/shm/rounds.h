// The primitive under the shared-memory collectives. In a round, every rank
// writes its buffer, publishes it, waits for the others, and reads theirs.
//
// Each rank has two buffers and uses them in turn. A rank publishes round r + 1
// only after it has read round r, so whoever has seen all of round r + 1 may
// overwrite round r. No other synchronisation is needed.

#ifndef WEFT_PROCESS_GROUP_SHM_ROUNDS_H_
#define WEFT_PROCESS_GROUP_SHM_ROUNDS_H_

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "absl/types/span.h"
#include "weft/process_group/descriptor.h"
#include "weft/process_group/shm/bell.h"

namespace weft::shm {

class Rounds {
 public:
  // Small enough for the buffers in use to stay in cache.
  static constexpr size_t kCapacity = 256 << 10;

  struct alignas(kApart) Buffer {
    // A small call touches this one cache line of each rank.
    std::atomic<uint32_t> round;
    uint32_t payload_size;
    Descriptor descriptor;
    std::byte tiny[32];

    alignas(kApart) std::byte data[kCapacity];
  };
  static_assert(offsetof(Buffer, tiny) + sizeof(Buffer::tiny) == kCacheLine);

  // One rank's part of the shared memory.
  struct Area {
    Bell published;
    Buffer buffers[2];
  };

  Rounds(absl::Span<Area> areas, int rank, const Waiter& waiter)
      : areas_(areas), rank_(rank), waiter_(waiter) {}

  // This rank's buffer for the next round.
  Buffer& next() { return areas_[rank_].buffers[(round_ + 1) % 2]; }

  // Publishes it and waits for every rank's. Returns false on abort.
  [[nodiscard]] bool Exchange() {
    next().round.store(round_ + 1);
    ++round_;
    areas_[rank_].published.Ring();
    for (int rank = 0; rank < std::ssize(areas_); ++rank) {
      const std::atomic<uint32_t>& theirs = of(rank).round;
      if (rank != rank_ && !waiter_.Await(areas_[rank].published, [&] {
            return theirs.load() == round_;
          })) {
        return false;
      }
    }
    return !waiter_.aborted();
  }

  // A rank's buffer in the round just exchanged.
  const Buffer& of(int rank) const { return areas_[rank].buffers[round_ % 2]; }

  void WakeAll() {
    for (Area& area : areas_) area.published.Ring();
  }

 private:
  const absl::Span<Area> areas_;
  const int rank_;
  const Waiter& waiter_;
  uint32_t round_ = 0;
};

}  // namespace weft::shm

#endif  // WEFT_PROCESS_GROUP_SHM_ROUNDS_H_
