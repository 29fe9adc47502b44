#include "weft/tools/bench/sweep.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "absl/types/span.h"
#include "weft/tools/bench/timing.h"
#include "weft/tools/bench/trial.h"

namespace weft::bench {
namespace {

// Sizes that round to the same case are run once.
void AddSizes(const Case& unsized, const Options& options,
              std::vector<Case>& cases) {
  int64_t previous = -1;
  for (int64_t bytes = options.min_bytes; bytes <= options.max_bytes;
       bytes = std::max<int64_t>(bytes * options.factor, 1)) {
    const Case c = unsized.WithSize(bytes);
    if (c.elements != previous) cases.push_back(c);
    previous = c.elements;
  }
}

void AddRoots(Case c, const Options& options, std::vector<Case>& cases) {
  if (!c.collective.has_root()) return AddSizes(c, options, cases);
  for (c.root = 0; c.root < c.ranks; ++c.root) {
    if (c.root == options.root.value_or(c.root)) AddSizes(c, options, cases);
  }
}

// The kernel would grant the memory, and kill a rank on its use.
absl::Status CheckMemory(const std::vector<Case>& cases,
                         const ProcessGroup& group) {
  constexpr double kGiB = 1 << 30;
  const double memory = static_cast<double>(sysconf(_SC_PHYS_PAGES)) *
                        static_cast<double>(sysconf(_SC_PAGESIZE));
  const int64_t ranks = std::ranges::count(
      group.members(), group.members()[group.rank()].host, &Member::host);
  for (const Case& c : cases) {
    const double needed = static_cast<double>(c.bytes()) *
                          Trial::Footprint(c.collective) *
                          static_cast<double>(ranks);
    if (needed > memory) {
      return absl::ResourceExhaustedError(absl::StrFormat(
          "%s of %d bytes needs up to %.1f GiB for %d rank(s) on this host, "
          "which has %.1f GiB; lower -e",
          c.collective.name, c.bytes(), needed / kGiB, ranks, memory / kGiB));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Measurement> MeasureTrial(const Case& c, bool in_place,
                                         const Options& options,
                                         ProcessGroup& group, Device& device) {
  WEFT_ASSIGN_OR_RETURN(Trial trial,
                        Trial::Create(c, group.rank(), in_place, device));
  const auto call = [&] { return trial.Call(group).Wait(); };
  const auto barrier = [&] { return group.Barrier().Wait(); };
  const auto count_wrong = [&](uint64_t with) -> absl::StatusOr<int64_t> {
    WEFT_RETURN_IF_ERROR(trial.Prepare(with));
    WEFT_RETURN_IF_ERROR(call());
    return trial.CountWrong();
  };
  const uint64_t seed = static_cast<uint64_t>(options.seed) * 2;

  WEFT_ASSIGN_OR_RETURN(const int64_t wrong_before, count_wrong(seed));

  for (int i = 0; i < options.warmups; ++i) WEFT_RETURN_IF_ERROR(call());
  WEFT_ASSIGN_OR_RETURN(const Sample sample,
                        Time(options.iterations, barrier, call));

  WEFT_ASSIGN_OR_RETURN(const int64_t wrong_after, count_wrong(seed + 1));
  const int64_t wrong = wrong_before + wrong_after;

  std::array<int64_t, 2> totals = {
      std::llround(1e9 * (sample.end - sample.start)), wrong};
  const Tensor tensor = Tensor::Borrow(absl::MakeSpan(totals));
  WEFT_RETURN_IF_ERROR(group.AllReduce(tensor, tensor, ReduceOp::kSum).Wait());
  const double nanoseconds =
      static_cast<double>(std::max<int64_t>(totals[0], 1)) / c.ranks /
      options.iterations;
  const double algbw = static_cast<double>(c.bytes()) / nanoseconds;
  return Measurement{.microseconds = nanoseconds / 1000,
                     .algbw = algbw,
                     .busbw = algbw * c.collective.BusFactor(c.ranks),
                     // The sum came through the code under test.
                     .wrong = std::max(totals[1], wrong)};
}

}  // namespace

int64_t Row::wrong() const {
  return (out_of_place ? out_of_place->wrong : 0) +
         (in_place ? in_place->wrong : 0);
}

absl::StatusOr<std::vector<Case>> PlanSweep(const Options& options,
                                            const ProcessGroup& group) {
  if (options.root >= group.size()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("-r %d is out of range: the job's ranks are 0 to %d",
                        *options.root, group.size() - 1));
  }
  std::vector<Case> cases;
  for (const Collective& collective : options.collectives) {
    for (const DType dtype : options.dtypes) {
      Case c = {
          .collective = collective, .ranks = group.size(), .dtype = dtype};
      if (!collective.reduces()) {
        AddRoots(c, options, cases);
        if (collective.kind == Kind::kBarrier) break;
        continue;
      }
      for (const ReduceOp op : options.ops) {
        c.op = op;
        if (CheckReduction(dtype, op).ok()) AddRoots(c, options, cases);
      }
    }
  }
  WEFT_RETURN_IF_ERROR(CheckMemory(cases, group));
  return cases;
}

absl::StatusOr<Row> Measure(const Case& c, const Options& options,
                            ProcessGroup& group, Device& device) {
  Row row = {.what = c};
  for (const bool in_place : {false, true}) {
    if (!c.collective.supports(in_place)) continue;
    WEFT_ASSIGN_OR_RETURN((in_place ? row.in_place : row.out_of_place),
                          MeasureTrial(c, in_place, options, group, device));
  }
  return row;
}

}  // namespace weft::bench
