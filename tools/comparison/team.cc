#include "weft/tools/comparison/team.h"

#include <netinet/in.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "weft/base/deadline.h"
#include "weft/base/status_macros.h"
#include "weft/net/token.h"

namespace weft::comparison {
namespace {

using Strings = std::vector<std::string>;

constexpr absl::Duration kAnswerTimeout = absl::Minutes(5);

// Workers pin themselves, so no launcher binds. Where ranks outnumber cores,
// each MPI is told to yield while it waits. The rest keeps it on this host.
Strings MpiEnvironment(Launcher launcher, const std::filesystem::path& prefix,
                       bool crowded) {
  if (launcher == Launcher::kIntelMpi) {
    return {absl::StrCat("I_MPI_ROOT=", prefix.string()),
            "I_MPI_PIN=0",
            "I_MPI_FABRICS=shm",
            "I_MPI_HYDRA_BOOTSTRAP=fork",
            "I_MPI_HYDRA_IFACE=lo",
            absl::StrCat("I_MPI_THREAD_YIELD=", crowded ? 1 : 0)};
  }
  if (launcher == Launcher::kMpich) {
    Strings environment = {"UCX_TLS=self,sm", "FI_PROVIDER=tcp",
                           "FI_TCP_IFACE=lo", "HYDRA_IFACE=lo"};
    if (crowded) {
      environment.emplace_back("MPIR_CVAR_CH4_PROGRESS_THROTTLE=1");
      environment.emplace_back(
          "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT=1");
    }
    return environment;
  }
  Strings environment = {
      "OMPI_ALLOW_RUN_AS_ROOT=1",
      "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
      "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
      "PRTE_MCA_plm=^ssh",
      "OMPI_MCA_pml=ob1",
      "OMPI_MCA_btl=self,sm",
      absl::StrCat("OMPI_MCA_mpi_yield_when_idle=", crowded ? 1 : 0)};
  // Its files are named after a pid, which is the same in every test's sandbox.
  if (const char* const folder = std::getenv("TEST_TMPDIR")) {
    environment.push_back(
        absl::StrCat("OMPI_MCA_btl_sm_backing_directory=", folder));
    environment.push_back(absl::StrCat("HOME=", folder));
  }
  return environment;
}

// The folder that an MPI is installed in.
absl::StatusOr<std::filesystem::path> FindMpi(Launcher launcher,
                                              const std::string& runfiles) {
  constexpr const char* kRepositories[] = {"", "openmpi", "mpich", "intel_mpi"};
  const std::string link =
      absl::StrCat(runfiles, "/../", kRepositories[static_cast<int>(launcher)],
                   "/env/bin/mpiexec");
  std::error_code error;
  const std::filesystem::path path = std::filesystem::canonical(link, error);
  if (!error) return path.parent_path().parent_path();
  return absl::ErrnoToStatus(error.value(), absl::StrCat("finding ", link));
}

absl::StatusOr<FileDescriptor> Listen(std::string_view name) {
  WEFT_ASSIGN_OR_RETURN(
      FileDescriptor listener,
      FileDescriptor::Adopt(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0),
                            "opening a local socket"));
  const sockaddr_un address = AbstractAddress(name);
  if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&address),
           sizeof(address)) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    return absl::ErrnoToStatus(errno, "listening on a local socket");
  }
  return listener;
}

