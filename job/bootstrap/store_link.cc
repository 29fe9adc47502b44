#include "weft/job/bootstrap/store_link.h"

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/base/context.h"
#include "weft/base/status_macros.h"
#include "weft/base/wire.h"
#include "weft/job/bootstrap/location.h"
#include "weft/job/bootstrap/meeting.h"
#include "weft/job/launcher_store.h"
#include "weft/job/mpi_runtime.h"
#include "weft/net/address.h"
#include "weft/net/token.h"
#include "weft/store/memory_store.h"
#include "weft/store/tcp_store.h"
#include "weft/store/torch_store.h"

namespace weft {
namespace {

constexpr char kLoopback[] = "127.0.0.1";
constexpr char kCannotServe[] = "rank 0 could not serve the store";

// Holds the name of the job whose rank 0 serves the store.
constexpr char kOwnerKey[] = "owner";

struct Access {
  Endpoint endpoint;
  std::string token;
};

absl::StatusOr<std::string> InterfaceAddress(const JobOptions& options,
                                             bool prefer_ipv6) {
  return WithContext("WEFT_INTERFACE",
                     LocalAddress(options.interface, prefer_ipv6));
}

// The store of torchrun's agent.
class TorchrunStore final : public LauncherStore {
 public:
  TorchrunStore(std::unique_ptr<TorchStore> client, std::string host)
      : client_(std::move(client)), host_(std::move(host)) {}

  absl::Status Set(std::string_view key, std::string_view value) override {
    return client_->Set(key, value);
  }
  absl::StatusOr<std::optional<std::string>> Find(
      std::string_view key) override {
    return client_->Find(key);
  }
  absl::StatusOr<int64_t> Add(std::string_view key, int64_t amount) override {
    return client_->Add(key, amount);
  }
  std::string host() const override { return host_; }

