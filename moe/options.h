// What can be chosen for any MoE call that runs kernels.

#ifndef WEFT_MOE_OPTIONS_H_
#define WEFT_MOE_OPTIONS_H_

#include <optional>

#include "absl/time/time.h"
#include "weft/tensor/device.h"

namespace weft::moe {

class Kernels;

// Each field has an initialiser, or -Wextra would warn of those left out.
struct RunOptions {
  // For tensors on an accelerator: the stream on which the inputs are produced
  // and the outputs will be used. Null means the device's default one.
  Stream* stream = nullptr;
  // For an accelerator that Weft has no kernels for. Without any, the work is
  // done in host memory.
  const Kernels* kernels = nullptr;
  // Bounds each wait. By default it is the group's timeout, or WEFT_TIMEOUT
  // for a call that has no group.
  std::optional<absl::Duration> timeout = std::nullopt;
};

}  // namespace weft::moe

#endif  // WEFT_MOE_OPTIONS_H_
