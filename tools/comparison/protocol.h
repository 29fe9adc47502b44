// What passes between compare and its workers: one packet each way for each
// request, on a local socket.

#ifndef WEFT_TOOLS_COMPARISON_PROTOCOL_H_
#define WEFT_TOOLS_COMPARISON_PROTOCOL_H_

#include <sys/socket.h>
#include <sys/un.h>

#include <cstdint>
#include <string_view>

#include "weft/tools/bench/timing.h"

namespace weft::comparison {

// The environment of a worker.
inline constexpr char kSocketVariable[] = "WEFT_COMPARE_SOCKET";
inline constexpr char kCoresVariable[] = "WEFT_COMPARE_CORES";  // "0,1"
inline constexpr char kUnpinnedVariable[] = "WEFT_COMPARE_UNPINNED";

using bench::Sample;  // A worker's answer to an Order.

struct Order {
  int64_t calls = 0;
  char request[248] = {};
};

inline sockaddr_un AbstractAddress(std::string_view name) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  name.copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  return address;
}

}  // namespace weft::comparison

#endif  // WEFT_TOOLS_COMPARISON_PROTOCOL_H_
