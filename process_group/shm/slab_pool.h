// Lends this rank's few slabs to whichever groups are moving data, so that the
// memory does not grow with the number of groups, and stays in cache.
//
// A group keeps its slab from call to call, and taking it again costs one
// atomic operation. In between, another group may take it away, but only once
// the peers have finished reading it too.

#ifndef WEFT_PROCESS_GROUP_SHM_SLAB_POOL_H_
#define WEFT_PROCESS_GROUP_SHM_SLAB_POOL_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/base/thread_annotations.h"
#include "weft/base/mutex.h"
#include "weft/process_group/shm/host.h"

namespace weft::shm {

// Thread-safe.
class SlabPool {
 public:
  // A group, as the pool sees it. It may outlive the group's backend.
  class Borrower {
   public:
    virtual ~Borrower() = default;
    // Whether every rank is through with the call of that number.
    virtual bool HaveFinished(uint32_t call) const = 0;

    // Its peers may never finish.
    std::atomic<bool> aborted = false;

   private:
    friend class SlabPool;
    int slab_ = 0;
    uint64_t state_ = 0;  // As it left that slab's.
  };

  // What Take gives if there is no slab. The group must use memory of its own,
  // which it is to free after the call, or to keep.
  static constexpr int kNoneForNow = -1;
  static constexpr int kNone = -2;

  // Returns the index of a slab, which is the borrower's until Return.
  int Take(const std::shared_ptr<Borrower>& borrower) {
    uint64_t state = borrower->state_;
    return state != 0 && states_[borrower->slab_].compare_exchange_strong(
                             state, kInUse)
               ? borrower->slab_
               : TakeAnother(borrower);
  }

  void Return(Borrower& borrower, uint32_t call) {
    borrower.state_ = (borrower.state_ & ~kCallBits) | call;
    states_[borrower.slab_].store(borrower.state_, std::memory_order_release);
  }

  // Lets go of a group that has ended, unless its peers still use its slab.
  void Forget(const Borrower& borrower);

 private:
  // Between calls, a state is the number of the loan and of its last call. It
  // is 0 before the first.
  static constexpr uint64_t kCallBits = UINT32_MAX;
  static constexpr uint64_t kInUse = UINT64_MAX;

  int TakeAnother(const std::shared_ptr<Borrower>& borrower);

  std::array<std::atomic<uint64_t>, Host::kSlabs> states_ = {};
  Mutex mutex_;
  std::array<std::shared_ptr<Borrower>, Host::kSlabs> borrowers_
      ABSL_GUARDED_BY(mutex_);
  uint64_t loans_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace weft::shm

#endif  // WEFT_PROCESS_GROUP_SHM_SLAB_POOL_H_
