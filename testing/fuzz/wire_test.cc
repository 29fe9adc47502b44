// Fuzzes what arrives on sockets. The only servers dialled are the test's own.

#include "weft/base/wire.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstdint>
#include <cstring>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "weft/base/testing.h"
#include "weft/job/diagnostics/report.h"
#include "weft/net/connection.h"
#include "weft/net/frame.h"
#include "weft/net/handshake.h"
#include "weft/net/server.h"
#include "weft/net/test_sockets.h"
#include "weft/process_group/call_header.h"
#include "weft/process_group/core/agreement.h"
#include "weft/process_group/link/protocol.h"
#include "weft/process_group/link/relay_server.h"
#include "weft/process_group/link/relay_transport.h"
#include "weft/process_group/p2p/point_to_point.h"
#include "weft/process_group/p2p/streams.h"
#include "weft/process_group/process_group.h"
#include "weft/store/channel.h"
#include "weft/store/client.h"
#include "weft/store/protocol.h"
#include "weft/store/service.h"
#include "weft/store/tcp_store.h"
#include "weft/store/torch_store.h"
#include "weft/testing/fuzz/fuzzer.h"
#include "weft/testing/harness/test_ranks.h"
#include "weft/testing/harness/threads.h"

namespace weft::testing {
namespace {

using Strings = std::vector<std::string>;

constexpr char kToken[] = "secret";
constexpr net::Protocol kProtocols[] = {relay::kProtocol,
                                        store_internal::kProtocol};

std::string Framed(const Strings& messages) {
  WireWriter stream;
  for (const std::string& message : messages) stream.Bytes(message);
  return stream.Take();
}

std::string Hello(const net::Protocol& protocol) {
  return net::EncodeHello(protocol, kToken, kTestTimeout);
}

// One of each, on few keys and ids, so that they meet.
Strings StoreRequests() {
  const auto op = [](uint8_t op, uint64_t id) {
    return WireWriter().U8(op).U64(id);
  };
  return {
      op(1, 1).U8(0).U32(1).Bytes("a").Bytes("41").Take(),
      op(1, 1).U8(1).U32(2).Bytes("ab").Bytes("").Bytes("b").Bytes("x").Take(),
      op(2, 2).U8(1).U32(2).Bytes("a").Bytes("b").Take(),
      op(3, 3).U8(1).U32(1).Bytes("ab").Take(),
      op(3, 3).U8(0).U32(1).Bytes("c").Take(),
      op(4, 1).Bytes("a").U64(1).Take(),
      op(5, 1).U8(1).Bytes("b").U8(1).Bytes("x").Bytes("y").Take(),
      op(6, 1).U32(2).Bytes("a").Bytes("ab").Take(),
      op(7, 1).Bytes("a").Take(),
      op(8, 4).U8(0).Bytes("a").Take(),
      op(8, 5).U8(2).Bytes("").Take(),
      op(9, 2).Take(),
      op(9, 4).Take()};
}

std::string Forward(uint32_t from, uint32_t to, std::string_view frame) {
  return WireWriter().Write(relay::kFrame, from, to).Raw(frame).Take();
}

std::string Credit(uint32_t from, uint32_t to, uint32_t cost) {
  return WireEncode(relay::kCredit, from, to, cost);
}

std::string Join(uint32_t rank, std::string_view room) {
  return WireWriter().U8(relay::kJoin).U32(rank).Raw(room).Take();
}

TEST(Fuzz, Frames) {
  constexpr size_t kLimit = 1 << 30;
  Fuzz(10000,
       {Framed({"", "a", "hello"}), Framed({std::string(1500, 'x'), "y"})},
       [](const std::string& input, Random& random) {
         net::Inbox inbox;
         Strings messages;
         bool refused = false;
         for (size_t fed = 0; fed < input.size() && !refused;) {
           const absl::Span<char> space = inbox.Space();
           EXPECT_LE(space.size(), std::max<size_t>(1024, 4 * fed));
           const size_t size =
               input.copy(space.data(),
                          std::min(space.size(), 1 + random.Below(700)), fed);
           inbox.Received(size);
           fed += size;
           auto next = inbox.Next(kLimit);
           for (; next.ok() && *next; next = inbox.Next(kLimit)) {
             messages.emplace_back(**next);
           }
           refused = !next.ok();
         }
         const std::string whole = Framed(messages);
         EXPECT_TRUE(input.starts_with(whole));
         // What is left is less than a frame, or claims too much.
         uint32_t claim = 0;
         input.copy(reinterpret_cast<char*>(&claim), 4, whole.size());
         const size_t left = input.size() - whole.size();
         EXPECT_EQ(refused, left >= 4 && claim > kLimit);
         EXPECT_LT(left, size_t{claim} + 4);
         EXPECT_EQ(inbox.empty(), left == 0);
         return left == 0;
       });
}

TEST(Fuzz, Hellos) {
  Fuzz(20000, {Hello(kProtocols[0]), Hello(kProtocols[1])},
       [](const std::string& input, Random&) {
         net::Hello hello;
         const auto verdict = net::JudgeHello(input, kProtocols, kToken, hello);
         if (!verdict) return false;
         const std::string reply = net::EncodeVerdict(*verdict);
         EXPECT_LE(reply.size(), net::kMaxHandshakeBytes);
         EXPECT_EQ(net::DecodeVerdict(reply), *verdict);
         if (!verdict->ok()) return false;
         EXPECT_EQ(input, net::EncodeHello(kProtocols[hello.protocol], kToken,
                                           hello.liveness_timeout));
         return true;
       });
}

TEST(Fuzz, Verdicts) {
  Fuzz(10000,
       {net::EncodeVerdict({}), net::EncodeVerdict(absl::AbortedError("why"))},
       [](const std::string& input, Random&) {
         const bool admitted = net::DecodeVerdict(input).ok();
         EXPECT_TRUE(!admitted || input.starts_with({"WEFT\0", 5}));
         return admitted;
       });
}

// Plays every client of a store's service. One of them watches all keys.
class Audience final : public net::Peers {
 public:
  static constexpr net::PeerId kWitness = 1;

