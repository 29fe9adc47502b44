// The files in which weft_bench and compare leave their results.

#ifndef WEFT_TOOLS_BENCH_REPORT_H_
#define WEFT_TOOLS_BENCH_REPORT_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "nlohmann/json_fwd.hpp"

namespace weft::bench {

using Json = nlohmann::ordered_json;

// One object: how the run ended, possibly early, and then `fields`.
std::string FormatReport(const absl::Status& status, const Json& fields);

// Writes the file that the option `flag` named, or nothing if `path` is empty.
// Empty it before a run, to find a bad path and leave no older results there.
absl::Status WriteReport(std::string_view flag, const std::string& path,
                         std::string_view text);

}  // namespace weft::bench

#endif  // WEFT_TOOLS_BENCH_REPORT_H_
