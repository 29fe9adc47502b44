// The text that the model learns from. It is taken as bytes, so its encoding,
// language and line ends do not matter.

#ifndef WEFT_EXAMPLES_TEXT_H_
#define WEFT_EXAMPLES_TEXT_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace weft::examples {

inline constexpr size_t kShortestText = 256;
inline constexpr size_t kLongestText = size_t{1} << 20;

struct Text {
  std::string bytes;
  std::string description;
};

// Reads the file, or for an empty `path` takes Weft's own documentation. Of a
// file longer than kLongestText it reads that much, in passages from all over.
// Refuses a text that is too short, or that has no pattern to learn.
absl::StatusOr<Text> LoadText(const std::string& path);

// In bits a byte: the least loss of any model that ignores context.
double UnigramEntropy(std::string_view text);

}  // namespace weft::examples

#endif  // WEFT_EXAMPLES_TEXT_H_
