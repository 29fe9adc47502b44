// Statuses as the exception that Python sees as dist.DistBackendError.

#ifndef WEFT_PYTHON_NATIVE_ERRORS_H_
#define WEFT_PYTHON_NATIVE_ERRORS_H_

#include <exception>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace weft::python {

// Once, as the module is imported. A future that Ctrl-C has failed then raises
// KeyboardInterrupt rather than its own error.
void PrepareErrors();

std::exception_ptr ToException(const absl::Status& error);

[[noreturn]] inline void Raise(const absl::Status& error) {
  std::rethrow_exception(ToException(error));
}

inline void Check(const absl::Status& status) {
  if (!status.ok()) Raise(status);
}

template <typename T>
T Check(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

// The exception that is being handled, without PyTorch's C++ stack.
absl::Status CurrentError(absl::StatusCode code);

}  // namespace weft::python

#endif  // WEFT_PYTHON_NATIVE_ERRORS_H_
