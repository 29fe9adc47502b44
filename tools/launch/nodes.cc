#include "weft/tools/launch/nodes.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "weft/base/deadline.h"
#include "weft/base/parse.h"
#include "weft/base/status_macros.h"
#include "weft/base/variable.h"
#include "weft/net/address.h"
#include "weft/store/prefix_store.h"

namespace weft::launch {
namespace {

// A verdict is one of these, then the node infos, one a line, or the reason.
constexpr std::string_view kStart = "start\n";
constexpr std::string_view kRefuse = "refuse\n";

// How long node 0 keeps the store up for the others to read a refusal.
constexpr absl::Duration kTimeToHear = absl::Seconds(2);

std::array<std::string, 4> SplitInFour(std::string_view text) {
  std::vector<std::string> parts =
      absl::StrSplit(text, absl::MaxSplits('\t', 3));
  parts.resize(4);
  return {parts[0], parts[1], parts[2], parts[3]};
}

int NumberOr(std::string_view text, int otherwise) {
  int number = 0;
  return absl::SimpleAtoi(text, &number) ? number : otherwise;
}

std::string Encode(const Failure& failure) {
  return absl::StrCat(failure.exit_code, "\t", failure.interrupt, "\t",
                      static_cast<int>(failure.cause), " ", failure.leaving,
                      "\t", failure.message);
}

Failure DecodeFailure(std::string_view text) {
  const auto [exit_code, interrupt, blame, message] = SplitInFour(text);
  const std::pair<std::string, std::string> parts = absl::StrSplit(blame, ' ');
  return {message, std::clamp(NumberOr(exit_code, 1), 1, 255),
          NumberOr(interrupt, 0), static_cast<Cause>(NumberOr(parts.first, 0)),
          NumberOr(parts.second, 0)};
}

Failure OnNode(std::string_view who, Failure failure) {
  failure.message = absl::StrCat(who, ": ", failure.message);
  return failure;
}

// Letters for what is true, a tab, and the failure or else the death.
std::string Encode(std::string_view who, const Outcome& outcome) {
  const std::optional<Failure>& worst =
      outcome.failure ? outcome.failure : outcome.death;
  return absl::StrCat(outcome.failure ? "f" : "", outcome.death ? "d" : "",
                      outcome.succeeded ? "s" : "",
                      outcome.last_attempt ? "l" : "", "\t",
                      worst ? Encode(OnNode(who, *worst)) : "");
}

Outcome DecodeOutcome(std::string_view text) {
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(text, absl::MaxSplits('\t', 1));
  const auto has = [&](char c) { return absl::StrContains(parts.first, c); };
  Outcome outcome = {.succeeded = has('s'), .last_attempt = has('l')};
  if (has('f') || has('d')) {
    (has('f') ? outcome.failure : outcome.death) = DecodeFailure(parts.second);
  }
  return outcome;
}

std::string Settings(const Options& options) {
  std::string settings = absl::StrCat("--nodes ", options.nodes);
  if (options.relay) absl::StrAppend(&settings, " --relay");
  if (options.keep_going) absl::StrAppend(&settings, " --keep-going");
  if (options.restarts > 0) {
    absl::StrAppend(&settings, " --restarts ", options.restarts);
  }
  if (!options.clusters.empty()) {
    absl::StrAppend(&settings, " --clusters ",
                    absl::StrJoin(options.clusters, ","));
  }
  if (options.world_size) {
    absl::StrAppend(&settings, " WEFT_WORLD_SIZE=", *options.world_size);
  }
  // Ranks under different names would wait for each other in vain.
  if (const std::string name = NormalizeName(GetVariable("WEFT_JOB"));
      !name.empty()) {
    absl::StrAppend(&settings, " WEFT_JOB=", absl::Utf8SafeCEscape(name));
  }
  return settings;
}

std::string Who(int node) {
  std::array<char, HOST_NAME_MAX + 1> host = {};
  gethostname(host.data(), HOST_NAME_MAX);
  return absl::StrCat("node ", node, " (", host.data(), ", pid ", getpid(),
                      ")");
}

}  // namespace

Nodes::NodeInfo Nodes::NodeInfo::Decode(std::string_view text) {
  const auto [ranks, attempt, settings, who] = SplitInFour(text);
  return {std::clamp(NumberOr(ranks, 0), 0, kMaxRanksPerNode),
          std::clamp(NumberOr(attempt, 0), 0, kMaxRestarts), settings, who};
}

std::string Nodes::NodeInfo::Encode() const {
  return absl::StrCat(ranks, "\t", attempt, "\t", settings, "\t", who);
}

Nodes::Nodes(const Options& options, Endpoint store, std::string token,
             std::function<void(const Failure&)> on_failure)
    : options_(options),
      endpoint_(std::move(store)),
      token_(std::move(token)),
      on_failure_(std::move(on_failure)),
      info_{.ranks = options.ranks,
            .settings = Settings(options),
            .who = Who(options.node_rank)} {}

Nodes::~Nodes() {
  if (connection_) connection_->Close();
}

absl::StatusOr<Assignment> Nodes::Join(int attempt) {
  info_.attempt = attempt;
  const Deadline deadline = DeadlineAfter(options_.timeout);
  WEFT_RETURN_IF_ERROR(Connect());
  WEFT_ASSIGN_OR_RETURN(
      const Store::Exchange claim,
      store_->CompareAndSet(absl::StrCat("node/", options_.node_rank),
                            std::nullopt, info_.Encode(),
                            Lifetime::kConnection));
  if (!claim.swapped) {
    const std::string reason = absl::StrCat(
        "two nodes have --node-rank ", options_.node_rank, ": ",
        NodeInfo::Decode(claim.value.value_or("")).who, " and ", info_.who);
    store_
        ->CompareAndSet("verdict", std::nullopt, absl::StrCat(kRefuse, reason),
                        Lifetime::kStore)
        .IgnoreError();
    return absl::AlreadyExistsError(reason);
  }

  WEFT_ASSIGN_OR_RETURN(const std::string verdict, AgreeOnVerdict(deadline));
  absl::StatusOr<Assignment> assignment = ReadVerdict(verdict);
  if (!assignment.ok() && options_.node_rank == 0) {
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, DeadlineAfter(kTimeToHear),
                        [&] { return OthersHaveLeft(); });
  }
  return assignment;
}

