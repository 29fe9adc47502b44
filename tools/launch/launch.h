// Starts the ranks of a job on this host and sees them to their end: all of
// weft_run but its command line. docs/tools.md describes the behaviour.
//
//   return weft::launch::Launch(
//       {.command = {"./train"}, .ranks = 4, .clusters = {1, 3}});

#ifndef WEFT_TOOLS_LAUNCH_LAUNCH_H_
#define WEFT_TOOLS_LAUNCH_LAUNCH_H_

#include "weft/tools/launch/options.h"  // IWYU pragma: export

namespace weft::launch {

// Returns the code that the process should exit with, having said on standard
// error why if it is not 0. Nothing that the ranks started is left by then.
//
// Takes over SIGINT, SIGTERM and SIGPIPE meanwhile, so call it from one thread
// at a time, and have the program's other threads block the first two.
int Launch(const Options& options);

}  // namespace weft::launch

#endif  // WEFT_TOOLS_LAUNCH_LAUNCH_H_
