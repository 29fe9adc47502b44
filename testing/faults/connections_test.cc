// What a network may do to a job's TCP connections, and to its ports.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <functional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "weft/base/testing.h"
#include "weft/net/test_sockets.h"
#include "weft/testing/conformance/suite.h"
#include "weft/testing/conformance/trial.h"
#include "weft/testing/harness/process.h"
#include "weft/testing/harness/threads.h"

namespace weft::testing {
namespace {

using enum absl::StatusCode;

struct TcpSocket {
  int fd = 0;
  Endpoint local;
  Endpoint remote;
  tcp_info info = {};
};

// Those of this process that are in `state`.
std::vector<TcpSocket> TcpSockets(int state) {
  std::vector<TcpSocket> found;
  for (int fd = 0; fd < 256; ++fd) {
    TcpSocket socket = {fd};
    socklen_t size = sizeof(socket.info);
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &socket.info, &size) != 0 ||
        socket.info.tcpi_state != state) {
      continue;
    }
    socket.local = net::SocketAddress::OfSocket(fd).ToEndpoint();
    net::SocketAddress peer;
    size = sizeof(peer.storage);
    if (getpeername(fd, reinterpret_cast<sockaddr*>(&peer.storage), &size) == 0)
      socket.remote = peer.ToEndpoint();
    found.push_back(socket);
  }
  return found;
}

// For a rank that has its process to itself.
std::vector<TcpSocket> ConnectionsToPeers(const JobOptions& options) {
  std::vector<TcpSocket> sockets = TcpSockets(TCP_ESTABLISHED);
  std::erase_if(sockets, [&](const TcpSocket& socket) {
    return socket.remote == *options.store;
  });
  return sockets;
}

void RunOnGloo(
    int size,
    const std::function<void(Job&, const Layout&, const JobOptions&)>& body) {
  const Layout layout = {
      "Gloo", AsProcesses, std::string(size, 'a'), "", {BackendKind::kGloo}};
  AsProcesses(layout, [&](const JobOptions& options) {
    ASSERT_OK_AND_ASSIGN(const auto job, Job::Create(options));
    body(*job, layout, options);
  });
}

TEST(Connections, AreMadeOnFirstUseAndSharedByGroups) {
  RunOnGloo(3, [](Job& job, const Layout& layout, const JobOptions& options) {
    ASSERT_OK_AND_ASSIGN(const auto first, job.NewGroup("first", {0, 1, 2}));
    EXPECT_EQ(TcpSockets(TCP_LISTEN).size(), 1);
    EXPECT_EQ(ConnectionsToPeers(options).size(), 0);
    Meet(job, "counted");

    Trial(*first, layout, {.count = 70000}).Verify();
    const auto ends = [&] {
      std::set<std::string> all;
      for (const TcpSocket& socket : ConnectionsToPeers(options)) {
        all.insert(socket.local.ToString() + socket.remote.ToString());
      }
      return all;
    };
    // Ranks that dialed each other at once close the spare connection.
    ASSERT_TRUE(Eventually([&] { return ends().size() == 2; }));
    const std::set<std::string> before = ends();
    ASSERT_OK_AND_ASSIGN(const auto second, job.NewGroup("second", {2, 0, 1}));
    Trial(*second, layout, {.count = 70000}).Verify();
    EXPECT_TRUE(Eventually([&] { return ends() == before; }));
    EXPECT_EQ(TcpSockets(TCP_LISTEN).size(), 1);
    Meet(job, "counted again");
  });
}

TEST(Connections, AHealthCheckOnEveryPortChangesNothing) {
  RunOnGloo(4, [](Job& job, const Layout& layout, const JobOptions&) {
    const Endpoint port = TcpSockets(TCP_LISTEN).at(0).local;
    std::atomic<int> checks = 0;
    const std::jthread checker([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++checks) {
        const net::Socket socket = ConnectTo(port);
        if (checks % 2 == 1) {
          socket.WriteSome("GET /health HTTP/1.1\r\nHost: weft.test\r\n\r\n")
              .IgnoreError();
        }
        absl::SleepFor(absl::Microseconds(500));
      }
    });
    ASSERT_TRUE(Eventually([&] { return checks >= 50; }));
    std::vector<int> ranks = {0, 1, 2, 3};
    do {
      ASSERT_OK_AND_ASSIGN(const auto group, job.NewGroup("checked", ranks));
      Trial(*group, layout, {.count = 1000}).Verify();
    } while (std::ranges::next_permutation(ranks).found);
  });
}

// A firewall that forgets a flow after four idle seconds would forget none.
TEST(Connections, AreNeverSilentForLongWhileAGroupRests) {
  RunOnGloo(2, [](Job& job, const Layout& layout, const JobOptions& options) {
    ASSERT_GE(options.timeout, absl::Minutes(1));
    ASSERT_OK(job.world().Barrier().Wait());
    for (int look = 0; look < 12; ++look) {
      absl::SleepFor(absl::Milliseconds(500));
      const std::vector<TcpSocket> sockets = TcpSockets(TCP_ESTABLISHED);
      EXPECT_GE(sockets.size(), 2);  // To the store, and to the peer.
      for (const TcpSocket& socket : sockets) {
        EXPECT_LT(socket.info.tcpi_last_ack_recv, 4000);
      }
    }
    Trial(job.world(), layout, {.count = 1000}).Verify();
  });
}

