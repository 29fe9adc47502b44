// A server with thousands of clients, or at its memory limit. Most clients are
// plain sockets, so the heap that grows is the server's. Under a sanitizer the
// heap reads as constant.

#include <unistd.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/base/descriptor_limit.h"
#include "weft/base/testing.h"
#include "weft/base/wire.h"
#include "weft/net/handshake.h"
#include "weft/net/test_sockets.h"
#include "weft/store/limits.h"
#include "weft/store/protocol.h"
#include "weft/store/tcp_store.h"
#include "weft/store/tcp_store_server.h"
#include "weft/testing/harness/process.h"
#include "weft/testing/harness/resources.h"
#include "weft/testing/harness/threads.h"

namespace weft {
namespace {

using ::absl::StatusCode;
using ::weft::net::Socket;
using ::weft::store_internal::Kind;
using ::weft::store_internal::Op;
using ::weft::testing::FailsWith;
using ::weft::testing::HeapBytes;
using ::weft::testing::kTestTimeout;
using ::weft::testing::TestDeadline;

constexpr char kToken[] = "secret";
constexpr int64_t kMiB = 1 << 20;

WireWriter Begin(auto op_or_kind, uint64_t id = 1) {
  return WireWriter().Write(op_or_kind, id);
}

// Ties the key to its sender.
WireWriter SetRequest(std::string_view key, std::string_view value) {
  return Begin(Op::kSet).U8(1).U32(1).Bytes(key).Bytes(value);
}

std::string Frame(std::string_view message) {
  return WireWriter().Bytes(message).Take();
}

void Send(const Socket& socket, const WireWriter& message) {
  ASSERT_OK(socket.WriteAll(Frame(message.view()), TestDeadline()));
}

bool Receives(const Socket& socket, std::string_view message) {
  std::string frame(4 + message.size(), '?');
  return socket.ReadAll(absl::MakeSpan(frame), TestDeadline()).ok() &&
         frame == Frame(message);
}

// All connect before any says hello, as when a host is busy starting them.
std::vector<Socket> ConnectAll(const Endpoint& server, size_t count) {
  std::vector<Socket> clients;
  while (clients.size() < count) clients.push_back(testing::ConnectTo(server));
  const std::string hello =
      net::EncodeHello(store_internal::kProtocol, kToken, kTestTimeout);
  for (const Socket& client : clients) Send(client, WireWriter().Raw(hello));
  size_t admitted = 0;
  for (const Socket& client : clients) {
    admitted += Receives(client, net::EncodeVerdict({})) ? 1 : 0;
  }
  EXPECT_EQ(admitted, count);
  return clients;
}

void Watch(const Socket& client, std::string_view prefix) {
  Send(client, Begin(Op::kWatch).Write(Reports::kSets).Bytes(prefix));
  ASSERT_TRUE(Receives(client, Begin(Kind::kResult).view()));
}

class ManyClients : public ::testing::Test {
 protected:
  ManyClients() { RaiseDescriptorLimit(); }

  void Start(const StoreLimits& limits) {
    server_ =
        TcpStoreServer::Start({.token = kToken, .limits = limits}).value();
    store_ = Connect().value();
    heap_at_start_ = HeapBytes();
  }

  absl::StatusOr<std::unique_ptr<TcpStore>> Connect() const {
    return TcpStore::Connect({server_->endpoint(), kToken, kTestTimeout});
  }

  // After a round trip, so that the server has finished what came before.
  int64_t HeapGrowth() const {
    EXPECT_OK(store_->Count("none"));
    return HeapBytes() - heap_at_start_;
  }

