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
#include "weft/process_group/rendezvous.h"
#include "weft/store/prefix_store.h"

namespace weft {
namespace {

// Stands in for the group until it exists, and ends the rendezvous if a member
// dies or gives up.
class Placeholder final : public Liaison::Client {
 public:
  Placeholder(Liaison& liaison, const Rendezvous& rendezvous)
      : liaison_(liaison), rendezvous_(rendezvous) {
    liaison_.Attach(this);
  }
  ~Placeholder() { liaison_.Attach(nullptr); }

  void OnFailure(const absl::Status& cause) override {
    rendezvous_.Abort(cause);
  }
  void OnFarewell(int, int64_t, int64_t) override {}
  Progress progress() override { return {}; }
  std::vector<Waiting> waiting() override {
    return {{.operation = "the rendezvous",
             .sequence = kMakingGroup,
             .duration = absl::Now() - start_}};
  }

 private:
  const absl::Time start_ = absl::Now();
  Liaison& liaison_;
  const Rendezvous& rendezvous_;
};

std::vector<Member> MembersOf(absl::Span<const Profile> profiles) {
  std::vector<Member> members;
  members.reserve(profiles.size());
  for (const Profile& profile : profiles) members.push_back(profile.member);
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

std::string GroupFactory::NextId(std::string_view name,
                                 absl::Span<const int> ranks) {
  std::vector<int64_t> identity(ranks.begin(), ranks.end());
  identity.push_back(-1);
  for (const char c : name) identity.push_back(static_cast<unsigned char>(c));
  const uint64_t digest = ListDigest(identity);
  std::lock_guard lock(mutex_);
  return absl::StrCat(absl::Hex(digest), ".", made_[digest]++);
}

absl::StatusOr<std::unique_ptr<ProcessGroup>> GroupFactory::Create(
    std::string_view name, absl::Span<const int> ranks,
    const GroupOptions& chosen) {
  auto assembled = Assemble(name, ranks, chosen);
  if (!assembled.ok()) {
    return WithContext(absl::StrCat("making group \"", name, "\""),
                       watchdog_->ExplainLoss(assembled.status()));
  }
  std::unique_ptr<ProcessGroup> group = *std::move(assembled);
  if (!options_.dump_directory.empty()) {
    group->DumpOnFailure(
        std::filesystem::path(options_.dump_directory) /
        FileName(group->members()[group->rank()], groups_++, name));
  }
  std::lock_guard lock(mutex_);
  if (chosen.is_main && main_.expired()) main_ = group->liaison();
  return group;
}

// Making the new group can fail on only some ranks, if another rank dies then.
// So they muster again, and keep it only if it works for all of them. They
// first try in haste, in case a rank stops, and if none has, again with time to
// spare.
absl::StatusOr<std::unique_ptr<ProcessGroup>> GroupFactory::Shrink(
    ProcessGroup& group, std::optional<absl::Duration> patience) {
  const std::shared_ptr<Liaison>& liaison = group.liaison();
  if (liaison == nullptr) {
    return absl::InvalidArgumentError("it is not a group of this job");
  }
  std::unique_lock lock(mutex_);
  const bool is_main = main_.lock() == liaison;
  lock.unlock();

  group.Abort("it shrinks the group");
  bool dropped_some = false;
  bool in_haste = false;
  std::vector<int> members;
  absl::StatusOr<std::unique_ptr<ProcessGroup>> made;
  while (true) {
    WEFT_ASSIGN_OR_RETURN(
        const Survivors survivors,
        liaison->Muster(made.ok(), patience.value_or(options_.timeout),
                        /*drop_absent=*/patience.has_value()));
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
         .haste = in_haste && patience ? *patience : absl::InfiniteDuration()});
  }
  if (!is_main) return made;
  // Rank 0 must not keep its store up for a rank that may never leave.
  if (!dropped_some && (*made)->status().ok()) watchdog_->NoteRecovery();
  lock.lock();
  main_ = (*made)->liaison();
  return made;
}

absl::Status GroupFactory::Explain(const absl::Status& error,
                                   const Rendezvous& rendezvous,
                                   absl::Span<const Profile> profiles) {
  std::string advice;
  if (const std::vector<int> absent = rendezvous.absent(); !absent.empty()) {
    advice = watchdog_->Locate(MembersOf(profiles), absent);
  } else if (absl::StrContains(error.message(), std::strerror(EMFILE)) &&
             !absl::StrContains(error.message(), "ulimit")) {
    advice = absl::StrCat("raise `ulimit -n` for job ",
                          watchdog_->profile(options_.rank).Describe());
  } else {
    return absl::IsUnavailable(error) ? rendezvous.Explain(error) : error;
  }
  return {error.code(), absl::StrCat(error.message(), "; ", advice)};
}

absl::StatusOr<std::unique_ptr<ProcessGroup>> GroupFactory::Assemble(
    std::string_view name, absl::Span<const int> ranks,
    const GroupOptions& chosen) {
  const absl::Duration timeout = chosen.timeout.value_or(options_.timeout);
  const std::string id = NextId(name, ranks);
  const int rank =
      static_cast<int>(std::ranges::find(ranks, options_.rank) - ranks.begin());
  std::vector<Profile> profiles;
  for (const int job_rank : ranks)
    profiles.push_back(watchdog_->profile(job_rank));

  WEFT_ASSIGN_OR_RETURN(
      const std::shared_ptr<Liaison> liaison,
      CreateStoreLiaison(watchdog_, {id, std::string(name), MembersOf(profiles),
                                     rank, chosen.is_main}));
  WEFT_ASSIGN_OR_RETURN(
      Rendezvous rendezvous,
      Rendezvous::Create(
          std::make_shared<PrefixStore>(watchdog_->store(),
                                        absl::StrCat("groups/", id, "/setup/")),
          rank, static_cast<int>(ranks.size()), timeout, chosen.haste));

  absl::StatusOr<std::unique_ptr<Backend>> backend;
  {
    const Placeholder placeholder(*liaison, rendezvous);
    backend = ComposeBackend(options_, accelerator_, watchdog_->link().address,
                             rendezvous, absl::MakeSpan(profiles));
    // No rank may use the group, or leave it, while another is still
    // connecting.
    if (backend.ok()) {
      const absl::Status ready = rendezvous.AllGather("ready", "").status();
      if (!ready.ok()) backend = ready;
    }
    // Explaining takes seconds, in which a rank in haste would be left behind.
    if (!backend.ok() && chosen.haste >= timeout)
      backend = Explain(backend.status(), rendezvous, profiles);
  }
  if (!backend.ok()) {
    liaison->ReportFailure(backend.status(), std::nullopt);
    // Deleting its keys waits for the store, which may be why this failed.
    watchdog_->InBackground([rendezvous = std::move(rendezvous)] {});
    return backend.status();
  }
  return ProcessGroup::Create(std::string(name), MembersOf(profiles),
                              *std::move(backend), timeout, liaison);
}

}  // namespace weft
