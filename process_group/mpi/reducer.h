// Reduce and all-reduce in rank order, on MPI's sends and receives.
//
// This is the default algorithm, rearranged for memory that must be staged.
// Inputs are reduced where MPI leaves them, a result is staged once for all its
// receivers, and blocks that fit the cache follow each other in a pipeline.

#ifndef WEFT_PROCESS_GROUP_MPI_REDUCER_H_
#define WEFT_PROCESS_GROUP_MPI_REDUCER_H_

#include <cstddef>

#include "absl/status/status.h"
#include "weft/process_group/bytes.h"
#include "weft/process_group/mpi/bounce_buffer.h"
#include "weft/tensor/reduce.h"

namespace weft::mpi {

// The size of the bounce buffer for `ranks` inputs of `size` bytes.
size_t ReducerMemory(int ranks, size_t size);

// As Backend::ReduceTo, for `rank` of `ranks`.
absl::Status RunReducer(BounceBuffer& bounce_buffer, int rank, int ranks,
                        int root, Bytes in, MutableBytes out,
                        const Reduction& reduction);

}  // namespace weft::mpi

#endif  // WEFT_PROCESS_GROUP_MPI_REDUCER_H_