// "127.0.0.1:PORT", with a port that was free a moment ago.
absl::StatusOr<std::string> FreeEndpoint() {
  WEFT_ASSIGN_OR_RETURN(
      const FileDescriptor probe,
      FileDescriptor::Adopt(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0),
                            "opening a socket"));
  sockaddr_in address = {.sin_family = AF_INET,
                         .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(probe.get(), generic, size) != 0 ||
      getsockname(probe.get(), generic, &size) != 0) {
    return absl::ErrnoToStatus(errno, "finding a free port");
  }
  return absl::StrCat("127.0.0.1:", ntohs(address.sin_port));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Team>> Team::Start(const Program& program,
                                                  int ranks,
                                                  const Settings& settings) {
  WEFT_ASSIGN_OR_RETURN(const std::string name, NewToken());
  WEFT_ASSIGN_OR_RETURN(const FileDescriptor listener, Listen(name));
  Strings environment = program.environment;
  environment.push_back(absl::StrCat(kSocketVariable, "=", name));
  environment.push_back(
      absl::StrCat(kCoresVariable, "=", absl::StrJoin(settings.cores, ",")));
  if (settings.unpinned) {
    environment.push_back(absl::StrCat(kUnpinnedVariable, "=1"));
  }

  std::unique_ptr<Team> team(new Team(program.path));
  const std::string path =
      std::filesystem::path(settings.runfiles) / program.path;
  if (program.launcher == Launcher::kDirect) {
    WEFT_ASSIGN_OR_RETURN(const std::string store, FreeEndpoint());
    WEFT_ASSIGN_OR_RETURN(const std::string token, NewToken());
    environment.push_back(absl::StrCat("WEFT_STORE=", store));
    environment.push_back(absl::StrCat("WEFT_TOKEN=", token));
    environment.push_back(absl::StrCat("WEFT_WORLD_SIZE=", ranks));
    for (int rank = 0; rank < ranks; ++rank) {
      Strings own = environment;
      own.push_back(absl::StrCat("WEFT_RANK=", rank));
      if (program.clusters > 1) {
        own.push_back(
            absl::StrCat("WEFT_CLUSTER=", rank * program.clusters / ranks));
      }
      team->Spawn({path}, own);
    }
  } else {
    WEFT_ASSIGN_OR_RETURN(const std::filesystem::path prefix,
                          FindMpi(program.launcher, settings.runfiles));
    Strings command = {prefix / "bin/mpiexec", "-n", absl::StrCat(ranks), path};
    if (program.launcher != Launcher::kIntelMpi) {
      command.insert(command.begin() + 1, {"--bind-to", "none"});
    }
    const Strings more = MpiEnvironment(program.launcher, prefix,
                                        ranks > std::ssize(settings.cores));
    environment.insert(environment.end(), more.begin(), more.end());
    team->Spawn(command, environment);
  }
  WEFT_RETURN_IF_ERROR(team->Admit(listener.get(), ranks));
  team->SignalRanks(SIGSTOP);
  team->healthy_ = true;
  return team;
}

Team::~Team() {
  SignalRanks(SIGCONT);
  ranks_.clear();
  if (!healthy_) return;
  for (testing::Process& child : children_) child.Wait();
}

void Team::Spawn(const Strings& command, const Strings& environment) {
  // The user's own settings of Weft would describe some other job.
  Strings words;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (const std::string_view text = *entry; text.starts_with("WEFT_")) {
      words.push_back(absl::StrCat("-u", text.substr(0, text.find('='))));
    }
  }
  words.insert(words.end(), environment.begin(), environment.end());
  words.insert(words.end(), command.begin(), command.end());
  children_.push_back(testing::Process::Exec(words, STDERR_FILENO));
}

absl::Status Team::Admit(int listener, int ranks) {
  while (std::ssize(ranks_) < ranks) {
    WEFT_RETURN_IF_ERROR(AwaitReadable(listener));
    WEFT_ASSIGN_OR_RETURN(
        FileDescriptor line,
        FileDescriptor::Adopt(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC),
                              "accepting a worker"));
    ucred peer = {};
    socklen_t size = sizeof(peer);
    if (getsockopt(line.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
        peer.uid == geteuid() && peer.pid > 0) {
      ranks_.push_back({std::move(line), peer.pid});
    }
  }
  return absl::OkStatus();
}

absl::Status Team::AwaitReadable(int fd) {
  const Deadline deadline = DeadlineAfter(kAnswerTimeout);
  for (pollfd wanted = {fd, POLLIN}; poll(&wanted, 1, 1000) <= 0;) {
    if (!std::ranges::all_of(children_, &testing::Process::Running)) {
      return absl::AbortedError(absl::StrCat(name_, " has ended"));
    }
    if (HasPassed(deadline)) {
      return absl::DeadlineExceededError(
          absl::StrCat(name_, " has not answered in ",
                       absl::FormatDuration(kAnswerTimeout)));
    }
  }
  return absl::OkStatus();
}

void Team::SignalRanks(int signal) {
  for (const Rank& rank : ranks_) kill(rank.pid, signal);
}

absl::StatusOr<std::vector<Sample>> Team::Ask(std::string_view request,
                                              int64_t calls) {
  const auto failed = [&] {
    return absl::AbortedError(
        absl::StrCat(name_, " failed at \"", request, "\""));
  };
  Order order = {calls};
  if (!healthy_ || request.size() >= sizeof(order.request)) return failed();
  request.copy(order.request, request.size());
  healthy_ = false;
  for (const Rank& rank : ranks_) {
    if (send(rank.line.get(), &order, sizeof(order), MSG_NOSIGNAL) < 0) {
      return failed();
    }
  }
  SignalRanks(SIGCONT);
  std::vector<Sample> samples;
  for (const Rank& rank : ranks_) {
    WEFT_RETURN_IF_ERROR(AwaitReadable(rank.line.get()));
    if (recv(rank.line.get(), &samples.emplace_back(), sizeof(Sample), 0) <=
        0) {
      return failed();
    }
  }
  SignalRanks(SIGSTOP);
  healthy_ = true;
  return samples;
}

}  // namespace weft::comparison
