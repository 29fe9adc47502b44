// weft_bench's command line, which follows that of nccl-tests.

#ifndef WEFT_TOOLS_BENCH_OPTIONS_H_
#define WEFT_TOOLS_BENCH_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/tools/bench/collective.h"
#include "weft/weft.h"

namespace weft::bench {

struct Options {
  int64_t min_bytes = 8;
  int64_t max_bytes = int64_t{32} << 20;
  int factor = 2;
  int iterations = 20;
  int warmups = 5;
  std::vector<Collective> collectives = {AllCollectives().front()};
  std::vector<DType> dtypes = {DType::kFloat32};
  std::vector<ReduceOp> ops = {ReduceOp::kSum};
  std::optional<int> root = 0;         // Absent for each in turn.
  std::optional<DeviceChoice> device;  // Absent for tensors on the host.
  int seed = 0;
  std::string json_path;  // Empty for none.
  bool help = false;
};

std::string_view Usage();

// `arguments` excludes the program's name.
absl::StatusOr<Options> ParseOptions(std::vector<std::string> arguments);

}  // namespace weft::bench

#endif  // WEFT_TOOLS_BENCH_OPTIONS_H_
