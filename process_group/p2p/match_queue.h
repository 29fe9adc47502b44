// Sends that wait for a receive, or receives that wait for a send, kept so that
// the oldest match is found in logarithmic time. A queue that never holds more
// than one allocates nothing.

#ifndef WEFT_PROCESS_GROUP_P2P_MATCH_QUEUE_H_
#define WEFT_PROCESS_GROUP_P2P_MATCH_QUEUE_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "weft/process_group/call_options.h"

namespace weft {

template <typename T>
class MatchQueue {
 public:
  void Push(int tag, int peer, T value) {
    if (!first_ && entries_.empty()) {
      first_.emplace(tag, peer, std::move(value));
      return;
    }
    entries_.emplace(std::tuple(tag, peer, next_age_), std::move(value));
    by_age_.emplace(tag, next_age_++, peer);
  }

  // Removes the oldest entry with this tag and peer. kAnySource, here or in an
  // entry, matches every peer.
  std::optional<T> Pop(int tag, int peer) {
    if (first_ && first_->tag == tag &&
        (first_->peer == peer || first_->peer == kAnySource ||
         peer == kAnySource)) {
      return RemoveFirst();
    }
    if (entries_.empty()) return std::nullopt;
    auto found = entries_.end();
    if (peer != kAnySource) {
      found = Oldest(tag, peer);
      const auto any = Oldest(tag, kAnySource);
      if (any != entries_.end() &&
          (found == entries_.end() || Age(any) < Age(found))) {
        found = any;
      }
    } else if (const auto first = by_age_.lower_bound({tag, 0, kAnySource});
               first != by_age_.end() && std::get<0>(*first) == tag) {
      found = Oldest(tag, std::get<2>(*first));
    }
    if (found == entries_.end()) return std::nullopt;
    return Remove(found);
  }

  // Removes some entry, if there is one.
  std::optional<T> PopAny() {
    if (first_) return RemoveFirst();
    if (entries_.empty()) return std::nullopt;
    return Remove(entries_.begin());
  }

 private:
  using Entries = std::map<std::tuple<int, int, uint64_t>, T>;
  using Iterator = typename Entries::iterator;

  struct First {
    int tag;
    int peer;
    T value;
  };

  T RemoveFirst() {
    T value = std::move(first_->value);
    first_.reset();
    return value;
  }

  static uint64_t Age(Iterator entry) { return std::get<2>(entry->first); }

  Iterator Oldest(int tag, int peer) {
    const auto first = entries_.lower_bound({tag, peer, 0});
    const bool matches = first != entries_.end() &&
                         first->first == std::tuple(tag, peer, Age(first));
    return matches ? first : entries_.end();
  }

  T Remove(Iterator entry) {
    const auto [tag, peer, age] = entry->first;
    by_age_.erase({tag, age, peer});
    return std::move(entries_.extract(entry).mapped());
  }

  std::optional<First> first_;                       // Older than all of these:
  Entries entries_;                                  // By tag, peer and age.
  std::set<std::tuple<int, uint64_t, int>> by_age_;  // By tag, age and peer.
  uint64_t next_age_ = 0;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_P2P_MATCH_QUEUE_H_
