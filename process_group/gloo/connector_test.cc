#include "weft/process_group/gloo/connector.h"

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "weft/base/testing.h"
#include "weft/base/wire.h"
#include "weft/net/test_sockets.h"
#include "weft/store/memory_store.h"
#include "weft/testing/harness/resources.h"

namespace weft::gloo {
namespace {

using ::weft::testing::ConnectTo;
using ::weft::testing::FailsWith;
using ::weft::testing::TestDeadline;
using enum absl::StatusCode;

std::unique_ptr<Directory> Publish(const std::shared_ptr<Store>& store,
                                   int rank, const Endpoint& listener) {
  return Directory::Open(
             store, rank, listener, [](auto task) { task(); }, [] {})
      .value();
}

struct Rank {
  Rank(const std::shared_ptr<Store>& store, int rank,
       absl::Duration timeout = testing::kTestTimeout,
       net::Socket listener = testing::ListenOnLoopback())
      : endpoint(listener.local_endpoint()),
        connector(rank, std::move(listener), Publish(store, rank, endpoint),
                  timeout) {}

  void Step() {
    connector.Wait({}, DeadlineAfter(absl::Microseconds(200)));
    Connector::Outcomes made = connector.Advance().value();
    for (auto& [peer, socket] : made) {
      EXPECT_TRUE(outcomes.emplace(peer, std::move(socket)).second);
    }
  }

  // Steps this rank, and `other` too, until it has an outcome for `peer`.
  const absl::StatusOr<net::Socket>& Await(int peer, Rank* other = nullptr) {
    for (const Deadline end = TestDeadline();
         !outcomes.contains(peer) && !HasPassed(end); Step()) {
      if (other != nullptr) other->Step();
    }
    return outcomes.at(peer);
  }

