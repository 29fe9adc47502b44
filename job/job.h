// One process's part in a job: its connection to the store, the
// membership, which learns of deaths there, the world group, and the means to
// make others.
//
//   WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Job> job, Job::FromEnvironment());
//   ProcessGroup& world = job->world();
//   WEFT_ASSIGN_OR_RETURN(std::unique_ptr<ProcessGroup> pair,
//                         job->Split(world, "pair", world.rank() / 2));
//
// A job and its groups may be destroyed in any order, and the rank leaves when
// the last of them goes. To the others, a process that ends without destroying
// them has died. Leaving never waits for another rank. If rank 0 serves the
// store, a thread goes on serving it until the others have left, up to the
// timeout; a process that exits with status 0 waits for that, and one that
// exits with another status does not. All methods are thread-safe.

#ifndef WEFT_JOB_JOB_H_
#define WEFT_JOB_JOB_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "weft/base/fork.h"
#include "weft/job/options.h"
#include "weft/process_group/process_group.h"
#include "weft/store/store.h"
#include "weft/tensor/device.h"

namespace weft {

class GroupFactory;

class Job {
 public:
  // The colour of a rank that Split should put in no group.
  static constexpr int kNoColor = -1;

  // Both return once every rank has joined.
  static absl::StatusOr<std::unique_ptr<Job>> FromEnvironment();
  static absl::StatusOr<std::unique_ptr<Job>> Create(JobOptions options);

  // Waits as an exit with status 0 does: until the stores of the jobs that this
  // process has left are no longer needed. For a process that ends by _exit. It
  // may be called during exit, and ignores the stores of a parent process.
  static void WaitForStores();

  ~Job();

  // All ranks of the job.
  ProcessGroup& world() { return *world_; }

  // A group of the world's `ranks`, numbered in the order given. They all call
  // this with the same name and ranks. Other ranks need not, and get null.
  // `timeout` replaces the job's, for making the group and for its calls.
  absl::StatusOr<std::unique_ptr<ProcessGroup>> NewGroup(
      std::string_view name, absl::Span<const int> ranks,
      std::optional<absl::Duration> timeout = std::nullopt);

  // A collective on `parent`, which must be a group of this job. Gives each
  // rank the group of those with its colour, ordered by key and then by their
  // ranks in `parent`. A negative colour gets null.
  absl::StatusOr<std::unique_ptr<ProcessGroup>> Split(ProcessGroup& parent,
                                                      std::string_view name,
                                                      int color, int key = 0);

  // After `group` has failed, each of its members that can calls this, and all
  // get one new group: those of them that are alive, in the same order. A
  // member that has destroyed `group` is left out too. If `group` still works,
  // this aborts it.
  //
  // A member that is alive and does not call is an error at the job's timeout.
  // With `timeout`, it is left out after that long instead, and gets an error
  // if it calls later. The store must have survived: see docs/failures.md.
  absl::StatusOr<std::unique_ptr<ProcessGroup>> Shrink(
      ProcessGroup& group,
      std::optional<absl::Duration> timeout = std::nullopt);

  // For logs, and to point weft_doctor at: "the store at 10.0.0.7:4000". Empty
  // for a job of one rank that has none.
  const std::string& meeting_point() const;

  // This rank's accelerator, or the host if it has none: see WEFT_DEVICE.
  Device& device() const { return *device_; }

  // Keys for the program's own use, shared by the job's ranks.
  Store& store() { return *store_; }

 private:
  Job() = default;

  const ForkDetector origin_;
  Device* device_ = &Device::Host();
  std::unique_ptr<GroupFactory> factory_;
  std::unique_ptr<Store> store_;
  std::unique_ptr<ProcessGroup> world_;
};

}  // namespace weft

#endif  // WEFT_JOB_JOB_H_