  void Send(net::PeerId peer, std::string_view message) override {
    EXPECT_TRUE(peer == kWitness || std::ranges::count(clients, peer) == 1)
        << "a message for a client that has gone";
    WireReader reader(message);
    const uint8_t kind = reader.U8();
    reader.U64();
    if (kind == 1) {
      const std::string_view result = reader.Rest();
      if (peer == kWitness) last_result = result;
    } else if (kind == 2) {
      EXPECT_NE(reader.U8(), 0);
      EXPECT_NE(reader.Bytes(), "");
    } else {
      const std::string key(reader.Bytes());
      const std::string_view value = kind == 3 ? reader.Bytes() : "";
      if (peer == kWitness && kind == 3) seen[key] = value;
      if (peer == kWitness && kind != 3) {
        EXPECT_EQ(seen.erase(key), 1U);
      }
    }
    EXPECT_TRUE(kind >= 1 && kind <= 4 && reader.done());
  }

  std::array<net::PeerId, 3> clients = {2, 3, 4};
  std::map<std::string, std::string> seen;
  std::string last_result;
};

TEST(Fuzz, StoreRequests) {
  constexpr StoreLimits kLimits = {.max_key_bytes = 8,
                                   .max_value_bytes = 16,
                                   .max_total_bytes = 1000,
                                   .max_pending_bytes = 600};
  const auto service = store_internal::NewService(kLimits);
  Audience audience;
  const auto witness = [&](const WireWriter& request) {
    EXPECT_TRUE(
        service->OnMessage(Audience::kWitness, request.view(), audience));
    return audience.last_result;
  };
  witness(WireWriter().U8(8).U64(1).U8(0).Bytes(""));
  const Strings requests = StoreRequests();

  Fuzz(20000, requests, [&](const std::string& input, Random& random) {
    // Sound requests in between build up waits, watches and tied keys.
    const auto ask = [&](net::PeerId& client, const std::string& request) {
      const auto before = audience.seen;
      if (service->OnMessage(client, request, audience)) return true;
      EXPECT_EQ(audience.seen, before) << "a malformed request had an effect";
      service->OnClose(std::exchange(client, client + 3), audience);
      return false;
    };
    ask(audience.clients[random.Below(2)], random.Pick(requests));
    const bool accepted = ask(audience.clients[1 + random.Below(2)], input);

    // The store holds what its reports say, and no more than its limits.
    WireWriter keys, values;
    keys.U32(audience.seen.size());
    size_t bytes = 0;
    for (const auto& [key, value] : audience.seen) {
      EXPECT_TRUE(key.size() <= 8 && value.size() <= 16);
      bytes += key.size() + value.size() + StoreLimits::kOverheadBytes;
      keys.Bytes(key);
      values.Bytes(value);
    }
    EXPECT_LE(bytes, kLimits.max_total_bytes);
    EXPECT_EQ(witness(WireWriter().U8(7).U64(2).Bytes("")),
              WireWriter().U64(audience.seen.size()).view());
    EXPECT_EQ(witness(WireWriter().U8(2).U64(2).U8(0).Raw(keys.view())),
              values.view());
    if (random.Below(500) == 0)
      witness(WireWriter().U8(6).U64(2).Raw(keys.view()));
    return accepted;
  });
}

// Whole sessions, from the first byte, with a relay and the store that it
// serves.
TEST(Fuzz, ServerSessions) {
  const auto server = RelayServer::Start({.token = kToken}).value();
  const auto store =
      TcpStore::Connect({server->endpoint(), kToken, kTestTimeout}).value();
  const auto seat = net::Connection::Open(relay::kProtocol, server->endpoint(),
                                          kToken, kTestTimeout)
                        .value();
  const auto expect_echo = [&](const std::string& message) {
    EXPECT_OK(seat->Send(message, TestDeadline()));
    EXPECT_EQ(seat->Receive(TestDeadline()).value_or("nothing"), message);
  };
  expect_echo(Join(0, "a room of its own"));

  const std::string flush = WireEncode(relay::kFlush, uint64_t{2});
  Fuzz(1500,
       {Framed({Hello(store_internal::kProtocol)}) + Framed(StoreRequests()),
        Framed({Hello(relay::kProtocol), Join(0, "room"),
                Forward(0, 0, "to itself"), Credit(0, 0, relay::Cost(9)),
                Forward(0, 1, "to nobody"), flush})},
       [&](const std::string& input, Random&) {
         const net::Socket socket = ConnectTo(server->endpoint());
         socket.WriteAll(input, TestDeadline()).IgnoreError();
         shutdown(socket.fd(), SHUT_WR);
         const std::string welcome = Framed({net::EncodeVerdict({})});
         std::string heard(welcome.size(), '?');
         socket.ReadAll(absl::MakeSpan(heard), TestDeadline()).IgnoreError();
         EXPECT_TRUE(IsDropped(socket));
         EXPECT_TRUE(heard != welcome || input.find(kToken) != input.npos);

         EXPECT_OK(store->Count(""));
         expect_echo(Forward(0, 0, "still here"));
         expect_echo(Credit(0, 0, relay::Cost(10)));
         return heard == welcome;
       });
}

// Answers the first request with one message, and then hangs up.
class OneReply final : public store_internal::Channel {
 public:
  explicit OneReply(std::string reply) : reply_(std::move(reply)) {}

