#include "weft/process_group/gloo/pair.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "weft/base/testing.h"
#include "weft/base/wire.h"
#include "weft/net/test_sockets.h"

namespace weft::gloo {
namespace {

using ::weft::testing::FailsWith;

constexpr size_t kMaxPayload = 256 << 10;

std::byte* Nowhere(const Transport::Header&, size_t) { return nullptr; }

std::string Encode(const std::vector<uint64_t>& words) {
  WireWriter message;
  for (const uint64_t word : words) message.U64(word);
  return message.Take();
}

class PairTest : public ::testing::Test {
 protected:
  // Reads until the connection fails.
  absl::Status ReadToTheEnd(int& frames) {
    absl::Status status;
    for (const Deadline end = testing::TestDeadline();
         status.ok() && !HasPassed(end);) {
      status = receiver_->Read([&](const auto&, Bytes) { ++frames; }, Nowhere);
    }
    return status;
  }

  const net::Socket listener_ = testing::ListenOnLoopback();
  std::optional<net::Socket> near_ =
      testing::ConnectTo(listener_.local_endpoint());
  std::optional<net::Socket> far_ = testing::AwaitClient(listener_).value();
  const std::unique_ptr<Pair> sender_ =
      Pair::Create(near_->fd(), kMaxPayload).value();
  const std::unique_ptr<Pair> receiver_ =
      Pair::Create(far_->fd(), kMaxPayload).value();
};

// The sender fills the socket before each read, so frames are cut at all sorts
// of places, and its payload is overwritten as soon as Write returns.
TEST_F(PairTest, KeepsFramesWholeAndInOrder) {
  std::mt19937 random(7);
  std::vector<std::byte> noise(2 * kMaxPayload);
  std::ranges::generate(noise, [&] { return std::byte(random()); });
  std::vector<std::byte> scratch(noise.size());
  const size_t sizes[] = {0, 1, 4096, 65536, 65537, kMaxPayload, 300000};

  std::deque<std::pair<Transport::Header, Bytes>> expected;
  std::vector<std::byte> room(kMaxPayload);
  int kept = 0;
  int placed = 0;
  for (int sent = 0; sent < 400 || !expected.empty();) {
    sender_->Resume();
    for (; sent < 400 && !sender_->busy(); ++sent) {
      const size_t size = sent % 2 == 0 ? sizes[random() % std::size(sizes)]
                                        : random() % kMaxPayload;
      const Bytes payload = Bytes(noise).subspan(random() % 1000, size);
      Transport::Header header;
      std::memcpy(header.data(), &noise[sent], header.size());
      CopyBytes(payload, scratch.data());
      const size_t taken = sender_->Write(header, {scratch.data(), size});
      std::memset(scratch.data(), 0, size);
      ASSERT_EQ(taken, std::min(size, kMaxPayload));
      ASSERT_EQ(sender_->busy(), sender_->written() < sender_->end_of_frame());
      expected.emplace_back(header, payload.first(taken));
      kept += sender_->busy();
    }
    ASSERT_OK(receiver_->Read(
        [&](const auto& header, Bytes payload) {
          const auto [its_header, its_payload] = expected.front();
          expected.pop_front();
          EXPECT_TRUE(header == its_header);
          ASSERT_EQ(payload.size(), its_payload.size());
          EXPECT_EQ(
              std::memcmp(payload.data(), its_payload.data(), payload.size()),
              0);
          placed += payload.data() == room.data();
        },
        [&](const auto& header, size_t) {
          return header[0] < std::byte{128} ? room.data() : nullptr;
        }));
  }
  EXPECT_GT(kept, 0);
  EXPECT_GT(placed, 0);
}

TEST_F(PairTest, AFrameWhosePlaceIsTakenBackIsDroppedAndTouchesItNoMore) {
  constexpr uint64_t kSize = 70000;
  const auto send = [&](const std::string& bytes) {
    ASSERT_OK(near_->WriteAll(bytes, testing::TestDeadline()));
  };
  // Gloo's preamble for a prefix, that prefix, and its preamble for the body.
  send(Encode({88, 0, 0, 24, 40, 24, 0, 0, 0, 0, kSize}) +
       Encode({48 + kSize, 0, 1, 0, kSize, 0}) + "front");
  std::vector<size_t> sizes;
  const auto note = [&](const auto&, Bytes got) {
    sizes.push_back(got.size());
  };
  std::vector<std::byte> room(kSize);
  while (room[4] != std::byte{'t'}) {
    ASSERT_OK(receiver_->Read(
        note, [&](const auto&, size_t) { return room.data(); }));
  }

  send(std::string(kSize - 5, 'x'));
  sender_->Write({}, Bytes(room).first(3));
  while (sizes.empty()) ASSERT_OK(receiver_->Read(note, Nowhere));
  EXPECT_EQ(sizes, std::vector<size_t>{3});
  EXPECT_EQ(std::ranges::count(room, std::byte{0}), kSize - 5);
}

TEST_F(PairTest, ABrokenConnectionShowsAfterItsLastFrameAndRaisesNoSignal) {
  sender_->Write({}, {});
  sender_->Write({}, {});
  near_.reset();
  for (int i = 0; i < 100 && !receiver_->busy(); ++i) receiver_->Write({}, {});
  int frames = 0;
  EXPECT_THAT(ReadToTheEnd(frames),
              FailsWith(absl::StatusCode::kUnavailable, ""));
  EXPECT_EQ(frames, 2);
}

// Gloo's preamble: total size, opcode, slot, offset, length, remote offset.
class BadPreamble
    : public PairTest,
      public ::testing::WithParamInterface<std::vector<uint64_t>> {};

TEST_P(BadPreamble, IsAnError) {
  ASSERT_OK(near_->WriteAll(Encode(GetParam()), testing::TestDeadline()));
  int frames = 0;
  EXPECT_THAT(ReadToTheEnd(frames),
              FailsWith(absl::StatusCode::kDataLoss, "malformed"));
  EXPECT_EQ(frames, 0);
}

using Words = std::vector<uint64_t>;
INSTANTIATE_TEST_SUITE_P(
    , BadPreamble,
    ::testing::Values(Words{56, 0, 9, 0, 8, 0},              // No such slot.
                      Words{56, 0, 0, 0, 1 << 30, 0},        // Past the buffer.
                      Words{56, 0, 0, 0, 8, 56, 1 << 30}));  // A long payload.

}  // namespace
}  // namespace weft::gloo
