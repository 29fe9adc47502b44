// The comparison as JSON. docs/tools.md lists the fields.

#ifndef WEFT_TOOLS_COMPARISON_JSON_H_
#define WEFT_TOOLS_COMPARISON_JSON_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "weft/tools/comparison/findings.h"

namespace weft::comparison {

// `status` is how the comparison ended, possibly early.
std::string FormatJson(const Tables& tables, const std::string& machine,
                       const absl::Status& status);

}  // namespace weft::comparison

#endif  // WEFT_TOOLS_COMPARISON_JSON_H_