absl::Status Nodes::Connect() {
  auto connection = TcpStore::Connect({endpoint_, token_, options_.timeout});
  if (const absl::Status& status = connection.status(); !status.ok()) {
    return {status.code(),
            absl::StrCat("node ", options_.node_rank,
                         " cannot join node 0: ", status.message(),
                         "; check that node 0 is running, "
                         "with the same --store and WEFT_TOKEN")};
  }
  connection_ = *std::move(connection);
  store_ = std::make_unique<PrefixStore>(connection_, "launch/");
  WEFT_ASSIGN_OR_RETURN(
      subscription_,
      store_->Watch("", {[this](auto key, auto value) { OnChange(key, value); },
                         [this](const absl::Status& why) { OnLost(why); }}));
  return absl::OkStatus();
}

absl::StatusOr<std::string> Nodes::AgreeOnVerdict(Deadline deadline) {
  std::unique_lock lock(mutex_);
  const auto settled = [&] { return verdict_ || !lost_.ok(); };
  changed_.wait_until(lock, deadline, [&] {
    return settled() || Judge(/*out_of_time=*/false);
  });
  if (!settled()) {
    const std::string proposal = *Judge(/*out_of_time=*/true);
    lock.unlock();
    const absl::StatusOr<Store::Exchange> result = store_->CompareAndSet(
        "verdict", std::nullopt, proposal, Lifetime::kStore);
    if (result.ok()) return result->value.value_or(proposal);
    // Node 0 may have left over a verdict that the watch has yet to deliver.
    lock.lock();
    if (!changed_.wait_until(lock, DeadlineAfter(kTimeToHear), settled)) {
      return result.status();
    }
  }
  if (verdict_) return *verdict_;
  return lost_;
}

