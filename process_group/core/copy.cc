#include "weft/process_group/core/copy.h"

// The order matters, as in tensor/reduce/reduce.cc.
// clang-format off
#include "weft/tensor/reduce/reduce_targets.h"
#define HWY_TARGET_INCLUDE "weft/process_group/core/copy_kernels-inl.h"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "hwy/cache_control.h"
#include "weft/process_group/core/copy_kernels-inl.h"
// clang-format on

namespace weft {

HWY_EXPORT(CopyLines);

void copy_internal::CopyLong(Bytes from, std::byte* to, Bytes ahead,
                             bool streams) {
  if (from.data() == to) return;
  HWY_DYNAMIC_DISPATCH(CopyLines)(from, to, ahead, streams);
}

void CopyAroundCache(Bytes from, std::byte* to, Bytes ahead) {
  copy_internal::CopyLong(from, to, ahead, /*streams=*/true);
  hwy::FlushStream();
}

void copy_internal::Flush() { hwy::FlushStream(); }

}  // namespace weft
