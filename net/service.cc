#include "weft/net/service.h"

#include <string>

namespace weft::net {

void Peers::SendShared(PeerId peer, std::string_view message,
                       absl::Span<const SharedPart> parts) {
  if (parts.empty()) return Send(peer, message);
  std::string whole;
  size_t copied = 0;
  for (const SharedPart& part : parts) {
    whole.append(message.substr(copied, part.offset - copied));
    whole.append(*part.bytes);
    copied = part.offset;
  }
  Send(peer, whole.append(message.substr(copied)));
}

}  // namespace weft::net
