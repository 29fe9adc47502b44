// The transport for TCP, one for each job. Gloo moves the bytes, and Weft's
// algorithms and kernels run on top, since Gloo's own neither keep the result
// promises nor abort.
//
// A rank has one port, and connects to a peer when it first has a frame for it.
// All groups share that connection. If it breaks, the groups that exist then
// have lost that peer, and a later group makes a new one.

#ifndef WEFT_PROCESS_GROUP_GLOO_GLOO_TRANSPORT_H_
#define WEFT_PROCESS_GROUP_GLOO_GLOO_TRANSPORT_H_

#include <memory>

#include "absl/status/statusor.h"
#include "weft/process_group/gloo/options.h"
#include "weft/process_group/transport.h"

namespace weft::gloo {

// Waits for no peer. Every rank must have returned from it before any sends.
absl::StatusOr<std::shared_ptr<Transport>> CreateTransport(Options options);

}  // namespace weft::gloo

#endif  // WEFT_PROCESS_GROUP_GLOO_GLOO_TRANSPORT_H_
