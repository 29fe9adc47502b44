// The one encoding of what Weft's processes send each other: little-endian
// integers, and byte strings and lists that follow their 32-bit length.
//
// A struct lists its fields once, and is written and read from that list:
//
//   struct Lease {
//     static auto Fields(auto& self) { return std::tie(self.key, self.time); }
//     std::string key;
//     absl::Duration time;
//   };
//   std::string message = WireEncode(lease);
//   if (!WireDecode(message, lease)) ...  // Malformed.
//
// A message whose layout depends on its contents is taken field by field:
//
//   std::string message = WireWriter().U8(kSet).Bytes(key).Take();
//
//   WireReader reader(message);
//   const uint8_t op = reader.U8();
//   const std::string_view key = reader.Bytes();
//   if (!reader.done()) ...  // Malformed.

#ifndef WEFT_BASE_WIRE_H_
#define WEFT_BASE_WIRE_H_

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace weft {

static_assert(std::endian::native == std::endian::little);

class WireWriter {
 public:
  WireWriter& U8(uint8_t value) { return Write(value); }
  WireWriter& U32(uint32_t value) { return Write(value); }
  WireWriter& U64(uint64_t value) { return Write(value); }
  // The caller keeps `bytes` under 4 GiB.
  WireWriter& Bytes(std::string_view bytes) {
    return U32(static_cast<uint32_t>(bytes.size())).Raw(bytes);
  }
  // Without a length.
  WireWriter& Raw(std::string_view bytes) {
    message_.append(bytes);
    return *this;
  }

  // A field is an integer, bool, enum, string, duration or status; an optional
  // or a vector of fields; or a struct with `Fields`.
  template <typename... T>
  WireWriter& Write(const T&... fields) {
    (Field(fields), ...);
    return *this;
  }

  std::string_view view() const { return message_; }
  std::string Take() { return std::move(message_); }

 private:
  template <typename T>
  void Field(const T& value) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      Raw({reinterpret_cast<const char*>(&value), sizeof(value)});
    } else if constexpr (std::is_convertible_v<T, std::string_view>) {
      Bytes(value);
    } else {
      std::apply([this](const auto&... all) { this->Write(all...); },
                 T::Fields(value));
    }
  }
  void Field(absl::Duration time) { Write(absl::ToInt64Nanoseconds(time)); }
  void Field(const absl::Status& status) {
    Write(static_cast<uint8_t>(status.code()), status.message());
  }
  template <typename T>
  void Field(const std::optional<T>& value) {
    Write(value.has_value());
    if (value) Write(*value);
  }
  template <typename T>
  void Field(const std::vector<T>& list) {
    U32(static_cast<uint32_t>(list.size()));
    for (const T& item : list) Write(item);
  }

  std::string message_;
};

// Returns views of the message, and allocates only for the strings and lists
// that Read finds there. Reading past the end gives zeros and empty strings, so
// one check after the last field is enough.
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
  // The bytes before the first `end`, which is skipped; or else all of them.
  std::string_view Until(char end) {
    const std::string_view word = Raw(std::min(rest_.find(end), rest_.size()));
    if (!rest_.empty()) rest_.remove_prefix(1);
    return word;
  }

  // Reads what WireWriter::Write wrote. An enum may come out with any value.
  template <typename... T>
  WireReader& Read(T&... fields) {
    (Field(fields), ...);
    return *this;
  }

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

  template <typename T>
  void Field(T& value) {
    if constexpr (std::is_integral_v<T>) {
      value = Integer<T>();
    } else if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(Integer<std::underlying_type_t<T>>());
    } else if constexpr (std::is_convertible_v<T, std::string_view>) {
      value = Bytes();
    } else {
      std::apply([this](auto&... all) { this->Read(all...); },
                 T::Fields(value));
    }
  }
  void Field(bool& flag) { flag = U8() != 0; }
  void Field(absl::Duration& time) {
    time = absl::Nanoseconds(Integer<int64_t>());
  }
  void Field(absl::Status& status) {
    const auto code = static_cast<absl::StatusCode>(U8());
    status = absl::Status(code, Bytes());
  }
  template <typename T>
  void Field(std::optional<T>& value) {
    value.reset();
    if (U8() != 0) Read(value.emplace());
  }
  template <typename T>
  void Field(std::vector<T>& list) {
    list.clear();
    for (uint32_t left = U32(); left > 0 && ok_; --left) {
      Read(list.emplace_back());
    }
  }

  std::string_view rest_;
  bool ok_ = true;
};

template <typename... T>
std::string WireEncode(const T&... fields) {
  return WireWriter().Write(fields...).Take();
}

// Returns whether `message` holds those fields and nothing else.
template <typename... T>
[[nodiscard]] bool WireDecode(std::string_view message, T&... fields) {
  return WireReader(message).Read(fields...).done();
}

}  // namespace weft

#endif  // WEFT_BASE_WIRE_H_
