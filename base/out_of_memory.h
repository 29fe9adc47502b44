// Turns the lack of memory into a status, since Weft's callers expect no
// exceptions and its own threads could not survive one.

#ifndef WEFT_BASE_OUT_OF_MEMORY_H_
#define WEFT_BASE_OUT_OF_MEMORY_H_

#include <new>

#include "absl/status/status.h"

namespace weft {

// Sets some address space aside, unless that has been done. Reporting a failure
// takes memory, and this is where it comes from.
void ReserveMemoryForErrors();

// Gives up that reserve, and returns the error. It allocates nothing.
absl::Status OutOfMemory();

// Returns what `body` does: a Status, or something that is made from one.
template <typename Body>
auto CatchOutOfMemory(Body&& body) -> decltype(body()) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    return decltype(body())(OutOfMemory());
  }
}

}  // namespace weft

#endif  // WEFT_BASE_OUT_OF_MEMORY_H_
