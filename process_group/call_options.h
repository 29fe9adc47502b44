// What can be chosen for a single call on a ProcessGroup.

#ifndef WEFT_PROCESS_GROUP_CALL_OPTIONS_H_
#define WEFT_PROCESS_GROUP_CALL_OPTIONS_H_

#include <optional>

#include "absl/time/time.h"
#include "weft/tensor/tensor.h"

namespace weft {

// Each field has an initialiser, or -Wextra would warn of {.async = true}.
struct CallOptions {
  // Return at once, and let the call run on the group's threads.
  bool async = false;
  // Replaces the group's timeout. A collective's clock starts when those before
  // it have finished.
  std::optional<absl::Duration> timeout = std::nullopt;
};

// The options of Send and Recv.
struct MessageOptions {
  int tag = 0;  // A receive matches only sends with its tag.
  bool async = false;
  std::optional<absl::Duration> timeout = std::nullopt;
};

// The peer of a receive that takes a send from whichever rank comes first.
inline constexpr int kAnySource = -1;

// One send or receive of a batch.
struct Message {
  Tensor tensor;
  int peer = 0;
  int tag = 0;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_CALL_OPTIONS_H_
