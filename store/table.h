// A store's keys and values, the clients they are tied to, and the limits on
// their size. Not thread-safe.

#ifndef WEFT_STORE_TABLE_H_
#define WEFT_STORE_TABLE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/net/memory_budget.h"
#include "weft/store/limits.h"

namespace weft::store_internal {

// A key as an error shows it: quoted, escaped, and cut short if it is long.
std::string QuoteKey(std::string_view key);

class Table {
 public:
  using Entry = std::pair<std::string_view, std::string_view>;
  // Never changes. One that is kept after its key has changed or gone counts as
  // output in the budget.
  using Value = std::shared_ptr<const std::string>;
  using Values = absl::InlinedVector<Value, 1>;
  using Visitor =
      absl::FunctionRef<void(std::string_view key, const Value& value)>;
  using Owner = uint64_t;
  static constexpr Owner kNobody = 0;

  // `budget` must outlive the table and its values.
  Table(const StoreLimits& limits, net::MemoryBudget& budget)
      : limits_(limits),
        budget_(budget),
        charge_(budget, net::MemoryBudget::kState) {}

  // Whether a key of this size could ever be set.
  absl::Status CheckKey(std::string_view key) const;

  // The result is valid until the key changes.
  std::optional<std::string_view> Find(std::string_view key) const;

  // Null if the key is missing.
  Value Share(std::string_view key) const;

  // Visits the keys that start with `prefix`, in order.
  void ForEach(std::string_view prefix, Visitor visit) const;

  // Sets all of the entries or none. Of two with one key, the later stays.
  // Returns the value of each.
  absl::StatusOr<Values> Set(absl::Span<const Entry> entries, Owner owner);

  // Returns whether the key existed.
  bool Erase(std::string_view key);

  // The keys that `owner` was the last to set, in order.
  std::vector<std::string> OwnedBy(Owner owner) const;

 private:
  struct Bytes {
    Bytes(std::string_view bytes, net::MemoryBudget& budget)
        : text(bytes), once_retired(budget, net::MemoryBudget::kOutput) {}

    const std::string text;
    net::MemoryBudget::Charge once_retired;
  };
  struct Item {
    Value Share() const { return {value, &value->text}; }

    std::shared_ptr<Bytes> value;
    Owner owner = kNobody;
  };

  // Lets go of the item's value, if it has one.
  static void Retire(Item& item);

  const StoreLimits limits_;
  net::MemoryBudget& budget_;
  net::MemoryBudget::Charge charge_;
  std::map<std::string, Item, std::less<>> items_;
  std::set<std::pair<Owner, std::string_view>> ties_;  // Views of items_' keys.
  size_t total_bytes_ = 0;
};

}  // namespace weft::store_internal

#endif  // WEFT_STORE_TABLE_H_
