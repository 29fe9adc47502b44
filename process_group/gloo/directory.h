// What ranks tell each other through the store in order to connect:
//
//   address/<rank>        where the rank listens
//   tickets/<to>/<from>   a notice of the ticket for one connection
//
// Only the job's ranks can read or write the store, so knowing a ticket proves
// that a process is one of them. The job's token stays off these connections,
// and what an eavesdropper sees on one is of no further use.

#ifndef WEFT_PROCESS_GROUP_GLOO_DIRECTORY_H_
#define WEFT_PROCESS_GROUP_GLOO_DIRECTORY_H_

#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/net/endpoint.h"
#include "weft/net/resolve.h"
#include "weft/process_group/gloo/options.h"
#include "weft/store/store.h"

namespace weft::gloo {

// Two random secrets, for one use: the dialer sends the first, and the listener
// replies with the second.
struct Ticket {
  static constexpr size_t kSecretSize = 32;

  static auto Fields(auto& self) { return std::tie(self.hello, self.reply); }

  std::string hello;
  std::string reply;
};

// Thread-safe. Only Open waits for the store.
class Directory {
 public:
  struct Dialable {
    net::SocketAddress address;
    Ticket ticket;
  };
  struct News {
    // The results of Prepare, and the tickets of ranks that dial this one.
    std::vector<std::pair<int, absl::StatusOr<Dialable>>> prepared;
    std::vector<std::pair<int, Ticket>> tickets;
    bool incomplete = false;  // For lack of memory.
  };

  // Publishes `listener`. `on_news` is called from any thread, and perhaps
  // after the directory has been destroyed.
  static absl::StatusOr<std::unique_ptr<Directory>> Open(
      std::shared_ptr<Store> store, int rank, const Endpoint& listener,
      Background background, std::function<void()> on_news);

  // Looks `peer` up, and sends it a new ticket.
  void Prepare(int peer);

  News TakeNews();

 private:
  struct Shared;

  Directory() = default;

  Background background_;
  std::shared_ptr<Shared> shared_;
  std::unique_ptr<Subscription> subscription_;
};

}  // namespace weft::gloo

#endif  // WEFT_PROCESS_GROUP_GLOO_DIRECTORY_H_
