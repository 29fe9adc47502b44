// A key-value store that a launcher or a framework already gives its ranks,
// such as PyTorch's c10d::Store. Ranks use it to find the job's own store.
//
//   options.launcher_store = std::make_shared<MyStore>(...);
//   WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Job> job, Job::Create(options));
//
// Job::Create calls it from its own thread, and does not keep it. It may hold
// the keys of earlier attempts, however they ended, but two jobs that join at
// the same time need a store, or a key prefix, each.

#ifndef WEFT_JOB_LAUNCHER_STORE_H_
#define WEFT_JOB_LAUNCHER_STORE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace weft {

// An error from any method ends the joining with that error.
class LauncherStore {
 public:
  virtual ~LauncherStore() = default;

  virtual absl::Status Set(std::string_view key, std::string_view value) = 0;

  // The value of `key`, or nothing if it is not set. Never waits for it.
  virtual absl::StatusOr<std::optional<std::string>> Find(
      std::string_view key) = 0;

  // Adds to a counter that starts at zero, atomically, and gives the sum.
  virtual absl::StatusOr<int64_t> Add(std::string_view key, int64_t amount) = 0;

  // The host by which this process reached the store. Empty if the store is a
  // file, or its host is unknown.
  virtual std::string host() const = 0;
};

}  // namespace weft

#endif  // WEFT_JOB_LAUNCHER_STORE_H_
