#include "weft/python/native/group.h"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "weft/base/thread.h"
#include "weft/python/native/interpreter.h"
#include "weft/python/native/waiting.h"

namespace weft::python {
namespace {

constexpr char kInterrupted[] = "interrupted by a signal";

// The groups that are open, oldest first. A forked child starts with none.
struct Registry {
  std::vector<std::shared_ptr<Group>> Copy() {
    const MutexLock lock(mutex);
    return groups;
  }

  Mutex mutex;
  std::vector<std::shared_ptr<Group>> groups ABSL_GUARDED_BY(mutex);
};

Registry* registry = new Registry;
[[maybe_unused]] const int at_fork =
    pthread_atfork(nullptr, nullptr, [] { registry = new Registry; });

absl::Status Destroyed() {
  return absl::FailedPreconditionError("the process group was destroyed");
}

// Leaving waits for the group's callback thread, and that for the GIL.
template <typename T>
std::shared_ptr<T> Share(std::unique_ptr<T> owned) {
  return {owned.release(), [](T* object) {
            const auto destroy = [object] { delete object; };
            if (!InCallback()) return WithoutGil(destroy);
            auto thread = StartThread("weft-python", destroy);
            if (thread.ok()) thread->detach();
          }};
}

template <typename T, typename Make>
std::shared_ptr<T> MakeDetached(Make make) {
  const auto made = std::make_shared<absl::StatusOr<std::unique_ptr<T>>>();
  RunDetached([made, make = std::move(make)]() mutable { *made = make(); });
  return Share(Check(std::move(*made)));
}

}  // namespace

// A dispatcher must not outlive its group.
struct Group::Experts {
  explicit Experts(std::shared_ptr<ProcessGroup> owner)
      : group(std::move(owner)), dispatcher(*group) {}

