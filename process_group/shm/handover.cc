#include "weft/process_group/shm/handover.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "weft/base/descriptor_limit.h"
#include "weft/base/file_descriptor.h"
#include "weft/base/status_macros.h"
#include "weft/net/token.h"

namespace weft::shm {
namespace {

constexpr size_t kTokenSize = 32;

// Abstract sockets are visible within one network namespace of one kernel, and
// the name is random, so reaching one proves that its owner is a neighbour.
class SocketName {
 public:
  explicit SocketName(std::string_view token) {
    absl::StrCat("weft-", token.substr(0, kTokenSize))
        .copy(address_.sun_path + 1, sizeof(address_.sun_path) - 1);
  }
  const sockaddr* get() const {
    return reinterpret_cast<const sockaddr*>(&address_);
  }
  socklen_t size() const { return sizeof(address_); }

 private:
  sockaddr_un address_ = {.sun_family = AF_UNIX};
};

absl::StatusOr<FileDescriptor> NewSocket() {
  return FileDescriptor::Adopt(
      socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
      "opening a local socket");
}

absl::StatusOr<FileDescriptor> Bind(const SocketName& name) {
  WEFT_ASSIGN_OR_RETURN(FileDescriptor socket, NewSocket());
  if (bind(socket.get(), name.get(), name.size()) == 0) return socket;
  return absl::ErrnoToStatus(errno, "binding a local socket");
}

// A datagram of a secret, with room for one descriptor.
struct Handover {
  Handover() = default;
  Handover(const Handover&) = delete;

  char secret[kTokenSize] = {};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  iovec data = {secret, sizeof(secret)};
  msghdr header = {.msg_iov = &data,
                   .msg_iovlen = 1,
                   .msg_control = control,
                   .msg_controllen = sizeof(control)};
};

absl::Status Hand(int memory, std::string_view secret, const SocketName& to,
                  int rank) {
  Handover message;
  secret.copy(message.secret, kTokenSize);
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  std::memcpy(CMSG_DATA(rights), &memory, sizeof(int));

  WEFT_ASSIGN_OR_RETURN(const FileDescriptor socket, NewSocket());
  const std::string doing = absl::StrCat("sharing memory with rank ", rank);
  if (connect(socket.get(), to.get(), to.size()) != 0) {
    return absl::ErrnoToStatus(errno, doing);
  }
  // The kernel counts what all of a user's processes have sent and nobody has
  // taken yet, and holds that against the sender's limit on descriptors.
  while (sendmsg(socket.get(), &message.header, MSG_NOSIGNAL) < 0) {
    if (errno != ETOOMANYREFS) return absl::ErrnoToStatus(errno, doing);
    if (!RaiseDescriptorLimit(GetDescriptorLimits().soft)) {
      return absl::ResourceExhaustedError(absl::StrCat(
          doing, ": this user has more descriptors on their way between ",
          "processes than its limit of ", GetDescriptorLimits().soft,
          "; raise ulimit -n"));
    }
  }
  return absl::OkStatus();
}

// Anyone on the host can write to the socket, so this skips whatever does not
// come with the secret.
absl::StatusOr<FileDescriptor> Take(int socket, std::string_view secret) {
  while (true) {
    Handover message;
    if (recvmsg(socket, &message.header, MSG_CMSG_CLOEXEC) < 0) {
      return absl::ErrnoToStatus(errno, "taking over shared memory");
    }
    const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
    // The kernel drops a descriptor that this process has no room for.
    if (rights == nullptr && (message.header.msg_flags & MSG_CTRUNC) != 0) {
      return absl::ErrnoToStatus(EMFILE, "taking over shared memory");
    }
    if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) continue;
    int received = -1;
    std::memcpy(&received, CMSG_DATA(rights), sizeof(int));
    FileDescriptor memory(received);
    if (TokensMatch({message.secret, kTokenSize}, secret)) return memory;
  }
}

}  // namespace

absl::StatusOr<SharedFile> ShareFile(const Rendezvous& rendezvous, size_t size,
                                     std::string_view note) {
  // Rank 0's token is the secret. The others' name their sockets.
  WEFT_ASSIGN_OR_RETURN(const std::string token, NewToken());
  const bool leads = rendezvous.rank() == 0;
  FileDescriptor socket;
  if (!leads) {
    WEFT_ASSIGN_OR_RETURN(socket, Bind(SocketName(token)));
  }
  WEFT_ASSIGN_OR_RETURN(const auto tokens,
                        rendezvous.AllGather("socket", token));

  FileDescriptor memory;
  if (leads) {
    WEFT_ASSIGN_OR_RETURN(
        memory, FileDescriptor::Adopt(memfd_create("weft", MFD_CLOEXEC),
                                      "creating shared memory"));
    if (ftruncate(memory.get(), static_cast<off_t>(size)) != 0) {
      return absl::ErrnoToStatus(errno, "sizing shared memory");
    }
    for (int rank = 1; rank < rendezvous.size(); ++rank) {
      WEFT_RETURN_IF_ERROR(Hand(memory.get(), token, SocketName(tokens[rank]),
                                rendezvous.group_rank(rank)));
    }
  }
  WEFT_ASSIGN_OR_RETURN(auto notes, rendezvous.AllGather("handed", note));
  if (!leads) {
    WEFT_ASSIGN_OR_RETURN(memory, Take(socket.get(), tokens[0]));
  }

  CloseOnForkDescriptor file = CloseOnForkDescriptor::Open(
      [&] { return fcntl(memory.get(), F_DUPFD_CLOEXEC, 0); });
  if (file.get() < 0)
    return absl::ErrnoToStatus(errno, "keeping shared memory");
  return SharedFile{std::move(file), std::move(notes)};
}

absl::StatusOr<std::vector<int>> FindHosts(const Rendezvous& rendezvous,
                                           std::vector<int> hosts) {
  const int self = rendezvous.rank();
  std::vector<int> candidates;
  for (int rank = 0; rank < rendezvous.size(); ++rank) {
    if (hosts[rank] == hosts[self]) candidates.push_back(rank);
  }
  int lowest = self;
  FileDescriptor socket;  // Open until every rank has answered.
  if (candidates.size() > 1) {
    WEFT_ASSIGN_OR_RETURN(const std::string token, NewToken());
    WEFT_ASSIGN_OR_RETURN(socket, Bind(SocketName(token)));
    WEFT_ASSIGN_OR_RETURN(
        const auto tokens,
        rendezvous.Subset("candidates", candidates).AllGather("probe", token));
    WEFT_ASSIGN_OR_RETURN(const FileDescriptor dialer, NewSocket());
    for (size_t i = 0; candidates[i] < lowest; ++i) {
      const SocketName name(tokens[i]);
      if (connect(dialer.get(), name.get(), name.size()) == 0) {
        lowest = candidates[i];
      }
    }
  }

  WEFT_ASSIGN_OR_RETURN(
      const auto corrections,
      rendezvous.AllGather("host",
                           lowest == hosts[self] ? "" : absl::StrCat(lowest)));
  for (int rank = 0; rank < rendezvous.size(); ++rank) {
    if (corrections[rank].empty()) continue;
    if (!absl::SimpleAtoi(corrections[rank], &hosts[rank]) || hosts[rank] < 0 ||
        hosts[rank] > rank) {
      return absl::DataLossError(absl::StrCat(
          "rank ", rendezvous.group_rank(rank), " sent a malformed host"));
    }
  }
  return hosts;
}

}  // namespace weft::shm
