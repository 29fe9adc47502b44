#include "weft/process_group/shm/pipes.h"

#include <algorithm>
#include <array>

#include "weft/base/status_macros.h"
#include "weft/process_group/core/backlog.h"

namespace weft::shm {
namespace {

uint64_t Label(int receiver, uint32_t count) {
  return static_cast<uint64_t>(receiver + 1) << 32 | count;
}

}  // namespace

Pipes::Pipes(absl::Span<Area> areas, int rank, const Waiter& waiter)
    : areas_(areas),
      rank_(rank),
      waiter_(waiter),
      sent_(areas.size()),
      received_(areas.size()) {}

int Pipes::Find(const Area& area, uint64_t label) {
  for (int slot = 0; slot < kSlots; ++slot) {
    if (area.labels[slot].load() == label) return slot;
  }
  return -1;
}

int Pipes::Arrived(int peer) const {
  return Find(areas_[peer], Label(rank_, received_[peer]));
}

void Pipes::Release(int peer, int slot) {
  ++received_[peer];
  areas_[peer].labels[slot].store(0);
  areas_[peer].event.Ring();
}

bool Pipes::Push(Outgoing& message, bool& moved) {
  Area& own = areas_[rank_];
  const int slot = Find(own, 0);
  if (slot < 0) return false;
  const Bytes part = message.data.subspan(0, kSlotSize);
  message.data.remove_prefix(part.size());
  CopyInVectors(part, own.slots[slot]);
  own.sizes[slot] = static_cast<uint32_t>(part.size());
  own.ends_message[slot] = message.data.empty();
  own.labels[slot].store(Label(message.peer, sent_[message.peer]++));
  areas_[message.peer].event.Ring();
  moved = true;
  return message.data.empty();
}

bool Pipes::Pull(Incoming& message, const OutputWriter& writer, bool& moved) {
  const int slot = Arrived(message.peer);
  if (slot < 0) return false;
  const Area& theirs = areas_[message.peer];
  const size_t size = std::min<size_t>(theirs.sizes[slot], message.data.size());
  const bool finished = theirs.ends_message[slot];
  writer.Write({theirs.slots[slot], size}, message.data.data());
  message.data.remove_prefix(size);
  Release(message.peer, slot);
  moved = true;
  return finished;
}

absl::Status Pipes::Transfer(absl::Span<const Outgoing> sends,
                             absl::Span<const Incoming> receives) {
  Area& own = areas_[rank_];
  size_t expected = 0;
  for (const Incoming& message : receives) expected += message.data.size();
  const OutputWriter writer(expected, /*in_place=*/false);
  Backlog<Outgoing> to_send(sends);
  Backlog<Incoming> to_receive(receives);
  const auto finished = [&] {
    return to_send.empty() && to_receive.empty() &&
           (sends.empty() || std::ranges::all_of(own.labels, [](auto& label) {
              return label.load() == 0;
            }));
  };
  const auto advance = [&] {
    bool moved = false;
    to_send.Advance([&](Outgoing& message) { return Push(message, moved); });
    to_receive.Advance(
        [&](Incoming& message) { return Pull(message, writer, moved); });
    return moved || finished();
  };
  while (!finished()) {
    if (waiter_.aborted() || !waiter_.Await(own.event, advance)) {
      return BackendAborted();
    }
  }
  return absl::OkStatus();
}

absl::Status Pipes::Listen(Backend::LetterHandler handler) {
  static_assert(kMaxControlSize <= kSlotSize);
  const int size = static_cast<int>(areas_.size());
  int peer = 0;
  std::array<std::byte, kMaxControlSize> letter = {};
  const auto find_next = [&] {
    for (int tried = 0; tried < size; ++tried) {
      peer = (peer + 1) % size;
      if (Arrived(peer) >= 0) return true;
    }
    return false;
  };
  while (!waiter_.aborted() && waiter_.Await(areas_[rank_].event, find_next)) {
    // The handler may wait for a chunk, which is sent once this slot is free.
    Incoming message = {peer, absl::MakeSpan(letter)};
    bool moved = false;
    Pull(message, OutputWriter(letter.size(), /*in_place=*/false), moved);
    WEFT_RETURN_IF_ERROR(handler(peer, letter));
  }
  return BackendAborted();
}

}  // namespace weft::shm
