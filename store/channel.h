// How a client's messages reach the store's service and come back.

#ifndef WEFT_STORE_CHANNEL_H_
#define WEFT_STORE_CHANNEL_H_

#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/base/deadline.h"

namespace weft::store_internal {

// The methods have the contracts of net::Connection's: one thread at a time
// receives, any may send or close, and DeadlineExceeded breaks nothing.
class Channel {
 public:
  virtual ~Channel() = default;

  virtual absl::Status Send(std::string_view message, Deadline deadline) = 0;
  virtual absl::StatusOr<std::string_view> Receive(Deadline deadline) = 0;
  virtual void Close() = 0;
};

}  // namespace weft::store_internal

#endif  // WEFT_STORE_CHANNEL_H_
