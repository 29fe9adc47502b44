// Hears from the job's store which ranks the survivors have given up on, and
// in which order ranks have left.
//
// A rank hears of another's death or leaving only through the store, so there
// the cause always comes before its effects. Processes end in any order.

#ifndef WEFT_TOOLS_LAUNCH_NOTICES_H_
#define WEFT_TOOLS_LAUNCH_NOTICES_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "weft/base/executor.h"
#include "weft/base/file_descriptor.h"
#include "weft/base/mutex.h"
#include "weft/net/endpoint.h"
#include "weft/store/store.h"
#include "weft/store/tcp_store.h"

namespace weft::launch {

class Notices {
 public:
  static absl::StatusOr<std::unique_ptr<Notices>> Watch(
      const Endpoint& store, const std::string& token);
  ~Notices();

  // Readable while there are evicted ranks to take.
  int fd() const { return event_.get(); }

  // Does not wait.
  std::vector<int> TakeEvicted();

  // Failure::leaving for a rank that has ended. It may take a round trip to the
  // store, but a silent store holds up only the first call.
  int PlaceInLeaving(int rank);

 private:
  Notices() = default;

  void OnChange(std::string_view key, std::optional<std::string_view> value);
  void OnLost();

  FileDescriptor event_;

  Mutex mutex_;
  CondVar changed_;
  std::vector<int> evicted_ ABSL_GUARDED_BY(mutex_);
  std::map<int, int> places_ ABSL_GUARDED_BY(mutex_);  // By rank.
  int last_place_ ABSL_GUARDED_BY(mutex_) = 0;
  bool silent_ ABSL_GUARDED_BY(mutex_) = false;

  std::shared_ptr<TcpStore> store_;
  std::shared_ptr<Store> job_;
  std::vector<std::unique_ptr<Subscription>> subscriptions_;
  SerialExecutor sender_{"weft-notices"};
};

}  // namespace weft::launch

#endif  // WEFT_TOOLS_LAUNCH_NOTICES_H_