  absl::Status Send(std::string_view, Deadline) override {
    Close();
    return absl::OkStatus();
  }
  absl::StatusOr<std::string_view> Receive(Deadline) override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return asked_; });
    if (std::exchange(replied_, true)) return absl::UnavailableError("closed");
    return reply_;
  }
  void Close() override {
    const std::lock_guard lock(mutex_);
    asked_ = true;
    changed_.notify_all();
  }

 private:
  const std::string reply_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool asked_ = false;
  bool replied_ = false;
};

struct ScriptedStore final : store_internal::Client {
  explicit ScriptedStore(const std::string& reply)
      : Client(std::make_unique<OneReply>(reply), "the script", kTestTimeout) {}
};

// A call succeeds only with what the reply says, to the last byte.
TEST(Fuzz, StoreReplies) {
  const auto result = [] { return WireWriter().U8(1).U64(1); };
  Fuzz(4000,
       {result().Take(), result().U64(42).Take(),
        result().Bytes("a").Bytes("bc").Take(),
        result().U8(0).U8(1).Bytes("held").Take(),
        WireWriter().U8(2).U64(1).U8(8).Bytes("too much").Take(),
        WireWriter().U8(3).U64(1).Bytes("key").Bytes("value").Take(),
        WireWriter().U8(4).U64(1).Bytes("key").Take()},
       [&](const std::string& input, Random&) {
         const auto values =
             ScriptedStore(input).MultiGet({"x", "y"}, kTestTimeout);
         if (values.ok()) {
           EXPECT_EQ(input,
                     result().Bytes(values->at(0)).Bytes(values->at(1)).view());
         }
         const auto sum = ScriptedStore(input).Add("x", 1);
         if (sum.ok()) {
           EXPECT_EQ(input, result().U64(*sum).view());
         }
         const auto swap = ScriptedStore(input).CompareAndSet("x", "old", "new",
                                                              Lifetime::kStore);
         if (swap.ok() && !swap->swapped && swap->value) {
           EXPECT_EQ(input.substr(11), Framed({*swap->value}));
         }
         ScriptedStore store(input);
         const auto watch = store.Watch(
             "", {.on_change = [](auto, auto) {
               ADD_FAILURE() << "a report for a watch that was never accepted";
             }});
         EXPECT_TRUE(!watch.ok() || input.starts_with(result().view()));
         return values.ok() || sum.ok() || swap.ok();
       });
}

