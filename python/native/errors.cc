#include "weft/python/native/errors.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "c10/util/Exception.h"
#include "pybind11/pybind11.h"

namespace weft::python {
namespace {

namespace py = pybind11;

class Error final : public c10::DistBackendError {
 public:
  explicit Error(std::string message) : DistBackendError(std::move(message)) {}
};

// PyTorch takes a message for UTF-8, which a host's name need not be.
std::string ToUtf8(std::string_view text) {
  if (std::ranges::none_of(text, [](unsigned char c) { return c > 127; })) {
    return std::string(text);
  }
  const py::gil_scoped_acquire gil;
  return py::str(py::bytes(text).attr("decode")("utf-8", "replace"));
}

}  // namespace

void PrepareErrors() {
  py::register_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (const Error&) {
      if (PyErr_CheckSignals() == 0) throw;
    }
  });
}

std::exception_ptr ToException(const absl::Status& error) {
  return std::make_exception_ptr(Error(ToUtf8(error.message())));
}

absl::Status CurrentError(absl::StatusCode code) {
  try {
    throw;
  } catch (const c10::Error& error) {
    return {code, error.what_without_backtrace()};
  } catch (const std::exception& error) {
    return {code, error.what()};
  }
}

}  // namespace weft::python
