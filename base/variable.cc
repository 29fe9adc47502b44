#include "weft/base/variable.h"

#include <cstdlib>
#include <string_view>

#include "absl/strings/ascii.h"

namespace weft {

std::string TrimVariable(const char* value) {
  if (value == nullptr) return "";
  std::string_view text = absl::StripAsciiWhitespace(value);
  // Every pair goes, so a value that a launcher passes on reads the same again.
  while (text.size() >= 2 && text.front() == text.back() &&
         (text.front() == '"' || text.front() == '\'')) {
    text = absl::StripAsciiWhitespace(text.substr(1, text.size() - 2));
  }
  return std::string(text);
}

std::string GetVariable(const char* name) {
  return TrimVariable(std::getenv(name));
}

}  // namespace weft
