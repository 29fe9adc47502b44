#include "weft/process_group/call_header.h"

#include <array>
#include <cstring>

namespace weft {
namespace {

struct Header {
  Descriptor descriptor;
  uint64_t payload_size = 0;
};
static_assert(sizeof(Header) == EncodedSize(0));

}  // namespace

std::string_view Name(Collective collective) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"barrier", "broadcast", "all_reduce", "reduce", "all_gather", "gather",
       "scatter", "reduce_scatter", "all_to_all", "collective"});
  const auto index = static_cast<size_t>(collective);
  return index < kNames.size() ? kNames[index] : "unknown";
}

std::byte* Encode(const CallHeader& header, std::byte* to) {
  CopyBytes(BytesOf(Header{header.descriptor, header.payload.size()}), to);
  CopyBytes(header.payload, to + sizeof(Header));
  return to + EncodedSize(header.payload.size());
}

absl::StatusOr<CallHeader> Decode(Bytes& message) {
  Header header;
  if (message.size() >= sizeof(header)) {
    std::memcpy(&header, message.data(), sizeof(header));
    if (header.payload_size <= message.size() - sizeof(header)) {
      const Bytes payload =
          message.subspan(sizeof(header), header.payload_size);
      message.remove_prefix(EncodedSize(payload.size()));
      return CallHeader{header.descriptor, payload};
    }
  }
  return absl::DataLossError("a peer sent a malformed descriptor");
}

}  // namespace weft
