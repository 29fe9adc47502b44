// The fields of a message: little-endian integers, and byte strings that follow
// their 32-bit length.
//
//   std::string message = WireWriter().U8(kSet).Bytes(key).Take();
//
//   WireReader reader(message);
//   const uint8_t op = reader.U8();
//   const std::string_view key = reader.Bytes();
//   if (!reader.done()) ...  // Malformed.

#ifndef WEFT_NET_WIRE_H_
#define WEFT_NET_WIRE_H_

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace weft::net {

static_assert(std::endian::native == std::endian::little);

class WireWriter {
 public:
  WireWriter& U8(uint8_t value) { return Integer(value); }
  WireWriter& U32(uint32_t value) { return Integer(value); }
  WireWriter& U64(uint64_t value) { return Integer(value); }
  // The caller keeps `bytes` under 4 GiB.
  WireWriter& Bytes(std::string_view bytes) {
    return U32(static_cast<uint32_t>(bytes.size())).Raw(bytes);
  }
  // Without a length.
  WireWriter& Raw(std::string_view bytes) {
    message_.append(bytes);
    return *this;
  }

  std::string_view view() const { return message_; }
  std::string Take() { return std::move(message_); }

 private:
  template <typename T>
  WireWriter& Integer(T value) {
    return Raw({reinterpret_cast<const char*>(&value), sizeof(value)});
  }

  std::string message_;
};

// Returns views of the message, and never allocates. Reading past the end gives
// zeros and empty strings, so one check after the last field is enough.
class WireReader {
 public:
  explicit WireReader(std::string_view message) : rest_(message) {}

  uint8_t U8() { return Integer<uint8_t>(); }
  uint32_t U32() { return Integer<uint32_t>(); }
  uint64_t U64() { return Integer<uint64_t>(); }
  std::string_view Bytes() { return Raw(U32()); }
  std::string_view Raw(size_t size) {
    if (size > rest_.size()) {
      Fail();
      return "";
    }
    const std::string_view bytes = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return bytes;
  }
  std::string_view Rest() { return Raw(rest_.size()); }

  // Marks the message as malformed.
  void Fail() {
    ok_ = false;
    rest_ = "";
  }

  // Whether every field so far was there; and whether nothing is left, too.
  bool ok() const { return ok_; }
  bool done() const { return ok_ && rest_.empty(); }

 private:
  template <typename T>
  T Integer() {
    T value = 0;
    const std::string_view bytes = Raw(sizeof(T));
    bytes.copy(reinterpret_cast<char*>(&value), sizeof(T));
    return value;
  }

  std::string_view rest_;
  bool ok_ = true;
};

}  // namespace weft::net

#endif  // WEFT_NET_WIRE_H_
