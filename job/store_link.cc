#include "weft/job/store_link.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "weft/base/context.h"
#include "weft/base/status_macros.h"
#include "weft/job/mpi_runtime.h"
#include "weft/net/address.h"
#include "weft/net/token.h"
#include "weft/store/memory_store.h"
#include "weft/store/tcp_store.h"
#include "weft/store/torch_store.h"

namespace weft {
namespace {

constexpr char kLoopback[] = "127.0.0.1";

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

// Where rank 0 serves when nobody has said.
absl::StatusOr<std::string> ChooseAddress(const JobOptions& options) {
  if (!options.interface.empty()) return InterfaceAddress(options, false);
  if (options.single_host) return kLoopback;
  const std::string& host =
      options.torchrun_store ? options.torchrun_store->host : "";
  if (!host.empty()) {
    // A host's own name often resolves to loopback, which others cannot reach.
    WEFT_ASSIGN_OR_RETURN(std::string address, LocalAddressToward(host));
    if (!IsLoopback(address) || IsLoopback(host) || host == "localhost") {
      return address;
    }
  }
  return ExternalAddress();
}

absl::StatusOr<std::string> AnnounceThroughTorchrun(const JobOptions& options,
                                                    std::string_view text) {
  WEFT_ASSIGN_OR_RETURN(
      const std::unique_ptr<TorchStore> torch,
      TorchStore::Connect(*options.torchrun_store, options.timeout));
  // The agent's store outlives a job that is destroyed and made again.
  const std::string prefix = absl::StrCat("weft/", options.name, "/");
  WEFT_ASSIGN_OR_RETURN(
      const int64_t turn,
      torch->Add(absl::StrCat(prefix, "rank/", options.rank), 1));
  const std::string key = absl::StrCat(prefix, "store/", turn);
  if (options.rank == 0) WEFT_RETURN_IF_ERROR(torch->Set(key, text));
  absl::StatusOr<std::string> heard = torch->Get(key, options.timeout);
  if (heard.ok()) return heard;
  return WithContext(
      "rank 0 did not announce its store, or two processes have this rank",
      heard.status());
}

absl::StatusOr<std::string> Announce(const JobOptions& options,
                                     std::string_view text) {
  if (options.announce) return options.announce(text);
  return options.torchrun_store ? AnnounceThroughTorchrun(options, text)
                                : options.mpi->Announce(options, text);
}

absl::StatusOr<std::string> ServeOnFreePort(const JobOptions& options,
                                            StoreLink& link) {
  WEFT_ASSIGN_OR_RETURN(const std::string address, ChooseAddress(options));
  std::string token = options.token;
  if (token.empty()) {
    WEFT_ASSIGN_OR_RETURN(token, NewToken());
  }
  WEFT_ASSIGN_OR_RETURN(
      link.server,
      TcpStoreServer::Start({.endpoint = {address, 0}, .token = token}));
  // A token of the user's is known to all, and is not shown to the launcher.
  return absl::StrCat(link.server->endpoint().ToString(), " ",
                      options.token.empty() ? token : "");
}

// Rank 0 serves a store, and the launcher's own channel tells the others.
absl::StatusOr<Access> ServeAndAnnounce(const JobOptions& options,
                                        StoreLink& link) {
  if (!options.announce && !options.torchrun_store && options.mpi == nullptr) {
    return absl::FailedPreconditionError(
        "the ranks have no way to find each other. Set WEFT_STORE on every "
        "rank to a free host:port of rank 0's, and WEFT_TOKEN to a shared "
        "secret; "
        "or start them with weft_run or torchrun; or, for mpirun and srun, add "
        "@weft//job:mpi to the program's deps");
  }
  std::string text;
  if (options.rank == 0) {
    const absl::StatusOr<std::string> served = ServeOnFreePort(options, link);
    text =
        served.ok() ? *served : absl::StrCat("! ", served.status().message());
  }
  WEFT_ASSIGN_OR_RETURN(text, Announce(options, text));
  const std::pair<std::string, std::string> words =
      absl::StrSplit(text, absl::MaxSplits(' ', 1));
  if (words.first == "!") {
    return absl::UnavailableError(
        absl::StrCat("rank 0 could not serve the store: ", words.second));
  }
  WEFT_ASSIGN_OR_RETURN(Endpoint endpoint, Endpoint::Parse(words.first));
  return Access{std::move(endpoint),
                words.second.empty() ? options.token : words.second};
}

absl::StatusOr<Access> Locate(const JobOptions& options, StoreLink& link) {
  if (options.relay) return Access{*options.relay, options.token};
  link.served_by_rank_zero = !options.store || !options.store_is_external;
  if (!options.store) return ServeAndAnnounce(options, link);
  if (options.store->port == 0 && options.world_size > 1) {
    return absl::InvalidArgumentError(
        "WEFT_STORE has port 0, which the other ranks could not find");
  }
  if (!link.served_by_rank_zero || options.rank != 0) {
    return Access{*options.store, options.token};
  }
  auto server = TcpStoreServer::Start(
      {.endpoint = *options.store, .token = options.token});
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
