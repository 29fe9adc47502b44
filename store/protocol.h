// The messages between a store's clients and its service, whether they cross a
// socket or not. docs/store.md lists the fields of each.

#ifndef WEFT_STORE_PROTOCOL_H_
#define WEFT_STORE_PROTOCOL_H_

#include <cstdint>

#include "weft/net/service.h"
#include "weft/store/limits.h"

namespace weft::store_internal {

inline constexpr net::Protocol kProtocol = {
    .name = "store",
    .version = 3,
    // A full batch, two lengths for each of its keys, and the fixed fields.
    .max_message_bytes =
        StoreLimits::kMaxBatchBytes + 8 * StoreLimits::kMaxBatchKeys + 64,
};

// Chosen by the client, and unique among its requests. A watch goes by the id
// of the request that began it.
using RequestId = uint64_t;

// A request is u8 op, u64 id, and the op's fields.
enum class Op : uint8_t {
  kSet = 1,
  kGet = 2,
  kWait = 3,
  kAdd = 4,
  kCompareAndSet = 5,
  kDelete = 6,
  kCount = 7,
  kWatch = 8,
  // Ends the watch or the wait that has this id, if there still is one. A wait
  // is answered with DeadlineExceeded. So the service needs no clock.
  kCancel = 9,
};

// A message from the service is u8 kind, u64 id, and the kind's fields.
enum class Kind : uint8_t {
  kResult = 1,
  kError = 2,
  kKeySet = 3,
  kKeyDeleted = 4,
};

}  // namespace weft::store_internal

#endif  // WEFT_STORE_PROTOCOL_H_
