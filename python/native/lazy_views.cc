#include "weft/python/native/lazy_views.h"

#include <optional>
#include <string>

#include "torch/csrc/distributed/c10d/ProcessGroup.hpp"
#include "torch/library.h"
#include "weft/python/native/backend.h"

namespace weft::python {
namespace {

using c10::DispatchKey;

at::Tensor Resolve(const at::Tensor& tensor) {
  return tensor.resolve_conj().resolve_neg();
}

bool GoesToWeft(c10::ArrayRef<c10::IValue> arguments, bool on_gpu) {
  const auto& group_type =
      c10::getCustomClassType<c10::intrusive_ptr<c10d::ProcessGroup>>();
  for (const c10::IValue& argument : arguments) {
    if (!argument.isObject() || argument.type() != group_type) continue;
    const auto group = argument.toCustomClass<c10d::ProcessGroup>();
    const c10::DeviceType device = on_gpu ? at::kCUDA : at::kCPU;
    for (const c10::Device& served : group->getDeviceTypes()) {
      if (served.type() != device) continue;
      return group->getBackend(device)->getBackendName() == kBackendName;
    }
  }
  return false;
}

void Kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
            torch::jit::Stack* stack) {
  const size_t first = stack->size() - op.schema().arguments().size();
  if (!GoesToWeft(c10::ArrayRef(*stack).slice(first),
                  keys.has_backend(c10::BackendComponent::CUDABit))) {
    for (size_t i = first; i < stack->size(); ++i) {
      c10::IValue& argument = (*stack)[i];
      if (argument.isTensor()) {
        argument = Resolve(argument.toTensor());
      } else if (argument.isTensorList()) {
        std::vector<at::Tensor> tensors = argument.toTensorVector();
        for (at::Tensor& each : tensors) each = Resolve(each);
        argument = tensors;
      }
    }
  }
  constexpr c10::DispatchKeySet kBelow(c10::DispatchKeySet::FULL_AFTER,
                                       DispatchKey::Conjugate);
  static_assert(DispatchKey::Conjugate < DispatchKey::Negative);
  op.redispatchBoxed(keys & kBelow, stack);
}

}  // namespace

void PassLazyViewsToWeft() {
  const std::string prefix = "c10d::";
  for (const DispatchKey key :
       {DispatchKey::Conjugate, DispatchKey::Negative}) {
    // Never freed, since that would remove its kernels.
    auto* const library = new torch::Library(torch::Library::IMPL, "c10d", key,
                                             __FILE__, __LINE__);
    for (const c10::OperatorName& name :
         c10::Dispatcher::singleton().getAllOpNames()) {
      if (!name.name.starts_with(prefix)) continue;
      const auto op = c10::Dispatcher::singleton().findSchema(name);
      if (!op || op->schema().is_mutable() ||
          op->hasKernelForDispatchKey(key)) {
        continue;
      }
      library->impl(c10::toString(name).c_str(),
                    torch::CppFunction::makeFromBoxedFunction<&Kernel>());
    }
  }
}

}  // namespace weft::python
