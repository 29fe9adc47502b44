// The sections that run on one host.

#ifndef WEFT_TOOLS_COMPARISON_COLLECTIVES_H_
#define WEFT_TOOLS_COMPARISON_COLLECTIVES_H_

#include "weft/tools/comparison/section.h"

namespace weft::comparison {

// Weft's backends against the MPIs and Gloo's own collectives.
Section CollectivesSection();

// 16-bit floats, lists, the cost of waiting, and the start of a group.
Section ExtrasSection();

}  // namespace weft::comparison

#endif  // WEFT_TOOLS_COMPARISON_COLLECTIVES_H_
