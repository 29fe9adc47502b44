#include "weft/process_group/p2p/router.h"

#include <memory>
#include <vector>

#include "weft/base/testing.h"
#include "weft/testing/fakes/network.h"

namespace weft {
namespace {

class CountingPort final : public Port {
 public:
  CountingPort(Router& router, uint64_t group, int rank,
               absl::Span<const Route> routes)
      : Port(router, group, kMessages, rank, routes) {
    Open();
  }
  ~CountingPort() { Close(); }

  bool SendTo(int rank) {
    const Router::Lock lock(router_);
    return Send(rank, {}).has_value();
  }

  using Port::LossOf;
  int frames = 0;

 private:
  absl::Status OnFrame(const Frame&, Bytes) override {
    ++frames;
    return absl::OkStatus();
  }
  bool Advance() override { return false; }
  void OnError(const absl::Status& error) override { ADD_FAILURE() << error; }
  bool OnLoss(int) override { return false; }
};

struct Rank {
  Rank(testing::FakeNetwork& network, int rank)
      : transport(network.Connect(rank)), world(router, 0, rank, routes) {}

  Router router{std::make_shared<FutexEvent>()};
  const std::shared_ptr<Transport> transport;
  const std::vector<Route> routes = {{transport.get(), 0},
                                     {transport.get(), 1}};
  CountingPort world;
};

TEST(Router, AGroupThatIsExpectedGetsItsFramesAndThenTheLoss) {
  testing::FakeNetwork network(2);
  Rank zero(network, 0);
  Rank one(network, 1);
  const auto expected = zero.router.Expect(1);
  CountingPort sender(one.router, 1, 1, one.routes);
  ASSERT_TRUE(sender.SendTo(0));
  network.Cut(0, 1);
  while (zero.router.TryPoll()) {
  }

  CountingPort receiver(zero.router, 1, 0, zero.routes);
  EXPECT_EQ(receiver.frames, 1);
  EXPECT_NE(receiver.LossOf(1), nullptr);
  CountingPort later(zero.router, 2, 0, zero.routes);
  EXPECT_EQ(later.LossOf(1), nullptr);
}

}  // namespace
}  // namespace weft