  std::unique_ptr<TcpStoreServer> server_;
  std::unique_ptr<TcpStore> store_;
  int64_t heap_at_start_ = 0;
};

TEST_F(ManyClients, ABurstIsServedFromAProcessWithTheUsualSoftLimit) {
  constexpr int kClients = 4096;
  const uint64_t hard = GetDescriptorLimits().hard;
  if (hard < uint64_t{4} * kClients) GTEST_SKIP() << "`ulimit -Hn` is too low";
  const testing::ReservedPort port;
  const testing::Process host = testing::Process::Fork([&] {
    SetDescriptorLimits({.soft = 1024, .hard = hard});
    const auto server =
        TcpStoreServer::Start({.endpoint = port.endpoint(),
                               .token = kToken,
                               .handshake_timeout = kTestTimeout});
    while (server.ok()) pause();
    return 1;
  });
  ASSERT_OK_AND_ASSIGN(
      store_, TcpStore::Connect({port.endpoint(), kToken, kTestTimeout}));

  std::vector<Socket> clients = ConnectAll(port.endpoint(), kClients);
  std::vector<std::string> keys;
  for (const Socket& client : clients) {
    const std::string& key = keys.emplace_back(absl::StrCat(keys.size()));
    Send(client, SetRequest(key, key));
  }
  EXPECT_EQ(store_->MultiGet(keys, kTestTimeout).value(), keys);
  clients.clear();
  EXPECT_TRUE(
      testing::Eventually([&] { return store_->Count("").value() == 0; }));
}

TEST_F(ManyClients, AnIdleClientKeepsNoRoomForItsEarlierMessages) {
  constexpr int kClients = 200;
  Start({});
  const Store::Entry entry = {"key", std::string(200, 'v')};
  ASSERT_OK(store_->MultiSet({entry}, Lifetime::kStore));
  WireWriter request = Begin(Op::kGet).U8(0).U32(250);
  WireWriter reply = Begin(Kind::kResult);
  for (int i = 0; i < 250; ++i) {
    request.Bytes(entry.first);
    reply.Bytes(entry.second);
  }
  heap_at_start_ = HeapBytes();
  const std::vector<Socket> clients = ConnectAll(server_->endpoint(), kClients);
  for (const Socket& client : clients) {
    Send(client, request);
    ASSERT_TRUE(Receives(client, reply.view()));
  }
  EXPECT_LT(HeapGrowth(), kClients * 2560);
}

TEST_F(ManyClients, AValueOnItsWayToManyIsHeldOnce) {
  Start({.max_memory_bytes = 32 * kMiB});
  const std::vector<Socket> clients = ConnectAll(server_->endpoint(), 16);
  for (const Socket& client : clients) Watch(client, "key");
  std::string value;
  for (int i = 0; std::ssize(value) < 8 * kMiB; ++i) absl::StrAppend(&value, i);
  heap_at_start_ = HeapBytes();
  ASSERT_OK(store_->Set("key", value));
  ASSERT_OK(store_->Delete("key"));
  EXPECT_LT(HeapGrowth(), 9 * kMiB);
  for (const Socket& client : clients) {
    EXPECT_TRUE(
        Receives(client, Begin(Kind::kKeySet).Bytes("").Bytes(value).view()));
  }
  EXPECT_LT(HeapGrowth(), kMiB);
}

TEST_F(ManyClients, KeysAndWatchesTakeNoMoreThanTheyAreCharged) {
  constexpr int64_t kStateBytes = 5 * kMiB / 8;
  const auto full =
      FailsWith(StatusCode::kResourceExhausted, "max_memory_bytes of 1048576");
  const auto name = [](int i) {
    return absl::StrCat("a longer name/", 1000 + i);
  };

  Start({.max_memory_bytes = kMiB});
  absl::Status status;
  for (int i = 0; status.ok(); ++i) {
    status = store_->Set(name(i), name(i), Lifetime::kConnection);
  }
  EXPECT_THAT(status, full);
  EXPECT_LT(HeapGrowth(), kStateBytes);
  EXPECT_THAT(Connect(), full);

  Start({.max_memory_bytes = kMiB});
  const std::vector<Socket> greedy = ConnectAll(server_->endpoint(), 1);
  int watches = 0;
  do {
    ASSERT_LT(++watches, 2000);
    Send(greedy[0],
         Begin(Op::kWatch, watches).Write(Reports::kAll).Bytes(name(watches)));
  } while (Receives(greedy[0], Begin(Kind::kResult, watches).view()));
  EXPECT_THAT(Connect(), full);
  EXPECT_LT(HeapGrowth(), kStateBytes);
}

TEST_F(ManyClients, ThoseFurthestBehindGiveWayAndNoRequestFails) {
  constexpr int kStuck = 4;
  Start({.max_memory_bytes = 16 * kMiB});
  const std::vector<Socket> stuck = ConnectAll(server_->endpoint(), kStuck);
  const std::vector<Socket> healthy = ConnectAll(server_->endpoint(), 1);
  Watch(healthy[0], "data/");
  for (int i = 0; i < kStuck; ++i) {
    Watch(stuck[i], absl::StrCat("data/", i));
    Send(stuck[i], SetRequest(absl::StrCat("alive/", i), ""));
    ASSERT_TRUE(Receives(stuck[i], Begin(Kind::kResult).view()));
  }
  // Each stays far below max_backlog_bytes.
  for (int i = 0; store_->Count("alive/").value() > 1; ++i) {
    ASSERT_LT(i, 200 * kStuck);
    const std::string who = absl::StrCat(i % kStuck);
    const std::string value(kMiB / 4, static_cast<char>(i));
    ASSERT_OK(store_->Set("data/" + who, value));
    ASSERT_TRUE(Receives(healthy[0],
                         Begin(Kind::kKeySet).Bytes(who).Bytes(value).view()));
    ASSERT_LT(HeapGrowth(), 16 * kMiB);
  }
}

TEST_F(ManyClients, LargeRequestsTakeTurnsAndSmallOnesPass) {
  constexpr int kClients = 32;
  Start({.max_memory_bytes = 8 * kMiB});
  const std::string frame =
      Frame(SetRequest("key", std::string(400 << 10, 'v')).view());
  const std::string_view head = std::string_view(frame).substr(0, 2000);
  heap_at_start_ = HeapBytes();
  std::vector<Socket> clients = ConnectAll(server_->endpoint(), kClients);
  for (const Socket& client : clients) {
    ASSERT_OK(client.WriteAll(head, TestDeadline()));
    EXPECT_LT(HeapGrowth(), kMiB);
  }
  // One that has room and one that waits for it go away.
  clients.erase(clients.begin());
  clients.erase(clients.begin() + kClients / 2);
  testing::OnThreads(kClients - 2, [&](int i) {
    EXPECT_OK(clients[i].WriteAll(frame.substr(head.size()), TestDeadline()));
    EXPECT_TRUE(Receives(clients[i], Begin(Kind::kResult).view()));
  });
  // One that is larger than the whole share of input still gets through.
  EXPECT_OK(store_->Set("key", std::string(2 * kMiB, 'v')));
}

TEST_F(ManyClients, OneThatDiesWhileItWaitsItsTurnLosesItsKeys) {
  Start({.max_memory_bytes = 8 * kMiB});
  const std::string head =
      Frame(SetRequest("key", std::string(2 * kMiB, 'v')).view())
          .substr(0, 2000);
  std::vector<Socket> clients = ConnectAll(server_->endpoint(), 2);
  Send(clients[1], SetRequest("alive/1", ""));
  ASSERT_TRUE(Receives(clients[1], Begin(Kind::kResult).view()));
  for (const Socket& client : clients) {
    ASSERT_OK(client.WriteAll(head, TestDeadline()));
    ASSERT_EQ(store_->Count("alive/").value(), 1);
  }
  clients.pop_back();
  for (const Deadline end = TestDeadline(); store_->Count("alive/").value() > 0;
       absl::SleepFor(absl::Milliseconds(10))) {
    ASSERT_FALSE(HasPassed(end));
  }
}

}  // namespace
}  // namespace weft
