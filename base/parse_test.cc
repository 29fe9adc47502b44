#include "weft/base/parse.h"

#include <random>

#include "absl/strings/str_cat.h"
#include "weft/base/testing.h"

namespace weft {
namespace {

using ::weft::testing::FailsWith;
constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;

TEST(ParseSize, TakesEverySpelling) {
  for (const char* text : {"64M", "64m", "64MiB", "64 MB", " 64Mi\r\n",
                           "65536K", "67108864", "67108864 B", "0.0625G"}) {
    EXPECT_EQ(ParseSize(text).value_or(-1), 64 << 20) << text;
  }
}

TEST(ParseSize, RoundTripsSeededSizes) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 1000; ++i) {
    const auto number = static_cast<int64_t>(random() % 8192);
    const int power = static_cast<int>(random() % 4);
    const std::string text =
        absl::StrCat(number, std::string(1, "KMGT"[power]));
    EXPECT_EQ(ParseSize(text).value_or(-1), number << (10 * (power + 1)));
  }
}

TEST(ParseSize, RefusesTheRest) {
  for (const char* text :
       {"", "M", "-1", "1.5", "64X", "64MM", "6 4", "1,024", "1e3", "8192T"}) {
    EXPECT_THAT(ParseSize(text), FailsWith(kInvalid, "such as 512")) << text;
  }
}

TEST(ParseTimeout, TakesEverySpelling) {
  for (const char* text : {"90", "90s", " 90 S\r\n", "1.5m", "1m30s", "1.5 min",
                           "90000ms", "90 seconds"}) {
    EXPECT_EQ(ParseTimeout(text).value_or(absl::ZeroDuration()),
              absl::Seconds(90))
        << text;
  }
}

TEST(ParseTimeout, RefusesTheRest) {
  for (const char* text : {"", "soon", "0", "-5s", "inf", "nan", "5x"}) {
    EXPECT_THAT(ParseTimeout(text), FailsWith(kInvalid, "such as 30s")) << text;
  }
}

}  // namespace
}  // namespace weft
