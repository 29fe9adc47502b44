#include "weft/tensor/reduce/simd_level.h"

#include <cstdint>

#include "weft/tensor/reduce/reduce_targets.h"
// Only after the targets.
#include "hwy/targets.h"

namespace weft {

std::string_view SimdLevel() {
  const int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  return hwy::TargetName(usable & -usable);  // Lower bits are better.
}

}  // namespace weft
