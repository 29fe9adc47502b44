#include "weft/process_group/gloo/mesh.h"

#include <sched.h>

#include <chrono>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "gloo/transport/pair.h"
#include "gloo/transport/tcp/device.h"
#include "weft/base/status_macros.h"
#include "weft/net/address.h"

namespace weft::gloo {
namespace {

using ::gloo::transport::Context;

// Gloo reads 0 and max() as "now", and multiplies what it is given.
constexpr std::chrono::hours kNever(24 * 365 * 10);

// Gloo's I/O thread takes its signal mask and its policy from the thread that
// makes the device. Under SCHED_BATCH it does not preempt the thread that woke
// it, which is usually about to post more.
absl::Status Listen(const Rendezvous& rendezvous, const std::string& address,
                    const std::vector<int>& peers,
                    std::shared_ptr<Context>& context) {
  const sched_param priority = {};
  sched_setscheduler(0, SCHED_BATCH, &priority);
  return Catching([&] {
    ::gloo::transport::tcp::attr attr;
    attr.hostname = address;
    context = ::gloo::transport::tcp::CreateDevice(attr)->createContext(
        rendezvous.rank(), rendezvous.size());
    context->setTimeout(kNever);
    for (const int peer : peers) context->createPair(peer);
  });
}

}  // namespace

absl::StatusOr<std::shared_ptr<Context>> ConnectMesh(
    const Rendezvous& rendezvous, const std::string& address,
    const std::vector<int>& peers) {
  std::shared_ptr<Context> context;
  WEFT_RETURN_IF_ERROR(rendezvous.RunInterruptibly(
      absl::StrCat("listening on ", address),
      [&] { return Listen(rendezvous, address, peers, context); }, [] {}));

  // Each rank publishes its address, then where it waits for each rank.
  std::vector<std::string> fields(rendezvous.size() + 1);
  fields[0] = address;
  for (const int peer : peers) {
    const std::vector<char> bytes = context->getPair(peer)->address().bytes();
    fields[peer + 1] = absl::Base64Escape({bytes.data(), bytes.size()});
  }
  WEFT_ASSIGN_OR_RETURN(
      const auto cards,
      rendezvous.AllGather("gloo", absl::StrJoin(fields, " ")));

  const int rank = rendezvous.rank();
  for (const int peer : peers) {
    const std::vector<std::string_view> card = absl::StrSplit(cards[peer], ' ');
    const std::string what = absl::StrCat(
        "connecting rank ", rendezvous.group_rank(rank), " at ", address,
        " to rank ", rendezvous.group_rank(peer), " at ", card[0]);
    std::string bytes;
    if (card.size() != fields.size() ||
        !absl::Base64Unescape(card[rank + 1], &bytes)) {
      return absl::DataLossError(absl::StrCat(what, ": malformed address"));
    }
    if (IsIpv6(card[0]) != IsIpv6(address)) {
      return absl::FailedPreconditionError(absl::StrCat(
          what,
          ": one is IPv4 and the other IPv6; set WEFT_INTERFACE to "
          "addresses of one family"));
    }
    ::gloo::transport::Pair& pair = *context->getPair(peer);
    WEFT_RETURN_IF_ERROR(rendezvous.RunInterruptibly(
        what,
        [&] {
          absl::Status status =
              Catching([&] { pair.connect({bytes.begin(), bytes.end()}); });
          if (status.ok()) return status;
          return absl::UnavailableError(
              absl::StrCat(what, ": ", status.message()));
        },
        [&] { Catching([&] { pair.close(); }).IgnoreError(); }));
  }
  return context;
}

}  // namespace weft::gloo
