// Joins a new job for each request, and times that ("job RANK") or a new group
// in it ("group RANK"). RANK comes late. Rank 0 serves the store.

#include <cstdint>
#include <memory>
#include <numeric>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "weft/base/status_macros.h"
#include "weft/tools/comparison/worker.h"
#include "weft/weft.h"

namespace weft::comparison {
namespace {

absl::StatusOr<Sample> Join(const Place& place, std::string_view request) {
  std::unique_ptr<Job> job;
  std::shared_ptr<ProcessGroup> group;
  std::vector<int> members(place.size);
  std::iota(members.begin(), members.end(), 0);
  if (request.starts_with("group")) {
    WEFT_ASSIGN_OR_RETURN(job, Job::FromEnvironment());
    WEFT_RETURN_IF_ERROR(job->world().Barrier().Wait());
  }
  if (request.ends_with(absl::StrCat(" ", place.rank)))
    absl::SleepFor(absl::Milliseconds(50));
  const bench::Stopwatch stopwatch;
  if (job == nullptr) {
    WEFT_ASSIGN_OR_RETURN(job, Job::FromEnvironment());
  } else {
    WEFT_ASSIGN_OR_RETURN(group, job->NewGroup("new", members));
  }
  const Sample sample = stopwatch.Stop();

  int32_t ranks = 1;
  const Tensor tensor = Tensor::Borrow(absl::MakeSpan(&ranks, 1));
  ProcessGroup& made = group == nullptr ? job->world() : *group;
  WEFT_RETURN_IF_ERROR(made.AllReduce(tensor, tensor, ReduceOp::kSum).Wait());
  if (ranks == place.size) return sample;
  return absl::DataLossError("the new group gave a wrong sum");
}

absl::Status Run(const Place& place) {
  return Serve(
      [&](std::string_view request, int64_t) { return Join(place, request); });
}

}  // namespace
}  // namespace weft::comparison

int main() { return weft::comparison::RunWorker(weft::comparison::Run); }
