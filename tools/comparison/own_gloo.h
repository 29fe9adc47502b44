// Gloo's own all-reduce, as fast as it is known to go: its I/O thread has the
// policy that Weft gives it, and it adds with Weft's kernel. Gloo throws on
// failure, which ends the program.

#ifndef WEFT_TOOLS_COMPARISON_OWN_GLOO_H_
#define WEFT_TOOLS_COMPARISON_OWN_GLOO_H_

#include <memory>
#include <string>

#include "weft/store/store.h"
#include "weft/tensor/tensor.h"

namespace gloo {
class Context;
}  // namespace gloo

namespace weft::comparison {

class OwnGloo {
 public:
  // Listens on `address`, and meets the other ranks in `store`.
  OwnGloo(int rank, int size, const std::string& address, Store& store);

  void Barrier() const;

  // Of float32. `out` may be `in`.
  void Sum(const Tensor& in, const Tensor& out) const;

 private:
  std::shared_ptr<::gloo::Context> context_;
};

}  // namespace weft::comparison

#endif  // WEFT_TOOLS_COMPARISON_OWN_GLOO_H_
