// Both ends of a framed connection, with a service that echoes.

#include "weft/net/server.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <future>
#include <memory>
#include <random>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "weft/base/descriptor_limit.h"
#include "weft/base/mutex.h"
#include "weft/base/testing.h"
#include "weft/base/wire.h"
#include "weft/net/address.h"
#include "weft/net/connection.h"
#include "weft/net/frame.h"
#include "weft/net/handshake.h"
#include "weft/net/test_sockets.h"
#include "weft/testing/harness/process.h"
#include "weft/testing/harness/resources.h"

namespace weft::net {
namespace {

using ::absl::StatusCode;
using ::testing::ElementsAre;
using ::weft::testing::ConnectTo;
using ::weft::testing::FailsWith;
using ::weft::testing::IsDropped;
using ::weft::testing::kTestTimeout;
using ::weft::testing::TestDeadline;

constexpr Protocol kEcho = {
    .name = "echo", .version = 3, .max_message_bytes = 32 << 20};
constexpr char kToken[] = "secret";

class Echo final : public Service {
 public:
  // Waits for this many peers to go. They are numbered from 1, as they came.
  std::set<PeerId> AwaitClosed(size_t count) {
    const Deadline deadline = TestDeadline();
    const MutexLock lock(mutex_);
    while (closed_.size() < count && changed_.WaitUntil(mutex_, deadline)) {
    }
    return closed_;
  }

 private:
  bool OnMessage(PeerId peer, std::string_view message, Peers& peers) override {
    peers.Send(peer, message);
    if (message == "to the earlier ones too") {
      for (PeerId other = 1; other < peer; ++other) peers.Send(other, message);
    }
    return message != "drop me";
  }
  void OnClose(PeerId peer, Peers&) override {
    const MutexLock lock(mutex_);
    closed_.insert(peer);
    changed_.NotifyAll();
  }

