// A sweep as JSON. docs/tools.md lists the fields.

#ifndef WEFT_TOOLS_BENCH_JSON_H_
#define WEFT_TOOLS_BENCH_JSON_H_

#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "weft/tools/bench/options.h"
#include "weft/tools/bench/sweep.h"
#include "weft/weft.h"

namespace weft::bench {

// `status` is how the sweep ended, possibly early.
std::string FormatJson(const Options& options, const ProcessGroup& group,
                       absl::Span<const std::string> devices,
                       absl::Span<const Row> rows, const absl::Status& status);

}  // namespace weft::bench

#endif  // WEFT_TOOLS_BENCH_JSON_H_
