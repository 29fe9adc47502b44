#include "weft/store/torch_store.h"

#include <optional>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "weft/base/deadline.h"
#include "weft/base/status_macros.h"
#include "weft/base/wire.h"
#include "weft/net/dial.h"

namespace weft {
namespace {

using net::Socket;

// A request is one of these and its fields, with no frame around it.
constexpr uint8_t kValidate = 0;
constexpr uint8_t kSet = 1;
constexpr uint8_t kGet = 3;
constexpr uint8_t kAdd = 4;
constexpr uint8_t kCheck = 5;
constexpr uint8_t kPing = 13;

// The one-byte replies to kCheck.
constexpr uint8_t kKeysExist = 0;
constexpr uint8_t kKeysMissing = 1;

constexpr uint32_t kMagic = 0x3C85F7CE;
constexpr uint32_t kNonce = 0x74666577;

// The server drops a client that goes over these. A key travels after a "/".
constexpr size_t kMaxKeyBytes = (8 << 10) - 1;
constexpr size_t kMaxValueBytes = 8 << 20;

absl::Status NotTorch() {
  return absl::FailedPreconditionError(
      "the reply is not a TCPStore's; check MASTER_ADDR and MASTER_PORT");
}

std::string EncodeKey(std::string_view key) {
  return WireWriter().U64(key.size() + 1).Raw("/").Raw(key).Take();
}

// Sends a request whose reply begins with a T.
template <typename T>
absl::StatusOr<T> Ask(const Socket& socket, const WireWriter& request,
                      Deadline deadline) {
  WEFT_RETURN_IF_ERROR(socket.WriteAll(request.view(), deadline));
  T value = 0;
  WEFT_RETURN_IF_ERROR(
      socket.ReadAll({reinterpret_cast<char*>(&value), sizeof(T)}, deadline));
  return value;
}

// Sends a request that has no reply. The server works in order, so the echo of
// a ping behind it shows that it is done.
absl::Status Tell(const Socket& socket, WireWriter& request,
                  Deadline deadline) {
  WEFT_ASSIGN_OR_RETURN(
      const uint32_t echo,
      Ask<uint32_t>(socket, request.U8(kPing).U32(kNonce), deadline));
  return echo == kNonce ? absl::OkStatus() : NotTorch();
}

absl::StatusOr<std::optional<std::string>> Fetch(const Socket& socket,
                                                 std::string_view key,
                                                 Deadline deadline) {
  // The reply to kGet cannot tell a missing key from an empty value.
  WEFT_ASSIGN_OR_RETURN(
      const uint8_t state,
      Ask<uint8_t>(socket, WireWriter().U8(kCheck).U64(1).Raw(EncodeKey(key)),
                   deadline));
  if (state == kKeysMissing) return std::nullopt;
  if (state != kKeysExist) return NotTorch();
  WEFT_ASSIGN_OR_RETURN(
      const uint64_t size,
      Ask<uint64_t>(socket, WireWriter().U8(kGet).Raw(EncodeKey(key)),
                    deadline));
  if (size > kMaxValueBytes) return NotTorch();
  std::string value(size, '\0');
  WEFT_RETURN_IF_ERROR(socket.ReadAll(absl::MakeSpan(value), deadline));
  return value;
}

}  // namespace

absl::StatusOr<std::unique_ptr<TorchStore>> TorchStore::Connect(
    const Endpoint& endpoint, absl::Duration timeout) {
  const auto handshake = [](const Socket& socket, Deadline deadline) {
    return Tell(socket, WireWriter().U8(kValidate).U32(kMagic), deadline);
  };
  WEFT_ASSIGN_OR_RETURN(Socket socket, net::Dial("PyTorch's store", endpoint,
                                                 timeout, handshake));
  return absl::WrapUnique(new TorchStore(std::move(socket), endpoint, timeout));
}

TorchStore::TorchStore(Socket socket, Endpoint endpoint, absl::Duration timeout)
    : socket_(std::move(socket)),
      endpoint_(std::move(endpoint)),
      timeout_(timeout) {}

absl::Status TorchStore::Set(std::string_view key, std::string_view value) {
  WEFT_RETURN_IF_ERROR(CheckRequest(key, value));
  const absl::Status status = Tell(
      socket_,
      WireWriter().U8(kSet).Raw(EncodeKey(key)).U64(value.size()).Raw(value),
      DeadlineAfter(timeout_));
  return status.ok() ? status : Fail(status);
}

absl::StatusOr<std::optional<std::string>> TorchStore::Find(
    std::string_view key) {
  WEFT_RETURN_IF_ERROR(CheckRequest(key, ""));
  auto value = Fetch(socket_, key, DeadlineAfter(timeout_));
  if (!value.ok()) return Fail(value.status());
  return value;
}

absl::StatusOr<int64_t> TorchStore::Add(std::string_view key, int64_t amount) {
  WEFT_RETURN_IF_ERROR(CheckRequest(key, ""));
  absl::StatusOr<int64_t> sum = Ask<int64_t>(
      socket_, WireWriter().U8(kAdd).Raw(EncodeKey(key)).U64(amount),
      DeadlineAfter(timeout_));
  if (!sum.ok()) return Fail(sum.status());
  return sum;
}

absl::Status TorchStore::CheckRequest(std::string_view key,
                                      std::string_view value) const {
  if (key.size() <= kMaxKeyBytes && value.size() <= kMaxValueBytes) {
    return failure_;
  }
  return absl::ResourceExhaustedError(
      absl::StrCat("a key of ", key.size(), " bytes with a value of ",
                   value.size(), " is over the limits of PyTorch's store, ",
                   kMaxKeyBytes, " and ", kMaxValueBytes));
}

absl::Status TorchStore::Fail(const absl::Status& why) {
  failure_ = absl::Status(
      why.code(),
      absl::StrCat("lost PyTorch's store at ", endpoint_.ToString(), " (",
                   why.message(), "); check whether torchrun has exited"));
  return failure_;
}

}  // namespace weft
