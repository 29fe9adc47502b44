// What only a store across processes meets: deaths, forks, signals, and a
// server or a client that misbehaves. The handshake is tested in
// //net:server_test.

#include "weft/store/tcp_store.h"

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <ctime>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "weft/base/testing.h"
#include "weft/base/wire.h"
#include "weft/net/connection.h"
#include "weft/net/server.h"
#include "weft/net/test_sockets.h"
#include "weft/store/protocol.h"
#include "weft/store/tcp_store_server.h"
#include "weft/store/test_recorder.h"
#include "weft/testing/harness/process.h"

namespace weft {
namespace {

using ::absl::StatusCode;
using ::testing::StartsWith;
using ::weft::WireWriter;
using ::weft::store_internal::kProtocol;
using ::weft::testing::FailsWith;
using ::weft::testing::kTestTimeout;
using ::weft::testing::Recorder;
using ::weft::testing::TestDeadline;

constexpr char kToken[] = "secret";
// Long enough for another thread to start waiting, as a rule. No result depends
// on whether it has.
constexpr absl::Duration kMoment = absl::Milliseconds(20);

std::unique_ptr<TcpStore> Connect(const Endpoint& endpoint,
                                  absl::Duration timeout = kTestTimeout) {
  return TcpStore::Connect(
             {.endpoint = endpoint, .token = kToken, .timeout = timeout})
      .value();
}

class TcpStoreTest : public ::testing::Test {
 protected:
  std::future<absl::Status> StartWaiting() {
    auto wait = std::async(std::launch::async, [this] {
      return store_->Wait({"never"}, absl::InfiniteDuration());
    });
    absl::SleepFor(kMoment);
    return wait;
  }

