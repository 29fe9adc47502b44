// One channel of messages between any two ranks, in memory that grows with the
// number of ranks and not with the number of pairs.
//
// Each rank has a few slots. It fills a free one and labels it with the
// receiver and that pair's count of slots so far. The receiver looks for the
// label it expects next, copies the data out, and clears the label.

#ifndef WEFT_PROCESS_GROUP_SHM_PIPES_H_
#define WEFT_PROCESS_GROUP_SHM_PIPES_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "weft/process_group/backend.h"
#include "weft/process_group/shm/copy.h"
#include "weft/process_group/shm/futex_event.h"

namespace weft::shm {

// One thread may send while another receives.
class Pipes {
 public:
  static constexpr int kSlots = 4;
  static constexpr size_t kSlotSize = 64 << 10;

  // One rank's part of the shared memory.
  struct Area {
    FutexEvent event;  // Rung when a slot is filled for this rank, or emptied.
    std::atomic<uint64_t> labels[kSlots];  // Zero if the slot is free.
    uint32_t sizes[kSlots];
    bool ends_message[kSlots];
    alignas(kApart) std::byte slots[kSlots][kSlotSize];
  };

  Pipes(absl::Span<Area> areas, int rank, const Waiter& waiter);

  // Returns once the sends have been received, so that the slots are all free
  // for the next batch whatever its peers are.
  absl::Status Transfer(absl::Span<const Outgoing> sends,
                        absl::Span<const Incoming> receives);

  absl::Status Listen(Backend::LetterHandler handler);

  void WakeAll() { areas_[rank_].event.Ring(); }

 private:
  // The slot of `area` that has `label`, or -1.
  static int Find(const Area& area, uint64_t label);

  // The slot with the next data from `peer`, or -1.
  int Arrived(int peer) const;
  void Release(int peer, int slot);

  // Each moves at most one slot, and returns whether the message is finished.
  bool Push(Outgoing& message, bool& moved);
  bool Pull(Incoming& message, const OutputWriter& writer, bool& moved);

  const absl::Span<Area> areas_;
  const int rank_;
  const Waiter& waiter_;
  std::vector<uint32_t> sent_;      // Slots so far, for each peer.
  std::vector<uint32_t> received_;  // Likewise.
};

}  // namespace weft::shm

#endif  // WEFT_PROCESS_GROUP_SHM_PIPES_H_
