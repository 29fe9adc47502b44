#include "weft/store/tcp_store.h"

#include <string_view>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "weft/base/deadline.h"
#include "weft/base/status_macros.h"
#include "weft/net/connection.h"
#include "weft/store/channel.h"
#include "weft/store/protocol.h"

namespace weft {
namespace {

class TcpChannel final : public store_internal::Channel {
 public:
  explicit TcpChannel(std::unique_ptr<net::Connection> connection)
      : connection_(std::move(connection)) {}

  absl::Status Send(std::string_view message, Deadline deadline) override {
    return connection_->Send(message, deadline);
  }
  absl::StatusOr<std::string_view> Receive(Deadline deadline) override {
    return connection_->Receive(deadline);
  }
  void Close() override { connection_->Close(); }

 private:
  const std::unique_ptr<net::Connection> connection_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<TcpStore>> TcpStore::Connect(
    const Options& options) {
  WEFT_ASSIGN_OR_RETURN(
      std::unique_ptr<net::Connection> connection,
      net::Connection::Open(store_internal::kProtocol, options.endpoint,
                            options.token, options.timeout));
  std::string local_address = connection->local_endpoint().host;
  return absl::WrapUnique(
      new TcpStore(std::make_unique<TcpChannel>(std::move(connection)), options,
                   std::move(local_address)));
}

TcpStore::TcpStore(std::unique_ptr<store_internal::Channel> channel,
                   const Options& options, std::string local_address)
    : Client(std::move(channel),
             absl::StrCat("the store at ", options.endpoint.ToString()),
             options.timeout),
      local_address_(std::move(local_address)) {}

}  // namespace weft
