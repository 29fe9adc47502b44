// A watcher that writes down what it is told, for tests to read in order.
// Thread-safe. Must outlive its subscription.

#ifndef WEFT_STORE_TEST_RECORDER_H_
#define WEFT_STORE_TEST_RECORDER_H_

#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "weft/base/mutex.h"
#include "weft/net/test_sockets.h"
#include "weft/store/store.h"

namespace weft::testing {

class Recorder {
 public:
  // Notes "key=value", "key deleted" or "lost: status".
  Watcher watcher(Reports reports = Reports::kAll) {
    return {.on_change =
                [this](std::string_view key,
                       std::optional<std::string_view> value) {
                  Note(value ? absl::StrCat(key, "=", *value)
                             : absl::StrCat(key, " deleted"));
                },
            .on_lost =
                [this](const absl::Status& why) {
                  Note(absl::StrCat("lost: ", why.ToString()));
                },
            .reports = reports};
  }

  void Note(std::string note) {
    const MutexLock lock(mutex_);
    notes_.push_back(std::move(note));
    noted_.NotifyOne();
  }

  // Waits for the next note.
  std::string Next() {
    const Deadline deadline = TestDeadline();
    const MutexLock lock(mutex_);
    while (notes_.empty() && noted_.WaitUntil(mutex_, deadline)) {
    }
    if (notes_.empty()) return "nothing came";
    std::string note = std::move(notes_.front());
    notes_.pop_front();
    return note;
  }

  bool empty() {
    const MutexLock lock(mutex_);
    return notes_.empty();
  }

 private:
  Mutex mutex_;
  CondVar noted_;
  std::deque<std::string> notes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::testing

#endif  // WEFT_STORE_TEST_RECORDER_H_
