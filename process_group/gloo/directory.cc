#include "weft/process_group/gloo/directory.h"

#include <algorithm>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "weft/base/deadline.h"
#include "weft/base/mutex.h"
#include "weft/base/out_of_memory.h"
#include "weft/base/status_macros.h"
#include "weft/base/wire.h"
#include "weft/net/token.h"
#include "weft/store/meeting.h"

namespace weft::gloo {
namespace {

std::string AddressKey(int rank) { return absl::StrCat("address/", rank); }
std::string TicketsFor(int rank) { return absl::StrCat("tickets/", rank, "/"); }

}  // namespace

struct Directory::Shared {
  using Prepared = std::vector<std::pair<int, absl::StatusOr<Dialable>>>;

  static absl::StatusOr<Dialable> FromRecord(std::string_view record) {
    WEFT_ASSIGN_OR_RETURN(const Endpoint endpoint, Endpoint::Parse(record));
    WEFT_ASSIGN_OR_RETURN(const auto addresses,
                          net::Resolve(endpoint, Never()));
    Dialable dialable = {addresses[0]};
    WEFT_ASSIGN_OR_RETURN(dialable.ticket.hello, NewToken());
    WEFT_ASSIGN_OR_RETURN(dialable.ticket.reply, NewToken());
    return dialable;
  }

  // One request, unless a rank has left and its record with it.
  void LookUp(absl::Span<const int> peers, Prepared& prepared) const {
    std::vector<std::string> keys(peers.size());
    std::ranges::transform(peers, keys.begin(), AddressKey);
    if (const auto records = store->MultiGet(keys, absl::ZeroDuration());
        records.ok()) {
      for (size_t i = 0; i < peers.size(); ++i) {
        prepared.emplace_back(peers[i], FromRecord((*records)[i]));
      }
    } else if (peers.size() > 1) {
      LookUp(peers.first(peers.size() / 2), prepared);
      LookUp(peers.subspan(peers.size() / 2), prepared);
    } else {
      prepared.emplace_back(
          peers[0], absl::UnavailableError(absl::StrCat(
                        "cannot look it up: ", records.status().message())));
    }
  }

  // All at once, since the store may be far away.
  void PrepareWanted() {
    MutexLock lock(mutex);
    const std::vector<int> peers = std::exchange(wanted, {});
    lock.Unlock();
    Prepared prepared;
    LookUp(peers, prepared);
    std::vector<Store::Entry> tickets;
    std::vector<std::string> keys;
    for (const auto& [peer, dialable] : prepared) {
      if (!dialable.ok()) continue;
      keys.push_back(TicketKey(peer));
      tickets.emplace_back(keys.back(), WireEncode(dialable->ticket));
    }
    const absl::Status sent = store->MultiSet(tickets, Lifetime::kConnection);
    Add([&](News& all) {
      for (auto& [peer, dialable] : prepared) {
        if (dialable.ok() && !sent.ok()) dialable = sent;
        all.prepared.emplace_back(peer, std::move(dialable));
      }
    });
    store->MultiDelete(keys).IgnoreError();
  }

  std::string TicketKey(int peer) const {
    return absl::StrCat(TicketsFor(peer), rank);
  }

  // Runs `step`, which calls Add, on a thread that must not see an exception.
  void Report(absl::FunctionRef<void()> step) {
    const absl::Status status = CatchOutOfMemory([&] {
      step();
      return absl::OkStatus();
    });
    if (!status.ok()) Add([](News& all) { all.incomplete = true; });
  }

  void Add(absl::FunctionRef<void(News&)> add) {
    MutexLock lock(mutex);
    add(news);
    lock.Unlock();
    on_news();
  }

  const std::shared_ptr<Store> store;
  const int rank;
  const std::function<void()> on_news;

  Mutex mutex;
  News news ABSL_GUARDED_BY(mutex);
  std::vector<int> wanted ABSL_GUARDED_BY(mutex);  // If any, a task is queued.
};

absl::StatusOr<std::unique_ptr<Directory>> Directory::Open(
    std::shared_ptr<Store> store, int rank, const Endpoint& listener,
    Background background, std::function<void()> on_news) {
  std::unique_ptr<Directory> directory(new Directory);
  directory->background_ = std::move(background);
  directory->shared_.reset(
      new Shared{std::move(store), rank, std::move(on_news)});
  Shared& shared = *directory->shared_;
  const auto on_ticket = [&shared](std::string_view key,
                                   std::optional<std::string_view> value) {
    shared.Report([&] {
      const int peer = Meeting::SplitKey(key).second;
      if (Ticket ticket; peer >= 0 && value && WireDecode(*value, ticket)) {
        shared.Add([&](News& all) { all.tickets.emplace_back(peer, ticket); });
      }
    });
  };
  WEFT_ASSIGN_OR_RETURN(
      directory->subscription_,
      shared.store->Watch(TicketsFor(rank),
                          {.on_change = on_ticket, .reports = Reports::kSets}));
  WEFT_RETURN_IF_ERROR(shared.store->Set(AddressKey(rank), listener.ToString(),
                                         Lifetime::kConnection));
  return directory;
}

void Directory::Prepare(int peer) {
  MutexLock lock(shared_->mutex);
  shared_->wanted.push_back(peer);
  if (shared_->wanted.size() > 1) return;
  lock.Unlock();
  background_(
      [shared = shared_] { shared->Report([&] { shared->PrepareWanted(); }); });
}

Directory::News Directory::TakeNews() {
  const MutexLock lock(shared_->mutex);
  return std::exchange(shared_->news, {});
}

}  // namespace weft::gloo
