// A part of a message that many messages refer to, and none copies.

#ifndef WEFT_NET_SHARED_PART_H_
#define WEFT_NET_SHARED_PART_H_

#include <cstddef>
#include <memory>
#include <string>

namespace weft::net {

struct SharedPart {
  size_t offset = 0;  // How many of the message's own bytes come before it.
  std::shared_ptr<const std::string> bytes;
};

}  // namespace weft::net

#endif  // WEFT_NET_SHARED_PART_H_
