// Hears from the job's store which ranks the survivors have given up on, and
// in which order ranks have left.

#ifndef WEFT_TOOLS_LAUNCH_NOTICES_H_
#define WEFT_TOOLS_LAUNCH_NOTICES_H_

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/base/file_descriptor.h"
#include "weft/net/endpoint.h"
#include "weft/store/store.h"

namespace weft::launch {

class Notices {
 public:
  static absl::StatusOr<std::unique_ptr<Notices>> Watch(
      const Endpoint& store, const std::string& token);

  // Readable while there are outcasts to take.
  int fd() const { return event_.get(); }

  // Does not wait.
  std::vector<int> TakeOutcasts();

  // See Failure::leaving.
  int PlaceInLeaving(int rank);

 private:
  Notices() = default;

  FileDescriptor event_;
  std::mutex mutex_;
  std::vector<int> outcasts_;
  std::vector<int> leavers_;
  std::shared_ptr<Store> store_;
  std::shared_ptr<Store> job_;
  std::unique_ptr<Subscription> of_outcasts_;
  std::unique_ptr<Subscription> of_leavers_;
  std::unique_ptr<Subscription> of_joining_;
};

}  // namespace weft::launch

#endif  // WEFT_TOOLS_LAUNCH_NOTICES_H_
