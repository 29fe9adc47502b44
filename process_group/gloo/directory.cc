#include "weft/process_group/gloo/directory.h"

#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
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
  absl::StatusOr<Dialable> Prepare(int peer) const {
    const absl::StatusOr<std::string> record =
        store->Get(AddressKey(peer), absl::ZeroDuration());
    if (!record.ok()) {
      return absl::UnavailableError(
          absl::StrCat("cannot look it up: ", record.status().message()));
    }
    WEFT_ASSIGN_OR_RETURN(const Endpoint endpoint, Endpoint::Parse(*record));
    WEFT_ASSIGN_OR_RETURN(const auto addresses,
                          net::Resolve(endpoint, Never()));
    Dialable dialable = {addresses[0]};
    WEFT_ASSIGN_OR_RETURN(dialable.ticket.hello, NewToken());
    WEFT_ASSIGN_OR_RETURN(dialable.ticket.reply, NewToken());
    WEFT_RETURN_IF_ERROR(store->Set(
        TicketKey(peer), WireEncode(dialable.ticket), Lifetime::kConnection));
    return dialable;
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
  background_([shared = shared_, peer] {
    shared->Report([&] {
      const absl::StatusOr<Dialable> dialable = shared->Prepare(peer);
      shared->Add(
          [&](News& all) { all.prepared.emplace_back(peer, dialable); });
      if (dialable.ok()) {
        shared->store->Delete(shared->TicketKey(peer)).IgnoreError();
      }
    });
  });
}

Directory::News Directory::TakeNews() {
  const MutexLock lock(shared_->mutex);
  return std::exchange(shared_->news, {});
}

}  // namespace weft::gloo
