#include "weft/job/membership/departures.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <memory>
#include <set>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "weft/base/fork.h"
#include "weft/base/mutex.h"
#include "weft/base/thread.h"

namespace weft {
namespace {

struct Registry {
  const ForkDetector origin;
  const Registry* parents = nullptr;  // Keeps it reachable, for leak checkers.
  Mutex mutex;
  CondVar changed;
  std::multiset<std::string, std::less<>> places ABSL_GUARDED_BY(mutex);
  bool exit_will_wait ABSL_GUARDED_BY(mutex) = false;
};

// Never destroyed. A child makes its own, since the parent's may be locked.
Registry& GetRegistry() {
  static constinit std::atomic<Registry*> current = nullptr;
  Registry* seen = current;
  if (seen != nullptr && !seen->origin.inherited()) return *seen;
  auto fresh = std::make_unique<Registry>();
  fresh->parents = seen;
  return current.compare_exchange_strong(seen, fresh.get()) ? *fresh.release()
                                                            : *seen;
}

void OnExit(int status, void* /*argument*/) {
  Registry& registry = GetRegistry();
  {
    // A later handler or destructor may leave a job too. That registers this
    // again, and glibc then runs it as soon as that one has returned.
    const MutexLock lock(registry.mutex);
    registry.exit_will_wait = false;
    if ((status & 0xff) != 0 || registry.places.empty()) return;
  }
  std::fflush(stdout);  // The wait may be long, or be ended by a signal.
  AwaitDepartures();
}

}  // namespace

void StartDeparture(std::string place, absl::AnyInvocable<void()> task) {
  Registry& registry = GetRegistry();
  MutexLock lock(registry.mutex);
  const auto entry = registry.places.insert(std::move(place));
  if (!registry.exit_will_wait)
    registry.exit_will_wait = on_exit(OnExit, nullptr) == 0;
  const bool may_detach = registry.exit_will_wait;
  lock.Unlock();

  const auto run =
      [&registry, entry,
       shared = std::make_shared<absl::AnyInvocable<void()>>(std::move(task))] {
        std::exchange(*shared, nullptr)();
        const MutexLock finished(registry.mutex);
        registry.places.erase(entry);
        registry.changed.NotifyAll();
      };
  if (may_detach) {
    if (auto thread = StartThread("weft-leave", run); thread.ok())
      return thread->detach();
  }
  run();
}

void AwaitDeparturesFrom(std::string_view place, Deadline deadline) {
  Registry& registry = GetRegistry();
  const MutexLock lock(registry.mutex);
  while (registry.places.contains(place) &&
         registry.changed.WaitUntil(registry.mutex, deadline)) {
  }
}

void AwaitDepartures() {
  Registry& registry = GetRegistry();
  const MutexLock lock(registry.mutex);
  while (!registry.places.empty()) registry.changed.Wait(registry.mutex);
}

}  // namespace weft
