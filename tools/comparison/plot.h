// The comparison as a picture.

#ifndef WEFT_TOOLS_COMPARISON_PLOT_H_
#define WEFT_TOOLS_COMPARISON_PLOT_H_

#include <string>
#include <vector>

#include "weft/tools/comparison/findings.h"

namespace weft::comparison {

// An SVG with a panel for each table that is `plotted`, and there a bar for the
// ratio of each row.
std::string FormatPlot(const Tables& tables, const std::string& machine);

}  // namespace weft::comparison

#endif  // WEFT_TOOLS_COMPARISON_PLOT_H_
