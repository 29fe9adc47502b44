// A part of the comparison. To add one, write a function that returns a Section
// and list it in compare.cc. Most start a Team for each contender and hand them
// to a Contest, as collectives.cc does; worker.h is the other end of that.

#ifndef WEFT_TOOLS_COMPARISON_SECTION_H_
#define WEFT_TOOLS_COMPARISON_SECTION_H_

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/tools/comparison/findings.h"

namespace weft::comparison {

inline constexpr int64_t kUsualSizes[] = {16,      1 << 10,  64 << 10,
                                          1 << 20, 16 << 20, 128 << 20};

struct Settings {
  bool Wants(std::string_view name) const {
    return std::ranges::find(cases, name) != cases.end();
  }
  std::vector<int64_t> SizesOr(absl::Span<const int64_t> usual) const {
    return sizes.empty() ? std::vector(usual.begin(), usual.end()) : sizes;
  }
  int RoundsOr(int usual) const { return rounds == 0 ? usual : rounds; }

  std::vector<std::string> cases;
  std::vector<int64_t> sizes;  // Multiples of 16 bytes.
  int rounds = 0;
  std::string baseline;  // Another build's weft_worker, or empty.

  std::vector<int> cores;  // Rank r runs on cores[r % cores.size()].
  bool unpinned = false;   // Every rank runs on any of them instead.
  std::string runfiles;    // The folder that programs' paths start from.
};

struct Section {
  std::string name;
  std::vector<std::string> cases;
  // Called only if some of the cases are wanted. It must start no thread in
  // this process, or the link's section could not enter its namespaces.
  absl::StatusOr<Tables> (*run)(const Settings& settings) = nullptr;
};

}  // namespace weft::comparison

#endif  // WEFT_TOOLS_COMPARISON_SECTION_H_
