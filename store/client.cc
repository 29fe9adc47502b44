#include "weft/store/client.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "weft/base/fork.h"
#include "weft/base/status_macros.h"
#include "weft/base/wire.h"
#include "weft/store/channel.h"
#include "weft/store/limits.h"
#include "weft/store/multiplexer.h"
#include "weft/store/protocol.h"

namespace weft::store_internal {
namespace {

using Request = Multiplexer::Request;

// The service checks the limits that can be configured. These are the ones
// that it could only enforce by dropping the client.
absl::Status CheckBatch(size_t keys, size_t bytes) {
  if (keys <= StoreLimits::kMaxBatchKeys &&
      bytes <= StoreLimits::kMaxBatchBytes) {
    return absl::OkStatus();
  }
  return absl::ResourceExhaustedError(absl::StrCat(
      "a request with ", keys, " keys and ", bytes,
      " bytes is over the store's limit of ", StoreLimits::kMaxBatchKeys,
      " keys and ", StoreLimits::kMaxBatchBytes, " bytes at once; split it"));
}

absl::Status WriteKeys(absl::Span<const std::string> keys, Request& request) {
  size_t bytes = 0;
  for (const std::string& key : keys) bytes += key.size();
  WEFT_RETURN_IF_ERROR(CheckBatch(keys.size(), bytes));
  request.message.U32(static_cast<uint32_t>(keys.size()));
  for (const std::string& key : keys) request.message.Bytes(key);
  return absl::OkStatus();
}

absl::StatusOr<std::string> GetOrWait(Multiplexer& multiplexer, Op op,
                                      absl::Span<const std::string> keys,
                                      absl::Duration timeout) {
  Request request = multiplexer.NewRequest(op);
  request.message.U8(timeout > absl::ZeroDuration());
  WEFT_RETURN_IF_ERROR(WriteKeys(keys, request));
  return multiplexer.Call(request, timeout);
}

absl::StatusOr<int64_t> CallForInteger(Multiplexer& multiplexer,
                                       const Request& request) {
  WEFT_ASSIGN_OR_RETURN(const std::string result, multiplexer.Call(request));
  WireReader reader(result);
  const auto integer = static_cast<int64_t>(reader.U64());
  if (!reader.done()) return multiplexer.MalformedReply();
  return integer;
}

class WatchSubscription final : public Subscription {
 public:
  WatchSubscription(std::shared_ptr<Multiplexer> multiplexer, RequestId id)
      : multiplexer_(std::move(multiplexer)), id_(id) {}
  ~WatchSubscription() override { multiplexer_->RemoveWatch(id_); }

 private:
  const std::shared_ptr<Multiplexer> multiplexer_;
  const RequestId id_;
};

}  // namespace

Client::Client(std::unique_ptr<Channel> channel, std::string name,
               absl::Duration timeout)
    : multiplexer_(std::make_shared<Multiplexer>(std::move(channel),
                                                 std::move(name), timeout)) {}

Client::~Client() {
  multiplexer_->Shutdown();
  if (multiplexer_->inherited()) Abandon(std::move(multiplexer_));
}

void Client::Close() { multiplexer_->Close(); }

absl::Status Client::MultiSet(absl::Span<const Entry> entries,
                              Lifetime lifetime) {
  size_t bytes = 0;
  for (const auto& [key, value] : entries) bytes += key.size() + value.size();
  WEFT_RETURN_IF_ERROR(CheckBatch(entries.size(), bytes));
  Request request = multiplexer_->NewRequest(Op::kSet);
  request.message.U8(lifetime == Lifetime::kConnection)
      .U32(static_cast<uint32_t>(entries.size()));
  for (const auto& [key, value] : entries) {
    request.message.Bytes(key).Bytes(value);
  }
  return multiplexer_->Call(request).status();
}

absl::StatusOr<std::vector<std::string>> Client::MultiGet(
    absl::Span<const std::string> keys, absl::Duration timeout) {
  WEFT_ASSIGN_OR_RETURN(const std::string result,
                        GetOrWait(*multiplexer_, Op::kGet, keys, timeout));
  WireReader reader(result);
  std::vector<std::string> values(keys.size());
  for (std::string& value : values) value = reader.Bytes();
  if (!reader.done()) return multiplexer_->MalformedReply();
  return values;
}

absl::Status Client::Wait(absl::Span<const std::string> keys,
                          absl::Duration timeout) {
  return GetOrWait(*multiplexer_, Op::kWait, keys, timeout).status();
}

absl::StatusOr<int64_t> Client::Add(std::string_view key, int64_t amount) {
  WEFT_RETURN_IF_ERROR(CheckBatch(1, key.size()));
  Request request = multiplexer_->NewRequest(Op::kAdd);
  request.message.Bytes(key).U64(amount);
  return CallForInteger(*multiplexer_, request);
}

absl::StatusOr<Store::Exchange> Client::CompareAndSet(
    std::string_view key, std::optional<std::string_view> expected,
    std::string_view desired, Lifetime lifetime) {
  const std::string_view old = expected.value_or("");
  WEFT_RETURN_IF_ERROR(CheckBatch(1, key.size() + old.size() + desired.size()));
  Request request = multiplexer_->NewRequest(Op::kCompareAndSet);
  request.message.U8(lifetime == Lifetime::kConnection)
      .Bytes(key)
      .U8(expected.has_value())
      .Bytes(old)
      .Bytes(desired);
  WEFT_ASSIGN_OR_RETURN(const std::string result, multiplexer_->Call(request));

  WireReader reader(result);
  Exchange exchange{.swapped = reader.U8() != 0};
  if (exchange.swapped) {
    exchange.value = desired;
  } else {
    const bool exists = reader.U8() != 0;
    const std::string_view held = reader.Bytes();
    if (exists) exchange.value = held;
  }
  if (!reader.done()) return multiplexer_->MalformedReply();
  return exchange;
}

absl::StatusOr<int64_t> Client::MultiDelete(
    absl::Span<const std::string> keys) {
  Request request = multiplexer_->NewRequest(Op::kDelete);
  WEFT_RETURN_IF_ERROR(WriteKeys(keys, request));
  return CallForInteger(*multiplexer_, request);
}

absl::StatusOr<int64_t> Client::Count(std::string_view prefix) {
  WEFT_RETURN_IF_ERROR(CheckBatch(1, prefix.size()));
  Request request = multiplexer_->NewRequest(Op::kCount);
  request.message.Bytes(prefix);
  return CallForInteger(*multiplexer_, request);
}

absl::StatusOr<std::unique_ptr<Subscription>> Client::Watch(
    std::string_view prefix, Watcher watcher) {
  WEFT_RETURN_IF_ERROR(CheckBatch(1, prefix.size()));
  Request request = multiplexer_->NewRequest(Op::kWatch);
  request.message.U8(static_cast<uint8_t>(watcher.reports)).Bytes(prefix);
  WEFT_RETURN_IF_ERROR(
      multiplexer_->AddWatch(request.id, prefix, std::move(watcher)));
  // Made first, so that it also withdraws a watch whose request fails.
  std::unique_ptr<Subscription> subscription =
      std::make_unique<WatchSubscription>(multiplexer_, request.id);
  WEFT_RETURN_IF_ERROR(multiplexer_->Call(request).status());
  return subscription;
}

}  // namespace weft::store_internal