  std::unique_ptr<TcpStoreServer> server_ =
      TcpStoreServer::Start({.token = kToken}).value();
  const Endpoint endpoint_ = server_->endpoint();
  std::unique_ptr<TcpStore> store_ = Connect(endpoint_);
  Recorder recorder_;
};

// Runs `body` in a child process, which exits with 0 if it returns true.
testing::Process Fork(const std::function<bool()>& body) {
  // Lets the other threads go idle: AddressSanitizer's allocator, unlike
  // libc's, stays locked in the child if it was in use at the fork.
  absl::SleepFor(kMoment);
  return testing::Process::Fork([&] { return body() ? 0 : 1; });
}

TEST_F(TcpStoreTest, KnowsItsAddressAndChecksTheToken) {
  EXPECT_EQ(store_->local_address(), "127.0.0.1");
  EXPECT_THAT(TcpStore::Connect({.endpoint = endpoint_, .token = "other"}),
              FailsWith(StatusCode::kPermissionDenied, endpoint_.ToString()));
}

TEST_F(TcpStoreTest, BindsOnlyItsAddress) {
  EXPECT_OK(TcpStoreServer::Start({.endpoint = {"127.0.0.2", endpoint_.port}}));
}

TEST_F(TcpStoreTest, AHealthCheckIsDroppedAlone) {
  ASSERT_OK_AND_ASSIGN(
      const auto server,
      TcpStoreServer::Start(
          {.token = kToken, .handshake_timeout = absl::Milliseconds(200)}));
  const std::unique_ptr<TcpStore> store = Connect(server->endpoint());
  for (const char* bytes : {"GET /health HTTP/1.1\r\n\r\n", "\x20\x01", ""}) {
    const net::Socket check = testing::ConnectTo(server->endpoint());
    ASSERT_OK(check.WriteAll(bytes, TestDeadline()));
    EXPECT_TRUE(testing::IsDropped(check));
    EXPECT_EQ(store->Count("").value_or(-1), 0);
  }
}

TEST_F(TcpStoreTest, AKilledClientLosesItsKeysThoughItsChildLives) {
  // The grandchild, a data loader, lives until this pipe closes.
  int lifeline[2];
  ASSERT_EQ(pipe(lifeline), 0);
  testing::Process rank = Fork([&] {
    close(lifeline[1]);
    char byte = 0;
    const std::unique_ptr<TcpStore> store = Connect(endpoint_);
    // Fork's child would die with the rank.
    absl::SleepFor(kMoment);
    if (fork() == 0) _exit(read(lifeline[0], &byte, 1) == 0 ? 0 : 1);
    return store->Set("alive", "1", Lifetime::kConnection).ok() &&
           store->Wait({"never"}, kTestTimeout).ok();
  });
  ASSERT_OK_AND_ASSIGN(const auto watch,
                       store_->Watch("", recorder_.watcher()));
  EXPECT_EQ(recorder_.Next(), "alive=1");
  rank.Signal(SIGKILL);
  EXPECT_EQ(recorder_.Next(), "alive deleted");
  EXPECT_EQ(rank.Wait(), -SIGKILL);
  EXPECT_OK(store_->Set("never", "for a wait that is gone"));
  close(lifeline[0]);
  close(lifeline[1]);
}

TEST_F(TcpStoreTest, AForkedChildDisturbsNothing) {
  ASSERT_OK(store_->Set("alive", "1", Lifetime::kConnection));
  ASSERT_OK_AND_ASSIGN(auto watch, store_->Watch("", recorder_.watcher()));
  EXPECT_EQ(recorder_.Next(), "alive=1");
  testing::Process child = Fork([&] {
    const absl::Status status = store_->Set("from the child", "");
    store_->Close();
    watch.reset();
    store_.reset();
    server_.reset();
    return absl::IsFailedPrecondition(status);
  });
  EXPECT_EQ(child.Wait(), 0);
  ASSERT_OK(Connect(endpoint_)->Set("after", "2"));
  EXPECT_EQ(recorder_.Next(), "after=2");
}

TEST_F(TcpStoreTest, ALostStoreIsNamedAfterItsLastReports) {
  const std::unique_ptr<TcpStore> other = Connect(endpoint_);
  ASSERT_OK_AND_ASSIGN(const auto watch,
                       store_->Watch("", recorder_.watcher()));
  std::future<absl::Status> wait = StartWaiting();
  ASSERT_OK(other->Set("last", "words", Lifetime::kConnection));
  server_.reset();

  const auto lost = FailsWith(StatusCode::kUnavailable, endpoint_.ToString());
  EXPECT_THAT(wait.get(), lost);
  EXPECT_EQ(recorder_.Next(), "last=words");
  EXPECT_THAT(recorder_.Next(), StartsWith("lost: UNAVAILABLE"));
  EXPECT_THAT(store_->Watch("", recorder_.watcher()), lost);
  EXPECT_THAT(other->Set("key", std::string(8 << 20, 'x')), lost);
  EXPECT_TRUE(recorder_.empty());
}

TEST_F(TcpStoreTest, CloseFailsCallsAndReleasesKeys) {
  const std::unique_ptr<TcpStore> other = Connect(endpoint_);
  ASSERT_OK(store_->Set("alive", "1", Lifetime::kConnection));
  Recorder own;
  ASSERT_OK_AND_ASSIGN(auto own_watch, store_->Watch("none", own.watcher()));
  ASSERT_OK_AND_ASSIGN(const auto watch, other->Watch("", recorder_.watcher()));
  std::future<absl::Status> waits[] = {StartWaiting(), StartWaiting()};
  store_->Close();

  const auto closed = FailsWith(StatusCode::kCancelled, "closed");
  for (auto& wait : waits) EXPECT_THAT(wait.get(), closed);
  EXPECT_THAT(store_->Add("n", 1), closed);
  EXPECT_EQ(recorder_.Next(), "alive=1");
  EXPECT_EQ(recorder_.Next(), "alive deleted");
  EXPECT_TRUE(own.empty());
}

TEST_F(TcpStoreTest, HandledSignalsChangeNothing) {
  struct sigaction action = {};  // Without SA_RESTART.
  action.sa_handler = [](int) {};
  ASSERT_EQ(sigaction(SIGUSR1, &action, nullptr), 0);
  const std::string value(4 << 20, 'v');
  std::thread waiter([&] {
    EXPECT_TRUE(store_->Get("key", kTestTimeout).value_or("") == value);
  });
  for (int i = 0; i < 50; ++i) {
    pthread_kill(waiter.native_handle(), SIGUSR1);
    absl::SleepFor(absl::Milliseconds(1));
  }
  EXPECT_OK(Connect(endpoint_)->Set("key", value));
  waiter.join();
}

TEST_F(TcpStoreTest, WaitingTakesNoProcessorTime) {
  ASSERT_OK_AND_ASSIGN(const auto watch, store_->Watch("", {}));
  const std::clock_t start = std::clock();
  EXPECT_FALSE(store_->Wait({"never"}, absl::Milliseconds(500)).ok());
  EXPECT_LT(std::clock() - start, CLOCKS_PER_SEC / 10);
}

TEST_F(TcpStoreTest, HundredsOfClientsMeet) {
  constexpr int kClients = 300;
  std::vector<std::string> keys;
  keys.reserve(kClients);
  for (int i = 0; i < kClients; ++i) keys.push_back(absl::StrCat("rank/", i));
  auto all = std::async(std::launch::async,
                        [&] { return store_->MultiGet(keys, kTestTimeout); });
  std::vector<std::unique_ptr<TcpStore>> clients;
  for (const std::string& key : keys) {
    clients.push_back(Connect(endpoint_));
    ASSERT_OK(clients.back()->Set(key, key, Lifetime::kConnection));
  }
  EXPECT_EQ(all.get().value(), keys);
}

TEST_F(TcpStoreTest, AClientThatStopsReadingIsDisconnected) {
  ASSERT_OK_AND_ASSIGN(
      const auto server,
      TcpStoreServer::Start({.token = kToken, .max_backlog_bytes = 1 << 20}));
  const std::unique_ptr<TcpStore> writer = Connect(server->endpoint());
  const std::unique_ptr<TcpStore> stuck = Connect(server->endpoint());
  std::promise<void> resume;
  Watcher watcher = recorder_.watcher();
  watcher.on_change = [resumed = resume.get_future().share()](auto, auto) {
    resumed.wait();
  };
  ASSERT_OK(stuck->Set("alive", "", Lifetime::kConnection));
  ASSERT_OK_AND_ASSIGN(const auto watch, stuck->Watch("data", watcher));
  const std::string value(256 << 10, 'v');
  for (int i = 0; i < 1000 && writer->Count("alive").value_or(0) > 0; ++i) {
    EXPECT_OK(writer->Set("data", value));
  }
  EXPECT_EQ(writer->Count("alive").value_or(-1), 0);
  resume.set_value();
  EXPECT_THAT(recorder_.Next(), StartsWith("lost: UNAVAILABLE"));
}

// Spelled out from docs/store.md, so that changing the protocol fails a test.
TEST_F(TcpStoreTest, SpeaksTheDocumentedProtocol) {
  ASSERT_OK_AND_ASSIGN(const auto raw,
                       net::Connection::Open({"store", 3, 1000}, endpoint_,
                                             kToken, kTestTimeout));
  const auto ask = [&raw](const WireWriter& request) {
    EXPECT_OK(raw->Send(request.view(), TestDeadline()));
    return raw->Receive(TestDeadline()).value_or("");
  };
  EXPECT_EQ(ask(WireWriter().U8(1).U64(7).U8(0).U32(1).Bytes("k").Bytes("40")),
            WireWriter().U8(1).U64(7).view());
  EXPECT_EQ(ask(WireWriter().U8(4).U64(8).Bytes("k").U64(2)),
            WireWriter().U8(1).U64(8).U64(42).view());
  EXPECT_EQ(ask(WireWriter().U8(2).U64(9).U8(0).U32(1).Bytes("k")),
            WireWriter().U8(1).U64(9).Bytes("42").view());
  // A watch for deletions is sent nothing else, and not its prefix.
  EXPECT_EQ(ask(WireWriter().U8(8).U64(10).U8(2).Bytes("k")),
            WireWriter().U8(1).U64(10).view());
  ASSERT_OK(store_->Set("key", "value"));
  EXPECT_EQ(ask(WireWriter().U8(6).U64(11).U32(1).Bytes("key")),
            WireWriter().U8(4).U64(10).Bytes("ey").view());
}

TEST_F(TcpStoreTest, AMalformedRequestDropsItsSenderAlone) {
  const auto set = [] { return WireWriter().U8(1).U64(1).U8(0); };
  for (const std::string& request :
       {std::string(), WireWriter().U8(99).U64(1).Take(),
        WireWriter().U8(8).U64(1).U8(3).Bytes("no such reports").Take(),
        set().U32(UINT32_MAX).Take(), set().U32(1).U32(UINT32_MAX).Take(),
        set().U32(2).Bytes("k").Bytes("v").Take(),
        set().U32(1).Bytes("k").Bytes("v").U8(0).Take()}) {
    ASSERT_OK_AND_ASSIGN(
        const auto raw,
        net::Connection::Open(kProtocol, endpoint_, kToken, kTestTimeout));
    ASSERT_OK(raw->Send(request, TestDeadline()));
    EXPECT_THAT(raw->Receive(TestDeadline()),
                FailsWith(StatusCode::kUnavailable, ""));
    EXPECT_EQ(store_->Count("").value_or(-1), 0);
  }
}

// Together, the reports or replies that it has asked for come to 400 GB.
TEST_F(TcpStoreTest, AFloodOfWatchesOrWaitsCostsOnlyItsSender) {
  ASSERT_OK_AND_ASSIGN(
      const auto server,
      TcpStoreServer::Start({.token = kToken, .max_backlog_bytes = 20 << 20}));
  const std::unique_ptr<TcpStore> store = Connect(server->endpoint());
  for (const bool watches : {false, true}) {
    ASSERT_OK_AND_ASSIGN(const auto greedy,
                         net::Connection::Open(kProtocol, server->endpoint(),
                                               kToken, kTestTimeout));
    for (uint64_t id = 1; id <= 25000; ++id) {
      WireWriter request;
      watches ? request.U8(8).U64(id).U8(0)
              : request.U8(2).U64(id).U8(1).U32(1);
      ASSERT_OK(greedy->Send(request.Bytes("key").view(), TestDeadline()));
    }
    ASSERT_OK(greedy->Send(
        WireWriter().U8(1).U64(0).U8(1).U32(1).Bytes("alive").Bytes("").view(),
        TestDeadline()));
    ASSERT_OK(store->Wait({"alive"}, kTestTimeout));
    ASSERT_OK(store->Set("key", std::string(16 << 20, 'v')));
    ASSERT_OK(store->Delete("key"));
    EXPECT_EQ(store->Count("alive").value_or(-1), 0);
  }
}

// Answers the first request with `reply`, and then hangs until `resume`.
class FaultyService final : public net::Service {
 public:
  FaultyService(std::string reply, std::future<void> resume)
      : reply_(std::move(reply)), resume_(std::move(resume)) {}

