#include "weft/net/handshake.h"

#include <algorithm>
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "weft/base/wire.h"
#include "weft/net/token.h"

namespace weft::net {
namespace {

constexpr std::string_view kMagic = "WEFT";

}  // namespace

absl::Status CheckTokenSize(std::string_view token) {
  if (token.size() <= kMaxTokenBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the token has ", token.size(),
                                                 " bytes, over the limit of ",
                                                 kMaxTokenBytes));
}

std::string EncodeHello(const Protocol& protocol, std::string_view token,
                        absl::Duration liveness_timeout) {
  const int64_t seconds =
      absl::ToInt64Seconds(absl::Ceil(liveness_timeout, absl::Seconds(1)));
  return WireWriter()
      .Raw(kMagic)
      .Bytes(protocol.name)
      .U32(protocol.version)
      .Bytes(token)
      .U32(static_cast<uint32_t>(std::clamp<int64_t>(seconds, 1, UINT32_MAX)))
      .Take();
}

std::optional<absl::Status> JudgeHello(std::string_view message,
                                       absl::Span<const Protocol> protocols,
                                       std::string_view token, Hello& hello) {
  WireReader reader(message);
  const std::string_view magic = reader.Raw(kMagic.size());
  const std::string_view name = reader.Bytes();
  const uint32_t version = reader.U32();
  const std::string_view offered = reader.Bytes();
  if (!reader.ok() || magic != kMagic) return std::nullopt;

  const size_t chosen =
      std::ranges::find(protocols, name, &Protocol::name) - protocols.begin();
  if (chosen == protocols.size()) {
    return absl::FailedPreconditionError(
        absl::StrCat("that port belongs to a Weft ", protocols[0].name,
                     "; check the address"));
  }
  const Protocol& protocol = protocols[chosen];
  if (version != protocol.version) {
    return absl::FailedPreconditionError(
        absl::StrCat("the server speaks version ", protocol.version, " of the ",
                     name, " protocol and this client version ", version,
                     "; run the same release of Weft on every host"));
  }
  if (!TokensMatch(offered, token)) {
    return absl::PermissionDeniedError(absl::StrCat(
        offered.empty() ? "the server needs a token and this client has none"
        : token.empty() ? "this client has a token and the server has none"
                        : "the token is wrong",
        "; give every rank the same WEFT_TOKEN, and check that the port is not "
        "another job's"));
  }
  const uint32_t seconds = reader.U32();
  if (!reader.done() || seconds == 0) return std::nullopt;
  hello = {.protocol = chosen, .liveness_timeout = absl::Seconds(seconds)};
  return absl::OkStatus();
}

std::string EncodeVerdict(const absl::Status& verdict) {
  return WireWriter()
      .Raw(kMagic)
      .U8(static_cast<uint8_t>(verdict.code()))
      .Bytes(verdict.message())
      .Take();
}

absl::Status DecodeVerdict(std::string_view message) {
  WireReader reader(message);
  const std::string_view magic = reader.Raw(kMagic.size());
  const auto code = static_cast<absl::StatusCode>(reader.U8());
  const std::string_view reason = reader.Bytes();
  if (!reader.ok() || magic != kMagic) {
    return absl::FailedPreconditionError(
        "what answered is not a Weft server; check the address and the port");
  }
  return {code, reason};
}

}  // namespace weft::net