TEST(Fuzz, TorchStoreReplies) {
  const net::Socket listener = ListenOnLoopback();
  // The replies to a set, a check, a get and an add.
  const auto replies = [](std::string_view value, int64_t sum) {
    return WireWriter()
        .Raw("weft")
        .U8(0)
        .U64(value.size())
        .Raw(value)
        .U64(sum)
        .Take();
  };
  Fuzz(
      500, {replies("value", 3), replies("", -1)},
      [&](const std::string& input, Random&) {
        auto connecting = std::async(std::launch::async, [&] {
          return TorchStore::Connect(listener.local_endpoint(), kTestTimeout);
        });
        const net::Socket server = AwaitClient(listener).value();
        EXPECT_OK(server.WriteAll("weft" + input, TestDeadline()));
        shutdown(server.fd(), SHUT_WR);
        const std::unique_ptr<TorchStore> store = connecting.get().value();

        const absl::Status set = store->Set("key", "value");
        const auto value = store->Find("key");
        const absl::StatusOr<int64_t> sum = store->Add("key", 1);
        // The first error is final.
        EXPECT_TRUE((set.ok() || !value.ok()) && (value.ok() || !sum.ok()));
        EXPECT_FALSE(absl::IsDeadlineExceeded(sum.status()));
        EXPECT_TRUE(!sum.ok() ||
                    input.starts_with(
                        value->has_value()
                            ? replies(**value, *sum)
                            : WireWriter().Raw("weft").U8(1).U64(*sum).Take()));
        return sum.ok();
      });
}

// A relay that answers a frame with its payload, and then with an empty
// message, which no rank accepts.
struct ScriptedRelay final : net::Service {
  bool OnMessage(net::PeerId peer, std::string_view message,
                 net::Peers& peers) override {
    if (message[0] == relay::kJoin) {
      peers.Send(peer, message);
    } else if (message[0] == relay::kFrame) {
      peers.Send(peer, message.substr(9 + sizeof(Transport::Header)));
      peers.Send(peer, "");
    }
    return true;
  }
  void OnClose(net::PeerId, net::Peers&) override {}
};

