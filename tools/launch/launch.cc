#include "weft/tools/launch/launch.h"

#include <sys/eventfd.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "weft/base/deadline.h"
#include "weft/base/descriptor_limit.h"
#include "weft/base/file_descriptor.h"
#include "weft/base/status_macros.h"
#include "weft/tools/launch/console.h"
#include "weft/tools/launch/environment.h"
#include "weft/tools/launch/meeting_point.h"
#include "weft/tools/launch/nodes.h"
#include "weft/tools/launch/notices.h"
#include "weft/tools/launch/supervisor.h"

namespace weft::launch {
namespace {

// After an interrupt, how long to wait for the other nodes, and then for the
// reader of the output. With the ranks' one second, that is under two.
constexpr absl::Duration kHurry = absl::Milliseconds(300);

// After any other failure, what the other nodes get beyond their grace.
constexpr absl::Duration kTimeToWindDown = absl::Seconds(5);

// How often a node that is waiting for the others looks for an interrupt.
constexpr absl::Duration kGlance = absl::Milliseconds(50);

bool WillRestart(const Options& options, int attempt, const Outcome& outcome) {
  return outcome.Verdict() && !outcome.last_attempt &&
         attempt < options.restarts;
}

Supervision Plan(const Options& options, const Assignment& assignment,
                 const MeetingPoint& point, DescriptorLimits limits) {
  Supervision plan = {.first_rank = assignment.first_rank,
                      .grace = options.grace,
                      .prefix_stdout = options.prefix_stdout,
                      .keep_going = options.keep_going};
  for (int local = 0; local < options.ranks; ++local) {
    plan.commands.push_back(
        {.arguments = options.command,
         .environment =
             RankEnvironment(options, assignment, local, point.variables),
         .inherits_stdin = assignment.first_rank + local == 0,
         .descriptor_limits = limits});
  }
  return plan;
}

// The whole job's outcome, for a node whose own ranks have ended.
Outcome AwaitOthers(Nodes& nodes, const Interrupts& interrupts,
                    Console& console) {
  while (true) {
    if (const std::optional<Failure> interrupt = interrupts.Take()) {
      nodes.Report(*interrupt);
      return {.failure = interrupt, .interrupted = true, .last_attempt = true};
    }
    if (std::optional<Outcome> outcome = nodes.AwaitOutcome(kGlance)) {
      return *std::move(outcome);
    }
    console.Flush();
  }
}

// `attempt` is this launcher's count, and becomes the one that all agree on.
absl::StatusOr<Outcome> RunAsNode(const Options& options, int& attempt,
                                  const MeetingPoint& point,
                                  DescriptorLimits limits, Console& console) {
  WEFT_ASSIGN_OR_RETURN(
      FileDescriptor event,
      FileDescriptor::Adopt(eventfd(0, EFD_CLOEXEC), "making an eventfd"));
  FailureInbox inbox(std::move(event));
  Nodes nodes(options, point.endpoint, point.token,
              [&](const Failure& failure) { inbox.Post(failure); });

  console.Say(absl::StrCat("node ", options.node_rank, " of ", options.nodes,
                           " is waiting for the others at ",
                           point.endpoint.ToString()));
  console.Flush();
  WEFT_ASSIGN_OR_RETURN(const Assignment assignment, nodes.Join(attempt));
  attempt = assignment.attempt;

  Supervision plan = Plan(options, assignment, point, limits);
  WEFT_ASSIGN_OR_RETURN(const auto notices,
                        Notices::Watch(point.endpoint, point.token));
  plan.notices = notices.get();
  plan.inbox = &inbox;
  plan.on_failure = [&](const Failure& failure) { nodes.Report(failure); };
  // A launcher that died of an interrupt would be one more death to survive.
  std::optional<Interrupts> interrupts;
  if (nodes.stays()) interrupts.emplace();
  Outcome outcome = Supervise(plan, console);
  // Node 0 may be about to wait for long, and its ranks' last lines must not.
  const bool may_block = !outcome.interrupted && !interrupts;
  console.Flush(
      DeadlineAfter(may_block ? kTimeToWindDown : absl::ZeroDuration()));
  WEFT_RETURN_IF_ERROR(nodes.Finish(outcome));
  if (interrupts && !outcome.interrupted) {
    outcome = AwaitOthers(nodes, *interrupts, console);
  }
  interrupts.reset();
  if (WillRestart(options, attempt, outcome)) {
    nodes.AwaitEndOfStore();
    return outcome;
  }
  if (std::optional<Failure> first = nodes.Leave(
          outcome.interrupted ? kHurry : options.grace + kTimeToWindDown)) {
    outcome.failure = std::move(first);
  }
  return outcome;
}

// Each attempt has a store of its own, so none can meet another's keys.
absl::StatusOr<Outcome> Attempt(const Options& options, int& attempt,
                                DescriptorLimits limits, Console& console) {
  WEFT_ASSIGN_OR_RETURN(const MeetingPoint point, MeetingPoint::Open(options));
  if (options.nodes > 1) {
    return RunAsNode(options, attempt, point, limits, console);
  }
  Supervision plan =
      Plan(options, {.world_size = options.ranks, .attempt = attempt}, point,
           limits);
  WEFT_ASSIGN_OR_RETURN(const auto notices,
                        Notices::Watch(point.endpoint, point.token));
  plan.notices = notices.get();
  return Supervise(plan, console);
}

absl::StatusOr<Outcome> Run(Options options, Console& console) {
  WEFT_RETURN_IF_ERROR(ReadVariables(options));
  WEFT_RETURN_IF_ERROR(Validate(options));
  // This process takes four descriptors for each rank. The ranks get the limits
  // that it found, since a program that uses select() depends on them.
  const DescriptorLimits limits = GetDescriptorLimits();
  RaiseDescriptorLimit();
  for (int attempt = 0;; ++attempt) {
    WEFT_ASSIGN_OR_RETURN(Outcome outcome,
                          Attempt(options, attempt, limits, console));
    if (!WillRestart(options, attempt, outcome)) return outcome;
    console.Say(absl::StrCat(outcome.Verdict()->message, "; restart ",
                             attempt + 1, " of ", options.restarts));
    console.Flush();
  }
}

}  // namespace

int Launch(const Options& options) {
  Console console(options.name);
  const absl::StatusOr<Outcome> result = Run(options, console);
  const Outcome outcome =
      result.ok() ? *result
                  : Outcome{Failure{std::string(result.status().message())}};
  // Last, where the eye falls, however much the other ranks have printed since.
  const std::optional<Failure> failure = outcome.Verdict();
  if (failure) {
    console.Say(failure->message);
  } else if (outcome.death) {
    console.Say(
        absl::StrCat("the job finished, though ", outcome.death->message));
  }
  console.Flush(outcome.interrupted ? DeadlineAfter(kHurry) : Deadline::max());
  return failure ? failure->exit_code : 0;
}

}  // namespace weft::launch
