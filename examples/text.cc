#include "weft/examples/text.h"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <random>
#include <system_error>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "weft/examples/model.h"
#include "weft/weft.h"

namespace weft::examples {
namespace {

// Built in, so that the program runs from anywhere and on any host.
constexpr char kDocumentation[] =
#include "weft/examples/documentation.inc"
    ;

constexpr size_t kPassageBytes = 4096;

// In bits a byte. Prose in any language offers about one.
constexpr double kLeastPattern = 0.1;

absl::StatusOr<Text> ReadText(const std::string& path) {
  const std::string name = absl::StrCat("\"", path, "\"");
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error == std::errc::not_supported) {
    return absl::InvalidArgumentError(absl::StrCat(
        name, " is a pipe or a device; save the text in a file first"));
  }
  if (error) return absl::ErrnoToStatus(error.value(), "cannot read " + name);

  Text text = {std::string(std::min<uintmax_t>(size, kLongestText), '\0'),
               size > kLongestText ? "passages from all over " + name : name};
  const uintmax_t stride =
      std::max(size / (kLongestText / kPassageBytes), uintmax_t{kPassageBytes});
  std::ifstream file(path, std::ios::binary);
  for (size_t at = 0; file && at < text.bytes.size(); at += kPassageBytes) {
    file.seekg(static_cast<std::streamoff>(at / kPassageBytes * stride));
    file.read(&text.bytes[at], static_cast<std::streamsize>(std::min(
                                   kPassageBytes, text.bytes.size() - at)));
  }
  if (file.eof()) {
    return absl::DataLossError(name + " is shorter than its size says");
  }
  if (!file) return absl::ErrnoToStatus(errno, "cannot read " + name);
  return text;
}

double Entropy(const std::vector<int>& counts, size_t total) {
  double bits = 0;
  for (const int count : counts) {
    const double share = count / static_cast<double>(total);
    if (count > 0) bits -= share * std::log2(share);
  }
  return bits;
}

// Of the pairs of bytes that lie `distance` apart.
double PairEntropy(std::string_view text, size_t distance) {
  std::vector<int> counts(256 * 256);
  for (size_t i = distance; i < text.size(); ++i) {
    ++counts[static_cast<uint8_t>(text[i - distance]) * 256 +
             static_cast<uint8_t>(text[i])];
  }
  return Entropy(counts, text.size() - distance);
}

// How many bits the most telling byte of the context gives away about the next.
// Comparing with the same bytes shuffled discounts what chance would give.
double PatternBits(std::string_view text) {
  std::string shuffled(text);
  std::shuffle(shuffled.begin(), shuffled.end(), std::mt19937_64(0));
  double bits = 0;
  for (size_t distance = 1; distance <= Model::kContext; ++distance) {
    bits = std::max(
        bits, PairEntropy(shuffled, distance) - PairEntropy(text, distance));
  }
  return bits;
}

absl::Status CheckLearnable(const Text& text) {
  std::string problem;
  if (text.bytes.empty()) {
    problem = "is empty";
  } else if (text.bytes.size() < kShortestText) {
    problem = absl::StrFormat("is too short, at %d bytes", text.bytes.size());
  } else if (UnigramEntropy(text.bytes) < kLeastPattern) {
    problem =
        "has nothing to learn: it is all, or nearly all, one repeated byte";
  } else if (PatternBits(text.bytes) < kLeastPattern) {
    problem =
        "has nothing to learn: its bytes say too little about those that "
        "follow, as in random or compressed data";
  } else {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("the text (%s) %s; give --text a file with %d bytes or "
                      "more of prose or code",
                      text.description, problem, kShortestText));
}

}  // namespace

absl::StatusOr<Text> LoadText(const std::string& path) {
  Text text = {kDocumentation, "Weft's README and docs"};
  if (!path.empty()) {
    WEFT_ASSIGN_OR_RETURN(text, ReadText(path));
  }
  WEFT_RETURN_IF_ERROR(CheckLearnable(text));
  return text;
}

double UnigramEntropy(std::string_view text) {
  std::vector<int> counts(256);
  for (const char byte : text) ++counts[static_cast<uint8_t>(byte)];
  return Entropy(counts, text.size());
}

}  // namespace weft::examples
