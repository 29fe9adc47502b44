#include "weft/process_group/mpi/environment.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <list>
#include <map>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/strings/str_cat.h"
#include "weft/base/mutex.h"
#include "weft/base/status_macros.h"

namespace weft::mpi {
namespace {

std::atomic<int> uses = 0;

struct Handler {
  MPI_Errhandler original;
  int borrowers = 0;
};
Mutex handlers_mutex;
std::map<MPI_Comm, Handler>& Handlers()
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(handlers_mutex) {
  static auto& handlers = *new std::map<MPI_Comm, Handler>;
  return handlers;
}

void FinalizeAtExit(int exit_code, void* owner) {
  int finalized = 0;
  MPI_Finalized(&finalized);
  const bool is_forked_child = *static_cast<pid_t*>(owner) != getpid();
  if (exit_code == 0 && uses == 0 && !finalized && !is_forked_child) {
    MPI_Finalize();
  }
}

struct Retired {
  // Returns whether the communicator has been freed.
  bool TryToFree() {
    int ready = 0;
    MPI_Test(&everyone, &ready, MPI_STATUS_IGNORE);
    if (!ready) return false;
    for (; tally.received < addressed; ++tally.received) {
      MPI_Status next;
      MPI_Iprobe(MPI_ANY_SOURCE, kMessageTag, comm, &ready, &next);
      if (!ready) return false;
      // Its send has finished, so this does not wait for the sender.
      int size = 0;
      MPI_Get_count(&next, MPI_BYTE, &size);
      std::vector<std::byte> dropped(size);
      MPI_Recv(dropped.data(), size, MPI_BYTE, next.MPI_SOURCE, kMessageTag,
               comm, MPI_STATUS_IGNORE);
    }
    MPI_Comm_free(&comm);
    return true;
  }

  MPI_Comm comm;
  Tally tally;
  int64_t addressed = 0;  // To this rank, once everyone has retired it.
  MPI_Request everyone = MPI_REQUEST_NULL;
};

}  // namespace

absl::Status Check(int code, std::string_view call) {
  if (code == MPI_SUCCESS) return absl::OkStatus();
  char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(code, text, &length);
  return absl::UnavailableError(
      absl::StrCat(call, ": ", std::string_view(text, length)));
}

absl::Status Initialize() {
  static Mutex mutex;
  const MutexLock lock(mutex);
  int initialized = 0;
  int finalized = 0;
  MPI_Initialized(&initialized);
  MPI_Finalized(&finalized);
  if (finalized) {
    return absl::FailedPreconditionError("MPI has been finalised already");
  }

  int level = MPI_THREAD_SINGLE;
  if (initialized) {
    WEFT_RETURN_IF_ERROR(Check(MPI_Query_thread(&level), "MPI_Query_thread"));
  } else {
    WEFT_RETURN_IF_ERROR(
        Check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level),
              "MPI_Init_thread"));
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    static pid_t owner = getpid();
    on_exit(FinalizeAtExit, &owner);
  }
  if (level == MPI_THREAD_MULTIPLE) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "MPI runs at thread level ", level,
      ", but Weft needs MPI_THREAD_MULTIPLE; pass that to MPI_Init_thread"));
}

void Poll(absl::FunctionRef<bool()> step) {
  using std::chrono::microseconds;
  const auto start = std::chrono::steady_clock::now();
  const auto waited = [&] { return std::chrono::steady_clock::now() - start; };
  while (waited() < microseconds(1000)) {
    sched_yield();
    if (step()) return;
  }
  while (!step()) {
    std::this_thread::sleep_for(
        std::min<std::chrono::nanoseconds>(waited() / 16, microseconds(1000)));
  }
}

void Abandon(std::shared_ptr<void> memory) {
  static Mutex mutex;
  static auto& kept ABSL_GUARDED_BY(mutex) =
      *new std::vector<std::shared_ptr<void>>;
  const MutexLock lock(mutex);
  kept.push_back(std::move(memory));
}

void Retire(MPI_Comm comm, Tally tally) {
  static Mutex mutex;
  static auto& retired ABSL_GUARDED_BY(mutex) = *new std::list<Retired>;
  const MutexLock lock(mutex);
  Retired& last = retired.emplace_back(Retired{comm, std::move(tally)});
  const int code = last.tally.sent.empty()
                       ? MPI_Ibarrier(comm, &last.everyone)
                       : MPI_Ireduce_scatter_block(
                             last.tally.sent.data(), &last.addressed, 1,
                             MPI_INT64_T, MPI_SUM, comm, &last.everyone);
  if (code != MPI_SUCCESS) retired.pop_back();
  retired.remove_if([](Retired& entry) { return entry.TryToFree(); });
}

ReturningErrors::ReturningErrors(MPI_Comm comm) : comm_(comm) {
  const MutexLock lock(handlers_mutex);
  Handler& handler = Handlers()[comm];
  if (handler.borrowers++ > 0) return;
  MPI_Comm_get_errhandler(comm, &handler.original);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
}

ReturningErrors::~ReturningErrors() {
  const MutexLock lock(handlers_mutex);
  Handler& handler = Handlers()[comm_];
  if (--handler.borrowers > 0) return;
  MPI_Comm_set_errhandler(comm_, handler.original);
  MPI_Errhandler_free(&handler.original);
  Handlers().erase(comm_);
}

Use::Use() { ++uses; }
Use::~Use() { --uses; }

}  // namespace weft::mpi
