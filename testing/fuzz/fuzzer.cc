#include "weft/testing/fuzz/fuzzer.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <string_view>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "weft/base/deadline.h"

namespace weft::testing {
namespace {

constexpr size_t kLongestInput = 4096;
constexpr size_t kMostKept = 256;

constexpr uint64_t kEdges[] = {
    0,       1,          2,          127,        128,        255,       1000,
    1 << 16, 0x7fffffff, 0x80000000, 0xffffffff, 1ULL << 63, ~0ULL - 7, ~0ULL};

constexpr std::string_view kWords[] = {"0",
                                       "-1",
                                       "65536",
                                       "2147483647",
                                       "2147483648",
                                       "9223372036854775807",
                                       "99999999999999999999",
                                       "1e308",
                                       "1e-320",
                                       "nan",
                                       "inf",
                                       "0x10",
                                       "+",
                                       "-",
                                       "--",
                                       ".",
                                       ",",
                                       ":",
                                       "=",
                                       "[",
                                       "]",
                                       "%",
                                       "\\",
                                       " ",
                                       "\t",
                                       "\r\n",
                                       "\xef\xbb\xbf",
                                       "\xff"};

void MutateOnce(std::string& input, const std::string& other, Random& random) {
  const size_t at = random.Below(input.size() + 1);
  const size_t span = 1 + random.Below(size_t{1} << random.Below(6));
  const auto overwrite = [&](std::string_view bytes) {
    bytes.copy(input.data() + at, input.size() - at);
  };
  // Reading the end of a string is allowed, and gives 0.
  const auto overwrite_byte = [&](size_t value) {
    overwrite(std::string(1, static_cast<char>(value)));
  };
  switch (random.Below(10)) {
    case 0:
      return overwrite_byte(input[at] ^ (1 << random.Below(8)));
    case 1:
      return overwrite_byte(input[at] + random.Below(5) - 2);
    case 2:
      return overwrite_byte(random.Below(256));
    case 3:
      return overwrite({reinterpret_cast<const char*>(&random.Pick(kEdges)),
                        size_t{1} << random.Below(4)});
    case 4:
      input.erase(at, span);
      return;
    case 5:
      input.resize(at);
      return;
    case 6:
      input.replace(at, random.Below(3), random.Pick(kWords));
      return;
    case 7:
      input.insert(at, other.substr(random.Below(other.size() + 1), span));
      return;
    case 8:
      input += other;
      return;
    default:
      for (size_t left = size_t{1} << random.Below(7); left > 0; --left) {
        input.insert(at, input.substr(at, span));
      }
  }
}

uint64_t Setting(const char* name, uint64_t otherwise) {
  const char* const text = std::getenv(name);
  if (uint64_t value = 0; text != nullptr) {
    if (absl::SimpleAtoi(text, &value)) return value;
    ADD_FAILURE() << name << " takes a whole number, not \"" << text << '"';
  }
  return otherwise;
}

}  // namespace

void Fuzz(int rounds, std::vector<std::string> examples,
          absl::FunctionRef<bool(const std::string& input, Random&)> check) {
  const uint64_t seed = Setting("WEFT_FUZZ_SEED", 1);
  const uint64_t seconds = Setting("WEFT_FUZZ_SECONDS", 0);
  const Deadline deadline = DeadlineAfter(absl::Seconds(seconds));
  Random random(seed);
  std::vector<std::string> kept = examples;
  const auto parent = [&]() -> const std::string& {
    return random.Pick(random.Below(2) == 0 ? examples : kept);
  };

  int64_t accepted = 0;
  int64_t round = -std::ssize(examples);
  for (; round < 0 || (seconds > 0 ? !HasPassed(deadline) : round < rounds);
       ++round) {
    std::string input = round < 0 ? examples.end()[round] : parent();
    for (size_t left = round < 0 ? 0 : 1 << random.Below(3); left > 0; --left) {
      MutateOnce(input, parent(), random);
      input.resize(std::min(input.size(), kLongestInput));
    }
    const bool taken = check(input, random);
    ASSERT_FALSE(::testing::Test::HasFailure())
        << "WEFT_FUZZ_SEED=" << seed << ", round " << round << ": \""
        << absl::CHexEscape(input) << '"';
    if (!taken || round < 0) continue;
    ++accepted;
    (kept.size() < kMostKept ? kept.emplace_back()
                             : kept[random.Below(kMostKept)]) =
        std::move(input);
  }
  std::cout << round << " inputs, " << accepted << " accepted\n";
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, round);
}

}  // namespace weft::testing
