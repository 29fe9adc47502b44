#include "weft/process_group/algorithms/header_runs.h"

#include <cstdint>
#include <random>
#include <vector>

#include "weft/base/testing.h"

namespace weft {
namespace {

constexpr size_t kPlain = EncodedSize(0);

std::vector<CallHeader> Take(Bytes& message, int count) {
  std::vector<CallHeader> headers;
  EXPECT_OK(TakeRuns(message, count, [&](const HeaderRun& run) {
    headers.insert(headers.end(), run.length, run.header);
  }));
  return headers;
}

TEST(HeaderRuns, RanksThatAgreeTakeTheRoomOfTwo) {
  std::vector<std::byte> memory(2 * kPlain);
  HeaderWriter writer(memory.data());
  writer.Append({{{.count = 5}}});
  EXPECT_EQ(writer.written().size(), kPlain);
  for (int i = 0; i < 1365; ++i) writer.Append({{{.count = 5}}, 3});
  Bytes message = writer.written();
  EXPECT_EQ(message.size(), 2 * kPlain);
  EXPECT_EQ(Take(message, 4096).size(), 4096);
}

TEST(HeaderRuns, EveryPrefixComesBackAsItWasWritten) {
  std::mt19937 random(1);
  const uint64_t data = 0x0102030405060708;
  for (int trial = 0; trial < 50; ++trial) {
    std::vector<CallHeader> headers(20);
    std::vector<std::byte> memory(headers.size() * EncodedSize(sizeof(data)));
    HeaderWriter writer(memory.data());
    for (CallHeader& header : headers) {
      header.descriptor.count = random() % 4 == 0;
      if (random() % 6 == 0) header.payload = BytesOf(data).last(random() % 9);
      writer.Append({header});
    }
    for (int count = 1; count <= std::ssize(headers); ++count) {
      // A receiver gets only what its sender took.
      Bytes rest = writer.written();
      Take(rest, count);
      Bytes message(memory.data(), rest.data() - memory.data());
      const std::vector<CallHeader> taken = Take(message, count);
      ASSERT_EQ(taken.size(), count);
      for (int i = 0; i < count; ++i) {
        ASSERT_TRUE(taken[i].descriptor == headers[i].descriptor &&
                    taken[i].payload == headers[i].payload);
      }
    }
  }
}

TEST(HeaderRuns, RefusesTooFewHeadersAndALengthBelowTwo) {
  std::vector<std::byte> memory(2 * kPlain);
  const auto take = [&](int64_t length, int count) {
    Encode({{.collective = Collective::kUnnamed, .count = length}},
           Encode({}, memory.data()));
    Bytes message = memory;
    return TakeRuns(message, count, [](const HeaderRun&) {});
  };
  const auto is_malformed =
      testing::FailsWith(absl::StatusCode::kDataLoss, "malformed");
  EXPECT_OK(take(3, 3));
  EXPECT_OK(take(int64_t{1} << 40, 3));
  EXPECT_THAT(take(3, 4), is_malformed);
  EXPECT_THAT(take(0, 3), is_malformed);
  EXPECT_THAT(take(-1, 3), is_malformed);
}

}  // namespace
}  // namespace weft
