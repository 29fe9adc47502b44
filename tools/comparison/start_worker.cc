// Joins a new job for each request, which names the rank that comes late. Rank
// 0 serves the store.

#include <cstdint>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "weft/base/status_macros.h"
#include "weft/tools/comparison/worker.h"
#include "weft/weft.h"

namespace weft::comparison {
namespace {

absl::StatusOr<Sample> Join(const Place& place, std::string_view late) {
  if (late == absl::StrCat(place.rank)) absl::SleepFor(absl::Milliseconds(50));
  const bench::Stopwatch stopwatch;
  WEFT_ASSIGN_OR_RETURN(const auto job, Job::FromEnvironment());
  const Sample sample = stopwatch.Stop();

  int32_t ranks = 1;
  const Tensor tensor = Tensor::Borrow(absl::MakeSpan(&ranks, 1));
  WEFT_RETURN_IF_ERROR(
      job->world().AllReduce(tensor, tensor, ReduceOp::kSum).Wait());
  if (ranks == place.size) return sample;
  return absl::DataLossError("the new job gave a wrong sum");
}

absl::Status Run(const Place& place) {
  return Serve(
      [&](std::string_view request, int64_t) { return Join(place, request); });
}

}  // namespace
}  // namespace weft::comparison

int main() { return weft::comparison::RunWorker(weft::comparison::Run); }