  const Endpoint endpoint;
  Connector connector;
  std::map<int, absl::StatusOr<net::Socket>> outcomes;
};

std::string Read(const net::Socket& socket, size_t size) {
  std::string text(size, '\0');
  EXPECT_OK(socket.ReadAll(absl::MakeSpan(text), TestDeadline()));
  return text;
}

void ExpectConnected(Rank& zero, Rank& one) {
  const auto& near = zero.Await(1, &one);
  const auto& far = one.Await(0, &zero);
  ASSERT_OK(near);
  ASSERT_OK(far);
  ASSERT_OK(near->WriteAll("ping", TestDeadline()));
  EXPECT_EQ(Read(*far, 4), "ping");
}

// Whether the rank closes the connection without having sent a byte.
bool IsTurnedAway(const net::Socket& socket, Rank& rank) {
  for (const Deadline end = TestDeadline(); !HasPassed(end); rank.Step()) {
    char byte = 0;
    const absl::Status status = socket.ReadSome({&byte, 1}, {}).status();
    if (!absl::IsDeadlineExceeded(status)) return !status.ok();
  }
  return false;
}

class ConnectorTest : public ::testing::Test {
 protected:
  const std::shared_ptr<Store> store_ = std::make_shared<MemoryStore>();
};

TEST_F(ConnectorTest, RanksThatDialEachOtherKeepOneConnection) {
  for (int lead = -6; lead <= 6; ++lead) {
    Rank ranks[] = {{store_, 0}, {store_, 1}};
    const int first = lead < 0 ? 1 : 0;
    ranks[first].connector.Dial(1 - first);
    for (int step = 0; step < std::abs(lead); ++step) ranks[first].Step();
    ranks[1 - first].connector.Dial(first);
    ExpectConnected(ranks[0], ranks[1]);
    for (int step = 0; step < 200; ++step) ranks[step % 2].Step();
  }
}

TEST_F(ConnectorTest, APeerThatIsForgottenCanConnectAgain) {
  Rank zero(store_, 0);
  Rank one(store_, 1);
  one.connector.Dial(0);
  ExpectConnected(zero, one);
  zero.outcomes.clear();
  one.outcomes.clear();
  // Rank 0 declines until it has seen the end of the old connection.
  one.connector.Forget(0);
  one.connector.Dial(0);
  for (int step = 0; step < 200; ++step) (step % 2 ? zero : one).Step();
  EXPECT_TRUE(zero.outcomes.empty() && one.outcomes.empty());
  zero.connector.Forget(1);
  ExpectConnected(zero, one);
}

TEST_F(ConnectorTest, StrangersAreToldNothingAndKeepNobodyOut) {
  Rank zero(store_, 0);
  Rank one(store_, 1);
  const std::string guess =
      WireWriter().U32(1).Raw(std::string(32, '0')).Take();
  const std::string messages[] = {"", "GET / HTTP/1.0\r\n\r\n", guess,
                                  std::string(5000, '\xff')};
  std::vector<net::Socket> strangers;
  for (int i = 0; i < 200; ++i) {
    ConnectTo(zero.endpoint);
    strangers.push_back(ConnectTo(zero.endpoint));
    ASSERT_OK(strangers.back().WriteAll(messages[i % 4], TestDeadline()));
    if (i == 100) one.connector.Dial(0);
    one.Step();
    zero.Step();
  }
  ExpectConnected(zero, one);
  EXPECT_EQ(zero.outcomes.size(), 1);
  for (int i = 0; i < 100; ++i) EXPECT_TRUE(IsTurnedAway(strangers[i], zero));
}

// The test stands between the two ranks.
TEST_F(ConnectorTest, AHelloIsGoodOnlyOnce) {
  Rank zero(store_, 0);
  Rank one(store_, 1);
  const net::Socket tap = testing::ListenOnLoopback();
  ASSERT_OK(store_->Set("address/0", tap.local_endpoint().ToString()));
  one.connector.Dial(0);
  absl::StatusOr<net::Socket> dialer = tap.Accept();
  for (; !dialer.ok(); dialer = tap.Accept()) one.Step();
  std::string hello(36, '\0');
  while (!dialer->ReadAll(absl::MakeSpan(hello), {}).ok()) one.Step();

  const net::Socket first = ConnectTo(zero.endpoint);
  ASSERT_OK(first.WriteAll(hello, TestDeadline()));
  ASSERT_OK(zero.Await(1));
  zero.outcomes.clear();
  zero.connector.Forget(1);
  const net::Socket second = ConnectTo(zero.endpoint);
  ASSERT_OK(second.WriteAll(hello, TestDeadline()));
  for (int step = 0; step < 100; ++step) zero.Step();
  EXPECT_TRUE(zero.outcomes.empty());

  // Nor does the hello tell a listener what to reply.
  ASSERT_OK(dialer->WriteAll(hello.substr(4), TestDeadline()));
  EXPECT_THAT(one.Await(0),
              FailsWith(kUnavailable, "what answers there is not that rank"));
}

TEST_F(ConnectorTest, LookupsThatWaitShareATaskAndFailApart) {
  std::vector<absl::AnyInvocable<void()>> tasks;
  const auto directory =
      Directory::Open(
          store_, 0, {"127.0.0.1", 1},
          [&](auto task) { tasks.push_back(std::move(task)); }, [] {})
          .value();
  std::map<int, std::unique_ptr<Directory>> peers;
  for (int peer = 1; peer < 20; ++peer) {
    const auto port = static_cast<uint16_t>(peer);
    if (peer != 7) peers[peer] = Publish(store_, peer, {"127.0.0.1", port});
    directory->Prepare(peer);
  }
  ASSERT_EQ(tasks.size(), 1);
  tasks[0]();
  const Directory::News news = directory->TakeNews();
  ASSERT_EQ(news.prepared.size(), 19);
  for (const auto& [peer, dialable] : news.prepared) {
    ASSERT_EQ(dialable.ok(), peer != 7);
    if (!dialable.ok()) continue;
    EXPECT_EQ(dialable->address.ToEndpoint().port, peer);
    std::vector<std::pair<int, Ticket>> tickets;
    for (const Deadline end = TestDeadline(); tickets.empty();
         tickets = peers[peer]->TakeNews().tickets) {
      ASSERT_FALSE(HasPassed(end));
    }
    EXPECT_EQ(tickets[0].second.hello, dialable->ticket.hello);
  }
  EXPECT_EQ(store_->Count("tickets/").value(), 0);
}

TEST_F(ConnectorTest, DialsMorePeersThanTheSoftLimitOnDescriptors) {
  constexpr int kPeers = 400;
  const testing::DescriptorLimit limit(256);
  const net::Socket silent = testing::ListenOnLoopback();
  Rank zero(store_, 0);
  for (int peer = 1; peer <= kPeers; ++peer) {
    ASSERT_OK(store_->Set("address/" + std::to_string(peer),
                          silent.local_endpoint().ToString()));
    zero.connector.Dial(peer);
  }
  for (int step = 0; step < 10; ++step) zero.Step();
  EXPECT_TRUE(zero.outcomes.empty());
  EXPECT_GT(testing::CountDescriptors(), kPeers);
}

TEST_F(ConnectorTest, AnErrorNamesBothEnds) {
  Rank zero(store_, 0, absl::Milliseconds(100));
  const testing::ReservedPort closed;
  const auto one = Publish(store_, 1, closed.endpoint());
  const auto two = Publish(store_, 2, {"::1", 9});
  const net::Socket rude = testing::ListenOnLoopback();
  const auto four = Publish(store_, 4, rude.local_endpoint());
  for (const int peer : {1, 2, 3, 4}) zero.connector.Dial(peer);
  EXPECT_THAT(
      zero.Await(1),
      FailsWith(kUnavailable, "connecting rank 0 at 127.0.0.1 to rank 1 at " +
                                  closed.endpoint().ToString() + ": "));
  EXPECT_THAT(zero.Await(2), FailsWith(kUnavailable, "one is IPv4"));
  EXPECT_THAT(zero.Await(3), FailsWith(kUnavailable, "cannot look it up"));
  for (; !zero.outcomes.contains(4); zero.Step()) rude.Accept().IgnoreError();
  EXPECT_THAT(zero.Await(4), FailsWith(kUnavailable, "to rank 4 at"));
}

}  // namespace
}  // namespace weft::gloo
