// Shares one channel among any number of calls and watches. Thread-safe.
//
// No thread is set aside for reading. Of the threads that are waiting for a
// message, one reads, hands the others theirs, and passes the role on when it
// leaves. So a lone caller reads its own reply, which spares each request a
// thread wake-up. The first watch starts the thread that runs watchers, and
// that thread waits for reports in the same way.

#ifndef WEFT_STORE_MULTIPLEXER_H_
#define WEFT_STORE_MULTIPLEXER_H_

#include <atomic>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/base/deadline.h"
#include "weft/base/fork.h"
#include "weft/base/mutex.h"
#include "weft/base/wire.h"
#include "weft/store/channel.h"
#include "weft/store/protocol.h"
#include "weft/store/store.h"

namespace weft::store_internal {

class Multiplexer : public std::enable_shared_from_this<Multiplexer> {
 public:
  struct Request {
    RequestId id;
    WireWriter message;  // The caller appends the op's fields.
  };

  // `name` is the store as errors call it. `timeout` bounds a request that the
  // service answers at once.
  Multiplexer(std::unique_ptr<Channel> channel, std::string name,
              absl::Duration timeout);

  Request NewRequest(Op op);

  // Returns the fields of the result. A positive `wait` is how long the service
  // may hold the request before it is cancelled.
  absl::StatusOr<std::string> Call(const Request& request,
                                   absl::Duration wait = absl::ZeroDuration());

  // Sends the reports for `id` to `watcher`, until RemoveWatch. That returns
  // once the watcher is not running, unless a watcher is the caller.
  absl::Status AddWatch(RequestId id, std::string_view prefix, Watcher watcher);
  void RemoveWatch(RequestId id);

  // Fails all calls, now and later, and starts no more watchers.
  void Close();

  // Closes, and ends the watchers' thread. The owner's last call.
  void Shutdown();

  absl::Status MalformedReply() const;

  // In a forked child, where the lock may be held for ever, no method takes it.
  bool inherited() const { return origin_.inherited(); }

 private:
  struct PendingCall {
    CondVar wake;
    std::optional<absl::StatusOr<std::string>> reply;
  };
  struct Watch {
    std::string prefix;  // Which the service leaves off the keys it reports.
    std::shared_ptr<const Watcher> watcher;
    bool accepted = false;  // By the service.
  };
  struct Report {
    RequestId watch;
    std::string key;
    std::optional<std::string> value;
  };

  absl::Status CheckProcess() const;
  void SendCancel(RequestId id);
  void RunWatchers();

  // Reads or sleeps until `done`, the deadline, or the channel's failure.
  // This and RunWatcher release the lock meanwhile.
  void Await(CondVar& wake, Deadline deadline, absl::FunctionRef<bool()> done)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Route(std::string_view message) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Fail(const absl::Status& why) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RunWatcher(RequestId id, absl::FunctionRef<void(const Watcher&)> run)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::unique_ptr<Channel> channel_;
  const std::string name_;
  const absl::Duration timeout_;
  const ForkDetector origin_;
  std::atomic<RequestId> last_id_ = 0;

  Mutex mutex_;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);  // The first; final.
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  // Those in Await that are not reading.
  std::list<CondVar*> sleepers_ ABSL_GUARDED_BY(mutex_);
  std::map<RequestId, PendingCall*> calls_ ABSL_GUARDED_BY(mutex_);

  std::map<RequestId, Watch> watches_ ABSL_GUARDED_BY(mutex_);
  std::deque<Report> reports_ ABSL_GUARDED_BY(mutex_);
  CondVar report_arrived_;
  RequestId running_watch_ ABSL_GUARDED_BY(mutex_) = 0;
  CondVar watcher_returned_;
  std::jthread watcher_thread_ ABSL_GUARDED_BY(mutex_);
  // It outlasts a join or a detach.
  std::thread::id watcher_thread_id_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::store_internal

#endif  // WEFT_STORE_MULTIPLEXER_H_
