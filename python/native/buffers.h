// PyTorch's tensors as Weft takes them: contiguous, and of a dtype that it has.
//
// Most are used where they are. The rest, and lists with a tensor for each
// rank, get a contiguous copy, which Pack fills and Unpack empties.

#ifndef WEFT_PYTHON_NATIVE_BUFFERS_H_
#define WEFT_PYTHON_NATIVE_BUFFERS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "ATen/core/Tensor.h"
#include "absl/status/status.h"
#include "c10/core/Storage.h"
#include "c10/core/Stream.h"
#include "c10/util/SmallVector.h"
#include "weft/process_group/process_group.h"
#include "weft/tensor/reduce.h"
#include "weft/tensor/tensor.h"

namespace weft::python {

struct Reduction {
  ReduceOp op = ReduceOp::kSum;
  at::Tensor factor;  // If defined, it multiplies each input first.
};

// Tensors back to back, and the number of Weft's elements that each takes.
struct Pieces {
  Tensor joined;
  std::vector<int64_t> counts;
};

// The memory of one call. It holds each tensor's storage rather than the
// tensor, whose `.data` the program may replace. A tensor that Weft cannot take
// is an exception. `how` is null unless the tensor is reduced.
class Buffers final : public Packing {
 public:
  Tensor Read(const at::Tensor& tensor, const Reduction* how = nullptr);
  Tensor Write(const at::Tensor& tensor);

  // For a call in place.
  Tensor Update(const at::Tensor& tensor, const Reduction* how = nullptr);

  // The same for tensors that may share memory, as tied weights do.
  std::vector<Tensor> UpdateAll(at::TensorList tensors, const Reduction& how);

  // As Read, but a copy if writing `output` would overwrite it. A call can work
  // in place only if the smaller of them is piece `own_piece` of the larger.
  Tensor ReadApart(const at::Tensor& tensor, const Tensor& output,
                   std::optional<int> own_piece,
                   const Reduction* how = nullptr);

  Pieces ReadPieces(at::TensorList tensors, const Reduction* how = nullptr);
  Pieces WritePieces(at::TensorList tensors);

  // Resizing a storage frees its memory, whoever holds it. From now until
  // Unpack or AllowResizing, PyTorch refuses that with an error.
  void ForbidResizing();
  void AllowResizing();

  // On a GPU these queue the copies on the current stream.
  absl::Status Pack() override;
  absl::Status Unpack() override;

  bool has_copies() const override {
    return !copies_.empty() || !factors_.empty();
  }
  bool SharesStorageWith(const Buffers& other) const;

  // The current stream of the tensors' GPU, as Weft and as PyTorch know it.
  // Null and empty on the host.
  Stream* stream() const { return stream_; }
  const std::optional<c10::Stream>& torch_stream() const {
    return torch_stream_;
  }

 private:
  enum Access : uint8_t { kRead = 1, kWrite = 2, kUpdate = kRead | kWrite };

  struct Copy {
    at::Tensor users;
    at::Tensor own;
    Access access;
  };

  struct Factor {
    at::Tensor buffer;
    at::Tensor factor;
  };

  Tensor Take(const at::Tensor& tensor, Access access, const Reduction* how);
  Pieces Join(at::TensorList tensors, Access access, const Reduction* how);
  Tensor Borrow(const at::Tensor& dense, bool written);
  void Hold(const at::Tensor& tensor);

  c10::SmallVector<c10::Storage, 2> held_;
  bool forbids_resizing_ = false;
  std::vector<Copy> copies_;
  std::vector<Factor> factors_;
  Stream* stream_ = nullptr;
  std::optional<c10::Stream> torch_stream_;
};

}  // namespace weft::python

#endif  // WEFT_PYTHON_NATIVE_BUFFERS_H_
