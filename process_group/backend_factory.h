// How a job gets the backends of its groups. It connects its ranks once, as it
// starts, and every group then shares those connections.
//
//   options.connect = [](const Rendezvous& cluster)
//       -> absl::StatusOr<BackendFactory> {
//     WEFT_ASSIGN_OR_RETURN(auto addresses, cluster.AllGather("mine",
//     address)); return BackendsOn(std::make_shared<MyTransport>(addresses));
//   };

#ifndef WEFT_PROCESS_GROUP_BACKEND_FACTORY_H_
#define WEFT_PROCESS_GROUP_BACKEND_FACTORY_H_

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/process_group/backend.h"
#include "weft/process_group/rendezvous.h"
#include "weft/process_group/transport.h"

namespace weft {

// Makes the backend for some of the ranks that were connected. Each of them
// calls it. `peers` has, for each rank of `group`, its number in the rendezvous
// that connected them. Several threads may call it at once.
class BackendFactory
    : public std::function<absl::StatusOr<std::unique_ptr<Backend>>(
          const Rendezvous& group, const std::vector<int>& peers)> {
 public:
  using function::function;
};

// The default algorithms, on a transport that numbers its peers in that way.
inline BackendFactory BackendsOn(std::shared_ptr<Transport> transport) {
  return [transport = std::move(transport)](const Rendezvous& group,
                                            const std::vector<int>& peers) {
    return std::make_unique<Backend>(transport, group.rank(), peers);
  };
}

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_BACKEND_FACTORY_H_
