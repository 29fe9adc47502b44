#include "weft/process_group/core/error_state.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace weft {
namespace {

// An error describes this many ranks, and lists the rest by number.
constexpr size_t kDescribed = 4;

constexpr char kLinkAtFault[] = "so a link is cut or too slow for this timeout";

std::string Whereabouts(const std::optional<Progress>& progress) {
  if (!progress) return std::string(kSilent);
  if (progress->started > progress->finished) {
    return absl::StrCat("is alive and still in collective #",
                        progress->started);
  }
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
    if (listener_) listener_(cause);
    failed_.store(true, std::memory_order_release);
  }
  changed_.notify_all();
  return true;
}

absl::Status Health::cause() {
  std::lock_guard lock(mutex_);
  return cause_;
}

void Health::OnFailure(absl::AnyInvocable<void(const absl::Status&)> listener) {
  std::lock_guard lock(mutex_);
  listener_ = std::move(listener);
  if (failed()) listener_(cause_);
}

void Health::Adopt(const absl::Status& cause) {
  if (Record(cause)) backend_.AbortAll();
}

void Health::Fail(std::string_view operation, const absl::Status& cause,
                  std::optional<int> leaver) {
  if (!Record(cause)) return;
  if (liaison_ != nullptr) {
    liaison_->ReportFailure(
        {cause.code(), absl::StrCat(cause.message(), " (reported by rank ",
                                    backend_.rank(), " in ", operation, ")")},
        leaver);
  }
  backend_.AbortAll();
}

void Health::FailWithout(std::string_view operation, int leaver) {
  Fail(operation,
       absl::FailedPreconditionError(
           absl::StrCat(Describe(members_, leaver),
                        " has left the group, and a call needs it")),
       leaver);
}

void Health::FailWithSymptom(std::string_view operation,
                             const absl::Status& symptom) {
  // A backend that has aborted itself gave the reason to another of its
  // callers, who must have time to report it.
  const int delays =
      (liaison_ != nullptr ? 1 : 0) + (absl::IsAborted(symptom) ? 1 : 0);
  {
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, DeadlineAfter(delays * kNewsDelay),
                        [&] { return failed(); });
  }
  Fail(operation, symptom);
}

void Health::FailIfOverdue(const LateCall& call) {
  // A roll that another rank called a little earlier serves as well.
  const Deadline since = call.deadline - RollLead(call.timeout) * 3 / 2;
  if (!HasPassed(call.deadline)) {
    if (liaison_ != nullptr) liaison_->CallRoll(since);
    return;
  }
  std::string message = absl::StrCat(
      "no answer in ", absl::FormatDuration(absl::FromChrono(call.timeout)));
  if (liaison_ != nullptr) {
    const auto roll = liaison_->AwaitRoll(since);
    absl::StrAppend(
        &message, "; ",
        roll.ok() ? Blame(call, *roll) : std::string(roll.status().message()));
  }
  Fail(call.operation, absl::DeadlineExceededError(message));
}

std::string Health::Blame(
    const LateCall& call,
    const std::vector<std::optional<Progress>>& roll) const {
  // A silent rank comes first, whoever was awaited: it may be holding that one
  // up.
  std::vector<int> suspects;
  for (int rank = 0; rank < std::ssize(roll); ++rank) {
    if (!roll[rank]) suspects.push_back(rank);
  }
  for (int rank = 0; rank < std::ssize(roll); ++rank) {
    if (!roll[rank] || roll[rank]->has_left) continue;
    const bool awaited =
        call.sequence > 0
            ? roll[rank]->started < call.sequence
            : rank == call.peer || (call.peer < 0 && rank != backend_.rank());
    if (awaited) suspects.push_back(rank);
  }

  const auto described = absl::MakeConstSpan(suspects).subspan(0, kDescribed);
  std::vector<std::string> findings;
  for (const int rank : described) {
    findings.push_back(
        absl::StrCat(Describe(members_, rank), " ", Whereabouts(roll[rank])));
  }
  if (suspects.size() > kDescribed) {
    findings.push_back(
        absl::StrCat("also missing: ",
                     ListRanks(absl::MakeSpan(suspects).subspan(kDescribed))));
  }
  // This rank has finished that collective, so the others have made it too.
  if (call.sequence > 0 && !suspects.empty() &&
      std::ranges::all_of(suspects, [&](int rank) {
        return roll[rank] && roll[rank]->started > roll[rank]->finished;
      })) {
    absl::StrAppend(&findings.back(), ", ", kLinkAtFault);
  }
  if (!findings.empty()) return absl::StrJoin(findings, "; ");
  if (call.sequence == 0) return "the group has no other rank";
  return absl::StrCat("every rank is alive and has made the call, ",
                      kLinkAtFault);
}

absl::Status Health::Interrupt(std::string_view operation) {
  std::lock_guard lock(mutex_);
  absl::Status error = Annotate(operation, cause_);
  error_.Update(error);
  return error;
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

}  // namespace weft
