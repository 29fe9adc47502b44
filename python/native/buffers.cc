#include "weft/python/native/buffers.h"

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <stdexcept>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "ATen/EmptyTensor.h"
#include "ATen/MemoryOverlap.h"
#include "ATen/ops/empty.h"
#include "absl/base/thread_annotations.h"
#include "absl/cleanup/cleanup.h"
#include "c10/core/InferenceMode.h"
#include "c10/core/impl/VirtualGuardImpl.h"
#include "weft/base/mutex.h"
#include "weft/python/native/cuda.h"
#include "weft/python/native/errors.h"

namespace weft::python {
namespace {

using at::ScalarType;

template <typename... Words>
[[noreturn]] void Reject(const Words&... words) {
  throw std::invalid_argument(c10::str(words...));
}

// A complex number is two elements of this.
DType DTypeOf(ScalarType type) {
  constexpr std::pair<ScalarType, DType> kDTypes[] = {
      {ScalarType::Float, DType::kFloat32},
      {ScalarType::BFloat16, DType::kBFloat16},
      {ScalarType::Half, DType::kFloat16},
      {ScalarType::Double, DType::kFloat64},
      {ScalarType::Long, DType::kInt64},
      {ScalarType::Int, DType::kInt32},
      {ScalarType::Short, DType::kInt16},
      {ScalarType::Char, DType::kInt8},
      {ScalarType::UInt64, DType::kUint64},
      {ScalarType::UInt32, DType::kUint32},
      {ScalarType::UInt16, DType::kUint16},
      {ScalarType::Byte, DType::kUint8},
      {ScalarType::Bool, DType::kBool},
      {ScalarType::Float8_e4m3fn, DType::kFloat8E4M3Fn},
      {ScalarType::Float8_e4m3fnuz, DType::kFloat8E4M3Fnuz},
      {ScalarType::Float8_e5m2, DType::kFloat8E5M2},
      {ScalarType::Float8_e5m2fnuz, DType::kFloat8E5M2Fnuz},
      {ScalarType::Float8_e8m0fnu, DType::kFloat8E8M0Fnu},
      {ScalarType::Float4_e2m1fn_x2, DType::kFloat4E2M1FnX2},
  };
  const ScalarType real = c10::toRealValueType(type);
  for (const auto& [theirs, ours] : kDTypes) {
    if (theirs == real) return ours;
  }
  // By its name, which only newer PyTorch has.
  if (std::string_view(c10::toString(type)) == "Float8_e5m3fnu") {
    return DType::kFloat8E5M3Fnu;
  }
  if (c10::isQIntType(type)) {
    Reject(
        "a quantized tensor's scale would not travel with it; pass its "
        "int_repr(), or dequantize it");
  }
  Reject("Weft cannot check that the ranks agree on the dtype ", type,
         "; pass tensor.view(torch.uint8)");
}

int64_t ElementsOf(const at::Tensor& tensor) {
  return tensor.numel() * (tensor.is_complex() ? 2 : 1);
}

// Its values come from Python, and it may have no memory of its own.
bool IsSubclass(const at::Tensor& tensor) {
  return tensor.key_set().has(c10::DispatchKey::Python);
}

// Whether its memory holds its values, in order.
bool IsDense(const at::Tensor& tensor) {
  return !IsSubclass(tensor) && tensor.is_contiguous() && !tensor.is_neg() &&
         !tensor.is_conj();
}

// A storage can be resized under its tensor, as FSDP does to free parameters.
void CheckBounds(const at::Tensor& tensor) {
  if (tensor.numel() == 0 || IsSubclass(tensor)) return;
  const size_t needed = at::detail::computeStorageNbytes(
      tensor.sizes(), tensor.strides(), tensor.itemsize(),
      tensor.storage_offset());
  const c10::Storage& storage = tensor.storage();
  const size_t actual = storage.data() == nullptr ? 0 : storage.nbytes();
  if (actual < needed) {
    Reject("a tensor of shape ", tensor.sizes(), " needs ", needed,
           " bytes of storage, but has ", actual);
  }
}

void CheckTensor(const at::Tensor& tensor, const Reduction* how) {
  if (tensor.layout() != at::kStrided || tensor.is_nested()) {
    Reject(
        "a tensor must be strided and not nested; only all_reduce takes a "
        "sparse one");
  }
  if (!tensor.is_cpu() && !tensor.is_cuda()) {
    Reject("Weft takes tensors on the CPU or on CUDA, not on ",
           tensor.device());
  }
  CheckBounds(tensor);
  if (how == nullptr) return;
  if (tensor.is_complex() && how->op != ReduceOp::kSum &&
      how->op != ReduceOp::kAvg) {
    Reject("complex numbers cannot be reduced with ", Name(how->op));
  }
  if (how->factor.defined() && !tensor.is_floating_point() &&
      !tensor.is_complex()) {
    Reject("PREMUL_SUM needs floating-point numbers, not ",
           Name(DTypeOf(tensor.scalar_type())));
  }
}

bool Overlap(const Tensor& one, const Tensor& other) {
  const auto first = reinterpret_cast<uintptr_t>(one.data());
  const auto second = reinterpret_cast<uintptr_t>(other.data());
  return first < second + other.nbytes() && second < first + one.nbytes();
}

// The same memory, whatever becomes of `tensor`, and out of autograd's sight.
at::Tensor Alias(const at::Tensor& tensor) {
  return IsSubclass(tensor) ? tensor.detach() : tensor.variable_data();
}

void CopyValues(const at::Tensor& from, const at::Tensor& to) {
  CheckBounds(from);
  CheckBounds(to);
  if (to.scalar_type() == ScalarType::Float4_e2m1fn_x2) {
    to.view(at::kByte).copy_(from.view(at::kByte));
  } else {
    to.copy_(from);
  }
}

// Without the elements that `like` only repeats, which copy_ refuses to write.
at::Tensor Unexpanded(at::Tensor tensor, const at::Tensor& like) {
  for (int64_t i = 0; i < like.dim(); ++i) {
    if (like.stride(i) == 0 && like.size(i) > 1)
      tensor = tensor.narrow(i, 0, 1);
  }
  return tensor;
}

// Counts the calls that use each storage which could otherwise be resized.
void CountUses(c10::ArrayRef<c10::Storage> storages, int change) {
  static Mutex mutex;
  static auto& uses ABSL_GUARDED_BY(mutex) =
      *new std::unordered_map<c10::StorageImpl*, int>;
  const MutexLock lock(mutex);
  for (const c10::Storage& storage : storages) {
    c10::StorageImpl* const impl = storage.unsafeGetStorageImpl();
    if (!uses.contains(impl) && (change < 0 || !impl->resizable())) continue;
    const bool unused = (uses[impl] += change) == 0;
    impl->set_resizable(unused);
    if (unused) uses.erase(impl);
  }
}

// Inference mode is the only one that may write any tensor.
template <typename Body>
absl::Status RunCopies(Body body) {
  try {
    const c10::InferenceMode mode;
    body();
    return absl::OkStatus();
  } catch (const std::exception&) {
    return CurrentError(absl::StatusCode::kInvalidArgument);
  }
}

}  // namespace

Tensor Buffers::Read(const at::Tensor& tensor, const Reduction* how) {
  return Take(tensor, kRead, how);
}

Tensor Buffers::Write(const at::Tensor& tensor) {
  return Take(tensor, kWrite, nullptr);
}

Tensor Buffers::Update(const at::Tensor& tensor, const Reduction* how) {
  return Take(tensor, kUpdate, how);
}

std::vector<Tensor> Buffers::UpdateAll(at::TensorList tensors,
                                       const Reduction& how) {
  std::vector<Tensor> all(tensors.size());
  for (size_t i = 0; i < all.size(); ++i) {
    CheckTensor(tensors[i], &how);
    if (IsDense(tensors[i])) all[i] = Borrow(tensors[i], /*written=*/true);
  }
  std::vector<size_t> order(all.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return all[i].data(); });
  Tensor last;
  for (const size_t i : order) {
    if (!IsDense(tensors[i]) || Overlap(all[i], last)) {
      all[i] = Join(tensors[i], kUpdate, &how).joined;
    } else if (all[i].numel() > 0) {
      last = all[i];
      if (how.factor.defined()) {
        factors_.push_back({Alias(tensors[i]), how.factor});
      }
    }
  }
  return all;
}

