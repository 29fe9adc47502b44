#include "weft/store/prefix_store.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace weft {

PrefixStore::PrefixStore(std::shared_ptr<Store> base, std::string prefix)
    : base_(std::move(base)), prefix_(std::move(prefix)) {}

absl::Status PrefixStore::MultiSet(absl::Span<const Entry> entries,
                                   Lifetime lifetime) {
  std::vector<Entry> prefixed;
  prefixed.reserve(entries.size());
  for (const auto& [key, value] : entries) {
    prefixed.emplace_back(Prefixed(key), value);
  }
  return base_->MultiSet(prefixed, lifetime);
}

absl::StatusOr<std::vector<std::string>> PrefixStore::MultiGet(
    absl::Span<const std::string> keys, absl::Duration timeout) {
  return base_->MultiGet(PrefixedAll(keys), timeout);
}

absl::Status PrefixStore::Wait(absl::Span<const std::string> keys,
                               absl::Duration timeout) {
  return base_->Wait(PrefixedAll(keys), timeout);
}

absl::StatusOr<int64_t> PrefixStore::Add(std::string_view key, int64_t amount) {
  return base_->Add(Prefixed(key), amount);
}

absl::StatusOr<Store::Exchange> PrefixStore::CompareAndSet(
    std::string_view key, std::optional<std::string_view> expected,
    std::string_view desired, Lifetime lifetime) {
  return base_->CompareAndSet(Prefixed(key), expected, desired, lifetime);
}

absl::StatusOr<int64_t> PrefixStore::MultiDelete(
    absl::Span<const std::string> keys) {
  return base_->MultiDelete(PrefixedAll(keys));
}

absl::StatusOr<int64_t> PrefixStore::Count(std::string_view prefix) {
  return base_->Count(Prefixed(prefix));
}

absl::StatusOr<std::unique_ptr<Subscription>> PrefixStore::Watch(
    std::string_view prefix, Watcher watcher) {
  if (watcher.on_change) {
    watcher.on_change =
        [inner = std::move(watcher.on_change), skip = prefix_.size()](
            std::string_view key, std::optional<std::string_view> value) {
          inner(key.substr(skip), value);
        };
  }
  return base_->Watch(Prefixed(prefix), std::move(watcher));
}

std::string PrefixStore::Prefixed(std::string_view key) const {
  return absl::StrCat(prefix_, key);
}

std::vector<std::string> PrefixStore::PrefixedAll(
    absl::Span<const std::string> keys) const {
  std::vector<std::string> prefixed;
  prefixed.reserve(keys.size());
  for (const std::string& key : keys) prefixed.push_back(Prefixed(key));
  return prefixed;
}

}  // namespace weft