  bool OnMessage(net::PeerId peer, std::string_view,
                 net::Peers& peers) override {
    if (std::exchange(replied_, true)) {
      resume_.wait();
    } else {
      peers.Send(peer, reply_);
    }
    return true;
  }
  void OnClose(net::PeerId, net::Peers&) override {}

 private:
  const std::string reply_;
  const std::future<void> resume_;
  bool replied_ = false;
};

struct FaultyServer {
  explicit FaultyServer(std::string reply) {
    server = net::Server::Start(
                 {{"127.0.0.1", 0}, kToken},
                 {{kProtocol, std::make_shared<FaultyService>(
                                  std::move(reply), resume.get_future())}})
                 .value();
  }

  std::unique_ptr<net::Server> server;
  std::promise<void> resume;  // Destroyed first, which frees the server.
};

TEST(FaultyServer, AHungOneHoldsUpNoCallOrDestructor) {
  const FaultyServer faulty(WireWriter().U8(1).U64(1).Take());
  const Deadline deadline = TestDeadline();
  {
    const auto store = Connect(faulty.server->endpoint(), absl::Seconds(1));
    ASSERT_OK_AND_ASSIGN(const auto watch, store->Watch("", {}));
    const auto silent = FailsWith(
        StatusCode::kDeadlineExceeded,
        "no answer from the store at " + faulty.server->endpoint().ToString());
    auto get = std::async(std::launch::async,
                          [&] { return store->Get("key", kMoment); });
    absl::SleepFor(kMoment);
    // This fills the socket, so that even the watch's end cannot be sent.
    EXPECT_THAT(store->Set("key", std::string(16 << 20, 'v')), silent);
    EXPECT_THAT(get.get(), silent);
  }
  EXPECT_FALSE(HasPassed(deadline));
}

TEST(FaultyServer, CloseEndsASendThatIsStuck) {
  const FaultyServer faulty(WireWriter().U8(1).U64(1).Take());
  const auto store =
      Connect(faulty.server->endpoint(), absl::InfiniteDuration());
  ASSERT_OK(store->Set("answered", ""));
  const auto start_set = [&store](size_t size) {
    auto set = std::async(std::launch::async, [&store, size] {
      return store->Set("key", std::string(size, 'v'));
    });
    absl::SleepFor(5 * kMoment);
    return set;
  };
  std::future<absl::Status> sets[] = {start_set(1), start_set(16 << 20)};
  store->Close();
  for (auto& set : sets) EXPECT_EQ(set.get().code(), StatusCode::kCancelled);
}

TEST(FaultyServer, AMalformedReplyIsAnError) {
  for (const std::string& reply :
       {std::string(), WireWriter().U8(99).U64(1).Take(),
        WireWriter().U8(1).U64(1).U32(1000).Take(),
        WireWriter().U8(2).U64(1).U8(0).Bytes("not an error").Take(),
        WireWriter().U8(3).U64(1).Bytes("no value").Take()}) {
    const FaultyServer faulty(reply);
    EXPECT_THAT(Connect(faulty.server->endpoint())->Get("key", kTestTimeout),
                FailsWith(StatusCode::kDataLoss, "malformed"));
  }
}

}  // namespace
}  // namespace weft
