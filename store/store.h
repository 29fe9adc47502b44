// Keys and bytes shared by the ranks of a job: how they find each other, and
// how they learn that one of them has died.
//
//   // On rank 0:
//   WEFT_RETURN_IF_ERROR(store.Set("address", "10.0.0.7:4000"));
//   // On the others:
//   WEFT_ASSIGN_OR_RETURN(auto address, store.Get("address", timeout));
//
// Every method is thread-safe, and one that waits holds up no other. Each
// change is atomic, and all clients see changes in one order.

#ifndef WEFT_STORE_STORE_H_
#define WEFT_STORE_STORE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"

namespace weft {

// How long a key lives unless it is deleted. The latest write decides.
enum class Lifetime : uint8_t {
  kStore,       // As long as the store.
  kConnection,  // Until the writer disconnects, is destroyed or dies.
};

// Which changes a watcher hears of. The others never leave the server.
enum class Reports : uint8_t {
  kAll,
  kSets,       // The keys that exist, and each later write.
  kDeletions,  // Nothing at first, and then each deletion.
};

// What a watch calls. A client's watchers all run on one thread, one call at a
// time, in the order of the changes. They may call the store, and must not
// throw.
struct Watcher {
  // Called with the new value, or with nullopt when the key is deleted.
  std::function<void(std::string_view key,
                     std::optional<std::string_view> value)>
      on_change;
  // Called at most once, last, when the store is lost. May be empty.
  std::function<void(const absl::Status& why)> on_lost;
  Reports reports = Reports::kAll;
};

// Keeps a watch alive. Once its destructor returns, the watcher is not running
// and will not run again. A watcher may destroy any subscription, its own too,
// and then simply finishes. Must not outlive its store.
class Subscription {
 public:
  virtual ~Subscription() = default;
};

class Store {
 public:
  using Entry = std::pair<std::string, std::string>;

  struct Exchange {
    bool swapped = false;
    std::optional<std::string> value;  // What the key holds after the call.
  };

  virtual ~Store() = default;

  absl::Status Set(std::string_view key, std::string_view value,
                   Lifetime lifetime = Lifetime::kStore);

  // Sets all of the entries, or none.
  virtual absl::Status MultiSet(absl::Span<const Entry> entries,
                                Lifetime lifetime) = 0;

  // Waits for the key to exist. A zero timeout only looks.
  absl::StatusOr<std::string> Get(std::string_view key, absl::Duration timeout);

  // Waits for all of the keys to exist at once. DeadlineExceeded names the
  // ones that are missing.
  virtual absl::StatusOr<std::vector<std::string>> MultiGet(
      absl::Span<const std::string> keys, absl::Duration timeout) = 0;

  // As MultiGet, without fetching the values.
  virtual absl::Status Wait(absl::Span<const std::string> keys,
                            absl::Duration timeout) = 0;

  // Adds to a counter kept as decimal text, and returns the sum. A missing key
  // counts as 0. The key's lifetime becomes kStore.
  virtual absl::StatusOr<int64_t> Add(std::string_view key, int64_t amount) = 0;

  // Sets the key if it holds `expected`; nullopt stands for a missing key.
  virtual absl::StatusOr<Exchange> CompareAndSet(
      std::string_view key, std::optional<std::string_view> expected,
      std::string_view desired, Lifetime lifetime) = 0;

  // Returns whether the key existed.
  absl::StatusOr<bool> Delete(std::string_view key);

  // Returns how many of the keys existed.
  virtual absl::StatusOr<int64_t> MultiDelete(
      absl::Span<const std::string> keys) = 0;

  // The number of keys that start with `prefix`.
  virtual absl::StatusOr<int64_t> Count(std::string_view prefix) = 0;

  // Reports the keys that start with `prefix`: first those that exist, in key
  // order, then every later change, with none missed or merged. The watch is in
  // force when this returns, though the first reports may still be on the way.
  // `watcher.reports` can leave out the sets or the deletions.
  virtual absl::StatusOr<std::unique_ptr<Subscription>> Watch(
      std::string_view prefix, Watcher watcher) = 0;
};

}  // namespace weft

#endif  // WEFT_STORE_STORE_H_
