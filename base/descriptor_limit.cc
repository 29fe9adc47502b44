#include "weft/base/descriptor_limit.h"

#include <sys/resource.h>

#include <algorithm>

namespace weft {

DescriptorLimits GetDescriptorLimits() {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  return {.soft = limit.rlim_cur, .hard = limit.rlim_max};
}

void RaiseDescriptorLimit(uint64_t extra) {
  DescriptorLimits limits = GetDescriptorLimits();
  limits.soft += std::min(extra, limits.hard - limits.soft);
  SetDescriptorLimits(limits);
}

void SetDescriptorLimits(DescriptorLimits limits) {
  const rlimit limit = {.rlim_cur = limits.soft, .rlim_max = limits.hard};
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace weft
