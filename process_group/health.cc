#include "weft/process_group/health.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace weft {
namespace {

// An error describes this many ranks, and lists the rest by number.
constexpr size_t kDescribed = 4;

std::string Whereabouts(const std::optional<Progress>& progress) {
  if (!progress) return "does not respond: it is stopped or cut off";
  if (progress->finished == 0) {
    return "is alive and has not finished a collective yet";
  }
  return absl::StrCat("is alive and last finished ",
                      Name(progress->last_finished), " #", progress->finished);
}

}  // namespace

Health::Health(std::string group, std::vector<Member> members, Backend& backend,
               Liaison* liaison)
    : group_(std::move(group)),
      members_(std::move(members)),
      backend_(backend),
      liaison_(liaison) {}

bool Health::Record(const absl::Status& cause) {
  {
    std::lock_guard lock(mutex_);
    if (failed()) return false;
    cause_ = cause;
    failed_.store(true, std::memory_order_release);
  }
  changed_.notify_all();
  return true;
}

void Health::Adopt(const absl::Status& cause) {
  if (Record(cause)) backend_.Abort();
}

void Health::Fail(std::string_view operation, const absl::Status& cause) {
  if (!Record(cause)) return;
  if (liaison_ != nullptr) {
    liaison_->ReportFailure(
        {cause.code(), absl::StrCat(cause.message(), " (reported by rank ",
                                    backend_.rank(), " in ", operation, ")")});
  }
  backend_.Abort();
}

void Health::FailWithSymptom(std::string_view operation,
                             const absl::Status& symptom) {
  if (liaison_ != nullptr) {
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, DeadlineAfter(kNewsDelay),
                        [&] { return failed(); });
  }
  Fail(operation, symptom);
}

void Health::FailOverdue(const Overdue& call) {
  std::string message =
      absl::StrCat("no answer in ", absl::FormatDuration(call.timeout));
  if (liaison_ != nullptr) {
    const auto roll = liaison_->RollCall();
    absl::StrAppend(
        &message, "; ",
        roll.ok() ? Blame(call, *roll) : std::string(roll.status().message()));
  }
  Fail(call.operation, absl::DeadlineExceededError(message));
}

std::string Health::Blame(
    const Overdue& call,
    const std::vector<std::optional<Progress>>& roll) const {
  std::vector<std::string> findings;
  std::vector<int> others;
  for (int rank = 0; rank < std::ssize(roll); ++rank) {
    const bool awaited =
        call.sequence > 0
            ? !roll[rank] || roll[rank]->started < call.sequence
            : rank == call.peer || (call.peer < 0 && rank != backend_.rank());
    if (!awaited) continue;
    if (findings.size() == kDescribed) {
      others.push_back(rank);
    } else {
      findings.push_back(
          absl::StrCat(Describe(members_, rank), " ", Whereabouts(roll[rank])));
    }
  }
  if (!others.empty()) {
    findings.push_back(absl::StrCat("also missing: ", ListRanks(others)));
  }
  if (!findings.empty()) return absl::StrJoin(findings, "; ");
  return call.sequence > 0 ? "every rank is alive and has made the call, so a "
                             "link is cut or too slow for this timeout"
                           : "the group has no other rank";
}

absl::Status Health::Error(std::string_view operation) {
  std::lock_guard lock(mutex_);
  if (error_.ok()) error_ = Annotate(operation, cause_);
  return error_;
}

absl::Status Health::Annotate(std::string_view operation,
                              const absl::Status& status) const {
  return {status.code(), absl::StrCat(operation, " on group \"", group_,
                                      "\": ", status.message())};
}

absl::Status Health::HasLeft(int rank) const {
  return absl::FailedPreconditionError(
      absl::StrCat(Describe(members_, rank),
                   " has left the group without making this call"));
}

}  // namespace weft
