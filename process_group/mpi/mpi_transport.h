// The transport between the ranks of an MPI communicator. A frame is a message.

#ifndef WEFT_PROCESS_GROUP_MPI_MPI_TRANSPORT_H_
#define WEFT_PROCESS_GROUP_MPI_MPI_TRANSPORT_H_

#include <mpi.h>

#include <memory>

#include "weft/process_group/transport.h"

namespace weft::mpi {

// Takes over `comm`, on which errors must return, and sends there with
// kMessageTag. Destroy it before MPI is finalised.
std::shared_ptr<Transport> CreateTransport(MPI_Comm comm);

}  // namespace weft::mpi

#endif  // WEFT_PROCESS_GROUP_MPI_MPI_TRANSPORT_H_
