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
#include <condition_variable>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/base/deadline.h"
#include "weft/base/wire.h"
#include "weft/net/fork.h"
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
  absl::Status AddWatch(RequestId id, Watcher watcher);
  void RemoveWatch(RequestId id);

  // Fails all calls, now and later, and starts no more watchers.
  void Close();

  // Closes, and ends the watchers' thread. The owner's last call.
  void Shutdown();

  absl::Status MalformedReply() const;

  // In a forked child, where the lock may be held for ever, no method takes it.
  bool inherited() const { return origin_.inherited(); }

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct PendingCall {
    std::condition_variable wake;
    std::optional<absl::StatusOr<std::string>> reply;
  };
  struct Watch {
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

  // The rest are called with the lock held.

  // Reads or sleeps until `done`, the deadline, or the channel's failure.
  void Await(Lock& lock, std::condition_variable& wake, Deadline deadline,
             absl::FunctionRef<bool()> done);
  void Route(std::string_view message);
  void Fail(const absl::Status& why);
  void RunWatcher(Lock& lock, RequestId id,
                  absl::FunctionRef<void(const Watcher&)> run);

  const std::unique_ptr<Channel> channel_;
  const std::string name_;
  const absl::Duration timeout_;
  const net::ForkDetector origin_;
  std::atomic<RequestId> last_id_ = 0;

  std::mutex mutex_;      // Guards the rest.
  absl::Status failure_;  // The first; final.
  bool closed_ = false;
  bool reading_ = false;
  std::list<std::condition_variable*> sleepers_;  // In Await, not reading.
  std::map<RequestId, PendingCall*> calls_;

  std::map<RequestId, Watch> watches_;
  std::deque<Report> reports_;
  std::condition_variable report_arrived_;
  RequestId running_watch_ = 0;
  std::condition_variable watcher_returned_;
  std::jthread watcher_thread_;
  std::thread::id watcher_thread_id_;  // Outlasts a join or a detach.
};

}  // namespace weft::store_internal

#endif  // WEFT_STORE_MULTIPLEXER_H_
