// What ranks and the relay say to each other, after net's handshake. A rank has
// one such connection for its whole job, apart from its store connection, so
// that news of a death never waits behind data.
//
//   join:   u8 kJoin, u32 rank, the room's name          echoed by the relay
//   frame:  u8 kFrame, u32 from, u32 to, a frame         passed on as it is
//   credit: u8 kCredit, u32 from, u32 to, u32 cost       passed on as it is
//   flush:  u8 kFlush, u64 any number                    echoed by the relay
//
// The relay always reads from every rank, so that a slow one holds up nobody.
// What bounds its memory is a window for each pair: the cost of the frames that
// one has sent, and that the other has not given credit for.

#ifndef WEFT_PROCESS_GROUP_LINK_PROTOCOL_H_
#define WEFT_PROCESS_GROUP_LINK_PROTOCOL_H_

#include <cstddef>
#include <cstdint>

#include "weft/net/service.h"

namespace weft::relay {

// With its headers, a frame fits the buffer that net keeps for a connection.
inline constexpr size_t kMaxFrameData = 60 << 10;

inline constexpr net::Protocol kProtocol = {
    .name = "relay", .version = 3, .max_message_bytes = kMaxFrameData + 64};

enum Request : uint8_t { kJoin, kFrame, kFlush, kCredit };

// The relay drops a rank that sends more than this ahead of a peer's credit.
inline constexpr size_t kMaxPairWindow = 12 << 20;

// What a frame takes of the window, so that tiny ones cannot pile up either.
constexpr size_t Cost(size_t frame_size) { return frame_size + 128; }

}  // namespace weft::relay

#endif  // WEFT_PROCESS_GROUP_LINK_PROTOCOL_H_
