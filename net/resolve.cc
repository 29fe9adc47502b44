#include "weft/net/resolve.h"

#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "weft/base/mutex.h"
#include "weft/base/status_macros.h"
#include "weft/base/thread.h"

namespace weft::net {
namespace {

using Addresses = absl::StatusOr<std::vector<SocketAddress>>;

socklen_t SizeOfFamily(int family) {
  return family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
}

Addresses LookUp(const Endpoint& endpoint, int flags) {
  addrinfo hints{};
  hints.ai_flags = flags | AI_NUMERICSERV;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* list = nullptr;
  if (const int error =
          getaddrinfo(endpoint.host.c_str(),
                      absl::StrCat(endpoint.port).c_str(), &hints, &list)) {
    return absl::NotFoundError(absl::StrCat("cannot resolve \"", endpoint.host,
                                            "\": ", gai_strerror(error)));
  }
  std::vector<SocketAddress> addresses;
  for (const addrinfo* item = list; item != nullptr; item = item->ai_next) {
    addresses.push_back(SocketAddress::From(*item->ai_addr));
  }
  freeaddrinfo(list);
  return addresses;
}

}  // namespace

SocketAddress SocketAddress::From(const sockaddr& address) {
  SocketAddress result;
  std::memcpy(&result.storage, &address, SizeOfFamily(address.sa_family));
  return result;
}

SocketAddress SocketAddress::OfSocket(int fd) {
  SocketAddress result;
  socklen_t size = sizeof(result.storage);
  getsockname(fd, reinterpret_cast<sockaddr*>(&result.storage), &size);
  return result;
}

socklen_t SocketAddress::size() const { return SizeOfFamily(family()); }

Endpoint SocketAddress::ToEndpoint() const {
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(get(), size(), host.data(), host.size(), nullptr, 0,
              NI_NUMERICHOST);
  // Both families keep the port at the same offset.
  sockaddr_in head;
  std::memcpy(&head, &storage, sizeof(head));
  return {.host = host.data(), .port = ntohs(head.sin_port)};
}

void SocketAddress::SetPort(uint16_t port) {
  sockaddr_in head;
  std::memcpy(&head, &storage, sizeof(head));
  head.sin_port = htons(port);
  std::memcpy(&storage, &head, sizeof(head));
}

Addresses Resolve(const Endpoint& endpoint, Deadline deadline) {
  if (Addresses numeric = LookUp(endpoint, AI_NUMERICHOST); numeric.ok()) {
    return numeric;
  }
  struct Answer {
    Mutex mutex;
    CondVar ready;
    std::optional<Addresses> addresses ABSL_GUARDED_BY(mutex);
  };
  const auto answer = std::make_shared<Answer>();
  WEFT_ASSIGN_OR_RETURN(std::jthread thread,
                        StartThread("weft-resolve", [answer, endpoint] {
                          Addresses addresses = LookUp(endpoint, 0);
                          const MutexLock lock(answer->mutex);
                          answer->addresses = std::move(addresses);
                          answer->ready.NotifyOne();
                        }));
  const MutexLock lock(answer->mutex);
  while (!answer->addresses &&
         answer->ready.WaitUntil(answer->mutex, deadline)) {
  }
  if (!answer->addresses) {
    thread.detach();
    return absl::DeadlineExceededError(absl::StrCat(
        "cannot resolve \"", endpoint.host, "\": no answer from the resolver"));
  }
  thread.join();
  return *std::move(answer->addresses);
}

Addresses ResolveWithin(const Endpoint& endpoint, absl::Duration timeout) {
  const Deadline deadline = DeadlineAfter(timeout);
  while (true) {
    Addresses addresses = Resolve(endpoint, deadline);
    if (!absl::IsNotFound(addresses.status())) return addresses;
    std::this_thread::sleep_until(
        std::min(deadline, DeadlineAfter(kResolveInterval)));
    if (HasPassed(deadline)) {
      return absl::DeadlineExceededError(
          absl::StrCat(addresses.status().message(), ", still after ",
                       absl::FormatDuration(timeout)));
    }
  }
}

}  // namespace weft::net
