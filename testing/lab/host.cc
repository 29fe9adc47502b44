#include "weft/testing/lab/host.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "weft/base/status_macros.h"

namespace weft::lab {
namespace {

absl::StatusOr<FileDescriptor> CurrentNamespace() {
  return FileDescriptor::Adopt(
      open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC),
      "opening a network namespace");
}

absl::Status Enter(const FileDescriptor& name_space) {
  if (setns(name_space.get(), CLONE_NEWNET) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "entering a network namespace");
}

}  // namespace

absl::Status OpenLab() {
  const std::pair<const char*, std::string> settings[] = {
      {"/proc/self/setgroups", "deny"},
      {"/proc/self/uid_map", absl::StrCat("0 ", geteuid(), " 1")},
      {"/proc/self/gid_map", absl::StrCat("0 ", getegid(), " 1")},
  };
  if (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) {
    return absl::ErrnoToStatus(errno, "making namespaces");
  }
  for (const auto& [path, text] : settings) {
    if (!(std::ofstream(path) << text << std::flush)) {
      return absl::ErrnoToStatus(errno, absl::StrCat("writing ", path));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Host> Host::Create() {
  WEFT_ASSIGN_OR_RETURN(const FileDescriptor home, CurrentNamespace());
  if (unshare(CLONE_NEWNET) != 0) {
    return absl::ErrnoToStatus(errno, "making a network namespace");
  }
  WEFT_ASSIGN_OR_RETURN(FileDescriptor made, CurrentNamespace());
  WEFT_RETURN_IF_ERROR(Enter(home));
  Host host(std::move(made));
  WEFT_RETURN_IF_ERROR(host.Shell("ip link set lo up"));
  return host;
}

absl::Status Host::Visit(absl::FunctionRef<void()> body) const {
  WEFT_ASSIGN_OR_RETURN(const FileDescriptor home, CurrentNamespace());
  WEFT_RETURN_IF_ERROR(Enter(name_space_));
  body();
  return Enter(home);
}

absl::Status Host::Shell(const std::string& command) const {
  int result = -1;
  WEFT_RETURN_IF_ERROR(Visit([&] {
    // NOLINTNEXTLINE(bugprone-command-processor): the callers' own literals.
    result = std::system(("PATH=$PATH:/usr/sbin:/sbin; " + command).c_str());
  }));
  if (result == 0) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("`", command, "` failed; is iproute2 installed?"));
}

absl::StatusOr<int64_t> Host::Traffic(std::string_view link) const {
  std::ifstream table;
  WEFT_RETURN_IF_ERROR(Visit([&] { table.open("/proc/thread-self/net/dev"); }));
  for (std::string line; std::getline(table, line);) {
    // The link, eight counts of what it received, and eight of what it sent.
    const std::vector<std::string_view> words =
        absl::StrSplit(line, absl::ByAnyChar(" :"), absl::SkipEmpty());
    int64_t received = 0;
    int64_t sent = 0;
    if (words.size() > 9 && words[0] == link &&
        absl::SimpleAtoi(words[1], &received) &&
        absl::SimpleAtoi(words[9], &sent)) {
      return received + sent;
    }
  }
  return absl::NotFoundError(absl::StrCat("there is no link ", link));
}

std::string Host::path() const {
  return absl::StrCat("/proc/", getpid(), "/fd/", name_space_.get());
}

absl::Status Connect(std::string_view link, const Host& a,
                     std::string_view a_address, const Host& b,
                     std::string_view b_address, std::string_view rate) {
  WEFT_RETURN_IF_ERROR(a.Shell(absl::Substitute(
      "ip link add $0 type veth peer name $0 netns $1", link, b.path())));
  for (const auto& [host, address] :
       {std::pair(&a, a_address), std::pair(&b, b_address)}) {
    WEFT_RETURN_IF_ERROR(host->Shell(absl::Substitute(
        "ip address add $1/24 dev $0 && ip link set $0 up", link, address)));
    if (rate.empty()) continue;
    WEFT_RETURN_IF_ERROR(host->Shell(absl::Substitute(
        "tc qdisc add dev $0 root tbf rate $1 burst 256kb latency 20ms", link,
        rate)));
  }
  return absl::OkStatus();
}

}  // namespace weft::lab
