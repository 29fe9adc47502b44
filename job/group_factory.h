// Makes a job's groups: a rendezvous and a control channel under keys of their
// own, a composed backend, and the ProcessGroup around them.

#ifndef WEFT_JOB_GROUP_FACTORY_H_
#define WEFT_JOB_GROUP_FACTORY_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/base/mutex.h"
#include "weft/job/accelerator.h"
#include "weft/job/connections.h"
#include "weft/job/membership/membership.h"
#include "weft/job/options.h"
#include "weft/process_group/process_group.h"
#include "weft/process_group/rendezvous.h"

namespace weft {

// Thread-safe.
class GroupFactory {
 public:
  GroupFactory(JobOptions options, Accelerator accelerator,
               std::shared_ptr<Membership> membership)
      : options_(std::move(options)),
        accelerator_(std::move(accelerator)),
        membership_(std::move(membership)) {}

  struct GroupOptions {
    // The failure of the main group, the world at first, is that of the job.
    bool is_main = false;
    std::optional<absl::Duration> timeout;            // By default, the job's.
    absl::Duration haste = absl::InfiniteDuration();  // See Rendezvous.
  };

  // `ranks` are distinct ranks of the job, this one among them.
  absl::StatusOr<std::unique_ptr<ProcessGroup>> Create(
      std::string_view name, absl::Span<const int> ranks,
      const GroupOptions& chosen);

  // See Job.
  absl::StatusOr<std::unique_ptr<ProcessGroup>> Shrink(
      ProcessGroup& group, std::optional<absl::Duration> timeout);

  const Membership& membership() const { return *membership_; }

 private:
  // The same on every member, and different for every group. It comes from the
  // name and the ranks, so groups may be made in any order, from any thread.
  uint64_t NextId(std::string_view name, absl::Span<const int> ranks);

  absl::StatusOr<std::unique_ptr<ProcessGroup>> Assemble(
      std::string_view name, absl::Span<const int> ranks,
      const GroupOptions& chosen);

  // Returns once every member has called it. Fills in the host ids.
  absl::StatusOr<std::unique_ptr<Backend>> Connect(
      uint64_t id, const Rendezvous& rendezvous, absl::Span<RankInfo> infos,
      std::shared_ptr<void>& expected);

  // Adds to the error of a rendezvous what the job knows of its cause.
  absl::Status Explain(const absl::Status& error, const Rendezvous& rendezvous,
                       absl::Span<const RankInfo> infos);

  const JobOptions options_;
  const Accelerator accelerator_;
  const std::shared_ptr<Membership> membership_;

  std::atomic<int64_t> groups_ = 0;
  // Made with the first group, which is the world.
  std::optional<Connections> connections_;

  Mutex mutex_;
  std::weak_ptr<ControlChannel> main_ ABSL_GUARDED_BY(mutex_);
  // How often, by digest of name and ranks.
  std::map<uint64_t, int64_t> made_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft

#endif  // WEFT_JOB_GROUP_FACTORY_H_
