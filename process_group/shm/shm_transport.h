// The transport between the ranks of a host: a ring buffer from each rank to
// each other, with one writer, one reader and no lock.

#ifndef WEFT_PROCESS_GROUP_SHM_SHM_TRANSPORT_H_
#define WEFT_PROCESS_GROUP_SHM_SHM_TRANSPORT_H_

#include <memory>

#include "weft/process_group/shm/host.h"
#include "weft/process_group/transport.h"

namespace weft::shm {

// Its peers are the host's ranks. They signal this rank's event in the host, so
// that must be the one that the engine sleeps on.
std::shared_ptr<Transport> CreateTransport(std::shared_ptr<Host> host);

}  // namespace weft::shm

#endif  // WEFT_PROCESS_GROUP_SHM_SHM_TRANSPORT_H_