Tensor Buffers::ReadApart(const at::Tensor& tensor, const Tensor& output,
                          std::optional<int> own_piece, const Reduction* how) {
  Tensor input = Read(tensor, how);
  if (!Overlap(input, output)) return input;
  const bool input_is_part = input.nbytes() <= output.nbytes();
  const Tensor& part = input_is_part ? input : output;
  const Tensor& whole = input_is_part ? output : input;
  if (own_piece && part.data() == static_cast<char*>(whole.data()) +
                                      *own_piece * part.nbytes()) {
    return input;
  }
  return Join(tensor, kRead, how).joined;
}

Pieces Buffers::ReadPieces(at::TensorList tensors, const Reduction* how) {
  return Join(tensors, kRead, how);
}

Pieces Buffers::WritePieces(at::TensorList tensors) {
  return Join(tensors, kWrite, nullptr);
}

Tensor Buffers::Take(const at::Tensor& tensor, Access access,
                     const Reduction* how) {
  CheckTensor(tensor, how);
  const bool scaled = how != nullptr && how->factor.defined();
  if (!IsDense(tensor) || (scaled && access == kRead)) {
    return Join(tensor, access, how).joined;
  }
  if (scaled) factors_.push_back({Alias(tensor), how->factor});
  return Borrow(tensor, (access & kWrite) != 0);
}

