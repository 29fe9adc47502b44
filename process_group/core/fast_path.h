// Recognises the usual call in a few instructions: even pieces of host memory,
// with nothing wrong and nothing odd. What takes it would pass Validate, which
// is left to judge the rest and to say what is wrong with it.

#ifndef WEFT_PROCESS_GROUP_CORE_FAST_PATH_H_
#define WEFT_PROCESS_GROUP_CORE_FAST_PATH_H_

#include <cstdint>

#include "absl/base/attributes.h"
#include "weft/process_group/bytes.h"
#include "weft/process_group/call_header.h"
#include "weft/process_group/core/request.h"
#include "weft/tensor/tensor.h"

namespace weft {

// One even collective on host memory. A side that is not used is empty.
struct EvenCall {
  Descriptor descriptor;
  Bytes in;
  MutableBytes out;
};

// Whether pair `index` of an even call or a list is usual, and if so its call.
// Inlined where the collective is known, most of this folds away.
ABSL_ATTRIBUTE_ALWAYS_INLINE inline bool IsFastPair(const Request& request,
                                                    size_t index, int rank,
                                                    int size, EvenCall& call) {
  const Uses uses = UsesOf(request.collective, rank == request.root);
  // A side that is not used stands in for nothing, and passes as the other.
  const Tensor& in = (uses.in == Use::kNone ? request.out : request.in)[index];
  const Tensor& out = uses.out == Use::kNone ? in : request.out[index];
  const DType dtype = in.dtype();
  if (!in.on_host() || !out.on_host() || in.data() == nullptr ||
      out.data() == nullptr || !IsValid(dtype) || out.dtype() != dtype ||
      (uses.out != Use::kNone && out.read_only()) || request.root < 0 ||
      request.root >= size) {
    return false;
  }
  if (Reduces(request.collective) &&
      (request.op > ReduceOp::kAvg || dtype == DType::kBool ||
       dtype == DType::kFloat4E2M1FnX2)) {
    return false;
  }

  const auto pieces = [&](Use use) { return use == Use::kSplit ? size : 1; };
  const int64_t count = uses.in != Use::kSplit    ? in.numel()
                        : uses.out == Use::kWhole ? out.numel()
                                                  : in.numel() / size;
  if (count <= 0 || count > INT32_MAX ||
      in.numel() != count * pieces(uses.in) ||
      out.numel() != count * pieces(uses.out)) {
    return false;
  }

  const auto from = reinterpret_cast<uintptr_t>(in.data());
  const auto to = reinterpret_cast<uintptr_t>(out.data());
  const auto own = [&](Use use) {
    return use == Use::kSplit ? count * rank * SizeOf(dtype) : 0;
  };
  if (from < to + out.nbytes() && to < from + in.nbytes() &&
      from + own(uses.in) != to + own(uses.out)) {
    return false;
  }
  call = {{.collective = request.collective,
           .dtype = dtype,
           .op = request.op,
           .root = request.root,
           .count = count},
          uses.in == Use::kNone ? MutableBytes() : BytesIn(in),
          uses.out == Use::kNone ? MutableBytes() : BytesIn(out)};
  return true;
}

ABSL_ATTRIBUTE_ALWAYS_INLINE inline bool TakesFastPath(const Request& request,
                                                       int rank, int size,
                                                       EvenCall& call) {
  if (request.collective == Collective::kBarrier) {
    call = {};
    return true;
  }
  return request.form == Form::kEven &&
         IsFastPair(request, 0, rank, size, call);
}

// Whether it is a list of usual pairs, none of which writes to another.
bool IsFastList(const Request& request, int rank, int size);

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_CORE_FAST_PATH_H_
