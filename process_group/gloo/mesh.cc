#include "weft/process_group/gloo/mesh.h"

#include <sched.h>
#include <sys/socket.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/strings/str_cat.h"
#include "gloo/transport/pair.h"
#include "gloo/transport/tcp/device.h"
#include "weft/base/context.h"
#include "weft/base/file_descriptor.h"
#include "weft/base/mutex.h"
#include "weft/base/status_macros.h"
#include "weft/base/thread.h"
#include "weft/net/address.h"
#include "weft/net/resolve.h"
#include "weft/net/socket.h"
#include "weft/process_group/gloo/addresses.h"
#include "weft/process_group/gloo/calls.h"
#include "weft/process_group/gloo/pair.h"

namespace weft::gloo {
namespace {

// Gloo reads 0 and max() as "now", and multiplies what it is given.
constexpr std::chrono::hours kNever(24 * 365 * 10);

// Gloo's I/O thread takes its signal mask and its policy from the thread that
// makes the device. Under SCHED_BATCH it does not preempt the thread that woke
// it, which is usually about to post more.
absl::Status Listen(const Rendezvous& rendezvous, const std::string& address,
                    const std::optional<PortRange>& ports,
                    const std::vector<int>& peers,
                    std::shared_ptr<Context>& context) {
  const sched_param priority = {};
  sched_setscheduler(0, SCHED_BATCH, &priority);
  // With no descriptor to spare, Gloo would blame the address.
  WEFT_RETURN_IF_ERROR(
      FileDescriptor::Adopt(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0),
                            "opening a socket for Gloo")
          .status());
  std::shared_ptr<::gloo::transport::Device> device;
  WEFT_RETURN_IF_ERROR(Catching([&] {
    ::gloo::transport::tcp::attr attr;
    // A new pair listens on any port, until that socket has been replaced.
    attr.hostname = ports ? "127.0.0.1" : address;
    device = ::gloo::transport::tcp::CreateDevice(attr);
    context = device->createContext(rendezvous.rank(), rendezvous.size());
    context->setTimeout(kNever);
  }));
  for (const int peer : peers) {
    WEFT_RETURN_IF_ERROR(
        Catching([&] { CreatePair(*device, *context, peer); }));
    if (!ports) continue;
    WEFT_ASSIGN_OR_RETURN(const auto local,
                          net::Resolve({address, 0}, Never()));
    WEFT_ASSIGN_OR_RETURN(
        const net::Socket listener,
        WithContext(
            absl::StrCat("Gloo takes a port for each of this rank's peers, ",
                         peers.size(), " in all"),
            net::Socket::Listen(local.front(), ports)));
    WEFT_RETURN_IF_ERROR(Catching(
        [&] { ReplaceListener(*context->getPair(peer), listener.fd()); }));
  }
  return absl::OkStatus();
}

// A connection to be made.
struct Link {
  ::gloo::transport::Pair* pair = nullptr;
  std::string far_end;
  std::string what;  // For errors.
  bool pending = false;
};

// `encoded` is what `peer` published.
absl::StatusOr<Link> LinkTo(const Rendezvous& rendezvous,
                            const std::string& address, int peer,
                            std::string_view encoded, Context& context) {
  const int rank = rendezvous.rank();
  const auto entry = DecodeAddress(encoded, rank, rendezvous.size());
  if (!entry) {
    return absl::DataLossError(absl::StrCat(
        "rank ", rendezvous.group_rank(peer), " sent a malformed address"));
  }
  Link link = {
      .pair = context.getPair(peer).get(),
      .far_end = entry->end,
      .what = absl::StrCat(
          "connecting rank ", rendezvous.group_rank(rank), " at ", address,
          " to rank ", rendezvous.group_rank(peer), " at ", entry->address)};
  if (IsIpv6(entry->address) != IsIpv6(address)) {
    return absl::FailedPreconditionError(
        absl::StrCat(link.what,
                     ": one is IPv4 and the other IPv6; set WEFT_INTERFACE to "
                     "addresses of one family"));
  }
  return link;
}

// The side that dials first waits for a turn of Gloo's event loop, up to 10 ms,
// so several threads connect at once. Each takes the lowest peer that is left,
// which keeps ranks from waiting for each other in a cycle.
class Connector {
 public:
  explicit Connector(std::vector<Link> links) : links_(std::move(links)) {}

  absl::Status Run() {
    std::vector<std::jthread> helpers;
    for (size_t i = 1; i < std::min(links_.size(), kMostAtOnce); ++i) {
      auto helper = StartThread("weft-connect", [this] { Work(); });
      if (helper.ok()) helpers.push_back(*std::move(helper));
    }
    Work();
    helpers.clear();
    const MutexLock lock(mutex_);
    return status_;
  }

  // Makes Run return. Gives the first connection that was being made, if any.
  std::string Stop() {
    std::vector<const Link*> pending;
    {
      const MutexLock lock(mutex_);
      taken_ = links_.size();
      for (const Link& link : links_) {
        if (link.pending) pending.push_back(&link);
      }
    }
    for (const Link* link : pending)
      Catching([&] { link->pair->close(); }).IgnoreError();
    return pending.empty() ? "connecting" : pending[0]->what;
  }

 private:
  static constexpr size_t kMostAtOnce = 16;

  void Work() {
    MutexLock lock(mutex_);
    while (taken_ < links_.size()) {
      Link& link = links_[taken_++];
      link.pending = true;
      lock.Unlock();
      const absl::Status status = Catching([&] {
        link.pair->connect({link.far_end.begin(), link.far_end.end()});
      });
      lock.Lock();
      link.pending = false;
      if (status.ok() || !status_.ok()) continue;
      status_ = absl::UnavailableError(
          absl::StrCat(link.what, ": ", status.message()));
      lock.Unlock();
      Stop();
      return;
    }
  }

  Mutex mutex_;
  std::vector<Link> links_;  // The mutex guards their `pending`.
  size_t taken_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::shared_ptr<Context>> ConnectMesh(
    const Rendezvous& rendezvous, const std::string& address,
    const std::optional<PortRange>& ports, const std::vector<int>& peers) {
  std::shared_ptr<Context> context;
  WEFT_RETURN_IF_ERROR(rendezvous.RunInterruptibly(
      absl::StrCat("listening on ", address),
      [&] { return Listen(rendezvous, address, ports, peers, context); },
      [] {}));

  std::vector<std::string> ends(rendezvous.size());
  for (const int peer : peers) {
    const std::vector<char> bytes = context->getPair(peer)->address().bytes();
    ends[peer].assign(bytes.begin(), bytes.end());
  }
  WEFT_ASSIGN_OR_RETURN(
      const auto published,
      rendezvous.AllGather("gloo", EncodeAddresses(address, ends)));

  std::vector<Link> links;
  for (const int peer : peers) {
    WEFT_ASSIGN_OR_RETURN(
        links.emplace_back(),
        LinkTo(rendezvous, address, peer, published[peer], *context));
  }
  Connector connector(std::move(links));
  std::string stuck;
  absl::Status status = rendezvous.RunInterruptibly(
      "it", [&] { return connector.Run(); }, [&] { stuck = connector.Stop(); });
  if (status.ok()) return context;
  if (!absl::IsDeadlineExceeded(status)) return status;
  return absl::DeadlineExceededError(
      absl::StrCat(stuck, ": ", status.message()));
}

}  // namespace weft::gloo
