// This process's limits on file descriptors. The soft one, `ulimit -n`, is
// often 1,024, and a process may raise it as far as the hard one.

#ifndef WEFT_BASE_DESCRIPTOR_LIMIT_H_
#define WEFT_BASE_DESCRIPTOR_LIMIT_H_

#include <cstdint>
#include <limits>

namespace weft {

struct DescriptorLimits {
  uint64_t soft = 0;
  uint64_t hard = 0;
};

DescriptorLimits GetDescriptorLimits();

// Raises the soft limit by `extra`, or to the hard one if that is nearer.
// Returns whether it rose.
bool RaiseDescriptorLimit(
    uint64_t extra = std::numeric_limits<uint64_t>::max());

// Safe in the child of a fork, since it neither allocates nor locks.
void SetDescriptorLimits(DescriptorLimits limits);

// Raises the soft limit in step with what one holder of many descriptors takes,
// so that the rest of the process keeps those that it was allowed. A holder of
// few changes nothing. Not thread-safe.
class DescriptorAllowance {
 public:
  void Cover(uint64_t held);

 private:
  uint64_t added_ = 0;
};

}  // namespace weft

#endif  // WEFT_BASE_DESCRIPTOR_LIMIT_H_
