#include "weft/process_group/shm/slab_pool.h"

namespace weft::shm {

int SlabPool::TakeAnother(const std::shared_ptr<Borrower>& borrower) {
  const MutexLock lock(mutex_);
  int lost = 0;
  for (int slab = 0; slab < Host::kSlabs; ++slab) {
    uint64_t state = states_[slab].load();
    if (state == kInUse) continue;
    const std::shared_ptr<Borrower>& last = borrowers_[slab];
    if (last != nullptr && !last->HaveFinished(state & kCallBits)) {
      lost += last->aborted ? 1 : 0;
    } else if (states_[slab].compare_exchange_strong(state, kInUse)) {
      borrowers_[slab] = borrower;
      borrower->slab_ = slab;
      borrower->state_ = ++loans_ << 32;
      return slab;
    }
  }
  borrower->state_ = 0;
  // A peer that died in a call holds its slab for good. Once that has taken
  // half of them, freeing memory after every call would be too frequent.
  return lost < Host::kSlabs / 2 ? kNoneForNow : kNone;
}

void SlabPool::Forget(const Borrower& borrower) {
  const MutexLock lock(mutex_);
  std::shared_ptr<Borrower>& last = borrowers_[borrower.slab_];
  if (last.get() == &borrower &&
      last->HaveFinished(borrower.state_ & kCallBits))
    last = nullptr;
}

}  // namespace weft::shm
