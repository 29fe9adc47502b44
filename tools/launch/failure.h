// Why a job ends early.

#ifndef WEFT_TOOLS_LAUNCH_FAILURE_H_
#define WEFT_TOOLS_LAUNCH_FAILURE_H_

#include <string>

namespace weft::launch {

struct Failure {
  std::string message;
  int exit_code = 1;  // The launcher's.
  // The signal, if the cause is one that was sent to a launcher. The ranks then
  // get it too, and no grace.
  int interrupt = 0;
};

}  // namespace weft::launch

#endif  // WEFT_TOOLS_LAUNCH_FAILURE_H_
