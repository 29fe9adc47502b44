// How the ranks of a new group talk before they have a backend.
//
//   WEFT_ASSIGN_OR_RETURN(std::vector<std::string> addresses,
//                         rendezvous.AllGather("address", my_address));
//
// In each step the first rank gathers a value from every rank, and gives them
// all one result. So the store's requests are linear in the ranks.
//
// One deadline covers all the steps, and Abort ends them. A Rendezvous is a
// handle: when the last copy or subset goes, its keys leave the store.

#ifndef WEFT_PROCESS_GROUP_RENDEZVOUS_H_
#define WEFT_PROCESS_GROUP_RENDEZVOUS_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/base/deadline.h"
#include "weft/store/store.h"

namespace weft {

class Rendezvous {
 public:
  // `store` must hold nothing else: give each rendezvous a prefix. The steps
  // have `timeout`, or `haste` if that is shorter.
  static absl::StatusOr<Rendezvous> Create(
      std::shared_ptr<Store> store, int rank, int size, absl::Duration timeout,
      absl::Duration haste = absl::InfiniteDuration());

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(ranks_.size()); }

  // What `rank` is called in the rendezvous that Create made, and so in errors.
  int group_rank(int rank) const { return ranks_[rank]; }

  // When every step must be over.
  Deadline deadline() const;

  // What Create was given.
  absl::Duration timeout() const;

  // A rendezvous of some of these ranks, this one among them, with steps of its
  // own. Subsets that share a rank need different names.
  Rendezvous Subset(std::string_view name, const std::vector<int>& ranks) const;

  // Returns every rank's value. Each step's name is used once. A timeout names
  // the ranks that are missing. Empty values cost nothing to hand out.
  absl::StatusOr<std::vector<std::string>> AllGather(
      std::string_view step, std::string_view value) const;

  // The same, but every rank gets only what the first makes of the values.
  absl::StatusOr<std::string> Combine(
      std::string_view step, std::string_view value,
      absl::FunctionRef<std::string(std::vector<std::string>)> combine) const;

  // The ranks, as Create numbered them, that a step has timed out on.
  std::vector<int> absent() const;

  // Runs a blocking `task` on another thread. At the deadline or on Abort,
  // calls `interrupt`, which must make the task return. `what` is for errors.
  absl::Status RunInterruptibly(std::string_view what,
                                absl::FunctionRef<absl::Status()> task,
                                absl::FunctionRef<void()> interrupt) const;

  // Fails the steps that wait, now or later. Thread-safe.
  void Abort(const absl::Status& cause) const;

  // A lost connection is usually the symptom of a death. Waits briefly for an
  // Abort with the cause, and returns that if it comes.
  absl::Status Explain(const absl::Status& symptom) const;

 private:
  struct Shared;

  Rendezvous() = default;

  std::shared_ptr<Shared> shared_;
  std::string scope_;
  std::vector<int> ranks_;
  int rank_ = 0;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_RENDEZVOUS_H_
