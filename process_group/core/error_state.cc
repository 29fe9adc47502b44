#include "weft/process_group/core/error_state.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "weft/base/out_of_memory.h"

namespace weft {
namespace {

// An error describes this many ranks, and lists the rest by number.
constexpr size_t kDescribed = 4;

// How often an overdue call looks for the answers to its progress query.
constexpr absl::Duration kPollInterval = absl::Milliseconds(10);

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

ErrorState::ErrorState(std::string group, std::vector<Member> members,
                       Engine& engine, Backend& backend,
                       ControlChannel* control)
    : group_(std::move(group)),
      members_(std::move(members)),
      engine_(engine),
      backend_(backend),
      control_(control),
      alarm_(engine.timer(), [this] {
        MutexLock lock(mutex_);
        const absl::Status symptom = symptom_;
        lock.Unlock();
        Fail(kAnyMessage, symptom);
      }) {}

bool ErrorState::Record(const absl::Status& cause) {
  const MutexLock lock(mutex_);
  if (failed()) return false;
  cause_ = cause;
  CatchOutOfMemory([&] {
    mutex_.AssertHeld();
    if (listener_) listener_(cause);
    return absl::OkStatus();
  }).IgnoreError();
  failed_ = true;
  return true;
}

void ErrorState::AbortCalls() {
  engine_.router().Alert();
  backend_.AbortAll();
}

absl::Status ErrorState::cause() {
  const MutexLock lock(mutex_);
  return cause_;
}

void ErrorState::OnFailure(
    absl::AnyInvocable<void(const absl::Status&)> listener) {
  const MutexLock lock(mutex_);
  listener_ = std::move(listener);
  if (failed()) listener_(cause_);
}

void ErrorState::Adopt(const absl::Status& cause) {
  if (Record(cause)) AbortCalls();
}

void ErrorState::Fail(std::string_view operation, const absl::Status& cause,
                      std::optional<int> leaver) {
  if (!Record(cause)) return;
  CatchOutOfMemory([&] {
    if (control_ == nullptr) return absl::OkStatus();
    control_->ReportFailure(
        {cause.code(), absl::StrCat(cause.message(), " (reported by rank ",
                                    backend_.rank(), " in ", operation, ")")},
        leaver);
    return absl::OkStatus();
  }).IgnoreError();  // The others then find out by their deadlines.
  AbortCalls();
}

void ErrorState::FailWithout(std::string_view operation, int leaver) {
  Fail(operation,
       absl::FailedPreconditionError(
           absl::StrCat(Describe(members_, leaver),
                        " has left the group, and a call needs it")),
       leaver);
}

// A backend that has aborted itself gave the reason to another of its callers,
// who must have time to report it.
Deadline ErrorState::NewsDeadline(const absl::Status& symptom) const {
  return DeadlineAfter(
      (control_ != nullptr ? control_->news_delay() : absl::ZeroDuration()) +
      (absl::IsAborted(symptom) ? kNewsDelay : absl::ZeroDuration()));
}

void ErrorState::FailWithSymptom(std::string_view operation,
                                 const absl::Status& symptom) {
  // No other rank can be the cause of those.
  if (!absl::IsInvalidArgument(symptom) &&
      !absl::IsResourceExhausted(symptom)) {
    engine_.Await([&] { return failed(); },
                  {.deadline = NewsDeadline(symptom)});
  }
  Fail(operation, symptom);
}

void ErrorState::FailSoon(const absl::Status& symptom) {
  const MutexLock lock(mutex_);
  if (!symptom_.ok()) return;
  symptom_ = symptom;
  alarm_.Set(NewsDeadline(symptom));
}

Deadline ErrorState::FailIfOverdue(const LateCall& call) {
  // A progress query that another rank called a little earlier serves as well.
  const Deadline since = call.deadline - QueryLead(call.timeout) * 3 / 2;
  if (!HasPassed(call.deadline)) {
    if (control_ != nullptr) control_->QueryProgress(since);
    return call.deadline;
  }
  std::string message = absl::StrCat(
      "no answer in ", absl::FormatDuration(absl::FromChrono(call.timeout)));
  if (control_ != nullptr) {
    const auto polled = control_->PollProgress(since);
    if (!polled) return DeadlineAfter(kPollInterval);
    const absl::StatusOr<ControlChannel::Answers>& answers = *polled;
    absl::StrAppend(&message, "; ",
                    answers.ok() ? Blame(call, *answers)
                                 : std::string(answers.status().message()));
  }
  Fail(call.operation, absl::DeadlineExceededError(message));
  return Deadline::max();
}

std::string ErrorState::Blame(
    const LateCall& call,
    const std::vector<std::optional<Progress>>& answers) const {
  // A silent rank comes first, whoever was awaited: it may be holding that one
  // up.
  std::vector<int> suspects;
  for (int rank = 0; rank < std::ssize(answers); ++rank) {
    if (!answers[rank]) suspects.push_back(rank);
  }
  for (int rank = 0; rank < std::ssize(answers); ++rank) {
    if (!answers[rank] || answers[rank]->has_left) continue;
    const bool awaited =
        call.sequence > 0
            ? answers[rank]->started < call.sequence
            : rank == call.peer || (call.peer < 0 && rank != backend_.rank());
    if (awaited) suspects.push_back(rank);
  }

  const auto described = absl::MakeConstSpan(suspects).subspan(0, kDescribed);
  std::vector<std::string> findings;
  for (const int rank : described) {
    findings.push_back(absl::StrCat(Describe(members_, rank), " ",
                                    Whereabouts(answers[rank])));
  }
  if (suspects.size() > kDescribed) {
    findings.push_back(
        absl::StrCat("also missing: ",
                     ListRanks(absl::MakeSpan(suspects).subspan(kDescribed))));
  }
  // This rank has finished that collective, so the others have made it too.
  if (call.sequence > 0 && !suspects.empty() &&
      std::ranges::all_of(suspects, [&](int rank) {
        return answers[rank] &&
               answers[rank]->started > answers[rank]->finished;
      })) {
    absl::StrAppend(&findings.back(), ", ", kLinkAtFault);
  }
  if (!findings.empty()) return absl::StrJoin(findings, "; ");
  if (call.sequence == 0 && call.peer >= 0) {
    return absl::StrCat(Describe(members_, call.peer),
                        " has left, but what it sent has not arrived, ",
                        kLinkAtFault);
  }
  if (call.sequence == 0) return "the group has no other rank";
  return absl::StrCat("every rank is alive and has made the call, ",
                      kLinkAtFault);
}

absl::Status ErrorState::Interrupt(std::string_view operation) {
  const MutexLock lock(mutex_);
  absl::Status error = Annotate(operation, cause_);
  error_.Update(error);
  return error;
}

absl::Status ErrorState::Error(std::string_view operation) {
  const MutexLock lock(mutex_);
  if (error_.ok()) error_ = Annotate(operation, cause_);
  return error_;
}

absl::Status ErrorState::Annotate(std::string_view operation,
                                  const absl::Status& status) const {
  return {status.code(), absl::StrCat(operation, " on group \"", group_,
                                      "\": ", status.message())};
}

}  // namespace weft
