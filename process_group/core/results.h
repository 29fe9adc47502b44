// The memory in which a call on an accelerator leaves its results. If the call
// fails, that is what gets poisoned.

#ifndef WEFT_PROCESS_GROUP_CORE_RESULTS_H_
#define WEFT_PROCESS_GROUP_CORE_RESULTS_H_

#include "absl/container/inlined_vector.h"
#include "weft/process_group/bytes.h"
#include "weft/process_group/core/request.h"

namespace weft {

using ResultRanges = absl::InlinedVector<MutableBytes, 4>;

// Of a valid request. They leave out what lies between slices, and an input
// that is already in its place in the output, such as the source of a
// broadcast: that may be the only copy.
ResultRanges ResultsOf(const Request& request, int rank);

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_CORE_RESULTS_H_
