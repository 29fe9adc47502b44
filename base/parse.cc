#include "weft/base/parse.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace weft {

std::string NormalizeName(std::string_view text) {
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
}

absl::StatusOr<bool> ParseBool(std::string_view text) {
  if (bool flag = false; absl::SimpleAtob(NormalizeName(text), &flag))
    return flag;
  return absl::InvalidArgumentError(
      absl::StrCat("\"", text, "\" is neither true nor false"));
}

absl::StatusOr<int> ParseInt(std::string_view text, int least, int most) {
  if (int number = 0;
      absl::SimpleAtoi(text, &number) && number >= least && number <= most) {
    return number;
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "\"", text, "\" is not a whole number from ", least, " to ", most));
}

absl::StatusOr<int64_t> ParseSize(std::string_view text) {
  const std::string name = NormalizeName(text);
  const std::string_view all = name;
  const size_t digits =
      std::min(all.find_first_not_of("0123456789."), all.size());
  std::string_view unit = absl::StripAsciiWhitespace(all.substr(digits));

  int shift = 0;
  if (const size_t power =
          std::string_view("kmgt").find_first_of(unit.substr(0, 1));
      power != std::string_view::npos) {
    shift = 10 * (static_cast<int>(power) + 1);
    unit.remove_prefix(1);
    absl::ConsumePrefix(&unit, "i");
  }
  double number = 0;
  if ((unit.empty() || unit == "b") &&
      absl::SimpleAtod(all.substr(0, digits), &number)) {
    // Below 2^53 a double holds every whole number exactly.
    const double bytes = std::ldexp(number, shift);
    if (bytes < 0x1p53 && bytes == std::floor(bytes)) {
      return static_cast<int64_t>(bytes);
    }
  }
  return absl::InvalidArgumentError(
      absl::StrCat("\"", text,
                   "\" is not a size: expected a whole number of bytes under "
                   "8192T, such as 512, 64K, 64M or 1GiB"));
}

absl::StatusOr<absl::Duration> ParseTimeout(std::string_view text) {
  const std::string name = NormalizeName(text);
  absl::Duration timeout;
  if (double seconds = 0; absl::SimpleAtod(name, &seconds)) {
    timeout = absl::Seconds(seconds);
  } else if (!absl::ParseDuration(absl::StrReplaceAll(name, {{"seconds", "s"},
                                                             {"second", "s"},
                                                             {"sec", "s"},
                                                             {"minutes", "m"},
                                                             {"minute", "m"},
                                                             {"min", "m"},
                                                             {"hours", "h"},
                                                             {"hour", "h"},
                                                             {" ", ""}}),
                                  &timeout)) {
    timeout = absl::ZeroDuration();
  }
  if (timeout > absl::ZeroDuration() && timeout < absl::InfiniteDuration()) {
    return timeout;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("\"", text,
                   "\" is not a timeout: expected a time above zero, such as "
                   "30s, 5m or a number of seconds"));
}

}  // namespace weft