  const std::shared_ptr<ProcessGroup> group;
  Mutex mutex;
  moe::Dispatcher dispatcher ABSL_GUARDED_BY(mutex);
};

std::shared_ptr<Group> Group::Join(const Variables& variables,
                                   std::shared_ptr<LauncherStore> store,
                                   int rank, int size, absl::Duration timeout) {
  Variables all = variables;
  all["WEFT_RANK"] = absl::StrCat(rank);
  all["WEFT_WORLD_SIZE"] = absl::StrCat(size);
  JobOptions options = Check(JobOptions::FromVariables([&](const char* name) {
    const auto found = all.find(name);
    return found == all.end() ? nullptr : found->second.c_str();
  }));
  options.timeout = timeout;
  options.launcher_store = std::move(store);
  const std::shared_ptr<Job> job =
      MakeDetached<Job>([options] { return Job::Create(options); });
  return Register({.job = job, .group = {job, &job->world()}});
}

std::shared_ptr<Group> Group::Subgroup(const std::string& name,
                                       const std::vector<int>& ranks,
                                       absl::Duration timeout) const {
  const std::shared_ptr<ProcessGroup> parent = Open();
  std::vector<int> job_ranks;
  for (const int rank : ranks) {
    if (rank < 0 || rank >= parent->size()) {
      Raise(absl::InvalidArgumentError(absl::StrCat(
          "rank ", rank, " is out of range for a group of ", parent->size())));
    }
    job_ranks.push_back(parent->members()[rank].job_rank);
  }
  const std::shared_ptr<Job> owner = job();
  return Register({.job = owner, .group = MakeDetached<ProcessGroup>([=] {
                                   return owner->NewGroup(name, job_ranks,
                                                          timeout);
                                 })});
}

std::shared_ptr<Group> Group::Register(Parts parts) {
  auto group = std::make_shared<Group>();
  group->set_timeout(parts.group->timeout());
  {
    const MutexLock lock(group->mutex_);
    group->parts_ = std::move(parts);
  }
  const MutexLock lock(registry->mutex);
  registry->groups.push_back(group);
  return group;
}

std::shared_ptr<ProcessGroup> Group::Find() const {
  if (origin_.inherited()) return nullptr;
  const MutexLock lock(mutex_);
  return parts_.group;
}

std::shared_ptr<ProcessGroup> Group::Open() const {
  if (std::shared_ptr<ProcessGroup> group = Find()) return group;
  Raise(origin_.inherited() ? UsedAfterFork() : Destroyed());
}

std::shared_ptr<Job> Group::job() const {
  const std::shared_ptr<ProcessGroup> open = Open();
  MutexLock lock(mutex_);
  if (std::shared_ptr<Job> job = parts_.job.lock()) return job;
  lock.Unlock();
  Raise(Destroyed());
}

void Group::Block(absl::FunctionRef<void()> task) const {
  python::Block(task, [this] { Abort(kInterrupted); });
}

void Group::BlockOnExperts(
    absl::FunctionRef<absl::Status(moe::Dispatcher&)> task) {
  const std::shared_ptr<ProcessGroup> group = Open();
  MutexLock lock(mutex_);
  if (parts_.experts == nullptr && parts_.group != nullptr) {
    parts_.experts = std::make_shared<Experts>(group);
  }
  const std::shared_ptr<Experts> experts = parts_.experts;
  lock.Unlock();
  absl::Status status = Destroyed();
  if (experts != nullptr) {
    Block([&] {
      const MutexLock turn(experts->mutex);
      status = task(experts->dispatcher);
    });
  }
  Check(status);
}

void Group::Refuse(const absl::Status& reason) const {
  const Work refusal = Open()->Refuse(reason);
  Block([&] { refusal.Wait().IgnoreError(); });
  Raise(refusal.Wait());
}

void Group::CountCollectives(int change) {
  const MutexLock lock(mutex_);
  collectives_ += change;
  if (collectives_ == 0) idle_.NotifyAll();
}

void Group::NoteAsync(const Work& work) {
  const MutexLock lock(mutex_);
  last_async_ = work;
}

void Group::AwaitAsync() const {
  if (origin_.inherited()) return;
  MutexLock lock(mutex_);
  const Work last = last_async_;
  lock.Unlock();
  if (!last.IsDone()) Block([&] { last.Wait().IgnoreError(); });
}

bool Group::busy() const {
  const std::shared_ptr<ProcessGroup> group = Find();
  if (group && !group->idle()) return true;
  const MutexLock lock(mutex_);
  return collectives_ > 0;
}

void Group::Abort(std::string_view reason) const {
  if (const std::shared_ptr<ProcessGroup> group = Find()) {
    WithoutGil([&] { group->Abort(reason); });
  }
}

Group::Parts Group::Take() {
  {
    const MutexLock lock(registry->mutex);
    std::erase_if(registry->groups,
                  [this](const auto& each) { return each.get() == this; });
  }
  const MutexLock lock(mutex_);
  return std::exchange(parts_, {});
}

void Group::Close() {
  if (origin_.inherited() || InterpreterHasEnded()) return;
  if (InCallback()) return Drop();
  if (const std::optional<std::string> failure =
          busy() ? FailureBeingHandled() : std::nullopt) {
    Abort(absl::StrCat("it destroyed the group after ", *failure));
  }
  // Callbacks may make more calls, so the group stays open for them.
  Block([this] {
    const MutexLock lock(mutex_);
    while (collectives_ > 0) idle_.Wait(mutex_);
  });
  RunDetached([parts = Take()]() mutable { parts = {}; });
}

void Group::Drop() {
  // At the end, how to leave depends on the exit status, which comes later.
  if (origin_.inherited() || InterpreterHasEnded()) return;
  WithoutGil([this] { Take(); });
}

void Group::AbortAll(std::string_view reason) {
  for (const auto& group : registry->Copy()) group->Abort(reason);
}

void Group::AbortThoseWithFutures() {
  for (const auto& group : registry->Copy()) {
    if (group->futures_ > 0) group->Abort(kInterrupted);
  }
}

void Group::LeaveAll(int exit_status) {
  const std::vector<std::shared_ptr<Group>> groups = registry->Copy();
  for (const auto& group : groups) {
    // A vendor's library may wait for the peers as it is left.
    const std::shared_ptr<ProcessGroup> open = group->Find();
    if (exit_status != 0 && open && (group->busy() || open->communicator())) {
      group->Abort(absl::StrCat("it exits with status ", exit_status));
    }
  }
  for (const auto& group : groups | std::views::reverse) group->Take();
  if (exit_status == 0) WithoutGil(Job::WaitForStores);
}

}  // namespace weft::python
