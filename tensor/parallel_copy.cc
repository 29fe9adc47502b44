#include "weft/tensor/parallel_copy.h"

#include <sched.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/time/time.h"
#include "weft/base/deadline.h"
#include "weft/base/thread.h"

namespace weft {
namespace {

// Short enough that all threads finish at nearly the same time.
constexpr size_t kPiece = 128 << 10;

// Below this, the caller is done before a helper has woken.
constexpr size_t kSmallestShared = 4 * kPiece;

// Outlasts the pause between two chunks of a staged copy. Waking a thread takes
// about as long as copying a chunk.
constexpr absl::Duration kSpinTime = absl::Microseconds(300);

constexpr int kMostThreads = 8;

}  // namespace

int ParallelCopier::DefaultThreads() {
  cpu_set_t cores;
  // It fails only on a host with more cores than the set holds.
  if (sched_getaffinity(0, sizeof(cores), &cores) != 0) return kMostThreads;
  return std::min(CPU_COUNT(&cores), kMostThreads);
}

ParallelCopier::~ParallelCopier() {
  {
    const MutexLock lock(sleep_mutex_);
    stopping_ = true;
  }
  wake_.NotifyAll();
}

void ParallelCopier::Copy(const void* from, void* to, size_t bytes) {
  if (bytes == 0) return;
  if (bytes < kSmallestShared || threads_ < 2) {
    std::memcpy(to, from, bytes);
    return;
  }
  const MutexLock alone(copy_mutex_);
  if (helpers_.empty()) StartHelpers();
  from_ = static_cast<const std::byte*>(from);
  to_ = static_cast<std::byte*>(to);
  bytes_ = bytes;
  const size_t pieces = (bytes - 1) / kPiece + 1;
  unfinished_ = pieces;
  {
    const MutexLock lock(sleep_mutex_);
    unclaimed_ = pieces;
  }
  wake_.NotifyAll();
  CopyPieces();
  while (unfinished_ > 0) std::this_thread::yield();
}

void ParallelCopier::StartHelpers() {
  for (int i = 1; i < threads_; ++i) {
    auto helper = StartThread("weft-copy", [this] { Help(); });
    if (!helper.ok()) return;
    helpers_.push_back(*std::move(helper));
  }
}

void ParallelCopier::Help() {
  while (true) {
    CopyPieces();
    const Deadline sleep_at = DeadlineAfter(kSpinTime);
    while (unclaimed_ == 0 && !HasPassed(sleep_at)) std::this_thread::yield();
    if (unclaimed_ > 0) continue;

    const MutexLock lock(sleep_mutex_);
    while (!stopping_ && unclaimed_ == 0) wake_.Wait(sleep_mutex_);
    if (stopping_) return;
  }
}

void ParallelCopier::CopyPieces() {
  for (size_t left = unclaimed_; left > 0;) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    const size_t offset = ((bytes_ - 1) / kPiece + 1 - left) * kPiece;
    std::memcpy(to_ + offset, from_ + offset,
                std::min(kPiece, bytes_ - offset));
    --unfinished_;
    left = unclaimed_;
  }
}

}  // namespace weft
