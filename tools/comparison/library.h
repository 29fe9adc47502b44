// The part of a worker that is the same for every library of collectives: the
// buffers, the timing and the check of the result.
//
// A request is "OPERATION DTYPES BYTES TENSORS". BYTES is the size of the
// larger of input and output, over all tensors. The tensors take the types,
// which have commas between them, in turn. Reductions are sums.

#ifndef WEFT_TOOLS_COMPARISON_LIBRARY_H_
#define WEFT_TOOLS_COMPARISON_LIBRARY_H_

#include <cstddef>
#include <cstdlib>
#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "weft/tensor/tensor.h"
#include "weft/tools/bench/collective.h"
#include "weft/tools/comparison/worker.h"

namespace weft::comparison {

using bench::Kind;

// A broadcast uses only the outputs. kSendRecv is one way of a ping-pong
// between two ranks: the root sends its input to the other's output.
struct Call {
  // Whether it is on one tensor of float32, as every library's calls can be.
  bool is_plain() const {
    return outs.size() == 1 && outs[0].dtype() == DType::kFloat32;
  }

  Kind kind = Kind::kAllReduce;
  // More than one only for a list. In place, they start at the same address.
  std::vector<Tensor> ins;
  std::vector<Tensor> outs;
};

class Library {
 public:
  using Runner = std::function<absl::Status(int root)>;

  virtual ~Library() = default;

  // Memory for buffers, or null. It need not be aligned.
  virtual void* Allocate(size_t size) { return std::malloc(size); }
  virtual void Free(void* memory) { std::free(memory); }

  virtual absl::Status Barrier() = 0;

  // What makes the call, or null if the library has no such call. `call`
  // outlives the result.
  virtual Runner Bind(const Call& call) = 0;
};

absl::Status ServeCollectives(const Place& place, Library& library);

}  // namespace weft::comparison

#endif  // WEFT_TOOLS_COMPARISON_LIBRARY_H_
