// How much a store accepts. A request over a limit fails with
// ResourceExhausted, changes nothing, and leaves the client usable.

#ifndef WEFT_STORE_LIMITS_H_
#define WEFT_STORE_LIMITS_H_

#include <cstddef>
#include <optional>

namespace weft {

struct StoreLimits {
  // The keys and values of one request, of one reply, or of the first reports
  // of one watch; and how many keys one request may name. Part of the protocol.
  static constexpr size_t kMaxBatchBytes = size_t{64} << 20;
  static constexpr size_t kMaxBatchKeys = size_t{1} << 18;

  // What each key is charged beyond its bytes, for the bookkeeping around it.
  static constexpr size_t kOverheadBytes = 128;

  size_t max_key_bytes = size_t{8} << 10;
  size_t max_value_bytes = size_t{16} << 20;
  // All keys and values together.
  size_t max_total_bytes = size_t{1} << 30;
  // The keys that one client is waiting for, and the prefixes that it watches.
  size_t max_pending_bytes = size_t{64} << 20;
  // All that the clients together can make the store hold: keys and values,
  // waits and watches, connections, and the messages on their way in and out.
  // By default it is 2 GiB, or twice max_total_bytes if that is more.
  std::optional<size_t> max_memory_bytes;
};

}  // namespace weft

#endif  // WEFT_STORE_LIMITS_H_
