#include "weft/tools/launch/nodes.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "weft/base/deadline.h"
#include "weft/base/parse.h"
#include "weft/base/status_macros.h"
#include "weft/base/variable.h"
#include "weft/base/wire.h"
#include "weft/net/address.h"
#include "weft/store/prefix_store.h"

namespace weft::launch {
namespace {

// A verdict is one of these, then the list of node infos, or the reason as
// text. So a launcher of any version can show a refusal.
constexpr std::string_view kStart = "start\n";
constexpr std::string_view kRefuse = "refuse\n";

// How long node 0 keeps the store up for the others to read a refusal.
constexpr absl::Duration kTimeToHear = absl::Seconds(2);

// One that makes no sense is still a failure.
Failure DecodeFailure(std::string_view record) {
  Failure failure;
  if (!WireDecode(record, failure)) return {"a node sent a malformed record"};
  failure.exit_code = std::clamp(failure.exit_code, 1, 255);
  return failure;
}

Outcome DecodeOutcome(std::string_view record) {
  Outcome outcome;
  if (!WireDecode(record, outcome)) return {.failure = DecodeFailure("")};
  for (std::optional<Failure>* part : {&outcome.failure, &outcome.death}) {
    if (*part) (*part)->exit_code = std::clamp((*part)->exit_code, 1, 255);
  }
  return outcome;
}

bool IsInterrupt(const std::optional<Failure>& failure) {
  return failure && failure->interrupt != 0;
}

Failure OnNode(std::string_view who, Failure failure) {
  failure.message = absl::StrCat(who, ": ", failure.message);
  return failure;
}

// Nothing if it is not of this version.
std::optional<NodeInfo> DecodeInfo(std::string_view record) {
  NodeInfo info;
  if (!WireDecode(record, info) || info.version != NodeInfo::kVersion ||
      info.ranks < 0 || info.ranks > kMaxRanksPerNode || info.attempt < 0 ||
      info.attempt > kMaxRestarts) {
    return std::nullopt;
  }
  return info;
}

absl::Status OtherVersion(const NodeInfo& self, int node) {
  return absl::FailedPreconditionError(
      absl::StrCat(self.who, " speaks version ", self.version,
                   " of weft_run's protocol, and node ", node,
                   " another; run the same release of Weft on every host"));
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
      const std::optional<std::string> twin,
      meeting_->Claim("node", options_.node_rank, WireEncode(info_)));
  if (twin) {
    const std::string reason =
        absl::StrCat("two nodes have --node-rank ", options_.node_rank, ": ",
                     DecodeInfo(*twin)
                         .value_or(NodeInfo{.who = "one of another release"})
                         .who,
                     " and ", info_.who);
    Propose(absl::StrCat(kRefuse, reason)).IgnoreError();
    return absl::AlreadyExistsError(reason);
  }

