// Finds who is interested in a key, without looking at those who are not. Not
// thread-safe.

#ifndef WEFT_STORE_KEY_INDEX_H_
#define WEFT_STORE_KEY_INDEX_H_

#include <cstddef>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>

namespace weft::store_internal {

// A set of (text, id) pairs.
template <typename Id>
class KeyIndex {
 public:
  void Insert(std::string_view text, Id id) {
    std::set<Id>& ids = ids_[std::string(text)];
    if (ids.empty()) ++lengths_[text.size()];
    ids.insert(id);
  }

  void Erase(std::string_view text, Id id) {
    const auto found = ids_.find(text);
    if (found == ids_.end()) return;
    found->second.erase(id);
    if (found->second.empty()) Take(text);
  }

  // Removes and returns the ids that are filed under exactly `text`.
  std::set<Id> Take(std::string_view text) {
    const auto found = ids_.find(text);
    if (found == ids_.end()) return {};
    if (--lengths_[text.size()] == 0) lengths_.erase(text.size());
    return std::move(ids_.extract(found).mapped());
  }

  // Calls `visit(id, length)` for the ids that are filed under any prefix of
  // `key`, with one look-up for each length of text in use.
  template <typename Visit>
  void ForEachPrefixOf(std::string_view key, Visit visit) const {
    for (const auto& [length, count] : lengths_) {
      if (length > key.size()) break;
      const auto found = ids_.find(key.substr(0, length));
      if (found == ids_.end()) continue;
      for (const Id& id : found->second) visit(id, length);
    }
  }

 private:
  std::map<std::string, std::set<Id>, std::less<>> ids_;
  std::map<size_t, size_t> lengths_;  // How many texts have each length.
};

}  // namespace weft::store_internal

#endif  // WEFT_STORE_KEY_INDEX_H_