TEST(Connections, OneThatBreaksFailsTheGroupsThatNeedItAndIsMadeAgain) {
  RunOnGloo(3, [](Job& job, const Layout& layout, const JobOptions& options) {
    const int rank = job.world().rank();
    ASSERT_OK_AND_ASSIGN(const auto calls, job.NewGroup("calls", {0, 1}));
    ASSERT_OK_AND_ASSIGN(const auto sends, job.NewGroup("sends", {0, 1}));
    ASSERT_OK_AND_ASSIGN(const auto other, job.NewGroup("other", {1, 2}));
    if (rank < 2) {
      ASSERT_OK(calls->Barrier().Wait());
      Meet(job, "connected", 2);
      for (const TcpSocket& socket : ConnectionsToPeers(options)) {
        shutdown(socket.fd, SHUT_RDWR);
      }
      const auto lost = FailsWith(kUnavailable, "no connection to rank");
      const Tensor tensor = Zeros(1 << 20);
      const Work message = rank == 0 ? sends->Send(tensor, 1, {.async = true})
                                     : sends->Recv(tensor, 0, {.async = true});
      EXPECT_THAT(calls->Barrier().Wait(), lost);
      EXPECT_THAT(message.Wait(), lost);
    }
    Meet(job, "broken");
    if (rank > 0) Trial(*other, layout, {.count = 1000}).Verify();
    ASSERT_OK_AND_ASSIGN(const auto later, job.NewGroup("later", {0, 1, 2}));
    Trial(*later, layout, {.count = 70000}).Verify();
  });
}

TEST(Connections, AStoppedRankThatWasNeverConnectedHoldsUpNoOther) {
  RunOnGloo(3, [](Job& job, const Layout&, const JobOptions&) {
    ProcessGroup& world = job.world();
    if (world.rank() == 2) Freeze();
    if (world.rank() == 0) {
      (void)world.Send(Zeros(1), 2, {.async = true});
      EXPECT_OK(world.Send(Zeros(1), 1).Wait());
    } else {
      EXPECT_OK(world.Recv(Zeros(1), 0).Wait());
    }
    Meet(job, "exchanged", 2);
    world.Abort("rank 2 will not go on");
  });
}

TEST(Connections, AFirstCallNamesAStoppedRankThatServesTheStore) {
  const auto joined = MakeShared<std::atomic<int>>();
  const auto server = MakeShared<std::atomic<pid_t>>();
  const auto server_is_stopped = [&] {
    std::string pid, name, state;
    std::ifstream(absl::StrCat("/proc/", server->load(), "/stat")) >> pid >>
        name >> state;
    return state == "T";
  };
  const Layout layout = {.launch = AsProcesses,
                         .clusters = "aaa",
                         .backends = {BackendKind::kGloo},
                         .rank_zero_serves = true};
  RunJob(layout, [&](Job& job) {
    ASSERT_OK_AND_ASSIGN(const auto others, job.NewGroup("others", {1, 2}));
    ++*joined;
    if (job.world().rank() == 0) {
      ASSERT_TRUE(Eventually([&] { return *joined == 3; }));
      *server = getpid();
      Freeze();
    }
    ASSERT_TRUE(Eventually(server_is_stopped));
    const absl::Status status =
        others->Barrier({.timeout = absl::Seconds(1)}).Wait();
    EXPECT_EQ(status.code(), kDeadlineExceeded);
    EXPECT_THAT(std::string(status.message()),
                ::testing::ContainsRegex(
                    R"(rank 0 \([^)]*\), which serves .* does not respond)"));
  });
}

// More than the sockets hold, so rank 1 has to read while it makes no call.
TEST(Connections, ASenderLeavesWithoutACallFromItsReceiver) {
  RunOnGloo(2, [](Job& job, const Layout&, const JobOptions&) {
    constexpr int kGroups = 8;
    constexpr int kMessages = 12;
    const int rank = job.world().rank();
    std::vector<std::unique_ptr<ProcessGroup>> groups(kGroups);
    for (auto& group : groups) {
      ASSERT_OK_AND_ASSIGN(group, job.NewGroup("sends", {0, 1}));
    }
    std::vector<int32_t> values(16000);
    const Tensor tensor = Tensor::Borrow(absl::MakeSpan(values));
    if (rank == 1) Meet(job, "sent");
    for (int i = 0; i < kGroups * kMessages; ++i) {
      ProcessGroup& group = *groups[i / kMessages];
      values.back() = rank == 0 ? i : -1;
      ASSERT_OK(
          (rank == 0 ? group.Send(tensor, 1) : group.Recv(tensor, 0)).Wait());
      ASSERT_EQ(values.back(), i);
    }
    groups.clear();
    if (rank == 0) Meet(job, "sent");
  });
}

}  // namespace
}  // namespace weft::testing
