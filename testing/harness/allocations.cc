#include "weft/testing/harness/allocations.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <new>

using weft::testing::largest_allocation;

void* operator new(size_t size) {
  ++weft::testing::allocations;
  largest_allocation = std::max(largest_allocation, size);
  return std::malloc(size);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int posix_memalign(void** out, size_t alignment,
                              size_t size) noexcept {
  largest_allocation = std::max(largest_allocation, size);
  *out = std::aligned_alloc(alignment, (size / alignment + 1) * alignment);
  return *out == nullptr ? ENOMEM : 0;
}
