// Reduce and all-reduce in rank order, on MPI's sends and receives.
//
// This is the default algorithm, rearranged for memory that must be staged.
// Inputs are reduced where MPI leaves them, a result is staged once for all its
// receivers, and blocks that fit the cache follow each other in a pipeline.

#ifndef WEFT_PROCESS_GROUP_MPI_REDUCER_H_
#define WEFT_PROCESS_GROUP_MPI_REDUCER_H_

#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "weft/process_group/bytes.h"
#include "weft/process_group/mpi/bounce_buffer.h"
#include "weft/tensor/reduce.h"

namespace weft::mpi {

class Reducer {
 public:
  Reducer(BounceBuffer& bounce_buffer, int rank, int size)
      : bounce_buffer_(bounce_buffer),
        rank_(rank),
        size_(size),
        inputs_(size) {}

  // As Backend::ReduceTo.
  absl::Status ReduceTo(int root, Bytes in, MutableBytes out,
                        const Reduction& reduction);

 private:
  class Call;

  BounceBuffer& bounce_buffer_;
  const int rank_;
  const int size_;
  std::vector<const void*> inputs_;
};

}  // namespace weft::mpi

#endif  // WEFT_PROCESS_GROUP_MPI_REDUCER_H_
