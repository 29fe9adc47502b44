// Gives a group's backend a vendor's library, for its accelerators' memory.

#ifndef WEFT_PROCESS_GROUP_CCL_CCL_BACKEND_H_
#define WEFT_PROCESS_GROUP_CCL_CCL_BACKEND_H_

#include <memory>

#include "absl/status/status.h"
#include "weft/process_group/backend.h"
#include "weft/process_group/ccl/library.h"
#include "weft/process_group/rendezvous.h"
#include "weft/tensor/device.h"

namespace weft::ccl {

// Connects the rendezvous's ranks, each with its device, and attaches the
// result to `host`, which is a backend of the same ranks. Only a
// `whole_cluster` takes the library's preset communicator.
absl::Status AttachBackend(Backend& host, const Rendezvous& rendezvous,
                           const std::shared_ptr<Library>& library,
                           Device& device, bool whole_cluster);

}  // namespace weft::ccl

#endif  // WEFT_PROCESS_GROUP_CCL_CCL_BACKEND_H_
