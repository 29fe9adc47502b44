#include "weft/process_group/shm/rounds.h"

#include <sched.h>

#include <algorithm>
#include <utility>

namespace weft::shm {
namespace {

// About as many lines as a core can have on their way.
constexpr size_t kLongestPrefetch = 2 << 10;

template <typename Header>
std::byte* PayloadOf(Header& header, size_t size) {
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

// A group's memory: some counts, an area for each rank, and then a slab for
// each. The last rank to let go of it frees it.
class Rounds::Block final : public SlabPool::Borrower {
 public:
  struct alignas(kApart) Counts {
    std::atomic<int> released;
    std::atomic<int> through;  // With a call whose slabs are to be freed.
  };

  static size_t SlabsOffset(int size) {
    return RoundUp(sizeof(Counts) + sizeof(Area) * size, kPage);
  }

  Block(std::shared_ptr<void> memory, int size)
      : memory_(std::move(memory)), size_(size) {}

  ~Block() override {
    if (++counts().released == size_)
      Host::Free(memory_.get(), BlockSize(size_));
  }

  Counts& counts() const { return *static_cast<Counts*>(memory_.get()); }
  absl::Span<Area> areas() const {
    return absl::MakeSpan(reinterpret_cast<Area*>(&counts() + 1), size_);
  }
  Slab* slabs() const {
    return reinterpret_cast<Slab*>(static_cast<std::byte*>(memory_.get()) +
                                   SlabsOffset(size_));
  }

  bool HaveFinished(uint32_t call) const override {
    return std::ranges::all_of(areas(), [&](const Area& area) {
      return area.left || static_cast<int32_t>(area.finished - call) >= 0;
    });
  }

 private:
  const std::shared_ptr<void> memory_;
  const int size_;
};

size_t Rounds::BlockSize(int size) {
  return Block::SlabsOffset(size) + sizeof(Slab) * size;
}

Rounds::Rounds(std::shared_ptr<Host> host, std::shared_ptr<SlabPool> pool,
               std::shared_ptr<void> block, int rank, std::vector<int> peers,
               bool crowded)
    : host_(std::move(host)),
      pool_(std::move(pool)),
      peers_(std::move(peers)),
      rank_(rank),
      crowded_(crowded),
      cell_size_(kCapacity / peers_.size() / kCacheLine * kCacheLine),
      slabs_(peers_.size(), SlabPool::kNone) {
  auto shared = std::make_shared<Block>(std::move(block), peers_.size());
  block_ = shared.get();
  borrower_ = std::move(shared);
  areas_ = block_->areas();
  own_slabs_ = block_->slabs();
}

Rounds::~Rounds() {
  areas_[rank_].left = true;
  pool_->Forget(*block_);
}

void Rounds::BeginData() {
  slab_ = static_cast<int16_t>(pool_->Take(borrower_));
}

void Rounds::EndData() {
  // Nobody starts on the next call's data until the last rank is through.
  if (std::ranges::count(slabs_, SlabPool::kNoneForNow) > 0 &&
      !block_->aborted && ++block_->counts().through == std::ssize(areas_)) {
    block_->counts().through = 0;
    Host::Free(own_slabs_, sizeof(Slab) * areas_.size());
  }
  areas_[rank_].finished.store(calls_, std::memory_order_release);
  if (slab_ >= 0) pool_->Return(*block_, calls_);
  slab_ = SlabPool::kNone;
}

void Rounds::Abort() {
  block_->aborted = true;
  host_->of(host_->rank()).event.Signal();
}

void Rounds::WakeWaiters() const {
  for (size_t peer = 0; peer < areas_.size(); ++peer) {
    if (areas_[peer].awaited.load() == rank_)
      host_->of(peers_[peer]).event.Signal();
  }
}

inline bool Rounds::AwaitPeer(int peer, bool spin) {
  const std::atomic<uint32_t>& theirs = header(peer, round_).round;
  const uint32_t round = round_;
  for (int left = spin ? Engine::kSpins : 1; left > 0; --left) {
    if (theirs.load() == round) return true;
    if (spin) Engine::Relax();
  }
  return AwaitPeerSlowly(peer);
}

bool Rounds::AwaitPeerSlowly(int peer) {
  const std::atomic<uint32_t>& theirs = header(peer, round_).round;
  // Among crowded ranks most waits end with the first few turns on the core.
  for (int left = crowded_ && !Engine::InTask() ? 8 : 0; left > 0; --left) {
    sched_yield();
    if (theirs.load() == round_) return true;
  }
  const auto ready = [&] { return theirs.load() == round_ || block_->aborted; };
  areas_[rank_].awaited = peer;
  ++areas_[peer].waiters;
  engine_->Await(ready, {.spin = false});
  --areas_[peer].waiters;
  return theirs.load() == round_;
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
  if (crowded_ && !AwaitNeighbours()) return false;
  for (int peer = 0; peer < std::ssize(areas_); ++peer) {
    if (peer != rank_ && !AwaitPeer(peer, /*spin=*/true)) return false;
  }
  // An async call whose peers are always ready must still give way.
  if (round_ % 64 == 0) engine_->Yield();
  return !block_->aborted.load();
}

bool Rounds::ExchangeHeaders(const CallHeader& mine,
                             absl::Span<CallHeader> all) {
  const size_t size = mine.payload.size();
  Header& own = header(rank_, round_ + 1);
  CopyBytes(mine.payload, PayloadOf(own, size));
  own.payload_size = static_cast<uint16_t>(size);
  own.slab = slabs_[rank_] = slab_;
  ++calls_;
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
    slabs_[peer] = theirs.slab;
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

}  // namespace weft::shm
