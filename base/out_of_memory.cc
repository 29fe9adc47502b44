#include "weft/base/out_of_memory.h"

#include <sys/mman.h>

#include <atomic>
#include <cstddef>

#include "absl/base/no_destructor.h"

namespace weft {
namespace {

// malloc extends a heap by up to a megabyte at a time. The reserve is never
// touched, so it counts only against limits on what a process may map.
constexpr size_t kReserveSize = 4 << 20;
std::atomic<void*> reserve = nullptr;

const absl::Status& Error() {
  static const absl::NoDestructor<absl::Status> error(
      absl::ResourceExhaustedError(
          "out of memory; keep fewer calls in flight, or raise `ulimit -v` or "
          "the container's limit"));
  return *error;
}

void Replace(void* memory) {
  if (void* const old = reserve.exchange(memory)) munmap(old, kReserveSize);
}

}  // namespace

void ReserveMemoryForErrors() {
  Error().IgnoreError();  // Made while there is memory for it.
  if (reserve.load() != nullptr) return;
  void* const memory = mmap(nullptr, kReserveSize, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory != MAP_FAILED) Replace(memory);
}

absl::Status OutOfMemory() {
  Replace(nullptr);
  return Error();
}

}  // namespace weft