TEST(Fuzz, RelayFramesAtARank) {
  const auto server =
      net::Server::Start(
          {.endpoint = {"127.0.0.1", 0}, .token = kToken},
          {{relay::kProtocol, std::make_shared<ScriptedRelay>()}})
          .value();
  const std::string header(sizeof(Transport::Header), 'h');
  Fuzz(300,
       {Forward(0, 0, header + "a payload"), Forward(0, 0, header),
        Credit(0, 0, relay::Cost(0)), WireEncode(relay::kFlush, uint64_t{1})},
       [&](const std::string& input, Random&) {
         std::string heard;
         const auto hear = [&](int peer, const Transport::Header& front,
                               Bytes payload) {
           heard += Forward(peer, 0, "");
           for (const Bytes part : {Bytes(front), payload}) {
             for (const std::byte byte : part) heard += static_cast<char>(byte);
           }
         };
         RunRanks(1, [&](const Rendezvous& ranks) {
           ASSERT_OK_AND_ASSIGN(
               const auto transport,
               relay::Connect(ranks, server->endpoint(), kToken));
           ASSERT_EQ(transport->Send(
                         0, {},
                         {reinterpret_cast<const std::byte*>(input.data()),
                          input.size()}),
                     input.size());
           absl::Status status;
           EXPECT_TRUE(Eventually([&] {
             status = transport->Poll(hear);
             return !status.ok();
           }));
           EXPECT_THAT(status, FailsWith(absl::StatusCode::kUnavailable,
                                         "a malformed frame"));
         });
         const bool sound = input.starts_with(Forward(0, 0, "")) &&
                            input.size() >= Forward(0, 0, header).size();
         EXPECT_EQ(heard, sound ? input : "");
         return sound;
       });
}

TEST(Fuzz, RankReports) {
  const RankReport example = {
      .world_size = 8,
      .joined = true,
      .groups = {{.id = "a.0",
                  .name = "world",
                  .job_ranks = {0, 1, 2, 7},
                  .failure = "why",
                  .progress = {3, 2, Collective::kGather},
                  .waiting = {{"recv", 4, 1, absl::Seconds(2)}}}}};
  Fuzz(10000, {example.Encode(), RankReport{.world_size = 1}.Encode()},
       [](const std::string& input, Random&) {
         const absl::StatusOr<RankReport> report = RankReport::Decode(input);
         if (!report.ok()) return false;
         for (const GroupReport& group : report->groups) {
           EXPECT_TRUE(std::ranges::all_of(group.job_ranks, [&](int rank) {
             return rank >= 0 && rank < report->world_size;
           }));
           for (const Waiting& call : group.waiting) {
             EXPECT_LT(call.peer, std::ssize(group.job_ranks));
           }
         }
         const auto again = RankReport::Decode(report->Encode());
         EXPECT_TRUE(again.ok() && again->Encode() == report->Encode() &&
                     again->Whereabouts() == report->Whereabouts());
         return true;
       });
}

std::string Encoded(const CallHeader& header) {
  std::string message(EncodedSize(header.payload.size()), '?');
  Encode(header, reinterpret_cast<std::byte*>(message.data()));
  return message;
}

// Each call header that decodes is also put to the agreement check, as a
// peer's.
TEST(Fuzz, CallHeaders) {
  const Descriptor mine = {.collective = Collective::kAllReduce,
                           .dtype = DType::kFloat32,
                           .count = 2};
  const std::array<std::byte, 8> payload = {std::byte{'w'}, std::byte{'h'},
                                            std::byte{'y'}};
  const std::array<Member, 2> members = {};
  Backend backend(0, 2);  // With no way to its peer.
  Fuzz(20000,
       {Encoded({mine, payload}), Encoded({{.form = Form::kRefused}, payload}),
        Encoded({{.collective = Collective::kAllToAll,
                  .form = Form::kSliced,
                  .root = 3,
                  .digest = 7}})},
       [&](const std::string& input, Random& random) {
         // With no slack at its end, so that a sanitizer sees any overrun.
         const auto* first = reinterpret_cast<const std::byte*>(input.data());
         const std::vector<std::byte> message(first, first + input.size());
         Bytes rest = message;
         const absl::StatusOr<CallHeader> theirs = Decode(rest);
         if (!theirs.ok()) return false;
         EXPECT_EQ(Encoded(*theirs),
                   input.substr(0, input.size() - rest.size()));

         std::array<CallHeader, 2> all = {CallHeader{mine, payload}, *theirs};
         if (random.Below(2) == 0) std::swap(all[0], all[1]);
         if (CheckAgreement(all, {}, members, backend, nullptr).ok()) {
           const Descriptor& agreed = theirs->descriptor;
           EXPECT_TRUE(agreed.collective == mine.collective &&
                       agreed.form == mine.form && agreed.dtype == mine.dtype &&
                       agreed.op == mine.op && agreed.root == mine.root &&
                       agreed.count == mine.count);
         }
         return true;
       });
}