Pieces Buffers::Join(at::TensorList tensors, Access access,
                     const Reduction* how) {
  if (tensors.empty()) Reject("a list needs a tensor for each rank");
  const at::Tensor& first = tensors.front();
  Pieces pieces;
  int64_t total = 0;
  for (const at::Tensor& each : tensors) {
    CheckTensor(each, how);
    DTypeOf(each.scalar_type());
    if (each.dtype() != first.dtype() || each.device() != first.device()) {
      Reject("the tensors of a list must have one dtype and one device");
    }
    if (access == kWrite && !IsSubclass(each) &&
        at::has_internal_overlap(each) == at::MemOverlap::Yes) {
      Reject("an output is expanded, so its elements share memory");
    }
    pieces.counts.push_back(ElementsOf(each));
    total += each.numel();
  }

  const at::Tensor joined = at::empty({total}, first.options());
  int64_t offset = 0;
  for (const at::Tensor& each : tensors) {
    if (!IsSubclass(each)) Hold(each);
    copies_.push_back(
        {Alias(each), joined.narrow(0, offset, each.numel()).view(each.sizes()),
         access});
    offset += each.numel();
  }
  if (how != nullptr && how->factor.defined()) {
    factors_.push_back({joined, how->factor});
  }
  pieces.joined = Borrow(joined, /*written=*/true);
  return pieces;
}

Tensor Buffers::Borrow(const at::Tensor& dense, bool written) {
  const DType dtype = DTypeOf(dense.scalar_type());
  // Asking to write gives a lazy clone its own memory.
  void* const data = written ? dense.mutable_data_ptr()
                             : const_cast<void*>(dense.const_data_ptr());
  Hold(dense);
  if (dense.is_cpu()) return Tensor::Borrow(data, dtype, ElementsOf(dense));
  Stream* const current = Check(CurrentCudaStream(dense.device().index()));
  if (stream_ == nullptr) {
    stream_ = current;
    torch_stream_ =
        c10::impl::VirtualGuardImpl(at::kCUDA).getStream(dense.device());
  }
  return Check(Tensor::Wrap(data, dtype, {ElementsOf(dense)},
                            {.device = &current->device()}));
}

void Buffers::Hold(const at::Tensor& tensor) {
  held_.push_back(tensor.storage());
}

bool Buffers::SharesStorageWith(const Buffers& other) const {
  return std::ranges::any_of(held_, [&](const c10::Storage& mine) {
    return std::ranges::any_of(other.held_, [&](const c10::Storage& theirs) {
      return mine.is_alias_of(theirs);
    });
  });
}

void Buffers::ForbidResizing() {
  if (!std::exchange(forbids_resizing_, true)) CountUses(held_, 1);
}

void Buffers::AllowResizing() {
  if (std::exchange(forbids_resizing_, false)) CountUses(held_, -1);
}

absl::Status Buffers::Pack() {
  if (!has_copies()) return absl::OkStatus();
  return RunCopies([this] {
    for (const auto& [users, own, access] : copies_) {
      if ((access & kRead) != 0) CopyValues(users, own);
    }
    for (const auto& [buffer, factor] : factors_) {
      CheckBounds(buffer);
      if (buffer.itemsize() > 1) {
        buffer.mul_(factor);
      } else {  // PyTorch has no arithmetic in 8-bit floats.
        buffer.copy_(buffer.to(at::kFloat).mul_(factor));
      }
    }
  });
}

absl::Status Buffers::Unpack() {
  const absl::Cleanup allow = [this] { AllowResizing(); };
  if (!has_copies()) return absl::OkStatus();
  return RunCopies([this] {
    for (const auto& [users, own, access] : copies_) {
      if ((access & kWrite) == 0) continue;
      CopyValues(Unexpanded(own, users), Unexpanded(users, users));
    }
  });
}

}  // namespace weft::python