std::optional<std::string> Nodes::Judge(bool out_of_time) const {
  for (const auto& [node, info] : infos_) {
    if (info.settings != info_.settings) {
      return absl::StrCat(kRefuse, info.who, " was started with ",
                          info.settings, ", but ", info_.who, " with ",
                          info_.settings);
    }
    if (gone_.contains(node)) {
      return absl::StrCat(kRefuse, info.who, " left before the job started");
    }
  }
  if (std::ssize(infos_) == options_.nodes) {
    return absl::StrCat(
        kStart, absl::StrJoin(infos_, "\n", [](std::string* out, auto& entry) {
          out->append(entry.second.Encode());
        }));
  }
  if (!out_of_time) return std::nullopt;

  std::vector<int> missing;
  for (int node = 0; node < options_.nodes; ++node) {
    if (!infos_.contains(node)) missing.push_back(node);
  }
  return absl::StrCat(kRefuse, missing.size() > 1 ? "nodes " : "node ",
                      absl::StrJoin(missing, ", "), " of ", options_.nodes,
                      " did not arrive at ", endpoint_.ToString(), " in ",
                      absl::FormatDuration(options_.timeout), " (WEFT_TIMEOUT)",
                      IsLoopback(endpoint_.host)
                          ? "; other hosts cannot reach a loopback "
                            "address, so give --store one that they can"
                          : "");
}

absl::StatusOr<Assignment> Nodes::ReadVerdict(std::string_view verdict) {
  if (!absl::ConsumePrefix(&verdict, kStart)) {
    return absl::FailedPreconditionError(absl::StripPrefix(verdict, kRefuse));
  }
  std::optional<int> first_rank;
  int world_size = 0;
  int attempt = 0;
  for (const std::string_view text : absl::StrSplit(verdict, '\n')) {
    if (text == info_.Encode()) first_rank = world_size;
    const NodeInfo info = NodeInfo::Decode(text);
    world_size += info.ranks;
    attempt = std::max(attempt, info.attempt);
  }
  if (!first_rank) {
    return absl::FailedPreconditionError(
        absl::StrCat("the job at ", endpoint_.ToString(), " has started with ",
                     NodeInfo::Decode(verdict).settings, ", and ", info_.who,
                     " is not one of them; give each job a port of its own"));
  }
  WEFT_RETURN_IF_ERROR(CheckWorldSize(options_, world_size));
  return Assignment{*first_rank, world_size, attempt};
}

void Nodes::Report(const Failure& failure) {
  reported_ = true;
  // If this does not get through, the others see this node go without "done".
  sender_
      .Post([this, failure = OnNode(info_.who, failure)] {
        const auto propose = [&](std::optional<std::string_view> expected) {
          return store_->CompareAndSet("failure", expected, Encode(failure),
                                       Lifetime::kStore);
        };
        absl::StatusOr<Store::Exchange> last = propose(std::nullopt);
        while (last.ok() && last->value &&
               failure.Replaces(DecodeFailure(*last->value))) {
          last = propose(*last->value);
        }
      })
      .IgnoreError();
}

absl::Status Nodes::Finish(const Outcome& outcome) {
  return sender_.Post([this, text = Encode(info_.who, outcome)] {
    store_->Set(absl::StrCat("done/", options_.node_rank), text).IgnoreError();
  });
}

std::optional<Outcome> Nodes::AwaitOutcome(absl::Duration wait) {
  std::unique_lock lock(mutex_);
  const auto interrupted = [&] { return failure_ && failure_->interrupt != 0; };
  if (!changed_.wait_until(lock, DeadlineAfter(wait), [&] {
        return concluded_ || interrupted() || !lost_.ok() ||
               HasPassed(give_up_at_);
      })) {
    return std::nullopt;
  }
  Outcome outcome = outcome_;
  if (failure_) outcome.failure = failure_;
  outcome.interrupted = interrupted();
  outcome.last_attempt |= !concluded_ || interrupted();
  return outcome;
}

