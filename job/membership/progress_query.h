// One member's view of its group's progress queries: when to ask, which
// answers are recent enough, and when to stop waiting for the rest. Not
// thread-safe.

#ifndef WEFT_JOB_MEMBERSHIP_PROGRESS_QUERY_H_
#define WEFT_JOB_MEMBERSHIP_PROGRESS_QUERY_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "weft/base/deadline.h"
#include "weft/process_group/control_channel.h"

namespace weft {

class ProgressQuery {
 public:
  explicit ProgressQuery(size_t size) : answers_(size) {}

  // The number of the query to send, unless any member has asked after `since`.
  // Members that ask at once use one number, and are answered once.
  std::optional<int64_t> Ask(Deadline since) {
    const bool due = last_query_ < since;
    if (due) last_query_ = Deadline::clock::now();
    if (asked_ < since) asked_ = last_query_;
    return due ? std::optional(queries_ + 1) : std::nullopt;
  }

  // Returns whether the query is new, and so needs an answer.
  bool OnQuery(int64_t number) {
    if (number != queries_ + 1) return false;
    ++queries_;
    last_query_ = Deadline::clock::now();
    return true;
  }

  void OnAnswer(int rank, const Progress& progress) {
    answers_[rank] = {progress, Deadline::clock::now()};
  }
  void OnLeft(int rank) { answers_[rank].progress.has_left = true; }

  // Those that came after `since`.
  ControlChannel::Answers Answers(Deadline since) const {
    ControlChannel::Answers recent;
    for (const auto& [progress, time] : answers_) {
      recent.emplace_back();
      if (time >= since || progress.has_left) recent.back() = progress;
    }
    return recent;
  }

  // Whether it is too late for more.
  bool HasExpired(Deadline since) {
    if (earliest_end_ < since) earliest_end_ = DeadlineAfter(kLeastWait);
    return HasPassed(std::max(asked_ + absl::ToChronoNanoseconds(kAnswerTime),
                              earliest_end_));
  }

 private:
  // Even if the query was sent long ago: this process may have been stopped
  // since, with the answers waiting for it.
  static constexpr absl::Duration kLeastWait = absl::Milliseconds(100);

  struct Answer {
    Progress progress;
    Deadline time = Deadline::min();
  };

  std::vector<Answer> answers_;
  int64_t queries_ = 0;
  Deadline last_query_ = Deadline::min();
  Deadline asked_ = Deadline::min();  // Of the query that is awaited.
  Deadline earliest_end_ = Deadline::min();
};

}  // namespace weft

#endif  // WEFT_JOB_MEMBERSHIP_PROGRESS_QUERY_H_
