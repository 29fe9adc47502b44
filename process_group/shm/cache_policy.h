// Chooses how a rank posts each block of a long broadcast or send: through its
// cache, or around it.
//
// Data that goes one way cannot swap cells, so each line crosses between cores
// twice. That is still the faster way if they share a cache, and much the
// slower if they do not. Nothing says which holds in a virtual machine, and it
// changes, so the rank tries both every so often. Readers need not know.

#ifndef WEFT_PROCESS_GROUP_SHM_CACHE_POLICY_H_
#define WEFT_PROCESS_GROUP_SHM_CACHE_POLICY_H_

#include <algorithm>
#include <chrono>

namespace weft::shm {

class CachePolicy {
 public:
  using Time = std::chrono::steady_clock::time_point;

  // Both ways are tried once in `period` blocks. In doubt, spare the memory's
  // bandwidth: going around must save the share `gain` of the time.
  explicit CachePolicy(int period = 128, double gain = 0.125)
      : period_(period), gain_(gain) {}

  // What the last trial found.
  bool around() const { return is_around_; }

  // Called at the start of each block. True means around the cache.
  bool Next(Time now) {
    if (block_ == period_) {
      block_ = 0;
      through_ = around_ = Time::duration::max();
    }
    // The first blocks on a way still pay for the one before.
    if (const int last = block_ - 1;
        last >= 0 && last < 2 * kTrial && last % kTrial >= kTrial / 2) {
      Time::duration& best = last < kTrial ? through_ : around_;
      best = std::min(best, now - started_);
    }
    started_ = now;
    const int block = block_++;
    if (block == 2 * kTrial) is_around_ = around_ < through_ * (1 - gain_);
    return block < 2 * kTrial ? block >= kTrial : is_around_;
  }

 private:
  static constexpr int kTrial = 6;  // Blocks on each way.

  int period_;
  double gain_;
  bool is_around_ = false;
  int block_ = 0;
  Time started_;
  // The quickest block on each way.
  Time::duration through_ = Time::duration::max();
  Time::duration around_ = Time::duration::max();
};

}  // namespace weft::shm

#endif  // WEFT_PROCESS_GROUP_SHM_CACHE_POLICY_H_
