// This process's limits on file descriptors. The soft one, `ulimit -n`, is
// often 1,024, and a process may raise it as far as the hard one. Thread-safe.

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
void RaiseDescriptorLimit(
    uint64_t extra = std::numeric_limits<uint64_t>::max());

// Safe in the child of a fork, since it neither allocates nor locks.
void SetDescriptorLimits(DescriptorLimits limits);

}  // namespace weft

#endif  // WEFT_BASE_DESCRIPTOR_LIMIT_H_
