#include "weft/process_group/shm/rounds.h"

#include <sched.h>

#include <algorithm>

namespace weft::shm {
namespace {

// About as many lines as a core can have on their way.
constexpr size_t kLongestPrefetch = 2 << 10;

std::byte* PayloadOf(Rounds::Header& header, size_t size) {
  return size <= sizeof(header.tiny) ? header.tiny : header.payload;
}

void PrefetchToWrite(const void* line) {
#if defined(__x86_64__)
  // The builtin only reads, unless the whole program is built for a newer ISA.
  asm("prefetchw %0" : : "m"(*static_cast<const char*>(line)));
#else
  __builtin_prefetch(line, 1);
#endif
}

}  // namespace

Rounds::Rounds(absl::Span<Area> areas, int rank, const Waiter& waiter)
    : areas_(areas),
      rank_(rank),
      waiter_(waiter),
      cell_size_(kCapacity / areas.size() / kCacheLine * kCacheLine) {}

inline bool Rounds::AwaitPeer(int peer, bool spin) const {
  const std::atomic<uint32_t>& theirs = header(peer, round_).round;
  return waiter_.Await(
      areas_[peer].published,
      [&theirs, round = round_] { return theirs.load() == round; }, spin);
}

// Ranks that share this core cannot publish until this one gives way. Once they
// have, they wait for the same peers as it does, and yielding to them is a
// loss.
bool Rounds::AwaitNeighbours() {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const int core = sched_getcpu();
  std::atomic<int>& own = areas_[rank_].core;
  if (own.load(kRelaxed) != core) own.store(core, kRelaxed);
  for (int peer = 0; peer < std::ssize(areas_); ++peer) {
    if (peer != rank_ && areas_[peer].core.load(kRelaxed) == core &&
        !AwaitPeer(peer, /*spin=*/false)) {
      return false;
    }
  }
  return true;
}

bool Rounds::Await() {
  if (waiter_.crowded() && !AwaitNeighbours()) return false;
  for (int peer = 0; peer < std::ssize(areas_); ++peer) {
    if (peer != rank_ && !AwaitPeer(peer, /*spin=*/true)) return false;
  }
  return !waiter_.aborted();
}

bool Rounds::ExchangeHeaders(const CallHeader& mine,
                             absl::Span<CallHeader> all) {
  const size_t size = mine.payload.size();
  Header& own = header(rank_, round_ + 1);
  CopyBytes(mine.payload, PayloadOf(own, size));
  own.payload_size = static_cast<uint32_t>(size);
  own.descriptor = mine.descriptor;
  Publish({});
  // Not from `own`, whose lines a peer may have taken away by reading them.
  all[rank_] = mine;
  if (!Await()) return false;

  const size_t worth_fetching =
      size > sizeof(own.tiny) ? std::min(size, kLongestPrefetch) : 0;
  for (int peer = 0; peer < std::ssize(areas_); ++peer) {
    if (peer == rank_) continue;
    Header& theirs = header(peer, round_);
    all[peer] = {theirs.descriptor,
                 {PayloadOf(theirs, theirs.payload_size), theirs.payload_size}};
    // Arithmetic would keep the reader from asking for all the lines at once.
    if (paired() && mine.descriptor.collective == Collective::kAllReduce) {
      for (size_t at = 0; at < worth_fetching; at += kCacheLine) {
        __builtin_prefetch(theirs.payload + at);
      }
    }
  }
  // The peers are done with the other header, and the next call is often like
  // this one, so take its lines back while the caller is busy with these.
  for (size_t at = 0; at < worth_fetching; at += kCacheLine) {
    PrefetchToWrite(header(rank_, round_ + 1).payload + at);
  }
  return true;
}

void Rounds::WakeAll() {
  for (Area& area : areas_) area.published.Ring();
}

}  // namespace weft::shm
