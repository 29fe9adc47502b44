// A view of the keys of another store that start with a prefix, so that jobs
// and groups can share a store without agreeing on names.
//
//   PrefixStore group(store, "world/");
//   group.Set("size", "4");  // Sets "world/size".
//
// The prefix is prepended as it is, with no separator. Watchers see keys
// without it; errors show them whole. Tied keys and watches belong to the
// base's connection, which the view keeps alive. Thread-safe.

#ifndef WEFT_STORE_PREFIX_STORE_H_
#define WEFT_STORE_PREFIX_STORE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "weft/store/store.h"

namespace weft {

class PrefixStore final : public Store {
 public:
  // `base` must not be null.
  PrefixStore(std::shared_ptr<Store> base, std::string prefix);

  absl::Status MultiSet(absl::Span<const Entry> entries,
                        Lifetime lifetime) override;
  absl::StatusOr<std::vector<std::string>> MultiGet(
      absl::Span<const std::string> keys, absl::Duration timeout) override;
  absl::Status Wait(absl::Span<const std::string> keys,
                    absl::Duration timeout) override;
  absl::StatusOr<int64_t> Add(std::string_view key, int64_t amount) override;
  absl::StatusOr<Exchange> CompareAndSet(
      std::string_view key, std::optional<std::string_view> expected,
      std::string_view desired, Lifetime lifetime) override;
  absl::StatusOr<int64_t> MultiDelete(
      absl::Span<const std::string> keys) override;
  absl::StatusOr<int64_t> Count(std::string_view prefix) override;
  absl::StatusOr<std::unique_ptr<Subscription>> Watch(std::string_view prefix,
                                                      Watcher watcher) override;

 private:
  std::string Prefixed(std::string_view key) const;
  std::vector<std::string> PrefixedAll(
      absl::Span<const std::string> keys) const;

  const std::shared_ptr<Store> base_;
  const std::string prefix_;
};

}  // namespace weft

#endif  // WEFT_STORE_PREFIX_STORE_H_
