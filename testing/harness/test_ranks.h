// For tests of a backend by itself: ranks as threads that share a rendezvous.

#ifndef WEFT_TESTING_HARNESS_TEST_RANKS_H_
#define WEFT_TESTING_HARNESS_TEST_RANKS_H_

#include <functional>

#include "weft/process_group/rendezvous.h"
#include "weft/store/memory_store.h"
#include "weft/testing/harness/threads.h"

namespace weft::testing {

inline void RunRanks(int size,
                     const std::function<void(const Rendezvous&)>& body,
                     absl::Duration timeout = absl::Minutes(5)) {
  const MemoryStore store;
  OnThreads(size, [&](int rank) {
    body(Rendezvous::Create(store.NewClient(), rank, size, timeout).value());
  });
}

}  // namespace weft::testing

#endif  // WEFT_TESTING_HARNESS_TEST_RANKS_H_
