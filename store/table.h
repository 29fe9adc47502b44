// A store's keys and values, the clients they are tied to, and the limits on
// their size. Not thread-safe.

#ifndef WEFT_STORE_TABLE_H_
#define WEFT_STORE_TABLE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "weft/store/limits.h"

namespace weft::store_internal {

// A key as an error shows it: quoted, escaped, and cut short if it is long.
std::string QuoteKey(std::string_view key);

class Table {
 public:
  using Entry = std::pair<std::string_view, std::string_view>;
  using Owner = uint64_t;
  static constexpr Owner kNobody = 0;

  explicit Table(const StoreLimits& limits) : limits_(limits) {}

  // Whether a key of this size could ever be set.
  absl::Status CheckKey(std::string_view key) const;

  // The result is valid until the key changes.
  std::optional<std::string_view> Find(std::string_view key) const;

  // Visits the keys that start with `prefix`, in order.
  void ForEach(std::string_view prefix,
               absl::FunctionRef<void(Entry)> visit) const;

  // Sets all of the entries or none. Of two with one key, the later stays.
  absl::Status Set(absl::Span<const Entry> entries, Owner owner);

  // Returns whether the key existed.
  bool Erase(std::string_view key);

  // The keys that `owner` was the last to set, in order.
  std::vector<std::string> OwnedBy(Owner owner) const;

 private:
  struct Item {
    std::string value;
    Owner owner = kNobody;
  };

  const StoreLimits limits_;
  std::map<std::string, Item, std::less<>> items_;
  std::set<std::pair<Owner, std::string_view>> ties_;  // Views of items_' keys.
  size_t total_bytes_ = 0;
};

}  // namespace weft::store_internal

#endif  // WEFT_STORE_TABLE_H_