  WEFT_ASSIGN_OR_RETURN(const std::string verdict, AgreeOnVerdict(deadline));
  absl::StatusOr<Assignment> assignment = ReadVerdict(verdict);
  if (!assignment.ok() && options_.node_rank == 0) {
    const Deadline heard = DeadlineAfter(kTimeToHear);
    const MutexLock lock(mutex_);
    while (!OthersHaveLeft() && changed_.WaitUntil(mutex_, heard)) {
    }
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
  return meeting_.emplace(*store_).Watch(
      "", std::bind_front(&Nodes::OnChange, this),
      std::bind_front(&Nodes::OnLost, this));
}

// Returns the verdict that stands.
absl::StatusOr<std::string> Nodes::Propose(std::string_view verdict) {
  WEFT_ASSIGN_OR_RETURN(const Store::Exchange result,
                        store_->CompareAndSet("verdict", std::nullopt, verdict,
                                              Lifetime::kStore));
  return result.value.value_or(std::string(verdict));
}

absl::StatusOr<std::string> Nodes::AgreeOnVerdict(Deadline deadline) {
  std::vector<int> nodes(options_.nodes);
  std::iota(nodes.begin(), nodes.end(), 0);
  const auto all = meeting_->Gather("node", nodes, deadline);
  const absl::Status refusal = all.ok() && !all->missing.empty()
                                   ? DidNotArrive(all->missing)
                                   : all.status();
  std::string proposal = refusal.ok()
                             ? absl::StrCat(kStart, WireEncode(all->records))
                             : absl::StrCat(kRefuse, refusal.message());

  MutexLock lock(mutex_);
  absl::StatusOr<std::string> verdict;
  if (!verdict_ && lost_.ok()) {
    lock.Unlock();
    verdict = Propose(proposal);
    lock.Lock();
    // Node 0 may have left over a verdict that the watch has yet to deliver.
    const Deadline heard = DeadlineAfter(kTimeToHear);
    while (!verdict.ok() && !verdict_ && lost_.ok() &&
           changed_.WaitUntil(mutex_, heard)) {
    }
  }
  // What a node of another version has proposed would explain nothing.
  if (absl::IsFailedPrecondition(refusal)) return proposal;
  if (verdict_) return *verdict_;
  return verdict.ok() || lost_.ok() ? verdict : lost_;
}

absl::Status Nodes::DidNotArrive(const std::vector<int>& missing) const {
  return absl::DeadlineExceededError(absl::StrCat(
      missing.size() > 1 ? "nodes " : "node ", absl::StrJoin(missing, ", "),
      " of ", options_.nodes, " did not arrive at ", endpoint_.ToString(),
      " in ", absl::FormatDuration(options_.timeout), " (WEFT_TIMEOUT)",
      IsLoopback(endpoint_.host) ? "; other hosts cannot reach a loopback "
                                   "address, so give --store one that they can"
                                 : ""));
}

absl::StatusOr<Assignment> Nodes::ReadVerdict(std::string_view verdict) const {
  if (!absl::ConsumePrefix(&verdict, kStart)) {
    return absl::FailedPreconditionError(absl::StripPrefix(verdict, kRefuse));
  }
  std::vector<std::string_view> records;
  if (!WireDecode(verdict, records)) return OtherVersion(info_, 0);
  std::optional<int> first_rank;
  int world_size = 0;
  int attempt = 0;
  std::string settings;
  for (int node = 0; node < std::ssize(records); ++node) {
    const std::optional<NodeInfo> info = DecodeInfo(records[node]);
    if (!info) return OtherVersion(info_, node);
    if (records[node] == WireEncode(info_)) first_rank = world_size;
    world_size += info->ranks;
    attempt = std::max(attempt, info->attempt);
    settings = info->settings;
  }
  if (!first_rank) {
    return absl::FailedPreconditionError(
        absl::StrCat("the job at ", endpoint_.ToString(), " has started with ",
                     settings, ", and ", info_.who,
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
          return store_->CompareAndSet("failure", expected, WireEncode(failure),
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

absl::Status Nodes::Finish(Outcome outcome) {
  for (std::optional<Failure>* part : {&outcome.failure, &outcome.death}) {
    if (*part) *part = OnNode(info_.who, **part);
  }
  return sender_.Post([this, record = WireEncode(outcome)] {
    store_->Set(Meeting::Key("done", options_.node_rank), record).IgnoreError();
  });
}

std::optional<Outcome> Nodes::AwaitOutcome(absl::Duration wait) {
  const Deadline deadline = DeadlineAfter(wait);
  const MutexLock lock(mutex_);
  while (!concluded_ && !IsInterrupt(failure_) && lost_.ok() &&
         !HasPassed(give_up_at_)) {
    if (HasPassed(deadline)) return std::nullopt;
    changed_.WaitUntil(mutex_, deadline);
  }
  Outcome outcome = outcome_;
  if (failure_) outcome.failure = failure_;
  outcome.interrupted = IsInterrupt(failure_);
  outcome.last_attempt |= !concluded_ || outcome.interrupted;
  return outcome;
}

void Nodes::AwaitEndOfStore() {
  if (options_.node_rank == 0) return;
  const Deadline deadline = DeadlineAfter(options_.timeout);
  const MutexLock lock(mutex_);
  while (lost_.ok() && changed_.WaitUntil(mutex_, deadline)) {
  }
}

std::optional<Failure> Nodes::Leave(absl::Duration timeout) {
  // The others' ranks may run for as long as they like.
  Deadline deadline =
      options_.node_rank == 0 ? Never() : DeadlineAfter(options_.timeout);
  const MutexLock lock(mutex_);
  while (!MayLeave() && !reported_ && !failure_ && !concluded_ &&
         changed_.WaitUntil(mutex_, deadline)) {
  }
  deadline = DeadlineAfter(timeout);
  while (!MayLeave() && changed_.WaitUntil(mutex_, deadline)) {
  }
  return failure_;
}

bool Nodes::MayLeave() const {
  const bool heard = done_.contains(options_.node_rank) &&
                     (!reported_ || failure_ || concluded_);
  const bool settled =
      !failure_ || failure_->cause != Cause::kReaction || AllHaveEnded();
  return !lost_.ok() ||
         (heard && settled && (options_.node_rank != 0 || OthersHaveLeft()));
}

bool Nodes::OthersHaveLeft() const { return gone_.size() + 1 >= names_.size(); }

absl::Status Nodes::OnChange(std::string_view step, int node,
                             std::optional<std::string_view> record) {
  const MutexLock lock(mutex_);
  changed_.NotifyAll();
  if (!record) {
    if (step != "node" || !names_.contains(node)) return absl::OkStatus();
    NoteGone(node);
    return absl::UnavailableError(
        absl::StrCat(names_[node], " left before the job started"));
  }
  // Who is in the job is settled by the verdict.
  if (step == "node" && !verdict_) return NoteArrival(node, *record);
  if (step == "done") NoteDone(node, DecodeOutcome(*record));
  if (step == "failure") NoteFailure(DecodeFailure(*record));
  if (step != "verdict") return absl::OkStatus();
  verdict_ = *record;
  return absl::AbortedError("another node has given the verdict");
}

void Nodes::OnLost(const absl::Status& why) {
  const MutexLock lock(mutex_);
  lost_ = absl::UnavailableError(
      absl::StrCat(names_.contains(0) ? names_[0] : "node 0",
                   " has died, or cannot be reached: ", why.message()));
  meeting_->Abort(lost_);
  NoteFailure({std::string(lost_.message())});
  changed_.NotifyAll();
}

absl::Status Nodes::NoteArrival(int node, std::string_view record) {
  const std::optional<NodeInfo> info = DecodeInfo(record);
  names_.emplace(node, info ? info->who : absl::StrCat("node ", node));
  if (!info) return OtherVersion(info_, node);
  if (info->settings == info_.settings) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(info->who, " was started with ", info->settings, ", but ",
                   info_.who, " with ", info_.settings));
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
      absl::StrCat(names_[node], " has died, or cannot be reached")};
  if (!options_.keep_going || node == 0) NoteFailure(death);
  if (!outcome_.death) outcome_.death = death;
  outcome_.last_attempt = true;
  concluded_ = stays() && AllHaveEnded();
}

void Nodes::NoteDone(int node, const Outcome& outcome) {
  done_.insert(node);
  if (!outcome_.failure) outcome_.failure = outcome.failure;
  if (!outcome_.death) outcome_.death = outcome.death;
  outcome_.succeeded |= outcome.succeeded;
  outcome_.last_attempt |= outcome.last_attempt;
  concluded_ = stays() && AllHaveEnded();
}

bool Nodes::AllHaveEnded() const {
  return std::ranges::all_of(names_, [&](const auto& entry) {
    mutex_.AssertHeld();
    return done_.contains(entry.first) || gone_.contains(entry.first);
  });
}

}  // namespace weft::launch
