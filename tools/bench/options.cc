#include "weft/tools/bench/options.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "weft/base/parse.h"
#include "weft/tools/launch/command_line.h"

namespace weft::bench {
namespace {

using launch::Read;
using launch::ReadInt;

constexpr int kMostIterations = 1'000'000'000;

// Reads "all", or names between commas.
template <typename T, typename All, typename Parse>
launch::FlagReader ReadList(std::vector<T>& field, All all, Parse parse) {
  return [&field, all, parse](std::string_view text) -> absl::Status {
    field.clear();
    if (NormalizeName(text) == "all") {
      field.assign(all.begin(), all.end());
      return absl::OkStatus();
    }
    for (const std::string_view name : absl::StrSplit(text, ',')) {
      WEFT_ASSIGN_OR_RETURN(const T value, parse(name));
      field.push_back(value);
    }
    return absl::OkStatus();
  };
}

absl::StatusOr<std::optional<int>> ParseRoot(std::string_view text) {
  // nccl-tests spells it -1 too.
  const std::string name = NormalizeName(text);
  if (name == "all" || name == "-1") return std::nullopt;
  WEFT_ASSIGN_OR_RETURN(const int root, ParseInt(text, 0, kMaxWorldSize - 1));
  return std::optional(root);
}

// Pairs without a meaning are skipped, but some pair must be left.
absl::Status CheckReductions(const Options& options) {
  if (std::ranges::none_of(options.collectives, &Collective::reduces)) {
    return absl::OkStatus();
  }
  for (const DType dtype : options.dtypes) {
    for (const ReduceOp op : options.ops) {
      if (CheckReduction(dtype, op).ok()) return absl::OkStatus();
    }
  }
  return CheckReduction(options.dtypes[0], options.ops[0]);
}

}  // namespace

std::string_view Usage() {
  return R"(Usage: weft_run -n RANKS -- weft_bench [OPTION...]

Times collectives over a range of sizes, and checks their results. Any other
launcher will do too.

  -b, --minbytes SIZE     first size, such as 8, 64K or 1GiB (8)
  -e, --maxbytes SIZE     last size (32M)
  -f, --stepfactor N      ratio of each size to the one before (2)
  -n, --iters N           timed calls for each size (20)
  -w, --warmup_iters N    calls before those (5)
  -d, --datatype TYPES    float32, bfloat16, int8, ... or all (float32)
  -o, --op OPERATORS      sum, product, min, max, avg, bit_and, ... or all (sum)
  -r, --root RANK         a rank, or all (0)
      --collective NAMES  see below, or all (all_reduce)
      --device DEVICE     where the tensors are: host, cuda, cuda:N, ..., or
                          auto for what WEFT_DEVICE gives each rank (host)
      --seed N            varies the data (0)
      --json FILE         where rank 0 also writes the results
  -h, --help              print this

Lists take commas. The collectives are:

  all_gather, gather, scatter, reduce_scatter, all_to_all   also with _v, _list
  all_reduce, reduce, broadcast                             also with _list
  all_reduce_folded, send_recv, barrier

The exit code is 1 if a result is wrong or a call fails.
)";
}

absl::StatusOr<Options> ParseOptions(std::vector<std::string> arguments) {
  Options options;
  std::optional<int64_t> first;
  std::optional<int64_t> last;
  const std::vector<launch::Flag> flags = {
      {"minbytes", 'b', Read(first, ParseSize)},
      {"maxbytes", 'e', Read(last, ParseSize)},
      {"stepfactor", 'f', ReadInt(options.factor, 2, 1024)},
      {"iters", 'n', ReadInt(options.iterations, 1, kMostIterations)},
      {"warmup_iters", 'w', ReadInt(options.warmups, 0, kMostIterations)},
      {"datatype", 'd', ReadList(options.dtypes, kAllDTypes, ParseDType)},
      {"op", 'o', ReadList(options.ops, kAllReduceOps, ParseReduceOp)},
      {"root", 'r', Read(options.root, ParseRoot)},
      {"collective", 0,
       ReadList(options.collectives, AllCollectives(), ParseCollective)},
      {"device", 0, Read(options.device, DeviceChoice::Parse)},
      {"seed", 0, ReadInt(options.seed, 0, INT_MAX)},
      {"json", 0, launch::ReadPath(options.json_path)},
      {"help", 'h', &options.help},
  };
  WEFT_RETURN_IF_ERROR(launch::ParseOnlyFlags(std::move(arguments), flags));

  // A default gives way to the bound that was typed.
  options.max_bytes =
      last.value_or(std::max(options.max_bytes, first.value_or(0)));
  options.min_bytes =
      first.value_or(std::min(options.min_bytes, options.max_bytes));
  if (options.min_bytes > options.max_bytes) {
    return absl::InvalidArgumentError(absl::StrCat("-b is ", options.min_bytes,
                                                   " bytes, more than -e at ",
                                                   options.max_bytes));
  }
  WEFT_RETURN_IF_ERROR(CheckReductions(options));
  return options;
}

}  // namespace weft::bench
