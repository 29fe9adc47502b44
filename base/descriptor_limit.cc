#include "weft/base/descriptor_limit.h"

#include <sys/resource.h>

#include <algorithm>

namespace weft {

DescriptorLimits GetDescriptorLimits() {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  return {.soft = limit.rlim_cur, .hard = limit.rlim_max};
}

bool RaiseDescriptorLimit(uint64_t extra) {
  DescriptorLimits limits = GetDescriptorLimits();
  const uint64_t before = limits.soft;
  limits.soft += std::min(extra, limits.hard - limits.soft);
  SetDescriptorLimits(limits);
  return GetDescriptorLimits().soft > before;
}

void SetDescriptorLimits(DescriptorLimits limits) {
  const rlimit limit = {.rlim_cur = limits.soft, .rlim_max = limits.hard};
  setrlimit(RLIMIT_NOFILE, &limit);
}

void DescriptorAllowance::Cover(uint64_t held) {
  constexpr uint64_t kStep = 256;
  for (; held >= added_ + kStep / 2; added_ += kStep) {
    RaiseDescriptorLimit(kStep);
  }
}

}  // namespace weft
