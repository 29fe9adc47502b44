// A sweep as text, in nccl-tests' columns. Every line but a row starts with #.

#ifndef WEFT_TOOLS_BENCH_TABLE_H_
#define WEFT_TOOLS_BENCH_TABLE_H_

#include <string>

#include "absl/types/span.h"
#include "weft/tools/bench/options.h"
#include "weft/tools/bench/sweep.h"
#include "weft/weft.h"

namespace weft::bench {

// The settings, the backend and the topology.
std::string FormatHeader(const Options& options, const ProcessGroup& group,
                         absl::Span<const std::string> devices);

// The last of `rows`, under column titles if it is its collective's first.
std::string FormatLastRow(absl::Span<const Row> rows);

std::string FormatFooter(absl::Span<const Row> rows);

}  // namespace weft::bench

#endif  // WEFT_TOOLS_BENCH_TABLE_H_
