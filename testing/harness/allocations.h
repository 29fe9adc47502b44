// What each thread has allocated. Linking this replaces operator new and
// posix_memalign, as the sanitizers do too, so tag the test "nosan".

#ifndef WEFT_TESTING_HARNESS_ALLOCATIONS_H_
#define WEFT_TESTING_HARNESS_ALLOCATIONS_H_

#include <cstddef>

namespace weft::testing {

// The calls of operator new.
inline thread_local int allocations = 0;

// In bytes, from there or for a host tensor. A test may reset it.
inline thread_local size_t largest_allocation = 0;

}  // namespace weft::testing

#endif  // WEFT_TESTING_HARNESS_ALLOCATIONS_H_
