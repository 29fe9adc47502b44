// Just enough of a client of PyTorch's TCPStore to pass on the address and
// token of Weft's own store, through the one that torchrun's agent serves.
//
// Keys are the ones that a PyTorch client of that store sees. The protocol has
// no authentication, request ids or error replies. Not thread-safe.

#ifndef WEFT_STORE_TORCH_STORE_H_
#define WEFT_STORE_TORCH_STORE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/net/endpoint.h"
#include "weft/net/socket.h"

namespace weft {

class TorchStore {
 public:
  // Keeps trying while the server is not there. `timeout` bounds this, and then
  // each request. After one of those runs out, every call fails.
  static absl::StatusOr<std::unique_ptr<TorchStore>> Connect(
      const Endpoint& endpoint, absl::Duration timeout);

  // Returns once the server has the value.
  absl::Status Set(std::string_view key, std::string_view value);

  // The key's value, or nothing if it is not set.
  absl::StatusOr<std::optional<std::string>> Find(std::string_view key);

  // Returns the sum. A missing key counts as 0.
  absl::StatusOr<int64_t> Add(std::string_view key, int64_t amount);

 private:
  TorchStore(net::Socket socket, Endpoint endpoint, absl::Duration timeout);

  absl::Status CheckRequest(std::string_view key, std::string_view value) const;

  // Makes an error final, since the stream may be in the middle of a message.
  absl::Status Fail(const absl::Status& why);

  const net::Socket socket_;
  const Endpoint endpoint_;
  const absl::Duration timeout_;
  absl::Status failure_;
};

}  // namespace weft

#endif  // WEFT_STORE_TORCH_STORE_H_
