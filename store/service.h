// The logic of a store: requests in, results and reports out. The TCP server
// and the memory store both run it. It has no thread, lock or clock.
//
// A change costs in proportion to the waits and watches that it concerns, and a
// client's departure to what that client held.

#ifndef WEFT_STORE_SERVICE_H_
#define WEFT_STORE_SERVICE_H_

#include <memory>

#include "weft/net/service.h"
#include "weft/store/limits.h"

namespace weft::store_internal {

std::unique_ptr<net::Service> NewService(const StoreLimits& limits);

}  // namespace weft::store_internal

#endif  // WEFT_STORE_SERVICE_H_
