// Hosts and links for tests and benchmarks, made of network namespaces. Nothing
// in them can reach, or be reached from, the real network.
//
//   WEFT_RETURN_IF_ERROR(OpenLab());
//   WEFT_ASSIGN_OR_RETURN(const Host a, Host::Create());
//   WEFT_ASSIGN_OR_RETURN(const Host b, Host::Create());
//   WEFT_RETURN_IF_ERROR(Connect("wan", a, "10.0.0.1", b, "10.0.0.2"));
//
// Needs iproute2, and a kernel that lets this user make namespaces.

#ifndef WEFT_TESTING_LAB_HOST_H_
#define WEFT_TESTING_LAB_HOST_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "weft/base/file_descriptor.h"

namespace weft::lab {

// Makes this process root of a user namespace, and cuts it off from the real
// network. Call it once, before there is a second thread.
absl::Status OpenLab();

class Host {
 public:
  // With loopback alone.
  static absl::StatusOr<Host> Create();

  // Calls `body` with this thread on the host. The sockets that it opens, and
  // the threads and processes that it starts, stay there.
  absl::Status Visit(absl::FunctionRef<void()> body) const;

  // Runs a shell command on the host.
  absl::Status Shell(const std::string& command) const;

  // The bytes that have passed a link in both directions, with their headers.
  absl::StatusOr<int64_t> Traffic(std::string_view link) const;

  // For `ip link set ... netns`.
  std::string path() const;

 private:
  explicit Host(FileDescriptor name_space)
      : name_space_(std::move(name_space)) {}

  FileDescriptor name_space_;
};

// Joins two hosts by a link that is called `link` on both, with addresses of
// one /24. A `rate` such as "1gbit" limits each direction.
absl::Status Connect(std::string_view link, const Host& a,
                     std::string_view a_address, const Host& b,
                     std::string_view b_address, std::string_view rate = "");

}  // namespace weft::lab

#endif  // WEFT_TESTING_LAB_HOST_H_