 private:
  const std::unique_ptr<TorchStore> client_;
  const std::string host_;
};

// Serves on WEFT_INTERFACE, or else on `default_address`. Returns what the
// other ranks need to know: the endpoint, a space and the token. That is
// text, since JobOptions::announce carries nothing else.
absl::StatusOr<std::string> ServeOnFreePort(
    const JobOptions& options,
    const absl::StatusOr<std::string>& default_address, StoreLink& link) {
  WEFT_ASSIGN_OR_RETURN(const std::string address,
                        options.interface.empty()
                            ? default_address
                            : InterfaceAddress(options, false));
  std::string token = options.token;
  if (token.empty()) {
    WEFT_ASSIGN_OR_RETURN(token, NewToken());
  }
  WEFT_ASSIGN_OR_RETURN(
      link.server,
      TcpStoreServer::Start(
          {.endpoint = {address, 0}, .token = token, .ports = options.ports}));
  // A token of the user's is known to all, and is not shown to the launcher.
  return absl::StrCat(link.server->endpoint().ToString(), " ",
                      options.token.empty() ? token : "");
}

// Rank 0 learns where the ranks are before it chooses where to serve.
absl::StatusOr<std::string> ServeAndMeet(const JobOptions& options,
                                         LauncherStore& launcher,
                                         StoreLink& link) {
  const auto serve = [&](absl::Span<const std::string> notes) {
    // A rank of another release is refused by name once it joins.
    std::vector<Location> ranks(notes.size());
    for (size_t rank = 0; rank < notes.size(); ++rank) {
      if (!WireDecode(notes[rank], ranks[rank])) ranks[rank] = {};
    }
    return WithContext(kCannotServe,
                       ServeOnFreePort(options, ReachableAddress(ranks), link));
  };
  return MeetThrough(launcher, options,
                     WireEncode(Location::OfThisProcess(launcher.host())),
                     serve);
}

// For channels that only broadcast: `announce` and MPI.
absl::StatusOr<std::string> ServeAndAnnounce(const JobOptions& options,
                                             StoreLink& link) {
  constexpr std::string_view kError = "! ";
  std::string text;
  if (options.rank == 0) {
    const absl::StatusOr<std::string> served = ServeOnFreePort(
        options, options.single_host ? kLoopback : ExternalAddress(), link);
    text =
        served.ok() ? *served : absl::StrCat(kError, served.status().message());
  }
  WEFT_ASSIGN_OR_RETURN(text, options.announce
                                  ? options.announce(text)
                                  : options.mpi->Announce(options, text));
  if (!text.starts_with(kError)) return text;
  return WithContext(kCannotServe,
                     absl::UnavailableError(text.substr(kError.size())));
}

// Rank 0 serves a store, and the launcher's own channel tells the others.
absl::StatusOr<std::string> ServeAndTell(const JobOptions& options,
                                         StoreLink& link) {
  if (options.announce) return ServeAndAnnounce(options, link);
  if (options.launcher_store)
    return ServeAndMeet(options, *options.launcher_store, link);
  if (const std::optional<Endpoint>& agent = options.torchrun_store) {
    WEFT_ASSIGN_OR_RETURN(std::unique_ptr<TorchStore> client,
                          TorchStore::Connect(*agent, options.timeout));
    TorchrunStore store(std::move(client), agent->host);
    return ServeAndMeet(options, store, link);
  }
  if (options.mpi) return ServeAndAnnounce(options, link);
  return absl::FailedPreconditionError(
      "the ranks have no way to find each other. Set WEFT_STORE on every "
      "rank to a free host:port of rank 0's, and WEFT_TOKEN to a shared "
      "secret; or start them with weft_run or torchrun; or, for mpirun and "
      "srun, add @weft//job:mpi to the program's deps");
}

absl::StatusOr<Access> LocateThroughLauncher(const JobOptions& options,
                                             StoreLink& link) {
  WEFT_ASSIGN_OR_RETURN(const std::string text, ServeAndTell(options, link));
  WireReader words(text);
  WEFT_ASSIGN_OR_RETURN(Endpoint endpoint, Endpoint::Parse(words.Until(' ')));
  const std::string token(words.Rest());
  return Access{std::move(endpoint), token.empty() ? options.token : token};
}

absl::StatusOr<Access> Locate(const JobOptions& options, StoreLink& link) {
  if (options.relay) return Access{*options.relay, options.token};
  link.served_by_rank_zero = !options.store || !options.store_is_external;
  if (!options.store) return LocateThroughLauncher(options, link);
  if (options.store->port == 0 && options.world_size > 1) {
    return absl::InvalidArgumentError(
        "WEFT_STORE has port 0, which the other ranks could not find");
  }
  if (!link.served_by_rank_zero || options.rank != 0) {
    return Access{*options.store, options.token};
  }
  auto server = TcpStoreServer::Start({.endpoint = *options.store,
                                       .token = options.token,
                                       .ports = options.ports,
                                       .resolve_timeout = options.timeout});
  if (!server.ok()) {
    return WithContext("serving WEFT_STORE with WEFT_TOKEN", server.status());
  }
  link.server = *std::move(server);
  return Access{link.server->endpoint(), options.token};
}

// Keeps out the ranks of another job that was given the same port.
absl::Status CheckOwner(const JobOptions& options, const StoreLink& link) {
  if (link.server) return link.store->Set(kOwnerKey, options.name);
  WEFT_ASSIGN_OR_RETURN(const std::string owner,
                        link.store->Get(kOwnerKey, options.timeout));
  if (owner == options.name) return absl::OkStatus();
  return absl::AlreadyExistsError(
      absl::StrCat(link.description, " belongs to job \"", owner, "\", not \"",
                   options.name, "\"; give each job a port of its own"));
}

}  // namespace

absl::StatusOr<StoreLink> OpenStoreLink(const JobOptions& options) {
  StoreLink link;
  if (options.world_size == 1 && !options.store && !options.relay) {
    link.store = std::make_shared<MemoryStore>();
    link.close = [] {};
    link.address = kLoopback;
    return link;
  }

  WEFT_ASSIGN_OR_RETURN(const Access access, Locate(options, link));
  link.description = absl::StrCat(options.relay ? "the relay" : "the store",
                                  " at ", access.endpoint.ToString());
  auto client =
      TcpStore::Connect({access.endpoint, access.token, options.timeout});
  if (absl::IsDeadlineExceeded(client.status()) && link.served_by_rank_zero) {
    return WithContext("rank 0, which serves the store, did not arrive",
                       client.status());
  }
  WEFT_ASSIGN_OR_RETURN(const std::shared_ptr<TcpStore> store,
                        std::move(client));
  link.store = store;
  link.close = [store] { store->Close(); };
  link.address = store->local_address();
  if (!options.interface.empty()) {
    WEFT_ASSIGN_OR_RETURN(link.address,
                          InterfaceAddress(options, IsIpv6(link.address)));
  }
  if (link.served_by_rank_zero) WEFT_RETURN_IF_ERROR(CheckOwner(options, link));
  return link;
}

}  // namespace weft
