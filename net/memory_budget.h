// One limit on all the memory that a service's clients can make it hold. Not
// thread-safe, and must outlive its charges.
//
// Memory has three uses, and each gives way in its own manner:
//
//   state    up to 5/8 of the limit    a request for more is refused
//   input    up to 1/8                 a large request waits for its turn
//   output   all that is left          the client furthest behind is dropped
//
// So a full service can still be read and emptied, and a client that does not
// read makes nobody else's request fail.

#ifndef WEFT_NET_MEMORY_BUDGET_H_
#define WEFT_NET_MEMORY_BUDGET_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"

namespace weft::net {

class MemoryBudget {
 public:
  enum Use : uint8_t { kState, kInput, kOutput };

  // Counts some bytes for as long as it lives.
  class Charge {
   public:
    Charge(MemoryBudget& budget, Use use) : used_(budget.used_[use]) {}
    Charge(const Charge&) = delete;
    Charge& operator=(const Charge&) = delete;
    ~Charge() { Set(0); }

    size_t bytes() const { return bytes_; }
    void Set(size_t bytes) {
      used_ += bytes - bytes_;
      bytes_ = bytes;
    }

   private:
    size_t& used_;
    size_t bytes_ = 0;
  };

  explicit MemoryBudget(size_t limit) : limit_(limit) {}

  // Whether state may grow by `bytes`. A refusal begins with `what`.
  absl::Status CheckState(size_t bytes, std::string_view what) const;

  // There is always room for one request, however large.
  bool HasRoomForInput(size_t bytes) const {
    return used_[kInput] == 0 || used_[kInput] + bytes <= input_share();
  }

  // Whether output has to give way.
  bool exceeded() const {
    const size_t input = std::min(used_[kInput], input_share());
    return used_[kState] + input + used_[kOutput] > limit_;
  }

 private:
  size_t state_share() const { return limit_ / 8 * 5; }
  size_t input_share() const { return limit_ / 8; }

  const size_t limit_;
  std::array<size_t, 3> used_ = {};  // By use.
};

}  // namespace weft::net

#endif  // WEFT_NET_MEMORY_BUDGET_H_
