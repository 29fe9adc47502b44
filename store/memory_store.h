// A store inside one process, for ranks that are threads and for tests.
//
//   MemoryStore store;
//   std::unique_ptr<MemoryStore> other = store.NewClient();
//   other->Set("alive", "", Lifetime::kConnection);
//   other.reset();  // Deletes "alive".
//
// The data lasts as long as any of its clients. Thread-safe. In a forked child,
// calls fail and the destructor does nothing.

#ifndef WEFT_STORE_MEMORY_STORE_H_
#define WEFT_STORE_MEMORY_STORE_H_

#include <memory>

#include "weft/store/client.h"
#include "weft/store/limits.h"

namespace weft {

class MemoryStore final : public store_internal::Client {
 public:
  // The first client of new, empty data.
  MemoryStore() : MemoryStore(StoreLimits()) {}
  explicit MemoryStore(const StoreLimits& limits);

  // Another client of the same data, with its own tied keys and watcher thread.
  std::unique_ptr<MemoryStore> NewClient() const;

 private:
  class Hub;

  explicit MemoryStore(std::shared_ptr<Hub> hub);

  const std::shared_ptr<Hub> hub_;
};

}  // namespace weft

#endif  // WEFT_STORE_MEMORY_STORE_H_
