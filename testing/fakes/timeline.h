// The queue of a fake stream. It runs its work in order on a thread of its own,
// as late as it can: when somebody waits for it, or after a fifth of a second.

#ifndef WEFT_TESTING_FAKES_TIMELINE_H_
#define WEFT_TESTING_FAKES_TIMELINE_H_

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include "weft/base/deadline.h"

namespace weft::testing::fake {

// Thread-safe. A position counts the items queued so far.
class Timeline : public std::enable_shared_from_this<Timeline> {
 public:
  void Push(std::function<void()> item);
  size_t end();

  // Returns whether `position` was reached in time.
  bool Reach(size_t position, Deadline deadline);

  // Lets the thread end once it has run what is queued.
  void Close();

 private:
  void Run();

  std::mutex mutex_;
  std::condition_variable work_;
  std::condition_variable progress_;
  std::deque<std::pair<std::function<void()>, Deadline>> items_;
  size_t queued_ = 0;
  size_t wanted_ = 0;
  size_t done_ = 0;
  bool closing_ = false;
};

}  // namespace weft::testing::fake

#endif  // WEFT_TESTING_FAKES_TIMELINE_H_
