// The ranks of one contender, as processes that answer requests. They are
// stopped between requests, so that a team takes nothing from one being timed.

#ifndef WEFT_TOOLS_COMPARISON_TEAM_H_
#define WEFT_TOOLS_COMPARISON_TEAM_H_

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/base/file_descriptor.h"
#include "weft/testing/harness/process.h"
#include "weft/tools/comparison/protocol.h"
#include "weft/tools/comparison/section.h"

namespace weft::comparison {

enum class Launcher : uint8_t {
  kDirect,  // With the variables that Job::FromEnvironment() reads.
  kOpenMpi,
  kMpich,
  kIntelMpi,
};

struct Program {
  auto operator<=>(const Program&) const = default;

  // From the workspace's root, and listed in compare's `data`; or absolute.
  std::string path;
  Launcher launcher = Launcher::kDirect;
  std::vector<std::string> environment;  // NAME=value
  int clusters = 1;  // kDirect cuts the ranks into this many equal ones.
};

class Team {
 public:
  // Returns once every rank is in Serve().
  static absl::StatusOr<std::unique_ptr<Team>> Start(const Program& program,
                                                     int ranks,
                                                     const Settings& settings);

  // Lets the ranks leave, or kills them if the team has failed.
  ~Team();

  // Each rank's answer, in no particular order.
  absl::StatusOr<std::vector<Sample>> Ask(std::string_view request,
                                          int64_t calls);

 private:
  struct Rank {
    FileDescriptor line;
    pid_t pid = 0;
  };

  explicit Team(std::string name) : name_(std::move(name)) {}

  void Spawn(const std::vector<std::string>& command,
             const std::vector<std::string>& environment);
  absl::Status Admit(int listener, int ranks);
  // Fails if a child ends first, or nothing comes for minutes.
  absl::Status AwaitReadable(int fd);
  void SignalRanks(int signal);

  const std::string name_;
  std::vector<testing::Process> children_;  // The ranks, or their launcher.
  std::vector<Rank> ranks_;
  bool healthy_ = false;
};

}  // namespace weft::comparison

#endif  // WEFT_TOOLS_COMPARISON_TEAM_H_