// A peer that sends the frames in `input`, each with a payload of up to
// kPayload bytes, once the group has posted its own calls. Then it is lost.
class Stranger final : public Transport {
 public:
  static constexpr size_t kPayload = 8;
  static constexpr size_t kSize = sizeof(Header) + 1 + kPayload;

  explicit Stranger(std::string input) : input_(std::move(input)) {}

  void Start() { started_ = true; }
  std::string name() const override { return "stranger"; }
  std::optional<size_t> Send(int, const Header&, Bytes payload) override {
    return payload.size();
  }

  absl::Status Poll(Handler handler) override {
    if (!started_) return absl::OkStatus();
    if (input_.size() < next_ + kSize)
      return absl::UnavailableError("no more frames");
    const auto* const frame =
        reinterpret_cast<const std::byte*>(&input_[next_]);
    next_ += kSize;
    Header header;
    std::copy_n(frame, header.size(), header.begin());
    // With no slack at its end, so that a sanitizer sees any overrun.
    const std::byte* const first = frame + header.size() + 1;
    const std::vector<std::byte> payload(
        first, first + static_cast<size_t>(first[-1]) % (kPayload + 1));
    handler(1, header, payload);
    return absl::OkStatus();
  }

 private:
  const std::string input_;
  std::atomic<bool> started_ = false;
  size_t next_ = 0;
};

// Whatever a peer says, every call ends, and only a receive is written to.
TEST(Fuzz, GroupFrames) {
  using Kind = PointToPoint::Kind;
  constexpr size_t kLong = PointToPoint::kEagerLimit + 1;
  const auto encode = [](Port::Protocol port, Frame frame, uint8_t size = 0) {
    frame.port = port;
    frame.source = 1;
    return WireWriter()
        .Raw({reinterpret_cast<const char*>(&frame), sizeof(frame)})
        .U8(size)
        .Raw("payload!")
        .Take();
  };
  const auto message = std::bind_front(encode, Port::kMessages);
  const std::string accept =
      message(Frame{.kind = Kind::kAccept, .value = kLong});
  const std::string data = message(Frame{.kind = Kind::kData, .id = 7}, 8);
  const std::string offers =
      message(Frame{.kind = Kind::kOffer, .id = 7, .value = 16}) +
      message(
          Frame{
              .kind = Kind::kOffer, .flags = PointToPoint::kEager, .value = 8},
          8);
  const std::string stream =
      encode(Port::kCollectives, {.kind = Streams::kData, .value = 16}, 8) +
      encode(Port::kCollectives, {.kind = Streams::kData, .value = 8}, 8) +
      encode(Port::kCollectives, {.kind = Streams::kCredit, .value = 1});
  ASSERT_OK_AND_ASSIGN(const auto engine, Engine::Create({}));
  std::vector<uint8_t> memory(64 + kLong);
  Fuzz(2000,
       {offers + data + data + accept + accept,
        offers + data + accept + data + stream, accept + accept, data, stream},
       [&](const std::string& input, Random&) {
         const auto stranger = std::make_shared<Stranger>(input);
         const auto group =
             ProcessGroup::Create(
                 "fuzzed", {{}, {}},
                 std::make_unique<Backend>(stranger, 0, std::vector{0, 1}),
                 absl::Hours(1), {.engine = engine})
                 .value();
         std::fill_n(memory.begin(), 128, 9);
         const auto part = [&](size_t start, size_t size) {
           return Message{Tensor::Borrow(absl::MakeSpan(&memory[start], size)),
                          1};
         };
         const Work barrier = group->Barrier({.async = true});
         const Work work = group->SendRecv(
             {part(64, kLong)}, {part(0, 16), part(16, 8)}, {.async = true});
         stranger->Start();
         const bool taken = work.Wait().ok();
         group->Abort("the frames have been seen");
         barrier.Wait().IgnoreError();
         EXPECT_EQ(std::count(&memory[24], &memory[128], 9), 104);
         return taken;
       });
}

}  // namespace
}  // namespace weft::testing
