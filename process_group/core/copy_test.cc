#include "weft/process_group/core/copy.h"

#include <algorithm>
#include <random>
#include <vector>

#include "gtest/gtest.h"

namespace weft {
namespace {

TEST(CopyTest, MovesExactlyItsBytesAtAnySizeAndAlignment) {
  constexpr size_t kRoom = 3000;
  std::mt19937 random(7);
  std::vector<std::byte> source(kRoom);
  for (std::byte& byte : source) byte = static_cast<std::byte>(random() % 255);

  for (int trial = 0; trial < 3000; ++trial) {
    const Bytes from =
        Bytes(source).subspan(random() % 130, random() % (kRoom - 130));
    const size_t offset = random() % 130;
    std::vector<std::byte> expected(kRoom, std::byte{0xFF});
    std::vector<std::byte> got = expected;
    std::ranges::copy(from, expected.data() + offset);
    if (trial % 8 == 0) {
      CopyAroundCache(from, &got[offset], {});
    } else if (trial % 4 == 0) {
      CopyInVectors(from, &got[offset]);
    } else {
      const OutputWriter writer(trial % 4 == 1 ? kRoom : 1 << 30,
                                /*in_place=*/trial % 4 == 2);
      writer.Write(from, &got[offset], Bytes(source).first(random() % kRoom));
    }
    ASSERT_TRUE(got == expected) << "trial " << trial;
  }
}

}  // namespace
}  // namespace weft
