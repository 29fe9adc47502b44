// The process that stands between the launcher and one rank, so that nothing
// the rank starts can outlive the launcher.
//
// A launcher that is killed cannot clean up, PR_SET_PDEATHSIG reaches children
// only, and a descendant can leave its process group. But every orphan is
// handed to the nearest subreaper above it. Each rank has one: it waits for the
// launcher's socket to close, for whatever reason, and then kills its children
// until it has none.

#ifndef WEFT_TOOLS_LAUNCH_SUBREAPER_H_
#define WEFT_TOOLS_LAUNCH_SUBREAPER_H_

#include <sys/types.h>

#include <array>

#include "weft/base/descriptor_limit.h"

namespace weft::launch {

struct StartReport {
  pid_t pid = 0;  // The rank's.
  int error = 0;  // An errno.
};

struct SubreaperSetup {
  char* const* arguments;
  char* const* environment;
  // The rank's standard input, output and error.
  std::array<int, 3> streams;
  DescriptorLimits descriptor_limits;  // The rank's.
  // A close-on-exec pipe that gets StartReports, of which the last one counts.
  int started;
  // A packet socket. Each int that arrives is a signal for the rank's process
  // group; the one int that is sent is the rank's wait status.
  int control;
};

// Call this in the child of a fork. The parent may have had threads, so it
// neither allocates nor locks.
[[noreturn]] void BecomeSubreaper(const SubreaperSetup& setup);

}  // namespace weft::launch

#endif  // WEFT_TOOLS_LAUNCH_SUBREAPER_H_
