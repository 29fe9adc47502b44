#include "weft/job/group_factory.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "weft/base/context.h"
#include "weft/base/status_macros.h"
#include "weft/job/compose.h"
#include "weft/job/membership/store_control_channel.h"
#include "weft/process_group/core/agreement.h"
#include "weft/process_group/core/engine.h"
#include "weft/process_group/rendezvous.h"
#include "weft/store/prefix_store.h"

namespace weft {
namespace {

// Takes the place of the group until it exists, and ends the rendezvous if a
// member dies or gives up.
class Placeholder final : public ControlChannel::Client {
 public:
  Placeholder(ControlChannel& control, const Rendezvous& rendezvous)
      : control_(control), rendezvous_(rendezvous) {
    control_.Attach(this);
  }
  ~Placeholder() { control_.Attach(nullptr); }

  void OnFailure(const absl::Status& cause) override {
    rendezvous_.Abort(cause);
  }
  void OnFarewell(int, int64_t, MessageCounts) override {}
  Progress progress() override { return {}; }
  std::vector<Waiting> waiting() override {
    return {{.operation = "the rendezvous",
             .sequence = kMakingGroup,
             .duration = absl::Now() - start_}};
  }

 private:
  const absl::Time start_ = absl::Now();
  ControlChannel& control_;
  const Rendezvous& rendezvous_;
};

std::vector<Member> MembersOf(absl::Span<const RankInfo> infos) {
  std::vector<Member> members;
  members.reserve(infos.size());
  for (const RankInfo& info : infos) members.push_back(info.member);
  return members;
}

// A name is the user's text, and must not steer a path.
std::string FileName(const Member& self, int64_t number,
                     std::string_view name) {
  std::string safe(name.substr(0, 64));
  std::ranges::replace_if(
      safe, [](char c) { return !absl::ascii_isalnum(c); }, '_');
  return absl::StrCat("rank", self.job_rank, ".pid", self.pid, ".", number, "-",
                      safe);
}

}  // namespace

uint64_t GroupFactory::NextId(std::string_view name,
                              absl::Span<const int> ranks) {
  std::vector<int64_t> identity(ranks.begin(), ranks.end());
  identity.push_back(-1);
  for (const char c : name) identity.push_back(static_cast<unsigned char>(c));
  const uint64_t digest = ListDigest(identity);
  const MutexLock lock(mutex_);
  return ListDigest({static_cast<int64_t>(digest), made_[digest]++});
}

absl::StatusOr<std::unique_ptr<ProcessGroup>> GroupFactory::Create(
    std::string_view name, absl::Span<const int> ranks,
    const GroupOptions& chosen) {
  auto assembled = Assemble(name, ranks, chosen);
  if (!assembled.ok()) {
    return WithContext(absl::StrCat("making group \"", name, "\""),
                       membership_->ExplainLoss(assembled.status()));
  }
  std::unique_ptr<ProcessGroup> group = *std::move(assembled);
  if (!options_.dump_directory.empty()) {
    group->DumpOnFailure(
        std::filesystem::path(options_.dump_directory) /
        FileName(group->members()[group->rank()], groups_++, name));
  }
  const MutexLock lock(mutex_);
  if (chosen.is_main && main_.expired()) main_ = group->control_channel();
  return group;
}

// Making the new group can fail on only some ranks, if another rank dies then.
// So they agree again, and keep it only if it works for all of them. They
// first try in haste, in case a rank stops, and if none has, again with time to
// spare.
absl::StatusOr<std::unique_ptr<ProcessGroup>> GroupFactory::Shrink(
    ProcessGroup& group, std::optional<absl::Duration> timeout) {
  const std::shared_ptr<ControlChannel>& control = group.control_channel();
  if (control == nullptr) {
    return absl::InvalidArgumentError("it is not a group of this job");
  }
  MutexLock lock(mutex_);
  const bool is_main = main_.lock() == control;
  lock.Unlock();

  group.Abort("it shrinks the group");
  bool dropped_some = false;
  bool in_haste = false;
  std::vector<int> members;
  absl::StatusOr<std::unique_ptr<ProcessGroup>> made;
  while (true) {
    WEFT_ASSIGN_OR_RETURN(
        const Survivors survivors,
        control->AgreeOnSurvivors(made.ok(), timeout.value_or(options_.timeout),
                                  /*drop_absent=*/timeout.has_value()));
    dropped_some = dropped_some || survivors.dropped_some;
    if (survivors.ranks == members) {
      if (survivors.all_ready) break;
      if (!in_haste) {
        WEFT_RETURN_IF_ERROR(made.ok() ? (*made)->status() : made.status());
        return absl::UnavailableError(
            "another rank could not make the new group");
      }
    }
    in_haste = survivors.ranks != members;
    members = survivors.ranks;
    std::vector<int> job_ranks;
    job_ranks.reserve(members.size());
    for (const int rank : members) {
      job_ranks.push_back(group.members()[rank].job_rank);
    }
    // Leaving an earlier attempt as a healthy group would wait for its peers.
    if (made.ok()) (*made)->Abort("the group shrinks further");
    made = Create(
        group.name(), job_ranks,
        {.is_main = is_main,
         .timeout = group.timeout(),
         .haste = in_haste && timeout ? *timeout : absl::InfiniteDuration()});
  }
  if (!is_main) return made;
  // Rank 0 must not keep its store up for a rank that may never leave.
  if (!dropped_some && (*made)->status().ok()) membership_->NoteRecovery();
  lock.Lock();
  main_ = (*made)->control_channel();
  return made;
}

absl::Status GroupFactory::Explain(const absl::Status& error,
                                   const Rendezvous& rendezvous,
                                   absl::Span<const RankInfo> infos) {
  std::string advice;
  if (const std::vector<int> absent = rendezvous.absent(); !absent.empty()) {
    advice = membership_->Locate(MembersOf(infos), absent);
  } else if (absl::StrContains(error.message(), std::strerror(EMFILE)) &&
             !absl::StrContains(error.message(), "ulimit")) {
    advice = absl::StrCat("raise `ulimit -n` for job ",
                          membership_->info(options_.rank).Describe());
  } else {
    return absl::IsUnavailable(error) ? rendezvous.Explain(error) : error;
  }
  return {error.code(), absl::StrCat(error.message(), "; ", advice)};
}

absl::StatusOr<std::unique_ptr<Backend>> GroupFactory::Connect(
    uint64_t id, const Rendezvous& rendezvous, absl::Span<RankInfo> infos,
    std::shared_ptr<void>& expected) {
  if (!connections_) {
    WEFT_ASSIGN_OR_RETURN(connections_, Connections::Open(options_, membership_,
                                                          rendezvous, infos));
  }
  std::map<int, int> first_of_host;
  for (int rank = 0; rank < rendezvous.size(); ++rank) {
    Member& member = infos[rank].member;
    member.host_id =
        first_of_host.emplace(connections_->hosts[member.job_rank], rank)
            .first->second;
  }
  // A peer's frames may come before the group exists here.
  expected = connections_->engine->router().Expect(id);
  return ComposeBackend(options_, *connections_, accelerator_, rendezvous,
                        infos);
}

absl::StatusOr<std::unique_ptr<ProcessGroup>> GroupFactory::Assemble(
    std::string_view name, absl::Span<const int> ranks,
    const GroupOptions& chosen) {
  const absl::Duration timeout = chosen.timeout.value_or(options_.timeout);
  const uint64_t number = NextId(name, ranks);
  const std::string id = absl::StrCat(absl::Hex(number));
  const int rank =
      static_cast<int>(std::ranges::find(ranks, options_.rank) - ranks.begin());
  std::vector<RankInfo> infos;
  for (const int job_rank : ranks) infos.push_back(membership_->info(job_rank));

  WEFT_ASSIGN_OR_RETURN(
      const std::shared_ptr<ControlChannel> control,
      CreateStoreControlChannel(
          membership_,
          {id, std::string(name), MembersOf(infos), rank, chosen.is_main}));
  WEFT_ASSIGN_OR_RETURN(
      Rendezvous rendezvous,
      Rendezvous::Create(
          std::make_shared<PrefixStore>(membership_->store(),
                                        absl::StrCat("groups/", id, "/setup/")),
          rank, static_cast<int>(ranks.size()), timeout, chosen.haste));

  absl::StatusOr<std::unique_ptr<Backend>> backend;
  std::shared_ptr<void> expected;
  {
    const Placeholder placeholder(*control, rendezvous);
    backend = Connect(number, rendezvous, absl::MakeSpan(infos), expected);
    // Explaining takes seconds, in which a rank in haste would be left behind.
    if (!backend.ok() && chosen.haste >= timeout)
      backend = Explain(backend.status(), rendezvous, infos);
  }
  if (!backend.ok()) {
    control->ReportFailure(backend.status(), std::nullopt);
    // Deleting its keys waits for the store, which may be why this failed.
    membership_->InBackground([rendezvous = std::move(rendezvous)] {});
    return backend.status();
  }
  return ProcessGroup::Create(std::string(name), MembersOf(infos),
                              *std::move(backend), timeout,
                              {control, connections_->engine, number});
}

}  // namespace weft
