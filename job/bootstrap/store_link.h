// Finding the job's store, or serving it, under any launcher.

#ifndef WEFT_JOB_BOOTSTRAP_STORE_LINK_H_
#define WEFT_JOB_BOOTSTRAP_STORE_LINK_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "weft/job/options.h"
#include "weft/store/store.h"
#include "weft/store/tcp_store_server.h"

namespace weft {

struct StoreLink {
  std::unique_ptr<TcpStoreServer> server;  // On the rank that serves.
  std::shared_ptr<Store> store;
  std::function<void()> close;  // Fails every call on `store`, at once.

  bool served_by_rank_zero = false;
  std::string description;  // For errors: "the store at 10.0.0.7:4000".

  // Where this rank listens for its peers.
  std::string address;
};

absl::StatusOr<StoreLink> OpenStoreLink(const JobOptions& options);

}  // namespace weft

#endif  // WEFT_JOB_BOOTSTRAP_STORE_LINK_H_
