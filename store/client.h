// A Store that turns each call into a request on a channel: all that TcpStore
// and MemoryStore have in common.

#ifndef WEFT_STORE_CLIENT_H_
#define WEFT_STORE_CLIENT_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "weft/store/store.h"

namespace weft::store_internal {

class Channel;
class Multiplexer;

class Client : public Store {
 public:
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  // Disconnects. Waits for a watcher that is running, and for nothing else.
  ~Client() override;

  // Disconnects, from any thread: pending and later calls fail at once with
  // Cancelled, and the keys tied to this client are deleted. No further watcher
  // starts, not even on_lost.
  void Close();

  absl::Status MultiSet(absl::Span<const Entry> entries,
                        Lifetime lifetime) override;
  absl::StatusOr<std::vector<std::string>> MultiGet(
      absl::Span<const std::string> keys, absl::Duration timeout) override;
  absl::Status Wait(absl::Span<const std::string> keys,
                    absl::Duration timeout) override;
  absl::StatusOr<int64_t> Add(std::string_view key, int64_t amount) override;
  absl::StatusOr<Exchange> CompareAndSet(
      std::string_view key, std::optional<std::string_view> expected,
      std::string_view desired, Lifetime lifetime) override;
  absl::StatusOr<int64_t> MultiDelete(
      absl::Span<const std::string> keys) override;
  absl::StatusOr<int64_t> Count(std::string_view prefix) override;
  absl::StatusOr<std::unique_ptr<Subscription>> Watch(std::string_view prefix,
                                                      Watcher watcher) override;

 protected:
  // `name` is the store as errors call it. `timeout` bounds each request that
  // has none of its own.
  Client(std::unique_ptr<Channel> channel, std::string name,
         absl::Duration timeout);

 private:
  std::shared_ptr<Multiplexer> multiplexer_;
};

}  // namespace weft::store_internal

#endif  // WEFT_STORE_CLIENT_H_
