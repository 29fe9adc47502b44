// A watcher that writes down what it is told, for tests to read in order.
// Thread-safe. Must outlive its subscription.

#ifndef WEFT_STORE_TEST_RECORDER_H_
#define WEFT_STORE_TEST_RECORDER_H_

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "weft/net/test_sockets.h"
#include "weft/store/store.h"

namespace weft::testing {

class Recorder {
 public:
  // Notes "key=value", "key deleted" or "lost: status".
  Watcher watcher() {
    return {.on_change =
                [this](std::string_view key,
                       std::optional<std::string_view> value) {
                  Note(value ? absl::StrCat(key, "=", *value)
                             : absl::StrCat(key, " deleted"));
                },
            .on_lost =
                [this](const absl::Status& why) {
                  Note(absl::StrCat("lost: ", why.ToString()));
                }};
  }

  void Note(std::string note) {
    const std::lock_guard lock(mutex_);
    notes_.push_back(std::move(note));
    noted_.notify_one();
  }

  // Waits for the next note.
  std::string Next() {
    std::unique_lock lock(mutex_);
    if (!noted_.wait_until(lock, TestDeadline(),
                           [this] { return !notes_.empty(); })) {
      return "nothing came";
    }
    std::string note = std::move(notes_.front());
    notes_.pop_front();
    return note;
  }

  bool empty() {
    const std::lock_guard lock(mutex_);
    return notes_.empty();
  }

 private:
  std::mutex mutex_;
  std::condition_variable noted_;
  std::deque<std::string> notes_;
};

}  // namespace weft::testing

#endif  // WEFT_STORE_TEST_RECORDER_H_
