// A ProcessGroup as a Python process holds it: one that any thread may close,
// and that the rank leaves when the process ends.

#ifndef WEFT_PYTHON_NATIVE_GROUP_H_
#define WEFT_PYTHON_NATIVE_GROUP_H_

#include <atomic>
#include <exception>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "weft/base/fork.h"
#include "weft/base/mutex.h"
#include "weft/job/job.h"
#include "weft/job/launcher_store.h"
#include "weft/moe/dispatcher.h"
#include "weft/process_group/process_group.h"
#include "weft/python/native/errors.h"

namespace weft::python {

// Thread-safe. Errors are thrown, and waits can be interrupted.
class Group {
 public:
  // What JobOptions reads, in the place of the environment.
  using Variables = std::map<std::string, std::string>;

  // The world of a new job. `store` is null if the variables say where to meet.
  static std::shared_ptr<Group> Join(const Variables& variables,
                                     std::shared_ptr<LauncherStore> store,
                                     int rank, int size,
                                     absl::Duration timeout);

  // A group of some of this one's ranks, of which this rank is one.
  std::shared_ptr<Group> Subgroup(const std::string& name,
                                  const std::vector<int>& ranks,
                                  absl::Duration timeout) const;

  // These throw once the group is closed. A call keeps what it was given, so
  // another thread may close the group under it.
  std::shared_ptr<ProcessGroup> Open() const;
  std::shared_ptr<Job> job() const;

  // Runs a task that waits for the group. Ctrl-C aborts the group to end it.
  void Block(absl::FunctionRef<void()> task) const;

  // The same, for one thread at a time, with the group's dispatcher.
  void BlockOnExperts(absl::FunctionRef<absl::Status(moe::Dispatcher&)> task);

  // Takes the place of a collective, and throws `reason` on every rank.
  [[noreturn]] void Refuse(const absl::Status& reason) const;

  // Returns what `prepare` does. If that throws, the call that it was for is
  // refused. A message is no collective, so its mistake stays on this rank.
  template <typename Prepare>
  auto OrRefuse(Prepare prepare, bool is_message = false) const {
    absl::Status mistake;
    try {
      return prepare();
    } catch (const std::exception&) {
      mistake = CurrentError(absl::StatusCode::kInvalidArgument);
    }
    if (is_message) Raise(mistake);
    Refuse(mistake);
  }

  absl::Duration timeout() const { return absl::Nanoseconds(timeout_.load()); }
  void set_timeout(absl::Duration timeout) {
    timeout_ = absl::ToInt64Nanoseconds(timeout);
  }

  // Count the async collectives whose callbacks have yet to run, and the
  // futures that are not complete.
  void CountCollectives(int change);
  void CountFutures(int change) { futures_ += change; }

  // For calls that make their copies outside their turn: the last async
  // collective on the host, and a wait for it.
  void NoteAsync(const Work& work);
  void AwaitAsync() const;

  // Does nothing once the group is closed.
  void Abort(std::string_view reason) const;

  // Finishes the collectives in flight, and leaves. If the program is handling
  // an exception, it aborts them instead, since peers may never come.
  void Close();

  // For a destructor: it does not throw, so Ctrl-C cannot end it.
  void Drop();

  // For all groups of this process.
  static void AbortAll(std::string_view reason);
  static void AbortThoseWithFutures();  // After Ctrl-C.

  // As the process ends, once the interpreter can no longer be used. After a
  // failure it waits for no peer, so that the launcher sees the failure.
  static void LeaveAll(int exit_status);

 private:
  struct Experts;
  struct Parts {
    std::weak_ptr<Job> job;
    std::shared_ptr<ProcessGroup> group;  // The world's owns the job.
    std::shared_ptr<Experts> experts;     // From its first use.
  };

  static std::shared_ptr<Group> Register(Parts parts);
  std::shared_ptr<ProcessGroup> Find() const;
  bool busy() const;
  Parts Take();

  const ForkDetector origin_;
  std::atomic<int64_t> timeout_ = 0;
  std::atomic<int> futures_ = 0;

  mutable Mutex mutex_;
  CondVar idle_;
  Parts parts_ ABSL_GUARDED_BY(mutex_);
  int collectives_ ABSL_GUARDED_BY(mutex_) = 0;
  Work last_async_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::python

#endif  // WEFT_PYTHON_NATIVE_GROUP_H_
