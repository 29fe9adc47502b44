// What ranks and the relay say to each other, after net's handshake. A rank has
// one such connection for each group, apart from its store connection, so that
// news of a death never waits behind data.
//
//   join:    u8 kJoin, u32 rank, the room's name     echoed by the relay
//   forward: u8 kForward, u32 peer, a frame          the relay swaps the peer
//   flush:   u8 kFlush                               echoed by the relay
//
// The relay does not read frames. Between ranks they are:
//
//   data:    u8 kMore or kLast, u8 channel, bytes of a message
//   credit:  u8 kCredit, u8 channel, u32 cost of the data frames consumed

#ifndef WEFT_PROCESS_GROUP_LINK_PROTOCOL_H_
#define WEFT_PROCESS_GROUP_LINK_PROTOCOL_H_

#include <cstddef>
#include <cstdint>

#include "weft/net/service.h"

namespace weft::relay {

// With its headers, a frame fits the buffer that net keeps for a connection.
inline constexpr size_t kMaxFrameData = 60 << 10;

inline constexpr net::Protocol kProtocol = {
    .name = "relay", .version = 2, .max_message_bytes = kMaxFrameData + 16};

enum Request : uint8_t { kJoin, kForward, kFlush };
enum Frame : uint8_t { kMore, kLast, kCredit };

}  // namespace weft::relay

#endif  // WEFT_PROCESS_GROUP_LINK_PROTOCOL_H_