void Nodes::AwaitEndOfStore() {
  if (options_.node_rank == 0) return;
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, DeadlineAfter(options_.timeout),
                      [&] { return !lost_.ok(); });
}

std::optional<Failure> Nodes::Leave(absl::Duration timeout) {
  std::unique_lock lock(mutex_);
  const auto may_leave = [&] {
    const bool heard = done_.contains(options_.node_rank) &&
                       (!reported_ || failure_ || concluded_);
    const bool settled =
        !failure_ || failure_->cause != Cause::kReaction || AllHaveEnded();
    return !lost_.ok() ||
           (heard && settled && (options_.node_rank != 0 || OthersHaveLeft()));
  };
  // The others' ranks may run for as long as they like.
  const absl::Duration limit =
      options_.node_rank == 0 ? kLongestTimeout : options_.timeout;
  changed_.wait_until(lock, DeadlineAfter(limit), [&] {
    return may_leave() || reported_ || failure_ || concluded_;
  });
  changed_.wait_until(lock, DeadlineAfter(timeout), may_leave);
  return failure_;
}

bool Nodes::OthersHaveLeft() const { return gone_.size() + 1 >= infos_.size(); }

void Nodes::OnChange(std::string_view key,
                     std::optional<std::string_view> value) {
  const std::lock_guard lock(mutex_);
  if (absl::ConsumePrefix(&key, "node/")) {
    const int node = NumberOr(key, -1);
    // Who is in the job is settled by the verdict.
    if (value && !verdict_) infos_.emplace(node, NodeInfo::Decode(*value));
    if (!value && infos_.contains(node)) NoteGone(node);
  } else if (absl::ConsumePrefix(&key, "done/") && value) {
    NoteDone(NumberOr(key, -1), DecodeOutcome(*value));
  } else if (key == "verdict" && value) {
    verdict_ = *value;
  } else if (key == "failure" && value) {
    NoteFailure(DecodeFailure(*value));
  }
  changed_.notify_all();
}

void Nodes::OnLost(const absl::Status& why) {
  const std::lock_guard lock(mutex_);
  lost_ = absl::UnavailableError(
      absl::StrCat(infos_.contains(0) ? infos_[0].who : "node 0",
                   " has died, or cannot be reached: ", why.message()));
  NoteFailure({std::string(lost_.message())});
  changed_.notify_all();
}

void Nodes::NoteFailure(const Failure& failure) {
  if (concluded_) return;
  if (failure_) {
    if (failure.Replaces(*failure_)) failure_ = failure;
    return;
  }
  failure_ = failure;
  give_up_at_ = DeadlineAfter(options_.grace + options_.timeout + kTimeToHear);
  on_failure_(failure);
}

void Nodes::NoteGone(int node) {
  gone_.insert(node);
  if (concluded_ || (done_.contains(node) && !stays())) return;
  const Failure death = {
      absl::StrCat(infos_[node].who, " has died, or cannot be reached")};
  if (!options_.keep_going || node == 0) NoteFailure(death);
  if (!outcome_.death) outcome_.death = death;
  outcome_.last_attempt = true;
  Conclude();
}

void Nodes::NoteDone(int node, const Outcome& outcome) {
  done_.insert(node);
  if (!outcome_.failure) outcome_.failure = outcome.failure;
  if (!outcome_.death) outcome_.death = outcome.death;
  outcome_.succeeded |= outcome.succeeded;
  outcome_.last_attempt |= outcome.last_attempt;
  Conclude();
}

void Nodes::Conclude() { concluded_ = stays() && AllHaveEnded(); }

bool Nodes::AllHaveEnded() const {
  return std::ranges::all_of(infos_, [&](const auto& entry) {
    return done_.contains(entry.first) || gone_.contains(entry.first);
  });
}

}  // namespace weft::launch
