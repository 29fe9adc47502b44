// Measures collectives between two clusters, against the bare link.

#ifndef WEFT_TOOLS_COMPARISON_LINK_H_
#define WEFT_TOOLS_COMPARISON_LINK_H_

#include "weft/tools/comparison/section.h"

namespace weft::comparison {

// Every round runs each method once, and checks its result. See two_clusters.h
// for what that does to the process.
Section LinkSection();

}  // namespace weft::comparison

#endif  // WEFT_TOOLS_COMPARISON_LINK_H_