  Mutex mutex_;
  CondVar changed_;
  std::set<PeerId> closed_ ABSL_GUARDED_BY(mutex_);
};

Server::Options OnLoopback() {
  return {.endpoint = {"127.0.0.1", 0}, .token = kToken};
}

absl::StatusOr<std::unique_ptr<Server>> Start(
    const Server::Options& options = OnLoopback()) {
  return Server::Start(options, {{kEcho, std::make_shared<Echo>()}});
}

absl::StatusOr<std::unique_ptr<Connection>> Open(
    const Endpoint& endpoint, absl::Duration timeout = kTestTimeout) {
  return Connection::Open(kEcho, endpoint, kToken, timeout);
}

// Bytes that show if any part of them is lost, repeated or moved.
std::string Pattern(size_t size, uint32_t seed) {
  std::minstd_rand random(seed + 1);
  std::string block(std::min<size_t>(size, 4099), '\0');
  for (char& c : block) c = static_cast<char>(random());
  std::string bytes;
  while (bytes.size() < size) bytes += block;
  bytes.resize(size);
  return bytes;
}

void ExpectEcho(Connection& connection, const std::string& message = "hello") {
  ASSERT_OK(connection.Send(message, TestDeadline()));
  ASSERT_OK_AND_ASSIGN(const std::string_view reply,
                       connection.Receive(TestDeadline()));
  EXPECT_TRUE(reply == message) << message.size() << " bytes";
}

// Passes the handshake by hand.
Socket Enter(const Server& server, absl::Duration liveness_timeout) {
  Socket socket = ConnectTo(server.endpoint());
  EXPECT_OK(socket.WriteAll(
      WireWriter().Bytes(EncodeHello(kEcho, kToken, liveness_timeout)).view(),
      TestDeadline()));
  std::string verdict = WireWriter().Bytes(EncodeVerdict({})).Take();
  EXPECT_OK(socket.ReadAll(absl::MakeSpan(verdict), TestDeadline()));
  return socket;
}

void Write(const Socket& socket, std::string_view bytes) {
  EXPECT_OK(socket.WriteAll(bytes, TestDeadline()));
}

void ExpectToRead(const Socket& socket, std::string_view expected) {
  std::string bytes(expected.size(), '\0');
  EXPECT_OK(socket.ReadAll(absl::MakeSpan(bytes), TestDeadline()));
  EXPECT_TRUE(bytes == expected);
}

// Has the kernel discard every packet for this socket, as if its link were cut.
void Cut(const Socket& socket) {
  sock_filter discard = {.code = BPF_RET | BPF_K, .k = 0};
  const sock_fprog filter = {.len = 1, .filter = &discard};
  ASSERT_EQ(setsockopt(socket.fd(), SOL_SOCKET, SO_ATTACH_FILTER, &filter,
                       sizeof(filter)),
            0);
}

void Mend(const Socket& socket) {
  const int unused = 0;
  ASSERT_EQ(setsockopt(socket.fd(), SOL_SOCKET, SO_DETACH_FILTER, &unused,
                       sizeof(unused)),
            0);
}

TEST(Inbox, ReassemblesMessagesHoweverTheyAreCut) {
  std::mt19937 random(1);
  std::vector<std::string> messages;
  WireWriter stream;
  for (int i = 0; i < 300; ++i) {
    stream.Bytes(messages.emplace_back(Pattern(random() % (1 << i % 18), i)));
  }
  Inbox inbox;
  std::vector<std::string> received;
  for (std::string_view rest = stream.view(); !rest.empty();) {
    const absl::Span<char> space = inbox.Space();
    const size_t piece = 1 + random() % (1 << random() % 18);
    const size_t size = rest.copy(space.data(), std::min(space.size(), piece));
    ASSERT_GT(size, 0U);
    rest.remove_prefix(size);
    inbox.Received(size);
    while (const auto message = inbox.Next(1 << 18).value()) {
      received.emplace_back(*message);
    }
  }
  EXPECT_TRUE(received == messages);
}

TEST(Inbox, ReservesNothingForAHeader) {
  Inbox inbox;
  inbox.Received(
      WireWriter().U32(1 << 30).view().copy(inbox.Space().data(), 4));
  EXPECT_EQ(inbox.Next(1 << 30).value(), std::nullopt);
  EXPECT_LE(inbox.Space().size(), 1024U);
  EXPECT_THAT(inbox.Next((1 << 30) - 1),
              FailsWith(StatusCode::kResourceExhausted, "1073741824"));
}

TEST(Outbox, WritesSharedPartsInPlaceHoweverTheSocketCutsThem) {
  const Socket listener = testing::ListenOnLoopback();
  const Socket writer = ConnectTo(listener.local_endpoint());
  ASSERT_OK_AND_ASSIGN(const Socket reader, testing::AwaitClient(listener));
  const int room = 1 << 17;
  setsockopt(writer.fd(), SOL_SOCKET, SO_SNDBUF, &room, sizeof(room));
  std::mt19937 random(2);
  Outbox outbox;
  WireWriter expected;
  std::string received;
  const auto pass_some_on = [&] {
    ASSERT_OK(outbox.Flush(writer));
    std::string bytes(1 + random() % 100000, '\0');
    bytes.resize(
        reader.ReadSome(absl::MakeSpan(bytes), TestDeadline()).value());
    received += bytes;
  };
  for (int i = 0; i < 200; ++i) {
    std::string own, whole;
    std::vector<SharedPart> parts(random() % 2 ? random() % 3 : random() % 100);
    for (SharedPart& part : parts) {
      const std::string gap = Pattern(random() % 3, random());
      part = {(own += gap).size(),
              std::make_shared<std::string>(
                  Pattern(1 + random() % (1 << i % 15), random()))};
      whole += gap + *part.bytes;
    }
    const std::string tail = Pattern(random() % (1 << i % 17), i);
    outbox.PushShared(own + tail, parts);
    expected.Bytes(whole + tail);
    pass_some_on();
  }
  while (received.size() < expected.view().size()) pass_some_on();
  EXPECT_TRUE(received == expected.view());
  EXPECT_TRUE(outbox.empty());
}

TEST(Server, CarriesMessagesOfEverySize) {
  ASSERT_OK_AND_ASSIGN(const auto server, Start());
  ASSERT_OK_AND_ASSIGN(const auto connection, Open(server->endpoint()));
  for (int size : {0, 1, 1019, 1020, 1021, 70000, 32 << 20, 5}) {
    ExpectEcho(*connection, Pattern(size, size));
  }
  EXPECT_THAT(
      connection->Send(std::string((32 << 20) + 1, 'x'), TestDeadline()),
      FailsWith(StatusCode::kInvalidArgument, "over the limit"));
  ExpectEcho(*connection);
}

TEST(Server, ServesIpv6) {
  if (!LocalAddressToward("::1").ok()) GTEST_SKIP() << "no IPv6 on loopback";
  Server::Options options = OnLoopback();
  options.endpoint.host = "0::1";
  ASSERT_OK_AND_ASSIGN(const auto server, Start(options));
  EXPECT_EQ(server->endpoint().host, "::1");
  ASSERT_OK_AND_ASSIGN(const auto connection, Open(server->endpoint()));
  EXPECT_EQ(connection->local_endpoint().host, "::1");
  ExpectEcho(*connection);
}

TEST(Server, TakesAName) {
  Server::Options options = OnLoopback();
  options.endpoint.host = "localhost";
  ASSERT_OK_AND_ASSIGN(const auto server, Start(options));
  EXPECT_TRUE(IsLoopback(server->endpoint().host));
  EXPECT_OK(Open({"localhost", server->endpoint().port}));
}

TEST(Server, BindsOnlyItsAddress) {
  ASSERT_OK_AND_ASSIGN(const auto server, Start());
  Server::Options options = OnLoopback();
  options.endpoint = {"127.0.0.2", server->endpoint().port};
  EXPECT_OK(Start(options));
}

TEST(Server, RefusesAPortInUseButNotOneJustClosed) {
  const testing::ReservedPort port;
  Server::Options options = OnLoopback();
  options.endpoint = port.endpoint();
  ASSERT_OK_AND_ASSIGN(auto server, Start(options));
  ASSERT_OK_AND_ASSIGN(const auto connection, Open(port.endpoint()));
  EXPECT_THAT(Start(options),
              FailsWith(StatusCode::kAlreadyExists,
                        port.endpoint().ToString() + ": the port is in use"));
  server.reset();
  EXPECT_OK(Start(options));
}

TEST(Server, NeedsATokenBeyondLoopback) {
  Server::Options options = OnLoopback();
  options.token = "";
  EXPECT_OK(Start(options));
  for (const char* host : {"0.0.0.0", "::"}) {
    options.endpoint.host = host;
    EXPECT_THAT(Start(options),
                FailsWith(StatusCode::kInvalidArgument, "without a token"));
  }
}

TEST(Server, TellsAClientWhyItIsRefused) {
  ASSERT_OK_AND_ASSIGN(const auto server, Start());
  const auto open = [&](const Protocol& protocol, const std::string& token) {
    return Connection::Open(protocol, server->endpoint(), token, kTestTimeout);
  };
  EXPECT_THAT(open(kEcho, "secreT"),
              FailsWith(StatusCode::kPermissionDenied, "token is wrong"));
  EXPECT_THAT(open(kEcho, ""),
              FailsWith(StatusCode::kPermissionDenied, "needs a token"));
  EXPECT_THAT(open(kEcho, std::string(513, 'x')),
              FailsWith(StatusCode::kInvalidArgument, "limit of 512"));
  EXPECT_THAT(open({.name = "echo", .version = 4}, kToken),
              FailsWith(StatusCode::kFailedPrecondition,
                        "version 3 of the echo protocol and this client "
                        "version 4"));
  EXPECT_THAT(open({.name = "relay", .version = 3}, kToken),
              FailsWith(StatusCode::kFailedPrecondition, "a Weft echo"));
}

TEST(Server, DropsAStrangerAlone) {
  Server::Options options = OnLoopback();
  options.handshake_timeout = absl::InfiniteDuration();
  ASSERT_OK_AND_ASSIGN(const auto server, Start(options));
  ASSERT_OK_AND_ASSIGN(const auto connection, Open(server->endpoint()));
  for (const std::string& bytes :
       {std::string("GET /health HTTP/1.1\r\n\r\n"), std::string(64, '\0'),
        WireWriter().U32(1 << 20).Take(), WireWriter().Bytes("WEFT").Take()}) {
    const Socket stranger = ConnectTo(server->endpoint());
    ASSERT_OK(stranger.WriteAll(bytes, TestDeadline()));
    EXPECT_TRUE(IsDropped(stranger));
    ExpectEcho(*connection);
  }
}

TEST(Server, DropsOnlyThoseWhoNeverFinishTheHandshake) {
  Server::Options options = OnLoopback();
  options.handshake_timeout = absl::Milliseconds(200);
  ASSERT_OK_AND_ASSIGN(const auto server, Start(options));
  ASSERT_OK_AND_ASSIGN(const auto connection, Open(server->endpoint()));
  const Socket silent = ConnectTo(server->endpoint());
  const Socket halting = ConnectTo(server->endpoint());
  ASSERT_OK(halting.WriteAll("\x20", TestDeadline()));
  EXPECT_TRUE(IsDropped(silent));
  EXPECT_TRUE(IsDropped(halting));
  ExpectEcho(*connection);
}

TEST(Server, MakesRoomInACrowdOfStrangers) {
  Server::Options options = OnLoopback();
  options.handshake_timeout = absl::InfiniteDuration();
  options.max_strangers = 4;
  ASSERT_OK_AND_ASSIGN(const auto server, Start(options));
  ASSERT_OK_AND_ASSIGN(const auto early, Open(server->endpoint()));
  std::vector<Socket> crowd;
  while (crowd.size() < 40) crowd.push_back(ConnectTo(server->endpoint()));
  ASSERT_OK_AND_ASSIGN(const auto late, Open(server->endpoint()));
  for (int i = 0; i < 37; ++i) ASSERT_TRUE(IsDropped(crowd[i])) << i;
  ExpectEcho(*early);
  ExpectEcho(*late);
}

TEST(Server, DropsThoseWhoStallButNotTheIdleOrThoseWithLongTimeouts) {
  Server::Options options = OnLoopback();
  options.stall_timeout = absl::Seconds(1);
  const auto echo = std::make_shared<Echo>();
  ASSERT_OK_AND_ASSIGN(const auto server,
                       Server::Start(options, {{kEcho, echo}}));
  const Socket idle = Enter(*server, absl::Seconds(1));
  const Socket tolerant = Enter(*server, absl::Minutes(1));
  const Socket halting = Enter(*server, absl::Seconds(1));
  const Socket trickling = Enter(*server, absl::Seconds(1));
  const Socket deaf = Enter(*server, absl::Seconds(1));

  const std::string frame = WireWriter().Bytes(Pattern(8 << 20, 0)).Take();
  for (const Socket* socket : {&tolerant, &halting, &trickling}) {
    Write(*socket, frame.substr(0, 9));
  }
  Write(deaf, frame);
  const Deadline deadline = TestDeadline();
  while (trickling.WriteSome("x").ok()) {
    ASSERT_FALSE(HasPassed(deadline));
    absl::SleepFor(absl::Milliseconds(20));
  }
  EXPECT_THAT(echo->AwaitClosed(3), ElementsAre(3, 4, 5));
  Write(tolerant, frame.substr(9));
  ExpectToRead(tolerant, frame);
  Write(idle, frame);
  ExpectToRead(idle, frame);
}

// One test, since each part takes seconds.
TEST(Server, BothEndsBearWithACutLinkForTheClientsTimeout) {
  const absl::Duration brief = absl::Seconds(1);
  const auto echo = std::make_shared<Echo>();
  ASSERT_OK_AND_ASSIGN(const auto server,
                       Server::Start(OnLoopback(), {{kEcho, echo}}));
  const Socket tolerant = Enter(*server, absl::Minutes(1));
  const Socket busy = Enter(*server, brief);
  const Socket sender = Enter(*server, brief);
  const Socket idle = Enter(*server, brief);
  const Socket stopped = Enter(*server, brief);

  const Socket listener = testing::ListenOnLoopback();
  auto opening = std::async(std::launch::async, [&] {
    return Connection::Open(kEcho, listener.local_endpoint(), kToken,
                            kTestTimeout, brief);
  });
  ASSERT_OK_AND_ASSIGN(const Socket far_server, testing::AwaitClient(listener));
  Write(far_server, WireWriter().Bytes(EncodeVerdict({})).view());
  ASSERT_OK_AND_ASSIGN(const auto client, opening.get());

  // A process that is stopped, with its buffers full and a message half sent.
  const std::string large = WireWriter().Bytes(Pattern(8 << 20, 0)).Take();
  Write(stopped, large + large.substr(0, 9));
  for (const Socket* socket : {&tolerant, &idle, &busy, &far_server})
    Cut(*socket);
  const std::string small =
      WireWriter().Bytes("to the earlier ones too").Take();
  Write(sender, small);

  EXPECT_THAT(client->Receive(TestDeadline()),
              FailsWith(StatusCode::kUnavailable, "timed out"));
  EXPECT_THAT(echo->AwaitClosed(2), ElementsAre(2, 4));
  Mend(tolerant);
  ExpectToRead(tolerant, small);
  ExpectToRead(stopped, large);
}

TEST(Socket, ProbesForNoLessThanItsTimeout) {
  const Socket listener = testing::ListenOnLoopback();
  for (const int seconds : {1, 7, 45, 600, 900, 901, 7200, 1000000}) {
    const Socket socket = ConnectTo(listener.local_endpoint());
    socket.SetLivenessTimeout(absl::Seconds(seconds));
    const auto option = [&](int name) {
      int value = 0;
      socklen_t size = sizeof(value);
      EXPECT_EQ(getsockopt(socket.fd(), IPPROTO_TCP, name, &value, &size), 0);
      return value;
    };
    // From the last answer, which may have come an interval before the cut.
    const int silence = option(TCP_USER_TIMEOUT) > 0
                            ? option(TCP_USER_TIMEOUT) / 1000
                            : option(TCP_KEEPIDLE) +
                                  option(TCP_KEEPCNT) * option(TCP_KEEPINTVL);
    EXPECT_GE(silence - option(TCP_KEEPIDLE), seconds);
    EXPECT_LE(silence, seconds + std::clamp(seconds / 5, 3, 20));
  }
}

class FewDescriptors : public ::testing::Test {
 protected:
  void SetUp() override {
#ifdef __SANITIZE_ADDRESS__
    GTEST_SKIP() << "UBSan needs descriptors of its own";
#endif
  }
};

TEST_F(FewDescriptors, AServerSaysSoAndServesThoseItHas) {
  const testing::ReservedPort port;
  const testing::Process child = testing::Process::Fork([&] {
    SetDescriptorLimits({.soft = 32, .hard = 32});
    const auto server = Start({.endpoint = port.endpoint(),
                               .token = kToken,
                               .handshake_timeout = absl::InfiniteDuration()});
    while (server.ok()) pause();
    return 1;
  });
  std::vector<std::unique_ptr<Connection>> clients;
  ASSERT_OK_AND_ASSIGN(clients.emplace_back(), Open(port.endpoint()));
  // Strangers take every descriptor, and have to give way.
  std::vector<Socket> crowd;
  while (crowd.size() < 64) crowd.push_back(ConnectTo(port.endpoint()));
  absl::StatusOr<std::unique_ptr<Connection>> next;
  while ((next = Open(port.endpoint())).ok())
    clients.push_back(*std::move(next));
  EXPECT_THAT(next,
              FailsWith(StatusCode::kResourceExhausted,
                        "the server has used up its 32 file descriptors"));
  EXPECT_GT(clients.size(), 10U);
  for (const auto& client : clients) ExpectEcho(*client);

  clockid_t clock = 0;
  ASSERT_EQ(clock_getcpuclockid(child.pid(), &clock), 0);
  const auto busy = [clock] {
    timespec time = {};
    clock_gettime(clock, &time);
    return absl::DurationFromTimespec(time);
  };
  for (Socket& stranger : crowd) stranger = ConnectTo(port.endpoint());
  const absl::Duration before = busy();
  absl::SleepFor(absl::Milliseconds(500));
  EXPECT_LT(busy() - before, absl::Milliseconds(100));

  crowd.clear();
  clients.resize(1);
  // The server may hear of the newcomer before it hears that others have left.
  for (const Deadline deadline = TestDeadline();
       !next.ok() && !HasPassed(deadline);) {
    next = Open(port.endpoint());
  }
  EXPECT_OK(next);
}

TEST_F(FewDescriptors, AClientNamesItsLimitAtOnce) {
  ASSERT_OK_AND_ASSIGN(const auto server, Start());
  const testing::DescriptorLimit limit(3);
  const auto exhausted = FailsWith(
      StatusCode::kResourceExhausted,
      "this process has used up its 3 file descriptors; raise its `ulimit -n`");
  EXPECT_THAT(Open(server->endpoint()), exhausted);
  EXPECT_THAT(Open({"localhost", server->endpoint().port}), exhausted);
  EXPECT_THAT(Start(), exhausted);
}

TEST(Server, DropsAPeerThatStopsReading) {
  Server::Options options = OnLoopback();
  options.max_backlog_bytes = 1 << 20;
  ASSERT_OK_AND_ASSIGN(const auto server, Start(options));
  ASSERT_OK_AND_ASSIGN(const auto deaf, Open(server->endpoint()));
  ASSERT_OK_AND_ASSIGN(const auto other, Open(server->endpoint()));
  const std::string message(64 << 10, 'x');
  absl::Status status;
  for (int i = 0; i < 4096 && status.ok(); ++i) {
    status = deaf->Send(message, TestDeadline());
  }
  EXPECT_EQ(status.code(), StatusCode::kUnavailable);
  // The second write to a broken connection is the one that raises SIGPIPE.
  EXPECT_EQ(deaf->Send(message, TestDeadline()).code(),
            StatusCode::kUnavailable);
  ExpectEcho(*other);
}

TEST(Server, DropsAPeerThatTheServiceRejects) {
  ASSERT_OK_AND_ASSIGN(const auto server, Start());
  ASSERT_OK_AND_ASSIGN(const auto connection, Open(server->endpoint()));
  ASSERT_OK(connection->Send("drop me", TestDeadline()));
  EXPECT_THAT(connection->Receive(TestDeadline()),
              FailsWith(StatusCode::kUnavailable, "closed"));
}

TEST(Server, FlushesWhatIsQueuedWhenItStops) {
  ASSERT_OK_AND_ASSIGN(auto server, Start());
  const Socket client = ConnectTo(server->endpoint());
  // More than the kernel buffers while nobody reads.
  const std::string message = Pattern(8 << 20, 0);
  ASSERT_OK(client.WriteAll(WireWriter()
                                .Bytes(EncodeHello(kEcho, kToken, kTestTimeout))
                                .Bytes(message)
                                .view(),
                            TestDeadline()));
  // The echo's header shows that all of the echo is queued.
  std::string head = WireWriter().Bytes(EncodeVerdict({})).U32(0).Take();
  ASSERT_OK(client.ReadAll(absl::MakeSpan(head), TestDeadline()));

  std::string echo(message.size(), '\0');
  const std::jthread stop([&] { server.reset(); });
  absl::SleepFor(absl::Milliseconds(20));
  // Input that the server never reads turns its close into a reset.
  ASSERT_OK(client.WriteAll("unread", TestDeadline()));
  ASSERT_OK(client.ReadAll(absl::MakeSpan(echo), TestDeadline()));
  EXPECT_TRUE(echo == message);
}

TEST(Server, StopsThoughAPeerNeverReads) {
  ASSERT_OK_AND_ASSIGN(auto server, Start());
  ASSERT_OK_AND_ASSIGN(const auto deaf, Open(server->endpoint()));
  for (int i = 0; i < 32; ++i) {
    ASSERT_OK(deaf->Send(std::string(1 << 20, 'x'), TestDeadline()));
  }
  const Deadline deadline = TestDeadline();
  server.reset();
  EXPECT_FALSE(HasPassed(deadline));
}

TEST(Connection, WaitsForALateServer) {
  const testing::ReservedPort port;
  auto client = std::async(std::launch::async, [&] {
    return Open(port.endpoint(), absl::InfiniteDuration());
  });
  absl::SleepFor(absl::Milliseconds(100));
  Server::Options options = OnLoopback();
  options.endpoint = port.endpoint();
  ASSERT_OK_AND_ASSIGN(const auto server, Start(options));
  ASSERT_OK_AND_ASSIGN(const auto connection, client.get());
  ExpectEcho(*connection);
}

TEST(Connection, SaysWhyItCannotConnect) {
  const absl::Duration brief = absl::Milliseconds(50);
  const testing::ReservedPort port;
  EXPECT_THAT(
      Open(port.endpoint(), brief),
      FailsWith(StatusCode::kDeadlineExceeded,
                port.endpoint().ToString() + " in 50ms (Connection refused)"));
  const Socket mute = testing::ListenOnLoopback();
  EXPECT_THAT(Open(mute.local_endpoint(), brief),
              FailsWith(StatusCode::kDeadlineExceeded, "nothing answers"));
  EXPECT_THAT(Open({"127.0.0.1", 0}),
              FailsWith(StatusCode::kInvalidArgument, "real port"));
}

TEST(Connection, RetriesAfterAHangUpButNotAfterAnotherProtocol) {
  const Socket listener = testing::ListenOnLoopback();
  auto client = std::async(std::launch::async,
                           [&] { return Open(listener.local_endpoint()); });
  ASSERT_OK(testing::AwaitClient(listener));
  ASSERT_OK_AND_ASSIGN(const Socket second, testing::AwaitClient(listener));
  ASSERT_OK(second.WriteAll("HTTP/1.1 400 Bad Request\r\n", TestDeadline()));
  EXPECT_THAT(client.get(),
              FailsWith(StatusCode::kFailedPrecondition, "not a Weft server"));
}

TEST(Connection, FinishesAMessageThatMissedItsDeadline) {
  ASSERT_OK_AND_ASSIGN(const auto server, Start());
  ASSERT_OK_AND_ASSIGN(const auto connection, Open(server->endpoint()));
  const std::string large = Pattern(32 << 20, 0);
  // A fast reader can let even this much through in one write.
  const absl::Status status = connection->Send(large, Deadline());
  EXPECT_TRUE(status.ok() || absl::IsDeadlineExceeded(status)) << status;
  ASSERT_OK(connection->Send("next", TestDeadline()));
  EXPECT_TRUE(connection->Receive(TestDeadline()).value_or("") == large);
  EXPECT_EQ(connection->Receive(TestDeadline()).value_or(""), "next");
}

TEST(Socket, IsClosedOnExec) {
  const Socket listener = testing::ListenOnLoopback();
  const Socket client = ConnectTo(listener.local_endpoint());
  ASSERT_OK_AND_ASSIGN(const Socket accepted, testing::AwaitClient(listener));
  for (int fd : {listener.fd(), client.fd(), accepted.fd()}) {
    EXPECT_EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
  }
}

}  // namespace
}  // namespace weft::net
