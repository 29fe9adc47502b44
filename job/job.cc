#include "weft/job/job.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <filesystem>
#include <numeric>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "weft/base/context.h"
#include "weft/base/parse.h"
#include "weft/base/status_macros.h"
#include "weft/job/accelerator.h"
#include "weft/job/group_factory.h"
#include "weft/job/linked/linked.h"
#include "weft/job/membership/departures.h"
#include "weft/job/membership/membership.h"
#include "weft/store/prefix_store.h"

namespace weft {
namespace {

// Names end up in keys and in every error.
constexpr size_t kLongestName = 256;

absl::Status CheckName(std::string_view what, std::string_view name) {
  if (name.size() <= kLongestName) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      what, " has ", name.size(), " bytes; the limit is ", kLongestName));
}

// Checks the options, and fills in the defaults that depend on the host.
absl::Status Complete(JobOptions& options) {
  if (options.world_size < 1 || options.world_size > kMaxWorldSize ||
      options.rank < 0 || options.rank >= options.world_size) {
    return absl::InvalidArgumentError(absl::StrCat(
        "rank ", options.rank, " of ", options.world_size,
        " is out of range; a job has 1 to ", kMaxWorldSize, " ranks"));
  }
  if (options.timeout <= absl::ZeroDuration()) {
    return absl::InvalidArgumentError("the timeout must be above zero");
  }
  if (options.host.empty()) {
    std::array<char, HOST_NAME_MAX + 1> hostname = {};
    gethostname(hostname.data(), HOST_NAME_MAX);
    options.host = hostname.data();
  }
  options.name = NormalizeName(options.name);
  options.cluster = NormalizeName(options.cluster);
  options.host = NormalizeName(options.host);
  WEFT_RETURN_IF_ERROR(CheckName("WEFT_JOB", options.name));
  WEFT_RETURN_IF_ERROR(CheckName("WEFT_CLUSTER", options.cluster));
  WEFT_RETURN_IF_ERROR(CheckName("WEFT_HOST", options.host));

  if (std::string& folder = options.dump_directory; !folder.empty()) {
    // Found out now, and not when the dump is needed.
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    if (error || access(folder.c_str(), W_OK) != 0) {
      return absl::ErrnoToStatus(error ? error.value() : errno,
                                 absl::StrCat("WEFT_DUMP_DIR ", folder));
    }
    folder = std::filesystem::absolute(folder, error);
  }

  if (options.mpi == nullptr && &LinkedMpiRuntime != nullptr) {
    options.mpi = LinkedMpiRuntime();
  }
  if (options.backend == BackendKind::kMpi && options.mpi == nullptr) {
    return absl::FailedPreconditionError(
        "WEFT_BACKEND is mpi, but this program was built without MPI; add "
        "@weft//job:mpi to its deps");
  }
  if (options.connect && options.backend == BackendKind::kAuto) {
    options.backend = BackendKind::kCustom;
  }
  if (options.backend == BackendKind::kCustom && !options.connect) {
    return absl::FailedPreconditionError(
        "WEFT_BACKEND is custom, but this program has no backend of its own; "
        "it sets one in JobOptions::connect");
  }
  WEFT_ASSIGN_OR_RETURN(options.vendor, FindVendor(options));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Job>> Job::FromEnvironment() {
  WEFT_ASSIGN_OR_RETURN(JobOptions options, JobOptions::FromEnvironment());
  return Create(std::move(options));
}

absl::StatusOr<std::unique_ptr<Job>> Job::Create(JobOptions options) {
  WEFT_RETURN_IF_ERROR(Complete(options));
  WEFT_ASSIGN_OR_RETURN(
      const std::shared_ptr<Membership> membership,
      WithContext(absl::StrCat("joining as rank ", options.rank, " of ",
                               options.world_size),
                  Membership::Join(options)));
  options.launcher_store = nullptr;

  std::vector<int> ranks(options.world_size);
  std::iota(ranks.begin(), ranks.end(), 0);
  const auto local_rank = std::ranges::count_if(
      absl::MakeSpan(ranks).first(options.rank), [&](int rank) {
        const RankInfo& earlier = membership->info(rank);
        return earlier.has_accelerator && earlier.member.host == options.host;
      });
  WEFT_ASSIGN_OR_RETURN(Accelerator accelerator,
                        FindAccelerator(options, static_cast<int>(local_rank)));

  auto job = absl::WrapUnique(new Job);
  if (accelerator.device != nullptr) job->device_ = accelerator.device;
  job->store_ = std::make_unique<PrefixStore>(membership->store(), "user/");
  job->factory_ = std::make_unique<GroupFactory>(
      std::move(options), std::move(accelerator), membership);
  WEFT_ASSIGN_OR_RETURN(
      job->world_, job->factory_->Create("world", ranks, {.is_main = true}));
  return job;
}

void Job::WaitForStores() { AwaitDepartures(); }

Job::~Job() = default;

const std::string& Job::meeting_point() const {
  return factory_->membership().link().description;
}

absl::StatusOr<std::unique_ptr<ProcessGroup>> Job::Shrink(
    ProcessGroup& group, std::optional<absl::Duration> timeout) {
  if (origin_.inherited()) return UsedAfterFork();
  return WithContext(absl::StrCat("shrinking group \"", group.name(), "\""),
                     factory_->Shrink(group, timeout));
}

absl::StatusOr<std::unique_ptr<ProcessGroup>> Job::NewGroup(
    std::string_view name, absl::Span<const int> ranks,
    std::optional<absl::Duration> timeout) {
  if (origin_.inherited()) return UsedAfterFork();
  if (timeout && *timeout <= absl::ZeroDuration()) {
    return absl::InvalidArgumentError("the timeout must be above zero");
  }
  WEFT_RETURN_IF_ERROR(CheckName("the group's name", name));
  std::vector<bool> listed(world_->size());
  for (const int rank : ranks) {
    const bool exists = rank >= 0 && rank < world_->size();
    if (!exists || listed[rank]) {
      return absl::InvalidArgumentError(
          absl::StrCat("making group \"", name, "\": rank ", rank,
                       exists ? " is listed twice in" : " is out of range for",
                       " a job of ", world_->size()));
    }
    listed[rank] = true;
  }
  if (!listed[world_->rank()]) return nullptr;
  return factory_->Create(name, ranks, {.timeout = timeout});
}

absl::StatusOr<std::unique_ptr<ProcessGroup>> Job::Split(ProcessGroup& parent,
                                                         std::string_view name,
                                                         int color, int key) {
  const std::array<int32_t, 2> mine = {color, key};
  std::vector<int32_t> all(2 * static_cast<size_t>(parent.size()));
  WEFT_RETURN_IF_ERROR(parent
                           .AllGather(Tensor::Borrow(absl::MakeSpan(mine)),
                                      Tensor::Borrow(absl::MakeSpan(all)))
                           .Wait());
  if (color < 0) return nullptr;

  std::vector<std::pair<int, size_t>> order;
  for (size_t rank = 0; rank < parent.members().size(); ++rank) {
    if (all[2 * rank] == color) order.emplace_back(all[2 * rank + 1], rank);
  }
  std::ranges::sort(order);
  std::vector<int> ranks;
  ranks.reserve(order.size());
  for (const auto& entry : order) {
    ranks.push_back(parent.members()[entry.second].job_rank);
  }
  return NewGroup(name, ranks);
}

}  // namespace weft
