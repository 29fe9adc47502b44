// The unfinished sends, or receives, of one exchange, for a fake that moves
// them a little at a time.

#ifndef WEFT_TESTING_FAKES_BACKLOG_H_
#define WEFT_TESTING_FAKES_BACKLOG_H_

#include <algorithm>
#include <cstddef>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

namespace weft {

// `Message` is Outgoing or Incoming.
template <typename Message>
class Backlog {
 public:
  explicit Backlog(absl::Span<const Message> messages) {
    for (const Message& message : messages) {
      if (!message.data.empty()) items_.push_back({message, items_.size()});
    }
    std::ranges::sort(items_, {}, [](const Item& item) {
      return std::pair(item.message.peer, item.order);
    });
  }

  bool empty() const { return items_.empty(); }

  // Calls `step` on each peer's oldest message. It removes from the front of
  // the data what it has moved, and returns whether the message is finished.
  template <typename Step>
  void Advance(Step step) {
    size_t kept = 0;
    for (Item& item : items_) {
      const bool waits =
          kept > 0 && items_[kept - 1].message.peer == item.message.peer;
      if (waits || !step(item.message)) items_[kept++] = item;
    }
    items_.resize(kept);
  }

 private:
  struct Item {
    Message message;
    size_t order = 0;
  };

  absl::InlinedVector<Item, 16> items_;
};

}  // namespace weft

#endif  // WEFT_TESTING_FAKES_BACKLOG_H_
