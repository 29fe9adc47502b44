// The first message in each direction: the client's hello, which names a
// protocol and carries the token, and the server's verdict on it.
//
//   hello:   "WEFT", bytes name, u32 version, bytes token,
//            u32 liveness timeout in seconds
//   verdict: "WEFT", u8 status code, bytes reason
//
// Up to the token, the layout is the same for all versions, so that a mismatch
// can be explained.

#ifndef WEFT_NET_HANDSHAKE_H_
#define WEFT_NET_HANDSHAKE_H_

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "weft/net/service.h"

namespace weft::net {

inline constexpr size_t kMaxTokenBytes = 512;
inline constexpr size_t kMaxHandshakeBytes = 1000;

absl::Status CheckTokenSize(std::string_view token);

// What a hello asks for.
struct Hello {
  size_t protocol = 0;  // An index.
  // For how long the client's host may be out of reach. A second or more.
  absl::Duration liveness_timeout;
};

std::string EncodeHello(const Protocol& protocol, std::string_view token,
                        absl::Duration liveness_timeout);

// The verdict, or nullopt for a stranger, who is owed none. If it is OK,
// `hello` is the client's.
std::optional<absl::Status> JudgeHello(std::string_view message,
                                       absl::Span<const Protocol> protocols,
                                       std::string_view token, Hello& hello);

std::string EncodeVerdict(const absl::Status& verdict);

// Anything that is not a verdict gives FailedPrecondition.
absl::Status DecodeVerdict(std::string_view message);

}  // namespace weft::net

#endif  // WEFT_NET_HANDSHAKE_H_
