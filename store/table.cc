#include "weft/store/table.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"

namespace weft::store_internal {
namespace {

size_t Charge(std::string_view key, std::string_view value) {
  return key.size() + value.size() + StoreLimits::kOverheadBytes;
}

// The most that a key takes beyond its bytes: two nodes if it is tied, a shared
// value, and what the allocator adds to each.
constexpr size_t kItemBytes = 320;

// The memory of `keys` keys whose charges come to `total_bytes`.
size_t Memory(size_t keys, size_t total_bytes) {
  return total_bytes + keys * (kItemBytes - StoreLimits::kOverheadBytes);
}

}  // namespace

std::string QuoteKey(std::string_view key) {
  constexpr size_t kShown = 200;
  return absl::StrCat("\"", absl::CHexEscape(key.substr(0, kShown)),
                      key.size() > kShown ? "...\"" : "\"");
}

absl::Status Table::CheckKey(std::string_view key) const {
  if (key.size() <= limits_.max_key_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "key ", QuoteKey(key), " has ", key.size(),
      " bytes, over the store's max_key_bytes of ", limits_.max_key_bytes));
}

std::optional<std::string_view> Table::Find(std::string_view key) const {
  const auto found = items_.find(key);
  if (found == items_.end()) return std::nullopt;
  return found->second.value->text;
}

Table::Value Table::Share(std::string_view key) const {
  const auto found = items_.find(key);
  return found == items_.end() ? nullptr : found->second.Share();
}

void Table::ForEach(std::string_view prefix, Visitor visit) const {
  for (auto item = items_.lower_bound(prefix);
       item != items_.end() && item->first.starts_with(prefix); ++item) {
    visit(item->first, item->second.Share());
  }
}

absl::StatusOr<Table::Values> Table::Set(absl::Span<const Entry> entries,
                                         Owner owner) {
  size_t total = total_bytes_;
  size_t keys = items_.size();
  std::set<std::string_view> seen;
  for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
    const auto [key, value] = *entry;
    WEFT_RETURN_IF_ERROR(CheckKey(key));
    if (value.size() > limits_.max_value_bytes) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "the value of key ", QuoteKey(key), " has ", value.size(),
          " bytes, over the store's max_value_bytes of ",
          limits_.max_value_bytes));
    }
    if (entries.size() > 1 && !seen.insert(key).second) continue;
    total += Charge(key, value);
    if (const auto old = Find(key)) {
      total -= Charge(key, *old);
    } else {
      ++keys;
    }
  }
  if (total > limits_.max_total_bytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "setting key ", QuoteKey(entries.front().first),
        " would take the store to ", total,
        " bytes, over its max_total_bytes of ", limits_.max_total_bytes,
        "; delete keys that are no longer needed"));
  }
  const size_t memory = Memory(keys, total);
  if (memory > charge_.bytes()) {
    WEFT_RETURN_IF_ERROR(
        budget_.CheckState(memory - charge_.bytes(), "this write"));
  }

  total_bytes_ = total;
  charge_.Set(memory);
  Values values;
  for (const auto& [key, value] : entries) {
    auto& [name, item] = *items_.try_emplace(std::string(key)).first;
    Retire(item);
    item.value = std::make_shared<Bytes>(value, budget_);
    values.push_back(item.Share());
    if (item.owner == owner) continue;
    ties_.erase({item.owner, name});
    if (owner != kNobody) ties_.emplace(owner, name);
    item.owner = owner;
  }
  return values;
}

void Table::Retire(Item& item) {
  if (item.value == nullptr) return;
  item.value->once_retired.Set(kItemBytes + item.value->text.size());
  item.value = nullptr;
}

bool Table::Erase(std::string_view key) {
  const auto found = items_.find(key);
  if (found == items_.end()) return false;
  total_bytes_ -= Charge(key, found->second.value->text);
  Retire(found->second);
  ties_.erase({found->second.owner, key});
  items_.erase(found);
  charge_.Set(Memory(items_.size(), total_bytes_));
  return true;
}

std::vector<std::string> Table::OwnedBy(Owner owner) const {
  std::vector<std::string> keys;
  for (auto tie = ties_.lower_bound({owner, ""});
       tie != ties_.end() && tie->first == owner; ++tie) {
    keys.emplace_back(tie->second);
  }
  return keys;
}

}  // namespace weft::store_internal
