#include "weft/tensor/runtime.h"

#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"

namespace weft {

absl::Status Runtime::RunAsCurrent(int index,
                                   absl::FunctionRef<absl::Status()> body) {
  const std::optional<int> before = CurrentDevice();
  if (before == index) return body();
  WEFT_RETURN_IF_ERROR(SetDevice(index));
  absl::Status status = body();
  if (before) status.Update(SetDevice(*before));
  return status;
}

absl::Status Runtime::QueueHostFunction(void (* /*function*/)(void*),
                                        void* /*argument*/, void* /*stream*/) {
  return absl::UnimplementedError(
      absl::StrCat(name(), " has no host functions"));
}

absl::Status Runtime::QueuePoisonUnless(
    const uint64_t* /*word*/, uint64_t /*expected*/,
    absl::Span<const absl::Span<std::byte>> /*ranges*/, void* /*stream*/) {
  return absl::UnimplementedError(
      absl::StrCat("Weft has no kernels for ", name()));
}

absl::Status Runtime::Failure(std::string_view call, std::string_view reason,
                              bool out_of_memory) {
  return {out_of_memory ? absl::StatusCode::kResourceExhausted
                        : absl::StatusCode::kInternal,
          absl::StrCat(call, " failed: ", reason)};
}

}  // namespace weft
